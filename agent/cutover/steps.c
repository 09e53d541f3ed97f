#include "agent/cutover/steps.h"

#include "agent/control/folder.h"
#include "agent/cutover/checks.h"
#include "agent/cutover/fence.h"
#include "agent/cutover/likeness.h"
#include "agent/cutover/sequences.h"
#include "checkpoint/journal.h"
#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/pg/query.h"
#include "core/pg/stamp.h"
#include "core/pg/url.h"
#include "core/pg/user_path.h"
#include "feed/feed.h"
#include "subscriber/sinks/postgres/sink.h"

#include <stdlib.h>

#define HEARTBEAT_SLICE_MS 1000
#define JOURNAL_POLL_MS 1
/* The fence waits for a moment at which the target is this close, for a few tries. */
#define CLOSE_MS 300
#define APPROACHES 5

static bool may_go_on(const struct move *move, struct task *task, int64_t deadline_ms, struct error *err)
{
    if (!stop_check(task->life, err) || !task_check_active(task, err))
        return false;
    if (!channel_linger(move->client, JOURNAL_POLL_MS)) {
        error_set(err, ERROR_BLOCKING, "the command no longer waits");
        return false;
    }
    if (clock_steady_ms() < deadline_ms)
        return true;
    struct task_condition condition = task_condition(task);
    error_set(err, ERROR_BLOCKING, "timed out waiting for %s to capture the target", task->label);
    error_detail(err, "%s",
                 condition.retrying ? condition.error.message
                                    : "Its slot waits for any transaction that is open on that server.");
    return false;
}

static bool await_capture(const struct move *move, struct task *task, uint64_t lsn, int64_t deadline_ms,
                          struct marker *head, struct error *err)
{
    struct publisher *publisher = task->runner.publisher;
    const char *reader = move_starting(move)->subscription.name;
    publisher_expect(publisher, reader);
    struct feed *feed = publisher_feed(publisher, reader, NULL);
    int64_t time_us;
    bool ok;
    do
        ok = feed->ask->heartbeat(feed, HEARTBEAT_SLICE_MS, task->life, &time_us, err);
    while (!ok && err->kind == ERROR_RETRY && may_go_on(move, task, deadline_ms, err));
    feed_close(feed);
    while (ok && (*head = journal_head(publisher_journal(publisher))).commit.end_lsn <= lsn)
        ok = may_go_on(move, task, deadline_ms, err);
    return ok;
}

/* Has the other way's publication look at its catalog, and sets `head` once its journal is past `lsn`. */
static bool capture_past(const struct move *move, uint64_t lsn, int64_t deadline_ms, struct marker *head,
                         struct error *err)
{
    const char *name = move_starting(move)->publication.name;
    struct task *task = agent_hold_task(move->agent, TASK_PUBLICATION, name);
    if (task == NULL)
        error_set(err, ERROR_BLOCKING, "publication %s does not run; the agent's log says why", name);
    bool ok = task != NULL && await_capture(move, task, lsn, deadline_ms, head, err);
    task_release(task);
    return ok;
}

/* Sets the marker to a place in the other way's journal that is past all that the target has committed. */
static bool mark(struct move *move, int64_t deadline_ms, struct error *err)
{
    if (!move->migration.keeps)
        return true;
    PGresult *now = pg_query(move->target, "SELECT pg_current_wal_insert_lsn() - '0/0'", NO_PARAMS, err);
    if (now == NULL)
        return false;
    uint64_t lsn = (uint64_t)pg_integer(now, 0, 0);
    PQclear(now);
    return capture_past(move, lsn, deadline_ms, &move->migration.marker, err);
}

/* With `changing`. */
static void run_recorded_tasks(const struct move *move)
{
    struct agent *agent = move->agent;
    ways_arrange(&move->migration, &agent->config, move->shelf);
    agent_apply(agent);
}

static void note_url(struct move *move, enum way way)
{
    char *url = url_without_password(task_config_url(&move->ways[way].publication));
    json_array_set_new(move->migration.urls, way, text_to_json(url));
    free(url);
}

static bool carry_contents(const struct move *move, int64_t deadline_ms, struct error *err)
{
    struct findings findings = {0};
    bool ok = move_carry_contents(move, CONTENTS_COPY, deadline_ms, &findings, err) &&
              findings_pass(&findings, err);
    findings_free(&findings);
    return ok;
}

/* Autovacuum may not have come round yet, and never analyses a partitioned table. */
static bool analyse(const struct move *move, struct error *err)
{
    move_say(move, "analysing the target");
    PGresult *tables =
        pg_query(move->target,
                 "SELECT c.oid::regclass FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
                 " WHERE relkind IN ('r', 'p', 'm') AND NOT relispartition AND " SQL_IS_USERS_SCHEMA
                 " AND pg_has_role(relowner, 'USAGE') AND has_schema_privilege(n.oid, 'USAGE')",
                 NO_PARAMS, err);
    bool ok = tables != NULL;
    for (int row = 0; ok && row < PQntuples(tables); row++) {
        if (pg_define_plainly(move->target, err, "ANALYZE %s", PQgetvalue(tables, row, 0)))
            continue;
        if ((ok = err->kind == ERROR_BLOCKING || error_is_sqlstate(err, "55P03")))
            move_say(move, "%s is not analysed: %s", PQgetvalue(tables, row, 0), err->message);
    }
    PQclear(tables);
    return ok;
}

bool steps_prepare(struct move *move, struct error *err)
{
    note_url(move, WAY_FORWARD);
    note_url(move, WAY_BACK);
    if (!move_record(move, STEP_PREPARING, err) ||
        (move->migration.active == WAY_FORWARD && !analyse(move, err)))
        return false;
    if (move->migration.keeps) {
        move_say(move, "preparing to replicate the other way");
        pthread_mutex_lock(&move->agent->changing);
        run_recorded_tasks(move);
        pthread_mutex_unlock(&move->agent->changing);
    }
    for (int tries = 0; tries < APPROACHES; tries++) {
        int64_t start_ms = clock_steady_ms();
        int64_t deadline_ms = start_ms + GREATER(move->timeout_ms, CHECKS_PATIENCE_MS);
        if (!mark(move, deadline_ms, err) || !move_drain(move, deadline_ms, err))
            return false;
        if (clock_steady_ms() - start_ms <= CLOSE_MS)
            break;
    }
    crash_point("cutover_prepared");
    return true;
}

static bool check_stamp(const struct move *move, struct pg *pg, enum way way, struct error *err)
{
    json_t *stamp = likeness_stamp(pg, err);
    bool is_same = json_equal(stamp, json_array_get(move->migration.stamps, way));
    if (stamp != NULL && !is_same) {
        error_set(err, ERROR_BLOCKING, "the %s's schema has changed since the checks", pg->address.side);
        error_hint(err, "Hold back schema changes, and run the command again.");
    }
    json_decref(stamp);
    return is_same;
}

static bool check_stamps(const struct move *move, struct error *err)
{
    enum way way = move->migration.active;
    return check_stamp(move, move->source, way, err) &&
           check_stamp(move, move->target, way_opposite(way), err);
}

/* The checks have paired them, unless this is another process. */
static bool pair_sequences(struct move *move, struct error *err)
{
    struct findings findings = {0};
    if (move->sequences == NULL)
        move->sequences =
            sequences_pair(move->source, move->target, move->migration.foreign, NULL, &findings, err);
    bool ok = move->sequences != NULL && findings_pass(&findings, err);
    findings_free(&findings);
    return ok;
}

/* No statement may outlast the time limit, and the sequences must reach the disk. */
static bool limit_statements(const struct move *move, struct pg *pg, struct error *err)
{
    return pg_exec(pg, err, "SET statement_timeout = %lld; SET synchronous_commit = local",
                   (long long)LESSER(GREATER(move->timeout_ms, 1), INT32_MAX));
}

static bool raise_fence(struct move *move, int64_t *deadline_ms, struct error *err)
{
    struct migration *migration = &move->migration;
    if (migration_fence(migration, migration->active) == NULL &&
        json_array_set_new(migration->fences, migration->active, fence_plan(move->source, err)) != 0)
        return false;
    json_t *fence = migration_fence(migration, migration->active);
    if (!move_audit(move, "fencing", json_pack("{sO}", "fence", fence), err))
        return false;
    if (migration->step != STEP_FENCING)
        migration->fenced_us = clock_wall_us();
    migration->deadline_us = clock_wall_us() + LESSER(move->timeout_ms, INT32_MAX) * 1000;
    if (!move_record(move, STEP_FENCING, err))
        return false;
    crash_point("cutover_fence_recorded");
    move_say(move, "fencing the source: writes stop now");
    *deadline_ms = clock_steady_ms() + move->timeout_ms;
    return limit_statements(move, move->source, err) && limit_statements(move, move->target, err) &&
           fence_raise(move->source, fence, *deadline_ms, err);
}

/* Sets `changes` to the number that the subscription has applied by then. */
static bool drain(const struct move *move, int64_t deadline_ms, int64_t *changes, struct error *err)
{
    if (!move_drain(move, deadline_ms, err))
        return false;
    struct task_standing standing = move_standing(move);
    *changes = standing.changes;
    return checks_none_skipped(move, standing.skipped, err);
}

/* A transaction that has written is either still open at the first look, or arrives in the drain after it. */
static bool confirm(const struct move *move, int64_t changes, const json_t *positions, int64_t deadline_ms,
                    struct error *err)
{
    int64_t changes_now;
    if (!fence_check_quiet(move->source, err) || !check_stamps(move, err) ||
        !drain(move, deadline_ms, &changes_now, err))
        return false;
    json_t *positions_now = sequences_read(move->source, move->sequences, err);
    bool is_still = changes_now == changes && json_equal(positions_now, positions);
    if (positions_now != NULL && !is_still) {
        error_set(err, ERROR_BLOCKING, "something has %s behind the fence",
                  changes_now != changes ? "written rows" : "advanced a sequence");
        error_hint(err, "Stop the session that overrides the fence, and run the command again.");
    }
    json_decref(positions_now);
    return is_still;
}

static json_t *new_report(const struct move *move)
{
    const struct migration *migration = &move->migration;
    char *from = url_label(task_config_url(&move_ending(move)->publication));
    char *to = url_label(task_config_url(&move_ending(move)->subscription));
    json_t *report =
        json_pack("{so so so sI ss?}", "from", text_to_json(from), "to", text_to_json(to), "time",
                  clock_to_json(clock_wall_us()), "sequences", (json_int_t)json_array_size(move->sequences),
                  "replicates_as", migration->keeps ? move_starting(move)->subscription.name : NULL);
    free(to);
    free(from);
    return report;
}

/* A save that fails may have reached the disk all the same, so the undo records its own step first. */
static bool record_switch(struct move *move, struct error *err)
{
    json_t *former = move->migration.report;
    move->migration.report = new_report(move);
    bool ok = move_record(move, STEP_SWITCHED, err);
    json_decref(ok ? former : move->migration.report);
    if (!ok)
        move->migration.report = former;
    return ok;
}

bool steps_switch(struct move *move, struct error *err)
{
    int64_t deadline_ms;
    int64_t changes;
    if (!check_stamps(move, err) || !pair_sequences(move, err) || !raise_fence(move, &deadline_ms, err))
        return false;
    crash_point("cutover_fenced");
    if (!drain(move, deadline_ms, &changes, err))
        return false;
    crash_point("cutover_drained");
    if (!carry_contents(move, deadline_ms, err))
        return false;
    json_t *positions = sequences_read(move->source, move->sequences, err);
    bool ok = positions != NULL && sequences_set(move->target, positions, err);
    crash_point("cutover_sequences_set");
    ok = ok && mark(move, deadline_ms, err) && confirm(move, changes, positions, deadline_ms, err) &&
         record_switch(move, err);
    json_decref(positions);
    if (ok)
        crash_point("cutover_switched");
    return ok;
}

static bool lift_fence(struct move *move, enum way way, struct error *err)
{
    struct pg_address address = move_source_of(&move->ways[way]);
    const json_t *fence = migration_fence(&move->migration, way);
    address.side = way == move->migration.active ? "source" : "target";
    if (fence != NULL && !fence_lift(&address, fence, err))
        return false;
    json_array_set_new(move->migration.fences, way, json_null());
    return true;
}

/* With `changing`. */
static bool remove_task(const struct move *move, const struct task_config *task, struct error *err)
{
    struct agent *agent = move->agent;
    char *folder = folder_of_task(agent->state, task->kind, task->name);
    json_t *removed = json_array();
    struct task_section section = task->section;
    if (task->kind == TASK_PUBLICATION)
        section.publication.is_quiet = true;
    agent_suspend(agent, task->name);
    bool ok = task->kind == TASK_PUBLICATION
                  ? publisher_drop(&section.publication, folder, false, agent->stop, removed, err)
                  : subscription_drop(&task->section.subscription, folder, false, agent->stop, removed, err);
    if (!ok)
        error_context(err, "cannot remove %s %s", task_kind_name(task->kind), task->name);
    json_decref(removed);
    free(folder);
    return ok;
}

static void audit_afterwards(const struct move *move, const char *event, json_t *entry)
{
    struct error err;
    if (!move_audit(move, event, entry, &err))
        log_failure(LOG_LEVEL_WARNING, &err);
}

/* The fence goes even if the disk is full. */
bool steps_undo(struct move *move, const char *reason, struct error *err)
{
    struct migration *migration = &move->migration;
    if (migration->step == STEP_FENCING) {
        migration->deadline_us = 0;
        if (!move_record(move, STEP_FENCING, err))
            log_failure(LOG_LEVEL_WARNING, err);
    }
    bool was_fenced = migration->step == STEP_FENCING;
    if (!lift_fence(move, migration->active, err))
        return false;
    if (was_fenced)
        move_say(move, "the fence is lifted: writes may resume on the source");
    if (!move_record(move, STEP_PREPARING, err))
        return false;
    crash_point("cutover_lifted");
    pthread_mutex_lock(&move->agent->changing);
    bool ok = (!migration->keeps || remove_task(move, &move_starting(move)->publication, err)) &&
              move_record(move, STEP_SETTLED, err);
    run_recorded_tasks(move);
    pthread_mutex_unlock(&move->agent->changing);
    if (ok)
        audit_afterwards(move, "undone", json_pack("{so}", "reason", text_to_json(reason)));
    return ok;
}

/* Each may be run again. One that is refused must not keep the applications waiting. */
static bool renew_access(const struct move *move, struct error *err)
{
    const json_t *statements = move->migration.after_lift;
    struct pg_address address = move_source_of(move_starting(move));
    address.side = "target";
    struct pg *pg = json_array_size(statements) > 0 ? pg_open(&address, PG_SQL, NULL, err) : NULL;
    bool ok = pg != NULL || json_array_size(statements) == 0;
    for (size_t i = 0; ok && i < json_array_size(statements); i++) {
        const char *sql = json_string_value(json_array_get(statements, i));
        if (!pg_exec(pg, err, "%s", sql) && (ok = err->kind == ERROR_BLOCKING))
            move_say(move, "%s; to have it as on the source, run there: %s", err->message, sql);
    }
    pg_close(pg);
    return ok;
}

static bool open_target(struct move *move, struct error *err)
{
    struct migration *migration = &move->migration;
    if (json_object_get(migration->report, "writes_stopped_seconds") != NULL)
        return true;
    if (!lift_fence(move, way_opposite(migration->active), err) || !renew_access(move, err))
        return false;
    double seconds = (double)GREATER(clock_wall_us() - migration->fenced_us, 0) / 1e6;
    json_object_set_new(migration->report, "writes_stopped_seconds", json_real(seconds));
    move_say(move, "writes may resume, on %s, after %.2f s", text_field(migration->report, "to"), seconds);
    audit_afterwards(move, "switched", json_deep_copy(migration->report));
    return move_record(move, STEP_SWITCHED, err);
}

static bool start_other_way(const struct move *move, struct error *err)
{
    const struct pair *other = move_starting(move);
    char *publication = folder_of_task(move->agent->state, TASK_PUBLICATION, other->publication.name);
    char *subscription = folder_of_task(move->agent->state, TASK_SUBSCRIPTION, other->subscription.name);
    struct findings findings = {0};
    struct publisher_survey survey;
    struct marker head;
    /* Until it has seen that the former way's records are gone, a snapshot would fail and be retried. */
    if (!capture_past(move, 0, clock_steady_ms(), &head, err))
        log_debug("%s", err->message);
    publisher_check(&other->publication.section.publication, publication, move->agent->stop, &findings,
                    &survey);
    if (survey.schema == NULL && findings_pass(&findings, err))
        error_set(err, ERROR_RETRY, "cannot read the target's tables");
    bool ok = survey.schema != NULL &&
              postgres_adopt(&other->subscription.section.subscription, subscription, survey.schema,
                             move->migration.objects, &move->migration.marker, move->agent->stop, err);
    publisher_survey_free(&survey);
    findings_free(&findings);
    free(subscription);
    free(publication);
    return ok;
}

static bool replace_way(struct move *move, struct error *err)
{
    struct migration *migration = &move->migration;
    enum way ended = migration->active;
    if (!remove_task(move, &move_ending(move)->subscription, err) ||
        !remove_task(move, &move_ending(move)->publication, err))
        return false;
    crash_point("cutover_removed");
    if (migration->keeps && !start_other_way(move, err))
        return false;
    crash_point("cutover_adopted");
    migration->active = migration->keeps ? way_opposite(ended) : WAY_NONE;
    if (move_record(move, STEP_SETTLED, err))
        return true;
    migration->active = ended;
    return false;
}

bool steps_finish(struct move *move, struct error *err)
{
    struct agent *agent = move->agent;
    bool ok = open_target(move, err);
    pthread_mutex_lock(&agent->changing);
    agent_suspend(agent, move_ending(move)->subscription.name);
    agent_suspend(agent, move_ending(move)->publication.name);
    ok = ok && replace_way(move, err);
    run_recorded_tasks(move);
    if (ok)
        agent_stop_if_idle(agent);
    pthread_mutex_unlock(&agent->changing);
    return ok;
}
