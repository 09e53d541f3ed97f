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
    if (given->deletes != DELETES_UNSET)
        policy->deletes = given->deletes;
}

/* Takes from `given` only what keeps more rows, and a dedup rule where none was stated. */
static void overlay_safely(struct table_policy *policy, const struct table_policy *given)
{
    if (given->copy == COPY_HISTORY)
        policy->copy = COPY_HISTORY;
    if (given->dedup.rule == DEDUP_KEEP || (given->dedup.rule != DEDUP_UNSET && policy->dedup.is_default))
        policy->dedup = given->dedup;
    policy->write = GREATER(policy->write, given->write);
    if (given->source_retention_ms != 0 &&
        (policy->source_retention_ms == 0 || given->source_retention_ms < policy->source_retention_ms))
        policy->source_retention_ms = given->source_retention_ms;
    if (given->deletes == DELETES_IGNORE)
        policy->deletes = DELETES_IGNORE;
}

/* What the overrides of one name say together. */
struct stated {
    bool is_matched;
    struct table_policy policy;
    const struct pattern *into; /* or NULL */
};

static struct stated stated_for(const struct subscription_config *config, const char *schema,
                                const char *table)
{
    struct stated stated = {0};
    for (int exact = 0; exact <= 1; exact++) {
        for (size_t i = 0; i < config->overrides.count; i++) {
            const struct override *entry = &config->overrides.items[i];
            if (entry->name.items[0].has_wildcard == exact || !patterns_match(&entry->name, schema, table))
                continue;
            stated.is_matched = true;
            overlay(&stated.policy, &entry->policy);
            if (entry->into.count > 0)
                stated.into = &entry->into.items[0];
        }
    }
    return stated;
}

struct placement policy_follow(const struct subscription_config *config, const json_t *former_names,
                               const char *schema, const char *table)
{
    struct placement placement = {{COPY_HISTORY, {DEDUP_OVERRIDE, "", true}, WRITE_MIRROR, 0, DELETES_APPLY},
                                  schema,
                                  table,
                                  config->is_pulled ? config->from : NULL};
    overlay(&placement.policy, &config->policy);
    bool is_first = true;
    for (size_t i = 0; i <= json_array_size(former_names); i++) {
        const json_t *former = json_array_get(former_names, i);
        struct stated stated =
            former != NULL ? stated_for(config, text_field(former, "schema"), text_field(former, "name"))
                           : stated_for(config, schema, table);
        if (flag_field(former, "had_override") && !stated.is_matched)
            continue;
        (is_first ? overlay : overlay_safely)(&placement.policy, &stated.policy);
        is_first = false;
        if (stated.into != NULL && !flag_field(former, "has_left")) {
            placement.schema = stated.into->schema;
            placement.name = stated.into->has_wildcard ? table : stated.into->table;
        }
    }
    return placement;
}

struct placement policy_for(const struct subscription_config *config, const char *schema, const char *table)
{
    return policy_follow(config, NULL, schema, table);
}

json_t *policy_former_name(const struct subscription_config *config, const char *schema, const char *table)
{
    return json_pack("{ss ss sb}", "schema", schema, "name", table, "had_override",
                     stated_for(config, schema, table).is_matched);
}

bool policy_treats_alike(const struct subscription_config *config, const char *schema, const char *table,
                         const char *other_schema, const char *other_table)
{
    for (size_t i = 0; i < config->overrides.count; i++) {
        const struct patterns *name = &config->overrides.items[i].name;
        if (patterns_match(name, schema, table) != patterns_match(name, other_schema, other_table))
            return false;
    }
    return true;
}

bool policy_names_table(const struct subscription_config *config, const char *schema, const char *table)
{
    const struct pattern *into = stated_for(config, schema, table).into;
    return into != NULL && !into->has_wildcard;
}

bool policy_is_used(const struct override *override, const json_t *former_names, const char *schema,
                    const char *table)
{
    bool is_used = patterns_match(&override->name, schema, table);
    for (size_t i = 0; i < json_array_size(former_names); i++) {
        const json_t *former = json_array_get(former_names, i);
        is_used |= patterns_match(&override->name, text_field(former, "schema"), text_field(former, "name"));
    }
    return is_used;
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

struct kafka_settings policy_kafka(const struct subscription_config *config, const char *url)
{
    return (struct kafka_settings){url,
                                   &config->kafka,
                                   config->stall_timeout_ms,
                                   (int)config->replication_factor,
                                   config->origin_column,
                                   config->origin};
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

static struct dedup_key own_key(const struct table_definition *table)
{
    return (struct dedup_key){.columns = table->key_is_deferrable ? (struct names){0} : table_key(table)};
}

struct dedup_key policy_series_key(struct arena *arena, const struct table_definition *table)
{
    struct names own = table_key(table);
    if (table->time[0] == '\0' || table->primary_tags.count == 0)
        return own_key(table);
    struct dedup_key key = {
        {(const char **)arena_take(arena, (table->primary_tags.count + 1) * sizeof(char *)), 0},
        .may_repeat = own.count == 0};
    for (size_t i = 0; i < table->primary_tags.count; i++)
        key.columns.items[key.columns.count++] = table->primary_tags.items[i];
    key.columns.items[key.columns.count++] = table->time;
    for (size_t i = 0; i < own.count; i++)
        key.may_repeat |= !names_contain(&key.columns, own.items[i]);
    return key;
}

struct dedup_key policy_key(struct arena *arena, const struct table_definition *table,
                            const struct dedup *dedup)
{
    struct dedup_key key = policy_series_key(arena, table);
    if (key.may_repeat && dedup->is_default) {
        key = own_key(table);
        key.passes_over_tags = true;
    }
    return key;
}
