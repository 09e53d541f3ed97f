#include "subscriber/sinks/postgres/route.h"

#include "core/base/memory.h"
#include "core/pg/bound.h"
#include "subscriber/sinks/postgres/schema/keys.h"
#include "subscriber/sinks/postgres/schema/known.h"
#include "subscriber/sinks/postgres/statements.h"

#include <stdlib.h>

/* Marks the named columns. Returns how many of them the shape has. */
static size_t mark(const struct route *route, const struct names *names, bool *marks)
{
    size_t count = 0;
    for (size_t i = 0; i < route->shape.column_count; i++)
        count += marks[i] = names_contain(names, route->shape.columns[i].name);
    return count;
}

static size_t find_column(const struct route *route, const char *name)
{
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (text_equal(route->shape.columns[i].name, name) && route->columns[i] != NULL)
            return i;
    return NO_COLUMN;
}

static bool has_index_on(struct route *route, const bool *marks)
{
    bool *indexed = arena_take(&route->arena, route->shape.column_count);
    for (size_t n = 0; n < route->table->index_count; n++) {
        const struct names *columns = &route->table->indexes[n].columns;
        if (mark(route, columns, indexed) == columns->count &&
            memcmp(indexed, marks, route->shape.column_count) == 0)
            return true;
    }
    return false;
}

static bool may_round(const struct target_column *column)
{
    return !text_equal(column->exact_type, column->loose_type);
}

static void choose_series_key(struct route *route)
{
    size_t time = route->time_column;
    if (time == NO_COLUMN || !route->dedup_key[time] ||
        !text_starts_with(route->columns[time]->builtin, "timestamp"))
        return;
    bool *indexed = arena_take(&route->arena, route->shape.column_count);
    for (size_t n = 0; n < route->table->order_count; n++) {
        const struct names *order = &route->table->orders[n];
        if (order->count > 1 && text_equal(order->items[order->count - 1], route->columns[time]->name) &&
            mark(route, order, indexed) == order->count &&
            memcmp(indexed, route->dedup_key, route->shape.column_count) == 0) {
            indexed[time] = false;
            route->series_key = indexed;
            return;
        }
    }
}

/* The source's key has gained a column since the last snapshot, so rows that are alike in the old one differ.
 */
static bool has_outgrown_key(const struct route *route)
{
    bool has_gained = false;
    for (size_t i = 0; i < route->shape.column_count; i++) {
        if (route->dedup_key[i] && !route->shape.columns[i].is_key)
            return false;
        has_gained |= route->shape.columns[i].is_key && !route->dedup_key[i];
    }
    return has_gained && route->shape.identity == IDENTITY_KEY && !table_record_collapses(route->record);
}

/* Returns whether it has one. */
static bool choose_dedup_key(struct route *route, const struct target_state *state)
{
    const struct table_record *record = route->record;
    struct names key = names_from_json(&route->arena, json_object_get(record->source, "key"));
    bool has_key = key.count > 0 && mark(route, &key, route->dedup_key) == key.count;
    if (!has_key || has_outgrown_key(route)) {
        for (size_t i = 0; i < route->shape.column_count; i++)
            route->dedup_key[i] = route->shape.identity == IDENTITY_KEY && route->shape.columns[i].is_key;
        has_key = route->shape.identity == IDENTITY_KEY;
    }
    bool rounds = false;
    route->has_plain_key = true;
    for (size_t i = 0; has_key && i < route->shape.column_count; i++) {
        if (!route->dedup_key[i])
            continue;
        has_key = route->columns[i] != NULL;
        route->has_plain_key &= has_key && route->columns[i]->prints_one_way;
        rounds |= has_key && may_round(route->columns[i]);
    }
    if (!has_key || route->rule == DEDUP_KEEP)
        return false;
    choose_series_key(route);
    route->takes_only_inserts = flag_field(record->source, FACT_ONLY_INSERTS);
    route->reuse = route->takes_only_inserts ? REUSE_ASKS : reuse_of(record);
    route->may_meet_key = route->is_tolerant || table_record_collapses(record) ||
                          !table_record_is_exact(state, record) || route->write == WRITE_SOFT_DELETE ||
                          route->rule != DEDUP_OVERRIDE;
    /* Two keys of the source that the target rounds to one are no repeat, but a row that it refuses. */
    route->may_upsert = route->rule == DEDUP_OVERRIDE && route->reuse == REUSE_HARMLESS &&
                        route->write == WRITE_MIRROR && !table_record_collapses(record) &&
                        (route->table->chunk_column == NULL || route->table->index_count == 1) &&
                        (route->may_meet_key || !rounds) && has_index_on(route, route->dedup_key);
    return true;
}

/* A full identity sends the whole old row, so the quickest way to find it may be taken. */
static void choose_row_key(struct route *route, bool has_dedup_key)
{
    const struct shape *shape = &route->shape;
    bool is_full = shape->identity == IDENTITY_FULL;
    /* The row may never have come, while another with its key has. */
    if (table_record_collapses(route->record) &&
        (shape->presence != PRESENCE_CERTAIN || route->record->lacks_history))
        has_dedup_key = false;
    for (size_t i = 0; i < shape->column_count; i++)
        route->finds_row[i] = is_full ? has_dedup_key && route->dedup_key[i] : shape->columns[i].is_key;
    route->has_key = memchr(route->finds_row, true, shape->column_count) != NULL;
    for (size_t n = 0; is_full && !route->has_key && !table_record_collapses(route->record) &&
                       n < route->table->index_count;
         n++) {
        const struct unique_index *index = &route->table->indexes[n];
        route->has_key =
            index->excludes_nulls && mark(route, &index->columns, route->finds_row) == index->columns.count;
    }
    if (!route->has_key)
        memset(route->finds_row, 0, shape->column_count);
}

static bool encode_origin(struct route *route)
{
    const struct share *share = &route->table->share;
    binary_encoder *encode = binary_encoder_for(share->column->builtin);
    struct buffer field = {0};
    bool ok = encode != NULL && encode(&field, bytes_of(share->origin));
    route->binary_origin = arena_copy(&route->arena, buffer_bytes(&field));
    buffer_free(&field);
    return ok;
}

static void choose_encoders(struct route *route)
{
    route->encoders =
        (binary_encoder **)arena_take(&route->arena, route->shape.column_count * sizeof(void *));
    route->has_encoders = route->table->share.column == NULL || encode_origin(route);
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (route_writes(route, i) &&
            (route->encoders[i] = binary_encoder_for(route->columns[i]->builtin)) == NULL)
            route->has_encoders = false;
}

static const struct target_column *find_on_target(const struct route *route, const char *name,
                                                  const json_t *renamed)
{
    const struct target_column *column = tables_column(route->table, name);
    const char *now = json_string_value(json_object_get(renamed, name));
    if (column != NULL || now == NULL || shape_find_column(&route->shape, now) < route->shape.column_count)
        return column;
    return tables_column(route->table, now);
}

static void match_columns(struct route *route, const json_t *renamed)
{
    const struct share *share = &route->table->share;
    for (size_t i = 0; i < route->shape.column_count; i++) {
        route->columns[i] = find_on_target(route, route->shape.columns[i].name, renamed);
        /* No value of the source's may name the origin. */
        if (route->columns[i] != NULL && route->columns[i] == share->column) {
            route->missing_column = share->column_name;
            route->columns[i] = NULL;
        }
    }
}

/* The target may lack a generated column, unless rows are found by it. */
static void find_missing_column(struct route *route)
{
    const json_t *generated = json_object_get(route->record->source, "generated");
    for (size_t i = 0; i < route->shape.column_count; i++) {
        const char *name = route->shape.columns[i].name;
        if (route->columns[i] == NULL && (route->finds_row[i] || json_object_get(generated, name) == NULL))
            route->missing_column = name;
    }
}

/* A shared column keeps its type, and a table from a topic follows when it is sent again. */
static bool has_new_type(const struct route *route, const struct subscription_config *config)
{
    return config->schema != SCHEMA_NONE && config->origin_column == NULL &&
           policy_topic(config)[0] == '\0' &&
           known_awaits_type(json_object_get(route->record->source, "columns"), &route->shape);
}

static bool meets_own_column(const struct route *route, const struct subscription_config *config)
{
    const json_t *known = json_object_get(route->record->source, "columns");
    bool does = false;
    for (size_t i = 0; i < route->shape.column_count; i++)
        does |= route->columns[i] != NULL && known_lacks(known, route->columns[i]->name);
    return does && config->schema != SCHEMA_NONE && config->origin_column == NULL;
}

/* Values go by name, so a change fits even where names had gone round, or a column had a dropped one's name.
 * If that is undone before the next snapshot, only the shape tells. A partition may have an order of its own.
 */
static bool has_strange_names(const struct route *route, const struct subscription_config *config)
{
    const json_t *known = json_object_get(route->record->source, "columns");
    int64_t last_number = 0;
    for (size_t i = 0; known != NULL && policy_topic(config)[0] == '\0' && i < route->shape.column_count;
         i++) {
        const char *name = route->shape.columns[i].name;
        if (!flag_field(route->record->source, "is_one_leaf"))
            last_number = 0;
        if (tables_column(route->table, name) != NULL && !known_explains(known, name, &last_number))
            return true;
    }
    return false;
}

/* The publisher's is as of its last look, and a column may have been renamed since. */
static bool knows_bound(const struct route *route)
{
    struct buffer column = {0};
    bool knows = true;
    for (const char *at = route->shape.bound; knows && bound_next_column(&at, &column);)
        knows = tables_column(route->table, buffer_text(&column)) != NULL;
    buffer_free(&column);
    return knows;
}

struct route *route_new(struct bytes encoded_shape, const struct target_state *state,
                        struct table_record *record, const struct target_table *table, bool is_replica,
                        const json_t *renamed)
{
    struct route *route = memory_new(sizeof *route);
    struct arena *arena = &route->arena;
    struct shape *shape = &route->shape;
    const struct table_policy *policy = &record->placement.policy;
    if (!shape_decode(arena_copy(arena, encoded_shape), arena, shape))
        abort(); /* the batch has decoded it before */
    route->record = record;
    route->table = table;
    if (shape->column_count > 0 && !knows_bound(route)) /* a truncate without one would be of all rows */
        shape->bound = "";
    route->may_delete_freely = is_replica || !table->is_referenced;
    route->is_unaltered.sql = tables_unaltered_query(&route->arena, table);
    route->columns = (const struct target_column **)arena_take(arena, shape->column_count * sizeof(void *));
    route->finds_row = arena_take(arena, shape->column_count);
    route->dedup_key = arena_take(arena, shape->column_count);
    match_columns(route, renamed);
    route->rule = policy->dedup.rule;
    route->subscription = state->config->name;
    route->write = policy->write;
    route->newest_column = route->rule == DEDUP_NEWEST ? find_column(route, policy->dedup.column) : NO_COLUMN;
    route->time_column = find_column(route, text_field(record->source, "time"));
    route->time_unit = event_time_unit(record->source);
    route->retention_ms = table_record_retention_ms(record);
    route->is_partial =
        shape->presence != PRESENCE_CERTAIN || record->lacks_history || route->retention_ms != 0;
    route->is_tolerant = table_record_is_tolerant(record);
    choose_row_key(route, choose_dedup_key(route, state));
    /* Without a key, an update that brought its row might leave an old form of it beside that. */
    route->is_partial |= route->is_tolerant && route->has_key;
    find_missing_column(route);
    route->awaits_alteration = has_new_type(route, state->config) || meets_own_column(route, state->config) ||
                               keys_await_check(state, record, shape);
    route->has_strange_names = has_strange_names(route, state->config);
    route->copy_statement = statements_copy(route);
    choose_encoders(route);
    return route;
}

void route_free(struct route *route)
{
    for (struct route_statement *each = route->statements; each != NULL; each = each->hh.next)
        free(each->parameters);
    HASH_CLEAR(hh, route->statements);
    arena_free(&route->arena);
    free(route);
}

struct route_statement *route_statement(struct route *route, enum purpose purpose, bool is_set,
                                        const char *mask)
{
    char name[2 + MAX_COLUMNS];
    struct bytes variant = {name, 2 + route->shape.column_count};
    struct route_statement *statement;
    name[0] = (char)purpose;
    name[1] = is_set ? 's' : '1';
    memcpy(name + 2, mask, route->shape.column_count);
    HASH_FIND(hh, route->statements, variant.data, variant.size, statement);
    if (statement == NULL) {
        variant = arena_copy(&route->arena, variant);
        statement = arena_zeroed(&route->arena, sizeof *statement);
        statements_render(route, purpose, is_set, mask, statement);
        HASH_ADD_KEYPTR(hh, route->statements, variant.data, variant.size, statement);
    }
    return statement;
}

bool route_may_fold(const struct route *route, unsigned operations)
{
    bool is_of_one_kind = (operations & (operations - 1)) == 0;
    if (route->write != WRITE_MIRROR || (route->takes_only_inserts && operations != OPERATION_INSERT) ||
        ((route->rule == DEDUP_NEWEST || table_record_collapses(route->record)) &&
         (operations & OPERATION_UPDATE) != 0))
        return false;
    if (route->may_meet_key && !route->has_plain_key && (operations & OPERATION_INSERT) != 0)
        return false;
    /* Otherwise an insert that is deleted or updated again may have met another row, or is meant to stay. */
    return is_of_one_kind || (route->retention_ms == 0 && !table_record_collapses(route->record) &&
                              !table_record_withholds(route->record, OPERATION_DELETE | OPERATION_TRUNCATE) &&
                              (!route->may_meet_key || route->rule == DEDUP_OVERRIDE));
}
