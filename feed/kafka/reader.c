#include "feed/kafka/reader.h"

#include "core/base/clock.h"

#include <stdlib.h>

#define WATERMARK_PATIENCE_MS 5000
#define NUDGE_BYTES (2 * MIB)
#define NUDGE_PATIENCE_MS 2

bool partition_open(struct partition_reader *reader, const struct kafka_settings *settings, const char *topic,
                    int partition, const struct stop *stop, struct error *err)
{
    static const char *const defaults[] = {"isolation.level",
                                           "read_committed",
                                           "auto.offset.reset",
                                           "error",
                                           "enable.auto.commit",
                                           "false",
                                           "auto.commit.enable",
                                           "false",
                                           "enable.partition.eof",
                                           "true",
                                           "queued.max.messages.kbytes",
                                           "8192",
                                           "fetch.wait.max.ms",
                                           "100",
                                           "fetch.error.backoff.ms",
                                           "100",
                                           NULL};
    int count;
    *reader = (struct partition_reader){.partition = partition};
    reader->kafka = kafka_open(
        settings, &(struct kafka_role){.type = RD_KAFKA_CONSUMER, .defaults = defaults}, stop, err);
    if (reader->kafka == NULL)
        return false;
    if ((reader->topic = rd_kafka_topic_new(reader->kafka->handle, topic, NULL)) == NULL)
        abort();
    if (kafka_count_partitions(reader->kafka, topic, &count, err) &&
        (partition < count ||
         kafka_error(reader->kafka, RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART, "read", topic, err)))
        return true;
    partition_close(reader);
    return false;
}

static void drop_message(struct partition_reader *reader)
{
    if (reader->message != NULL)
        rd_kafka_message_destroy(reader->message);
    reader->message = NULL;
}

void partition_rest(struct partition_reader *reader)
{
    drop_message(reader);
    if (reader->is_started)
        rd_kafka_consume_stop(reader->topic, reader->partition);
    reader->is_started = reader->is_at_end = reader->is_past_first_end = false;
    reader->first_end_offset = 0;
}

void partition_close(struct partition_reader *reader)
{
    partition_rest(reader);
    if (reader->topic != NULL)
        rd_kafka_topic_destroy(reader->topic);
    kafka_close(reader->kafka);
    *reader = (struct partition_reader){0};
}

void partition_seek(struct partition_reader *reader, int64_t offset)
{
    partition_rest(reader);
    if (rd_kafka_consume_start(reader->topic, reader->partition,
                               offset == OFFSET_EARLIEST ? RD_KAFKA_OFFSET_BEGINNING : offset) != 0)
        abort();
    reader->is_started = true;
    reader->heard_ms = clock_steady_ms();
}

/* The library reconnects without a word, so silence alone does not say that the brokers are there. */
static bool check_silence(struct partition_reader *reader, struct error *err)
{
    struct kafka *kafka = reader->kafka;
    rd_kafka_poll(kafka->handle, 0);
    if (kafka->trouble == RD_KAFKA_RESP_ERR_NO_ERROR &&
        clock_steady_ms() - reader->heard_ms < kafka->settings.stall_timeout_ms)
        return true;
    reader->heard_ms = clock_steady_ms();
    bool ok = kafka_probe(kafka, err);
    kafka->trouble = RD_KAFKA_RESP_ERR_NO_ERROR;
    return ok;
}

/* Once its queue is full, librdkafka sleeps for up to a second, however soon there is room again.
 * Any question to the partition's leader wakes it, so the answer does not matter. */
static void nudge(struct partition_reader *reader, size_t taken_bytes)
{
    int64_t low, high;
    if ((reader->taken_bytes += taken_bytes) < NUDGE_BYTES)
        return;
    reader->taken_bytes = 0;
    rd_kafka_query_watermark_offsets(reader->kafka->handle, rd_kafka_topic_name(reader->topic),
                                     reader->partition, &low, &high, NUDGE_PATIENCE_MS);
}

/* As of the last fetch. */
static int64_t high_offset(const struct partition_reader *reader)
{
    int64_t low = 0, high = 0;
    rd_kafka_get_watermark_offsets(reader->kafka->handle, rd_kafka_topic_name(reader->topic),
                                   reader->partition, &low, &high);
    return high;
}

enum partition_result partition_next(struct partition_reader *reader, bool waits, const struct stop *stop,
                                     struct partition_message *message, struct error *err)
{
    reader->kafka->stop = stop;
    drop_message(reader);
    if (!stop_check(stop, err))
        return PARTITION_FAILED;
    const rd_kafka_message_t *got = reader->message =
        rd_kafka_consume(reader->topic, reader->partition, waits ? KAFKA_STEP_MS : 0);
    if (got == NULL)
        return check_silence(reader, err) ? PARTITION_NOTHING_YET : PARTITION_FAILED;
    reader->heard_ms = clock_steady_ms();
    reader->is_at_end = got->err == RD_KAFKA_RESP_ERR__PARTITION_EOF;
    reader->end_offset = got->offset;
    if (reader->is_at_end)
        return PARTITION_NOTHING_YET;
    if (got->err == RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET || got->err == RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE)
        return PARTITION_OUT_OF_RANGE;
    if (got->err != RD_KAFKA_RESP_ERR_NO_ERROR) {
        kafka_error(reader->kafka, got->err, "read", rd_kafka_topic_name(reader->topic), err);
        return PARTITION_FAILED;
    }
    if (reader->first_end_offset <= 0)
        reader->first_end_offset = high_offset(reader);
    reader->is_past_first_end = reader->first_end_offset > 0 && got->offset >= reader->first_end_offset;
    nudge(reader, got->len);
    *message = (struct partition_message){got->offset,
                                          {got->key != NULL ? got->key : "", got->key_len},
                                          {got->payload != NULL ? got->payload : "", got->len}};
    return PARTITION_MESSAGE;
}

bool partition_is_held_back(const struct partition_reader *reader)
{
    return reader->end_offset < high_offset(reader);
}

bool partition_first_offset(struct partition_reader *reader, int partition, int64_t *offset,
                            struct error *err)
{
    const char *topic = rd_kafka_topic_name(reader->topic);
    int64_t high;
    rd_kafka_resp_err_t code = rd_kafka_query_watermark_offsets(reader->kafka->handle, topic, partition,
                                                                offset, &high, WATERMARK_PATIENCE_MS);
    return code == RD_KAFKA_RESP_ERR_NO_ERROR || kafka_error(reader->kafka, code, "read", topic, err);
}
