#include "subscriber/engine/table_sync.h"

#include "core/base/log.h"
#include "core/base/text.h"
#include "subscriber/engine/gaps.h"
#include "subscriber/engine/held.h"
#include "subscriber/engine/jobs.h"
#include "subscriber/engine/lanes.h"
#include "subscriber/engine/unasked.h"

/* For a table whose own writers, or whose partners, are in the way. */
#define PUT_OFF_MS 500
#define LOST_PAUSE_MS 100
#define MAX_LOST_SNAPSHOTS 3
#define NOTICE_PAUSE_MS 200
#define MAX_EARLY_SNAPSHOTS 50

static void put_off(struct subscriber *engine, const char *label)
{
    state_want(engine->state, label);
    labels_add(&engine->put_off, label);
    EACH_TABLE (engine->state, table)
        if (table_has_position(table))
            labels_add(&engine->put_off_for, table->label);
}

void table_sync_tend(struct subscriber *engine)
{
    bool is_over = engine->put_off_for == NULL;
    EACH_LABEL (engine->put_off_for, label) {
        const struct table_status *table = state_table(engine->state, label);
        is_over |= table == NULL || !table_has_position(table);
    }
    if (!is_over)
        return;
    labels_clear(&engine->put_off);
    labels_clear(&engine->put_off_for);
}

bool table_sync_plan(struct subscriber *engine)
{
    struct situation situation = engine_situation(engine);
    json_t *tables = NULL;
    situation.is_awaited |= engine->has_waiting_request;
    if (situation.now_ms < engine->sync_from_ms || !jobs_have_room(engine, JOB_SYNC) ||
        !planner_sync_is_due(&situation, &tables))
        return false;
    if (engine->asks_for_all)
        labels_clear(&tables);
    jobs_open(engine, JOB_SYNC, tables);
    return true;
}

/* At the snapshot */

/* A table that has become wanted since the snapshot was asked for may be the other half of a rename. */
static bool was_asked_for(const struct job_slot *slot, const struct situation *situation, json_t *tables)
{
    if (slot->asked == NULL)
        return true;
    EACH_LABEL (tables, label)
        if (!labels_have(slot->asked, label) && state_wants(situation->state, label))
            return false;
    EACH_TABLE (situation->state, table)
        if (table->renamed_to != NULL && labels_have(tables, table->label) &&
            !labels_have(slot->asked, table->renamed_to))
            return false;
    return !situation->state->wants_all;
}

/* Rows may need their partners' rows. So the job leaves out a table whose partner it cannot bring to live
 * too, and both are due again at the same time. */
static void await_partners(struct job_slot *slot, int64_t later_ms)
{
    struct subscriber *engine = slot->engine;
    json_t *partners = jobs_with_partners(engine, slot->job.tables);
    json_t *lacking = NULL;
    EACH_LABEL (partners, label) {
        struct table_status *table = state_table(engine->state, label);
        if (table->state == TABLE_LIVE || labels_have(slot->job.tables, label) ||
            labels_have(engine->held, label))
            continue;
        table->paced_ms = 0;
        table->not_before_ms = later_ms;
        labels_add(&lacking, label);
    }
    jobs_leave_out(engine, slot->job.tables, lacking);
    json_decref(lacking);
    json_decref(partners);
}

static bool lacks_a_table(const struct job_slot *slot, json_t *tables)
{
    const struct subscription_state *state = slot->engine->state;
    EACH_LABEL (tables, label) {
        const struct table_status *table = state_table(state, label);
        if (table_takes_changes(table) && state_oid_of(state, table) != 0 &&
            (slot->asked == NULL || labels_have(slot->asked, label)) &&
            schema_table(slot->job.snapshot.schema, table->renamed_to != NULL ? table->renamed_to : label) ==
                NULL)
            return true;
    }
    return false;
}

/* A snapshot leaves out a table whose rename is yet to be announced, which would then be let go, and miss its
 * changes. The next heartbeat comes with that notice. */
static bool awaits_notice(struct job_slot *slot, json_t *tables)
{
    struct subscriber *engine = slot->engine;
    struct feed *feed = engine->context.feed;
    struct error ignored;
    int64_t time_us;
    if (engine->early_snapshots == 0)
        engine->early_since_us = slot->job.snapshot.time_us;
    if (engine->state->heard_us > engine->early_since_us || engine->early_snapshots == MAX_EARLY_SNAPSHOTS ||
        !lacks_a_table(slot, tables)) {
        engine->early_snapshots = 0;
        return false;
    }
    if (engine->early_snapshots++ == 0 && !feed->ask->heartbeat(feed, 0, engine->stop, &time_us, &ignored))
        log_debug("cannot ask for a heartbeat: %s", ignored.message);
    engine->sync_from_ms = engine_now_ms(engine) + NOTICE_PAUSE_MS;
    return true;
}

/* Leaves those in the job that can have their rows now. The others are due again a little later. */
static void keep_ready(struct job_slot *slot, json_t *listed)
{
    struct subscriber *engine = slot->engine;
    int64_t later_ms = engine_now_ms(engine) + PUT_OFF_MS;
    jobs_keep_detachable(slot);
    await_partners(slot, later_ms);
    EACH_LABEL (listed, label) {
        struct table_status *table = state_table(engine->state, label);
        if (table != NULL && table_needs_rows(table) && !labels_have(slot->job.tables, label))
            table->not_before_ms = engine->list_from_ms = later_ms;
    }
}

static void choose_due(struct job_slot *slot, json_t *listed)
{
    struct subscriber *engine = slot->engine;
    slot->job.tables = json_object();
    EACH_LABEL (listed, label) {
        const struct table_status *table = state_table(engine->state, label);
        const struct table_definition *source = schema_table(slot->job.snapshot.schema, label);
        if (table != NULL && table_needs_rows(table) && source != NULL && !source->lacks_rows &&
            !engine->sink->leaves_rows)
            json_object_set_new_nocheck(slot->job.tables, label, json_boolean(table_is_stale(table)));
    }
}

static bool meet_failed_listing(struct job_slot *slot, const json_t *listed, struct error *err)
{
    struct subscriber *engine = slot->engine;
    struct error cause = *err;
    bool has_changed;
    bool is_of_one = labels_have(listed, cause.table) && !engine->sink->lists_all_at_once;
    if ((!(is_of_one && held_is_possible(engine, cause.table, &cause)) && cause.kind != ERROR_OUTDATED) ||
        !engine_abort(engine, &has_changed, err))
        return false;
    if (cause.kind == ERROR_OUTDATED && is_of_one && slot->catching_up == NULL) {
        log_info("%s waits: %s", cause.table, cause.message);
        put_off(engine, cause.table);
        return jobs_end(slot, &cause, err);
    }
    /* The abort may have taken its record back. */
    if (!held_is_possible(engine, cause.table, &cause))
        return table_sync_fail(slot, &cause, err);
    state_want(engine->state, cause.table);
    return jobs_end(slot, &cause, err) && held_add(engine, cause.table, &cause, false, err);
}

bool table_sync_list(struct job_slot *slot, const struct listing *listing, bool *is_listed, struct error *err)
{
    struct subscriber *engine = slot->engine;
    struct snapshot *snapshot = &slot->job.snapshot;
    snapshot->schema = schema_select(snapshot->schema, listing->tables);
    /* A table that was listed by the very next transaction's definition is not in the snapshot, and is let
     * go. */
    engine->passed_definition_lsn = 0;
    if (!(*is_listed = engine->sink->ask->prepare(engine->sink, listing, err)))
        return meet_failed_listing(slot, listing->tables, err);
    if (!gaps_check_consent(engine, err))
        return false;
    choose_due(slot, listing->tables);
    return true;
}

static bool list(struct job_slot *slot, struct listing *listing, struct error *err)
{
    struct subscriber *engine = slot->engine;
    bool is_listed;
    EACH_TABLE (engine->state, table)
        if (slot->asked != NULL && !labels_have(slot->asked, table->label))
            json_object_del(listing->tables, table->label);
    if (!table_sync_list(slot, listing, &is_listed, err))
        return false;
    if (!is_listed)
        return true;
    keep_ready(slot, listing->tables);
    if (json_object_size(slot->job.tables) > 0)
        return jobs_start(slot, err);
    return engine_commit(engine, err) && jobs_end(slot, NULL, err);
}

bool table_sync_arrive(struct job_slot *slot, struct error *err)
{
    struct subscriber *engine = slot->engine;
    struct listing listing = {.snapshot = &slot->job.snapshot};
    if (!gaps_check_consent(engine, err))
        return false;
    struct situation situation = engine_situation(engine);
    situation.is_awaited |= engine->has_waiting_request;
    state_find_renames(engine->state, slot->job.snapshot.schema);
    planner_choose_listing(&situation, slot->job.snapshot.schema, &listing.tables, &listing.still_wanted);
    engine->asks_for_all = !was_asked_for(slot, &situation, listing.tables);
    bool is_whole = !situation.lists_all_at_once || listing.still_wanted == NULL;
    bool ok;
    if (is_whole && !engine->asks_for_all && !awaits_notice(slot, listing.tables)) {
        ok = list(slot, &listing, err);
    } else {
        struct error cause;
        error_set(&cause, ERROR_STOPPED, "other tables are due than it was asked for");
        ok = jobs_end(slot, &cause, err);
    }
    json_decref(listing.tables);
    json_decref(listing.still_wanted);
    return ok;
}

/* Afterwards */

void table_sync_take(struct job_slot *slot, json_t *results)
{
    struct subscriber *engine = slot->engine;
    int64_t paced_ms = pacing_next_repair_ms(slot->began_ms, engine_now_ms(engine));
    EACH_LABEL (results, label) {
        struct table_status *table = state_table(engine->state, label);
        if (table == NULL || json_is_null(json_object_get(results, label)) || table->state != TABLE_LIVE)
            continue;
        unasked_note_done(slot, label);
        if (table->unproven_lsn == 0)
            table->complete_us = GREATER(table->complete_us, slot->heard_us);
        if (flag_field(slot->job.tables, label))
            table->paced_ms = paced_ms;
    }
}

void table_sync_end(struct job_slot *slot, const struct error *cause)
{
    struct subscriber *engine = slot->engine;
    engine->syncs += cause == NULL;
    EACH_LABEL (cause == NULL ? slot->job.tables : NULL, label)
        unasked_note_done(slot, label);
    if (cause == NULL || slot->job.has_progressed) {
        engine->lost_snapshots = engine->failed_syncs = 0;
        status_show_setback(&engine->status, "");
    }
}

static bool meet_lost_snapshot(struct job_slot *slot, struct error *cause, struct error *err)
{
    struct subscriber *engine = slot->engine;
    log_info("taking a new snapshot: %s", cause->message);
    if (!jobs_end(slot, cause, err))
        return false;
    engine->sync_from_ms = engine_now_ms(engine) + LOST_PAUSE_MS;
    if (++engine->lost_snapshots >= MAX_LOST_SNAPSHOTS) {
        cause->kind = ERROR_RETRY;
        error_context(cause, "cannot finish a reconcile under one snapshot");
        error_hint(cause, "Raise the publication's max_cut_age, or pause whatever rewrites the table.");
    }
    return true;
}

bool table_sync_fail(struct job_slot *slot, const struct error *cause, struct error *err)
{
    struct subscriber *engine = slot->engine;
    struct error failure = *cause;
    bool is_alone = engine_count_moving(engine) == 0;
    if (held_is_possible(engine, cause->table, cause) && labels_have(slot->job.tables, cause->table))
        return jobs_end(slot, cause, err) && held_add(engine, cause->table, cause, false, err);
    if (cause->kind == ERROR_OUTDATED && !meet_lost_snapshot(slot, &failure, err))
        return false;
    if (failure.kind == ERROR_OUTDATED)
        return true;
    if (failure.kind != ERROR_RETRY || is_alone) {
        *err = failure;
        return false;
    }
    engine->failed_syncs = slot->job.has_progressed ? 0 : engine->failed_syncs;
    int64_t pause_ms = pacing_retry_ms(engine->failed_syncs++);
    error_context(&failure, "a copy or repair is tried again, while the other tables go on");
    log_failure(LOG_LEVEL_WARNING, &failure);
    status_show_setback(&engine->status, cause->message);
    slot->job.has_progressed = false;
    if (slot->detached != NULL)
        return jobs_rest(slot, pause_ms, err);
    engine->sync_from_ms = engine_now_ms(engine) + pause_ms;
    return slot->stage == STAGE_NONE || jobs_end(slot, cause, err);
}
