#include "subscriber/sinks/postgres/route.h"

#include "core/base/memory.h"
#include "subscriber/sinks/postgres/statements.h"

#include <stdlib.h>

/* How many of the index's columns the shape has, among those that name a row. */
static size_t count_covered(const struct route *route, const struct unique_index *index)
{
    size_t covered = 0;
    for (size_t i = 0; i < route->shape.column_count; i++)
        covered += (route->shape.identity == IDENTITY_FULL || route->shape.columns[i].is_key) &&
                   names_contain(&index->columns, route->shape.columns[i].name);
    return covered;
}

static void choose_key(struct route *route, bool is_exact)
{
    const struct shape *shape = &route->shape;
    size_t key_count = 0;
    for (size_t i = 0; i < shape->column_count; i++) {
        route->finds_row[i] = shape->columns[i].is_key && shape->identity != IDENTITY_FULL;
        key_count += route->finds_row[i];
    }
    route->has_key = key_count > 0;
    route->insert_style = shape->identity == IDENTITY_KEY && !is_exact ? INSERT_UPDATE_FIRST : INSERT_PLAIN;
    for (size_t n = 0; n < route->table->index_count; n++) {
        const struct unique_index *index = &route->table->indexes[n];
        if (count_covered(route, index) != index->columns.count)
            continue;
        if (shape->identity == IDENTITY_KEY && index->columns.count == key_count)
            route->insert_style = INSERT_ON_CONFLICT;
        if (shape->identity != IDENTITY_FULL || route->has_key || !index->excludes_nulls)
            continue;
        for (size_t i = 0; i < shape->column_count; i++)
            route->finds_row[i] = names_contain(&index->columns, shape->columns[i].name);
        route->has_key = true;
    }
}

static void choose_encoders(struct route *route)
{
    route->encoders =
        (binary_encoder **)arena_take(&route->arena, route->shape.column_count * sizeof(void *));
    route->has_encoders = true;
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (route_writes(route, i) &&
            (route->encoders[i] = binary_encoder_for(route->columns[i]->builtin)) == NULL)
            route->has_encoders = false;
}

struct route *route_new(struct bytes encoded_shape, const struct target_table *table, const json_t *ignored,
                        bool is_exact)
{
    struct route *route = memory_new(sizeof *route);
    struct arena *arena = &route->arena;
    struct shape *shape = &route->shape;
    if (!shape_decode(arena_copy(arena, encoded_shape), arena, shape))
        abort(); /* the batch has decoded it before */
    route->table = table;
    route->columns = (const struct target_column **)arena_take(arena, shape->column_count * sizeof(void *));
    route->finds_row = arena_take(arena, shape->column_count * sizeof(bool));
    choose_key(route, is_exact);
    for (size_t i = 0; i < shape->column_count; i++) {
        const char *name = shape->columns[i].name;
        route->columns[i] = tables_column(table, name);
        if (route->columns[i] != NULL)
            route->has_always_identity |= route->columns[i]->is_always_identity;
        else if (route->finds_row[i] || json_object_get(ignored, name) == NULL)
            route->missing_column = name;
    }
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

struct route_statement *route_statement(struct route *route, struct bytes variant)
{
    struct route_statement *statement;
    HASH_FIND(hh, route->statements, variant.data, variant.size, statement);
    if (statement == NULL) {
        variant = arena_copy(&route->arena, variant);
        statement = arena_zeroed(&route->arena, sizeof *statement);
        statements_render(route, (enum purpose)variant.data[0], variant.data + 1, statement);
        HASH_ADD_KEYPTR(hh, route->statements, variant.data, variant.size, statement);
    }
    return statement;
}

/* As PostgreSQL prints a field of a row. */
static void add_field(struct buffer *out, const struct value *value)
{
    bool is_quoted = value->state == VALUE_TEXT && value->text.size == 0;
    for (size_t i = 0; i < value->text.size; i++)
        is_quoted |= strchr("\"\\(), \t\n\r\v\f", value->text.data[i]) != NULL;
    buffer_add_text(out, is_quoted ? "\"" : "");
    for (size_t i = 0; i < value->text.size; i++) {
        if (value->text.data[i] == '"' || value->text.data[i] == '\\')
            buffer_add_byte(out, value->text.data[i]);
        buffer_add_byte(out, value->text.data[i]);
    }
    buffer_add_text(out, is_quoted ? "\"" : "");
}

const char *route_describe_key(const struct route *route, struct bytes tuple, struct arena *arena)
{
    struct value *values = arena_take(arena, route->shape.column_count * sizeof *values);
    if (!tuple_decode(tuple, values, route->shape.column_count))
        return "";
    struct buffer names = {0};
    struct buffer fields = {0};
    for (size_t i = 0; i < route->shape.column_count; i++) {
        if (route->has_key && !route->finds_row[i])
            continue;
        buffer_add_text(&fields, names.size > 0 ? "," : "");
        add_field(&fields, &values[i]);
        buffer_separate(&names, ",");
        buffer_add_text(&names, route->shape.columns[i].name);
    }
    const char *key = arena_format(arena, "(%s)=(%s)", buffer_text(&names), buffer_text(&fields));
    buffer_free(&fields);
    buffer_free(&names);
    return key;
}

const char *route_describe_row(const struct route *route, struct bytes tuple, struct arena *arena)
{
    struct value *values = arena_take(arena, route->shape.column_count * sizeof *values);
    if (tuple.size == 0 || !tuple_decode(tuple, values, route->shape.column_count))
        return NULL;
    json_t *row = json_object();
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (values[i].state != VALUE_UNCHANGED)
            json_object_set_new(row, route->shape.columns[i].name,
                                values[i].state == VALUE_NULL
                                    ? json_null()
                                    : text_to_json(arena_copy(arena, values[i].text).data));
    char *text = json_dumps(row, 0);
    const char *copy = arena_string(arena, text);
    free(text);
    json_decref(row);
    return copy;
}
