/* A sender's records: JSON objects by key, in a compacted topic beside the one that it writes. They commit in
 * the same transactions as its messages. docs/formats.md has the layout. */
#ifndef RUNNEL_KAFKA_STATE_TOPIC_H
#define RUNNEL_KAFKA_STATE_TOPIC_H

#include "feed/kafka/producer.h"

/* A record has the lowest that reads it rightly, which is 1 unless it is a marker with "positions". */
#define STATE_TOPIC_VERSION 2
#define STATE_TOPIC_MARKER "marker" /* the key of the record that every commit writes */

struct state_topic_name {
    char text[KAFKA_TOPIC_SIZE];
};

struct state_topic_name state_topic_name(const struct kafka_settings *settings);

/* An object with the last record of each key; empty if there is no such topic. Refuses a later version. */
json_t *state_topic_read(const struct kafka_settings *settings, const struct stop *stop, struct error *err);

struct outlet *state_topic_outlet(struct producer *producer, const struct kafka_settings *settings,
                                  struct error *err);
/* Takes over the record. NULL removes the key. */
MUST_USE bool state_topic_write(struct producer *producer, const struct outlet *outlet, const char *key,
                                json_t *record, struct error *err);

#endif
