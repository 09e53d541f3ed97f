/* The jobs that compare: a verification, a repair that a person asks for, and a proof. */
#ifndef RUNNEL_VERIFY_H
#define RUNNEL_VERIFY_H

#include "subscriber/sinks/postgres/sync/sync_job.h"

/* Unless it repairs, the job's connection is in a transaction that sees the target as of the snapshot. */
MUST_USE bool verify_tables(struct sync_job *sync, struct error *err);

/* Marks the tables stale that a proof has not found equal. */
void verify_take_verdicts(struct target_state *state, json_t *results);

#endif
