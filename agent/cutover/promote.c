#include "agent/cutover/promote.h"

#include "agent/control/folder.h"
#include "agent/cutover/fence.h"
#include "agent/cutover/migration.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/pg/identity.h"
#include "feed/feed.h"
#include "subscriber/member/member_topic.h"
#include "subscriber/sinks/postgres/partition_states.h"
#include "subscriber/sinks/postgres/promotion.h"

#include <stdlib.h>

#define POLL_MS 50
#define ANSWER_PATIENCE_MS 5000
/* Where the journal's end is not known, a target that has stood still for this long has all that came. */
#define STILL_MS 1000
#define OR_ALLOW_GAPS "add --allow-gaps to promote the target as it is."

enum backlog {
    BACKLOG_NONE,
    BACKLOG_SOME,
    BACKLOG_UNKNOWN, /* the journal is out of reach */
};

struct promotion {
    const struct promote_request *request;
    const struct subscription_config *config;
    const struct stop *stop;
    struct pg *target;
    struct promotion_look look;
    const char *publication; /* its name, if it is of this state folder */
    struct findings findings;
};

/* Something that waiting or mending could still bring to the target. */
static void note_gap(struct promotion *promotion, struct error *gap)
{
    if (promotion->request->allows_gaps)
        gap->hint[0] = '\0';
    (promotion->request->allows_gaps ? findings_add_warning : findings_add_problem)(&promotion->findings,
                                                                                    "source", gap, NULL);
}

/* The journal */

static bool read_stored_end(const struct promotion *promotion, struct marker *end, struct error *why)
{
    if (promotion->publication == NULL) {
        error_set(why, ERROR_RETRY, "no agent is running here, and the journal is elsewhere");
        return false;
    }
    char *folder = folder_of_task(promotion->request->state, TASK_PUBLICATION, promotion->publication);
    bool ok = publisher_stored_end(folder, end, why);
    free(folder);
    return ok;
}

/* Sets `why` with BACKLOG_UNKNOWN. A table may be behind the stream for good, as in a copy. */
static bool find_backlog(struct promotion *promotion, enum backlog *backlog, struct error *why,
                         struct error *err)
{
    struct task *task = promotion->request->task;
    const struct subscription_config *config = promotion->config;
    struct kafka_settings topic = policy_kafka(config, config->from);
    bool is_topic = promotion->request->subscription->feed.kind == FEED_KAFKA;
    struct topic_extent extent;
    struct marker end;
    bool is_known = is_topic       ? member_ask_topic(&topic, promotion->stop, &extent, why)
                    : task == NULL ? read_stored_end(promotion, &end, why)
                                   : task->runner.feed->ask->end(task->runner.feed, ANSWER_PATIENCE_MS,
                                                                 promotion->stop, &end, why);
    bool has_all = false;
    if (!promotion_look(promotion->target, config->name, &promotion->look, err) ||
        (is_known && is_topic &&
         !partition_states_is_at(promotion->target, config->name, extent.partitions, extent.positions,
                                 &has_all, err)))
        return false;
    if (is_known && !is_topic)
        has_all = end.source_id != promotion->look.source_id || end.commit.end_lsn <= promotion->look.end_lsn;
    if (has_all && promotion->look.has_positions)
        has_all = task != NULL && !task_standing(task).is_catching_up && task_check_tables(task, why);
    *backlog = !is_known ? BACKLOG_UNKNOWN : has_all ? BACKLOG_NONE : BACKLOG_SOME;
    return true;
}

static bool may_apply(const struct promotion *promotion, struct error *why)
{
    struct task *task = promotion->request->task;
    if (task != NULL)
        return task_check_active(task, why) && task_check_tables(task, why);
    error_set(why, ERROR_BLOCKING, "no agent is running");
    error_hint(why, "Start the agent, which needs no source to apply its journal.");
    return false;
}

static void note_backlog(struct promotion *promotion, const struct error *why)
{
    struct error gap;
    error_set(&gap, ERROR_BLOCKING, "the journal has changes that the target lacks, and %s", why->message);
    error_detail(&gap, "%s", why->detail);
    error_hint(&gap, "%s%sOr " OR_ALLOW_GAPS, why->hint, why->hint[0] != '\0' ? " " : "");
    note_gap(promotion, &gap);
}

static void note_slowness(struct promotion *promotion)
{
    struct error why;
    struct task_condition condition = task_condition(promotion->request->task);
    error_set(&why, ERROR_BLOCKING, "they were not applied in time");
    if (condition.retrying)
        error_detail(&why, "The subscription is retrying: %s", condition.error.message);
    error_hint(&why, "See \"runnel status\", and run the command again, with a longer --timeout if need be.");
    note_backlog(promotion, &why);
}

static void note_unreachable(struct promotion *promotion, const struct error *why)
{
    struct error warning;
    error_set(&warning, ERROR_BLOCKING, "the journal is out of reach, and may have later changes");
    error_detail(&warning, "%s", why->message);
    findings_add_warning(&promotion->findings, "source", &warning, NULL);
}

static bool linger(const struct promotion *promotion, struct error *err)
{
    if (!stop_check(promotion->stop, err))
        return false;
    error_set(err, ERROR_BLOCKING, "the command no longer waits");
    return channel_linger(promotion->request->client, POLL_MS);
}

/* What had crossed the link before it broke is still being applied. */
static bool await_stillness(struct promotion *promotion, int64_t deadline_ms, struct error *err)
{
    int64_t moved_ms = clock_steady_ms();
    while (clock_steady_ms() < LESSER(moved_ms + STILL_MS, deadline_ms)) {
        uint64_t end_lsn = promotion->look.end_lsn;
        if (!linger(promotion, err) ||
            !promotion_look(promotion->target, promotion->config->name, &promotion->look, err))
            return false;
        if (promotion->look.end_lsn != end_lsn || promotion->look.is_being_written)
            moved_ms = clock_steady_ms();
    }
    return true;
}

static bool drain(struct promotion *promotion, struct error *err)
{
    const struct promote_request *request = promotion->request;
    int64_t deadline_ms = clock_steady_ms() + request->timeout_ms;
    enum backlog backlog;
    struct error why;
    bool has_restarted = false;
    while (find_backlog(promotion, &backlog, &why, err)) {
        if (backlog == BACKLOG_UNKNOWN) {
            note_unreachable(promotion, &why);
            return request->task == NULL || await_stillness(promotion, deadline_ms, err);
        }
        if (backlog == BACKLOG_NONE)
            return true;
        if (!may_apply(promotion, &why)) {
            note_backlog(promotion, &why);
        } else if (request->dry_run) {
            error_set(&why, ERROR_BLOCKING, "the journal has later changes, which are applied first");
            findings_add_warning(&promotion->findings, "source", &why, NULL);
        } else if (clock_steady_ms() >= deadline_ms) {
            note_slowness(promotion);
        } else if (linger(promotion, err)) {
            /* Its back-off may have grown long while it asked the source in vain. */
            if (!has_restarted && (has_restarted = task_condition(request->task).retrying))
                task_restart(request->task);
            continue;
        } else {
            return false;
        }
        return true;
    }
    return false;
}

/* The source */

/* One that refuses the login runs too. */
static bool primary_answers(const struct promotion *promotion, const char *url)
{
    const struct subscription_config *config = promotion->config;
    struct pg_address address = pg_source_address(url, config->source_password_command, ANSWER_PATIENCE_MS);
    struct pg_identity identity;
    struct error failure;
    struct pg *pg = pg_open(&address, PG_SQL, promotion->stop, &failure);
    bool does = pg != NULL ? pg_identify(pg, &identity, &failure) &&
                                 pg_database_id(&identity) == promotion->look.source_id
                           : error_is_sqlstate(&failure, "28");
    pg_close(pg);
    return does;
}

static bool publisher_captures(const struct promotion *promotion)
{
    struct task *task = promotion->request->task;
    struct feed *feed = task != NULL ? task->runner.feed : NULL;
    char waiting_for[512];
    struct marker end;
    struct error ignored;
    int64_t time_us;
    /* Any answer of a remote publisher says whether it captures. */
    return feed != NULL && feed->ask->end(feed, ANSWER_PATIENCE_MS, promotion->stop, &end, &ignored) &&
           feed->ask->waiting_for(feed, waiting_for, sizeof waiting_for) == FEED_FLOWING &&
           feed->ask->heartbeat(feed, ANSWER_PATIENCE_MS, promotion->stop, &time_us, &ignored);
}

/* NULL unless the publication is of this state folder. */
static char *find_source(const struct promotion *promotion)
{
    struct error ignored; /* it is then not asked, which is said */
    char *url = NULL;
    if (promotion->config->source != NULL)
        return memory_string(promotion->config->source);
    if (promotion->publication == NULL)
        return NULL;
    char *folder = folder_of_task(promotion->request->state, TASK_PUBLICATION, promotion->publication);
    (void)!publisher_stored_source(folder, &url, &ignored);
    free(folder);
    return url;
}

static void check_others(struct promotion *promotion)
{
    struct error gap;
    char *url = find_source(promotion);
    if (url != NULL ? primary_answers(promotion, url) : publisher_captures(promotion)) {
        error_set(&gap, ERROR_BLOCKING,
                  "the source still answers, and what it commits from now on would be lost");
        error_hint(&gap, "Run \"runnel cutover %s\" instead. Or stop its applications, and " OR_ALLOW_GAPS,
                   promotion->config->name);
        note_gap(promotion, &gap);
    } else if (url == NULL) {
        error_set(&gap, ERROR_BLOCKING, "the source itself cannot be asked from here");
        error_hint(&gap, "Make sure that no application can write to it.");
        findings_add_warning(&promotion->findings, "source", &gap, NULL);
    }
    free(url);
    if (promotion->request->task == NULL && promotion->look.has_agent) {
        error_set(&gap, ERROR_BLOCKING, "an agent with another state folder is applying %s",
                  promotion->config->name);
        error_hint(&gap, "Run the command there, so that its journal is applied first. Or " OR_ALLOW_GAPS);
        note_gap(promotion, &gap);
    }
}

/* Meanwhile the subscription follows new columns by their changes alone, and asks the source nothing. */
static bool catch_up_without_source(struct promotion *promotion, struct error *err)
{
    struct task *task = promotion->request->dry_run ? NULL : promotion->request->task;
    struct subscription *subscription = task != NULL && task->runner.subscription->ask->forgo_source != NULL
                                            ? task->runner.subscription
                                            : NULL;
    if (subscription != NULL)
        subscription->ask->forgo_source(subscription, true);
    bool ok = drain(promotion, err);
    if (subscription != NULL)
        subscription->ask->forgo_source(subscription, false);
    return ok;
}

/* The target */

static bool open_target(struct promotion *promotion, struct error *err)
{
    const struct subscription_config *config = promotion->config;
    struct target target;
    if (!task_config_has_database(promotion->request->subscription)) {
        error_set(err, ERROR_USAGE, "%s does not write to PostgreSQL", config->name);
        error_hint(err, "Name a subscription whose target is a database.");
        return false;
    }
    if (!target_open(&target, config, promotion->stop, err))
        return false;
    promotion->target = target.pg;
    if (!target_state_complete_schema(target.pg, err) ||
        !promotion_look(target.pg, config->name, &promotion->look, err))
        return false;
    if (promotion->look.source_id == 0) {
        error_set(err, ERROR_BLOCKING, "the target has had nothing from a subscription %s", config->name);
        error_hint(err,
                   "The table runnel.subscriptions on a target has the names of those that write to it.");
    } else if (promotion->look.is_shared) {
        error_set(err, ERROR_USAGE, "%s shares its tables with other origins, so there is no copy to promote",
                  config->name);
        error_hint(err, "To take nothing more from it, run \"runnel drop %s\".", config->name);
    }
    return promotion->look.source_id != 0 && !promotion->look.is_shared;
}

/* The target of a way back, or of the way there after a rollback, is behind a fence. */
static bool lift_fence(const struct promotion *promotion, struct error *err)
{
    const char *state = promotion->request->state;
    struct migration migration;
    bool ok = migration_load(&migration, state, migration_of(state, promotion->config->name).text, err);
    enum way way = way_opposite(migration.active);
    const json_t *fence = ok ? migration_fence(&migration, way) : NULL;
    if (fence != NULL && (ok = fence_lift(&promotion->target->address, fence, err))) {
        json_array_set_new(migration.fences, way, json_null());
        ok = migration_save(&migration, state, err);
    }
    migration_free(&migration);
    return ok;
}

static void record(const struct promotion *promotion, const json_t *result)
{
    const struct promote_request *request = promotion->request;
    struct error err;
    json_t *entry = json_pack("{ss}", "command", "promote");
    json_object_update_new(entry, json_deep_copy(result));
    char *folder = promotion->publication != NULL
                       ? folder_of_task(request->state, TASK_PUBLICATION, promotion->publication)
                       : NULL;
    if (!folder_audit(request->state, request->user, entry, &err) ||
        (folder != NULL && !publisher_give_up_source(folder, &err)))
        log_failure(LOG_LEVEL_WARNING, &err);
    free(folder);
}

static json_t *conclude(struct promotion *promotion, bool was_promoted, struct error *err)
{
    const struct promote_request *request = promotion->request;
    const char *name = promotion->config->name;
    json_t *result = pg_exec(promotion->target, err, "SET lock_timeout = %lld",
                             (long long)LESSER(GREATER(request->timeout_ms, 1), INT32_MAX))
                         ? promotion_run(promotion->target, name, request->dry_run, &promotion->findings, err)
                         : NULL;
    if (result == NULL && error_is_sqlstate(err, "55P03"))
        error_hint(
            err,
            "End the target's transaction that has it locked, which pg_locks shows, and run the command again.");
    if (result == NULL)
        return NULL;
    bool is_refused = !findings_pass(&promotion->findings, err);
    json_object_update_new(result, json_pack("{ss ss}", "name", name, "outcome",
                                             is_refused         ? "refused"
                                             : request->dry_run ? "ready"
                                             : was_promoted     ? "done_before"
                                                                : "done"));
    findings_to_json(&promotion->findings, result);
    if (is_refused || request->dry_run)
        return result;
    record(promotion, result);
    /* It finds the record as it starts again, and says why it stops. */
    if (request->task != NULL)
        task_restart(request->task);
    if (lift_fence(promotion, err))
        return result;
    error_context(err, "the target is promoted, but still fenced; run the command again");
    json_decref(result);
    return NULL;
}

json_t *promote_run(const struct promote_request *request, struct error *err)
{
    const struct task_config *subscription = request->subscription;
    struct promotion promotion = {request, &subscription->section.subscription,
                                  .stop = request->task != NULL ? request->task->life : NULL};
    if (subscription->feed.kind == FEED_LOCAL)
        promotion.publication = promotion.config->from;
    bool ok = open_target(&promotion, err);
    bool was_promoted = promotion.look.is_promoted;
    if (ok && !was_promoted) {
        check_others(&promotion);
        ok = !findings_pass(&promotion.findings, err) || catch_up_without_source(&promotion, err);
    }
    ok = ok && promotion_check(promotion.target, subscription->name, request->allows_gaps || was_promoted,
                               &promotion.findings, err);
    json_t *result = ok ? conclude(&promotion, was_promoted, err) : NULL;
    /* The command takes any other kind for an agent that has gone. */
    if (result == NULL && err->kind != ERROR_USAGE)
        err->kind = ERROR_BLOCKING;
    findings_free(&promotion.findings);
    pg_close(promotion.target);
    return result;
}
