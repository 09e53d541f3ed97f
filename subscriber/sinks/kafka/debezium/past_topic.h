/* What a table's topic holds, which is what its consumers have been told. Events of another table or prefix,
 * and messages that are no events, are passed over. */
#ifndef RUNNEL_DEBEZIUM_PAST_TOPIC_H
#define RUNNEL_DEBEZIUM_PAST_TOPIC_H

#include "subscriber/sinks/kafka/debezium/difference.h"
#include "subscriber/sinks/kafka/debezium/events.h"
#include "subscriber/sinks/kafka/debezium/row_match.h"

struct past_topic {
    struct events *events;
    struct blueprint *blueprint;
    struct row_match *match;
    bool is_by_row; /* the table has no unique key, so a key of its events names no row */
    int partitions;
    struct difference *difference;
    struct mending *mending;
};

/* Adds every committed event to the difference. `*lacks_old_rows` is set if one that counts by its row does
 * not say what it replaced. */
MUST_USE bool past_topic_read(const struct past_topic *topic, bool *lacks_old_rows, struct error *err);
/* Sends a delete for each that the difference has found gone: with its key's bytes, to its partition. */
MUST_USE bool past_topic_delete_gone(const struct past_topic *topic, struct error *err);

/* Of a key's JSON without its schema, which may change while the key stays the same. */
uint64_t past_topic_hash_key(struct bytes payload);

#endif
