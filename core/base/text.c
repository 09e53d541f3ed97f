#include "core/base/text.h"

#include "core/base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void drop_partial_character(char *text, size_t length)
{
    size_t start = length;
    while (start > 0 && ((unsigned char)text[start - 1] & 0xC0) == 0x80)
        start--;
    if (start == 0 || (unsigned char)text[start - 1] < 0xC0)
        return;
    unsigned char lead = (unsigned char)text[--start];
    size_t needed = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
    if (length - start < needed)
        text[start] = '\0';
}

void text_copy(char *into, size_t size, const char *text)
{
    size_t length = strnlen(text, size - 1);
    memmove(into, text, length);
    into[length] = '\0';
    drop_partial_character(into, length);
}

void text_format(char *into, size_t size, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    int length = vsnprintf(into, size, format, values);
    va_end(values);
    if (length >= 0 && (size_t)length >= size)
        drop_partial_character(into, size - 1);
}

bool text_equal(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

bool text_same(const char *a, const char *b)
{
    return a == NULL || b == NULL ? a == b : text_equal(a, b);
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_is_utf8(const char *text)
{
    json_t *string = json_string(text);
    bool is_valid = string != NULL;
    json_decref(string);
    return is_valid;
}

json_t *text_to_json(const char *text)
{
    json_t *string = json_string(text);
    if (string != NULL)
        return string;
    char *ascii = memory_string(text);
    for (char *at = ascii; *at != '\0'; at++)
        if ((unsigned char)*at >= 0x80)
            *at = '?';
    string = json_string(ascii);
    free(ascii);
    return string;
}

const char *text_field(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text != NULL ? text : "";
}

int64_t number_field(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

bool flag_field(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

struct short_text text_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1024;
    struct short_text out;
    text_format(out.text, sizeof out.text, "%.*f %s", unit == 0 ? 0 : 1, amount, units[unit]);
    return out;
}

const char *text_plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

struct short_text text_number(int64_t number)
{
    struct short_text digits;
    text_format(digits.text, sizeof digits.text, "%lld", (long long)number);
    return digits;
}
