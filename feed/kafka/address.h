/* How Kafka is named and set up in a configuration. Nothing here connects. */
#ifndef RUNNEL_KAFKA_ADDRESS_H
#define RUNNEL_KAFKA_ADDRESS_H

#include "core/base/error.h"
#include "core/base/properties.h"

#define KAFKA_SCHEME "kafka://"
#define KAFKA_TOPIC_SIZE 250
#define KAFKA_MAX_FLEET_TOPIC 128
#define KAFKA_MAX_PARTITIONS 64
#define KAFKA_MAX_REPLICAS 16
#define KAFKA_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

/* kafka://BROKER[,BROKER...]/TOPIC. It holds no secret, so it may be shown. */
struct kafka_address {
    char brokers[1024];
    char topic[201]; /* leaves room for the names that are made from it */
};

/* The texts must outlive every client made from this. */
struct kafka_settings {
    const char *url;
    const struct properties *properties;
    int64_t stall_timeout_ms;
    int replicas;              /* of a topic that is created; zero for one on each broker, up to three */
    const char *origin_header; /* that each message gets, or NULL */
    const char *origin;
};

bool kafka_is_url(const char *url);
/* Points into a URL that has passed kafka_parse_url(). */
const char *kafka_url_topic(const char *url);

/* Both fail with ERROR_USAGE, and repeat nothing that may be a secret. */
MUST_USE bool kafka_parse_url(const char *url, struct kafka_address *address, struct error *err);
/* Refuses what librdkafka would, and what the guarantees rest on. */
MUST_USE bool kafka_check_property(const char *key, const char *value, struct error *err);

#endif
