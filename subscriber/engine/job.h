/* A job: work on some tables under one snapshot, beside the stream. This is what a sink sees of it. */
#ifndef RUNNEL_ENGINE_JOB_H
#define RUNNEL_ENGINE_JOB_H

#include "core/change/name.h"
#include "feed/feed.h"
#include "subscriber/engine/labels.h"
#include "subscriber/engine/status.h"

#include <pthread.h>

enum job_kind {
    /* The tables of these two have left the stream, exactly at the snapshot. */
    JOB_SYNC,   /* copies, repairs or backfills them. A table's result is true. */
    JOB_REPAIR, /* for `verify --repair`. A table's result is its report. */
    /* These two only read. They see the target as it was when they were opened, and the stream goes on. */
    JOB_VERIFY, /* a table's result is its report */
    JOB_PROOF,  /* of tables that are unproven. A table's result is 0 if it is equal, or a code of the sink's.
                 */
};

#define PROOF_EQUAL 0

struct job {
    /* These do not change while it is open. */
    enum job_kind kind;
    struct snapshot snapshot;
    json_t *tables; /* each is true if a sync found it stale. For a proof it may be its `unproven_leaves`. */
    char accepted_id[ERROR_ID_SIZE]; /* of a question that a repair may take for answered, or "" */
    uint64_t planned_lsn;            /* for table_mark_proven(): its snapshot was asked for after this */
    struct meter *meter;
    struct stop *stop;

    /* The sink's to write. */
    void *own;
    struct label current; /* the last table that a proof began */
    uint64_t bytes_moved;
    atomic_bool has_progressed; /* it has committed something, so its snapshot was not in vain */

    pthread_mutex_t lock;
    json_t *results; /* by label, of those that the engine has yet to take */
};

static inline bool job_writes(enum job_kind kind)
{
    return kind == JOB_SYNC || kind == JOB_REPAIR;
}

/* Takes over the result. Any thread may call. The table may go back to the stream from here on, so all that
 * was written of it must be committed. */
static inline void job_finish_table(struct job *job, const char *label, json_t *result)
{
    pthread_mutex_lock(&job->lock);
    json_object_set_new_nocheck(job->results, label, result);
    pthread_mutex_unlock(&job->lock);
}

#endif
