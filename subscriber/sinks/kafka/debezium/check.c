/* What would go wrong with the events of the source's tables. It changes nothing. */
#include "core/base/text.h"
#include "subscriber/policy.h"
#include "subscriber/sinks/kafka/copied_rows.h"
#include "subscriber/sinks/kafka/debezium/blueprint.h"
#include "subscriber/sinks/kafka/debezium/comparison.h"
#include "subscriber/sinks/kafka/debezium/debezium.h"
#include "subscriber/sinks/kafka/debezium/keys.h"

static void check_key_rules(struct arena *arena, const struct debezium_settings *settings,
                            const struct blueprint *blueprint, struct findings *findings)
{
    struct error err;
    const char *column = keys_find_unmatched(arena, settings->key_columns, blueprint->shape);
    if (column == NULL)
        return;
    error_set(&err, ERROR_BLOCKING, "message.key.columns names %s, which is no published column of %s",
              column, blueprint->label);
    error_hint(&err, "Correct the name, or publish the column.");
    findings_add_problem(findings, "source", &err, NULL);
}

/* Brokers take . and _ for the same. `taken` has, by such a name, the first table's label and topic. */
static void check_name(struct arena *arena, const struct blueprint *blueprint, json_t *taken,
                       struct findings *findings)
{
    struct error err;
    char *name = (char *)arena_string(arena, blueprint->topic);
    for (char *dot; (dot = strchr(name, '.')) != NULL;)
        *dot = '_';
    const json_t *other = json_object_get(taken, name);
    if (other == NULL) {
        json_object_set_new(
            taken, name,
            json_pack("{so ss}", "label", text_to_json(blueprint->label), "topic", blueprint->topic));
        return;
    }
    bool is_same = text_equal(text_field(other, "topic"), blueprint->topic);
    error_set(&err, ERROR_BLOCKING, "%s and %s would have %s: %s", text_field(other, "label"),
              blueprint->label, is_same ? "one topic" : "topics that Kafka cannot tell apart",
              blueprint->topic);
    error_hint(&err, "Rename one, or send it through another subscription with another prefix.");
    (is_same ? findings_add_warning : findings_add_problem)(findings, "target", &err, NULL);
}

static bool check_topic(struct kafka *kafka, const struct debezium_settings *settings,
                        const struct blueprint *blueprint, struct findings *findings, struct error *err)
{
    struct topic_facts facts = {0};
    bool is_keyless = blueprint->key_count == 0;
    if ((is_keyless || (settings->skipped_operations & OPERATION_TRUNCATE) == 0) &&
        !topic_describe(kafka, blueprint->topic, &facts, err))
        return false;
    if (!facts.is_compacted)
        return true;
    error_set(err, ERROR_BLOCKING, "the topic %s is compacted, and %s of %s have no key", blueprint->topic,
              is_keyless ? "the events" : "truncates", blueprint->label);
    error_hint(err, "Set its cleanup.policy to delete, or under \"debezium\" %s.",
               is_keyless ? "set message.key.columns" : "add t to skipped.operations");
    (is_keyless ? findings_add_problem : findings_add_warning)(findings, "target", err, NULL);
    return true;
}

void debezium_check(const struct subscription_config *config, const struct schema *schema,
                    const struct stop *stop, struct findings *findings)
{
    struct error err;
    struct kafka_settings kafka_settings = sender_kafka(config);
    struct kafka *kafka = kafka_open(&kafka_settings, NULL, stop, &err);
    struct debezium_settings settings =
        debezium_settings(strrchr(config->target, '/') + 1, &config->debezium);
    json_t *taken = json_object();
    bool ok = kafka != NULL;
    for (size_t i = 0; ok && schema != NULL && i < schema->table_count; i++) {
        struct arena arena = {0};
        struct blueprint_input input = {&settings, schema, copied_rows_shape(&arena, &schema->tables[i]),
                                        NULL, NULL};
        const struct blueprint *blueprint = blueprint_new(&arena, &input, findings);
        check_key_rules(&arena, &settings, blueprint, findings);
        check_name(&arena, blueprint, taken, findings);
        if (schema->tables[i].has_partitions) {
            comparison_describe_departures(config, &settings, &schema->tables[i], &err);
            findings_add_note(findings, "target", &err);
        }
        ok = check_topic(kafka, &settings, blueprint, findings, &err);
        arena_free(&arena);
    }
    if (!ok)
        findings_add_problem(findings, "target", &err, NULL);
    json_decref(taken);
    kafka_close(kafka);
}
