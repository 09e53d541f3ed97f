#include "subscriber/engine/requests.h"

#include "core/base/memory.h"
#include "core/base/text.h"
#include "subscriber/engine/jobs.h"
#include "subscriber/engine/pages.h"

#include <stdlib.h>
#include <string.h>

#define MAX_LOST_SNAPSHOTS 5
#define LOST_PAUSE_MS 100
/* A repair takes its tables from the stream, so it takes small ones together and a large one alone. */
#define REPAIR_BYTES (32 * MIB)

void requests_add(struct subscriber *engine, struct request *request)
{
    monitor_enter(&engine->monitor);
    struct request **link = &engine->requests;
    while (*link != NULL)
        link = &(*link)->next;
    *link = request;
    request->id = ++engine->last_request;
    request->reports = json_object();
    monitor_leave(&engine->monitor);
    bell_ring(&engine->wake);
}

void requests_remove(struct subscriber *engine, struct request *request)
{
    monitor_enter(&engine->monitor);
    struct request **link = &engine->requests;
    while (*link != request)
        link = &(*link)->next;
    *link = request->next;
    monitor_leave(&engine->monitor);
    labels_clear(&request->reports);
    bell_ring(&engine->wake);
}

/* These three need the monitor. */

static struct request *find(const struct subscriber *engine, uint64_t id)
{
    struct request *request = engine->requests;
    while (request != NULL && (request->id != id || request->is_done))
        request = request->next;
    return request;
}

static void answer(struct subscriber *engine, struct request *request, json_t *report)
{
    request->report = report;
    request->is_done = true;
    monitor_notify(&engine->monitor);
}

static void refuse(struct subscriber *engine, struct request *request, const struct error *cause)
{
    request->failure = *cause;
    answer(engine, request, NULL);
}

bool requests_is_wanted(struct subscriber *engine, uint64_t id)
{
    monitor_enter(&engine->monitor);
    bool is = find(engine, id) != NULL;
    monitor_leave(&engine->monitor);
    return is;
}

static bool is_listing_due(const struct subscriber *engine)
{
    struct situation situation = engine_situation(engine);
    EACH_LABEL (engine->state->wanted, label)
        if (planner_is_free(&situation, label))
            return true;
    return engine->state->wants_all;
}

/* Backfills */

static bool matches_any(const json_t *labels, const struct subscription_state *state,
                        const struct patterns *patterns, const char **label)
{
    EACH_TABLE (state, table) {
        *label = table->label;
        if (labels_have(labels, table->label) && patterns_match(patterns, table->schema, table->name))
            return true;
    }
    return false;
}

static bool is_under_way(const struct subscription_state *state, const struct patterns *patterns)
{
    EACH_TABLE (state, table)
        if (table->wants_backfill && patterns_match(patterns, table->schema, table->name))
            return true;
    return false;
}

static void refuse_for_held(struct subscriber *engine, struct request *request, const char *label)
{
    struct error cause;
    error_from_json(json_object_get(json_object_get(engine->held, label), "error"), ERROR_BLOCKING, &cause);
    error_context(&cause, "%s is blocked", label);
    refuse(engine, request, &cause);
}

static bool tend_backfill(struct subscriber *engine, struct request *request, struct error *err)
{
    const struct patterns *patterns = &request->backfill->table;
    const char *label;
    json_t *report = NULL;
    if (json_object_size(engine->held) > 0 && matches_any(engine->held, engine->state, patterns, &label)) {
        refuse_for_held(engine, request, label);
        return true;
    }
    /* A job's tables are not the sink's to mark. */
    if (request->is_seen
            ? is_under_way(engine->state, patterns)
            : is_listing_due(engine) || matches_any(engine->claimed, engine->state, patterns, &label))
        return true;
    if (!engine->sink->ask->backfill(engine->sink, request->backfill, !request->is_seen, &report, err)) {
        if (err->kind != ERROR_USAGE && err->kind != ERROR_BLOCKING)
            return false;
        refuse(engine, request, err);
        return true;
    }
    bool ok = request->is_seen || engine_commit(engine, err);
    request->is_seen = ok;
    if (report != NULL)
        answer(engine, request, report);
    return ok;
}

bool requests_tend(struct subscriber *engine, struct error *err)
{
    bool ok = true;
    monitor_enter(&engine->monitor);
    for (struct request *request = engine->requests; ok && request != NULL; request = request->next)
        ok = request->is_done || request->backfill == NULL || tend_backfill(engine, request, err);
    monitor_leave(&engine->monitor);
    return ok;
}

/* Verifications */

static int by_name(const void *a, const void *b)
{
    return strcmp(text_field(*(json_t *const *)a, "name"), text_field(*(json_t *const *)b, "name"));
}

static json_t *sum_up(const struct request *request)
{
    json_t **reports = NULL;
    size_t count = 0;
    EACH_LABEL (request->reports, label)
        *ARRAY_PUSH(reports, count) = json_object_get(request->reports, label);
    if (count > 0)
        qsort((void *)reports, count, sizeof(json_t *), by_name);
    json_t *tables = json_array();
    bool is_equal = true;
    bool is_repaired = request->verify->repair;
    for (size_t i = 0; i < count; i++) {
        is_equal &= flag_field(reports[i], "equal");
        is_repaired &= flag_field(reports[i], "repaired");
        json_array_append(tables, reports[i]);
    }
    free((void *)reports);
    return json_pack("{sb sb sI so}", "equal", is_equal, "repaired", is_repaired, "bytes_moved",
                     (json_int_t)request->bytes_moved, "tables", tables);
}

static bool is_selected(const struct request *request, const struct table_status *table)
{
    const struct patterns *patterns = &request->verify->tables;
    return (patterns->count == 0 || patterns_match(patterns, table->schema, table->name)) &&
           !labels_have(request->reports, table->label);
}

static bool check_patterns(const struct subscriber *engine, const struct patterns *patterns,
                           struct error *err)
{
    for (size_t i = 0; i < patterns->count; i++) {
        bool matches = false;
        EACH_TABLE (engine->state, table)
            matches |= pattern_matches(&patterns->items[i], table->schema, table->name);
        if (!matches) {
            error_set(err, ERROR_USAGE, "no table of the subscription matches %s", patterns->items[i].text);
            error_hint(err, "\"runnel status %s\" lists its tables.", engine->context.config->name);
            return false;
        }
    }
    return true;
}

/* Sets `tables` to those that it has yet to compare, if all of them are in the stream and take changes. */
static bool is_ready(const struct subscriber *engine, const struct request *request, json_t **tables)
{
    const struct subscription_state *state = engine->state;
    bool is = !is_listing_due(engine) && (request->verify->tables.count > 0 || !state_wants_any(state));
    *tables = json_object();
    EACH_TABLE (state, table) {
        if (!is_selected(request, table))
            continue;
        is &= table_takes_changes(table) && !table_has_position(table) && !state_wants(state, table->label);
        labels_add(tables, table->label);
    }
    return is;
}

/* A table that is about to be repaired anyway gets one repair first, for it may be stale again at once. */
static bool awaits_repair(const struct subscriber *engine, const struct request *request)
{
    EACH_TABLE (engine->state, table)
        if (request->syncs == engine->syncs && table_is_stale(table) && is_selected(request, table))
            return true;
    return false;
}

/* A partner of a held table is never taken from the stream, and a sink that lists all at once lists none. */
static const char *find_held_in_the_way(struct subscriber *engine, const struct request *request,
                                        json_t *tables)
{
    struct sink *sink = engine->sink;
    const char *found = NULL;
    if (json_object_size(engine->held) == 0)
        return NULL;
    json_t *needed = engine->has_waiting_request || request->verify->repair
                         ? jobs_with_partners(engine, tables)
                         : json_incref(tables);
    EACH_LABEL (engine->held, label)
        if (request->verify->tables.count == 0 || labels_have(needed, label) ||
            (engine->has_waiting_request && sink->lists_all_at_once))
            found = found != NULL ? found : label;
    json_decref(needed);
    return found;
}

static bool plan_verification(struct subscriber *engine, struct request *request)
{
    const struct verify_request *verify = request->verify;
    enum job_kind kind = verify->repair ? JOB_REPAIR : JOB_VERIFY;
    json_t *tables;
    struct error cause;
    if (!request->is_seen)
        request->syncs = engine->syncs;
    request->is_seen = true;
    engine->has_waiting_request = !is_ready(engine, request, &tables) || awaits_repair(engine, request);
    const char *blocked = find_held_in_the_way(engine, request, tables);
    if (blocked != NULL) {
        refuse_for_held(engine, request, blocked);
        engine->has_waiting_request = false;
        json_decref(tables);
        return false;
    }
    bool opens = !engine->has_waiting_request && jobs_have_room(engine, kind);
    if (opens && !check_patterns(engine, &verify->tables, &cause)) {
        refuse(engine, request, &cause);
        opens = false;
    }
    /* Only a snapshot of all tables says which the publication refuses. */
    if (!opens || (verify->tables.count == 0 && json_object_size(request->reports) == 0))
        labels_clear(&tables);
    if (!opens)
        return false;
    struct job_slot *slot = jobs_open(engine, kind, tables);
    slot->request = request->id;
    text_copy(slot->job.accepted_id, sizeof slot->job.accepted_id,
              verify->accept != NULL ? verify->accept : "");
    return true;
}

bool requests_plan(struct subscriber *engine)
{
    engine->has_waiting_request = false;
    if (jobs_count(engine, JOB_VERIFY) + jobs_count(engine, JOB_REPAIR) > 0)
        return false;
    monitor_enter(&engine->monitor);
    struct request *request = engine->requests;
    while (request != NULL && (request->is_done || request->verify == NULL))
        request = request->next;
    bool has_opened = request != NULL && plan_verification(engine, request);
    monitor_leave(&engine->monitor);
    return has_opened;
}

static bool check_snapshot(const struct request *request, const struct schema *schema, json_t *tables,
                           struct error *cause)
{
    if (request->verify->tables.count == 0 && schema->refused.count > 0) {
        error_set(cause, ERROR_BLOCKING, "%s cannot be compared, because the publication refuses it",
                  schema->refused.items[0]);
        error_hint(cause,
                   "The publication's status says why. To compare the other tables, name them with --table.");
        return false;
    }
    EACH_LABEL (tables, label) {
        const struct table_definition *source = schema_table(schema, label);
        if (source == NULL || source->lacks_rows) {
            error_set(cause, source == NULL ? ERROR_OUTDATED : ERROR_STOPPED,
                      "%s was dropped or replaced on the source", label);
            return false;
        }
    }
    return true;
}

/* The first few, with all their partners: the sink must see those together to repair parents first. */
static json_t *choose_for_repair(const struct job_slot *slot, json_t *tables)
{
    json_t *first = json_object();
    json_t *chosen = json_object();
    uint64_t bytes = 0;
    EACH_LABEL (tables, label) {
        bytes += pages_table_bytes(schema_table(slot->job.snapshot.schema, label));
        if (json_object_size(first) > 0 && bytes > REPAIR_BYTES)
            break;
        labels_add(&first, label);
    }
    json_t *partners = jobs_with_partners(slot->engine, first);
    EACH_LABEL (partners, label)
        if (labels_have(tables, label))
            labels_add(&chosen, label);
    json_decref(partners);
    json_decref(first);
    json_decref(tables);
    return chosen;
}

bool requests_arrive(struct job_slot *slot, struct error *err)
{
    struct subscriber *engine = slot->engine;
    struct job *job = &slot->job;
    struct error cause;
    error_set(&cause, ERROR_STOPPED, "a table is yet to be copied");
    monitor_enter(&engine->monitor);
    const struct request *request = find(engine, slot->request);
    bool ok = request != NULL && is_ready(engine, request, &job->tables) &&
              check_snapshot(request, job->snapshot.schema, job->tables, &cause);
    monitor_leave(&engine->monitor);
    if (ok && json_object_size(job->tables) == 0)
        return jobs_end(slot, NULL, err);
    if (ok && job->kind == JOB_REPAIR) {
        job->tables = choose_for_repair(slot, job->tables);
        jobs_keep_detachable(slot);
    }
    return ok && json_object_size(job->tables) > 0 ? jobs_start(slot, err) : jobs_end(slot, &cause, err);
}

void requests_take(struct job_slot *slot, json_t *results)
{
    monitor_enter(&slot->engine->monitor);
    struct request *request = find(slot->engine, slot->request);
    EACH_LABEL (results, label) {
        if (request == NULL || !json_is_object(json_object_get(results, label)))
            continue;
        json_object_set_new_nocheck(request->reports, label, json_deep_copy(json_object_get(results, label)));
        request->lost_snapshots = 0;
    }
    monitor_leave(&slot->engine->monitor);
}

static void end_verification(struct job_slot *slot, struct request *request, const struct error *cause)
{
    struct subscriber *engine = slot->engine;
    request->bytes_moved += slot->job.bytes_moved;
    if (cause == NULL) {
        EACH_TABLE (engine->state, table)
            if (slot->job.kind == JOB_REPAIR && is_selected(request, table))
                return;
        answer(engine, request, sum_up(request));
    } else if (cause->kind != ERROR_OUTDATED && cause->kind != ERROR_STOPPED) {
        refuse(engine, request, cause);
    } else if (cause->kind == ERROR_OUTDATED && ++request->lost_snapshots >= MAX_LOST_SNAPSHOTS) {
        struct error failure = *cause;
        failure.kind = ERROR_BLOCKING;
        error_context(&failure, "gave up after %d snapshots", MAX_LOST_SNAPSHOTS);
        error_hint(
            &failure,
            "Try again when the source's tables are not being locked or rewritten, or raise max_cut_age.");
        refuse(engine, request, &failure);
    } else {
        engine->open_from_ms = engine_now_ms(engine) + LOST_PAUSE_MS;
    }
}

void requests_end(struct job_slot *slot, const struct error *cause)
{
    monitor_enter(&slot->engine->monitor);
    struct request *request = find(slot->engine, slot->request);
    if (request != NULL)
        end_verification(slot, request, cause);
    monitor_leave(&slot->engine->monitor);
}
