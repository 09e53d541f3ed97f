/* A librdkafka handle, and what it last said was wrong. It belongs to one thread at a time. Every wait ends
 * on the stop request, or when the brokers have been out of reach for the stall timeout. */
#ifndef RUNNEL_KAFKA_CLIENT_H
#define RUNNEL_KAFKA_CLIENT_H

#include "core/base/stop.h"
#include "feed/kafka/address.h"

#include <librdkafka/rdkafka.h>
#include <pthread.h>

#define KAFKA_STEP_MS 100

struct kafka {
    rd_kafka_t *handle;
    struct kafka_settings settings;
    struct kafka_address address;
    const struct stop *stop; /* the owner may change it between calls */
    void *owner;             /* for its callbacks, which get the client as their opaque */

    pthread_mutex_t lock;
    char reason[512];
    rd_kafka_resp_err_t trouble; /* the last that the error callback heard of */
};

struct kafka_role {
    rd_kafka_type_t type;
    const char *const *defaults; /* keys and values in turn, and NULL. The user's properties win. */
    void (*configure)(rd_kafka_conf_t *conf); /* may be NULL */
    void *owner;
};

/* It has reached a broker. A NULL role is for questions alone. */
struct kafka *kafka_open(const struct kafka_settings *settings, const struct kafka_role *role,
                         const struct stop *stop, struct error *err);
void kafka_close(struct kafka *kafka);

/* How many partitions the topic has; zero if there is no such topic. */
MUST_USE bool kafka_count_partitions(struct kafka *kafka, const char *topic, int *count, struct error *err);
/* Those that are up. */
MUST_USE bool kafka_count_brokers(struct kafka *kafka, int *count, struct error *err);
/* Fails unless a broker answers. */
MUST_USE bool kafka_probe(struct kafka *kafka, struct error *err);

/* "cannot WHAT: reason". The code picks the kind and the hint. Returns false. */
bool kafka_error(struct kafka *kafka, rd_kafka_resp_err_t code, const char *what, const char *topic,
                 struct error *err);

#endif
