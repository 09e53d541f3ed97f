#include "agent/supervisor/verification.h"

#include "core/base/log.h"
#include "core/base/thread.h"

#define REPORT_INTERVAL_MS 250

struct verification {
    struct task *task;
    const struct verify_request *request;
    struct stop *stop;
    struct bell done;
    json_t *report;
    struct error err;
};

static void compare(void *argument)
{
    struct verification *work = argument;
    log_set_task(work->task->label);
    work->report = subscriber_verify(work->task->engine.subscriber, work->request, work->stop, &work->err);
    bell_ring(&work->done);
}

static bool check_active(struct task *task, struct error *err)
{
    return task_check_active(task, err) && task_check_active(task->upstream, err);
}

static bool send_progress(struct task *task, struct channel *client, struct error *err)
{
    json_t *status = task_status(task);
    bool ok =
        channel_send(client, json_pack("{sO?}", "progress", json_object_get(status, "progress")), task->life);
    json_decref(status);
    if (!ok)
        error_set(err, ERROR_BLOCKING, "the comparison was called off");
    return ok;
}

json_t *verification_run(struct task *task, const struct verify_request *request, struct channel *client,
                         struct error *err)
{
    if (!check_active(task, err))
        return NULL;
    struct verification work = {.task = task, .request = request, .stop = stop_new(task->life)};
    bell_open(&work.done);
    pthread_t thread = thread_start("verify", compare, &work);
    bool wanted = true;
    while (wanted && bell_wait(&work.done, NULL, REPORT_INTERVAL_MS) != WAIT_READY)
        wanted = check_active(task, err) && send_progress(task, client, err);
    stop_request(work.stop);
    thread_join(thread);
    if (wanted && work.report == NULL) {
        *err = work.err;
        if (err->kind == ERROR_STOPPED)
            error_set(err, ERROR_STOPPED, "%s stopped before the comparison was done", task->label);
    }
    bell_close(&work.done);
    stop_free(work.stop);
    return work.report;
}
