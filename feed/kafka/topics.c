#include "feed/kafka/topics.h"

#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/text.h"

#include <stdlib.h>
#include <string.h>

#define USUAL_MAX_MESSAGE_BYTES 1048588
/* Only a closed segment is compacted, and every start reads the whole topic. */
#define COMPACTED_SEGMENT_BYTES "4194304"
#define OFFSETS_PATIENCE_MS 5000
#define USUAL_REPLICAS 3
#define APPEARANCE_POLL_MS 10

/* Frees the queue. The caller destroys the event. */
static rd_kafka_event_t *await_result(struct kafka *kafka, rd_kafka_queue_t *queue, const char *what,
                                      const char *topic, struct error *err)
{
    rd_kafka_event_t *event = NULL;
    while (event == NULL && stop_check(kafka->stop, err))
        event = rd_kafka_queue_poll(queue, KAFKA_STEP_MS);
    rd_kafka_queue_destroy(queue);
    if (event == NULL || rd_kafka_event_error(event) == RD_KAFKA_RESP_ERR_NO_ERROR)
        return event;
    kafka_error(kafka, rd_kafka_event_error(event), what, topic, err);
    rd_kafka_event_destroy(event);
    return NULL;
}

static void read_settings(const rd_kafka_ConfigResource_t *resource, struct topic_facts *facts)
{
    size_t count = 0;
    const rd_kafka_ConfigEntry_t **entries = rd_kafka_ConfigResource_configs(resource, &count);
    for (size_t i = 0; i < count; i++) {
        const char *name = rd_kafka_ConfigEntry_name(entries[i]);
        const char *value = rd_kafka_ConfigEntry_value(entries[i]);
        if (value != NULL && text_equal(name, "max.message.bytes"))
            facts->max_message_bytes = strtoul(value, NULL, 10);
        if (value != NULL && text_equal(name, "cleanup.policy")) {
            facts->is_compacted = strstr(value, "compact") != NULL;
            facts->is_expired = strstr(value, "delete") != NULL;
        }
    }
}

/* A user who may not ask gets the usual limit. */
static bool ask_for_settings(struct kafka *kafka, const char *topic, struct topic_facts *facts,
                             struct error *err)
{
    rd_kafka_ConfigResource_t *resource = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topic);
    rd_kafka_queue_t *queue = rd_kafka_queue_new(kafka->handle);
    rd_kafka_DescribeConfigs(kafka->handle, &resource, 1, NULL, queue);
    rd_kafka_ConfigResource_destroy(resource);
    rd_kafka_event_t *event = await_result(kafka, queue, "describe", topic, err);
    if (event == NULL)
        return false;
    size_t count = 0;
    const rd_kafka_ConfigResource_t **results =
        rd_kafka_DescribeConfigs_result_resources(rd_kafka_event_DescribeConfigs_result(event), &count);
    facts->max_message_bytes = USUAL_MAX_MESSAGE_BYTES;
    if (count == 1)
        read_settings(results[0], facts);
    rd_kafka_event_destroy(event);
    const char *own = properties_get(kafka->settings.properties, "message.max.bytes");
    if (own != NULL)
        facts->max_message_bytes = LESSER(facts->max_message_bytes, strtoul(own, NULL, 10));
    return true;
}

bool topic_describe(struct kafka *kafka, const char *topic, struct topic_facts *facts, struct error *err)
{
    *facts = (struct topic_facts){0};
    return kafka_count_partitions(kafka, topic, &facts->partitions, err) &&
           (facts->partitions == 0 || ask_for_settings(kafka, topic, facts, err));
}

bool topic_measure(struct kafka *kafka, const char *topic, struct topic_offsets *offsets, struct error *err)
{
    struct topic_facts facts;
    if (!topic_describe(kafka, topic, &facts, err))
        return false;
    *offsets = (struct topic_offsets){.partitions = facts.partitions, .is_compacted = facts.is_compacted};
    for (int partition = 0; partition < facts.partitions; partition++) {
        int64_t first = 0, end = 0;
        rd_kafka_resp_err_t code = rd_kafka_query_watermark_offsets(kafka->handle, topic, partition, &first,
                                                                    &end, OFFSETS_PATIENCE_MS);
        if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
            return kafka_error(kafka, code, "look up", topic, err);
        offsets->expired += first;
        offsets->end += end;
    }
    return stop_check(kafka->stop, err);
}

static bool judge(struct kafka *kafka, const rd_kafka_topic_result_t *result, rd_kafka_resp_err_t harmless,
                  const char *what, struct error *err)
{
    rd_kafka_resp_err_t code = rd_kafka_topic_result_error(result);
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR || code == harmless)
        return true;
    kafka_error(kafka, code, what, rd_kafka_topic_result_name(result), err);
    error_detail(err, "%s", rd_kafka_topic_result_error_string(result));
    return false;
}

static bool create(struct kafka *kafka, const char *topic, const struct topic_plan *plan, struct error *err)
{
    char reason[256];
    /* The brokers' own default is one replica, however many they are. */
    int brokers = 0;
    if (!kafka_count_brokers(kafka, &brokers, err))
        return false;
    int replicas =
        kafka->settings.replicas > 0 ? kafka->settings.replicas : LESSER(GREATER(brokers, 1), USUAL_REPLICAS);
    rd_kafka_NewTopic_t *wanted = rd_kafka_NewTopic_new(topic, plan->partitions > 0 ? plan->partitions : -1,
                                                        replicas, reason, sizeof reason);
    if (wanted == NULL)
        return kafka_error(kafka, RD_KAFKA_RESP_ERR_INVALID_CONFIG, "create", topic, err);
    if (plan->is_compacted) {
        rd_kafka_NewTopic_set_config(wanted, "cleanup.policy", "compact");
        rd_kafka_NewTopic_set_config(wanted, "segment.bytes", COMPACTED_SEGMENT_BYTES);
    }
    rd_kafka_queue_t *queue = rd_kafka_queue_new(kafka->handle);
    rd_kafka_CreateTopics(kafka->handle, &wanted, 1, NULL, queue);
    rd_kafka_NewTopic_destroy(wanted);
    rd_kafka_event_t *event = await_result(kafka, queue, "create", topic, err);
    size_t count;
    bool ok = event != NULL &&
              judge(kafka,
                    rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(event), &count)[0],
                    RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS, "create", err);
    rd_kafka_event_destroy(event);
    if (ok)
        log_info("created the topic %s, with %d replica%s", topic, replicas, text_plural(replicas));
    else if (replicas > brokers)
        error_hint(err, "Set \"replication_factor\" to at most %d, the number of brokers that are up.",
                   brokers);
    return ok;
}

bool topic_ensure(struct kafka *kafka, const char *topic, const struct topic_plan *plan,
                  struct topic_facts *facts, struct error *err)
{
    if (!topic_describe(kafka, topic, facts, err))
        return false;
    if (facts->partitions > 0)
        return true;
    int64_t deadline_ms = clock_steady_ms() + kafka->settings.stall_timeout_ms;
    bool ok = create(kafka, topic, plan, err);
    /* The brokers hear of it a moment after the controller. */
    while (ok && (ok = topic_describe(kafka, topic, facts, err)) && facts->partitions == 0) {
        stop_sleep(kafka->stop, APPEARANCE_POLL_MS);
        ok = clock_steady_ms() < deadline_ms ||
             kafka_error(kafka, RD_KAFKA_RESP_ERR__TIMED_OUT, "create", topic, err);
    }
    return ok;
}

bool topic_delete(struct kafka *kafka, const char *topic, struct error *err)
{
    rd_kafka_DeleteTopic_t *unwanted = rd_kafka_DeleteTopic_new(topic);
    rd_kafka_queue_t *queue = rd_kafka_queue_new(kafka->handle);
    rd_kafka_DeleteTopics(kafka->handle, &unwanted, 1, NULL, queue);
    rd_kafka_DeleteTopic_destroy(unwanted);
    rd_kafka_event_t *event = await_result(kafka, queue, "delete", topic, err);
    size_t count;
    bool ok = event != NULL &&
              judge(kafka,
                    rd_kafka_DeleteTopics_result_topics(rd_kafka_event_DeleteTopics_result(event), &count)[0],
                    RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART, "delete", err);
    rd_kafka_event_destroy(event);
    return ok;
}
