/* A sender's JOB_PROOF. A topic cannot be asked what it holds, so the digests of what was sent are noted with
 * the stream exactly at the snapshot, and the source's rows are then read beside the stream. */
#ifndef RUNNEL_SENDER_PROOF_H
#define RUNNEL_SENDER_PROOF_H

#include "subscriber/sinks/kafka/sender.h"

/* As a sink's functions for jobs. */
void proof_open(struct sender *sender, struct job *job);
MUST_USE bool proof_run(struct job *job, struct error *err);
void proof_take_results(struct sender *sender, const struct job *job, json_t *results);
void proof_close(struct job *job);

#endif
