/* JOB_SYNC: lists tables at a snapshot, and copies, repairs or backfills those that need rows. */
#ifndef RUNNEL_ENGINE_TABLE_SYNC_H
#define RUNNEL_ENGINE_TABLE_SYNC_H

#include "subscriber/engine/engine.h"

/* Opens one if it is due, and returns whether it did. */
bool table_sync_plan(struct subscriber *engine);

/* Between transactions: ends the wait for `put_off_for`, once one of those is back. */
void table_sync_tend(struct subscriber *engine);

/* At its snapshot: has the sink list those tables, and gives the job the ones that need rows. Unless
 * `is_listed`, a table is held or put off, and the job has ended. */
MUST_USE bool table_sync_list(struct job_slot *slot, const struct listing *listing, bool *is_listed,
                              struct error *err);

/* Its part in the life of a job: see jobs.c. */
MUST_USE bool table_sync_arrive(struct job_slot *slot, struct error *err);
void table_sync_take(struct job_slot *slot, json_t *results);
/* It ends the run only if nothing else would go on, or if a person is needed and no table can be held. */
MUST_USE bool table_sync_fail(struct job_slot *slot, const struct error *cause, struct error *err);
void table_sync_end(struct job_slot *slot, const struct error *cause);

#endif
