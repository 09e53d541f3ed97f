#include "subscriber/engine/proofs.h"

#include "core/base/log.h"
#include "subscriber/engine/jobs.h"

/* In a row. The first ones are mostly races with DDL, or with a long transaction. */
#define QUIET_FAILURES 3

static bool has_unproven(const struct subscription_state *state)
{
    EACH_TABLE (state, table)
        if (table->unproven_lsn != 0)
            return true;
    return false;
}

static int64_t worked_ms(const struct job_slot *slot)
{
    bool works = slot->stage == STAGE_WORKING && slot->job.kind == JOB_PROOF;
    return works ? engine_now_ms(slot->engine) - slot->began_ms : 0;
}

void proofs_show_allowance(struct subscriber *engine)
{
    int64_t working_ms = 0;
    for (size_t i = 0; i < MAX_JOBS; i++)
        working_ms += worked_ms(&engine->slots[i]);
    engine->status.allowance_ms =
        has_unproven(engine->state) ? pacing_proof_allowance_ms(&engine->proof_pace, working_ms) : 0;
}

/* A table that is held, or far behind, must not make those that are done be compared again and again. */
static bool is_awaited(const struct subscriber *engine, const struct situation *situation)
{
    int64_t awaited_us = engine->awaited_us;
    if (!situation->is_awaited || engine->state->heard_us < awaited_us)
        return false;
    EACH_TABLE (engine->state, table)
        if (table->complete_us < awaited_us && planner_can_prove(situation, table))
            return true;
    return false;
}

void proofs_plan(struct subscriber *engine)
{
    if (engine->status.allowance_ms == 0 || !jobs_have_room(engine, JOB_PROOF))
        return;
    struct situation situation = engine_situation(engine);
    enum proof_scope scope =
        pacing_proof_due(&engine->proof_pace, is_awaited(engine, &situation), situation.now_ms);
    json_t *tables = scope != PROVE_NOTHING ? planner_proof_tables(&situation, scope) : NULL;
    if (tables == NULL)
        return;
    EACH_LABEL (tables, label)
        state_table(engine->state, label)->is_written = false;
    jobs_open(engine, JOB_PROOF, tables)->scope = scope;
}

bool proofs_arrive(struct job_slot *slot, struct error *err)
{
    struct situation situation = engine_situation(slot->engine);
    struct error cause;
    slot->job.tables = json_object();
    EACH_LABEL (slot->asked, label) {
        const struct table_definition *source = schema_table(slot->job.snapshot.schema, label);
        if (source != NULL && !source->lacks_rows &&
            planner_can_prove(&situation, state_table(situation.state, label)))
            json_object_set_nocheck(slot->job.tables, label, json_object_get(slot->asked, label));
    }
    if (json_object_size(slot->job.tables) > 0)
        return jobs_start(slot, err);
    error_set(&cause, ERROR_OUTDATED, "its tables have yet to follow the source");
    return jobs_end(slot, &cause, err);
}

void proofs_take(struct job_slot *slot, json_t *results)
{
    struct situation situation = engine_situation(slot->engine);
    EACH_LABEL (results, label) {
        struct table_status *table = state_table(situation.state, label);
        if (json_integer_value(json_object_get(results, label)) == PROOF_EQUAL &&
            planner_can_prove(&situation, table))
            table_mark_proven(table, slot->marker.commit.end_lsn, slot->heard_us);
    }
}

/* What no retry can cure goes to a sync, which blocks on it and says why. */
static void take_failure(struct job_slot *slot, const struct error *cause)
{
    struct situation situation = engine_situation(slot->engine);
    struct table_status *table = state_table(situation.state, slot->job.current.text);
    struct error shown = *cause;
    if (slot->engine->proof_pace.failures < QUIET_FAILURES) {
        log_debug("a comparison is put off: %s", cause->message);
    } else if (cause->kind == ERROR_BLOCKING && planner_can_prove(&situation, table)) {
        table_mark_stale(table, "it may have changed without an event, and cannot be compared", 0);
    } else {
        error_context(&shown, "complete_through stands still, because %s could not be compared",
                      table != NULL ? table->label : "an insert-only table");
        error_hint(&shown, "It is tried again. A table needs no comparison if it has a replica identity, or "
                           "\"operations: [insert]\". A large one may need a greater max_cut_age.");
        log_failure(LOG_LEVEL_WARNING, &shown);
    }
}

void proofs_end(struct job_slot *slot, const struct error *cause)
{
    struct subscriber *engine = slot->engine;
    EACH_LABEL (slot->asked, label) {
        struct table_status *table = state_table(engine->state, label);
        if (table != NULL && !labels_have(slot->job.results, label))
            table->is_written |= slot->scope == PROVE_WRITTEN;
    }
    if (cause != NULL && cause->kind == ERROR_STOPPED)
        return;
    pacing_note_proof(&engine->proof_pace, slot->scope, cause == NULL, worked_ms(slot),
                      engine_now_ms(engine));
    if (cause != NULL)
        take_failure(slot, cause);
}
