#include "agent/supervisor/client_work.h"

#include "core/base/log.h"
#include "core/base/thread.h"

#define REPORT_INTERVAL_MS 250
#define RETRY_PATIENCE_MS 2000

struct client_work {
    struct task *task;
    const char *noun;
    const struct verify_request *verify; /* one of these two */
    const struct backfill_request *backfill;
    struct stop *stop;
    struct bell done;
    json_t *report;
    struct error err;
};

static void carry_out(void *argument)
{
    struct client_work *work = argument;
    struct subscription *subscription = work->task->runner.subscription;
    log_set_task(work->task->label);
    work->report = work->verify != NULL
                       ? subscription->ask->verify(subscription, work->verify, work->stop, &work->err)
                       : subscription->ask->backfill(subscription, work->backfill, work->stop, &work->err);
    bell_ring(&work->done);
}

static bool check_active(struct task *task, struct error *err)
{
    return task_check_active(task, err) && (task->upstream == NULL || task_check_active(task->upstream, err));
}

/* A comparison cannot go on without the applying thread, and a server may be away for long. */
static bool check_reachable(const struct client_work *work, struct error *err)
{
    struct task *tasks[] = {work->task, work->task->upstream};
    for (size_t i = 0; work->verify != NULL && i < COUNT_OF(tasks) && tasks[i] != NULL; i++) {
        struct task_condition condition = task_condition(tasks[i]);
        if (condition.retrying) {
            *err = condition.error;
            error_context(err, "%s is retrying", tasks[i]->label);
            return false;
        }
    }
    return true;
}

static bool send_progress(struct task *task, struct channel *client, struct error *err)
{
    json_t *status = task_status(task);
    bool ok =
        channel_send(client, json_pack("{sO?}", "progress", json_object_get(status, "progress")), task->life);
    json_decref(status);
    if (!ok)
        error_set(err, ERROR_BLOCKING, "the command no longer waits");
    return ok;
}

static json_t *run(struct client_work work, struct channel *client, struct error *err)
{
    struct task *task = work.task;
    if (!check_active(task, err))
        return NULL;
    work.stop = stop_new(task->life);
    bell_open(&work.done);
    pthread_t thread = thread_start("client work", carry_out, &work);
    bool wanted = true;
    for (int64_t waited_ms = 0; wanted && bell_wait(&work.done, NULL, REPORT_INTERVAL_MS) != WAIT_READY;
         waited_ms += REPORT_INTERVAL_MS)
        wanted = check_active(task, err) && send_progress(task, client, err) &&
                 (waited_ms < RETRY_PATIENCE_MS || check_reachable(&work, err));
    stop_request(work.stop);
    thread_join(thread);
    if (wanted && work.report == NULL) {
        *err = work.err;
        if (err->kind == ERROR_STOPPED)
            error_set(err, ERROR_STOPPED, "%s stopped before the %s was done", task->label, work.noun);
    }
    bell_close(&work.done);
    stop_free(work.stop);
    return work.report;
}

json_t *client_work_verify(struct task *task, const struct verify_request *request, struct channel *client,
                           struct error *err)
{
    return run((struct client_work){.task = task, .noun = "comparison", .verify = request}, client, err);
}

json_t *client_work_backfill(struct task *task, const struct backfill_request *request,
                             struct channel *client, struct error *err)
{
    json_t *report =
        run((struct client_work){.task = task, .noun = "backfill", .backfill = request}, client, err);
    if (report == NULL && err->kind == ERROR_STOPPED)
        error_hint(
            err, "A backfill that has begun goes on at the next start. The same command again waits for it.");
    return report;
}
