#include "agent/supervisor/task.h"

#include "agent/control/folder.h"
#include "agent/supervisor/record.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/random.h"
#include "core/base/thread.h"
#include "core/pg/url.h"

#include <stdlib.h>
#include <unistd.h>

/* A run that works for this long has recovered. One that fails sooner goes on backing off. */
#define RECOVERED_AFTER_MS 1000
#define SAVE_INTERVAL_MS 30000

static void note_time(struct task *task, const char *key)
{
    json_object_set_new(task->history, key, clock_to_json(clock_wall_us()));
}

/* With the lock, given what the runner said during the current run. */
static void observe(struct task *task, const struct task_standing *standing)
{
    if (standing->state == TASK_STARTING)
        return;
    task->condition.retrying = false;
    task->condition.has_worked = true;
    int64_t now_ms = clock_steady_ms();
    if (task->working_since_ms == 0)
        task->working_since_ms = now_ms;
    if (now_ms - task->working_since_ms < RECOVERED_AFTER_MS)
        return;
    task->backoff.ceiling_ms = 0;
    /* It may be waiting for the very peer whose absence ended the last run. */
    if (standing->is_held_up)
        return;
    if (task->backoff.logged_count > 0)
        log_info("%s: working again", task->label);
    task->backoff = (struct backoff){0};
}

static struct instant now(void)
{
    return (struct instant){clock_wall_us(), clock_steady_ms()};
}

/* Runs start and fail in turn while a peer is away, which is no news of the peer. */
static enum task_state overall_state(const struct task *task, enum task_state of_runner, bool lacks_peer)
{
    if (task->condition.paused)
        return TASK_PAUSED;
    if (task->condition.blocked)
        return TASK_BLOCKED;
    if (lacks_peer)
        return TASK_OFFLINE;
    return task->condition.retrying ? TASK_RETRYING : of_runner;
}

static json_t *standing_to_json(const struct task_config *config, const struct task_standing *standing)
{
    json_t *status = json_pack("{ss ss}", "name", config->name, "state", task_state_name(standing->state));
    if (config->kind != TASK_SUBSCRIPTION)
        return status;
    const char *peer = config->feed.peer;
    json_object_update_new(
        status,
        json_pack("{so ss? sf sf so sI sI}", "from", text_to_json(config->section.subscription.from), "peer",
                  peer[0] != '\0' ? peer : NULL, "lag_seconds", (double)standing->lag_us / 1e6,
                  "lag_allowance_seconds", (double)standing->allowance_ms / 1000, "complete_through",
                  clock_to_json(standing->complete_through_us), "skipped", (json_int_t)standing->skipped,
                  "changes", (json_int_t)standing->changes));
    return status;
}

static json_t *read_status(struct task *task, bool is_brief, struct task_standing *standing)
{
    pthread_mutex_lock(&task->lock);
    uint64_t run = task->run;
    pthread_mutex_unlock(&task->lock);
    json_t *details = runner_status(&task->runner, is_brief, standing);
    bool lacks_peer = task->config.feed.kind == FEED_DIAL_IN && runner_is_offline(&task->runner);

    pthread_mutex_lock(&task->lock);
    bool is_running = run == task->run && run % 2 == 1;
    if (is_running)
        observe(task, standing);
    standing->state = overall_state(task, is_running ? standing->state : TASK_STARTING, lacks_peer);
    if (task->config.kind == TASK_SUBSCRIPTION)
        freshness_judge(&task->freshness, standing, now());
    bool failing = task->condition.blocked || task->condition.retrying;
    json_object_set_new(details, "error", failing ? error_to_json(&task->condition.error) : json_null());
    json_object_set_new(details, "reconnects", json_integer(task->reconnects));
    json_object_update_new(details, json_deep_copy(task->history));
    pthread_mutex_unlock(&task->lock);

    json_t *status = standing_to_json(&task->config, standing);
    json_object_update_new(status, details);
    if (task->config.kind == TASK_SUBSCRIPTION)
        freshness_show_tables(status, standing->state);
    return status;
}

struct task_standing task_standing(struct task *task)
{
    struct task_standing standing;
    json_decref(read_status(task, true, &standing));
    return standing;
}

json_t *task_status(struct task *task)
{
    struct task_standing standing;
    return read_status(task, false, &standing);
}

struct task_condition task_condition(struct task *task)
{
    pthread_mutex_lock(&task->lock);
    struct task_condition condition = task->condition;
    pthread_mutex_unlock(&task->lock);
    return condition;
}

static bool save(struct task *task, struct error *err)
{
    pthread_mutex_lock(&task->saving);
    json_t *status = task_status(task);
    bool ok = record_save(task->folder, status, err);
    json_decref(status);
    pthread_mutex_unlock(&task->saving);
    return ok;
}

/* A task that was never admitted leaves no record, so a refused first start leaves nothing behind. */
static void save_if_admitted(struct task *task)
{
    struct error err;
    if (task_condition(task).admitted && !save(task, &err))
        log_debug("the status is not saved: %s", err.message);
}

json_t *task_tend(struct task *task)
{
    struct task_standing standing;
    json_t *status = read_status(task, true, &standing);
    int64_t now_ms = clock_steady_ms();
    if (standing.state != task->saved_state || now_ms - task->saved_ms >= SAVE_INTERVAL_MS) {
        task->saved_state = standing.state;
        task->saved_ms = now_ms;
        save_if_admitted(task);
    }
    return status;
}

static void log_verdict(const struct task *task, const struct error *err)
{
    struct error shown = *err;
    if (err->kind == ERROR_RETRY) {
        error_context(&shown, "retrying");
        log_failure(LOG_LEVEL_WARNING, &shown);
        return;
    }
    log_failure(LOG_LEVEL_ERROR, err);
    log_write(LOG_LEVEL_ERROR, "blocked by error %s; it tries again on \"runnel resume %s\"", err->id,
              task->config.name);
}

void task_fail(struct task *task, const struct error *err)
{
    pthread_mutex_lock(&task->lock);
    bool retrying = err->kind == ERROR_RETRY;
    task->reconnects += retrying;
    task->condition.retrying = retrying;
    task->condition.blocked = !retrying;
    task->condition.error = *err;
    json_object_set_new(task->history, "last_failure",
                        json_pack("{so so so}", "time", clock_to_json(clock_wall_us()), "reason",
                                  text_to_json(err->message), "error", error_to_json(err)));
    if (!retrying)
        task->backoff = (struct backoff){0};
    /* Under the lock, so that whoever sees the state finds the line. */
    if (!retrying || backoff_should_log(&task->backoff, err->id, clock_steady_ms()))
        log_verdict(task, err);
    pthread_mutex_unlock(&task->lock);
}

/* With the lock, which it gives up meanwhile. */
static void rest(struct task *task)
{
    struct stop *stop = task->rest = stop_new(task->life);
    pthread_mutex_unlock(&task->lock);
    while (stop_sleep(stop, runner_rest(&task->runner, stop)))
        continue;
    pthread_mutex_lock(&task->lock);
    task->rest = NULL;
    stop_free(stop);
}

static void end_rest(struct task *task)
{
    if (task->rest != NULL)
        stop_request(task->rest);
}

/* Waits until the task may run, and returns the stop of that turn; or NULL once the task is closing. */
static struct stop *begin_turn(struct task *task)
{
    const struct task_condition *condition = &task->condition;
    pthread_mutex_lock(&task->lock);
    while (!stop_requested(task->life) && (!condition->admitted || condition->paused || condition->blocked)) {
        if (condition->admitted)
            rest(task);
        else
            pthread_cond_wait(&task->changed, &task->lock);
    }
    struct stop *turn = stop_requested(task->life) ? NULL : stop_new(task->life);
    if (turn != NULL) {
        task->turn = turn;
        task->run++;
        task->working_since_ms = 0;
        note_time(task, "last_start");
    }
    pthread_mutex_unlock(&task->lock);
    return turn;
}

/* Returns how long to back off. */
static int64_t end_run(struct task *task, const struct error *err)
{
    pthread_mutex_lock(&task->lock);
    task->run++;
    note_time(task, "last_stop");
    int64_t delay_ms = backoff_next_ms(&task->backoff, random_id());
    pthread_mutex_unlock(&task->lock);
    if (err->kind != ERROR_STOPPED)
        task_fail(task, err);
    return err->kind == ERROR_RETRY || err->kind == ERROR_STOPPED ? delay_ms : 0;
}

static void end_turn(struct task *task)
{
    pthread_mutex_lock(&task->lock);
    stop_free(task->turn);
    task->turn = NULL;
    pthread_cond_broadcast(&task->changed);
    pthread_mutex_unlock(&task->lock);
}

static void take_turns(void *argument)
{
    struct task *task = argument;
    log_set_task(task->label);
    for (struct stop *turn; (turn = begin_turn(task)) != NULL; end_turn(task)) {
        struct error err;
        runner_run(&task->runner, turn, &err);
        /* Whatever broke while it was being stopped is no failure. */
        if (stop_requested(turn))
            err.kind = ERROR_STOPPED;
        int64_t again_ms = clock_steady_ms() + end_run(task, &err);
        if (err.kind == ERROR_RETRY)
            runner_rest(&task->runner, turn);
        stop_sleep(turn, GREATER(again_ms - clock_steady_ms(), 0));
    }
}

static bool load_record(struct task *task, const char *state, struct error *err)
{
    json_t *record;
    if (!record_load(task->folder, &record, err))
        return false;
    task->history = json_pack("{so so sn sn sn}", "created_by", folder_user(geteuid()), "created_at",
                              clock_to_json(clock_wall_us()), "last_start", "last_stop", "last_failure");
    if (record != NULL)
        json_object_update_existing(task->history, record);
    task->freshness = freshness_start(clock_from_json(json_object_get(record, "complete_through")), now());
    task->condition.paused = record != NULL ? record_state(record) == TASK_PAUSED
                                            : task_name_split(task->config.name).peer != NULL &&
                                                  record_is_fleet_paused(state, task->config.name);
    json_decref(record);
    return true;
}

static bool load_binding(struct task *task, struct error *err)
{
    struct record_binding binding;
    if (!record_load_binding(task->folder, task->config.kind, &binding, err))
        return false;
    const char *given = task_config_url(&task->config);
    char *url = task_config_has_database(&task->config) ? url_without_password(given) : memory_string(given);
    task->condition.admitted = binding.url != NULL;
    task->has_moved = binding.url != NULL && !text_equal(binding.url, url);
    free(url);
    record_free_binding(&binding);
    return true;
}

static void release_all(struct task *task)
{
    runner_close(&task->runner);
    json_decref(task->history);
    stop_free(task->life);
    free(task->folder);
    task_config_free(&task->config);
    pthread_cond_destroy(&task->changed);
    pthread_mutex_destroy(&task->saving);
    pthread_mutex_destroy(&task->lock);
    free(task);
}

struct task *task_open(const struct task_config *config, const char *state, struct task *upstream,
                       struct directory *directory, const struct stop *parent, struct error *err)
{
    struct task *task = memory_new(sizeof *task);
    pthread_mutex_init(&task->lock, NULL);
    pthread_mutex_init(&task->saving, NULL);
    pthread_cond_init(&task->changed, NULL);
    task_config_copy(&task->config, config);
    text_format(task->label, sizeof task->label, "%s %s", task_kind_name(config->kind), config->name);
    task->folder = folder_of_task(state, config->kind, config->name);
    task->upstream = upstream;
    task->saved_state = TASK_STOPPED;
    task->life = stop_new(parent);

    log_set_task(task->label);
    bool ok = load_record(task, state, err) && load_binding(task, err) &&
              runner_open(&task->runner, &task->config, task->folder,
                          upstream != NULL ? &upstream->runner : NULL, directory, err);
    if (ok && task->condition.paused)
        log_info("paused; it goes on after \"runnel resume %s\"", config->name);
    log_set_task("");
    if (ok)
        return task;
    error_context(err, "%s", task->label);
    release_all(task);
    return NULL;
}

void task_start(struct task *task)
{
    if (!task->started)
        task->thread = thread_start(task_kind_name(task->config.kind), take_turns, task);
    task->started = true;
}

void task_close(struct task *task)
{
    stop_request(task->life);
    pthread_mutex_lock(&task->lock);
    pthread_cond_broadcast(&task->changed);
    while (task->holds > 0)
        pthread_cond_wait(&task->changed, &task->lock);
    pthread_mutex_unlock(&task->lock);
    if (task->started) {
        thread_join(task->thread);
        save_if_admitted(task);
    }
    release_all(task);
}

void task_hold(struct task *task)
{
    pthread_mutex_lock(&task->lock);
    task->holds++;
    pthread_mutex_unlock(&task->lock);
}

void task_release(struct task *task)
{
    if (task == NULL)
        return;
    pthread_mutex_lock(&task->lock);
    task->holds--;
    pthread_cond_broadcast(&task->changed);
    pthread_mutex_unlock(&task->lock);
}

bool task_pause(struct task *task, struct error *err)
{
    pthread_mutex_lock(&task->lock);
    if (!task->condition.paused)
        log_info("%s: paused", task->label);
    task->condition.paused = true;
    if (task->turn != NULL)
        stop_request(task->turn);
    while (task->turn != NULL && stop_requested(task->turn))
        pthread_cond_wait(&task->changed, &task->lock);
    task->condition.retrying = false;
    task->backoff = (struct backoff){0};
    pthread_mutex_unlock(&task->lock);
    if (save(task, err))
        return true;
    error_context(err, "%s is paused, but only until the agent restarts", task->label);
    return false;
}

void task_rerun(struct task *task)
{
    pthread_mutex_lock(&task->lock);
    task->condition.blocked = false;
    end_rest(task);
    pthread_mutex_unlock(&task->lock);
}

void task_restart(struct task *task)
{
    pthread_mutex_lock(&task->lock);
    if (task->turn != NULL)
        stop_request(task->turn);
    pthread_mutex_unlock(&task->lock);
    task_rerun(task);
}

bool task_resume(struct task *task, struct error *err)
{
    pthread_mutex_lock(&task->lock);
    bool was_paused = task->condition.paused;
    if (was_paused || task->condition.blocked)
        log_info("%s: resumed", task->label);
    task->condition.paused = false;
    task->condition.blocked = false;
    end_rest(task);
    pthread_mutex_unlock(&task->lock);
    if (!was_paused || save(task, err))
        return true;
    error_context(err, "%s is resumed, but only until the agent restarts", task->label);
    return false;
}

void task_clear(struct task *task)
{
    pthread_mutex_lock(&task->lock);
    task->condition.retrying = false;
    pthread_mutex_unlock(&task->lock);
}

void task_admit(struct task *task)
{
    pthread_mutex_lock(&task->lock);
    task->condition.retrying = false;
    task->condition.admitted = true;
    pthread_cond_broadcast(&task->changed);
    pthread_mutex_unlock(&task->lock);
}

bool task_check_active(struct task *task, struct error *err)
{
    struct task_condition condition = task_condition(task);
    if (condition.paused) {
        error_set(err, ERROR_BLOCKING, "%s is paused", task->label);
        error_hint(err, "Run \"runnel resume %s\" first.", task->config.name);
    } else if (condition.blocked) {
        *err = condition.error;
        err->kind = ERROR_BLOCKING;
        error_context(err, "%s is blocked", task->label);
    }
    return !condition.paused && !condition.blocked;
}

json_t *task_table_errors(struct task *task)
{
    struct task_standing standing;
    json_t *status = read_status(task, true, &standing);
    json_t *errors = json_incref(json_object_get(status, "table_errors"));
    json_decref(status);
    return errors != NULL ? errors : json_object();
}

bool task_check_tables(struct task *task, struct error *err)
{
    json_t *errors = task_table_errors(task);
    size_t count = json_object_size(errors);
    if (count > 0) {
        error_from_json(json_object_iter_value(json_object_iter(errors)), ERROR_BLOCKING, err);
        if (count == 1)
            error_context(err, "%s of %s is blocked", err->table, task->label);
        else
            error_context(err, "%s and other tables of %s are blocked", err->table, task->label);
        if (err->hint[0] == '\0')
            error_hint(err, "Mend the cause, and run \"runnel resume %s\".", task->config.name);
    }
    json_decref(errors);
    return count == 0;
}
