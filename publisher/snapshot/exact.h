/* Takes a snapshot that is exact as of one LSN, without waiting for any transaction.
 *
 *   1. An ordinary transaction takes a snapshot, and reads the end of the WAL.
 *   2. Capture decodes up to there, and its commits show where the snapshot lies (recent_commits.h).
 *   3. If it lies nowhere, another is taken. A commit that stays overdue only costs its tables their rows.
 *
 * That cannot succeed while capture is far behind or has no room, and a subscriber may need the snapshot to
 * make room. So after a while a temporary slot is tried too, which needs no capture but waits for all the
 * server's open transactions. */
#ifndef RUNNEL_EXACT_H
#define RUNNEL_EXACT_H

#include "core/pg/query.h"
#include "publisher/shared.h"

/* Leaves `holder` in a transaction with the snapshot. `*lsn` is not before any commit that the journal had at
 * the call. The snapshot is not exact for the writers (writers.h) that this adds to `unseen`. One thread at a
 * time may call. */
MUST_USE bool exact_take_snapshot(struct publisher *publisher, struct pg *holder, uint64_t *lsn,
                                  json_t *unseen, struct error *err);

#endif
