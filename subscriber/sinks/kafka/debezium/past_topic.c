#include "subscriber/sinks/kafka/debezium/past_topic.h"

#include "core/base/clock.h"
#include "feed/kafka/reader.h"
#include "subscriber/policy.h"
#include "subscriber/sinks/kafka/debezium/past_event.h"

#include <xxhash.h>

/* Past this many messages, it is quicker to seek than to read on. */
#define SEEK_DISTANCE 100000

uint64_t past_topic_hash_key(struct bytes payload)
{
    return XXH3_64bits(payload.data, payload.size);
}

static bool open_partition(const struct past_topic *topic, struct partition_reader *reader, int partition,
                           struct error *err)
{
    const struct encoding_context *context = topic->events->post->context;
    struct kafka_settings settings = sender_kafka(context->config);
    partition_close(reader);
    return partition_open(reader, &settings, topic->blueprint->topic, partition, context->stop, err);
}

static bool overtaken(const struct past_topic *topic, struct error *err)
{
    error_set(err, ERROR_RETRY, "messages of the topic %s were removed while it was being compared",
              topic->blueprint->topic);
    return false;
}

/* Gives PARTITION_NOTHING_YET only at the end. The sender's last commit shows a moment after it was made. */
static enum partition_result next_message(const struct past_topic *topic, struct partition_reader *reader,
                                          struct partition_message *message, struct error *err)
{
    const struct encoding_context *context = topic->events->post->context;
    for (int64_t deadline_ms = clock_steady_ms() + context->config->stall_timeout_ms;;) {
        enum partition_result result = partition_next(reader, true, context->stop, message, err);
        if (result == PARTITION_OUT_OF_RANGE) {
            overtaken(topic, err);
            return PARTITION_FAILED;
        }
        if (result != PARTITION_NOTHING_YET || (reader->is_at_end && !partition_is_held_back(reader)))
            return result;
        if (clock_steady_ms() >= deadline_ms) {
            error_set(err, ERROR_RETRY, "cannot read the topic %s to its end", topic->blueprint->topic);
            error_hint(
                err, "Check that it has leaders, and that no other producer keeps a transaction open there.");
            return PARTITION_FAILED;
        }
    }
}

static bool counts_by_key(const struct past_topic *topic, const struct partition_message *message)
{
    return message->key.size > 0 && !(topic->is_by_row && topic->blueprint->key_count > 0);
}

/* Reading */

struct reading {
    const struct past_topic *topic;
    struct buffer prefix, schema, table; /* as JSON */
    struct buffer copy_lsn;              /* of the latest copy */
    uint64_t copy_began_us, copy_ended_us;
    uint64_t lacked_old_row_us;
};

/* Copies do not overlap in time, but each is spread over the partitions, which are read in turn. */
static void note_copied_row(struct reading *reading, const struct past_event *event)
{
    if (!bytes_equal(event->lsn, buffer_bytes(&reading->copy_lsn))) {
        if (event->time_us < reading->copy_ended_us)
            return;
        buffer_reset(&reading->copy_lsn);
        buffer_add(&reading->copy_lsn, event->lsn);
        reading->copy_began_us = event->time_us;
    }
    reading->copy_began_us = LESSER(reading->copy_began_us, event->time_us);
    reading->copy_ended_us = GREATER(reading->copy_ended_us, event->time_us);
}

static bool take_row(const struct past_topic *topic, struct bytes row, bool is_delete,
                     const struct event_place *place, struct error *err)
{
    return row.size == 0 || difference_add_row_event(topic->difference, row_match_hash(topic->match, row),
                                                     is_delete, place, err);
}

static bool take_message(struct reading *reading, int partition, const struct partition_message *message,
                         struct error *err)
{
    const struct past_topic *topic = reading->topic;
    struct difference *difference = topic->difference;
    struct past_event event = past_event_read(message->value);
    struct event_place place = {partition, message->offset, event.time_us};
    bool is_own = event.operation != 0 && bytes_equal(event.prefix, buffer_bytes(&reading->prefix)) &&
                  bytes_equal(event.schema, buffer_bytes(&reading->schema)) &&
                  bytes_equal(event.table, buffer_bytes(&reading->table));
    if (!is_own && message->value.size > 0)
        return true;
    if (event.operation == 't') {
        difference->keys_since_us = GREATER(difference->keys_since_us, event.time_us);
        return true;
    }
    if (counts_by_key(topic, message))
        return difference_add_key_event(difference, past_topic_hash_key(past_payload(message->key)),
                                        past_topic_hash_key(message->key), event.after.size == 0, &place,
                                        err);
    if (event.operation == 'r')
        note_copied_row(reading, &event);
    if (event.operation == 'u' && event.before.size == 0)
        reading->lacked_old_row_us = GREATER(reading->lacked_old_row_us, event.time_us);
    return take_row(topic, event.before, true, &place, err) &&
           take_row(topic, event.after, false, &place, err);
}

static bool read_partition(struct reading *reading, struct partition_reader *reader, struct error *err)
{
    struct partition_message message;
    enum partition_result result;
    partition_seek(reader, OFFSET_EARLIEST);
    while ((result = next_message(reading->topic, reader, &message, err)) == PARTITION_MESSAGE)
        if (!take_message(reading, reader->partition, &message, err))
            return false;
    return result != PARTITION_FAILED;
}

bool past_topic_read(const struct past_topic *topic, bool *lacks_old_rows, struct error *err)
{
    struct difference *difference = topic->difference;
    struct reading reading = {.topic = topic};
    struct partition_reader reader = {0};
    json_write_string(&reading.prefix, bytes_of(topic->events->post->settings->prefix));
    json_write_string(&reading.schema, bytes_of(topic->blueprint->shape->schema));
    json_write_string(&reading.table, bytes_of(topic->blueprint->shape->table));
    bool ok = true;
    for (int partition = 0; ok && partition < topic->partitions; partition++)
        ok = open_partition(topic, &reader, partition, err) && read_partition(&reading, &reader, err);
    difference->rows_since_us = GREATER(difference->keys_since_us, reading.copy_began_us);
    *lacks_old_rows = reading.lacked_old_row_us > difference->rows_since_us;
    partition_close(&reader);
    buffer_free(&reading.prefix);
    buffer_free(&reading.schema);
    buffer_free(&reading.table);
    buffer_free(&reading.copy_lsn);
    return ok;
}

/* Deleting */

static bool find_message(const struct past_topic *topic, struct partition_reader *reader,
                         const struct entry *gone, struct partition_message *message, struct error *err)
{
    int64_t offset = (int64_t)gone->place;
    bool is_elsewhere = reader->kafka == NULL || reader->partition != (int)gone->id;
    if (is_elsewhere && !open_partition(topic, reader, (int)gone->id, err))
        return false;
    if (is_elsewhere || offset - message->offset > SEEK_DISTANCE)
        partition_seek(reader, offset);
    enum partition_result result;
    do
        result = next_message(topic, reader, message, err);
    while (result == PARTITION_MESSAGE && message->offset < offset);
    return result != PARTITION_FAILED &&
           ((result == PARTITION_MESSAGE && message->offset == offset) || overtaken(topic, err));
}

/* It has today's columns, so that it does not repeat a value that has been excluded since. */
static struct removal plan_removal(const struct past_topic *topic, const struct partition_message *message,
                                   struct buffer *before)
{
    struct removal removal = {.key = message->key, .value_start = topic->blueprint->value_start};
    struct bytes row = past_event_read(message->value).after;
    buffer_reset(before);
    if (counts_by_key(topic, message)) {
        row_match_add_key(before, topic->match, past_payload(message->key));
    } else if (!row_match_add_row(before, topic->match, row) && removal.value_start.size > 0) {
        /* Only the values say which row is meant, so a retyped one needs the schema that it came with. */
        const char *payload = past_payload(message->value).data;
        if (payload != message->value.data)
            removal.value_start =
                (struct bytes){message->value.data, (size_t)(payload - message->value.data)};
    }
    removal.before = buffer_bytes(before);
    return removal;
}

bool past_topic_delete_gone(const struct past_topic *topic, struct error *err)
{
    const struct snapshot *snapshot = topic->mending->table.snapshot;
    struct partition_reader reader = {0};
    struct partition_message message = {0};
    struct buffer before = {0};
    const struct entry *gone;
    bool ok;
    while ((ok = sorter_next(&topic->difference->gone, &gone, err)) && gone != NULL &&
           (ok = find_message(topic, &reader, gone, &message, err))) {
        struct removal removal = plan_removal(topic, &message, &before);
        struct event event = {topic->blueprint, snapshot->schema->source.database, 'd', .lsn = snapshot->lsn,
                              .removal = &removal};
        removal.partition = reader.partition;
        for (uint64_t twin = 0; ok && twin < gone->amount; twin++)
            ok = events_send(topic->events, &event, err) &&
                 topic->mending->commit_if_long(topic->mending, err);
        if (!ok)
            break;
    }
    buffer_free(&before);
    partition_close(&reader);
    return ok;
}
