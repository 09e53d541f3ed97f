/* Writes and sends the events of rows. One that cannot be written, or is too large, blocks until a person has
 * it skipped. */
#ifndef RUNNEL_DEBEZIUM_EVENTS_H
#define RUNNEL_DEBEZIUM_EVENTS_H

#include "core/change/tuple.h"
#include "subscriber/sinks/kafka/debezium/metadata.h"

/* Zeroed but for the first two. */
struct events {
    struct post *post;
    struct metadata *metadata;
    struct commit transaction; /* under a snapshot, only its time is set */
    uint64_t previous_lsn;     /* where the last commit ends; or zero */
    struct buffer old_key, new_key, header;
    struct scratch scratch;

    /* The parts of "source" that a transaction's events share; empty until its first. */
    struct buffer source_start, source_middle, source_times;
};

/* What a delete takes from a past event, since the source no longer has the row. */
struct removal {
    struct bytes key; /* whole; empty for none */
    struct bytes value_start;
    struct bytes before;
    int partition;
};

/* Each row has a value for each column of the blueprint's shape. */
struct event {
    struct blueprint *blueprint;
    const char *database;
    char operation;             /* r, c, u, d or t */
    const struct value *before; /* either may be NULL */
    const struct value *after;
    uint64_t lsn;
    const char *read_events;       /* where a copied row stands; else NULL */
    const struct removal *removal; /* in place of `before`; or NULL */
};

void events_free(struct events *events);
void events_begin(struct events *events, const struct commit *transaction);
/* The JSON of the row, or of its key, as an event would have it. A value without a form leaves it malformed.
 */
void events_write(struct buffer *out, struct events *events, const struct blueprint *blueprint,
                  const struct value *row, bool only_key);
/* With its tombstone. An update that changes the key is a delete and a create. */
MUST_USE bool events_send(struct events *events, const struct event *event, struct error *err);

#endif
