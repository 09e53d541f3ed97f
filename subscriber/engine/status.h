/* What a subscription shows of itself. Any thread may call, and may write the atomic fields. */
#ifndef RUNNEL_SUBSCRIBER_STATUS_H
#define RUNNEL_SUBSCRIBER_STATUS_H

#include "core/base/standing.h"
#include "feed/feed.h"
#include "subscriber/engine/state.h"

#include <pthread.h>

/* At once. One of them only reads. */
#define MAX_JOBS 4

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
    int64_t catching_up;
};

struct status {
    _Atomic enum task_state state;
    _Atomic int64_t complete_through_us;
    /* The last heartbeat that is durable on the target, or zero. A table that is current is complete through
     * it, whatever holds back the others. It is set after the tables that came with it are shown. */
    _Atomic int64_t heard_us;
    _Atomic int64_t others_through_us; /* as in the standing */
    _Atomic int64_t behind_since_us;   /* the commit time of the oldest change in hand, or zero */
    _Atomic int64_t last_lag_us;       /* -1 until a change was applied */
    _Atomic int64_t allowance_ms; /* how far the pace of proofs lets completeness trail; zero without any */
    atomic_bool is_settled;       /* every table is listed and live */
    atomic_bool is_catching_up;   /* as in the standing */
    atomic_int queued;            /* how many of its threads wait for one of its fleet's connections */
    _Atomic int64_t skipped;
    _Atomic uint64_t changes;
    _Atomic uint64_t bytes; /* of the rows of those changes */
    _Atomic uint64_t conflicts;
    _Atomic uint64_t fallbacks;
    _Atomic uint64_t reconciles;
    struct meter meters[MAX_JOBS];

    pthread_mutex_t lock;
    struct shown_table *tables;
    struct table_totals totals; /* of those */
    json_t *held;
    json_t *released; /* of those, by a person, and the engine has yet to hear of it */
    char setback[256];
};

/* What a sink adds to the engine's part of a table. */
struct table_details {
    int64_t rows_copied;
    const char *into; /* NULL for a sink that has none of the rest */
    bool is_owned;
    int64_t newest_time_us;
    int64_t late_rows;
};

typedef struct table_details table_describer(const struct subscription_state *state,
                                             const struct table_status *table);

void status_open(struct status *status);
void status_close(struct status *status);

/* Only what is committed may be shown, because a table that is current counts as complete. */
void status_show_table(struct status *status, const struct subscription_state *state,
                       const struct table_status *table, table_describer *describe);
/* Those that a job has are its to show. */
void status_show_tables(struct status *status, const struct subscription_state *state,
                        table_describer *describe);
/* It copies the engine's. */
void status_show_held(struct status *status, const json_t *held);
/* The tables that are held by the error with this id, or all for NULL, stop showing as blocked at once, so
 * that a wait which follows does not fail on the old error. The engine takes the set, which may be NULL. */
void status_release_held(struct status *status, const char *id);
json_t *status_take_released(struct status *status);
/* Why a copy or a repair is being tried again, or "". */
void status_show_setback(struct status *status, const char *message);

/* All of subscriber_status() but "target". */
json_t *status_to_json(struct status *status, struct feed *feed, bool is_brief,
                       struct task_standing *standing);
/* Makes a whole status a brief one. */
void status_abridge(json_t *shown);

void meter_start(struct meter *meter, const char *activity, uint64_t bytes_total);

#endif
