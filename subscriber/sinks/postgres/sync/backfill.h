/* Backfills, which wait in runnel.backfills until they are done.
 *
 * One goes through the source's pages, and writes what the target lacks of each range in a transaction that
 * also notes the place. After a while it lets the stream catch up, and goes on under the next snapshot.
 * Ranges from several snapshots may miss rows, so a reconcile of the whole time range ends it; that finds
 * little to do.
 */
#ifndef RUNNEL_BACKFILL_H
#define RUNNEL_BACKFILL_H

#include "subscriber/shared.h"
#include "subscriber/sinks/postgres/tables.h"
#include "subscriber/sinks/postgres/target.h"

/* One turn at the first that waits, as part of a round. It clears target state->has_backfills when none is
 * left. */
MUST_USE bool backfill_run(struct subscriber *subscriber, const struct target *target,
                           struct target_state *state, const struct target_tables *tables, struct error *err);

#endif
