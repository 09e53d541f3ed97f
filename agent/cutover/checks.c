#include "agent/cutover/checks.h"

#include "agent/control/folder.h"
#include "agent/cutover/fence.h"
#include "agent/cutover/likeness.h"
#include "agent/cutover/plainness.h"
#include "agent/cutover/sequences.h"
#include "agent/supervisor/client_work.h"
#include "core/base/clock.h"
#include "core/base/file.h"
#include "core/base/monitor.h"
#include "core/pg/inspect.h"
#include "publisher/catalog/upstream.h"
#include "subscriber/sinks/postgres/dump/match.h"
#include "subscriber/sinks/postgres/sink.h"

#include <stdlib.h>

static int64_t patience_ms(const struct move *move)
{
    return LESSER(move->timeout_ms, CHECKS_PATIENCE_MS);
}

/* Takes the problems of a publisher's or a subscriber's check. Of its warnings, only an insert-only table
 * matters here, and that is one too. */
static void take_problems(struct findings *findings, struct findings *found, const char *side,
                          const char *context)
{
    for (struct finding *finding = found->items; finding < found->items + found->count; finding++) {
        if (finding->is_warning && (finding->sql == NULL || strstr(finding->sql, "REPLICA IDENTITY") == NULL))
            continue;
        if (context != NULL) {
            error_context(&finding->error, "%s", context);
            if (finding->sql != NULL && text_starts_with(finding->error.hint, "Run on the "))
                finding->error.hint[0] = '\0';
        }
        findings_add_problem(findings, side, &finding->error, finding->sql);
    }
    findings_free(found);
}

static struct publisher_survey survey(const struct move *move, const struct pair *pair,
                                      struct findings *found)
{
    struct publisher_survey seen;
    char *folder = folder_of_task(move->agent->state, TASK_PUBLICATION, pair->publication.name);
    publisher_check(&pair->publication.section.publication, folder, move->agent->stop, found, &seen);
    free(folder);
    return seen;
}

bool checks_none_skipped(const struct move *move, int64_t skipped, struct error *err)
{
    const char *name = move_ending(move)->subscription.name;
    if (skipped == 0)
        return true;
    error_set(err, ERROR_BLOCKING, "%s has skipped changes: %lld", name, (long long)skipped);
    error_hint(
        err,
        "They are in runnel.skipped on the target. Mend the rows with \"runnel verify %s --repair\", delete "
        "those records, then pause and resume the subscription.",
        name);
    return false;
}

static void check_readers(struct task *publication, const char *own, struct findings *findings)
{
    json_t *readers = publisher_readers(publication->runner.publisher, "");
    for (size_t i = 0; i < json_array_size(readers); i++) {
        const char *reader = json_string_value(json_array_get(readers, i));
        bool is_remote = strchr(reader, '/') != NULL;
        if (text_equal(reader, own))
            continue;
        struct error err;
        error_set(&err, ERROR_BLOCKING, "%s is also read by %s, which would get no more changes",
                  publication->label, reader);
        error_hint(&err, "Run \"runnel drop %s%s%s\" first, and subscribe it to the new database afterwards.",
                   is_remote ? publication->config.name : "", is_remote ? "/" : "", reader);
        findings_add_problem(findings, "source", &err, NULL);
    }
    json_decref(readers);
}

static void report_differences(const json_t *report, const char *name, struct findings *findings)
{
    const json_t *tables = json_object_get(report, "tables");
    for (size_t i = 0; i < json_array_size(tables); i++) {
        const json_t *table = json_array_get(tables, i);
        struct error err;
        if (!flag_field(table, "equal")) {
            error_set(&err, ERROR_BLOCKING,
                      "%s differs on the target: %lld missing, %lld extra, %lld changed",
                      text_field(table, "name"), (long long)number_field(table, "missing"),
                      (long long)number_field(table, "extra"), (long long)number_field(table, "changed"));
            error_table(&err, text_field(table, "name"));
            error_detail(&err, "%s", text_field(table, "note"));
            error_hint(&err, "\"runnel verify %s\" names the rows, and --repair mends them.", name);
            findings_add_problem(findings, "target", &err, NULL);
        } else if (number_field(table, "kept") > 0) {
            error_set(&err, ERROR_BLOCKING, "the target has kept %lld rows of %s that the source has dropped",
                      (long long)number_field(table, "kept"), text_field(table, "name"));
            error_hint(&err, "Delete them there, unless the applications should see them.");
            findings_add_warning(findings, "target", &err, NULL);
        }
    }
}

/* Returns whether both tasks are at work. */
static bool check_tasks(const struct move *move, struct findings *findings)
{
    const char *name = move_ending(move)->subscription.name;
    struct error err;
    struct task *task = agent_hold_task(move->agent, TASK_SUBSCRIPTION, name);
    error_set(&err, ERROR_BLOCKING, "subscription %s does not run; the agent's log says why", name);
    bool are_active = task != NULL && task_check_active(task->upstream, &err) &&
                      task_check_active(task, &err) && task_check_tables(task, &err);
    if (!are_active)
        findings_add_problem(findings, "target", &err, NULL);
    if (task != NULL)
        check_readers(task->upstream, name, findings);
    task_release(task);
    return are_active;
}

static bool check_lag(const struct move *move, struct findings *findings)
{
    struct error err;
    if (move_drain(move, clock_steady_ms() + patience_ms(move), &err))
        return true;
    error_context(&err, "the target lags");
    if (err.hint[0] == '\0')
        error_hint(&err, "Run \"runnel wait %s\" first.", move->migration.name);
    findings_add_problem(findings, "target", &err, NULL);
    return false;
}

static void check_rows(const struct move *move, struct findings *findings)
{
    const char *name = move_ending(move)->subscription.name;
    struct error err;
    move_say(move, "comparing the rows");
    struct task *task = agent_hold_task(move->agent, TASK_SUBSCRIPTION, name);
    error_set(&err, ERROR_BLOCKING, "subscription %s has stopped", name);
    json_t *report =
        task != NULL ? client_work_verify(task, &(struct verify_request){0}, move->client, &err) : NULL;
    task_release(task);
    if (report == NULL) {
        error_context(&err, "cannot compare the rows");
        findings_add_problem(findings, "target", &err, NULL);
    }
    report_differences(report, move->migration.name, findings);
    json_decref(report);
}

/* A snapshot waits for the transactions that are open or prepared, so the comparison would hang behind one.
 */
static bool check_replication(const struct move *move, struct findings *findings, struct error *err)
{
    bool are_active = check_tasks(move, findings);
    size_t before = findings->count;
    if (!fence_await_writers(move->source, clock_steady_ms() + patience_ms(move), findings, err))
        return false;
    bool can_cut = findings->count == before;
    if (are_active && check_lag(move, findings) && can_cut)
        check_rows(move, findings);
    if (!checks_none_skipped(move, move_standing(move).skipped, err))
        findings_add_problem(findings, "target", err, NULL);
    return true;
}

static bool check_fences(const struct move *move, struct findings *findings, struct error *err)
{
    bool has_upstream;
    bool is_target_fenced;
    if (!fence_check(move->source, findings, err) ||
        (findings_pass(findings, err) && !fence_rehearse(move->source, findings, err)) ||
        !fence_is_up(move->target, &is_target_fenced, err) ||
        !pg_query_bool(move->source, "SELECT " SQL_HAS_UPSTREAM, NO_PARAMS, &has_upstream, err))
        return false;
    if (is_target_fenced && migration_fence(&move->migration, way_opposite(move->migration.active)) == NULL) {
        error_set(err, ERROR_BLOCKING,
                  "the target is behind a fence that this state folder has no record of");
        error_hint(err, "Lift it. The statements are in audit.log, where that cutover or rollback was run.");
        findings_add_problem(findings, "target", err, NULL);
    }
    return !has_upstream ||
           inspect_by_query(
               move->source,
               "SELECT true, format('a Runnel subscription writes to %s on the source, and would pass the"
               " fence', min(written_into)), 'Drop that subscription first.', NULL"
               " FROM runnel.lineage HAVING count(*) > 0",
               NO_PARAMS, findings, err);
}

static bool take_stamp(struct move *move, struct pg *pg, enum way way, struct error *err)
{
    return pg_exec(pg, err, "SET lock_timeout = %lld", (long long)GREATER(patience_ms(move), 1)) &&
           json_array_set_new(move->migration.stamps, way, likeness_stamp(pg, err)) == 0;
}

/* The contents come first, for a materialised view may read them. */
static bool match_whole(struct move *move, const struct publisher_survey *seen, bool dry_run,
                        struct findings *findings, struct error *err)
{
    struct migration *migration = &move->migration;
    const json_t *fence = migration_fence(migration, way_opposite(migration->active));
    struct match match = {dry_run, .lift = fence != NULL ? text_field(fence, "lift") : NULL};
    json_decref(migration->unlogged);
    migration->unlogged = json_incref(seen->unlogged);
    const struct subscription_config *config = &move_ending(move)->subscription.section.subscription;
    enum contents_work work = !findings_pass(findings, err) ? CONTENTS_CHECK
                              : dry_run                     ? CONTENTS_REHEARSE
                                                            : CONTENTS_COPY;
    bool ok = move_carry_contents(move, work, NO_DEADLINE, findings, err) &&
              full_match(config, &match, move->agent->stop, findings, err);
    /* A subscription's records go with it, but a role that it created is Runnel's to renew in each later
     * move. */
    json_object_update(match.reversed, json_array_get(migration->roles, way_opposite(migration->active)));
    json_array_set_new(migration->roles, migration->active,
                       match.roles != NULL ? match.roles : json_object());
    json_decref(migration->objects);
    json_decref(migration->after_lift);
    migration->objects = match.reversed;
    migration->after_lift = match.after_lift;
    return ok;
}

/* Each stamp is taken before its catalog is read, so that no DDL can fall between the two unseen. */
static bool check_schemas(struct move *move, const struct publisher_survey *seen, bool dry_run,
                          struct findings *findings, struct error *err)
{
    struct migration *migration = &move->migration;
    bool is_forward = migration->active == WAY_FORWARD;
    const struct subscription_config *config = &move_ending(move)->subscription.section.subscription;
    bool is_full = config->schema == SCHEMA_FULL;
    struct likeness likeness = {move->source,
                                move->target,
                                seen->schema,
                                is_forward ? NULL : migration->foreign,
                                is_forward ? migration->foreign : NULL,
                                is_full};
    json_array_clear(likeness.extra);
    if (!take_stamp(move, move->source, migration->active, err) ||
        (is_full && !match_whole(move, seen, dry_run, findings, err)) ||
        !take_stamp(move, move->target, way_opposite(migration->active), err))
        return false;
    move->sequences =
        sequences_pair(move->source, move->target, likeness.foreign, likeness.extra, findings, err);
    return move->sequences != NULL && likeness_check(&likeness, findings, err);
}

static void check_back_name(const struct move *move, struct findings *findings)
{
    struct agent *agent = move->agent;
    struct back_name name = migration_back_name(move->migration.name);
    struct error err;
    bool is_free = value_task_name(name.text, &err);
    pthread_mutex_lock(&agent->changing);
    for (enum task_kind kind = TASK_PUBLICATION; is_free && kind <= TASK_SUBSCRIPTION; kind++) {
        char *folder = folder_of_task(agent->state, kind, name.text);
        is_free = config_find(&agent->config, kind, name.text) == NULL && !file_exists(folder);
        free(folder);
    }
    pthread_mutex_unlock(&agent->changing);
    if (is_free)
        return;
    error_set(&err, ERROR_BLOCKING, "the way back would be named %s, which is taken or too long", name.text);
    error_hint(&err, "Drop the task that has the name, or give the subscription a shorter one.");
    findings_add_problem(findings, "target", &err, NULL);
}

static void check_other_way(const struct move *move, struct findings *findings)
{
    const struct pair *other = move_starting(move);
    const char *context = "for replicating the other way afterwards";
    struct findings found = {0};
    struct publisher_survey seen = survey(move, other, &found);
    struct schema *schema = seen.schema;
    take_problems(findings, &found, "target", context);
    if (schema == NULL)
        return;
    /* The way that ends will be gone by then, so there is no loop. */
    for (size_t i = 0; i < schema->table_count; i++)
        schema->tables[i].lineage.count = 0;
    char *folder = folder_of_task(move->agent->state, TASK_SUBSCRIPTION, other->subscription.name);
    postgres_check_adoption(&other->subscription.section.subscription, folder, schema, move->agent->stop,
                            &found);
    take_problems(findings, &found, "source", context);
    free(folder);
    publisher_survey_free(&seen);
}

static bool check_still_wanted(const struct move *move, struct error *err)
{
    error_set(err, ERROR_BLOCKING, "the command no longer waits");
    return channel_linger(move->client, 0) && stop_check(move->agent->stop, err);
}

bool checks_run(struct move *move, bool dry_run, struct findings *findings, struct error *err)
{
    if (move->migration.active == WAY_FORWARD)
        check_back_name(move, findings);
    if (!move_connect(move, err) || !check_fences(move, findings, err) ||
        !check_replication(move, findings, err) || !check_still_wanted(move, err))
        return false;
    struct findings found = {0};
    struct publisher_survey seen = survey(move, move_ending(move), &found);
    take_problems(findings, &found, "source", NULL);
    if (seen.schema == NULL)
        return true;
    plainness_check(move_ending(move), &seen, findings);
    bool ok = check_schemas(move, &seen, dry_run, findings, err);
    publisher_survey_free(&seen);
    if (!ok && error_is_sqlstate(err, "55P03")) {
        error_context(err, "cannot compare the schemas while a table is locked");
        error_hint(err, "Let the transaction that has locked it finish.");
        findings_add_problem(findings, "target", err, NULL);
        return true;
    }
    ways_exclude_foreign(move->ways, &move->migration);
    if (ok && move->migration.keeps)
        check_other_way(move, findings);
    return ok;
}
