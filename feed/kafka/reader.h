/* Reads the committed messages of one partition in order. It belongs to one thread at a time. */
#ifndef RUNNEL_KAFKA_READER_H
#define RUNNEL_KAFKA_READER_H

#include "core/base/bytes.h"
#include "feed/kafka/client.h"

#define OFFSET_EARLIEST (-2)

struct partition_reader {
    struct kafka *kafka;
    rd_kafka_topic_t *topic;
    int partition;
    bool is_started;
    rd_kafka_message_t *message;
    int64_t heard_ms;
    bool is_at_end; /* it has had all that is committed */
    int64_t end_offset;
    /* A partition that is written without a pause has no end. But a message past the end that it had at the
     * last seek says that it has had all that was committed by then. */
    bool is_past_first_end;
    int64_t first_end_offset;
    size_t taken_bytes; /* since the library was last nudged */
};

/* Zeroed is closed. */
MUST_USE bool partition_open(struct partition_reader *reader, const struct kafka_settings *settings,
                             const char *topic, int partition, const struct stop *stop, struct error *err);
void partition_close(struct partition_reader *reader);

void partition_seek(struct partition_reader *reader, int64_t offset);
void partition_rest(struct partition_reader *reader);

enum partition_result {
    PARTITION_MESSAGE,
    PARTITION_NOTHING_YET,
    PARTITION_OUT_OF_RANGE, /* the offset has expired, or lies past the end */
    PARTITION_FAILED,
};

struct partition_message {
    int64_t offset;
    struct bytes key; /* until the next call */
    struct bytes value;
};

/* It waits for one step at most, and returns at once on coming to the end. */
enum partition_result partition_next(struct partition_reader *reader, bool waits, const struct stop *stop,
                                     struct partition_message *message, struct error *err);
/* At the end: whether a transaction that is still open holds back further messages. */
bool partition_is_held_back(const struct partition_reader *reader);
/* Of any partition of its topic. */
MUST_USE bool partition_first_offset(struct partition_reader *reader, int partition, int64_t *offset,
                                     struct error *err);

#endif
