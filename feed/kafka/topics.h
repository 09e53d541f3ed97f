/* Creating, describing and deleting topics. */
#ifndef RUNNEL_KAFKA_TOPICS_H
#define RUNNEL_KAFKA_TOPICS_H

#include "feed/kafka/client.h"

/* For a topic that is missing. The rest is as the brokers have it by default. */
struct topic_plan {
    int partitions; /* zero for the brokers' default */
    bool is_compacted;
};

struct topic_facts {
    int partitions;
    size_t max_message_bytes;
    bool is_compacted, is_expired; /* both false if the brokers will not say */
};

/* All zero for a topic that is missing. */
struct topic_offsets {
    int partitions;
    int64_t expired, end; /* the sums of its partitions' first offsets, and of their ends */
    bool is_compacted;
};

/* Sets `partitions` to zero if it is missing. */
MUST_USE bool topic_describe(struct kafka *kafka, const char *topic, struct topic_facts *facts,
                             struct error *err);
MUST_USE bool topic_measure(struct kafka *kafka, const char *topic, struct topic_offsets *offsets,
                            struct error *err);
MUST_USE bool topic_ensure(struct kafka *kafka, const char *topic, const struct topic_plan *plan,
                           struct topic_facts *facts, struct error *err);
MUST_USE bool topic_delete(struct kafka *kafka, const char *topic, struct error *err);

#endif
