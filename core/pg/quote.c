#include "core/pg/quote.h"

static const char *enclose(struct arena *arena, const char *text, char mark)
{
    char *quoted = arena_take(arena, 2 * strlen(text) + 3);
    char *out = quoted;
    *out++ = mark;
    for (; *text != '\0'; text++) {
        if (*text == mark)
            *out++ = mark;
        *out++ = *text;
    }
    *out++ = mark;
    *out = '\0';
    return quoted;
}

const char *quote_name(struct arena *arena, const char *name)
{
    return enclose(arena, name, '"');
}

const char *quote_qualified(struct arena *arena, const char *schema, const char *name)
{
    return arena_format(arena, "%s.%s", quote_name(arena, schema), quote_name(arena, name));
}

const char *quote_literal(struct arena *arena, const char *text)
{
    return enclose(arena, text, '\'');
}

void quote_copy_field(struct buffer *out, struct bytes text)
{
    static const char escapes[256] = {['\\'] = '\\', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'};
    char *start = buffer_room(out, 2 * text.size);
    char *at = start;
    for (size_t i = 0; i < text.size; i++) {
        char escape = escapes[(unsigned char)text.data[i]];
        if (escape != 0) {
            *at++ = '\\';
            *at++ = escape;
        } else {
            *at++ = text.data[i];
        }
    }
    out->size += (size_t)(at - start);
}

bool unquote_copy_field(struct buffer *out, struct bytes row, size_t index)
{
    static const char meanings[256] = {
        ['b'] = '\b', ['f'] = '\f', ['n'] = '\n', ['r'] = '\r', ['t'] = '\t', ['v'] = '\v'};
    size_t at = 0;
    for (; index > 0 && at < row.size; at++)
        index -= row.data[at] == '\t';
    if (index > 0)
        return false;
    for (; at < row.size && row.data[at] != '\t' && row.data[at] != '\n'; at++) {
        unsigned char next = (unsigned char)row.data[at];
        if (next == '\\' && at + 1 < row.size) {
            next = (unsigned char)row.data[++at];
            if (next == 'N')
                return false;
            next = meanings[next] != 0 ? (unsigned char)meanings[next] : next;
        }
        buffer_add_byte(out, next);
    }
    return true;
}
