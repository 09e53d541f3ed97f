/* A job on a PostgreSQL target. It has connections and records of its own, so that it shares nothing with the
 * stream but the status. */
#ifndef RUNNEL_POSTGRES_SYNC_JOB_H
#define RUNNEL_POSTGRES_SYNC_JOB_H

#include "subscriber/engine/sink.h"
#include "subscriber/sinks/postgres/dump/mirror.h"
#include "subscriber/sinks/postgres/lease.h"
#include "subscriber/sinks/postgres/tables.h"

struct sync_job {
    struct job *job;
    const struct sink_context *context;
    const struct snapshot *snapshot;
    atomic_int *connections; /* of all the subscription's jobs that write */
    uint64_t owner;
    struct lease lease;
    struct target_state state; /* it never saves the marker */
    struct target_tables tables;
    struct mirror mirror; /* open if the whole schema waits for these rows */
};

/* The sink's operations. */
MUST_USE bool sync_job_open(struct sink *sink, struct job *job, struct error *err);
MUST_USE bool sync_job_run(struct job *job, bool *has_more, struct error *err);
MUST_USE bool sync_job_take_results(struct sink *sink, struct job *job, json_t *results, struct error *err);
void sync_job_close(struct job *job);

/* Any thread may call, once the table's record is committed. */
void sync_job_finish_table(struct sync_job *sync, const struct table_record *table);

#endif
