/* runnel trace. */
#include "agent/commands/commands.h"
#include "agent/commands/output.h"
#include "agent/commands/question.h"
#include "agent/commands/rows.h"
#include "core/base/text.h"

#include <stdlib.h>

/* A table of the changes, with a column for each subscription first. */
static void print_changes(const json_t *story)
{
    const json_t *subscriptions = json_object_get(story, "subscriptions");
    struct rows_printer printer = {ROWS_TABLE, .columns = json_deep_copy(json_object_get(story, "columns"))};
    json_t *rows = json_deep_copy(json_object_get(story, "changes"));
    for (size_t n = json_array_size(subscriptions); n-- > 0;) {
        const json_t *fates = json_object_get(json_array_get(subscriptions, n), "fates");
        if (fates != NULL)
            json_array_insert_new(
                printer.columns, 0,
                json_pack("{ss}", "name", text_field(json_array_get(subscriptions, n), "name")));
        for (size_t i = 0; i < json_array_size(fates); i++)
            json_array_insert(json_array_get(rows, i), 0, json_array_get(fates, i));
    }
    if (json_array_size(rows) > 0)
        rows_print(&printer, rows);
    else
        output_line("The journal has no change of that row of %s.", text_field(story, "table"));
    json_decref(rows);
    rows_free(&printer);
}

static void print_story(const json_t *story)
{
    const json_t *subscriptions = json_object_get(story, "subscriptions");
    const json_t *notes = json_object_get(story, "notes");
    const char *source = text_field(story, "source");
    print_changes(story);
    output_blank_line();
    if (source[0] != '\0')
        output_line("The source %s.",
                    text_equal(source, "filtered out") ? "has it, and the filter leaves it out" : source);
    for (size_t i = 0; i < json_array_size(subscriptions); i++) {
        const json_t *each = json_array_get(subscriptions, i);
        const char *fate = text_field(each, "fate");
        if (json_is_object(json_object_get(each, "error")))
            output_error("", text_field(each, "name"), json_object_get(each, "error"));
        else if (json_object_get(each, "has_row") == NULL)
            output_line("%s: %s%sit is in another agent, where a trace says more.", text_field(each, "name"),
                        fate, fate[0] != '\0' ? "; " : "");
        else
            output_line("%s: %s%sthe target %s it.", text_field(each, "name"), fate,
                        fate[0] != '\0' ? "; " : "", flag_field(each, "has_row") ? "has" : "lacks");
    }
    for (size_t i = 0; i < json_array_size(notes); i++)
        output_line("%s", json_string_value(json_array_get(notes, i)));
    const json_t *gaps = json_object_get(story, "gaps");
    for (size_t i = 0; i < json_array_size(gaps); i++)
        output_line("The story is not complete: %s.", text_field(json_array_get(gaps, i), "message"));
}

struct audience {
    bool wants_json;
    bool has_gaps;
};

static bool take(void *context, json_t *story, const struct stop *stop)
{
    (void)stop;
    struct audience *audience = context;
    audience->has_gaps = json_array_size(json_object_get(story, "gaps")) > 0;
    if (audience->wants_json)
        output_json(story, false);
    else
        print_story(story);
    json_decref(story);
    return true;
}

static bool read_key(const json_t *words, json_t *key, struct error *err)
{
    bool ok = json_array_size(words) > 0;
    for (size_t i = 0; ok && i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        char *column = strndup(word, strcspn(word, "="));
        ok = column != NULL && column[0] != '\0' && word[strlen(column)] == '=' &&
             json_object_get(key, column) == NULL &&
             json_object_set_new(key, column, json_string(word + strlen(column) + 1)) == 0;
        free(column);
    }
    error_set(err, ERROR_USAGE, "the row needs one COLUMN=VALUE for each column of its key, as in id=4471");
    return ok;
}

enum exit_status command_trace(const struct arguments *arguments)
{
    struct audience audience = {.wants_json = arguments->flags[FLAG_JSON] != NULL};
    struct error err;
    json_t *request = json_pack("{ss ss so s{}}", "command", "query", "on", arguments->operands[0], "table",
                                text_to_json(arguments->operands[1]), "key");
    bool ok = read_key(arguments->rest, json_object_get(request, "key"), &err) &&
              question_ask(arguments, request, (struct console_listener){take, &audience, NULL}, &err);
    json_decref(request);
    return !ok ? command_fail(&err) : audience.has_gaps ? EXIT_ANSWER_NO : EXIT_DONE;
}
