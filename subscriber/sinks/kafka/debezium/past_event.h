/* Reads an event back from a topic. It only finds where the JSON's members begin and end: a parser would
 * change the digits of numbers, and take several times as long over the schema that each event repeats. Any
 * bytes are safe to give it, and what it returns borrows from them. */
#ifndef RUNNEL_DEBEZIUM_PAST_EVENT_H
#define RUNNEL_DEBEZIUM_PAST_EVENT_H

#include "core/base/bytes.h"

struct member {
    struct bytes name; /* with its quotes and escapes */
    struct bytes value;
};

/* Start with the reader of a whole object. False after its last member. */
bool past_next_member(struct reader *object, struct member *member);
/* Empty if there is none. `name` has its quotes. */
struct bytes past_member(struct bytes object, struct bytes name);
/* Of a key or a value, with or without its schema. */
struct bytes past_payload(struct bytes message);

struct past_event {
    char operation;                          /* zero if the bytes are no event */
    struct bytes before, after;              /* objects, or empty */
    uint64_t time_us;                        /* when it was written */
    struct bytes prefix, schema, table, lsn; /* the JSON in its source */
};

struct past_event past_event_read(struct bytes value);

#endif
