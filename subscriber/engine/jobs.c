#include "subscriber/engine/jobs.h"

#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "subscriber/distrust.h"
#include "subscriber/engine/lanes.h"
#include "subscriber/engine/proofs.h"
#include "subscriber/engine/requests.h"
#include "subscriber/engine/table_sync.h"

#include <assert.h>

#define FIRST_HALT_MS 500
#define MAX_HALT_DOUBLINGS 10
/* While no table takes changes, a halt delays nothing. */
#define FREE_HALT_MS 10000
#define EPOCH_PAUSE_MS 100
/* Each return of tables reads the journal again from the snapshot on. So they come ever more seldom, which
 * keeps all of them within twice the cost of the last. */
#define FIRST_RETURN_MS 2000

#define EACH_SLOT(engine, slot)                                                                              \
    for (struct job_slot *slot = (struct job_slot *)(engine)->slots; (slot) < (engine)->slots + MAX_JOBS;    \
         (slot)++)

/* What each kind does at its snapshot, with its tables' results, and about a failure. */
static const struct kind {
    bool (*arrive)(struct job_slot *slot, struct error *err);
    void (*take)(struct job_slot *slot, json_t *results);
    bool (*fail)(struct job_slot *slot, const struct error *cause, struct error *err);
    void (*end)(struct job_slot *slot, const struct error *cause);
} kinds[] = {
    [JOB_SYNC] = {table_sync_arrive, table_sync_take, table_sync_fail, table_sync_end},
    [JOB_REPAIR] = {requests_arrive, requests_take, jobs_end, requests_end},
    [JOB_VERIFY] = {requests_arrive, requests_take, jobs_end, requests_end},
    [JOB_PROOF] = {proofs_arrive, proofs_take, jobs_end, proofs_end},
};

size_t jobs_count(const struct subscriber *engine, enum job_kind kind)
{
    size_t count = 0;
    EACH_SLOT (engine, slot)
        count += slot->stage != STAGE_NONE && slot->job.kind == kind;
    return count;
}

bool jobs_have_room(const struct subscriber *engine, enum job_kind kind)
{
    if (job_writes(kind))
        return jobs_count(engine, JOB_SYNC) + jobs_count(engine, JOB_REPAIR) <
               LESSER(engine->sink->max_writers, MAX_JOBS - 1);
    return jobs_count(engine, JOB_VERIFY) + jobs_count(engine, JOB_PROOF) == 0;
}

struct job_slot *jobs_seeking(const struct subscriber *engine)
{
    EACH_SLOT (engine, slot)
        if (slot->stage == STAGE_OPENING || slot->stage == STAGE_ARRIVING)
            return slot;
    return NULL;
}

bool jobs_are_pressing(const struct subscriber *engine)
{
    EACH_SLOT (engine, slot)
        if (slot->stage == STAGE_OPENING || slot->stage == STAGE_WORKING)
            return true;
    return engine_now_ms(engine) < engine->open_from_ms;
}

/* In the background */

static void enter(struct job_slot *slot, enum job_stage stage)
{
    slot->stage = stage;
    slot->began_ms = engine_now_ms(slot->engine);
}

static void start_background(struct job_slot *slot, bool (*step)(void *argument))
{
    struct runtime *runtime = slot->engine->runtime;
    assert(!slot->is_running);
    slot->background = (struct background){step, slot, &slot->engine->wake, .has_ended = false};
    slot->is_running = true;
    runtime->start(runtime, &slot->background);
}

static void join_background(struct job_slot *slot)
{
    struct runtime *runtime = slot->engine->runtime;
    if (!slot->is_running)
        return;
    if (!slot->background.has_ended)
        stop_request(slot->job.stop);
    runtime->join(runtime, &slot->background);
    slot->is_running = false;
}

/* LSNs of different epochs cannot be compared. So a snapshot must wait until the stream has come to the
 * feed's present epoch, or to a gap. */
static bool open_snapshot(void *argument)
{
    struct job_slot *slot = argument;
    struct feed *feed = slot->engine->context.feed;
    struct names tables = {0};
    struct marker head;
    slot->ok = feed->ask->head(feed, slot->job.stop, &head, &slot->failure);
    slot->is_too_early = slot->ok && head.epoch != slot->marker.epoch;
    if (!slot->ok || slot->is_too_early)
        return false;
    EACH_LABEL (slot->asked, label)
        *ARRAY_PUSH(tables.items, tables.count) = label;
    slot->ok = feed->ask->open_snapshot(feed, slot->asked != NULL ? &tables : NULL, slot->job.stop,
                                        &slot->job.snapshot, &slot->failure);
    free((void *)tables.items);
    return false;
}

static bool work(void *argument)
{
    struct job_slot *slot = argument;
    bool has_more = false;
    slot->ok = slot->engine->sink->ask->run_job(&slot->job, &has_more, &slot->failure);
    return slot->ok && has_more;
}

/* Slots */

static struct job_slot *take_slot(struct subscriber *engine, enum job_kind kind)
{
    struct job_slot *slot = engine->slots;
    while (slot->stage != STAGE_NONE)
        slot++;
    assert(slot < engine->slots + MAX_JOBS);
    *slot = (struct job_slot){.job = {.kind = kind,
                                      .planned_lsn = engine->state->marker.commit.end_lsn,
                                      .meter = &engine->status.meters[slot - engine->slots],
                                      .stop = stop_new(engine->stop),
                                      .results = json_object()},
                              .engine = engine,
                              .marker = engine->state->marker,
                              .heard_us = engine->state->heard_us};
    pthread_mutex_init(&slot->job.lock, NULL);
    return slot;
}

/* It keeps its snapshot and its tables. */
static void stop_work(struct job_slot *slot)
{
    struct sink *sink = slot->engine->sink;
    join_background(slot);
    if (slot->is_open)
        sink->ask->close_job(&slot->job);
    sink->has_readers &= job_writes(slot->job.kind);
    slot->is_open = false;
    slot->job.own = NULL;
    slot->job.meter->activity = NULL;
    stop_free(slot->job.stop);
    slot->job.stop = NULL;
}

static void free_slot(struct job_slot *slot)
{
    struct feed *feed = slot->engine->context.feed;
    stop_work(slot);
    if (slot->job.snapshot.id != 0)
        feed->ask->close_snapshot(feed, slot->job.snapshot.id);
    schema_free(slot->job.snapshot.schema);
    json_decref(slot->job.tables);
    json_decref(slot->job.results);
    json_decref(slot->asked);
    json_decref(slot->detached);
    json_decref(slot->catching_up);
    pthread_mutex_destroy(&slot->job.lock);
    *slot = (struct job_slot){.stage = STAGE_NONE};
}

struct job_slot *jobs_open(struct subscriber *engine, enum job_kind kind, json_t *asked)
{
    assert(jobs_seeking(engine) == NULL && jobs_have_room(engine, kind));
    struct job_slot *slot = take_slot(engine, kind);
    int64_t halt_ms = (int64_t)FIRST_HALT_MS << engine->halt_doublings;
    slot->asked = asked;
    enter(slot, STAGE_OPENING);
    slot->until_ms =
        slot->began_ms + (engine_count_moving(engine) > 0 ? halt_ms : GREATER(halt_ms, FREE_HALT_MS));
    start_background(slot, open_snapshot);
    return slot;
}

/* Taking tables, and giving them back */

json_t *jobs_with_partners(const struct subscriber *engine, json_t *tables)
{
    json_t *all = tables != NULL ? json_copy(tables) : json_object();
    if (engine->sink->ask->add_partners != NULL)
        engine->sink->ask->add_partners(engine->sink, all);
    return all;
}

void jobs_leave_out(const struct subscriber *engine, json_t *tables, json_t *others)
{
    json_t *all = jobs_with_partners(engine, others);
    EACH_LABEL (all, label)
        json_object_del(tables, label);
    json_decref(all);
}

void jobs_keep_detachable(struct job_slot *slot)
{
    json_t *outside = NULL;
    EACH_TABLE (slot->engine->state, table)
        if (table_has_position(table))
            labels_add(&outside, table->label);
    jobs_leave_out(slot->engine, slot->job.tables, outside);
    json_decref(outside);
}

json_t *jobs_set_positions(struct job_slot *slot)
{
    struct subscriber *engine = slot->engine;
    json_t *partners = jobs_with_partners(engine, slot->job.tables);
    json_t *tables = NULL;
    /* The lane's marker becomes the tables' position, so it must be where the snapshot's rows are. */
    assert(slot->stage == STAGE_ARRIVING && slot->detached == NULL && !engine->stream.in_transaction);
    if (slot->catching_up == NULL) {
        slot->marker = engine->state->marker;
        slot->heard_us = engine->state->heard_us;
    }
    EACH_LABEL (partners, label) {
        struct table_status *table = state_table(engine->state, label);
        if (slot->catching_up != NULL && !labels_have(slot->catching_up, label))
            continue;
        assert(table != NULL && table_has_position(table) == (slot->catching_up != NULL));
        table->position = slot->marker;
        labels_add(&tables, label);
    }
    json_decref(partners);
    lanes_close(engine);
    return tables;
}

static bool detach(struct job_slot *slot, struct error *err)
{
    struct subscriber *engine = slot->engine;
    slot->detached = jobs_set_positions(slot);
    /* Their records are stored first, for the job reads them from the target. */
    if (!engine_commit(engine, err))
        return false;
    json_object_update(engine->claimed, slot->detached);
    crash_point("table_detached");
    return true;
}

static bool give_back(struct job_slot *slot, json_t *results, struct error *err)
{
    struct subscriber *engine = slot->engine;
    /* One that only reads has claimed nothing, and another job may have the same tables by now. */
    if (job_writes(slot->job.kind)) {
        EACH_LABEL (results, label) {
            assert(labels_have(slot->detached, label) && labels_have(engine->claimed, label));
            json_object_del(engine->claimed, label);
            json_object_del(slot->detached, label);
        }
        lanes_close_catch_up(engine);
        crash_point("table_synced");
    }
    if (!engine->sink->ask->take_results(engine->sink, &slot->job, results, err))
        return false;
    kinds[slot->job.kind].take(slot, results);
    return true;
}

/* A sink may finish a table twice, and the second time it may be the stream's again, or another job's. */
static void forget_returned(struct job_slot *slot)
{
    EACH_LABEL (slot->job.tables, label)
        if (job_writes(slot->job.kind) && !labels_have(slot->detached, label))
            json_object_del(slot->job.results, label);
}

/* Those that are finished, unless a partner of theirs is not. */
static bool give_back_finished(struct job_slot *slot, struct error *err)
{
    struct job *job = &slot->job;
    json_t *unfinished = NULL;
    pthread_mutex_lock(&job->lock);
    forget_returned(slot);
    json_t *results = json_copy(job->results);
    pthread_mutex_unlock(&job->lock);
    EACH_LABEL (job->tables, label)
        if (labels_have(slot->detached, label) && !labels_have(results, label))
            labels_add(&unfinished, label);
    EACH_LABEL (slot->detached, label)
        if (!labels_have(job->tables, label))
            json_object_set_new_nocheck(results, label, json_null());
    jobs_leave_out(slot->engine, results, unfinished);
    pthread_mutex_lock(&job->lock);
    EACH_LABEL (results, label)
        json_object_del(job->results, label);
    pthread_mutex_unlock(&job->lock);
    bool ok =
        json_object_size(results) == 0 || (give_back(slot, results, err) && engine_commit(slot->engine, err));
    json_decref(unfinished);
    json_decref(results);
    return ok;
}

bool jobs_end(struct job_slot *slot, const struct error *cause, struct error *err)
{
    struct subscriber *engine = slot->engine;
    assert(slot->stage != STAGE_NONE);
    bool has_worked = slot->stage == STAGE_WORKING || slot->stage == STAGE_RESTING;
    join_background(slot);
    forget_returned(slot);
    EACH_LABEL (slot->detached, label)
        if (!labels_have(slot->job.results, label))
            json_object_set_new_nocheck(slot->job.results, label, json_null());
    if (has_worked && !give_back(slot, slot->job.results, err))
        return false;
    kinds[slot->job.kind].end(slot, cause);
    bool has_changed_state = slot->job.kind == JOB_PROOF || (has_worked && job_writes(slot->job.kind));
    free_slot(slot);
    return !has_changed_state || engine_commit(engine, err);
}

/* Stages */

static bool fail(struct job_slot *slot, const struct error *failure, struct error *err)
{
    struct error cause = *failure; /* which may be the slot's, or `err` */
    return stop_check(slot->engine->stop, err) && kinds[slot->job.kind].fail(slot, &cause, err);
}

static bool resume(struct job_slot *slot, struct error *err)
{
    struct sink *sink = slot->engine->sink;
    assert(json_object_size(slot->job.tables) > 0 && json_object_size(slot->job.results) == 0);
    enter(slot, STAGE_WORKING);
    slot->until_ms = slot->began_ms + (int64_t)test_size("RUNNEL_FIRST_RETURN_MS", FIRST_RETURN_MS);
    slot->is_open = true;
    sink->has_readers |= !job_writes(slot->job.kind);
    if (slot->job.stop == NULL)
        slot->job.stop = stop_new(slot->engine->stop);
    if (!sink->ask->open_job(sink, &slot->job, err))
        return fail(slot, err, err);
    start_background(slot, work);
    return true;
}

bool jobs_start(struct job_slot *slot, struct error *err)
{
    return (!job_writes(slot->job.kind) || detach(slot, err)) && resume(slot, err);
}

static void rest(struct job_slot *slot, int64_t pause_ms)
{
    json_t *tables = json_object();
    assert(slot->job.kind == JOB_SYNC && slot->detached != NULL);
    stop_work(slot);
    /* It will look at all its tables again, so none may go back on the strength of an earlier result. */
    json_object_clear(slot->job.results);
    /* The others are the stream's again. */
    EACH_LABEL (slot->job.tables, label)
        if (labels_have(slot->detached, label))
            json_object_set_nocheck(tables, label, json_object_get(slot->job.tables, label));
    json_decref(slot->job.tables);
    slot->job.tables = tables;
    enter(slot, STAGE_RESTING);
    slot->until_ms = slot->began_ms + pause_ms;
}

bool jobs_withdraw(struct job_slot *slot, struct error *err)
{
    struct error cause;
    error_set(&cause, ERROR_STOPPED, "it was put off");
    return jobs_end(slot, &cause, err);
}

bool jobs_rest(struct job_slot *slot, int64_t pause_ms, struct error *err)
{
    if (!give_back_finished(slot, err))
        return false;
    rest(slot, pause_ms);
    return json_object_size(slot->job.tables) > 0 || jobs_withdraw(slot, err);
}

static bool miss(struct job_slot *slot, struct error *err)
{
    struct subscriber *engine = slot->engine;
    log_debug("the stream has passed a snapshot, so another is taken");
    engine->halt_doublings = LESSER(engine->halt_doublings + 1, MAX_HALT_DOUBLINGS);
    return jobs_withdraw(slot, err);
}

bool jobs_inspect(struct job_slot *slot, struct error *err)
{
    struct sink *sink = slot->engine->sink;
    const struct schema *schema = slot->job.snapshot.schema;
    return distrust_check(slot->engine->context.config, schema, err) &&
           (slot->job.kind != JOB_SYNC || sink->ask->inspect == NULL ||
            sink->ask->inspect(sink, schema, err));
}

static bool take_snapshot(struct job_slot *slot, struct error *err)
{
    struct subscriber *engine = slot->engine;
    int64_t now_ms = engine_now_ms(engine);
    if (!slot->ok)
        return fail(slot, &slot->failure, err);
    if (slot->is_too_early) {
        engine->open_from_ms = now_ms + EPOCH_PAUSE_MS;
        return jobs_withdraw(slot, err);
    }
    if (!jobs_inspect(slot, err))
        return slot->job.kind != JOB_SYNC && fail(slot, err, err);
    if (engine->state->marker.commit.end_lsn > slot->job.snapshot.lsn)
        return miss(slot, err);
    while (engine->halt_doublings > 0 && 4 * (now_ms - slot->began_ms) < (int64_t)FIRST_HALT_MS
                                                                             << engine->halt_doublings)
        engine->halt_doublings--;
    enter(slot, STAGE_ARRIVING);
    return true;
}

bool jobs_arrive(struct job_slot *slot, uint64_t epoch, struct error *err)
{
    struct subscriber *engine = slot->engine;
    assert(slot->stage == STAGE_ARRIVING);
    if (engine->state->marker.commit.end_lsn > slot->job.snapshot.lsn || epoch != slot->job.snapshot.epoch)
        return miss(slot, err);
    return engine_flush(engine, err) && kinds[slot->job.kind].arrive(slot, err);
}

struct job_slot *jobs_arrive_unasked(struct subscriber *engine, json_t *catching_up)
{
    struct job_slot *slot = take_slot(engine, JOB_SYNC);
    enter(slot, STAGE_ARRIVING);
    if (catching_up != NULL) {
        slot->catching_up = json_copy(catching_up);
        slot->marker = engine->caught_up;
        slot->heard_us = 0;
    }
    return slot;
}

static bool tend(struct job_slot *slot, struct error *err)
{
    int64_t now_ms = engine_now_ms(slot->engine);
    if (slot->stage == STAGE_RESTING)
        return now_ms < slot->until_ms || resume(slot, err);
    if (slot->request != 0 && !requests_is_wanted(slot->engine, slot->request))
        return jobs_withdraw(slot, err);
    if (slot->is_running && slot->background.has_ended) {
        join_background(slot);
        if (slot->stage == STAGE_OPENING)
            return take_snapshot(slot, err);
        return slot->ok ? jobs_end(slot, NULL, err) : fail(slot, &slot->failure, err);
    }
    if (slot->stage != STAGE_WORKING || slot->job.kind != JOB_SYNC || now_ms < slot->until_ms)
        return true;
    slot->until_ms = now_ms + GREATER(now_ms - slot->began_ms, 1);
    return give_back_finished(slot, err);
}

bool jobs_tend(struct subscriber *engine, struct error *err)
{
    EACH_SLOT (engine, slot)
        if (slot->stage != STAGE_NONE && !tend(slot, err))
            return false;
    return true;
}

/* Between runs */

bool jobs_cancel(struct subscriber *engine, struct error *err)
{
    EACH_SLOT (engine, slot)
        if (slot->stage != STAGE_NONE && !jobs_withdraw(slot, err))
            return false;
    return true;
}

void jobs_interrupt(struct subscriber *engine, bool keeps_syncs)
{
    struct error cause;
    error_set(&cause, ERROR_STOPPED, "it was interrupted");
    EACH_SLOT (engine, slot)
        if (slot->is_running)
            stop_request(slot->job.stop);
    EACH_SLOT (engine, slot) {
        if (slot->stage == STAGE_NONE)
            continue;
        join_background(slot);
        if (slot->request != 0) {
            requests_take(slot, slot->job.results);
            requests_end(slot, &cause);
        }
        if (keeps_syncs && slot->job.kind == JOB_SYNC && slot->detached != NULL)
            rest(slot, 0);
        else
            free_slot(slot);
    }
}

void jobs_recover(struct subscriber *engine)
{
    EACH_SLOT (engine, slot) {
        if (slot->stage == STAGE_NONE)
            continue;
        bool is_as_left = json_object_size(slot->job.tables) > 0;
        EACH_LABEL (slot->detached, label) {
            const struct table_status *table = state_table(engine->state, label);
            is_as_left &= table != NULL && table->position.epoch == slot->marker.epoch &&
                          commit_equal(&table->position.commit, &slot->marker.commit);
        }
        if (is_as_left)
            json_object_update(engine->claimed, slot->detached);
        else
            free_slot(slot);
    }
}
