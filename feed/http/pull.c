#include "feed/http/pull.h"

#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "feed/wire.h"

#include <stdatomic.h>
#include <stdlib.h>

#define TELL_PATIENCE_MS 1000

struct pull {
    struct carrier carrier;
    const struct name_list *urls;
    struct http_client *client;
    _Atomic size_t current;
    _Atomic bool is_failing;
};

static struct pull *pull_of(struct carrier *carrier)
{
    return (struct pull *)carrier;
}

/* Unless another request has done so meanwhile. */
static void move_on(struct pull *pull, size_t from)
{
    atomic_compare_exchange_strong(&pull->current, &from, (from + 1) % pull->urls->count);
}

static bool is_dry(struct bytes message)
{
    struct wire_reply reply;
    return wire_decode_reply(message, &reply) && !reply.is_capturing &&
           (reply.kind == REPLY_PENDING || reply.kind == REPLY_LAST_PART);
}

static enum exchange_result exchange(struct carrier *carrier, struct bytes request, int64_t timeout_ms,
                                     const struct stop *stop, struct buffer *reply, struct error *err)
{
    struct pull *pull = pull_of(carrier);
    enum exchange_result result = EXCHANGE_BROKEN;
    for (size_t first = pull->current, i = 0; i < pull->urls->count; i++) {
        size_t index = (first + i) % pull->urls->count;
        struct error cause;
        enum exchange_result own =
            http_post(pull->client, pull->urls->items[index], NULL, request, timeout_ms, stop, reply, &cause);
        if (own != EXCHANGE_DONE && !stop_check(stop, err))
            return EXCHANGE_REFUSED;
        pull->is_failing = own != EXCHANGE_DONE;
        if (own != EXCHANGE_DONE || is_dry(buffer_bytes(reply)))
            move_on(pull, index);
        if (own == EXCHANGE_DONE)
            return own;
        /* A refusal says more than an address that is down. */
        if (i == 0 || own == EXCHANGE_REFUSED) {
            *err = cause;
            result = own;
        }
    }
    return result;
}

static void tell(struct carrier *carrier, struct bytes request)
{
    struct pull *pull = pull_of(carrier);
    struct buffer reply = {0};
    struct error err;
    if (!pull->is_failing && http_post(pull->client, pull->urls->items[pull->current], NULL, request,
                                       TELL_PATIENCE_MS, NULL, &reply, &err) != EXCHANGE_DONE)
        log_debug("%s", err.message);
    buffer_free(&reply);
}

static void waiting_for(struct carrier *carrier, char *text, size_t size)
{
    text_copy(text, size, pull_of(carrier)->is_failing ? "the link to the publisher" : "");
}

static void close_carrier(struct carrier *carrier)
{
    http_client_free(pull_of(carrier)->client);
    free(carrier);
}

struct carrier *pull_carrier(const struct name_list *urls, const struct credentials *credentials)
{
    static const struct carrier_operations operations = {exchange, tell, waiting_for, close_carrier};
    struct pull *pull = memory_new(sizeof *pull);
    *pull = (struct pull){
        .carrier.ask = &operations, .urls = urls, .client = http_client_new(credentials, END_SUBSCRIBER)};
    return &pull->carrier;
}
