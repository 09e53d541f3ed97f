/* The shape of a table's changes: which columns their tuples have, and how an old row is named. Leaves of
 * one table may have different shapes. */
#ifndef RUNNEL_SHAPE_H
#define RUNNEL_SHAPE_H

#include "core/base/arena.h"
#include "core/base/buffer.h"

enum identity {
    IDENTITY_NONE = 'n',     /* inserts only */
    IDENTITY_KEY = 'k',      /* the key columns name one row of the whole table */
    IDENTITY_LEAF_KEY = 'l', /* they name one row of this leaf; other leaves may repeat them */
    IDENTITY_FULL = 'f',     /* the whole old row is sent, and may have twins */
};

/* Whether the row that an update or a delete names is among those that were published. */
enum presence {
    PRESENCE_CERTAIN,
    PRESENCE_AFTERWARDS, /* perhaps not: then an update brings it in, and a delete has nothing to do */
    PRESENCE_DOUBTFUL,   /* perhaps not: then neither has anything to do */
};

struct shape_column {
    const char *name;
    bool is_key;
    uint32_t type_oid; /* on the source, when the change was made */
    int32_t type_modifier;
    bool names_peer; /* it is the table's `peer_column` */
};

struct shape {
    const char *schema; /* of the root */
    const char *table;
    enum identity identity;
    const char *bound; /* with IDENTITY_LEAF_KEY, the leaf's bound if it has a usable one; else "" */
    struct shape_column *columns;
    size_t column_count;
    enum presence presence;
    uint32_t oid; /* of the root; zero where that is not known */
};

void shape_encode(struct buffer *out, const struct shape *shape);
/* The texts stay in `bytes`. False if those are not a shape. */
MUST_USE bool shape_decode(struct bytes bytes, struct arena *arena, struct shape *shape);
/* Its place, or the number of columns if there is none. */
size_t shape_find_column(const struct shape *shape, const char *name);
/* Likewise. */
size_t shape_peer_column(const struct shape *shape);

#endif
