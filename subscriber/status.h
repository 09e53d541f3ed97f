/* What a subscription shows of itself. Any thread may call, and may write the atomic fields. */
#ifndef RUNNEL_SUBSCRIBER_STATUS_H
#define RUNNEL_SUBSCRIBER_STATUS_H

#include "core/base/standing.h"
#include "feed/feed.h"
#include "subscriber/sinks/postgres/target_state.h"

#include <pthread.h>

/* The progress of one activity. */
struct meter {
    _Atomic(const char *) activity; /* a literal; NULL while there is none */
    _Atomic uint64_t bytes_done;
    _Atomic uint64_t bytes_total;
    _Atomic uint64_t rows;
};

struct table_totals {
    int64_t rows_copied;
    int64_t late_rows;
    int64_t stale;
};

struct status {
    _Atomic(const char *) state; /* a literal */
    _Atomic int64_t complete_through_us;
    /* The last heartbeat that is durable on the target, or zero. A table that is streaming is complete
     * through it, whatever holds back the others. Set it after showing the doubts that came with it. */
    _Atomic int64_t heard_us;
    _Atomic int64_t behind_since_us; /* the commit time of the oldest change in hand, or zero */
    _Atomic int64_t last_lag_us;     /* -1 until a change was applied */
    _Atomic int64_t allowance_ms; /* how far the pace of proofs lets completeness trail; zero without any */
    _Atomic bool is_settled;
    _Atomic int64_t skipped;
    _Atomic uint64_t changes;
    _Atomic uint64_t bytes; /* of the rows of those changes */
    _Atomic uint64_t conflicts;
    _Atomic uint64_t fallbacks;
    _Atomic uint64_t reconciles;
    struct meter work;
    struct meter verification;

    pthread_mutex_t lock;
    json_t *tables;             /* by label */
    struct table_totals totals; /* of those */
};

void status_open(struct status *status);
void status_close(struct status *status);

void status_show_target_state(struct status *status, const struct target_state *state);
void status_show_table(struct status *status, const struct target_state *state,
                       const struct table_record *table);
/* Takes over the object. NULL removes the table. */
void status_show_json(struct status *status, const char *label, json_t *table);
/* All of subscriber_status() but "target". */
json_t *status_to_json(struct status *status, struct feed *feed, bool is_brief,
                       struct task_standing *standing);
/* Makes a whole status a brief one. */
void status_abridge(json_t *shown);

void meter_start(struct meter *meter, const char *activity, uint64_t bytes_total);

#endif
