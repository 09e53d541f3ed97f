/* What people ask of the engine from other threads: verifications, repairs and backfills. A request outlasts
 * a run, and the engine uses it only under its monitor. */
#ifndef RUNNEL_ENGINE_REQUESTS_H
#define RUNNEL_ENGINE_REQUESTS_H

#include "subscriber/engine/engine.h"

/* Zeroed but for one of the first two. */
struct request {
    const struct verify_request *verify;
    const struct backfill_request *backfill;

    bool is_done;
    json_t *report; /* the asker's, but for its "seconds". Without one it has failed. */
    struct error failure;

    struct request *next;
    uint64_t id;
    bool is_seen;
    uint64_t syncs;  /* the engine's count, when it first saw this */
    json_t *reports; /* by label */
    uint64_t bytes_moved;
    int lost_snapshots; /* in a row, without finishing a table */
};

/* Any thread may call these two. */
void requests_add(struct subscriber *engine, struct request *request);
/* Done or not. Its job ends soon after. */
void requests_remove(struct subscriber *engine, struct request *request);

/* Between transactions: passes backfills on to the sink, and answers those that are done. */
MUST_USE bool requests_tend(struct subscriber *engine, struct error *err);
/* Opens a job for the first verification if its tables are ready, and returns whether it did. */
bool requests_plan(struct subscriber *engine);
bool requests_is_wanted(struct subscriber *engine, uint64_t id);

/* Their part in the life of a job: see jobs.c. */
MUST_USE bool requests_arrive(struct job_slot *slot, struct error *err);
void requests_take(struct job_slot *slot, json_t *results);
void requests_end(struct job_slot *slot, const struct error *cause);

#endif
