#include "subscriber/engine/subscriber.h"

#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "subscriber/engine/engine.h"
#include "subscriber/engine/jobs.h"
#include "subscriber/engine/requests.h"

#include <stdlib.h>

/* In a row, with nothing committed, for a sink that asks for a new connection. */
#define MAX_RESTARTS 5

struct subscriber *subscriber_open(const struct subscription_config *config, const char *folder,
                                   struct feed *feed, sink_opener *open_sink, struct runtime *runtime)
{
    struct subscriber *subscriber = memory_new(sizeof *subscriber);
    subscriber->context =
        (struct sink_context){config, memory_string(folder), feed, answers_new(), &subscriber->status};
    subscriber->runtime = runtime;
    status_open(&subscriber->status);
    bell_open(&subscriber->wake);
    monitor_open(&subscriber->monitor);
    subscriber->sink = open_sink(&subscriber->context);
    return subscriber;
}

void subscriber_close(struct subscriber *subscriber)
{
    if (subscriber == NULL)
        return;
    /* The feed closes their snapshots with itself, and does not wait for a link that is down. */
    for (size_t i = 0; i < MAX_JOBS; i++)
        subscriber->slots[i].job.snapshot.id = 0;
    jobs_interrupt(subscriber, false);
    subscriber->sink->ask->close(subscriber->sink);
    monitor_close(&subscriber->monitor);
    bell_close(&subscriber->wake);
    status_close(&subscriber->status);
    answers_free(subscriber->context.answers);
    free((char *)subscriber->context.folder);
    free(subscriber);
}

void subscriber_run(struct subscriber *subscriber, const struct stop *stop, struct error *err)
{
    for (int restarts = 1;; restarts++) {
        bool ok = engine_begin(subscriber, stop, err);
        uint64_t start_lsn = subscriber->state->marker.commit.end_lsn;
        while (ok)
            ok = engine_step(subscriber, err);
        restarts = subscriber->state->marker.commit.end_lsn != start_lsn ? 1 : restarts;
        engine_end(subscriber, err->kind == ERROR_RETRY || err->kind == ERROR_OUTDATED);
        if (err->kind != ERROR_OUTDATED || restarts == MAX_RESTARTS)
            break;
        log_debug("starting afresh: %s", err->message);
    }
    if (err->kind == ERROR_OUTDATED)
        err->kind = ERROR_RETRY;
    subscriber->status.state = TASK_STARTING;
}

bool subscriber_request_heartbeat(struct subscriber *subscriber, const struct stop *stop, int64_t timeout_ms,
                                  int64_t *source_time_us, struct error *err)
{
    struct feed *feed = subscriber->context.feed;
    if (!feed->ask->heartbeat(feed, timeout_ms, stop, source_time_us, err))
        return false;
    subscriber->awaited_us = *source_time_us;
    bell_ring(&subscriber->wake);
    return true;
}

int64_t subscriber_complete_through(struct subscriber *subscriber)
{
    return subscriber->status.complete_through_us;
}

void subscriber_forgo_source(struct subscriber *subscriber, bool forgoes)
{
    subscriber->forgoes_source = forgoes;
}

static void release(struct subscriber *subscriber, const char *id)
{
    status_release_held(&subscriber->status, id);
    bell_ring(&subscriber->wake);
}

void subscriber_resume(struct subscriber *subscriber)
{
    release(subscriber, NULL);
}

bool subscriber_answer(struct subscriber *subscriber, enum answer answer, const char *id, bool dry_run)
{
    bool is_asked = answers_give(subscriber->context.answers, answer, id, dry_run);
    if (is_asked && !dry_run)
        release(subscriber, id);
    return is_asked;
}

json_t *subscriber_status(struct subscriber *subscriber, bool is_brief, struct task_standing *standing)
{
    json_t *status = status_to_json(&subscriber->status, subscriber->context.feed, is_brief, standing);
    json_object_set_new(status, "target", text_to_json(subscriber->sink->target));
    return status;
}

static json_t *ask(struct subscriber *subscriber, struct request *request, const struct stop *stop,
                   struct error *err)
{
    int64_t started_ms = clock_steady_ms();
    requests_add(subscriber, request);
    monitor_enter(&subscriber->monitor);
    while (!request->is_done && monitor_wait(&subscriber->monitor, stop, NO_DEADLINE))
        continue;
    monitor_leave(&subscriber->monitor);
    requests_remove(subscriber, request);
    if (request->report != NULL)
        json_object_set_new(request->report, "seconds",
                            json_real((double)(clock_steady_ms() - started_ms) / 1000));
    else if (stop_check(stop, err))
        *err = request->failure;
    return request->report;
}

json_t *subscriber_verify(struct subscriber *subscriber, const struct verify_request *request,
                          const struct stop *stop, struct error *err)
{
    const struct sink *sink = subscriber->sink;
    return sink->ask->accepts_verify(sink, err)
               ? ask(subscriber, &(struct request){.verify = request}, stop, err)
               : NULL;
}

json_t *subscriber_backfill(struct subscriber *subscriber, const struct backfill_request *request,
                            const struct stop *stop, struct error *err)
{
    const struct sink *sink = subscriber->sink;
    return sink->ask->accepts_backfill(sink, request, err)
               ? ask(subscriber, &(struct request){.backfill = request}, stop, err)
               : NULL;
}
