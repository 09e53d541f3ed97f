/* Which of the columns in a leaf's changes are published. No I/O.
 *
 * A change names its columns as they were called when it was made. The history knows every name that a look
 * has seen, but names may have gone round between two looks. So the names are believed only if they are in
 * the order of the leaf's columns, which no rename changes. */
#ifndef RUNNEL_PROJECTION_H
#define RUNNEL_PROJECTION_H

#include "publisher/history/columns.h"

struct projection_input {
    const struct table_rule *rule; /* as configured */
    const json_t *history;         /* the table's entry, with its present columns */
    const json_t *leaf_columns;    /* as columns_match() takes them; NULL if they were not read */
    const json_t *member;          /* the leaf in the catalog */
};

struct projection {
    size_t sent_count;       /* columns in the source's messages */
    const size_t *positions; /* there, of each column that is published */
    const char **numbers;    /* of each that is sent, in its table; NULL where that is not known */
    bool has_strange_names;  /* a value may be under another column's name */
    bool is_unsafe;          /* and so may be one that is withheld, or that the filter reads */
};

/* Leaves the published columns in the shape. */
struct projection projection_apply(const struct projection_input *input, struct shape *shape,
                                   struct arena *arena);
/* `sent` with its columns named as in another entry of the same table, and as "" where that lacks them. */
struct shape projection_rename(const struct projection *projection, const struct shape *sent,
                               const json_t *history, struct arena *arena);

#endif
