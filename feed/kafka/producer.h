/* Writes to Kafka in transactions, with a bounded amount under way. One thread at a time may use it. Opening
 * it fences every earlier producer of the same URL's topic and number, and takes back what that left
 * uncommitted. After a failure it is of no further use. */
#ifndef RUNNEL_KAFKA_PRODUCER_H
#define RUNNEL_KAFKA_PRODUCER_H

#include "core/base/bytes.h"
#include "feed/kafka/topics.h"

#include <uthash.h>

#define PARTITION_BY_KEY (-1) /* as Java's producer would choose */

struct producer;

/* A topic that it writes to. It lasts as long as the producer. */
struct outlet {
    char name[KAFKA_TOPIC_SIZE];
    struct topic_facts facts;
    rd_kafka_topic_t *topic;
    UT_hash_handle hh;
};

struct message_header {
    const char *name;
    struct bytes value;
};

/* A key or value whose data is NULL is Kafka's null. All is copied. */
struct message {
    int partition;
    struct bytes key;
    struct bytes value;
    const struct message_header *headers;
    size_t header_count;
    int64_t *offset; /* or NULL. It is set by the time that producer_flush() returns. */
};

/* On meeting a topic whose limit is below `*batch_bytes`, it lowers that and fails with ERROR_OUTDATED. */
struct producer *producer_open(const struct kafka_settings *settings, int number, size_t *batch_bytes,
                               const struct stop *stop, struct error *err);
/* What is uncommitted is taken back. */
void producer_close(struct producer *producer);

/* Creates the topic if it is missing. */
struct outlet *producer_outlet(struct producer *producer, const char *topic, const struct topic_plan *plan,
                               struct error *err);
/* Asks whether the outlet's `max_message_bytes` has been raised. */
MUST_USE bool producer_renew_limit(struct producer *producer, const char *topic, struct error *err);
/* Its end counts what is not committed yet, too. */
MUST_USE bool producer_measure(struct producer *producer, const char *topic, struct topic_offsets *offsets,
                               struct error *err);
/* At most what it takes in a batch of its own, which is what a topic's limit is about. */
size_t message_size(const struct message *message);

/* Begins a transaction if none is open, and waits for room. */
MUST_USE bool producer_send(struct producer *producer, const struct outlet *outlet,
                            const struct message *message, struct error *err);
MUST_USE bool producer_flush(struct producer *producer, struct error *err);
/* After a failure the transaction may or may not have committed. */
MUST_USE bool producer_commit(struct producer *producer, struct error *err);

/* How long the open transaction has been so; zero if there is none. */
int64_t producer_transaction_ms(const struct producer *producer);
/* After this long the brokers take a transaction back. */
int64_t producer_transaction_limit_ms(const struct producer *producer);

#endif
