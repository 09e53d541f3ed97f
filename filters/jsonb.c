#include "filters/jsonb.h"

#include <stdlib.h>

static struct bytes span(const char *start, const char *end)
{
    return (struct bytes){start, (size_t)(end - start)};
}

/* This and the next return NULL if what starts at `at` does not end. */
static const char *after_string(const char *at, const char *end)
{
    for (at++; at < end; at++) {
        if (*at == '"')
            return at + 1;
        if (*at == '\\' && ++at == end)
            break;
    }
    return NULL;
}

static const char *after_value(const char *at, const char *end)
{
    const char *start = at;
    size_t depth = 0;
    while (at != NULL && at < end) {
        bool closes = *at == '}' || *at == ']';
        if (depth == 0 && (closes || *at == ','))
            break;
        depth += *at == '{' || *at == '[';
        depth -= closes;
        at = *at == '"' ? after_string(at, end) : at + 1;
    }
    return depth == 0 && at != start ? at : NULL;
}

bool jsonb_is_value(struct bytes json)
{
    return json.size > 0 && after_value(json.data, json.data + json.size) == json.data + json.size;
}

/* Steps over ": " or ", ". */
static bool take_separator(const char **at, const char *end, char mark)
{
    if (*at == NULL || end - *at < 3 || (*at)[0] != mark || (*at)[1] != ' ')
        return false;
    *at += 2;
    return true;
}

enum lookup jsonb_field(struct bytes *json, struct bytes key)
{
    if (json->size < 2 || json->data[0] != '{')
        return jsonb_is_value(*json) ? LOOKUP_NULL : LOOKUP_MALFORMED;
    const char *end = json->data + json->size;
    const char *at = json->data + 1;
    while (*at == '"') {
        const char *name = at;
        at = after_string(at, end);
        if (!take_separator(&at, end, ':'))
            return LOOKUP_MALFORMED;
        const char *value = at;
        if ((at = after_value(at, end)) == NULL || at == end)
            return LOOKUP_MALFORMED;
        if (bytes_equal(span(name, value - 2), key)) {
            *json = span(value, at);
            return LOOKUP_FOUND;
        }
        if (!take_separator(&at, end, ','))
            break;
    }
    return *at == '}' ? LOOKUP_NULL : LOOKUP_MALFORMED;
}

/* Counts the elements up to number `index`, and narrows `array` to that one if it gets there. */
static enum lookup walk_elements(struct bytes *array, long index, long *count)
{
    const char *end = array->data + array->size;
    const char *at = array->data + 1;
    *count = 0;
    if (at < end && *at == ']')
        return LOOKUP_NULL;
    do {
        const char *value = at;
        if ((at = after_value(at, end)) == NULL || at == end)
            return LOOKUP_MALFORMED;
        if ((*count)++ == index) {
            *array = span(value, at);
            return LOOKUP_FOUND;
        }
    } while (take_separator(&at, end, ','));
    return *at == ']' ? LOOKUP_NULL : LOOKUP_MALFORMED;
}

enum lookup jsonb_element(struct bytes *json, long index)
{
    if (json->size == 0 || json->data[0] != '[') {
        if (!jsonb_is_value(*json))
            return LOOKUP_MALFORMED;
        /* PostgreSQL keeps a scalar as an array of one element, and -> shows it. */
        return json->data[0] != '{' && (index == 0 || index == -1) ? LOOKUP_FOUND : LOOKUP_NULL;
    }
    long count;
    enum lookup result = walk_elements(json, index, &count);
    return index < 0 && result == LOOKUP_NULL ? walk_elements(json, count + index, &count) : result;
}

/* jsonb escapes only the quote, the backslash and control characters. Zero for anything else. */
static char take_escape(const char **at, const char *end)
{
    static const char meanings[256] = {
        ['"'] = '"', ['\\'] = '\\', ['b'] = '\b', ['f'] = '\f', ['n'] = '\n', ['r'] = '\r', ['t'] = '\t'};
    if (end - *at >= 5 && memcmp(*at, "u00", 3) == 0) {
        long code = strtol((const char[]){(*at)[3], (*at)[4], '\0'}, NULL, 16);
        *at += 5;
        return (char)(code > 0 && code < 0x80 ? code : 0);
    }
    return (char)(*at < end ? meanings[(unsigned char)*(*at)++] : 0);
}

enum lookup jsonb_to_text(struct bytes *json, struct buffer *scratch)
{
    if (json->size < 2 || json->data[0] != '"')
        return bytes_equal(*json, bytes_of("null")) ? LOOKUP_NULL : LOOKUP_FOUND;
    const char *at = json->data + 1;
    const char *end = json->data + json->size - 1;
    *json = span(at, end);
    if (memchr(at, '\\', json->size) == NULL)
        return LOOKUP_FOUND;
    buffer_reset(scratch);
    while (at < end) {
        char byte = *at++;
        if (byte == '\\' && (byte = take_escape(&at, end)) == '\0')
            return LOOKUP_MALFORMED;
        buffer_add_byte(scratch, byte);
    }
    *json = buffer_bytes(scratch);
    return LOOKUP_FOUND;
}

/* A string, the fraction of a number without the zeros that end it, or else one byte. Empty at the end. */
static struct bytes take_token(const char **at, const char *end)
{
    while (*at < end) {
        const char *start = (*at)++;
        if (*start == '"') {
            const char *after = after_string(start, end);
            *at = after != NULL ? after : end;
        }
        if (*start != '.')
            return span(start, *at);
        const char *last = start;
        for (; *at < end && **at >= '0' && **at <= '9'; (*at)++)
            last = **at != '0' ? *at : last;
        if (last != start)
            return span(start, last + 1);
    }
    return span(end, end);
}

int jsonb_compare(struct bytes a, struct bytes b)
{
    const char *in_a = a.data;
    const char *in_b = b.data;
    for (;;) {
        struct bytes first = take_token(&in_a, a.data + a.size);
        struct bytes second = take_token(&in_b, b.data + b.size);
        if (first.size != second.size || first.size == 0)
            return (first.size > second.size) - (first.size < second.size);
        int order = memcmp(first.data, second.data, first.size);
        if (order != 0)
            return order;
    }
}
