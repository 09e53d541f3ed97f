/* JOB_PROOF: comparisons of the tables that may have changed without an event (NOTICE_UNPROVEN).
 *
 * Such a table is not stale, but it is complete only through the heartbeat before its last proof. If it
 * differs it becomes stale, and a sync mends it. Only the notices from before a proof was planned are
 * answered: a later one may be about a transaction that its snapshot lacks. */
#ifndef RUNNEL_ENGINE_PROOFS_H
#define RUNNEL_ENGINE_PROOFS_H

#include "subscriber/engine/engine.h"

/* Opens one if it is due. */
void proofs_plan(struct subscriber *engine);
void proofs_show_allowance(struct subscriber *engine);

/* Its part in the life of a job: see jobs.c. */
MUST_USE bool proofs_arrive(struct job_slot *slot, struct error *err);
void proofs_take(struct job_slot *slot, json_t *results);
void proofs_end(struct job_slot *slot, const struct error *cause);

#endif
