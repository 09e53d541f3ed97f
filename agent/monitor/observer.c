#include "agent/monitor/observer.h"

#include "agent/monitor/alerter.h"
#include "agent/monitor/metrics.h"
#include "agent/monitor/systemd.h"
#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/memory.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#define STUCK_AFTER_MS 60000

struct observer {
    int64_t started_us;
    struct alerter *alerter;
    _Atomic enum phase phase;
    _Atomic int64_t sampled_ms;
    atomic_bool has_failed_reload;

    /* The supervisor's own. */
    struct systemd systemd;
    char reload_error_id[ERROR_ID_SIZE];

    pthread_mutex_t lock; /* over the rest */
    json_t *samples;      /* replaced whole, and never changed */
    json_t *network;      /* likewise */
    char *token;
};

struct observer *observer_new(void)
{
    struct observer *observer = memory_new(sizeof *observer);
    observer->started_us = clock_wall_us();
    observer->sampled_ms = clock_steady_ms();
    observer->alerter = alerter_new();
    systemd_open(&observer->systemd);
    pthread_mutex_init(&observer->lock, NULL);
    return observer;
}

void observer_free(struct observer *observer)
{
    if (observer == NULL)
        return;
    alerter_free(observer->alerter);
    systemd_close(&observer->systemd);
    json_decref(observer->samples);
    json_decref(observer->network);
    pthread_mutex_destroy(&observer->lock);
    free(observer->token);
    free(observer);
}

void observer_configure(struct observer *observer, const struct monitoring_config *config)
{
    const char *token = token_text(&config->metrics_token);
    alerter_configure(observer->alerter, config->webhook, config->lag_ms);
    pthread_mutex_lock(&observer->lock);
    free(observer->token);
    observer->token = token != NULL ? memory_string(token) : NULL;
    pthread_mutex_unlock(&observer->lock);
}

void observer_set_phase(struct observer *observer, enum phase phase)
{
    observer->phase = phase;
    if (phase == PHASE_RUNNING)
        systemd_say_ready(&observer->systemd);
    else if (phase == PHASE_RELOADING)
        systemd_say_reloading(&observer->systemd);
    else if (phase == PHASE_STOPPING)
        systemd_say_stopping(&observer->systemd);
}

void observer_note_reload(struct observer *observer, const struct error *failure)
{
    observer->has_failed_reload = failure != NULL;
    text_copy(observer->reload_error_id, sizeof observer->reload_error_id,
              failure != NULL ? failure->id : "");
}

void observer_start(struct observer *observer, const char *state)
{
    alerter_start(observer->alerter, state);
}

void observer_finish(struct observer *observer)
{
    alerter_finish(observer->alerter);
}

void observer_take(struct observer *observer, json_t *samples, json_t *network)
{
    pthread_mutex_lock(&observer->lock);
    json_decref(observer->samples);
    observer->samples = samples;
    json_decref(observer->network);
    observer->network = network;
    pthread_mutex_unlock(&observer->lock);
    observer->sampled_ms = clock_steady_ms();
    systemd_say_alive(&observer->systemd);
    json_t *all = json_copy(samples);
    json_array_extend(all, network);
    json_array_append_new(all, json_pack("{ss ss ss}", "kind", "agent", "name", "runnel", "reload_error_id",
                                         observer->reload_error_id));
    alerter_review(observer->alerter, all);
    json_decref(all);
}

/* Routes */

static void answer(struct page *page, unsigned status, const char *text)
{
    page->status = status;
    buffer_format(&page->body, "%s\n", text);
}

static void show_metrics(struct observer *observer, enum audience audience,
                         const struct page_request *request, struct page *page)
{
    pthread_mutex_lock(&observer->lock);
    bool has_token = observer->token != NULL;
    bool may_read = has_token ? page_request_has_token(request, observer->token)
                              : audience == AUDIENCE_ANY || request->is_local;
    json_t *samples = json_incref(observer->samples);
    json_t *network = json_incref(observer->network);
    pthread_mutex_unlock(&observer->lock);
    if (may_read) {
        struct webhook_counts alerts = alerter_counts(observer->alerter);
        page->type = METRICS_TYPE;
        metrics_add_tasks(&page->body, samples);
        metrics_add_network(&page->body, network);
        metrics_add(&page->body, "runnel_reload_failed",
                    "Whether the last reload of the configuration failed.", observer->has_failed_reload);
        metrics_add(&page->body, "runnel_alerts_queued", "Alerts that wait for the webhook.",
                    (double)alerts.queued);
        metrics_add(&page->body, "runnel_alerts_sent_total", "Alerts that the webhook took.",
                    (double)alerts.sent);
        metrics_add(&page->body, "runnel_alerts_dropped_total", "Alerts that were given up.",
                    (double)alerts.dropped);
        metrics_add_process(&page->body, observer->started_us);
    } else if (has_token) {
        answer(page, 401,
               "the metrics need the header \"Authorization: Bearer\" with the agent's metrics_token");
    } else {
        answer(page, 403,
               "this port shows the metrics only to its own machine; set metrics_token or metrics_listen");
    }
    /* Jansson's count does not order these reads before another thread's freeing. */
    pthread_mutex_lock(&observer->lock);
    json_decref(samples);
    json_decref(network);
    pthread_mutex_unlock(&observer->lock);
}

static void show_probe(const struct observer *observer, bool asks_readiness, struct page *page)
{
    enum phase phase = observer->phase;
    if (phase != PHASE_STARTING && clock_steady_ms() - observer->sampled_ms >
                                       (int64_t)test_size("RUNNEL_STUCK_AFTER_MS", STUCK_AFTER_MS))
        answer(page, 503, "stuck");
    else if (asks_readiness && (phase == PHASE_STARTING || phase == PHASE_STOPPING))
        answer(page, 503, phase == PHASE_STARTING ? "starting" : "stopping");
    else
        answer(page, 200, "ok");
}

static bool serve(struct observer *observer, enum audience audience, const struct page_request *request,
                  struct page *page)
{
    if (text_equal(request->path, "/metrics"))
        show_metrics(observer, audience, request, page);
    else if (text_equal(request->path, "/healthz") || text_equal(request->path, "/readyz"))
        show_probe(observer, text_equal(request->path, "/readyz"), page);
    else
        return false;
    return true;
}

static bool serve_local(void *observer, const struct page_request *request, struct page *page)
{
    return serve(observer, AUDIENCE_LOCAL, request, page);
}

static bool serve_any(void *observer, const struct page_request *request, struct page *page)
{
    return serve(observer, AUDIENCE_ANY, request, page);
}

struct routes observer_routes(struct observer *observer, enum audience audience)
{
    return (struct routes){audience == AUDIENCE_ANY ? serve_any : serve_local, observer, NULL};
}
