#include "subscriber/proof.h"

#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/thread.h"

/* In a row. The first ones are mostly races with DDL, or with a long transaction. */
#define QUIET_FAILURES 3

static void prove(void *argument)
{
    struct proof *proof = argument;
    proof->ok = verify_prove(proof->subscriber, &proof->work, proof->stop, &proof->err);
    proof->has_ended = true;
    bell_ring(&proof->subscriber->wake);
}

static void join(struct proof *proof)
{
    stop_request(proof->stop);
    thread_join(proof->thread);
    stop_free(proof->stop);
    proof->stop = NULL;
}

void proof_close(struct proof *proof)
{
    if (proof->stop != NULL)
        join(proof);
    json_decref(proof->work.tables);
    json_decref(proof->work.verdicts);
    *proof = (struct proof){0};
}

static void start_if_due(struct proof *proof, struct subscriber *subscriber, const struct stop *stop,
                         struct target_state *state, int64_t heard_us)
{
    int64_t awaited_us = subscriber->awaited_us;
    bool is_awaited = awaited_us > state->complete_through_us && heard_us >= awaited_us;
    enum proof_scope scope = pacing_proof_due(&subscriber->proof_pace, is_awaited, clock_steady_ms());
    json_t *tables = NULL;
    if (scope == PROVE_NOTHING || subscriber->gate.is_occupied || !target_state_is_settled(state))
        return;
    EACH_RECORD(state, table)
    {
        if (table->unproven_lsn == 0 || (scope == PROVE_WRITTEN && !table->is_written))
            continue;
        tables = tables != NULL ? tables : json_object();
        json_object_set_new(tables, table->label, json_deep_copy(table->unproven_leaves));
    }
    if (tables == NULL)
        return;
    *proof = (struct proof){.subscriber = subscriber,
                            .stop = stop_new(stop),
                            .scope = scope,
                            .marker = state->marker,
                            .heard_us = heard_us,
                            .work = {.tables = tables,
                                     .verdicts = json_object(),
                                     .halt_ms = pacing_proof_halt_ms(&subscriber->proof_pace, is_awaited)}};
    EACH_RECORD(state, table)
    table->is_written = table->is_written && json_object_get(tables, table->label) == NULL;
    proof->thread = thread_start("proof", prove, proof);
}

static void take_verdict(const struct proof *proof, struct table_record *table, const json_t *verdict)
{
    /* A round has dealt with it meanwhile, or is about to. */
    if (table->unproven_lsn == 0 || table->stale_reason != NULL)
        return;
    if (verdict == NULL) {
        table->is_written |= proof->scope == PROVE_WRITTEN;
        return;
    }
    switch ((enum proof_verdict)json_integer_value(verdict)) {
    case PROOF_EQUAL:
        table_record_note_proven(table, proof->marker.commit.end_lsn, proof->heard_us);
        break;
    case PROOF_LACKS_SKIPPED:
        table_record_mark_stale(table, "it lacks rows, which may be those that were skipped",
                                STALE_ROUTINE | STALE_AGREED);
        break;
    case PROOF_DIFFERS:
        table_record_mark_stale(table, reason_text(REASON_DIFFERENCE), STALE_ROUTINE);
        break;
    }
}

/* What no retry can cure goes to a round, which blocks on it and says why. */
static void take_failure(struct proof *proof, struct target_state *state)
{
    struct table_record *table = target_state_table(state, proof->work.table.text);
    struct error *err = &proof->err;
    if (proof->subscriber->proof_pace.failures < QUIET_FAILURES) {
        log_debug("a comparison is put off: %s", err->message);
    } else if (err->kind == ERROR_BLOCKING && table != NULL) {
        table_record_mark_stale(table, "it may have changed without an event, and cannot be compared", 0);
    } else {
        error_context(err, "complete_through stands still, because %s could not be compared",
                      table != NULL ? table->label : "an insert-only table");
        error_hint(err, "It is tried again. A table needs no comparison if it has a replica identity, or "
                        "\"operations: [insert]\". A large one may need a greater max_cut_age.");
        log_failure(LOG_LEVEL_WARNING, err);
    }
}

static int64_t worked_ms(const struct proof *proof, int64_t now_ms)
{
    int64_t snapshot_ms = proof->work.snapshot_ms;
    return snapshot_ms != 0 ? now_ms - snapshot_ms : 0;
}

static bool finish(struct proof *proof, struct lease *lease, struct target_state *state, int64_t heard_us,
                   struct error *err)
{
    struct subscriber *subscriber = proof->subscriber;
    int64_t now_ms = clock_steady_ms();
    join(proof);
    enum proof_end end = proof->ok                     ? PROOF_FINISHED
                         : proof->work.missed_snapshot ? PROOF_MISSED_SNAPSHOT
                                                       : PROOF_FAILED;
    pacing_note_proof(&subscriber->proof_pace, proof->scope, end, worked_ms(proof, now_ms), now_ms);
    EACH_RECORD(state, table)
    if (proof->marker.epoch == state->marker.epoch &&
        json_object_get(proof->work.tables, table->label) != NULL)
        take_verdict(proof, table, json_object_get(proof->work.verdicts, table->label));
    if (!proof->ok)
        take_failure(proof, state);
    proof_close(proof);
    state->complete_through_us = target_state_completeness_us(state, heard_us);
    if (!lease_take(lease, LEASE_BRIEF, err) ||
        !target_state_save_alone(lease->target.pg, state, &state->marker, err))
        return false;
    status_show_target_state(&subscriber->status, state);
    return true;
}

static bool has_unproven(const struct target_state *state)
{
    EACH_RECORD(state, table)
    if (table->unproven_lsn != 0)
        return true;
    return false;
}

bool proof_tend(struct proof *proof, struct subscriber *subscriber, struct lease *lease,
                struct target_state *state, int64_t heard_us, struct error *err)
{
    if (proof->has_ended && (!stop_check(lease->stop, err) || !finish(proof, lease, state, heard_us, err)))
        return false;
    bool is_needed = has_unproven(state);
    if (is_needed && proof->stop == NULL && subscriber->snapshot.id == 0)
        start_if_due(proof, subscriber, lease->stop, state, heard_us);
    subscriber->status.allowance_ms =
        is_needed ? pacing_proof_allowance_ms(&subscriber->proof_pace, worked_ms(proof, clock_steady_ms()))
                  : 0;
    return true;
}
