/* One table's record in the target state: what it says, and how reasons to compare it add up. No I/O. */
#include "core/base/json_pool.h"
#include "core/base/memory.h"
#include "core/change/departure.h"
#include "core/change/lineage.h"
#include "core/change/record.h"
#include "core/pg/scope.h"
#include "subscriber/sinks/postgres/kept.h"
#include "subscriber/sinks/postgres/schema/known.h"
#include "subscriber/sinks/postgres/target_state.h"

#include <stdlib.h>

/* Those under `source` that no snapshot replaces. */
static const char *const lasting_facts[] = {
    FACT_FORMER_NAMES, FACT_OWN_ROWS,     FACT_MAY_LACK_ROWS,   FACT_GAP_AFTER, FACT_BROKEN_AFTER,
    FACT_DISPLACES,    FACT_ONLY_INSERTS, FACT_DELETES,         FACT_COUNTED,   FACT_IS_ALTERED,
    FACT_REBUILD,      FACT_RENUMBERED,   "follows_departures", "departed"};

struct table_record *target_state_table(const struct target_state *state, const char *label)
{
    return (struct table_record *)state_table(&state->base, label);
}

struct table_record *target_state_add_table(struct target_state *state, const char *schema, const char *name)
{
    struct table_record *table = memory_new(sizeof *table);
    *table = (struct table_record){.origin_column = memory_string(policy_origin_column(state->config)),
                                   .origin = memory_string(policy_origin(state->config)),
                                   .series = json_array(),
                                   .kept = json_object(),
                                   .source = json_object()};
    table_status_init(&table->base, schema, name);
    table_record_place(state, table);
    table_record_note_placement(table);
    state_add_table(&state->base, &table->base);
    return table;
}

void table_record_free(struct table_record *table)
{
    json_decref(table->source);
    json_decref(table->kept);
    json_decref(table->series);
    free(table->origin);
    free(table->origin_column);
    free(table->written_as);
    free(table->written_into);
    table_status_free(&table->base);
    free(table);
}

struct label table_record_into(const struct table_record *table)
{
    return name_label(table->placement.schema, table->placement.name);
}

void table_record_set_fact(struct table_record *table, const char *name, json_t *value)
{
    const json_t *before = json_object_get(table->source, name);
    table->base.is_dirty |= before != value && !json_equal(before, value);
    if (value != NULL)
        json_object_set_new(table->source, name, value);
    else
        json_object_del(table->source, name);
}

void target_state_know_former_names(struct target_state *state, const char *label, json_t *names)
{
    if (state->former_names == NULL)
        state->former_names = json_object();
    if (json_array_size(names) > 0)
        json_object_set_new(state->former_names, label, json_share(json_incref(names)));
    else
        json_object_del(state->former_names, label);
}

struct placement target_state_placement(const struct target_state *state,
                                        const struct table_definition *source)
{
    return policy_follow(state->config, json_object_get(state->former_names, source->label), source->schema,
                         source->name);
}

void table_record_place(const struct target_state *state, struct table_record *table)
{
    json_t *names = json_object_get(state->former_names, table->base.label);
    table_record_set_fact(table, FACT_FORMER_NAMES, json_incref(names));
    table->placement = policy_follow(state->config, names, table->base.schema, table->base.name);
}

bool table_record_note_placement(struct table_record *table)
{
    static const char *const rules[] = {"", "override", "merge", "discard", "newest:", "reject", "keep"};
    static const char *const modes[] = {"", "mirror", "soft_delete", "history"};
    const struct table_policy *policy = &table->placement.policy;
    char *written_as = memory_format("%s %s%s", modes[policy->write], rules[policy->dedup.rule],
                                     policy->dedup.rule == DEDUP_NEWEST ? policy->dedup.column : "");
    bool was_another = table->written_as == NULL || !text_equal(table->written_as, written_as);
    free(table->written_as);
    free(table->written_into);
    table->written_as = written_as;
    table->written_into = memory_string(table_record_into(table).text);
    table->base.is_dirty |= was_another;
    return was_another || (!policy->dedup.is_default && flag_field(table->source, "passes_over_tags"));
}

bool table_record_note_oid(const struct target_state *state, struct table_record *table, uint32_t oid)
{
    bool is_same = table->target_oid == oid || table->ledger_oid != state->own_oid;
    table->base.is_dirty |= table->target_oid != oid || table->ledger_oid != state->own_oid;
    table->target_oid = oid;
    table->ledger_oid = state->own_oid;
    return is_same;
}

static int64_t digest_leaves(const struct table_definition *source)
{
    uint32_t digest = 0;
    for (size_t i = 0; i < source->leaf_count; i++)
        digest = (uint32_t)((uint64_t)digest * 65599 + source->leaves[i].oid);
    return digest;
}

void table_record_note_source(struct table_record *table, const struct table_definition *source)
{
    struct arena arena = {0};
    struct dedup_key key = policy_key(&arena, source, &table->placement.policy.dedup);
    json_t *facts =
        json_pack("{ss s[] s[] sb si s{}}", "time", source->time, "tags", "key", "may_repeat", key.may_repeat,
                  "withheld", (int)(ALL_OPERATIONS & ~source->operations), "generated");
    for (size_t i = 0; i < COUNT_OF(lasting_facts); i++)
        json_object_set(facts, lasting_facts[i], json_object_get(table->source, lasting_facts[i]));
    if (source->time_unit != EPOCH_NONE)
        json_object_set_new(facts, "time_unit", json_integer(source->time_unit));
    json_t *known = json_object_get(table->source, "columns");
    json_object_set_new(facts, "columns", known != NULL ? json_incref(known) : known_new(source));
    json_object_set_new(facts, "is_one_leaf",
                        json_boolean(source->leaf_count == 1 && source->leaves[0].oid == source->oid));
    if (key.passes_over_tags)
        json_object_set_new(facts, "passes_over_tags", json_true());
    /* A new leaf may have come with rows, and the notice of that may be yet to come. */
    json_object_set_new(facts, "leaves", json_integer(digest_leaves(source)));
    if (number_field(table->source, "leaves") != digest_leaves(source))
        json_object_set_new(facts, FACT_MAY_LACK_ROWS, json_true());
    json_object_set_new(facts, "lineage", json_array());
    for (size_t i = 0; i < source->lineage.count; i++)
        json_array_append_new(json_object_get(facts, "lineage"), json_string(source->lineage.items[i]));
    if (table->placement.pulled_from != NULL)
        json_array_append_new(json_object_get(facts, "lineage"),
                              text_to_json(lineage_agent_hop(table->placement.pulled_from).text));
    for (size_t i = 0; i < source->primary_tags.count; i++)
        json_array_append_new(json_object_get(facts, "tags"), json_string(source->primary_tags.items[i]));
    for (size_t i = 0; i < key.columns.count; i++)
        json_array_append_new(json_object_get(facts, "key"), json_string(key.columns.items[i]));
    for (size_t i = 0; i < source->column_count; i++)
        if (source->columns[i].generated != 0)
            json_object_set_new(json_object_get(facts, "generated"), source->columns[i].name,
                                json_string(source->columns[i].expression));
    if (table->base.stale_reason != NULL && key.may_repeat &&
        !json_equal(json_object_get(facts, "key"), json_object_get(table->source, "key")))
        table->base.traits |= STALE_REDOES;
    table->base.is_dirty |= !json_equal(facts, table->source) || table->base.oid != source->oid ||
                            table->base.source_id != source->source_id;
    table->base.source_id = source->source_id;
    table->base.oid = source->oid;
    table_mark_renamed(&table->base, NULL);
    json_decref(table->source);
    table->source = facts;
    json_share_values(facts);
    arena_free(&arena);
}

static void merge_staleness(struct table_record *table, const char *reason, unsigned traits)
{
    enum reason_code code = reason_code_of(reason);
    bool is_of_values = code == REASON_DIFFERENCE || code == REASON_COLUMNS;
    if (!is_of_values || (traits & STALE_SUSPENDS) != 0)
        table_record_set_fact(table, FACT_MAY_LACK_ROWS, json_true());
    table_mark_stale(&table->base, reason, traits);
}

void table_record_mark_stale(struct table_record *table, const char *reason, unsigned traits)
{
    if (table->base.state == TABLE_COPYING)
        return;
    merge_staleness(table, reason, traits);
    json_array_clear(table->series);
}

static bool has_item(const json_t *array, const json_t *item)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_equal(json_array_get(array, i), item))
            return true;
    return false;
}

void table_record_mark_part_stale(struct table_record *table, json_t *part, const char *reason,
                                  unsigned traits)
{
    bool is_narrow = (table->base.stale_reason == NULL || json_array_size(table->series) > 0) &&
                     (json_is_array(part) || json_is_object(part));
    if (table->base.state != TABLE_COPYING) {
        merge_staleness(table, reason, traits | STALE_AGREED | STALE_ROUTINE | STALE_REACHES_BACK);
        if (is_narrow && !has_item(table->series, part))
            json_array_append(table->series, part);
        if (!is_narrow || json_array_size(table->series) > SCOPE_MAX_PARTS)
            json_array_clear(table->series);
    }
    json_decref(part);
}

void table_record_add_leaves(struct table_record *table, const json_t *bounds)
{
    const char *oid;
    json_t *bound;
    json_object_foreach ((json_t *)bounds, oid, bound)
        json_array_append_new(table->series, json_sprintf("%s %s", oid, json_string_value(bound)));
}

void table_record_note_repeat(struct table_record *table)
{
    table->base.is_dirty |= !table->has_repeats && table_record_collapses(table);
    table->has_repeats |= table_record_collapses(table);
}

void table_record_settle(struct table_record *table)
{
    json_t *leaves = table->base.unproven_leaves;
    for (size_t i = 0; i < json_array_size(table->series); i++)
        if (json_is_string(json_array_get(table->series, i)))
            json_object_del(
                leaves,
                pg_number(departure_parse(json_string_value(json_array_get(table->series, i))).oid).text);
    if (json_array_size(table->series) == 0 || (leaves != NULL && json_object_size(leaves) == 0))
        table->base.unproven_lsn = 0;
    table_mark_synced(&table->base);
    table->has_repeats &= table_record_collapses(table);
    table_record_set_fact(table, FACT_MAY_LACK_ROWS, NULL);
    table_record_set_fact(table, FACT_ONLY_INSERTS, NULL);
    table_record_set_fact(table, FACT_DELETES, NULL);
    table_record_set_fact(table, FACT_IS_ALTERED, NULL);
    table_record_set_fact(table, FACT_RENUMBERED, NULL);
    json_object_del(table->source, "departed");
    json_array_clear(table->series);
    table->lacks_indexes = false;
}

bool table_record_owns(const struct target_state *state, const struct table_record *table)
{
    enum ownership own = state->config->own;
    return !table->has_former_rows &&
           (own == OWN_ALWAYS || (own == OWN_IF_EMPTY && table->rows == ROWS_ALL_SENT));
}

bool table_record_follows_partitions(const struct target_state *state, const struct table_record *table)
{
    return state->config->schema == SCHEMA_TABLES && state->config->source != NULL && table->is_partitioned;
}

bool table_record_withholds(const struct table_record *table, unsigned operations)
{
    return ((unsigned)number_field(table->source, "withheld") & operations) != 0;
}

bool table_record_keeps_deleted(const struct table_record *table)
{
    return table->placement.policy.deletes == DELETES_IGNORE ||
           table_record_withholds(table, OPERATION_DELETE | OPERATION_TRUNCATE);
}

int64_t table_record_retention_ms(const struct table_record *table)
{
    return text_field(table->source, "time")[0] != '\0' ? table->placement.policy.source_retention_ms : 0;
}

bool table_record_is_exact(const struct target_state *state, const struct table_record *table)
{
    return table_record_owns(state, table) && !table_record_keeps_deleted(table) &&
           table_record_retention_ms(table) == 0;
}

bool table_record_keeps_past(const struct table_record *table)
{
    return table->placement.policy.write != WRITE_MIRROR || table_record_keeps_deleted(table) ||
           table_record_retention_ms(table) != 0;
}

bool table_record_may_rebuild(const struct target_state *state, const struct table_record *table)
{
    return table_record_owns(state, table) && !table_record_keeps_past(table) && !kept_has_bounds(table) &&
           !table_record_withholds(table, ALL_OPERATIONS) && state->config->origin_column == NULL &&
           state->config->schema != SCHEMA_NONE;
}

bool table_record_may_wait(const struct target_state *state, const struct table_record *table)
{
    return table_record_may_rebuild(state, table) && !state->base.is_one_way && !state->base.lacks_source;
}

bool table_record_awaits_rebuild(const struct table_record *table)
{
    return json_object_get(table->source, FACT_REBUILD) != NULL;
}

bool table_record_is_tolerant(const struct table_record *table)
{
    return table->base.state == TABLE_STALE && (table->base.traits & STALE_ROUTINE) == 0 &&
           table_record_keeps_past(table) && flag_field(table->source, FACT_MAY_LACK_ROWS);
}

bool table_record_collapses(const struct table_record *table)
{
    return flag_field(table->source, "may_repeat") && table->placement.policy.dedup.rule != DEDUP_KEEP;
}

bool table_record_is_filling(const struct table_record *table)
{
    return table->base.state == TABLE_COPYING || (table->base.traits & STALE_FILLS) != 0;
}

static struct table_details describe(const struct subscription_state *state,
                                     const struct table_status *status)
{
    const struct table_record *table = (const struct table_record *)status;
    return (struct table_details){table->rows_copied, table->written_into,
                                  table_record_owns((const struct target_state *)state, table),
                                  table->newest_time_us, table->late_rows};
}

void table_record_show(const struct target_state *state, const struct table_record *table,
                       struct status *status)
{
    status_show_table(status, &state->base, &table->base, describe);
}

void target_state_show(const struct target_state *state, struct status *status)
{
    status_show_tables(status, &state->base, describe);
    status->skipped = state->skipped;
}
