#include "agent/process/inquiry.h"

#include "agent/console/trace.h"
#include "agent/control/folder.h"
#include "agent/control/hangup.h"
#include "agent/cutover/ways.h"
#include "agent/remote.h"
#include "agent/supervisor/record.h"
#include "core/base/memory.h"
#include "core/base/text.h"

#include <stdlib.h>

struct choice {
    const char *on; /* the name that is meant, or NULL */
    struct back_name back;
    const struct task_config *publication;
    const struct task_config *subscription;
    const char *no_subscription;
    struct task_name fleet;
    bool is_of_one_peer;
    struct directory *directory; /* NULL while no agent runs */
};

static bool is_named(const struct task_config *task, const char *on)
{
    return on == NULL || task_name_covers(on, task->name);
}

static void choose_subscription(const struct task_config *tasks, size_t count, struct choice *choice)
{
    const char *on = choice->on;
    bool is_own_name = false;
    for (size_t i = 0; on != NULL && i < count; i++)
        is_own_name |= tasks[i].kind == TASK_SUBSCRIPTION && is_named(&tasks[i], on);
    choice->no_subscription = "there is none";
    for (size_t i = 0; i < count; i++) {
        const struct task_config *task = &tasks[i];
        if (task->kind != TASK_SUBSCRIPTION || !task_config_has_database(task) ||
            !(is_own_name || on == NULL ? is_named(task, on) : task_config_reads(task, on)))
            continue;
        if (choice->subscription != NULL && !task_name_covers(choice->fleet.own, task->name)) {
            choice->subscription = NULL;
            choice->no_subscription = "there are several";
            return;
        }
        choice->subscription = task;
        choice->fleet = task_name_split(task->name);
        choice->is_of_one_peer = text_same(on, task->name);
    }
}

/* After a cutover, a name stands for its way back. Only a valid one may become the path of that record. */
static const char *read_name(const char *state, const json_t *fields, struct back_name *back)
{
    const char *on = json_string_value(json_object_get(fields, "on"));
    struct error ignored;
    if (on == NULL || !value_task_name(on, &ignored) || !migration_is_reversed(state, on))
        return on;
    *back = migration_back_name(on);
    return back->text;
}

static bool choose(const char *state, const struct config *config, const json_t *fields,
                   struct choice *choice, struct error *err)
{
    const struct task_config *tasks = config->tasks;
    size_t count = config->task_count;
    bool is_known = false;
    *choice = (struct choice){0};
    const char *on = choice->on = read_name(state, fields, &choice->back);
    choose_subscription(tasks, count, choice);
    for (size_t i = 0; i < count; i++) {
        bool is_wanted = is_named(&tasks[i], on);
        is_known |= is_wanted;
        for (size_t n = 0; n < count; n++)
            is_wanted |= is_named(&tasks[n], on) && task_config_reads(&tasks[n], tasks[i].name);
        if (tasks[i].kind != TASK_PUBLICATION || !is_wanted)
            continue;
        if (choice->publication != NULL) {
            error_set(err, ERROR_USAGE, "there are several publications");
            error_hint(err, "Name one, as in --on %s.", tasks[i].name);
            return false;
        }
        choice->publication = &tasks[i];
    }
    if (!is_known)
        record_refuse_name(state, on, err);
    return is_known;
}

static json_t *trace_subscription(struct console_scope scope, const struct task_config *task,
                                  const json_t *story, const json_t *key, const struct stop *stop)
{
    struct error err;
    scope.subscription = &task->section.subscription;
    scope.subscription_name = task->name;
    json_t *fates = trace_fates(&scope, story, key, stop, &err);
    fates = fates != NULL ? fates : json_pack("{so}", "error", error_to_json(&err));
    json_object_set_new(fates, "name", json_string(task->name));
    return fates;
}

static bool is_traced(const struct console_scope *scope, const struct task_config *task, const char *on)
{
    if (scope->publication == NULL)
        return &task->section.subscription == scope->subscription;
    return task_config_reads(task, scope->publication->name) && task_config_has_database(task) &&
           (text_equal(on, scope->publication->name) || is_named(task, on));
}

static bool trace(const struct console_scope *scope, const struct config *tasks, const char *on,
                  const json_t *fields, struct console_listener listener, struct error *err)
{
    const json_t *key = json_object_get(fields, "key");
    json_t *story = trace_story(scope, text_field(fields, "table"), key, listener.stop, err);
    if (story == NULL)
        return false;
    json_t *subscriptions = json_array();
    for (const struct task_config *task = tasks->tasks; task < tasks->tasks + tasks->task_count; task++)
        if (is_traced(scope, task, on))
            json_array_append_new(subscriptions, trace_subscription(*scope, task, story, key, listener.stop));
    bool is_of_all = scope->publication != NULL && text_equal(on, scope->publication->name);
    for (size_t i = 0; is_of_all && i < json_array_size(scope->readers); i++)
        if (strchr(text_field(json_array_get(scope->readers, i), "name"), '/') != NULL)
            json_array_append_new(subscriptions, trace_delivery(story, json_array_get(scope->readers, i)));
    json_object_set_new(story, "subscriptions", subscriptions);
    error_set(err, ERROR_STOPPED, "the trace was called off");
    return listener.take(listener.context, story, listener.stop);
}

/* A feed apart from the subscription's own, so that a query takes none of that one's jobs. */
static void reach_publisher(const struct choice *choice, struct console_scope *scope)
{
    const struct task_config *task = choice->subscription;
    if (task->feed.kind == FEED_KAFKA)
        scope->no_remote = "A topic cannot be asked. Run this beside the publisher, or read target.";
    else if (task_name_split(task->name).peer != NULL && !choice->is_of_one_peer)
        scope->no_remote = "Name one peer of the fleet, as in NAME/PEER.";
    else if (task->feed.kind == FEED_DIAL_IN ? choice->directory == NULL : !scope->knows_rules)
        scope->no_remote = "Start this agent, so that it can ask that one.";
    else if (task->feed.kind != FEED_LOCAL)
        scope->remote = remote_open_feed(task, choice->directory);
}

static bool run(const char *state, const struct config *tasks, const struct choice *choice,
                struct console_scope scope, const json_t *fields, struct console_listener listener,
                struct error *err)
{
    struct console_request request = {
        .sql = text_field(fields, "sql"),
        .explains = flag_field(fields, "explain"),
        .follows = flag_field(fields, "follow"),
        .reads_all = flag_field(fields, "reads_all"),
        .max_cost = json_object_get(fields, "max_cost") != NULL ? number_field(fields, "max_cost") : -1,
        .timeout_ms = number_field(fields, "timeout_ms")};
    char *folder = choice->publication != NULL
                       ? folder_of_task(state, TASK_PUBLICATION, choice->publication->name)
                       : NULL;
    scope.folder = folder;
    scope.publication = choice->publication != NULL ? &choice->publication->section.publication : NULL;
    if (choice->publication != NULL)
        scope.journal_max_cost = choice->publication->section.max_query_cost;
    else if (choice->subscription != NULL)
        reach_publisher(choice, &scope);
    scope.knows_rules &= choice->publication != NULL;
    scope.no_subscription = choice->no_subscription;
    if (choice->subscription != NULL) {
        scope.subscription = &choice->subscription->section.subscription;
        scope.target_max_cost = choice->subscription->section.max_query_cost;
        scope.subscription_name = choice->is_of_one_peer ? choice->subscription->name : choice->fleet.own;
    }
    bool ok = json_object_size(json_object_get(fields, "key")) > 0
                  ? trace(&scope, tasks, choice->on != NULL ? choice->on : "", fields, listener, err)
                  : console_run(&scope, &request, listener, err);
    feed_close(scope.remote);
    free(folder);
    return ok;
}

/* The one task that a query ends with: the publication, or else the subscription whose link it may use. A
 * whole fleet has none. */
static struct task *find_host(const struct tasks *held, const struct choice *choice)
{
    if (choice->publication != NULL)
        return tasks_find(held, TASK_PUBLICATION, choice->publication->name);
    if (choice->subscription == NULL || (choice->fleet.peer != NULL && !choice->is_of_one_peer))
        return NULL;
    return tasks_find(held, TASK_SUBSCRIPTION, choice->subscription->name);
}

static bool send_part(void *client, json_t *part, const struct stop *stop)
{
    return channel_send(client, json_pack("{so}", "part", part), stop);
}

bool inquiry_run_in(struct agent *agent, const json_t *fields, struct channel *client, struct error *err)
{
    struct tasks held = agent_hold(agent, NULL, REACH_NAMED);
    struct config tasks = {0};
    struct choice choice;
    for (size_t i = 0; i < held.count; i++)
        task_config_copy(ARRAY_PUSH(tasks.tasks, tasks.task_count), &held.items[i]->config);
    bool ok = choose(agent->state, &tasks, fields, &choice, err);
    struct task *host = ok ? find_host(&held, &choice) : NULL;
    if (host != NULL)
        task_hold(host);
    tasks_release(&held);
    struct publisher *publisher = host != NULL && choice.publication != NULL ? host->runner.publisher : NULL;
    json_t *status = publisher != NULL ? publisher_status(publisher, true) : NULL;
    struct console_scope scope = {.journal = publisher != NULL ? publisher_journal(publisher) : NULL,
                                  .readers = json_object_get(status, "readers"),
                                  .knows_rules = true};
    choice.directory = agent->gateway.directory;
    struct hangup hangup;
    hangup_open(&hangup, client, host != NULL ? host->life : agent->stop);
    struct console_listener listener = {send_part, client, hangup.stop};
    ok = ok && run(agent->state, &tasks, &choice, scope, fields, listener, err);
    hangup_close(&hangup);
    if (!ok && host != NULL && stop_requested(host->life)) {
        error_set(err, ERROR_STOPPED, "%s was changed or removed before the query was done", host->label);
        error_hint(err, "Run the query again.");
    }
    task_release(host);
    json_decref(status);
    config_free(&tasks);
    return ok;
}

static bool add_stored_task(const char *state, enum task_kind kind, const char *name, struct config *config,
                            struct error *err)
{
    char *folder = folder_of_task(state, kind, name);
    struct record_binding binding = {0};
    bool ok = record_load_binding(folder, kind, &binding, err);
    if (ok && binding.url != NULL) {
        struct task_config *task = config_add(config, kind, name);
        ok = task_config_set_url(task, binding.url, err) &&
             (binding.from == NULL || address_add(binding.from, &task->section.from, err));
        if (ok)
            task_config_complete(task);
        else
            error_context(err, "\"%s\" is damaged", folder);
    }
    record_free_binding(&binding);
    free(folder);
    return ok;
}

static bool add_stored_tasks(const char *state, struct config *config, struct error *err)
{
    bool ok = true;
    for (enum task_kind kind = TASK_PUBLICATION; kind <= TASK_SUBSCRIPTION; kind++) {
        json_t *names = folder_list(state, kind);
        for (size_t i = 0; ok && i < json_array_size(names); i++)
            ok = add_stored_task(state, kind, json_string_value(json_array_get(names, i)), config, err);
        json_decref(names);
    }
    return ok;
}

bool inquiry_run_alone(const char *state, struct config *config, const json_t *fields,
                       struct console_listener listener, struct error *err)
{
    struct console_scope scope = {.knows_rules = config->task_count > 0};
    struct choice choice;
    return (scope.knows_rules ? ways_heed(state, config, err) : add_stored_tasks(state, config, err)) &&
           choose(state, config, fields, &choice, err) &&
           run(state, config, &choice, scope, fields, listener, err);
}
