#include "feed/http/offer.h"

#include "core/base/backoff.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/random.h"
#include "core/base/text.h"
#include "core/base/thread.h"
#include "feed/http/terms.h"
#include "feed/wire.h"

#include <stdatomic.h>
#include <stdlib.h>

#define MAX_WORKERS 32
/* A larger POST may be long on its way, and is not counted as waiting at the subscriber. */
#define QUICK_POST_BYTES (16 * KIB)

struct worker {
    struct offer *offer; /* NULL while the place has no thread */
    pthread_t thread;
    bool has_finished;
    bool is_waiting;
    uint64_t generation; /* of its last poll */
};

struct offer {
    struct offer_options options;
    char *url;
    uint64_t caller;
    struct service *service;
    struct http_client *client;
    struct stop *stop;
    atomic_bool is_withheld;

    pthread_mutex_t lock;
    struct worker workers[MAX_WORKERS];
    uint64_t generation; /* counts the failures of the link */
    bool is_connected;
    bool has_failed;
    struct error failure;
    struct backoff backoff;
};

static char *offer_url(const struct offer_options *options)
{
    size_t length = strlen(options->url);
    length -= options->url[length - 1] == '/';
    return memory_format("%.*s/%s" HTTP_OFFER_SUFFIX, (int)length, options->url, options->publication);
}

static bool post(struct http_client *client, const char *url, const char *header,
                 const struct wire_poll *poll, int64_t stall_timeout_ms, const struct stop *stop,
                 struct buffer *message, struct wire_order *order, struct error *err)
{
    struct buffer body = {0};
    wire_encode_poll(&body, poll);
    bool ok = http_post(client, url, header, buffer_bytes(&body), poll->wait_ms + stall_timeout_ms, stop,
                        message, err) == EXCHANGE_DONE &&
              (wire_decode_order(buffer_bytes(message), order) || wire_malformed("a request", err));
    buffer_free(&body);
    return ok;
}

/* These need the lock. */

static size_t count_waiting(const struct offer *offer)
{
    size_t count = 0;
    for (const struct worker *worker = offer->workers; worker < offer->workers + MAX_WORKERS; worker++)
        count += worker->is_waiting && worker->generation == offer->generation;
    return count;
}

static void work(void *argument);

static void keep_waiting(struct offer *offer, uint64_t wanted)
{
    size_t count = count_waiting(offer);
    for (struct worker *worker = offer->workers;
         worker < offer->workers + MAX_WORKERS && count < wanted && !stop_requested(offer->stop); worker++) {
        if (worker->offer != NULL && !worker->has_finished)
            continue;
        if (worker->offer != NULL)
            thread_join(worker->thread);
        *worker = (struct worker){.offer = offer, .is_waiting = true, .generation = offer->generation};
        worker->thread = thread_start("offer", work, worker);
        count++;
    }
}

static void note_success(struct offer *offer)
{
    if (!offer->is_connected)
        log_info("offering to %s", offer->options.url);
    offer->is_connected = true;
    offer->has_failed = false;
    offer->backoff.ceiling_ms = 0;
}

/* Returns how long to back off. */
static int64_t note_failure(struct offer *offer, const struct error *err)
{
    offer->generation++;
    offer->is_connected = false;
    offer->has_failed = true;
    offer->failure = *err;
    if (backoff_should_log(&offer->backoff, err->id, clock_steady_ms()))
        log_failure(LOG_LEVEL_WARNING, err);
    return backoff_next_ms(&offer->backoff, random_id());
}

/* Workers */

static void begin_poll(struct worker *worker, struct wire_poll *poll)
{
    struct offer *offer = worker->offer;
    pthread_mutex_lock(&offer->lock);
    worker->is_waiting = poll->reply.size <= QUICK_POST_BYTES;
    poll->caller = offer->caller;
    poll->generation = worker->generation = offer->generation;
    poll->is_capturing = service_is_capturing(offer->service);
    /* The first comes back at once, to say that the link is up. */
    poll->wait_ms = offer->is_connected ? wire_wait_ms(offer->options.stall_timeout_ms) : 0;
    pthread_mutex_unlock(&offer->lock);
}

/* `failure` is NULL if there is an order. Returns whether the worker is still needed. */
static bool end_poll(struct worker *worker, const struct wire_order *order, const struct error *failure)
{
    struct offer *offer = worker->offer;
    int64_t pause_ms = 0;
    pthread_mutex_lock(&offer->lock);
    worker->is_waiting = false;
    if (worker->generation == offer->generation && failure == NULL)
        note_success(offer);
    else if (worker->generation == offer->generation && failure->kind != ERROR_STOPPED)
        pause_ms = note_failure(offer, failure);
    bool has_work = failure == NULL && order->number != 0;
    if (has_work)
        keep_waiting(offer, GREATER(order->queued, 1));
    worker->is_waiting = !has_work && count_waiting(offer) == 0;
    worker->generation = offer->generation;
    bool is_needed = has_work || worker->is_waiting;
    worker->has_finished = !is_needed;
    pthread_mutex_unlock(&offer->lock);
    return is_needed && stop_sleep(offer->stop, pause_ms);
}

static bool check_allowed(const struct offer *offer, struct error *err)
{
    if (!offer->is_withheld)
        return true;
    error_set(err, ERROR_RETRY,
              "the offer is withheld, because the file that failed to reload cannot be seen to have it");
    error_hint(err, "Mend the file, and send SIGHUP.");
    return false;
}

static void work(void *argument)
{
    struct worker *worker = argument;
    struct offer *offer = worker->offer;
    struct buffer message = {0};
    struct buffer reply = {0};
    for (uint64_t answered = 0;;) {
        struct wire_poll poll = {.answered = answered, .reply = buffer_bytes(&reply)};
        struct wire_order order = {0};
        struct error err;
        char backlog[64];
        text_format(backlog, sizeof backlog, HTTP_BACKLOG_HEADER ": %llu",
                    (unsigned long long)service_backlog(offer->service, OFFER_PEER));
        begin_poll(worker, &poll);
        bool ok = check_allowed(offer, &err) &&
                  post(offer->client, offer->url, backlog, &poll, offer->options.stall_timeout_ms,
                       offer->stop, &message, &order, &err) &&
                  check_allowed(offer, &err);
        buffer_free(&reply);
        if (!end_poll(worker, &order, ok ? NULL : &err))
            break;
        answered = ok ? order.number : 0;
        if (answered != 0)
            service_answer(offer->service, OFFER_PEER, order.request, offer->stop, &reply);
    }
    buffer_free(&message);
}

struct offer *offer_open(const struct offer_options *options, struct service *service)
{
    struct offer *offer = memory_new(sizeof *offer);
    *offer = (struct offer){.options = *options,
                            .url = offer_url(options),
                            .caller = random_id(),
                            .service = service,
                            .client = http_client_new(&options->credentials, END_PUBLISHER),
                            .stop = stop_new(NULL)};
    pthread_mutex_init(&offer->lock, NULL);
    pthread_mutex_lock(&offer->lock);
    keep_waiting(offer, 1);
    pthread_mutex_unlock(&offer->lock);
    return offer;
}

void offer_close(struct offer *offer)
{
    if (offer == NULL)
        return;
    /* Under the lock, so that no worker is being started. */
    pthread_mutex_lock(&offer->lock);
    stop_request(offer->stop);
    pthread_mutex_unlock(&offer->lock);
    for (struct worker *worker = offer->workers; worker < offer->workers + MAX_WORKERS; worker++)
        if (worker->offer != NULL)
            thread_join(worker->thread);
    http_client_free(offer->client);
    pthread_mutex_destroy(&offer->lock);
    stop_free(offer->stop);
    free(offer->url);
    free(offer);
}

void offer_withhold(struct offer *offer, bool is_withheld)
{
    if (!atomic_exchange(&offer->is_withheld, is_withheld) && is_withheld)
        service_dismiss(offer->service, OFFER_PEER);
}

json_t *offer_status(struct offer *offer)
{
    pthread_mutex_lock(&offer->lock);
    json_t *status =
        json_pack("{so sb so}", "url", text_to_json(offer->options.url), "connected", offer->is_connected,
                  "error", offer->has_failed ? error_to_json(&offer->failure) : json_null());
    pthread_mutex_unlock(&offer->lock);
    return status;
}

bool offer_check(const struct offer_options *options, struct error *err)
{
    struct http_client *client = http_client_new(&options->credentials, END_PUBLISHER);
    char *url = offer_url(options);
    struct buffer message = {0};
    struct wire_order order;
    bool ok = post(client, url, NULL, &(struct wire_poll){0}, options->stall_timeout_ms, NULL, &message,
                   &order, err);
    buffer_free(&message);
    free(url);
    http_client_free(client);
    return ok;
}
