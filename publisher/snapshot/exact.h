/* Takes a snapshot that is exact as of one LSN, without waiting for any transaction.
 *
 *   1. An ordinary transaction takes a snapshot, and reads the end of the WAL.
 *   2. Capture decodes up to there, and its commits show where the snapshot lies (recent_commits.h).
 *   3. If it lies nowhere, another is taken. A commit that stays overdue only costs its tables their rows.
 *
 * A standby's snapshots do not say which transactions are running, but there commits show in the order of the
 * WAL. So it reads how far the replay has come just before and just after, and takes another if a commit lies
 * between.
 *
 * That cannot succeed while capture is far behind or has no room, and a subscriber may need the snapshot to
 * make room. So after a while a temporary slot is tried too, which needs no capture but waits for all the
 * server's open transactions. */
#ifndef RUNNEL_EXACT_H
#define RUNNEL_EXACT_H

#include "core/pg/query.h"
#include "publisher/shared.h"
#include "publisher/snapshot/visibility.h"

struct exact {
    uint64_t lsn;    /* not before any commit that the journal had at the call */
    int64_t time_us; /* by the primary's clock */
    /* On a standby it may not say of a transaction that it has ended, unless that is an early writer
     * (writers.h). */
    struct visibility visibility;
};

/* Leaves `holder` in a transaction with the snapshot. That is not exact for the writers that this adds to
 * `unseen`. One thread at a time may call. The caller frees the visibility, whatever this returns. */
MUST_USE bool exact_take_snapshot(struct publisher *publisher, struct pg *holder, struct exact *exact,
                                  json_t *unseen, struct error *err);

#endif
