#include "subscriber/policy.h"

#include "core/base/crash.h"
#include "core/base/text.h"

static void overlay(struct table_policy *policy, const struct table_policy *given)
{
    if (given->copy != COPY_UNSET)
        policy->copy = given->copy;
    if (given->dedup.rule != DEDUP_UNSET)
        policy->dedup = given->dedup;
    if (given->write != WRITE_UNSET)
        policy->write = given->write;
    if (given->source_retention_ms != 0)
        policy->source_retention_ms = given->source_retention_ms;
}

struct placement policy_for(const struct subscription_config *config, const char *schema, const char *table)
{
    struct placement placement = {{COPY_HISTORY, {DEDUP_OVERRIDE, "", true}, WRITE_MIRROR, 0}, schema, table};
    overlay(&placement.policy, &config->policy);
    for (int exact = 0; exact <= 1; exact++) {
        for (size_t i = 0; i < config->overrides.count; i++) {
            const struct override *entry = &config->overrides.items[i];
            if (entry->name.items[0].has_wildcard == exact || !patterns_match(&entry->name, schema, table))
                continue;
            overlay(&placement.policy, &entry->policy);
            if (entry->into.count > 0) {
                placement.schema = entry->into.items[0].schema;
                placement.name = entry->into.items[0].has_wildcard ? table : entry->into.items[0].table;
            }
        }
    }
    return placement;
}

void policy_describe_idle(const struct override *override, struct error *warning)
{
    error_set(warning, ERROR_BLOCKING, "no published table matches the override %s, so it has no effect",
              override->name.items->text);
    error_hint(warning, "Write the table's name on the source. " CAPITALS_HINT);
}

bool policy_is_of_fleet(const struct subscription_config *config)
{
    return config->is_of_fleet || test_size("RUNNEL_AS_FLEET", 0) != 0;
}

const char *policy_origin_column(const struct subscription_config *config)
{
    return config->origin_column != NULL ? config->origin_column : "";
}

const char *policy_origin(const struct subscription_config *config)
{
    return config->origin_column != NULL ? config->origin : "";
}

const char *policy_topic(const struct subscription_config *config)
{
    return kafka_is_url(config->from) ? strrchr(config->from, '/') + 1 : "";
}

struct kafka_settings policy_kafka(const struct subscription_config *config)
{
    return (struct kafka_settings){kafka_is_url(config->target) ? config->target : config->from,
                                   &config->kafka, config->stall_timeout_ms, (int)config->replication_factor};
}

const char *policy_end_column(enum write_mode write)
{
    return write == WRITE_SOFT_DELETE ? DELETED_AT : write == WRITE_HISTORY ? VALID_TO : NULL;
}

bool policy_is_own_column(enum write_mode write, const char *name)
{
    return (write == WRITE_HISTORY && text_equal(name, VALID_FROM)) ||
           (policy_end_column(write) != NULL && text_equal(name, policy_end_column(write)));
}

struct dedup_key policy_key(struct arena *arena, const struct table_definition *table)
{
    struct names own = table_key(table);
    if (table->time[0] == '\0' || table->primary_tags.count == 0)
        return (struct dedup_key){table->key_is_deferrable ? (struct names){0} : own, false};
    struct dedup_key key = {
        {(const char **)arena_take(arena, (table->primary_tags.count + 1) * sizeof(char *)), 0},
        own.count == 0};
    for (size_t i = 0; i < table->primary_tags.count; i++)
        key.columns.items[key.columns.count++] = table->primary_tags.items[i];
    key.columns.items[key.columns.count++] = table->time;
    for (size_t i = 0; i < own.count; i++)
        key.may_repeat |= !names_contain(&key.columns, own.items[i]);
    return key;
}
