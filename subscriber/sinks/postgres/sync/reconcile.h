/* Reconcile: finds where one target table differs from the source at a snapshot, and makes it equal. It is
 * the one answer to every stale table. Without the writes, it is `verify`. */
#ifndef RUNNEL_RECONCILE_H
#define RUNNEL_RECONCILE_H

#include "subscriber/answers.h"
#include "subscriber/sinks/postgres/sync/comparison.h"

struct reconcile {
    const struct comparison *comparison;
    const struct mapping *mapping;
    const struct target_state *state;
    struct table_record *table;
    bool repairs;
    bool is_proof;           /* it repairs nothing, and counts what a sync would repair */
    bool is_backfill;        /* it deletes nothing */
    struct answers *answers; /* NULL for a repair by hand, */
    const char *accepted_id; /* which brings its answer along, or NULL */

    /* What it found. The caller releases `samples`, which may be NULL. */
    uint64_t source_rows;
    uint64_t missing;
    uint64_t extra;
    uint64_t changed;
    uint64_t kept;       /* rows that only the target has, and is meant to */
    bool is_kept_unsure; /* the source has rows within a retired bound again */
    uint64_t bytes_moved;
    json_t *samples;
    /* What it did. */
    uint64_t deleted;
    uint64_t left_out;
    uint64_t newly_skipped;
    /* Of the questions that it has come to. */
    char guard_id[ERROR_ID_SIZE];
    char corrections_id[ERROR_ID_SIZE];
};

/* In the caller's transaction. After a failure the connection is of no further use. */
MUST_USE bool reconcile_table(struct reconcile *work, struct error *err);
/* The same for the rows of some pages alone, which finds no extra rows. */
MUST_USE bool reconcile_pages(struct reconcile *work, const struct feed_range *range, struct error *err);

/* After either: whether a keyless table, whose ownership nobody has stated, has more extra rows than are
 * known to be the target's own. */
bool reconcile_has_new_extra(const struct reconcile *work);

#endif
