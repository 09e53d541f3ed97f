#include "agent/cutover/cutover.h"

#include "agent/control/folder.h"
#include "agent/cutover/checks.h"
#include "agent/cutover/fence.h"
#include "agent/cutover/steps.h"
#include "agent/supervisor/record.h"
#include "core/base/clock.h"
#include "core/base/log.h"

#include <unistd.h>

#define TURN_POLL_MS 20
#define TEND_INTERVAL_MS 500

/* A way back goes by the name that was cut over, under which the URLs keep their flags. */
static void add_drop_name(struct buffer *out, const char *state, const char *task)
{
    buffer_add_text(out, migration_of(state, task).text);
}

void cutovers_open(struct cutovers *cutovers, struct agent *agent)
{
    *cutovers = (struct cutovers){.agent = agent};
    pthread_mutex_init(&cutovers->moving, NULL);
    agent->hooks = (struct agent_hooks){fence_check_first_start, add_drop_name};
}

void cutovers_close(struct cutovers *cutovers)
{
    config_free(&cutovers->shelf);
    pthread_mutex_destroy(&cutovers->moving);
}

static json_t *new_result(const struct migration *migration, const char *outcome,
                          const struct findings *findings)
{
    json_t *result = json_pack("{ss ss}", "name", migration->name, "outcome", outcome);
    findings_to_json(findings != NULL ? findings : &(struct findings){0}, result);
    if (text_starts_with(outcome, "done"))
        json_object_update(result, migration->report);
    return result;
}

/* For a settled migration whose active way is not the one to end. */
static json_t *answer_from_record(const struct migration *migration, enum way way, struct error *err)
{
    if (way == WAY_BACK && migration->active == WAY_NONE) {
        error_set(err, ERROR_BLOCKING, "%s has no way back: nothing has replicated to the old database",
                  migration->name);
        error_detail(err, "It was cut over without --keep-rollback, or its way back was dropped.");
        fence_hint_lift(migration_fence(migration, WAY_FORWARD),
                        "To use the old database without the writes made since", err);
        return NULL;
    }
    if (json_is_object(migration->report))
        return new_result(migration, "done_before", NULL);
    return new_result(migration, "undone", NULL);
}

static json_t *refuse_kind(const struct move *move, struct error *err)
{
    const char *name = move->migration.name;
    struct tasks held = agent_hold(move->agent, name, REACH_NAMED);
    bool is_known = held.count > 0;
    bool is_subscription = is_known && held.items[held.count - 1]->config.kind == TASK_SUBSCRIPTION;
    tasks_release(&held);
    if (!is_known) {
        record_refuse_name(move->agent->state, name, err);
        return NULL;
    }
    if (!is_subscription) {
        error_set(err, ERROR_USAGE, "%s is a publication, which has no target to cut over to", name);
        error_hint(err, "Name its subscription.");
        return NULL;
    }
    struct findings findings = {0};
    error_set(err, ERROR_BLOCKING, "%s does not replicate from a publication of this agent to PostgreSQL",
              name);
    error_hint(err, "A cutover needs both databases at hand. Run \"runnel sync\" between the two.");
    findings_add_problem(&findings, "source", err, NULL);
    json_t *result = new_result(&move->migration, "refused", &findings);
    findings_free(&findings);
    return result;
}

static void undo_after_failure(struct move *move, struct error *err)
{
    struct error cause = *err;
    bool was_fenced = move->migration.step == STEP_FENCING;
    const char *command = way_command(move->migration.active);
    if (!steps_undo(move, cause.message, err)) {
        log_failure(LOG_LEVEL_ERROR, err);
        if (was_fenced && migration_fence(&move->migration, move->migration.active) != NULL) {
            error_context(err, "the %s failed (%s), and writes are still stopped; the agent keeps trying",
                          command, cause.message);
            return;
        }
    }
    *err = cause;
    error_context(err, "the %s was called off, and %s", command,
                  was_fenced ? "the fence is lifted" : "writes were never stopped");
    log_failure(LOG_LEVEL_WARNING, err);
}

/* Once the target is open, what is left to do is no reason to keep the applications waiting. */
static json_t *finish(struct move *move, struct findings *findings, struct error *err)
{
    if (!steps_finish(move, err)) {
        if (json_object_get(move->migration.report, "writes_stopped_seconds") == NULL) {
            error_context(err, "the target has everything but is still fenced, and the agent keeps trying");
            return NULL;
        }
        error_context(err, "the agent keeps trying to finish");
        findings_add_warning(findings, "source", err, NULL);
    }
    return new_result(&move->migration, "done", findings);
}

static json_t *carry_out(struct move *move, struct findings *findings, struct error *err)
{
    bool is_ready = move->migration.step == STEP_FENCING ? move_connect(move, err) : steps_prepare(move, err);
    if (is_ready && steps_switch(move, err))
        return finish(move, findings, err);
    undo_after_failure(move, err);
    return NULL;
}

static json_t *begin(struct move *move, const struct cutover_request *request, struct findings *findings,
                     struct error *err)
{
    move->migration.keeps = request->keeps_rollback;
    if (!checks_run(move, request->dry_run, findings, err))
        return NULL;
    if (!findings_pass(findings, err))
        return new_result(&move->migration, "refused", findings);
    return request->dry_run ? new_result(&move->migration, "ready", findings)
                            : carry_out(move, findings, err);
}

static json_t *run(struct move *move, const struct cutover_request *request, struct findings *findings,
                   struct error *err)
{
    struct migration *migration = &move->migration;
    bool is_own_way = migration->active == request->way;
    if (migration->step != STEP_SETTLED && request->dry_run)
        return new_result(migration, "interrupted", NULL);
    if (migration->step == STEP_SWITCHED) {
        if (is_own_way)
            return finish(move, findings, err);
        if (!steps_finish(move, err))
            return NULL;
    } else if (migration->step == STEP_FENCING && is_own_way && migration->keeps == request->keeps_rollback) {
        return carry_out(move, findings, err);
    } else if (migration->step != STEP_SETTLED) {
        if (!steps_undo(move, "it was interrupted", err))
            return NULL;
        if (!is_own_way)
            return new_result(migration, "undone", NULL);
    }
    return migration->active == request->way ? begin(move, request, findings, err)
                                             : answer_from_record(migration, request->way, err);
}

bool cutovers_take_turn(struct cutovers *cutovers, const struct channel *client, struct error *err)
{
    while (pthread_mutex_trylock(&cutovers->moving) != 0) {
        error_set(err, ERROR_BLOCKING, "another cutover or rollback is under way");
        if (!channel_linger(client, TURN_POLL_MS))
            return false;
    }
    return true;
}

json_t *cutover_run_in(struct cutovers *cutovers, const struct cutover_request *request, struct error *err)
{
    struct agent *agent = cutovers->agent;
    if (!cutovers_take_turn(cutovers, request->client, err))
        return NULL;
    struct move move = {.agent = agent,
                        .shelf = &cutovers->shelf,
                        .client = request->client,
                        .user = request->user,
                        .timeout_ms = request->timeout_ms};
    struct findings findings = {0};
    json_t *result = NULL;
    bool is_configured;
    if (move_open(&move, migration_of(agent->state, request->name).text, &is_configured, err))
        result = is_configured && task_config_has_database(&move.ways[WAY_FORWARD].subscription)
                     ? run(&move, request, &findings, err)
                     : refuse_kind(&move, err);
    /* The command takes any other kind for an agent that has gone. */
    if (result == NULL && err->kind != ERROR_USAGE)
        err->kind = ERROR_BLOCKING;
    cutovers->has_unsettled_move |= move.migration.step != STEP_SETTLED;
    findings_free(&findings);
    move_close(&move);
    pthread_mutex_unlock(&cutovers->moving);
    return result;
}

/* The next agent removes what was prepared. */
static json_t *lift_alone(const char *state, const char *name, const struct cutover_request *request,
                          struct error *err)
{
    struct migration migration;
    bool ok = migration_load(&migration, state, name, err);
    if (ok && migration.step != STEP_FENCING) {
        error_set(err, ERROR_BLOCKING, "an agent has taken the interrupted work up meanwhile");
        error_hint(err, "Run the command again.");
        ok = false;
    }
    if (ok) {
        struct pg_address address = fence_address(&request->source_login->section.publication);
        address.url = address.url != NULL ? address.url : migration_url(&migration, migration.active);
        ok = fence_lift(&address, migration_fence(&migration, migration.active), err);
        json_array_set_new(migration.fences, migration.active, json_null());
        migration.step = STEP_PREPARING;
    }
    ok = ok && migration_save(&migration, state, err) &&
         folder_audit(state, request->user,
                      json_pack("{ss ss ss ss}", "command", way_command(migration.active), "name", name,
                                "event", "undone", "reason", "it was interrupted"),
                      err);
    json_t *result = ok ? new_result(&migration, "undone", NULL) : NULL;
    migration_free(&migration);
    return result;
}

static json_t *answer_alone(const char *state, const struct migration *migration,
                            const struct cutover_request *request, struct error *err)
{
    bool is_own_way = migration->active == request->way;
    if (migration->step == STEP_SETTLED)
        return migration->exists && !is_own_way ? answer_from_record(migration, request->way, err) : NULL;
    if (request->dry_run)
        return new_result(migration, "interrupted", NULL);
    if (migration->step == STEP_FENCING && !is_own_way) {
        int lock = folder_lock(state, err);
        json_t *result = lock >= 0 ? lift_alone(state, migration->name, request, err) : NULL;
        if (lock >= 0)
            close(lock);
        return result;
    }
    if (migration->step == STEP_PREPARING && !is_own_way)
        return new_result(migration, "undone", NULL);
    const char *command = way_command(migration->active);
    error_set(err, ERROR_BLOCKING, "no agent is running, and the %s of %s was interrupted %s", command,
              migration->name,
              migration->step == STEP_PREPARING ? "before writes were stopped"
              : migration->step == STEP_FENCING ? "with writes stopped"
                                                : "after its switch");
    if (migration->step == STEP_FENCING)
        error_hint(err,
                   "Start the agent and run \"runnel %s %s\" again, or undo it now with \"runnel %s %s\".",
                   command, migration->name, way_command(way_opposite(migration->active)), migration->name);
    else
        error_hint(err, "Start the agent, and run \"runnel %s %s\" again.", command, migration->name);
    return NULL;
}

json_t *cutover_run_alone(const char *state, const struct cutover_request *request, struct error *err)
{
    struct migration migration;
    json_t *result = migration_load(&migration, state, migration_of(state, request->name).text, err)
                         ? answer_alone(state, &migration, request, err)
                         : NULL;
    migration_free(&migration);
    return result;
}

/* Returns whether it is settled. */
static bool tend_one(struct cutovers *cutovers, const char *name, struct backoff *backoff)
{
    struct move move = {.agent = cutovers->agent, .shelf = &cutovers->shelf, .user = geteuid()};
    const struct migration *migration = &move.migration;
    struct error err;
    bool is_configured;
    bool ok = move_open(&move, name, &is_configured, &err);
    if (is_configured && migration->step == STEP_SWITCHED)
        ok = steps_finish(&move, &err);
    else if (is_configured && migration->step == STEP_PREPARING)
        ok = steps_undo(&move, "it was interrupted", &err);
    else if (is_configured && migration->step == STEP_FENCING && clock_wall_us() >= migration->deadline_us)
        ok = steps_undo(&move, "it was interrupted, and its time limit has passed", &err);
    if (!ok && err.kind != ERROR_STOPPED && backoff_should_log(backoff, err.id, clock_steady_ms())) {
        error_context(&err, "%s: retrying", name);
        log_failure(LOG_LEVEL_ERROR, &err);
    }
    bool is_settled = ok && migration->step == STEP_SETTLED;
    move_close(&move);
    return is_settled;
}

void cutover_tend(void *argument)
{
    struct cutovers *cutovers = argument;
    struct agent *agent = cutovers->agent;
    struct backoff backoff = {0};
    bool is_first = true;
    do {
        if (pthread_mutex_trylock(&cutovers->moving) != 0)
            continue;
        json_t *names = is_first || cutovers->has_unsettled_move ? migration_list(agent->state) : NULL;
        is_first = cutovers->has_unsettled_move = false;
        for (size_t i = 0; i < json_array_size(names); i++)
            cutovers->has_unsettled_move |=
                !tend_one(cutovers, json_string_value(json_array_get(names, i)), &backoff);
        json_decref(names);
        pthread_mutex_unlock(&cutovers->moving);
    } while (stop_sleep(agent->stop, TEND_INTERVAL_MS));
}
