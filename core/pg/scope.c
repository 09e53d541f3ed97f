#include "core/pg/scope.h"

#include "core/pg/bound.h"
#include "core/pg/quote.h"

static void add_match(struct buffer *out, struct arena *arena, const char *column, const json_t *value)
{
    const char *text = json_string_value(value);
    buffer_format(out, "%s = %s AND ", quote_name(arena, column),
                  text != NULL ? quote_literal(arena, text) : "NULL");
}

static bool reads_sent_columns(const struct table_definition *table, const char *bound)
{
    struct buffer name = {0};
    bool does = bound_is_plain(bound);
    for (const char *at = bound; does && bound_next_column(&at, &name);) {
        const struct column_definition *column = table_column(table, buffer_text(&name));
        does = column != NULL && column->is_sent;
    }
    buffer_free(&name);
    return does;
}

/* A peer may name any column, and must learn nothing of one that is withheld. */
static void add_part(struct buffer *out, struct arena *arena, const struct table_definition *table,
                     json_t *part)
{
    const char *column;
    json_t *value;
    for (size_t i = 0; json_is_array(part) && i < table->primary_tags.count; i++)
        add_match(out, arena, table->primary_tags.items[i], json_array_get(part, i));
    if (json_is_string(part) && reads_sent_columns(table, json_string_value(part)))
        buffer_format(out, "(%s) AND ", json_string_value(part));
    json_object_foreach (part, column, value)
        if (table_column(table, column) != NULL && table_column(table, column)->is_sent)
            add_match(out, arena, column, value);
    buffer_add_text(out, "true");
}

const char *scope_condition(struct arena *arena, const struct table_definition *table,
                            const struct scope *scope)
{
    struct buffer out = {0};
    const char *time = quote_name(arena, table->time);
    bool has_time = table->time[0] != '\0';
    buffer_add_text(&out, "true");
    if (has_time && scope->from_us != 0)
        buffer_format(&out, " AND (%s >= %s OR %s IS NULL)", time,
                      event_time_constant(arena, table->time_unit, scope->from_us), time);
    if (has_time && scope->to_us != 0)
        buffer_format(&out, " AND %s < %s", time, event_time_constant(arena, table->time_unit, scope->to_us));
    json_t *parts = scope->parts != NULL ? json_loads(scope->parts, 0, NULL) : NULL;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        buffer_add_text(&out, i > 0 ? " OR " : " AND (");
        add_part(&out, arena, table, json_array_get(parts, i));
    }
    buffer_add_text(&out, json_array_size(parts) > 0 ? ")" : "");
    json_decref(parts);
    return arena_move_text(arena, &out);
}

bool scope_has_only_keys(const struct scope *scope, struct names columns)
{
    json_t *parts = scope->parts != NULL ? json_loads(scope->parts, 0, NULL) : NULL;
    bool has_only_keys = json_array_size(parts) > 0;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        has_only_keys &= json_is_object(json_array_get(parts, i));
        for (size_t n = 0; n < columns.count; n++)
            has_only_keys &= json_object_get(json_array_get(parts, i), columns.items[n]) != NULL;
    }
    json_decref(parts);
    return has_only_keys;
}
