#include "subscriber/sinks/postgres/mapping.h"

#include "core/base/clock.h"
#include "core/change/departure.h"
#include "core/pg/bound.h"
#include "subscriber/sinks/postgres/kept.h"

#include <stdlib.h>

static void match_columns(struct mapping *mapping, struct names key)
{
    const struct table_definition *source = mapping->source;
    size_t key_count = 0;
    for (const struct column_definition *column = source->columns;
         column < source->columns + source->column_count; column++) {
        const struct target_column *there = tables_column(mapping->table, column->name);
        if (!column->is_sent || there == NULL || there->is_generated || there == mapping->table->share.column)
            continue;
        bool converts = there->builtin[0] != '\0' && !type_name_equal(&column->type, &there->declared);
        mapping->targets[mapping->column_count] = there;
        mapping->columns[mapping->column_count++] =
            (struct feed_column){column->name, converts ? there->builtin : NULL, there->exact_modifier,
                                 names_contain(&key, column->name)};
        key_count += names_contain(&key, column->name);
    }
    mapping->has_key = key_count > 0 && key_count == key.count;
    for (size_t i = 0; !mapping->has_key && i < mapping->column_count; i++)
        mapping->columns[i].is_key = false;
}

static const char *join_columns(struct arena *arena, const struct mapping *mapping, bool only_key,
                                bool as_sql)
{
    struct buffer list = {0};
    for (size_t i = 0; i < mapping->column_count; i++) {
        if (only_key && !mapping->columns[i].is_key)
            continue;
        buffer_separate(&list, ",");
        buffer_add_text(&list, as_sql ? mapping->targets[i]->quoted : mapping->targets[i]->name);
    }
    const char *text = only_key && list.size == 0 ? join_columns(arena, mapping, false, as_sql)
                                                  : arena_string(arena, buffer_text(&list));
    buffer_free(&list);
    return text;
}

static bool is_integer(const char *type)
{
    return text_equal(type, "int2") || text_equal(type, "int4") || text_equal(type, "int8");
}

/* Whether a key's text finds the same rows on both sides. A type of an extension may have no `=` in reach. */
static bool compares_alike(const struct mapping *mapping, json_t *key)
{
    size_t count = 0;
    for (size_t i = 0; i < mapping->column_count; i++) {
        const struct feed_column *column = &mapping->columns[i];
        if (!column->is_key)
            continue;
        const struct type_name *type = &table_column(mapping->source, column->name)->type;
        const char *there = mapping->targets[i]->builtin;
        if (json_object_get(key, column->name) == NULL || there[0] == '\0' ||
            !text_equal(type->schema, "pg_catalog") ||
            (column->as_type != NULL && !(is_integer(type->name) && is_integer(there))))
            return false;
        count++;
    }
    return count > 0 && count == json_object_size(key);
}

/* NULL for the whole table. */
static const char *stale_parts(struct arena *arena, const struct mapping *mapping, const json_t *parts)
{
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (json_is_string(json_array_get(parts, i)) ||
            (json_is_object(json_array_get(parts, i)) && !compares_alike(mapping, json_array_get(parts, i))))
            return NULL;
    char *text = json_dumps(parts, JSON_COMPACT);
    const char *copy =
        json_array_size(parts) > 0 && strlen(text) <= SCOPE_MAX_BYTES ? arena_string(arena, text) : NULL;
    free(text);
    return copy;
}

static bool target_has_columns(const struct mapping *mapping, const char *bound)
{
    struct buffer name = {0};
    bool has = bound_is_plain(bound);
    for (const char *at = bound; has && bound_next_column(&at, &name);) {
        const struct column_definition *column = table_column(mapping->source, buffer_text(&name));
        const struct target_column *there = tables_column(mapping->table, buffer_text(&name));
        has = column != NULL && column->is_sent && there != NULL &&
              type_name_equal(&column->type, &there->declared);
    }
    buffer_free(&name);
    return has;
}

/* As keys, the bounds of the leaves that are named, where those that have left are done with. NULL for the
 * whole table. */
static json_t *find_bounds(const struct mapping *mapping, const json_t *parts)
{
    const struct table_definition *source = mapping->source;
    json_t *bounds = json_object();
    bool is_narrow = json_array_size(parts) > 0;
    for (size_t n = 0; is_narrow && n < json_array_size(parts); n++) {
        const char *text = json_string_value(json_array_get(parts, n));
        struct departure leaf = departure_parse(text != NULL ? text : "");
        is_narrow = target_has_columns(mapping, leaf.bound);
        for (size_t i = 0; is_narrow && i < source->leaf_count; i++)
            if (source->leaves[i].oid == leaf.oid &&
                (is_narrow = text_equal(source->leaves[i].bound, leaf.bound)))
                json_object_set_new(bounds, leaf.bound, json_true());
    }
    if (is_narrow)
        return bounds;
    json_decref(bounds);
    return NULL;
}

/* Both sides go by the bounds, so it is only quicker to leave out the leaves that have others. */
static void narrow_to_leaves(struct arena *arena, struct mapping *mapping, const json_t *parts)
{
    json_t *bounds = find_bounds(mapping, parts);
    json_t *list = json_array();
    const char *bound;
    json_t *unused;
    json_object_foreach (bounds, bound, unused)
        json_array_append_new(list, json_string(bound));
    char *text = json_dumps(list, JSON_COMPACT);
    if (bounds != NULL && strlen(text) <= SCOPE_MAX_BYTES) {
        struct table_definition *source = arena_take(arena, sizeof *source);
        *source = *mapping->source;
        source->leaves = arena_take(arena, source->leaf_count * sizeof *source->leaves);
        for (size_t i = 0; i < source->leaf_count; i++) {
            struct leaf_definition *leaf = &source->leaves[i];
            *leaf = mapping->source->leaves[i];
            if (leaf->bound[0] != '\0' ? json_object_get(bounds, leaf->bound) == NULL
                                       : json_object_size(bounds) == 0)
                leaf->pages = 0;
        }
        mapping->source = source;
        mapping->scope.parts = arena_string(arena, text);
        mapping->is_of_leaves = true;
    }
    free(text);
    json_decref(list);
    json_decref(bounds);
}

/* Rows that were never copied are left out, except of a first copy. */
static struct scope implied_scope(struct arena *arena, const struct snapshot *snapshot,
                                  const struct mapping *mapping, const struct table_record *record)
{
    struct scope scope = {0};
    if (table_record_is_filling(record) || snapshot->is_one_way)
        return scope;
    int64_t history_us = record->oldest_time_us != 0 ? LESSER(record->history_from_us, record->oldest_time_us)
                                                     : record->history_from_us;
    if ((record->base.traits & STALE_REACHES_BACK) == 0)
        scope.from_us = history_us;
    scope.parts = stale_parts(arena, mapping, record->series);
    return scope;
}

struct mapping mapping_make(struct arena *arena, const struct snapshot *snapshot,
                            const struct table_definition *source, const struct target_table *table,
                            const struct target_state *state, const struct scope *scope)
{
    const struct table_record *record = target_state_table(state, source->label);
    const struct table_policy *policy = &record->placement.policy;
    const char *end = policy_end_column(policy->write);
    struct mapping mapping = {
        .source = source,
        .table = table,
        .columns = arena_take(arena, source->column_count * sizeof(struct feed_column)),
        .targets = (const struct target_column **)arena_take(arena, source->column_count * sizeof(void *)),
        .retired = kept_condition(arena, record),
        .write = record->base.state == TABLE_COPYING ? WRITE_MIRROR : policy->write,
        .has_valid_from = policy->write == WRITE_HISTORY,
        .now = arena_string(arena, clock_format(snapshot->time_us).text)};
    const char *current = end != NULL ? arena_format(arena, "%s AND %s IS NULL", table->share.condition, end)
                                      : table->share.condition;
    struct names key = policy_key(arena, source, &policy->dedup).columns;
    if (key.count == 0) /* one that is deferrable holds at a snapshot */
        key = table_key(source);
    if (policy->dedup.rule == DEDUP_KEEP)
        key = table_record_is_exact(state, record) ? table_key(source) : (struct names){0};
    match_columns(&mapping, key);
    mapping.scope = scope != NULL ? *scope : implied_scope(arena, snapshot, &mapping, record);
    if (scope == NULL && !table_record_is_filling(record) && !snapshot->is_one_way)
        narrow_to_leaves(arena, &mapping, record->series);
    mapping.is_of_keys = scope_has_only_keys(&mapping.scope, key);
    mapping.is_indexed =
        table_key(source).count > 0 && scope_has_only_keys(&mapping.scope, table_key(source));
    mapping.rows = arena_format(arena, "(%s AND %s)",
                                mapping.is_of_leaves && text_equal(mapping.scope.parts, "[]")
                                    ? "false"
                                    : scope_condition(arena, source, &mapping.scope),
                                current);
    /* A row's time may have crossed a bound of the scope, unless it is part of the key. */
    bool may_cross = mapping.has_key && source->time[0] != '\0' && !names_contain(&key, source->time);
    mapping.pairable = may_cross && !mapping.is_of_keys && !mapping.is_of_leaves ? current : mapping.rows;
    mapping.kept = mapping.retired;
    if (table_record_retention_ms(record) != 0 && record->base.state != TABLE_COPYING) {
        mapping.expiry_us = snapshot->time_us - table_record_retention_ms(record) * 1000;
        struct scope expired = {.to_us = mapping.expiry_us};
        mapping.kept = arena_format(arena, "(%s OR (%s) IS TRUE)", mapping.kept,
                                    scope_condition(arena, source, &expired));
    }
    mapping.collapses = mapping.has_key && table_record_collapses(record);
    mapping.list = join_columns(arena, &mapping, false, true);
    mapping.key_list = join_columns(arena, &mapping, true, true);
    mapping.key_names = join_columns(arena, &mapping, true, false);
    return mapping;
}

const char *mapping_rows_from(struct arena *arena, const struct mapping *mapping, int64_t from_us)
{
    return arena_format(arena, "(%s AND NOT %s AND %s)", mapping->rows, mapping->retired,
                        scope_condition(arena, mapping->source, &(struct scope){.from_us = from_us}));
}

const char *mapping_removal(struct arena *arena, const struct mapping *mapping, const char *others,
                            const char *condition)
{
    const char *end = policy_end_column(mapping->write);
    bool has_others = others[0] != '\0';
    if (end == NULL)
        return arena_format(arena, "DELETE FROM %s t %s %s WHERE %s", mapping->table->rows,
                            has_others ? "USING" : "", others, condition);
    return arena_format(arena, "UPDATE %s t SET %s = '%s' %s %s WHERE %s", mapping->table->rows, end,
                        mapping->now, has_others ? "FROM" : "", others, condition);
}

struct feed_range mapping_range(const struct mapping *mapping, uint64_t snapshot)
{
    static const uint64_t only_bucket = 0;
    return (struct feed_range){.snapshot = snapshot,
                               .table = mapping->source->label,
                               .columns = mapping->columns,
                               .column_count = mapping->column_count,
                               .buckets = {0, &only_bucket, 1},
                               .scope = mapping->scope};
}
