/* The engine: applies a feed to a sink, and brings every table to live beside that. Private to this folder
 * and to its simulation. All of it is for one thread, but where a field says otherwise.
 *
 * The *stream* applies the feed to the tables that have no position of their own, so those are all at one
 * commit. A table that needs rows leaves it exactly at a snapshot, and comes back through the journal:
 *
 *   stream   ──a──b──┬──c──d──e──f──g──┬──h──▶     the other tables
 *                    │ snapshot        │ rejoins in one commit
 *   job              └─ copy, repair   │           on a thread of its own (jobs.h)
 *   catch-up                c─d─e─f─g──┘           its changes alone, in turns with the stream (lanes.h)
 *
 * A table that is held for a person leaves before its refused transaction, and catches up in the same way. */
#ifndef RUNNEL_ENGINE_H
#define RUNNEL_ENGINE_H

#include "core/base/monitor.h"
#include "subscriber/engine/planner.h"
#include "subscriber/engine/runtime.h"
#include "subscriber/engine/sink.h"

/* One reading of the feed. */
struct lane {
    struct stream *stream; /* NULL while it is not read */
    json_t *tables;        /* the stream leaves these out, and a catch-up has only these */
    uint64_t limit_lsn;    /* of the stream, for it is fixed when that opens */
    bool in_transaction;
    struct refusal refusal; /* its `lsn` is zero unless all before a refused transaction goes in first */
};

enum job_stage {
    STAGE_NONE,
    STAGE_OPENING,  /* its snapshot. The stream halts for a moment, so as not to pass that. */
    STAGE_ARRIVING, /* the stream runs up to the snapshot */
    STAGE_WORKING,
    STAGE_RESTING, /* after a failure that may pass. It keeps its snapshot and its tables. */
};

struct job_slot {
    struct job job;
    struct subscriber *engine;
    enum job_stage stage;
    struct background background;
    bool is_open;    /* with the sink */
    bool is_running; /* its background has yet to be joined */
    bool ok;         /* these three are its outcome */
    bool is_too_early;
    struct error failure;

    json_t *asked;          /* the tables that its snapshot was asked for; NULL for all */
    struct marker marker;   /* of its lane: when it was planned, and for one that writes at its snapshot */
    int64_t heard_us;       /* likewise */
    json_t *detached;       /* the tables that it has taken from the stream, their partners too */
    json_t *catching_up;    /* those of the catch-up, if that has come to its snapshot and not the stream */
    int64_t began_ms;       /* its present stage */
    int64_t until_ms;       /* opening: the halt. Working: the next return of tables. Resting: the rest. */
    enum proof_scope scope; /* of a proof */
    uint64_t request;       /* that a verification or a repair is for */
};

struct subscriber {
    /* Any thread may use these. */
    struct sink_context context;
    struct sink *sink;
    struct runtime *runtime;
    struct status status;
    struct bell wake;
    _Atomic int64_t awaited_us; /* until it is complete through this time, repairs and proofs are not paced */
    atomic_bool forgoes_source;
    struct monitor monitor; /* over the next two */
    struct request *requests;
    uint64_t last_request;

    /* These outlast a run, so that a copy goes on under its snapshot. */
    struct job_slot slots[MAX_JOBS];
    struct proof_pace proof_pace;
    int lost_snapshots;     /* in a row, with nothing done under them */
    int failed_syncs;       /* in a row */
    int early_snapshots;    /* in a row, that lacked a listed table, */
    int64_t early_since_us; /* and the time of the first */
    int halt_doublings;
    bool asks_for_all; /* tables, in the next snapshot */
    int64_t open_from_ms, sync_from_ms, list_from_ms;
    int64_t rest_until_ms; /* of the stream, while jobs have all tables; else zero */
    uint64_t syncs;        /* that have ended */

    /* Of one run. */
    json_t *put_off;     /* tables that the sink cannot list, until */
    json_t *put_off_for; /* one of these is back in the stream. That of a one-way feed halts until then. */
    /* Of a one-way feed: see unasked.h. */
    uint64_t passed_lsn; /* the position of a snapshot that the stream is done with, or zero */
    json_t *passed;      /* the same by label, for each table's last */
    json_t *queued;      /* tables that stand at one, and wait for room for a job */
    json_t *ahead;       /* or for a partner */
    const struct stop *stop;
    struct subscription_state *state;
    int64_t durable_heard_us;
    bool has_waiting_request; /* for tables to be repaired first */
    bool commits_each_batch;  /* on its way back to a gap */
    json_t *claimed;
    json_t *held; /* by label: {"error", "waits": its changes do} */
    struct lane stream;
    uint64_t passed_definition_lsn;
    int64_t last_batch_ms; /* how long the stream's took */
    struct lane catch_up;
    struct feed *second_reader;
    struct marker caught_up; /* the position of the catch-up's tables */
    struct commit meeting;   /* where their partners wait; zero if they go on to the stream */
    struct error gap;        /* ERROR_GAP while the stream's waits for the catch-ups to end */
};

/* A run is these three, of which the last comes whatever the others return. */
MUST_USE bool engine_begin(struct subscriber *engine, const struct stop *stop, struct error *err);
MUST_USE bool engine_step(struct subscriber *engine, struct error *err);
/* A sync keeps its snapshot and its tables only if `goes_on`, for that holds back the source's vacuum. */
void engine_end(struct subscriber *engine, bool goes_on);

/* For the engine's parts. */

static inline int64_t engine_now_ms(const struct subscriber *engine)
{
    return engine->runtime->now_ms(engine->runtime);
}

struct situation engine_situation(const struct subscriber *engine);
/* How many tables take changes now, in the stream or in a catch-up. */
size_t engine_count_moving(const struct subscriber *engine);
/* Stores the state with all that was applied. */
MUST_USE bool engine_commit(struct subscriber *engine, struct error *err);
/* The same, unless all that was applied is durable. */
MUST_USE bool engine_flush(struct subscriber *engine, struct error *err);
/* Whenever the sink has made all durable. */
void engine_note_durable(struct subscriber *engine);
MUST_USE bool engine_abort(struct subscriber *engine, bool *has_changed, struct error *err);
MUST_USE bool engine_rest(struct subscriber *engine, bool is_long, struct error *err);

#endif
