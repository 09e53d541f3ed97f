#include "subscriber/engine/engine.h"

#include "core/base/crash.h"
#include "subscriber/engine/gaps.h"
#include "subscriber/engine/held.h"
#include "subscriber/engine/jobs.h"
#include "subscriber/engine/lanes.h"
#include "subscriber/engine/proofs.h"
#include "subscriber/engine/requests.h"
#include "subscriber/engine/table_sync.h"
#include "subscriber/engine/unasked.h"

#include <assert.h>

struct situation engine_situation(const struct subscriber *engine)
{
    return (struct situation){.state = engine->state,
                              .held = engine->held,
                              .put_off = engine->put_off,
                              .lists_all_at_once = engine->sink->lists_all_at_once,
                              .is_awaited = engine->awaited_us > GREATER(engine->state->complete_through_us,
                                                                         engine->status.others_through_us),
                              .list_from_ms = engine->list_from_ms,
                              .now_ms = engine_now_ms(engine)};
}

size_t engine_count_moving(const struct subscriber *engine)
{
    size_t count = 0;
    EACH_TABLE (engine->state, table)
        count +=
            table_takes_changes(table) && (!table_has_position(table) || lanes_may_catch_up(engine, table));
    return count;
}

/* Commits */

void engine_note_durable(struct subscriber *engine)
{
    struct subscription_state *state = engine->state;
    struct feed *feed = engine->context.feed;
    struct marker oldest = state_oldest_position(state);
    /* The publisher may delete what is acknowledged, so no crash of the target may ask for it again. */
    assert(engine->sink->commit_by_ms == 0 && !engine->stream.in_transaction &&
           !engine->catch_up.in_transaction);
    if (oldest.epoch != 0)
        feed->ask->acknowledge(feed, &oldest);
    engine->durable_heard_us = state->heard_us;
    bool is_settled = !state_wants_any(state);
    bool is_catching_up = false;
    EACH_TABLE (state, table) {
        if (state->heard_us != 0 && state_is_current(state, table))
            table->complete_us = state->heard_us;
        is_settled &= table->state == TABLE_LIVE;
        is_catching_up |= lanes_may_catch_up(engine, table);
    }
    engine->status.is_catching_up = is_catching_up;
    engine->status.is_settled = is_settled;
    engine->status.others_through_us = held_others_through_us(engine);
    engine->status.complete_through_us = state->complete_through_us;
    if (!state->wants_all)
        engine->status.heard_us = state->heard_us;
}

bool engine_commit(struct subscriber *engine, struct error *err)
{
    assert(!engine->stream.in_transaction && !engine->catch_up.in_transaction);
    engine->state->complete_through_us = state_completeness_us(engine->state);
    if (!engine->sink->ask->commit(engine->sink, err))
        return false;
    engine_note_durable(engine);
    return true;
}

bool engine_flush(struct subscriber *engine, struct error *err)
{
    return engine->sink->commit_by_ms == 0 || engine_commit(engine, err);
}

bool engine_abort(struct subscriber *engine, bool *has_changed, struct error *err)
{
    lanes_close(engine);
    engine->state->heard_us = engine->durable_heard_us;
    return engine->sink->ask->abort(engine->sink, has_changed, err);
}

bool engine_rest(struct subscriber *engine, bool is_long, struct error *err)
{
    struct sink *sink = engine->sink;
    bool is_due = sink->commit_by_ms != 0 && !engine->stream.in_transaction &&
                  !engine->catch_up.in_transaction &&
                  (is_long || engine_now_ms(engine) >= sink->commit_by_ms);
    if (is_due)
        crash_point("apply_lazy");
    return (!is_due || engine_commit(engine, err)) &&
           (sink->ask->rest == NULL || sink->ask->rest(sink, is_long, err));
}

/* Steps */

/* A person's request goes first, or a table that is always stale would starve it. */
static void plan(struct subscriber *engine)
{
    proofs_show_allowance(engine);
    if (engine->state->is_one_way || engine->gap.kind == ERROR_GAP || engine->stream.refusal.lsn != 0 ||
        jobs_seeking(engine) != NULL || engine_now_ms(engine) < engine->open_from_ms)
        return;
    if (!requests_plan(engine) && !table_sync_plan(engine))
        proofs_plan(engine);
}

static void show_state(struct subscriber *engine)
{
    bool is_stale = false;
    bool catches_up = false;
    EACH_TABLE (engine->state, table) {
        is_stale |= table_is_stale(table) && !labels_have(engine->held, table->label);
        catches_up |= lanes_may_catch_up(engine, table);
    }
    if (jobs_count(engine, JOB_SYNC) > 0)
        engine->status.state = is_stale ? TASK_RECONCILING : TASK_COPYING;
    else if (!catches_up)
        engine->status.state = TASK_STREAMING;
    else if (engine->status.state == TASK_STARTING)
        engine->status.state = TASK_RECONCILING;
}

bool engine_step(struct subscriber *engine, struct error *err)
{
    if (!stop_check(engine->stop, err))
        return false;
    if (engine->stream.in_transaction)
        return lanes_follow_stream(engine, err);
    engine->state->lacks_source = engine->forgoes_source;
    held_tend(engine);
    unasked_tend(engine);
    if (!jobs_tend(engine, err) || !lanes_catch_up(engine, err) || !requests_tend(engine, err) ||
        !gaps_tend(engine, err) || !gaps_check_consent(engine, err))
        return false;
    table_sync_tend(engine);
    if (!held_check_stream(engine, err))
        return false;
    plan(engine);
    show_state(engine);
    return lanes_follow_stream(engine, err);
}

bool engine_begin(struct subscriber *engine, const struct stop *stop, struct error *err)
{
    engine->stop = stop;
    engine->state = engine->sink->state;
    engine->state->is_one_way = feed_is_one_way(engine->context.feed);
    engine->state->heard_us = 0; /* the target may have been restored */
    engine->status.heard_us = 0;
    engine->state->claimed = engine->claimed = json_object();
    engine->held = json_object();
    engine->gap = (struct error){0};
    engine->sync_from_ms = 0;
    engine->passed_definition_lsn = 0;
    engine->commits_each_batch = false;
    status_show_setback(&engine->status, "");
    status_show_held(&engine->status, engine->held);
    answers_withdraw_questions(engine->context.answers);
    if (!engine->sink->ask->recover(engine->sink, stop, err))
        return false;
    engine_note_durable(engine);
    jobs_recover(engine);
    return engine->state->marker.epoch != 0 || gaps_start(engine, err);
}

void engine_end(struct subscriber *engine, bool goes_on)
{
    jobs_interrupt(engine, goes_on);
    lanes_close(engine);
    lanes_forget_refusals(engine);
    engine->sink->ask->disconnect(engine->sink);
    engine->sink->state->claimed = NULL;
    labels_clear(&engine->claimed);
    labels_clear(&engine->held);
    labels_clear(&engine->put_off);
    labels_clear(&engine->put_off_for);
    unasked_forget(engine);
}
