#include "feed/kafka/state_topic.h"

#include "core/base/buffer.h"
#include "core/base/clock.h"
#include "core/base/text.h"
#include "feed/kafka/reader.h"

/* A commit shows a moment after its producer has heard of it. */
#define COMMIT_PATIENCE_MS 1000

/* Not PREFIX.something, which a consumer of all of a prefix's topics would take for a table. */
struct state_topic_name state_topic_name(const struct kafka_settings *settings)
{
    struct state_topic_name name;
    text_format(name.text, sizeof name.text, "__runnel.%s", kafka_url_topic(settings->url));
    return name;
}

static bool take(json_t *records, const struct partition_message *message, const char *topic,
                 struct error *err)
{
    if (message->value.size == 0) {
        json_object_deln(records, message->key.data, message->key.size);
        return true;
    }
    json_t *record = json_loadb(message->value.data, message->value.size, 0, NULL);
    int64_t version = number_field(record, "version");
    bool is_known = version >= 1 && version <= STATE_TOPIC_VERSION;
    if (is_known && json_object_setn_new(records, message->key.data, message->key.size, record) == 0)
        return true;
    if (!is_known)
        json_decref(record);
    error_set(err, ERROR_BLOCKING, "the message at offset %lld of the topic %s is %s",
              (long long)message->offset, topic,
              version > STATE_TOPIC_VERSION ? "of a later release of Runnel" : "not Runnel's");
    error_hint(err, "%s",
               version > STATE_TOPIC_VERSION
                   ? "Upgrade this agent."
                   : "Only Runnel may write there. Delete that topic, and every table is sent again.");
    return false;
}

static bool read_all(struct partition_reader *reader, const char *topic, const struct stop *stop,
                     json_t *records, struct error *err)
{
    struct partition_message message;
    partition_seek(reader, OFFSET_EARLIEST);
    for (int64_t deadline_ms = 0;;) {
        enum partition_result result = partition_next(reader, true, stop, &message, err);
        if (result == PARTITION_OUT_OF_RANGE)
            return kafka_error(reader->kafka, RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE, "read", topic, err);
        if (result == PARTITION_FAILED ||
            (result == PARTITION_MESSAGE && !take(records, &message, topic, err)))
            return false;
        if (reader->is_past_first_end)
            return true;
        if (reader->is_at_end && deadline_ms == 0)
            deadline_ms = clock_steady_ms() + COMMIT_PATIENCE_MS;
        if (reader->is_at_end && (!partition_is_held_back(reader) || clock_steady_ms() >= deadline_ms))
            return true;
    }
}

json_t *state_topic_read(const struct kafka_settings *settings, const struct stop *stop, struct error *err)
{
    struct state_topic_name name = state_topic_name(settings);
    struct partition_reader reader = {0};
    struct kafka *kafka = kafka_open(settings, NULL, stop, err);
    json_t *records = json_object();
    int count = 0;
    bool ok = kafka != NULL && kafka_count_partitions(kafka, name.text, &count, err) &&
              (count == 0 || (partition_open(&reader, settings, name.text, 0, stop, err) &&
                              read_all(&reader, name.text, stop, records, err)));
    partition_close(&reader);
    kafka_close(kafka);
    if (ok)
        return records;
    json_decref(records);
    return NULL;
}

struct outlet *state_topic_outlet(struct producer *producer, const struct kafka_settings *settings,
                                  struct error *err)
{
    struct outlet *outlet =
        producer_outlet(producer, state_topic_name(settings).text, &(struct topic_plan){1, true}, err);
    if (outlet == NULL || !outlet->facts.is_expired)
        return outlet;
    error_set(err, ERROR_BLOCKING, "the topic %s lets its messages expire, and Runnel keeps its marker there",
              outlet->name);
    error_hint(err, "Set that topic's cleanup.policy to compact, then resume.");
    return NULL;
}

bool state_topic_write(struct producer *producer, const struct outlet *outlet, const char *key,
                       json_t *record, struct error *err)
{
    struct buffer text = {0};
    if (record != NULL) {
        bool has_positions = json_object_get(record, "positions") != NULL;
        json_object_set_new(record, "version", json_integer(has_positions ? STATE_TOPIC_VERSION : 1));
        buffer_add_json(&text, record);
    }
    bool ok = producer_send(producer, outlet,
                            &(struct message){.key = bytes_of(key), .value = {text.data, text.size}}, err);
    json_decref(record);
    buffer_free(&text);
    return ok;
}
