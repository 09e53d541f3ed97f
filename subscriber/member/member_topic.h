/* What a topic's sender has recorded, as far as its readers need it. */
#ifndef RUNNEL_MEMBER_TOPIC_H
#define RUNNEL_MEMBER_TOPIC_H

#include "core/base/findings.h"
#include "core/base/stop.h"
#include "feed/kafka/address.h"
#include "subscriber/config.h"

struct topic_extent {
    int partitions; /* zero if there is no such topic */
    bool has_sender;
    int64_t complete_through_us;
    uint64_t positions[KAFKA_MAX_PARTITIONS]; /* where each partition ends */
};

MUST_USE bool member_ask_topic(const struct kafka_settings *settings, const struct stop *stop,
                               struct topic_extent *extent, struct error *err);
void member_check_topic(const struct subscription_config *config, const struct stop *stop,
                        struct findings *findings);

#endif
