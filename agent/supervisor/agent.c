#include "agent/supervisor/agent.h"

#include "agent/config/certificates.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/pg/url.h"
#include "feed/http/offer.h"
#include "publisher/binding.h"

#include <stdlib.h>

static void tasks_add(struct tasks *tasks, struct task *task)
{
    tasks->items = memory_grow(tasks->items, tasks->count, sizeof(struct task *));
    tasks->items[tasks->count++] = task;
}

struct task *tasks_find(const struct tasks *tasks, enum task_kind kind, const char *name)
{
    for (size_t i = 0; i < tasks->count; i++)
        if (tasks->items[i]->config.kind == kind && text_equal(tasks->items[i]->config.name, name))
            return tasks->items[i];
    return NULL;
}

struct tasks agent_hold(struct agent *agent, const char *name, enum reach reach)
{
    struct tasks held = {0};
    pthread_mutex_lock(&agent->list_lock);
    for (size_t i = 0; i < agent->tasks.count; i++) {
        struct task *task = agent->tasks.items[i];
        if (name == NULL || task_name_covers(name, task->config.name) ||
            (reach == REACH_READERS && task_config_reads(&task->config, name))) {
            task_hold(task);
            tasks_add(&held, task);
        }
    }
    pthread_mutex_unlock(&agent->list_lock);
    return held;
}

struct task *agent_hold_task(struct agent *agent, enum task_kind kind, const char *name)
{
    pthread_mutex_lock(&agent->list_lock);
    struct task *task = tasks_find(&agent->tasks, kind, name);
    if (task != NULL)
        task_hold(task);
    pthread_mutex_unlock(&agent->list_lock);
    return task;
}

void agent_note_reload(struct agent *agent, const struct error *failure)
{
    pthread_mutex_lock(&agent->list_lock);
    json_decref(agent->reload_error);
    agent->reload_error = failure != NULL ? error_to_json(failure) : NULL;
    pthread_mutex_unlock(&agent->list_lock);
}

json_t *agent_peers(struct agent *agent)
{
    return directory_peers(agent->gateway.directory);
}

json_t *agent_certificates(struct agent *agent)
{
    pthread_mutex_lock(&agent->list_lock);
    json_t *list = json_deep_copy(agent->certificates);
    pthread_mutex_unlock(&agent->list_lock);
    return list;
}

json_t *agent_reload_error(struct agent *agent)
{
    pthread_mutex_lock(&agent->list_lock);
    json_t *error = agent->reload_error != NULL ? json_deep_copy(agent->reload_error) : json_null();
    pthread_mutex_unlock(&agent->list_lock);
    return error;
}

char *agent_locate_page(struct agent *agent, struct error *err)
{
    pthread_mutex_lock(&agent->list_lock);
    char *address = gateway_locate_page(&agent->gateway, web_routes(agent->web), err);
    pthread_mutex_unlock(&agent->list_lock);
    return address;
}

void tasks_release(struct tasks *tasks)
{
    for (size_t i = 0; i < tasks->count; i++)
        task_release(tasks->items[i]);
    free(tasks->items);
    *tasks = (struct tasks){0};
}

/* Closes the tasks whose life has been ended. A subscription's life ends with its publication's. */
static void close_ended(struct agent *agent)
{
    struct tasks *tasks = &agent->tasks;
    for (size_t i = tasks->count; i-- > 0;) {
        if (!stop_requested(tasks->items[i]->life))
            continue;
        task_close(tasks->items[i]);
        tasks->count--;
        memmove(&tasks->items[i], &tasks->items[i + 1], (tasks->count - i) * sizeof(struct task *));
    }
}

/* Rebuilds the list in the configuration's order. Returns false, with the last error, if any failed. */
static bool open_missing(struct agent *agent, bool log_errors, struct error *err)
{
    struct error own;
    struct tasks tasks = {0};
    bool ok = true;
    for (size_t i = 0; i < agent->config.task_count; i++) {
        const struct task_config *config = &agent->config.tasks[i];
        struct task *task = tasks_find(&agent->tasks, config->kind, config->name);
        struct task *upstream = NULL;
        if (config->kind == TASK_SUBSCRIPTION && config->feed.kind == FEED_LOCAL &&
            (upstream = tasks_find(&tasks, TASK_PUBLICATION, config->feed.publication)) == NULL)
            continue;
        if (task == NULL)
            task = task_open(config, agent->state, upstream, agent->gateway.directory,
                             upstream ? upstream->life : agent->stop, &own);
        if (task != NULL) {
            tasks_add(&tasks, task);
            continue;
        }
        if (log_errors)
            log_failure(LOG_LEVEL_ERROR, &own);
        *err = own;
        ok = false;
    }
    free(agent->tasks.items);
    agent->tasks = tasks;
    return ok;
}

static void await_peers(const struct config *config, const struct task *publication)
{
    struct name_list peers = {0};
    for (size_t i = 0; i < config->peer_count; i++)
        if (name_list_has(&config->peers[i].publications, publication->config.name))
            *ARRAY_PUSH(peers.items, peers.count) = memory_string(config->peers[i].name);
    if (publication->config.section.offer_url != NULL)
        *ARRAY_PUSH(peers.items, peers.count) = memory_string(OFFER_PEER);
    publisher_await_peers(publication->runner.publisher, &peers);
    name_list_free(&peers);
}

static void start_all(struct agent *agent, enum refusal_scope refusal)
{
    for (size_t i = 0; i < agent->config.warnings.count; i++)
        log_failure(LOG_LEVEL_WARNING, &agent->config.warnings.items[i].error);
    for (size_t i = 0; i < agent->tasks.count; i++) {
        if (agent->tasks.items[i]->config.kind == TASK_PUBLICATION)
            await_peers(&agent->config, agent->tasks.items[i]);
        task_start(agent->tasks.items[i]);
    }
    agent->admission = admission_open(agent->tasks.items, agent->tasks.count, refusal,
                                      agent->hooks.check_source, agent->stop);
}

static void end_admission(struct agent *agent)
{
    agent->refused |= !admission_close(agent->admission);
    agent->admission = NULL;
}

bool agent_open(struct agent *agent, enum refusal_scope refusal, struct error *err)
{
    pthread_mutex_init(&agent->changing, NULL);
    pthread_mutex_init(&agent->list_lock, NULL);
    gateway_open(&agent->gateway, agent->routes);
    agent->certificates = certificates_list(&agent->config);
    gateway_admit(&agent->gateway, &agent->config);
    if (!open_missing(agent, false, err) || !gateway_listen(&agent->gateway, &agent->config, err))
        return false;
    start_all(agent, refusal);
    return true;
}

static void add_drop_command(struct buffer *command, const struct agent *agent, const char *name)
{
    buffer_separate(command, " && ");
    buffer_add_text(command, "runnel drop ");
    agent->hooks.add_drop_name(command, agent->state, name);
    buffer_format(command, " %s", agent->locator);
}

static void announce_slot(const struct agent *agent, struct task *publication, bool urls_at_hand)
{
    const char *name = publication->config.name;
    bool has_password = url_has_password(task_config_url(&publication->config));
    struct buffer command = {0};
    for (size_t i = 0; i < agent->tasks.count; i++) {
        const struct task_config *config = &agent->tasks.items[i]->config;
        if (!task_config_reads(config, name))
            continue;
        has_password |= task_config_has_database(config) && url_has_password(task_config_url(config));
        if (!text_equal(config->name, name))
            add_drop_command(&command, agent, config->name);
    }
    add_drop_command(&command, agent, name);
    char slot[SLOT_NAME_SIZE];
    publisher_slot(publication->runner.publisher, slot, sizeof slot);
    if (task_condition(publication).admitted && slot[0] != '\0') {
        log_info("%s: the slot \"%s\" stays on the source, and holds WAL there until Runnel runs again",
                 publication->label, slot);
        log_info("%s: to remove it for good%s, run: %s", publication->label,
                 has_password && !urls_at_hand ? " (with --source and --target added, for the passwords)"
                                               : "",
                 buffer_text(&command));
    }
    buffer_free(&command);
}

static void end_if_outdated(const struct agent *agent, struct task *task)
{
    const struct task_config *wanted = config_find(&agent->config, task->config.kind, task->config.name);
    if (wanted != NULL && task_config_equal(wanted, &task->config))
        return;
    if (wanted != NULL)
        log_info("%s: restarting with its new configuration", task->label);
    else
        log_info("%s: no longer configured; stopping", task->label);
    if (wanted == NULL && task->config.kind == TASK_PUBLICATION)
        announce_slot(agent, task, false);
    else if (wanted == NULL && task->upstream != NULL)
        log_info("%s: the journal keeps what it lacks until: runnel drop %s %s", task->label,
                 task->config.name, agent->locator);
    stop_request(task->life);
}

static bool has_same_offer(const struct task_config *a, const struct task_config *b)
{
    return a != NULL && text_same(a->section.offer_url, b->section.offer_url) &&
           text_same(a->section.dial.ca.text, b->section.dial.ca.text);
}

/* `config` keeps those who are locked out, so that their changes are kept for them. */
static void admit_others(struct agent *agent)
{
    const struct config *allowed = agent->has_remains ? &agent->remains.config : &agent->config;
    gateway_admit(&agent->gateway, allowed);
    for (size_t i = 0; i < agent->tasks.count; i++) {
        const struct task *task = agent->tasks.items[i];
        const struct task_config *wanted = config_find(allowed, task->config.kind, task->config.name);
        if (task->runner.offer != NULL)
            offer_withhold(task->runner.offer, agent->has_remains && !has_same_offer(wanted, &task->config));
    }
}

bool agent_try_apply(struct agent *agent, struct error *err)
{
    bool ok = true;
    pthread_mutex_lock(&agent->list_lock);
    end_admission(agent);
    if (!stop_requested(agent->stop)) {
        struct error port;
        json_decref(agent->certificates);
        agent->certificates = certificates_list(&agent->config);
        gateway_admit(&agent->gateway, agent->has_remains ? &agent->remains.config : &agent->config);
        for (size_t i = 0; i < agent->tasks.count; i++)
            end_if_outdated(agent, agent->tasks.items[i]);
        close_ended(agent);
        if (!(ok = open_missing(agent, true, err)))
            log_write(LOG_LEVEL_ERROR, "some tasks are not running; mend the cause, then reload or restart");
        if (!gateway_listen(&agent->gateway, &agent->config, &port)) {
            log_failure(LOG_LEVEL_ERROR, &port);
            *err = port;
            ok = false;
        }
        /* Again, for the port may trust other certificates by now. */
        admit_others(agent);
        start_all(agent, REFUSE_NOTHING);
    }
    pthread_mutex_unlock(&agent->list_lock);
    return ok;
}

void agent_apply(struct agent *agent)
{
    struct error logged;
    (void)!agent_try_apply(agent, &logged);
}

void agent_suspend(struct agent *agent, const char *name)
{
    pthread_mutex_lock(&agent->list_lock);
    end_admission(agent);
    for (size_t i = 0; i < agent->tasks.count; i++)
        if (text_equal(agent->tasks.items[i]->config.name, name))
            stop_request(agent->tasks.items[i]->life);
    close_ended(agent);
    pthread_mutex_unlock(&agent->list_lock);
}

void agent_stop_if_idle(struct agent *agent)
{
    if (agent->config.task_count > 0 || agent->config.listener.address != NULL)
        return;
    log_info("no task is left; stopping");
    stop_request(agent->stop);
}

bool agent_close(struct agent *agent)
{
    stop_request(agent->stop);
    end_admission(agent);
    for (size_t i = 0; i < agent->tasks.count; i++)
        if (agent->tasks.items[i]->config.kind == TASK_PUBLICATION)
            announce_slot(agent, agent->tasks.items[i], agent->locator_has_urls);
    close_ended(agent);
    gateway_close(&agent->gateway);
    free(agent->tasks.items);
    json_decref(agent->reload_error);
    json_decref(agent->certificates);
    config_free(&agent->config);
    pthread_mutex_destroy(&agent->list_lock);
    pthread_mutex_destroy(&agent->changing);
    return !agent->refused;
}
