#include "agent/commands/output.h"

#include "core/base/buffer.h"
#include "core/base/text.h"

#include <stdio.h>

#define WIDEST_NAME 50

void output_line(const char *format, ...)
{
    struct buffer text = {0};
    struct buffer line = {0};
    va_list values;
    va_start(values, format);
    buffer_vformat(&text, format, values);
    va_end(values);
    buffer_add_printable(&line, buffer_text(&text));
    puts(buffer_text(&line));
    buffer_free(&line);
    buffer_free(&text);
}

void output_blank_line(void)
{
    putchar('\n');
}

void output_json(const json_t *value, bool on_one_line)
{
    size_t layout = on_one_line ? 0 : JSON_INDENT(2);
    json_dumpf(value, stdout, layout | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    putchar('\n');
}

void output_error(const char *margin, const char *heading, const json_t *error)
{
    static const char *const keys[] = {"detail", "table", "key", "sqlstate", "fix"};
    output_line("%s%s: %s", margin, heading, text_field(error, "message"));
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (text_field(error, keys[i])[0] != '\0')
            output_line("%s  %s: %s", margin, keys[i], text_field(error, keys[i]));
}

static void output_errors(const json_t *errors, const char *heading)
{
    for (size_t i = 0; i < json_array_size(errors); i++) {
        output_error("", heading, json_array_get(errors, i));
        output_blank_line();
    }
}

void output_findings(const json_t *result)
{
    output_errors(json_object_get(result, "warnings"), "warning");
    output_errors(json_object_get(result, "problems"), "problem");
}

long long output_number(const json_t *object, const char *key)
{
    return number_field(object, key);
}

int output_name_width(const json_t *objects)
{
    size_t width = 0;
    for (size_t i = 0; i < json_array_size(objects); i++)
        width = GREATER(width, strlen(text_field(json_array_get(objects, i), "name")));
    return (int)LESSER(width, WIDEST_NAME);
}
