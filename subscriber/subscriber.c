#include "subscriber/subscriber.h"

#include "core/base/memory.h"
#include "core/pg/url.h"
#include "subscriber/shared.h"

#include <stdlib.h>

struct subscriber *subscriber_open(const struct subscription_config *config, const char *folder,
                                   struct feed *feed, struct error *err)
{
    /* Only so that a folder which cannot be read fails at once. */
    char *url;
    char *from;
    if (!subscriber_stored_target(folder, &url, &from, err))
        return NULL;
    free(from);
    free(url);
    struct subscriber *subscriber = memory_new(sizeof *subscriber);
    subscriber->config = config;
    subscriber->folder = memory_string(folder);
    subscriber->feed = feed;
    subscriber->answers = answers_new();
    subscriber->gate.wake = &subscriber->wake;
    status_open(&subscriber->status);
    bell_open(&subscriber->wake);
    return subscriber;
}

void subscriber_close(struct subscriber *subscriber)
{
    if (subscriber == NULL)
        return;
    schema_free(subscriber->snapshot.schema);
    bell_close(&subscriber->wake);
    status_close(&subscriber->status);
    answers_free(subscriber->answers);
    free(subscriber->folder);
    free(subscriber);
}

bool subscriber_request_heartbeat(struct subscriber *subscriber, const struct stop *stop, int64_t timeout_ms,
                                  int64_t *source_time_us, struct error *err)
{
    struct feed *feed = subscriber->feed;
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

bool subscriber_answer(struct subscriber *subscriber, enum answer answer, const char *id, bool dry_run)
{
    return answers_give(subscriber->answers, answer, id, dry_run);
}

json_t *subscriber_status(struct subscriber *subscriber, bool is_brief, struct task_standing *standing)
{
    json_t *status = status_to_json(&subscriber->status, subscriber->feed, is_brief, standing);
    const char *awaited = NULL;
    if (subscriber->is_queued)
        awaited = "a connection to the target, which other peers are using (see max_connections)";
    else if (!standing->is_held_up && feed_is_one_way(subscriber->feed) && !subscriber->status.is_settled &&
             text_equal(subscriber->status.state, "streaming"))
        awaited =
            "tables to be sent; if this lasts, run \"runnel backfill NAME TABLE\" for the subscription that writes the topic";
    standing->is_held_up |= awaited != NULL;
    if (awaited != NULL)
        json_object_set_new(status, "waiting_for", json_string(awaited));
    char *target = url_label(subscriber->config->target);
    json_object_set_new(status, "target", text_to_json(target));
    free(target);
    return status;
}
