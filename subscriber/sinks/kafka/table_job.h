/* A sender's JOB_SYNC: checks the digests of its tables, has them mended, or sends them. It works on copies
 * of their records, and *hands over* each that has changed for the engine's thread to *collect*.
 *
 * Events count as soon as they are committed. So there the job has a producer of its own, and commits a
 * table's record with its rows before it hands that over. Rows of Runnel's format count only once a parcel
 * names them. So there the job writes through the stream's producer, and the record is committed with the
 * parcel. */
#ifndef RUNNEL_SENDER_TABLE_JOB_H
#define RUNNEL_SENDER_TABLE_JOB_H

#include "subscriber/sinks/kafka/sender.h"

/* As a sink's functions for jobs. */
void table_job_open(struct sender *sender, struct job *job);
MUST_USE bool table_job_run(struct job *job, struct error *err);
MUST_USE bool table_job_take_results(struct job *job, json_t *results, struct error *err);
void table_job_close(struct job *job);

/* Whether it is time for the stream to commit for the sake of a job. */
bool table_job_wants_commit(const struct sender *sender);
/* Before each commit of the stream. */
MUST_USE bool table_job_collect_due(struct sender *sender, struct error *err);

#endif
