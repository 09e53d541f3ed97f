/* Says what is published of each leaf under which changes arrive, and as which table. Capture thread only.
 *
 * leaf_index.h finds a leaf's root. A relation that is nobody's child goes
 * under the name that it had at the time, in the schema that the catalog gives. */
#ifndef RUNNEL_RELATIONS_H
#define RUNNEL_RELATIONS_H

#include "checkpoint/builder.h"
#include "core/change/shape.h"
#include "publisher/binding.h"
#include "publisher/capture/projection.h"
#include "publisher/filter/passed_keys.h"
#include "publisher/shared.h"

/* A table filter, and where it finds its columns in a relation's messages. */
struct table_filter_use {
    struct table_filter *table_filter;
    struct layout layout;
};

struct relation {
    bool is_selected;       /* if not, it may still be a tag table */
    const char *unsendable; /* why its rows might hold something that is withheld, or NULL */
    struct projection columns;
    struct shape shape;
    struct block_shape block_shapes[PRESENCE_DOUBTFUL + 1]; /* by presence */
    unsigned operations;
    const char *bound; /* of a leaf that is not its table's only one; "" if it has no usable one */
    size_t leaf_count; /* of its table when it was looked up, retired ones included */
    uint32_t root_oid;
    bool is_chunk;
    uint32_t
        batches_of; /* the chunk, if it is a table of batches: see catalog/batches.h. `bound` is that one's */
    bool is_lost;   /* such a one that was never published for deletes */
    /* The name under which the catalog publishes it, if the one that it has here calls for other rules. Else
     * the oid is zero. */
    struct shape watched_as;
    uint64_t unproven_lsn; /* the last transaction in which a change was made under those */
    bool has_left_unseen;  /* its table, so the watch will not announce that. The caller clears it. */
    bool is_filtered;
    struct table_filter_use filter;     /* has no table filter if the table has gone since */
    struct leaf_key key;                /* with a table filter */
    uint64_t stale_lsn;                 /* the last transaction in which a change of it made it stale */
    struct table_filter_use *followers; /* of the tables whose tag table it is */
    size_t follower_count;
};

struct relations;

/* The connection is for catalog reads, and stays the caller's. */
struct relations *relations_new(struct pg *pg, struct publisher *publisher, const struct source_names *names);
void relations_free(struct relations *relations);
struct pg *relations_connection(const struct relations *relations);

/* Notes a RELATION message. */
void relations_describe(struct relations *relations, uint32_t oid, struct bytes content);
/* The remembered catalog has changed. */
void relations_forget_catalog(struct relations *relations);

/* As of this transaction. It lasts until the next call of any of these functions for that oid. */
struct relation *relations_find(struct relations *relations, uint32_t oid, const struct commit *transaction,
                                struct error *err);

/* Sets `found` to [table, retired leaf] as the watch remembers them, or to NULL. */
MUST_USE bool relations_find_retired(struct relations *relations, uint32_t oid,
                                     const struct commit *transaction, json_t **found, struct error *err);
/* The last transaction for which it was found, or zero. */
uint64_t relations_last_change_lsn(struct relations *relations, uint32_t oid);
/* Waits until the connection sees what that transaction has written. */
MUST_USE bool relations_await_visible(struct relations *relations, uint32_t xid, struct error *err);

/* How many leaves its table has, with those that have had changes but which the watch has yet to see. */
size_t relations_leaf_count(const struct relations *relations, const struct relation *leaf);

/* As table_filters_list(), for the catalog as of this transaction or later. */
MUST_USE bool relations_list_filtered(struct relations *relations, const struct commit *transaction,
                                      struct table_filter_list *list, struct error *err);
/* Loads the maps of tags that are not loaded, so that a change of tags finds them there. */
MUST_USE bool relations_load_tags(struct relations *relations, const struct commit *transaction,
                                  struct error *err);
/* Loads the one that a relation's filter needs, if any. */
MUST_USE bool relations_ready_filter(struct relations *relations, const struct relation *relation,
                                     struct error *err);

/* The label of the relation that was last described or found, or "". */
struct label relations_latest(const struct relations *relations);

#endif
