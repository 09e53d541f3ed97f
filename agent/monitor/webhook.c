#include "agent/monitor/webhook.h"

#include "core/base/backoff.h"
#include "core/base/buffer.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/monitor.h"
#include "core/base/random.h"
#include "core/base/thread.h"
#include "feed/http/transfer.h"

#include <stdlib.h>

#define TIMEOUT_MS 10000L

struct webhook {
    struct stop *stop;
    struct monitor monitor; /* over the rest */
    bool has_thread;
    pthread_t thread;
    char *url;
    json_t *queue;    /* the first is the one being posted */
    uint64_t removed; /* from the queue so far, which tells whether the first is still the same */
    uint64_t sent;
    bool is_backing_off;
};

static size_t ignore_body(const char *data, size_t one, size_t size, void *context)
{
    (void)data;
    (void)context;
    return one * size;
}

static CURLcode transfer(const char *url, const char *body, const struct stop *stop, long *status)
{
    CURLM *multi = curl_multi_init();
    CURL *easy = curl_easy_init();
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    if (multi == NULL || easy == NULL || headers == NULL)
        abort();
    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, TIMEOUT_MS);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "runnel");
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(easy, CURLOPT_POSTFIELDS, body);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, ignore_body);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Or a stop would wait for a name server that does not answer. */
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#endif
    CURLcode code = transfer_run(multi, easy, stop);
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, status);
    curl_easy_cleanup(easy);
    curl_multi_cleanup(multi);
    curl_slist_free_all(headers);
    return code;
}

/* Fails with ERROR_BLOCKING if the receiver refuses the alert itself. libcurl's own account of a failure and
 * the receiver's answer may both quote the URL, so neither is used. */
static bool deliver(const char *url, const char *body, const struct stop *stop, struct error *err)
{
    long status = 0;
    CURLcode code = transfer(url, body, stop, &status);
    if (status >= 200 && status < 300)
        return true;
    if (!stop_check(stop, err))
        return false;
    if (status == 400 || status == 413 || status == 422) {
        error_set(err, ERROR_BLOCKING, "an alert is dropped: the webhook refuses it with HTTP status %ld",
                  status);
        error_hint(err, "Point \"alerts.webhook\" at a receiver that takes any JSON object.");
        return false;
    }
    if (code != CURLE_OK)
        error_set(err, ERROR_RETRY, "retrying an alert: cannot reach the webhook: %s",
                  curl_easy_strerror(code));
    else
        error_set(err, ERROR_RETRY, "retrying an alert: the webhook answers with HTTP status %ld", status);
    error_hint(err, "Check \"alerts.webhook\" and its receiver. Redirects are not followed.");
    return false;
}

/* With the lock. */
static void remove_first(struct webhook *webhook)
{
    json_array_remove(webhook->queue, 0);
    webhook->removed++;
}

/* With the lock, which it lets go of meanwhile. */
static void post_first(struct webhook *webhook, struct backoff *backoff)
{
    struct buffer body = {0};
    struct error err;
    char *url = memory_string(webhook->url);
    uint64_t number = webhook->removed;
    buffer_add_json(&body, json_array_get(webhook->queue, 0));
    monitor_leave(&webhook->monitor);

    bool ok = deliver(url, buffer_text(&body), webhook->stop, &err);
    if (ok)
        *backoff = (struct backoff){0};
    else if (err.kind != ERROR_STOPPED && backoff_should_log(backoff, err.id, clock_steady_ms()))
        log_failure(LOG_LEVEL_WARNING, &err);
    buffer_free(&body);
    free(url);

    monitor_enter(&webhook->monitor);
    if (number == webhook->removed && (ok || err.kind == ERROR_BLOCKING)) {
        remove_first(webhook);
        webhook->sent += ok;
    }
    webhook->is_backing_off = !ok && err.kind == ERROR_RETRY;
    monitor_notify(&webhook->monitor);
    if (webhook->is_backing_off) {
        int64_t until_ms = clock_steady_ms() + backoff_next_ms(backoff, random_id());
        while (monitor_wait(&webhook->monitor, webhook->stop, until_ms))
            continue;
        webhook->is_backing_off = false;
    }
}

static void post_all(void *argument)
{
    struct webhook *webhook = argument;
    struct backoff backoff = {0};
    monitor_enter(&webhook->monitor);
    while (!stop_requested(webhook->stop)) {
        if (json_array_size(webhook->queue) > 0)
            post_first(webhook, &backoff);
        else
            monitor_wait(&webhook->monitor, webhook->stop, NO_DEADLINE);
    }
    monitor_leave(&webhook->monitor);
}

struct webhook *webhook_new(void)
{
    struct webhook *webhook = memory_new(sizeof *webhook);
    webhook->stop = stop_new(NULL);
    webhook->queue = json_array();
    monitor_open(&webhook->monitor);
    return webhook;
}

void webhook_free(struct webhook *webhook)
{
    if (webhook == NULL)
        return;
    stop_request(webhook->stop);
    if (webhook->has_thread)
        thread_join(webhook->thread);
    json_decref(webhook->queue);
    monitor_close(&webhook->monitor);
    stop_free(webhook->stop);
    free(webhook->url);
    free(webhook);
}

void webhook_drain(struct webhook *webhook, int64_t timeout_ms)
{
    int64_t deadline_ms = clock_steady_ms() + timeout_ms;
    monitor_enter(&webhook->monitor);
    while (json_array_size(webhook->queue) > 0 && !webhook->is_backing_off &&
           monitor_wait(&webhook->monitor, webhook->stop, deadline_ms))
        continue;
    monitor_leave(&webhook->monitor);
}

void webhook_set_url(struct webhook *webhook, const char *url)
{
    monitor_enter(&webhook->monitor);
    free(webhook->url);
    webhook->url = url != NULL ? memory_string(url) : NULL;
    while (url == NULL && json_array_size(webhook->queue) > 0)
        remove_first(webhook);
    if (url != NULL && !webhook->has_thread) {
        transfer_prepare();
        webhook->thread = thread_start("webhook", post_all, webhook);
        webhook->has_thread = true;
    }
    monitor_leave(&webhook->monitor);
}

void webhook_post(struct webhook *webhook, const json_t *alert)
{
    monitor_enter(&webhook->monitor);
    if (json_array_size(webhook->queue) == WEBHOOK_MAX_QUEUED)
        remove_first(webhook);
    if (webhook->url != NULL)
        json_array_append_new(webhook->queue, json_deep_copy(alert));
    monitor_notify(&webhook->monitor);
    monitor_leave(&webhook->monitor);
}

struct webhook_counts webhook_counts(struct webhook *webhook)
{
    monitor_enter(&webhook->monitor);
    struct webhook_counts counts = {json_array_size(webhook->queue), webhook->sent,
                                    webhook->removed - webhook->sent};
    monitor_leave(&webhook->monitor);
    return counts;
}

json_t *webhook_unsent(struct webhook *webhook)
{
    monitor_enter(&webhook->monitor);
    json_t *unsent = json_deep_copy(webhook->queue);
    monitor_leave(&webhook->monitor);
    return unsent;
}
