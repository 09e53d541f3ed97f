/* A snapshot beside transactions that have written and are now idle. A new slot would wait for their end.
 *
 * A snapshot is exact as of the LSN that is read right after it, unless a transaction that it lacks had
 * written its commit by then. So these are read in turn:
 *
 *   the snapshot, the LSN, what each writer is doing, a second snapshot
 *
 * Such a transaction is still committing at the third step, or else has ended by the fourth. */
#ifndef RUNNEL_IDLE_WRITERS_H
#define RUNNEL_IDLE_WRITERS_H

#include "core/pg/query.h"

/* Leaves `holder` in a transaction with such a snapshot, and sets `*lsn`. Sets it to zero, and begins none,
 * if nothing is being written or if the source is too busy to tell. `publication` has the remembered catalog.
 */
MUST_USE bool idle_writers_take_snapshot(struct pg *holder, const char *publication, uint64_t *lsn,
                                         struct error *err);

#endif
