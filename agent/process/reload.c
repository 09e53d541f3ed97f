#include "agent/process/reload.h"

#include "agent/config/load.h"
#include "agent/cutover/ways.h"
#include "core/base/log.h"
#include "core/base/text.h"

static void set_remains(struct agent *agent, const struct remains *remains)
{
    config_free(&agent->remains.config);
    agent->remains = remains != NULL ? *remains : (struct remains){0};
    agent->has_remains = remains != NULL;
}

static bool take_up(struct agent *agent, struct observer *observer, const struct config *config,
                    struct error *err)
{
    if (!text_same(config->state, agent->config.state))
        log_warning("a change of the state folder takes effect only after a restart");
    config_free(&agent->config);
    agent->config = *config;
    set_remains(agent, NULL);
    log_set_format(config->monitoring.log_format);
    observer_configure(observer, &config->monitoring);
    if (agent_try_apply(agent, err))
        return true;
    error_context(err, "reloaded only in part");
    return false;
}

/* A way back is not in the file: it goes by the subscription that was cut over. */
static bool is_taken_out(const struct agent *agent, const struct task_config *task)
{
    struct back_name own = migration_of(agent->state, task_name_split(task->name).own);
    if (!text_equal(own.text, task_name_split(task->name).own))
        return remains_lack_task(&agent->remains, TASK_SUBSCRIPTION, own.text);
    return remains_lack_task(&agent->remains, task->kind, task->name);
}

/* Publications come first, so a subscription goes with its own. */
static void remove_tasks(struct agent *agent)
{
    struct config *config = &agent->config;
    for (size_t i = 0; i < config->task_count;) {
        const struct task_config *task = &config->tasks[i];
        bool is_orphan =
            task_config_reads(task, task->feed.publication) && config_find_source(config, task) == NULL;
        if (is_orphan || is_taken_out(agent, task))
            config_remove(config, task->kind, task->name);
        else
            i++;
    }
}

static void name_locked_out(const struct agent *agent, struct error *err)
{
    const struct config *allowed = &agent->remains.config;
    bool has_same_ca = text_same(allowed->listener.client_ca.text, agent->config.listener.client_ca.text);
    struct buffer names = {0};
    for (size_t i = 0; i < agent->config.peer_count; i++) {
        const struct peer_config *peer = &agent->config.peers[i];
        if (config_find_peer(allowed, peer->name) != NULL && (has_same_ca || peer->tokens.count > 0))
            continue;
        buffer_separate(&names, ", ");
        buffer_add_text(&names, peer->name);
    }
    struct error cause = *err;
    if (names.size > 0)
        error_detail(err,
                     "%s%sThese peers are locked out, because the file cannot be seen to admit them: %s.",
                     cause.detail, cause.detail[0] != '\0' ? " " : "", buffer_text(&names));
    buffer_free(&names);
}

static void take_away(struct agent *agent, struct observer *observer, const char *file, struct error *err)
{
    struct remains remains = remains_load(file, &agent->config);
    set_remains(agent, &remains);
    remove_tasks(agent);
    agent_apply(agent);
    /* The old token must not go on working, and the metrics are where the failure shows. */
    struct monitoring_config monitoring = agent->config.monitoring;
    if (token_text(&remains.config.monitoring.metrics_token) != NULL) {
        monitoring.metrics_token = remains.config.monitoring.metrics_token;
        observer_configure(observer, &monitoring);
    }
    error_context(err, "not reloaded");
    name_locked_out(agent, err);
}

void reload_file(struct agent *agent, struct config *shelf, struct observer *observer, const char *file)
{
    struct config config = {0};
    struct config new_shelf = {0};
    bool is_over;
    struct error err;
    bool ok = config_load(&config, file, CONFIG_WHOLE, &err);
    pthread_mutex_lock(&agent->changing);
    if (ok && ways_arrange_all(agent->state, &config, &new_shelf, &is_over, &err)) {
        config_free(shelf);
        *shelf = new_shelf;
        ok = take_up(agent, observer, &config, &err);
    } else {
        ok = false;
        config_free(&config);
        config_free(&new_shelf);
        take_away(agent, observer, file, &err);
    }
    pthread_mutex_unlock(&agent->changing);
    agent_note_reload(agent, ok ? NULL : &err);
    observer_note_reload(observer, ok ? NULL : &err);
    if (ok)
        log_info("reloaded %s", file);
    else
        log_failure(LOG_LEVEL_ERROR, &err);
}
