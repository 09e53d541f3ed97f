#include "subscriber/sinks/kafka/debezium/past_event.h"

#include "subscriber/sinks/kafka/debezium/values.h"

#define TIME_DIGITS 18

/* Up to the next comma, colon or closing bracket that is not inside it. */
static struct bytes take_value(struct reader *in)
{
    size_t size = 0, depth = 0;
    for (bool is_quoted = false; size < in->left; size++) {
        char sign = in->at[size];
        if (sign == '"')
            is_quoted = !is_quoted;
        else if (is_quoted)
            size += sign == '\\';
        else if (sign == '{' || sign == '[')
            depth++;
        else if (depth == 0 && (sign == ',' || sign == ':' || sign == '}' || sign == ']'))
            break;
        else if (sign == '}' || sign == ']')
            depth--;
    }
    return reader_bytes(in, size);
}

bool past_next_member(struct reader *object, struct member *member)
{
    if (!take_text(object, "{") && !take_text(object, ","))
        return false;
    member->name = take_value(object);
    if (!take_text(object, ":"))
        return false;
    member->value = take_value(object);
    return member->value.size > 0;
}

struct bytes past_member(struct bytes object, struct bytes name)
{
    struct member member;
    for (struct reader in = reader_of(object); past_next_member(&in, &member);)
        if (bytes_equal(member.name, name))
            return member.value;
    return bytes_of("");
}

struct bytes past_payload(struct bytes message)
{
    struct reader in = reader_of(message);
    return take_text(&in, "{\"schema\":{\"type\":\"struct\"") ? past_member(message, bytes_of("\"payload\""))
                                                              : message;
}

static struct bytes object_or_nothing(struct bytes value)
{
    return value.data[0] == '{' ? value : bytes_of("");
}

static uint64_t number_of(struct bytes value)
{
    struct reader in = reader_of(value);
    return (uint64_t)take_number(&in, TIME_DIGITS);
}

static bool is_named(const struct member *member, const char *name)
{
    return bytes_equal(member->name, bytes_of(name));
}

static void read_source(struct past_event *event, struct bytes source)
{
    struct member member;
    for (struct reader in = reader_of(source); past_next_member(&in, &member);) {
        if (is_named(&member, "\"name\""))
            event->prefix = member.value;
        else if (is_named(&member, "\"schema\""))
            event->schema = member.value;
        else if (is_named(&member, "\"table\""))
            event->table = member.value;
        else if (is_named(&member, "\"lsn\""))
            event->lsn = member.value;
    }
}

struct past_event past_event_read(struct bytes value)
{
    const struct bytes none = {"", 0};
    struct past_event event = {0, none, none, 0, none, none, none, none};
    struct member member;
    for (struct reader in = reader_of(past_payload(value)); past_next_member(&in, &member);) {
        if (is_named(&member, "\"before\""))
            event.before = object_or_nothing(member.value);
        else if (is_named(&member, "\"after\""))
            event.after = object_or_nothing(member.value);
        else if (is_named(&member, "\"source\""))
            read_source(&event, member.value);
        else if (is_named(&member, "\"op\"") && member.value.size == strlen("\"c\""))
            event.operation = member.value.data[1];
        else if (is_named(&member, "\"ts_ms\"") && event.time_us == 0) /* all that Debezium had before 2.6 */
            event.time_us = number_of(member.value) * 1000;
        else if (is_named(&member, "\"ts_us\""))
            event.time_us = number_of(member.value);
    }
    return event;
}
