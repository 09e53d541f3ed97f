#include "subscriber/member/member_topic.h"

#include "core/base/text.h"
#include "feed/kafka/state_topic.h"
#include "subscriber/policy.h"

static bool count_partitions(const struct kafka_settings *settings, const struct stop *stop, int *count,
                             struct error *err)
{
    struct kafka *kafka = kafka_open(settings, NULL, stop, err);
    bool ok = kafka != NULL && kafka_count_partitions(kafka, kafka->address.topic, count, err);
    kafka_close(kafka);
    *count = LESSER(*count, KAFKA_MAX_PARTITIONS);
    return ok;
}

bool member_ask_topic(const struct kafka_settings *settings, const struct stop *stop,
                      struct topic_extent *extent, struct error *err)
{
    json_t *records = state_topic_read(settings, stop, err);
    const json_t *marker = json_object_get(records, STATE_TOPIC_MARKER);
    const json_t *lanes = json_object_get(json_object_get(marker, "notes"), "lanes");
    bool ok = records != NULL && (marker == NULL || text_equal(text_field(marker, "format"), "runnel"));
    *extent = (struct topic_extent){
        .partitions = (int)LESSER((uint64_t)number_field(marker, "partitions"), KAFKA_MAX_PARTITIONS),
        .has_sender = marker != NULL,
        .complete_through_us = number_field(marker, "complete_through_us")};
    for (size_t i = 0; i < (size_t)extent->partitions; i++)
        extent->positions[i] = (uint64_t)json_integer_value(json_array_get(json_array_get(lanes, i), 1));
    if (records != NULL && !ok) {
        error_set(err, ERROR_BLOCKING, "%s has Debezium's events, which Runnel does not read", settings->url);
        error_hint(err, "Send the publication to another topic too, with \"format: runnel\".");
    }
    json_decref(records);
    return ok && (extent->has_sender || count_partitions(settings, stop, &extent->partitions, err));
}

void member_check_topic(const struct subscription_config *config, const struct stop *stop,
                        struct findings *findings)
{
    struct kafka_settings settings = policy_kafka(config, config->from);
    struct topic_extent extent;
    struct error err;
    if (!member_ask_topic(&settings, stop, &extent, &err)) {
        findings_add_problem(findings, "source", &err, NULL);
    } else if (!extent.has_sender) {
        error_set(&err, ERROR_RETRY, "no subscription of Runnel's sends to %s", settings.url);
        error_hint(&err, "Check the topic's name, or start the subscription that has it as its target.");
        findings_add_warning(findings, "source", &err, NULL);
    }
}
