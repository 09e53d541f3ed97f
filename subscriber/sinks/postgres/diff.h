/* Finds the rows in which a table differs, within some buckets, and mends them. The target does the work, in
 * two unlogged tables that never outlive the caller's transaction, so no size matters here:
 *
 *   wanted   the source's rows in those buckets
 *   pairs    each difference: the number of the wanted row, the place of the target's row, or both
 *
 * A hypertable's rows have no places (hypertables.h). A third table, `present`, has a copy of those in
 * question, and the pairs point into that until they are to be mended.
 *
 * Rows pair up by the text of their key, and twins by their number. What is left pairs by equal keys. */
#ifndef RUNNEL_DIFF_H
#define RUNNEL_DIFF_H

#include "subscriber/sinks/postgres/mapping.h"

/* Columns of `wanted` besides the table's: its number in the source's physical order, and whether it stands
 * for several rows. */
#define DIFF_NUMBER "\"runnel number\""
#define DIFF_IS_REPEATED "\"runnel repeated\""
/* Join a row `p` of `pairs` with `w` of `wanted`, and with `t` of the table. */
#define DIFF_WANTED_ROW "w." DIFF_NUMBER " = p.wanted"
#define DIFF_PRESENT_ROW "t.tableoid = p.leaf AND t.ctid = p.place"

/* Conditions on a row `p` of `pairs`. */
#define DIFF_IS_MISSING "p.place IS NULL"
#define DIFF_IS_EXTRA "(p.wanted IS NULL AND NOT p.is_kept)"
#define DIFF_IS_CHANGED "(p.wanted IS NOT NULL AND p.place IS NOT NULL AND p.differs)"

struct diff {
    struct pg *pg;
    const struct mapping *mapping;
    char wanted[48];
    char pairs[48];
    char present[48];
    const char *rows;   /* SQL: the table that the pairs' places are in */
    const char *within; /* SQL: what a statement that writes by them must also ask of `t` */
    struct arena arena; /* the caller frees it */
    /* What diff_pair() was given. */
    enum hash_method method;
    const struct bucket_set *buckets;
    int64_t hashed_from_us; /* set by the caller, as in its suspects */

    uint64_t missing;
    uint64_t extra;
    uint64_t changed;
    uint64_t matched_kept; /* rows within a retired bound that the source has after all */
    uint64_t pair_count;   /* pairs are numbered from 1 */
};

/* Leaves the connection taking the wanted rows: see pg_copy_put(). */
MUST_USE bool diff_begin(struct diff *diff, struct pg *pg, const struct mapping *mapping, struct error *err);
MUST_USE bool diff_end_rows(struct diff *diff, struct error *err);
/* Pairs the wanted rows with the target's rows in these buckets or, given NULL, with those that have their
 * keys. */
MUST_USE bool diff_pair(struct diff *diff, enum hash_method method, const struct bucket_set *buckets,
                        struct error *err);
/* SQL: true for the rows of the table that are in no pair because their bucket was equal. */
const char *diff_equal_rows(struct arena *arena, const struct diff *diff);
MUST_USE bool diff_count(struct diff *diff, struct error *err);
/* {"missing": [key], "extra": [key], "changed": [key]}, with a few of each. */
json_t *diff_samples(const struct diff *diff, struct error *err);
/* Before the table is written. The extra rows stay compressed unless they are to be deleted. */
MUST_USE bool diff_thaw(struct diff *diff, bool takes_extra, struct error *err);
MUST_USE bool diff_end(struct diff *diff, struct error *err);

#endif
