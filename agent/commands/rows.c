#include "agent/commands/rows.h"

#include "core/base/memory.h"
#include "core/base/text.h"

#include <stdio.h>
#include <stdlib.h>

#define UNCHANGED "(unchanged)"
#define WIDEST_COLUMN 60

static bool is_of_kind(const struct rows_printer *printer, size_t column, const char *kind)
{
    return text_equal(text_field(json_array_get(printer->columns, column), "kind"), kind);
}

/* Not NaN or an infinity, nor a value of a former type. */
static bool is_number(const char *text)
{
    const char *digits = text + (text[0] == '-');
    char *end;
    (void)strtod(text, &end);
    return digits[0] >= '0' && digits[0] <= '9' && (digits[0] != '0' || strchr(".e", digits[1]) != NULL) &&
           *end == '\0' && end[-1] != '.' && digits[strspn(digits, "0123456789.e+-")] == '\0';
}

static void add_json_string(struct buffer *out, const json_t *text)
{
    char *encoded = json_dumps(text, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    buffer_add_text(out, encoded);
    free(encoded);
}

/* As it is, so that numbers keep their digits; but on one line. */
static bool add_json_document(struct buffer *out, const char *text)
{
    json_t *parsed = json_loads(text, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    for (const char *at = text; parsed != NULL && *at != '\0'; at++)
        buffer_add_byte(out, *at == '\n' || *at == '\r' ? ' ' : *at);
    json_decref(parsed);
    return parsed != NULL;
}

static void add_json_row(struct rows_printer *printer, const json_t *row)
{
    struct buffer *out = &printer->line;
    buffer_add_byte(out, '{');
    for (size_t i = 0; i < json_array_size(row); i++) {
        const json_t *value = json_array_get(row, i);
        const char *text = json_string_value(value);
        if (json_is_false(value))
            continue;
        buffer_add_text(out, out->size > 1 ? ", " : "");
        add_json_string(out, json_object_get(json_array_get(printer->columns, i), "name"));
        buffer_add_text(out, ": ");
        if (text != NULL && is_of_kind(printer, i, "number") && is_number(text))
            buffer_add_text(out, text);
        else if (text != NULL && is_of_kind(printer, i, "boolean") &&
                 (text_equal(text, "t") || text_equal(text, "f")))
            buffer_add_text(out, text[0] == 't' ? "true" : "false");
        else if (text == NULL || !is_of_kind(printer, i, "json") || !add_json_document(out, text))
            add_json_string(out, value);
    }
    buffer_add_byte(out, '}');
}

static bool starts_like_formula(const char *text)
{
    const char *start = text + strspn(text, " \t\r\n");
    return (start[0] != '\0' && strchr("=+-@", start[0]) != NULL) || text[0] == '\t' || text[0] == '\r';
}

/* A spreadsheet would run a formula, so that gets an apostrophe first. */
static void add_csv_field(struct buffer *out, const char *text, bool is_raw)
{
    if (is_number(text)) {
        buffer_add_text(out, text);
        return;
    }
    buffer_add_text(out, !is_raw && starts_like_formula(text) ? "\"'" : "\"");
    for (const char *at = text; *at != '\0'; at++)
        buffer_add(out, *at == '"' ? bytes_of("\"\"") : (struct bytes){at, 1});
    buffer_add_byte(out, '"');
}

/* Returns its width. */
static size_t add_cell(struct buffer *out, const json_t *value)
{
    size_t start = out->size, width = 0;
    buffer_add_printable(out, json_is_string(value) ? json_string_value(value)
                              : json_is_null(value) ? "(null)"
                                                    : UNCHANGED);
    for (size_t i = start; i < out->size; i++)
        width += ((unsigned char)out->data[i] & 0xC0) != 0x80;
    return width;
}

static void print_row(struct rows_printer *printer, const json_t *row)
{
    struct buffer *out = &printer->line;
    buffer_reset(out);
    if (printer->format == ROWS_JSON)
        add_json_row(printer, row);
    for (size_t i = 0, width = 0; printer->format != ROWS_JSON && i < json_array_size(row); i++) {
        const json_t *value = json_array_get(row, i);
        if (i > 0 && printer->format == ROWS_TABLE)
            buffer_format(out, "%*s", (int)(2 + GREATER(printer->widths[i - 1], width) - width), "");
        else if (i > 0)
            buffer_add_byte(out, ',');
        if (printer->format == ROWS_TABLE)
            width = add_cell(out, value);
        else if (json_is_false(value) && printer->is_raw)
            buffer_add_text(out, UNCHANGED); /* with no quotes, unlike any text */
        else if (!json_is_null(value))
            add_csv_field(out, json_is_string(value) ? json_string_value(value) : UNCHANGED, printer->is_raw);
    }
    puts(buffer_text(out));
}

static void measure(struct rows_printer *printer, const json_t *row)
{
    for (size_t i = 0; i < LESSER(json_array_size(row), json_array_size(printer->columns)); i++) {
        buffer_reset(&printer->line);
        size_t width = add_cell(&printer->line, json_array_get(row, i));
        printer->widths[i] = GREATER(printer->widths[i], LESSER(width, WIDEST_COLUMN));
    }
}

static void print_header(struct rows_printer *printer, const json_t *rows)
{
    json_t *names = json_array();
    printer->widths = memory_new((json_array_size(printer->columns) + 1) * sizeof *printer->widths);
    for (size_t i = 0; i < json_array_size(printer->columns); i++)
        json_array_append(names, json_object_get(json_array_get(printer->columns, i), "name"));
    measure(printer, names);
    for (size_t i = 0; printer->format == ROWS_TABLE && i < json_array_size(rows); i++)
        measure(printer, json_array_get(rows, i));
    if (printer->format != ROWS_JSON)
        print_row(printer, names);
    json_decref(names);
}

void rows_print(struct rows_printer *printer, const json_t *rows)
{
    if (printer->widths == NULL)
        print_header(printer, rows);
    for (size_t i = 0; i < json_array_size(rows); i++)
        print_row(printer, json_array_get(rows, i));
}

void rows_free(struct rows_printer *printer)
{
    json_decref(printer->columns);
    free(printer->widths);
    buffer_free(&printer->line);
}
