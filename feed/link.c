#include "feed/link.h"

#include "core/base/memory.h"
#include "core/base/random.h"
#include "core/base/text.h"

#include <stdlib.h>

void link_open(struct link *link, struct carrier *carrier, const char *subscription, int64_t stall_timeout_ms)
{
    *link = (struct link){.carrier = carrier,
                          .stall_timeout_ms = stall_timeout_ms,
                          .subscription = memory_string(subscription)};
    link->common = (struct wire_request){.session = random_id(), .subscription = link->subscription};
    pthread_mutex_init(&link->lock, NULL);
}

void link_close(struct link *link)
{
    link->common.live_count = 0;
    if (link->common.sequence > 0)
        link_tell(link);
    link->carrier->ask->close(link->carrier);
    pthread_mutex_destroy(&link->lock);
    free(link->subscription);
}

uint64_t link_begin_job(struct link *link, struct error *err)
{
    uint64_t job = 0;
    pthread_mutex_lock(&link->lock);
    if (link->common.live_count < WIRE_MAX_JOBS)
        job = link->common.live[link->common.live_count++] = ++link->last_job;
    else
        error_set(err, ERROR_RETRY, "more than %d requests to the publisher are under way", WIRE_MAX_JOBS);
    pthread_mutex_unlock(&link->lock);
    return job;
}

void link_end_job(struct link *link, uint64_t job)
{
    struct wire_request *common = &link->common;
    pthread_mutex_lock(&link->lock);
    for (size_t i = 0; i < common->live_count; i++)
        if (common->live[i] == job)
            common->live[i] = common->live[--common->live_count];
    pthread_mutex_unlock(&link->lock);
}

void link_acknowledge(struct link *link, const struct marker *applied)
{
    pthread_mutex_lock(&link->lock);
    link->common.applied = *applied;
    pthread_mutex_unlock(&link->lock);
}

static void encode(struct link *link, const struct wire_request *own, struct buffer *out)
{
    pthread_mutex_lock(&link->lock);
    link->common.sequence++;
    struct wire_request request = link->common;
    pthread_mutex_unlock(&link->lock);
    request.job = own->job;
    request.part = own->part;
    request.received = own->received;
    request.max_size = own->max_size;
    request.wait_ms = own->wait_ms;
    request.call = own->call;
    wire_encode_request(out, &request);
}

void link_tell(struct link *link)
{
    struct buffer request = {0};
    encode(link, &(struct wire_request){0}, &request);
    link->carrier->ask->tell(link->carrier, buffer_bytes(&request));
    buffer_free(&request);
}

static bool read_reply(struct link *link, const struct wire_request *request, struct bytes message,
                       struct wire_reply *reply, struct error *err)
{
    if (!wire_decode_reply(message, reply) ||
        (reply->kind != REPLY_ERROR && reply->content.size > request->max_size) ||
        (reply->kind == REPLY_PART && reply->content.size == 0))
        return wire_malformed("a reply", err);
    link->is_capturing = reply->is_capturing;
    pthread_mutex_lock(&link->lock);
    link->is_flowing = reply->is_capturing && !reply->is_dry;
    text_copy(link->waiting_for, sizeof link->waiting_for, reply->waiting_for);
    pthread_mutex_unlock(&link->lock);
    if (reply->kind != REPLY_ERROR)
        return true;
    wire_decode_error(reply->content, err);
    err->kind = ERROR_RETRY;
    return false;
}

enum exchange_result link_ask(struct link *link, const struct wire_request *request, const struct stop *stop,
                              struct buffer *message, struct wire_reply *reply, struct error *err)
{
    struct buffer encoded = {0};
    encode(link, request, &encoded);
    enum exchange_result result = link->carrier->ask->exchange(
        link->carrier, buffer_bytes(&encoded), request->wait_ms + link->stall_timeout_ms, stop, message, err);
    buffer_free(&encoded);
    if (result == EXCHANGE_DONE && !read_reply(link, request, buffer_bytes(message), reply, err))
        return EXCHANGE_REFUSED;
    return result;
}

enum feed_flow link_waiting_for(struct link *link, char *text, size_t size)
{
    link->carrier->ask->waiting_for(link->carrier, text, size);
    if (text[0] != '\0')
        return FEED_OFFLINE;
    pthread_mutex_lock(&link->lock);
    text_copy(text, size, link->waiting_for);
    bool is_flowing = link->is_flowing;
    pthread_mutex_unlock(&link->lock);
    return is_flowing ? FEED_FLOWING : FEED_DRY;
}
