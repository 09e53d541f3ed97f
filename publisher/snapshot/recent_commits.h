/* The commits that capture has decoded and that a new snapshot may not see, by which a snapshot is placed in
 * the stream. Any thread may call. No I/O.
 *
 * A transaction writes its commit to the WAL, waits for the disk and perhaps for a standby, and only then
 * shows. So transactions need not show in the order of their commits:
 *
 *   commits in the WAL     a   b   c   d
 *   one snapshot sees      a   b   -   -     it is exact where the commit of c starts
 *   another sees           a   -   c   -     it is exact nowhere, for b is overdue
 */
#ifndef RUNNEL_RECENT_COMMITS_H
#define RUNNEL_RECENT_COMMITS_H

#include "core/change/record.h"
#include "publisher/snapshot/visibility.h"

struct recent_commits;

struct recent_commits *recent_commits_new(void);
void recent_commits_free(struct recent_commits *commits);

/* ---- For capture ---- */

/* Starts a run of capture. It takes over what the source sees now, and the `earlier_writers` (writers.h)
 * whose commits may lie before the first that the run decodes. */
void recent_commits_begin(struct recent_commits *commits, struct visibility now, json_t *earlier_writers);
void recent_commits_end(struct recent_commits *commits);
/* In commit order. One that has no effect changes no published row and no remembered catalog. */
void recent_commits_add(struct recent_commits *commits, const struct commit *commit, bool has_effect);
/* Every commit that starts before `lsn` has been added. */
void recent_commits_reach(struct recent_commits *commits, uint64_t lsn);
/* Takes over what the source has seen lately, and forgets those commits. */
void recent_commits_forget(struct recent_commits *commits, struct visibility seen);

/* ---- For one snapshot at a time ---- */

/* Call it before the snapshot is taken: nothing is forgotten until the release. Returns the run's earlier
 * writers, which the caller releases, or NULL if capture is not running. */
json_t *recent_commits_hold(struct recent_commits *commits);
void recent_commits_release(struct recent_commits *commits);

enum placement_result {
    PLACEMENT_FOUND,
    PLACEMENT_NOT_YET,     /* capture has not come so far */
    PLACEMENT_INTERRUPTED, /* its run has ended */
};

struct placement {
    uint64_t lsn;
    /* The commits before that which have an effect and which the snapshot does not see. The caller frees
     * them. */
    struct commit *overdue;
    size_t overdue_count;
};

/* Finds a place from `least_lsn` to `end_lsn` after which the snapshot sees no commit with an effect.
 * `least_lsn` was reached before it was taken, and `end_lsn` is the end of the WAL afterwards. */
enum placement_result recent_commits_place(struct recent_commits *commits, const struct visibility *snapshot,
                                           uint64_t least_lsn, uint64_t end_lsn, struct placement *placement);

/* Whether a commit with an effect ends past `after_lsn` and starts before `end_lsn`. Capture had not passed
 * the first at the hold, and has passed the second. */
bool recent_commits_any_between(struct recent_commits *commits, uint64_t after_lsn, uint64_t end_lsn);

#endif
