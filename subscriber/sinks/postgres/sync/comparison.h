/* Narrows down where a target table differs from the source at a snapshot, while moving little.
 *
 * Both sides hash their rows at the same time. The first pass has one bucket, which settles the usual case of
 * equal tables. Each further pass splits the buckets that differ, for as long as the hashes cost less to
 * move than the rows in them would.
 *
 * Every row of the source is compared. Of the target's rows past `source_retention`, only those are hashed
 * that the source is likely to have yet: the newest, as many as it has. A wrong guess costs traffic, and
 * hides nothing. */
#ifndef RUNNEL_COMPARISON_H
#define RUNNEL_COMPARISON_H

#include "subscriber/engine/status.h"
#include "subscriber/sinks/postgres/mapping.h"
#include "subscriber/sinks/postgres/target.h"

struct comparison {
    struct feed *feed;
    const struct snapshot *snapshot;
    const struct target *target;
    struct meter *meter;
    enum hash_method method;
};

struct suspects {
    struct bucket_set buckets; /* none if the table is equal */
    uint64_t *ids;             /* of those; the caller frees them */
    int64_t hashed_from_us;    /* the target's older rows were left out; or zero */
    uint64_t source_rows;
    uint64_t source_sum;  /* of their hashes */
    uint64_t target_rows; /* that were hashed */
    uint64_t bytes_moved;
};

MUST_USE bool comparison_begin(struct comparison *comparison, struct feed *feed,
                               const struct snapshot *snapshot, const struct target *target,
                               struct meter *meter, struct error *err);
/* The target must be in a transaction. Where it may have more rows, and nobody asks how many, it counts as
 * equal if its newest rows are the source's. So an archive is proven without moving a row. */
MUST_USE bool comparison_narrow(const struct comparison *comparison, const struct mapping *mapping,
                                bool may_have_more, struct suspects *suspects, struct error *err);
/* Hands over the source's rows in the suspect buckets. */
MUST_USE bool comparison_fetch(const struct comparison *comparison, const struct mapping *mapping,
                               struct suspects *suspects, struct receiver receiver, struct error *err);

#endif
