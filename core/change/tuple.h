/* A row's values. Each is PostgreSQL's own text, NULL, or unchanged: a large value that an update left alone
 * and the source therefore did not send. */
#ifndef RUNNEL_TUPLE_H
#define RUNNEL_TUPLE_H

#include "core/base/buffer.h"

#define MAX_COLUMNS 1664

enum value_state {
    VALUE_NULL = 0,
    VALUE_UNCHANGED = 1,
    VALUE_TEXT = 2,
};

struct value {
    enum value_state state;
    struct bytes text;
};

/* A value is a varint, its state plus the length of its text, and then that text. */
static inline void tuple_add(struct buffer *out, const struct value *value)
{
    buffer_add_varint(out, value->state + value->text.size);
    buffer_add(out, value->text);
}

/* False unless the bytes are exactly `count` values. */
static inline MUST_USE bool tuple_decode(struct bytes tuple, struct value *values, size_t count)
{
    struct reader in = reader_of(tuple);
    for (size_t i = 0; i < count; i++) {
        uint64_t tag = reader_varint(&in);
        if (tag < VALUE_TEXT)
            values[i] = (struct value){(enum value_state)tag, {"", 0}};
        else
            values[i] = (struct value){VALUE_TEXT, reader_bytes(&in, (size_t)(tag - VALUE_TEXT))};
    }
    return !in.failed && in.left == 0;
}

static inline bool value_equal(const struct value *a, const struct value *b)
{
    return a->state == b->state && bytes_equal(a->text, b->text);
}

#endif
