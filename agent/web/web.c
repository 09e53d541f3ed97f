#include "agent/web/web.h"

#include "agent/control/channel.h"
#include "agent/control/folder.h"
#include "agent/web/assets.h"
#include "agent/web/history.h"
#include "checkpoint/state.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/random.h"
#include "core/base/text.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#define MAX_QUERIES 4
#define TOKEN_LENGTH 48
#define QUERY_PATH "/page/query"

struct web {
    const char *state;
    struct routes others;
    atomic_int queries;
    pthread_mutex_t token_lock; /* while one is made */
    pthread_mutex_t history_lock;
    struct history history;
};

struct web *web_new(const char *state, struct routes others)
{
    struct web *web = memory_new(sizeof *web);
    web->state = state;
    web->others = others;
    pthread_mutex_init(&web->token_lock, NULL);
    pthread_mutex_init(&web->history_lock, NULL);
    return web;
}

void web_free(struct web *web)
{
    if (web == NULL)
        return;
    pthread_mutex_destroy(&web->token_lock);
    pthread_mutex_destroy(&web->history_lock);
    free(web);
}

void web_take(struct web *web, const json_t *samples)
{
    pthread_mutex_lock(&web->history_lock);
    history_take(&web->history, samples, clock_steady_ms());
    pthread_mutex_unlock(&web->history_lock);
}

bool web_begin_query(struct web *web, struct error *err)
{
    if (++web->queries <= MAX_QUERIES)
        return true;
    web_end_query(web);
    error_set(err, ERROR_BLOCKING, "the status page is already running %d queries", MAX_QUERIES);
    error_hint(err, "Stop a query or a tail in another tab, or use \"runnel query\".");
    return false;
}

void web_end_query(struct web *web)
{
    web->queries--;
}

/* The token */

/* Sets `token` to NULL if there is none. It is read for each request and each piece of an answer, so removing
 * the file revokes it. */
static bool load_token(const struct web *web, char **token, struct error *err)
{
    json_t *file = NULL;
    bool ok = state_load(web->state, FOLDER_ADMIN, &file, err);
    const char *text = text_field(file, "token");
    *token = strlen(text) == TOKEN_LENGTH ? memory_string(text) : NULL;
    json_decref(file);
    if (!ok)
        error_hint(err, "Remove %s from the state folder, and a new token is made.", FOLDER_ADMIN);
    return ok;
}

static char *make_token(const struct web *web, struct error *err)
{
    char *token =
        memory_format("%016" PRIx64 "%016" PRIx64 "%016" PRIx64, random_id(), random_id(), random_id());
    json_t *file = json_pack("{ss}", "token", token);
    bool ok = state_save(web->state, FOLDER_ADMIN, file, err);
    json_decref(file);
    if (ok)
        return token;
    free(token);
    return NULL;
}

char *web_token(struct web *web, struct error *err)
{
    char *token = NULL;
    pthread_mutex_lock(&web->token_lock);
    if (load_token(web, &token, err) && token == NULL)
        token = make_token(web, err);
    pthread_mutex_unlock(&web->token_lock);
    return token;
}

static bool is_admin(void *context, const struct page_request *request)
{
    const struct web *web = context;
    struct error ignored; /* `status --web` reports it */
    char *token = NULL;
    bool is = load_token(web, &token, &ignored) && token != NULL && page_request_has_token(request, token);
    free(token);
    return is;
}

/* Routes */

/* Takes over the value. */
static void answer(struct page *page, const char *key, json_t *value)
{
    json_t *line = json_pack("{so}", key, value);
    buffer_add_json(&page->body, line);
    buffer_add_byte(&page->body, '\n');
    json_decref(line);
}

static void refuse(struct page *page, unsigned status, const struct error *err)
{
    page->status = status;
    answer(page, "error", error_to_json(err));
}

/* Takes over the request. */
static void ask_agent(const struct web *web, json_t *request, struct page *page)
{
    struct channel channel;
    struct error err;
    if (!channel_connect(&channel, web->state, &err)) {
        json_decref(request);
        refuse(page, 503, &err);
        return;
    }
    if (!channel_send(&channel, request, NULL))
        log_debug("the agent did not take the page's whole request");
    page->source = channel.fd;
    page->still_admits = is_admin;
}

static void show_status(struct web *web, const struct page_request *request, struct page *page)
{
    (void)request;
    ask_agent(web, json_pack("{ss}", "command", "status"), page);
}

static void show_history(struct web *web, const struct page_request *request, struct page *page)
{
    (void)request;
    pthread_mutex_lock(&web->history_lock);
    json_t *points = history_to_json(&web->history, clock_steady_ms());
    pthread_mutex_unlock(&web->history_lock);
    answer(page, "result", json_pack("{so so}", "now", clock_to_json(clock_wall_us()), "points", points));
}

/* The request is built anew, so that a browser can choose neither the command nor its limits. */
static void run_query(struct web *web, const struct page_request *request, struct page *page)
{
    json_t *fields = request->is_post ? json_loadb(request->body.data, request->body.size, 0, NULL) : NULL;
    if (json_is_string(json_object_get(fields, "sql"))) {
        ask_agent(web,
                  json_pack("{ss ss ss* sb sb}", "command", "page_query", "sql", text_field(fields, "sql"),
                            "on", json_string_value(json_object_get(fields, "on")), "explain",
                            flag_field(fields, "explain"), "follow", flag_field(fields, "follow")),
                  page);
    } else {
        struct error err;
        error_set(&err, ERROR_USAGE, "a query is a POST of a JSON object with the text under \"sql\"");
        refuse(page, 400, &err);
    }
    json_decref(fields);
}

static const struct endpoint {
    const char *path;
    void (*serve)(struct web *web, const struct page_request *request, struct page *page);
} endpoints[] = {{"/page/status", show_status}, {"/page/history", show_history}, {QUERY_PATH, run_query}};

static bool serve(void *context, const struct page_request *request, struct page *page)
{
    for (const struct endpoint *endpoint = endpoints; endpoint < endpoints + COUNT_OF(endpoints);
         endpoint++) {
        if (!text_equal(request->path, endpoint->path))
            continue;
        page->type = "application/x-ndjson";
        if (is_admin(context, request)) {
            endpoint->serve(context, request, page);
        } else {
            struct error err;
            error_set(&err, ERROR_USAGE, "this needs the agent's admin token");
            error_hint(&err, "Open the address that \"runnel status --web\" prints.");
            refuse(page, 401, &err);
        }
        return true;
    }
    return assets_serve(request->path, page);
}

static bool serve_with_others(void *context, const struct page_request *request, struct page *page)
{
    const struct web *web = context;
    return serve(context, request, page) || web->others.serve(web->others.context, request, page);
}

struct routes web_routes(struct web *web)
{
    return (struct routes){serve, web, QUERY_PATH};
}

struct routes web_routes_with_others(struct web *web)
{
    return (struct routes){serve_with_others, web, QUERY_PATH};
}
