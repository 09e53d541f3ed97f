#include "agent/console/remote.h"

#include "core/base/clock.h"
#include "core/base/monitor.h"
#include "core/base/text.h"
#include "feed/remote.h"

#define LONGEST_TIMEOUT_MS 3600000
/* The publisher keeps the time too, and its verdict says more. */
#define VERDICT_PATIENCE_MS 1000

struct hearing {
    struct console_listener listener;
    bool has_plan;
    bool has_columns;
    size_t width;
};

static bool are_columns(const json_t *columns)
{
    bool are = json_is_array(columns);
    for (size_t i = 0; are && i < json_array_size(columns); i++)
        are = json_is_string(json_object_get(json_array_get(columns, i), "name")) &&
              json_is_string(json_object_get(json_array_get(columns, i), "kind"));
    return are;
}

static bool are_rows(const json_t *rows, size_t width)
{
    bool are = json_is_array(rows);
    for (size_t i = 0; are && i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        are = json_is_array(row) && json_array_size(row) == width;
        for (size_t n = 0; are && n < width; n++) {
            const json_t *value = json_array_get(row, n);
            are = json_is_string(value) || json_is_null(value) || json_is_false(value);
        }
    }
    return are;
}

static bool is_plan(const json_t *plan)
{
    const json_t *tables = json_object_get(plan, "tables");
    bool is = json_is_array(tables) && json_is_array(json_object_get(plan, "terms"));
    for (size_t i = 0; is && i < json_array_size(tables); i++)
        is = json_is_string(json_array_get(tables, i));
    return is;
}

static bool is_in_order(struct hearing *hearing, const json_t *part)
{
    const json_t *columns = json_object_get(part, "columns");
    if (json_object_size(part) != 1)
        return false;
    if (json_object_get(part, "note") != NULL)
        return json_is_string(json_object_get(part, "note"));
    if (json_object_get(part, "gap") != NULL)
        return json_is_string(json_object_get(json_object_get(part, "gap"), "message"));
    if (!hearing->has_plan)
        return hearing->has_plan = is_plan(json_object_get(part, "plan"));
    if (hearing->has_columns)
        return are_rows(json_object_get(part, "rows"), hearing->width);
    hearing->width = json_array_size(columns);
    return hearing->has_columns = are_columns(columns);
}

static bool hear(void *context, struct bytes data, struct error *err)
{
    struct hearing *hearing = context;
    json_t *part = json_loadb(data.data, data.size, 0, NULL);
    if (json_object_get(part, "refusal") != NULL) {
        error_from_json(json_object_get(part, "refusal"), ERROR_USAGE, err);
    } else if (!is_in_order(hearing, part)) {
        error_set(err, ERROR_RETRY, "the publisher's answer to the query is malformed");
        error_hint(err, "Use the same release of Runnel at both ends.");
    } else {
        error_set(err, ERROR_STOPPED, "the query was called off");
        return hearing->listener.take(hearing->listener.context, part, hearing->listener.stop);
    }
    json_decref(part);
    return false;
}

bool console_ask_publisher(struct feed *feed, const struct console_request *request,
                           struct console_listener listener, struct error *err)
{
    struct hearing hearing = {.listener = listener};
    struct buffer text = {0};
    json_t *question =
        json_pack("{ss sb sb sb sI sI}", "sql", request->sql, "explain", request->explains, "follow",
                  request->follows, "wide", request->is_wide, "max_cost", (json_int_t)request->max_cost,
                  "timeout_ms", (json_int_t)request->timeout_ms);
    buffer_add_json(&text, question);
    int64_t deadline_ms =
        request->follows ? NO_DEADLINE : clock_steady_ms() + request->timeout_ms + VERDICT_PATIENCE_MS;
    bool ok = remote_query(feed, buffer_text(&text), deadline_ms, (struct receiver){hear, &hearing},
                           listener.stop, err);
    json_decref(question);
    buffer_free(&text);
    return ok;
}

static bool tell(void *context, json_t *part, const struct stop *stop)
{
    (void)stop;
    const struct receiver *peer = context;
    struct buffer text = {0};
    struct error ignored;
    buffer_add_json(&text, part);
    bool ok = peer->take(peer->context, buffer_bytes(&text), &ignored);
    json_decref(part);
    buffer_free(&text);
    return ok;
}

bool console_answer_peer(struct console_scope scope, const char *question, struct receiver peer,
                         const struct stop *stop, struct error *err)
{
    json_t *fields = json_loads(question, 0, NULL);
    struct console_request request = {
        .sql = text_field(fields, "sql"),
        .explains = flag_field(fields, "explain"),
        .follows = flag_field(fields, "follow"),
        .is_wide = flag_field(fields, "wide"),
        .max_cost = LESSER(number_field(fields, "max_cost"), scope.journal_max_cost),
        .timeout_ms = LESSER(GREATER(number_field(fields, "timeout_ms"), 0), LONGEST_TIMEOUT_MS)};
    scope.is_for_peer = true;
    bool ok = console_run(&scope, &request, (struct console_listener){tell, &peer, stop}, err);
    /* The feed's own errors have no kind for a mistake of the asker's. */
    if (!ok && err->kind == ERROR_USAGE)
        ok = tell(&peer, json_pack("{so}", "refusal", error_to_json(err)), stop);
    json_decref(fields);
    return ok;
}
