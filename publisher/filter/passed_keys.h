/* The keys of the rows that pass their table's filter. Capture thread only.
 *
 * An update or a delete names its old row by the key alone, unless the replica identity is FULL. Where the
 * filter reads other columns, only these sets can say whether that row was published. Without them its key
 * would have to be sent in any case.
 *
 * A leaf's set is loaded from the live table, a few pages at a time between transactions, while every change
 * that is decoded goes into it too:
 *
 *   stream    change a      change b      | the last page is read |      change c
 *             a key that is absent proves nothing: stale                it was not published
 *
 * The sets are committed after the journal, and the slot is confirmed only as far as both. So after a crash
 * the source repeats the changes that they lack. */
#ifndef RUNNEL_PASSED_KEYS_H
#define RUNNEL_PASSED_KEYS_H

#include "publisher/filter/key_store.h"
#include "publisher/filter/table_filters.h"

/* How a leaf's messages give its key. */
struct leaf_key {
    uint32_t leaf;
    uint32_t root;
    size_t *positions;
    size_t count;      /* zero if it needs no set */
    const char *basis; /* see key_load_basis() */
};

/* `sent` has all the columns of the leaf's messages, named as in the plan. */
struct leaf_key passed_keys_find_key(const struct plan *plan, const struct shape *sent, uint32_t leaf,
                                     struct arena *arena);

struct passed_keys;

/* The connection stays the caller's. */
struct passed_keys *passed_keys_open(struct pg *pg, const char *folder, uint64_t epoch, struct error *err);
void passed_keys_close(struct passed_keys *keys);

/* Whether any table has sets. */
bool passed_keys_exist(struct passed_keys *keys);

struct keyed_change {
    const struct leaf_key *key;
    const struct plan *plan;
    const struct message *message;
    const struct commit *transaction;
    bool is_repeat; /* the set may have later changes already */
};

/* Fills in the verdicts that the set knows and the message does not give, and notes the change. If that sets
 * `*must_ask`, call passed_keys_ask_source() next, once the connection sees the transaction. */
MUST_USE bool passed_keys_judge(struct passed_keys *keys, const struct keyed_change *change,
                                struct judgement *judgement, bool *must_ask, struct error *err);
MUST_USE bool passed_keys_ask_source(struct passed_keys *keys, const struct keyed_change *change,
                                     struct error *err);
MUST_USE bool passed_keys_truncate(struct passed_keys *keys, const struct leaf_key *key, struct error *err);

enum key_upset {
    UPSET_TABLE,  /* rows of the root may have changed with no event: it is loaded again */
    UPSET_SERIES, /* the same for a few, which happens often: it is loaded again once a change has needed it
                   */
    UPSET_LEAF,   /* one leaf is loaded again, if it is still there */
};

MUST_USE bool passed_keys_upset(struct passed_keys *keys, enum key_upset upset, uint32_t root, uint32_t leaf,
                                struct error *err);

/* Says that the filtered tables may be others now. */
void passed_keys_review(struct passed_keys *keys);
/* Whether a set is not loaded, so that a change may make its table stale. */
bool passed_keys_are_loading(const struct passed_keys *keys);
/* Whether passed_keys_work() has anything to do now. */
bool passed_keys_have_work(const struct passed_keys *keys);
/* Between transactions: loads for a moment. `filtered` has the table filters of all filtered tables. */
MUST_USE bool passed_keys_work(struct passed_keys *keys, struct table_filter_list filtered,
                               struct error *err);

/* Between transactions, once the journal is synced up to `lsn`: commits, if that is due. */
MUST_USE bool passed_keys_sync(struct passed_keys *keys, uint64_t lsn, struct error *err);
/* How far the slot may be confirmed, for all that they care. */
uint64_t passed_keys_synced_lsn(const struct passed_keys *keys);

#endif
