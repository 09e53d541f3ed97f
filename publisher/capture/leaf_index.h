/* Finds the table of which a leaf was a part when a change was made. Capture thread only.
 *
 * The stream is history and the catalog is the present, so a leaf is looked for first among those that the
 * watch remembers, dropped ones too, and then in the live catalog. What is found is an array of the table,
 * its member and the history of all tables, and lasts until the next call. */
#ifndef RUNNEL_LEAF_INDEX_H
#define RUNNEL_LEAF_INDEX_H

#include "publisher/filter/table_filters.h"
#include "publisher/shared.h"

/* The caller sets the first five fields, and keeps what they point to. */
struct leaf_index {
    struct pg *pg;
    struct publisher *publisher;
    struct source_names names;
    struct table_filters *table_filters; /* they are renewed with each remembered catalog */
    uint64_t generation;                 /* grows whenever the catalogs are forgotten */

    json_t *remembered; /* each has what can be found by oid, and "history" */
    json_t *live;
    uint64_t live_for_lsn; /* the transaction for which `live` was read */
    uint32_t ended_xid;    /* the transactions before this one have ended; zero if that is not known */
};

/* Of one leaf, from one search to the next. Zeroed at first. */
struct leaf_search {
    uint64_t valid_until_lsn; /* the answer holds for the transactions before this */
    bool has_awaited_look;
};

/* For when the remembered catalog has changed. It frees all that the index holds. */
void leaf_index_forget(struct leaf_index *index);
/* Reads the remembered catalog, as of this transaction or later, unless it has it. */
MUST_USE bool leaf_index_recall(struct leaf_index *index, const struct commit *transaction,
                                struct error *err);
/* Waits until the connection sees what that transaction has written. */
MUST_USE bool leaf_index_await_visible(struct leaf_index *index, uint32_t xid, struct error *err);

/* Sets `found` to NULL if no catalog knows the leaf. */
MUST_USE bool leaf_index_find(struct leaf_index *index, uint32_t leaf, struct leaf_search *search,
                              const struct commit *transaction, json_t **found, struct error *err);
/* Only among the leaves that have left their tables. */
MUST_USE bool leaf_index_find_retired(struct leaf_index *index, uint32_t oid,
                                      const struct commit *transaction, json_t **found, struct error *err);
/* A chunk that came and went while nobody looked is in no catalog, but its name says whose it was. An archive
 * needs its rows. So with a table of batches, of which one may have been deleted. Call it after
 * leaf_index_find() has found nothing. */
MUST_USE bool leaf_index_find_lost_chunk(struct leaf_index *index, uint32_t leaf, const struct shape *shape,
                                         json_t **found, struct error *err);

#endif
