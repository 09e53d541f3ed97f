/* runnel query. */
#include "agent/commands/commands.h"
#include "agent/commands/output.h"
#include "agent/commands/question.h"
#include "agent/commands/rows.h"
#include "agent/config/value.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/text.h"

#include <stdio.h>

struct audience {
    const struct arguments *arguments;
    struct rows_printer printer;
    bool has_gaps;
    bool has_unchanged;
};

static void print_plan(const json_t *plan)
{
    const json_t *tables = json_object_get(plan, "tables");
    const json_t *terms = json_object_get(plan, "terms");
    const char *reason = text_field(plan, "reason");
    output_line("backend   %s%s%s", text_field(plan, "backend"), reason[0] != '\0' ? ", because " : "",
                reason);
    for (size_t i = 0; i < json_array_size(tables); i++)
        output_line("table     %s", json_string_value(json_array_get(tables, i)));
    for (size_t i = 0; i < json_array_size(terms); i++)
        output_line("%-8s  %s", text_field(json_array_get(terms, i), "kind"),
                    text_field(json_array_get(terms, i), "sql"));
    output_line("reads     %s", text_field(plan, "reads"));
    output_line("cost      %s%lld rows; the ceiling is %lld",
                flag_field(plan, "may_end_early") ? "at most " : "", output_number(plan, "cost"),
                output_number(plan, "max_cost"));
}

static bool refuses_gaps(const struct audience *audience)
{
    const char *const *flags = audience->arguments->flags;
    return audience->has_gaps && flags[FLAG_ALLOW_GAPS] == NULL && flags[FLAG_EXPLAIN] == NULL;
}

/* A follower has no end at which its exit status could tell. */
static bool must_stop(const struct audience *audience)
{
    return refuses_gaps(audience) && audience->arguments->flags[FLAG_FOLLOW] != NULL;
}

static void warn_of_gap(struct audience *audience, const struct error *gap)
{
    (void)fflush(stdout);
    log_failure(LOG_LEVEL_WARNING, gap);
    audience->has_gaps = true;
}

static bool lacks_value(const json_t *row)
{
    for (size_t i = 0; i < json_array_size(row); i++)
        if (json_is_false(json_array_get(row, i)))
            return true;
    return false;
}

/* A program that reads CSV would store the word that stands for a missing value. */
static void check_raw_rows(struct audience *audience, json_t *rows)
{
    size_t whole = 0;
    while (whole < json_array_size(rows) && !lacks_value(json_array_get(rows, whole)))
        whole++;
    if (whole == json_array_size(rows) || audience->has_unchanged)
        return;
    struct error gap;
    error_set(&gap, ERROR_GAP, "the journal lacks a value, such as a large one that an update left alone");
    error_hint(&gap, "Leave that column out, or use --format json, which leaves out just the value.");
    warn_of_gap(audience, &gap);
    audience->has_unchanged = true;
    while (must_stop(audience) && json_array_size(rows) > whole)
        json_array_remove(rows, json_array_size(rows) - 1);
}

static bool take(void *context, json_t *part, const struct stop *stop)
{
    (void)stop;
    struct audience *audience = context;
    struct rows_printer *printer = &audience->printer;
    const json_t *plan =
        audience->arguments->flags[FLAG_EXPLAIN] != NULL ? json_object_get(part, "plan") : NULL;
    json_t *rows = json_object_get(part, "rows");
    if (plan != NULL && printer->format == ROWS_JSON)
        output_json(plan, true);
    else if (plan != NULL)
        print_plan(plan);
    if (json_object_get(part, "columns") != NULL)
        printer->columns = json_incref(json_object_get(part, "columns"));
    if (json_object_get(part, "columns") != NULL && audience->arguments->flags[FLAG_FOLLOW] != NULL)
        log_info("following the journal");
    if (printer->is_raw)
        check_raw_rows(audience, rows);
    if (json_array_size(rows) > 0 || (rows != NULL && audience->arguments->flags[FLAG_FOLLOW] == NULL))
        rows_print(printer, rows);
    if (json_object_get(part, "note") != NULL)
        log_info("%s", text_field(part, "note"));
    if (json_object_get(part, "gap") != NULL) {
        struct error gap;
        error_from_json(json_object_get(part, "gap"), ERROR_GAP, &gap);
        warn_of_gap(audience, &gap);
    }
    json_decref(part);
    return fflush(stdout) == 0 && !ferror(stdout) && !must_stop(audience);
}

static bool read_format(const char *text, enum rows_format *format, struct error *err)
{
    static const char *const names[] = {[ROWS_TABLE] = "table", [ROWS_JSON] = "json", [ROWS_CSV] = "csv"};
    for (*format = ROWS_TABLE; *format <= ROWS_CSV; ++*format)
        if (text == NULL || text_equal(text, names[*format]))
            return true;
    error_set(err, ERROR_USAGE, "--format takes table, json or csv");
    return false;
}

static json_t *new_request(const struct arguments *arguments, struct error *err)
{
    const char *const *flags = arguments->flags;
    int64_t max_cost = -1, timeout_ms;
    if (!command_timeout(arguments, &timeout_ms, err))
        return NULL;
    if (flags[FLAG_MAX_COST] != NULL && !value_count(flags[FLAG_MAX_COST], &max_cost, err))
        error_context(err, "--max-cost");
    else if (timeout_ms == 0)
        error_set(err, ERROR_USAGE, "--timeout must be longer than zero");
    else if (flags[FLAG_RAW] != NULL && !text_same(flags[FLAG_FORMAT], "csv"))
        error_set(err, ERROR_USAGE, "--raw needs --format csv");
    else if (!text_is_utf8(arguments->operands[0]))
        error_set(err, ERROR_USAGE, "the query is not valid UTF-8");
    else if (flags[FLAG_ON] == NULL || value_task_reference(flags[FLAG_ON], err))
        return json_pack("{ss ss ss* sb sb sb sI sI}", "command", "query", "sql", arguments->operands[0],
                         "on", flags[FLAG_ON], "explain", flags[FLAG_EXPLAIN] != NULL, "follow",
                         flags[FLAG_FOLLOW] != NULL, "reads_all", test_size("RUNNEL_READS_ALL", 0) != 0,
                         "max_cost", (json_int_t)max_cost, "timeout_ms", (json_int_t)timeout_ms);
    return NULL;
}

enum exit_status command_query(const struct arguments *arguments)
{
    struct audience audience = {.arguments = arguments, .printer.is_raw = arguments->flags[FLAG_RAW] != NULL};
    struct error err;
    json_t *request = read_format(arguments->flags[FLAG_FORMAT], &audience.printer.format, &err)
                          ? new_request(arguments, &err)
                          : NULL;
    bool ok = request != NULL &&
              question_ask(arguments, request, (struct console_listener){take, &audience, NULL}, &err);
    json_decref(request);
    rows_free(&audience.printer);
    if (!ok)
        return command_fail(&err);
    if (!refuses_gaps(&audience))
        return EXIT_DONE;
    error_set(&err, ERROR_GAP, "the answer is not complete");
    error_hint(&err, "The warnings above say why. To take it as it is, add --allow-gaps.");
    log_failure(LOG_LEVEL_ERROR, &err);
    return EXIT_ANSWER_NO;
}
