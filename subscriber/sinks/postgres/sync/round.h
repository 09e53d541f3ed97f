/* A round: all the work that needs a snapshot. The target's marker must be exactly at the subscriber's
 * snapshot. */
#ifndef RUNNEL_ROUND_H
#define RUNNEL_ROUND_H

#include "subscriber/shared.h"
#include "subscriber/sinks/postgres/lease.h"
#include "subscriber/sinks/postgres/tables.h"

/* "copying" or "reconciling". */
const char *round_state(const struct target_state *state);

/* Lists the snapshot's tables in the target state, then creates, copies and reconciles them as they need.
 * After that the target is complete through `heard_us`, the last heartbeat before the snapshot, or zero.
 * After a failure neither the connection nor the target state in memory is of further use. */
MUST_USE bool round_run(struct subscriber *subscriber, struct lease *lease, struct target_state *state,
                        int64_t heard_us, struct error *err);

/* Before a table is mapped for a reconcile. Late rows and backfilled ones are older than the start of a table
 * without history, and need mending too. */
MUST_USE bool round_look_at_target(struct pg *pg, const struct target_table *there,
                                   struct table_record *table, struct error *err);

#endif
