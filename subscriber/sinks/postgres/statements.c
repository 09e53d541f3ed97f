#include "subscriber/sinks/postgres/statements.h"

#include "core/base/memory.h"

/* The table is `t`. In a set's statement, the rows of the parameters are `v`. */
struct draft {
    const struct route *route;
    const char *mask;
    bool is_set;
    struct arena arena;
    struct parameter *parameters;
    size_t parameter_count;
};

static const char *finish(struct arena *arena, struct buffer *list)
{
    const char *text = arena_string(arena, buffer_text(list));
    buffer_free(list);
    return text;
}

static const char *parameter(struct draft *draft, enum origin origin, size_t column)
{
    struct parameter wanted = {draft->is_set && origin == FROM_OLD_ROW ? FROM_NEW_ROW : origin, column};
    size_t at = 0;
    while (at < draft->parameter_count &&
           (draft->parameters[at].origin != wanted.origin || draft->parameters[at].column != column))
        at++;
    if (at == draft->parameter_count)
        *ARRAY_PUSH(draft->parameters, draft->parameter_count) = wanted;
    return arena_format(&draft->arena, "%s%zu", draft->is_set ? "v.p" : "$", at + 1);
}

static bool is_unchanged(const struct draft *draft, size_t column)
{
    return draft->mask[0] != '\0' && draft->mask[column] == 'u';
}

static const char *new_value(struct draft *draft, size_t column)
{
    return arena_format(&draft->arena, "%s::%s", parameter(draft, FROM_NEW_ROW, column),
                        draft->route->columns[column]->loose_type);
}

/* The cast of a domain lets the planner find the operator of an enum or array below it. */
static const char *equality(struct draft *draft, enum origin origin, size_t i)
{
    const struct target_column *column = draft->route->columns[i];
    return arena_format(&draft->arena, "t.%s%s%s %s %s::%s", column->quoted, column->is_domain ? "::" : "",
                        column->is_domain ? column->loose_type : "",
                        column->equals[0] != '\0' ? column->equals : "=", parameter(draft, origin, i),
                        column->exact_type);
}

static const char *match_key(struct draft *draft, enum origin origin)
{
    const struct route *route = draft->route;
    struct buffer terms = {0};
    for (size_t i = 0; i < route->shape.column_count; i++) {
        if (route->finds_row[i]) {
            buffer_separate(&terms, " AND ");
            buffer_add_text(&terms, equality(draft, origin, i));
        }
    }
    if (route->shape.bound[0] != '\0')
        buffer_format(&terms, " AND (%s)", route->shape.bound);
    return finish(&draft->arena, &terms);
}

/* The text decides, because not every type has an equality and 1.0 equals 1.00. The equalities before it
 * are quicker, and may use an index. */
static const char *match_whole_row(struct draft *draft)
{
    const struct route *route = draft->route;
    struct buffer quick = {0};
    struct buffer stored = {0};
    struct buffer sent = {0};
    for (size_t i = 0; i < route->shape.column_count; i++) {
        const struct target_column *column = route->columns[i];
        if (!route_writes(route, i))
            continue;
        const char *value = parameter(draft, FROM_OLD_ROW, i);
        if (column->equals[0] != '\0')
            buffer_format(&quick, "(%s OR %s IS NULL) AND ", equality(draft, FROM_OLD_ROW, i), value);
        buffer_format(&stored, "%st.%s", stored.size > 0 ? ", " : "", column->quoted);
        buffer_format(&sent, "%s%s::%s", sent.size > 0 ? ", " : "", value, column->exact_type);
    }
    return arena_format(&draft->arena,
                        "(t.tableoid, t.ctid) = (SELECT t.tableoid, t.ctid FROM %s t"
                        " WHERE %s ROW(%s)::text = ROW(%s)::text LIMIT 1)",
                        route->table->quoted, finish(&draft->arena, &quick), finish(&draft->arena, &stored),
                        finish(&draft->arena, &sent));
}

static const char *match_row(struct draft *draft)
{
    return draft->route->has_key ? match_key(draft, FROM_OLD_ROW) : match_whole_row(draft);
}

/* "" if there is nothing to set. */
static const char *assignments(struct draft *draft)
{
    const struct route *route = draft->route;
    struct buffer list = {0};
    for (size_t i = 0; i < route->shape.column_count; i++) {
        const struct target_column *column = route->columns[i];
        if (!route_writes(route, i) || column->is_always_identity ||
            (draft->is_set ? route->finds_row[i] : is_unchanged(draft, i)))
            continue;
        buffer_separate(&list, ", ");
        if (is_unchanged(draft, i))
            buffer_format(&list, "%s = CASE substr(%s, %zu, 1) WHEN 'u' THEN t.%s ELSE %s END",
                          column->quoted, parameter(draft, FROM_MASK, 0), i + 1, column->quoted,
                          new_value(draft, i));
        else
            buffer_format(&list, "%s = %s", column->quoted, new_value(draft, i));
    }
    return finish(&draft->arena, &list);
}

/* An identity column cannot be set. If it has changed, the update must find no row. */
static const char *match_for_update(struct draft *draft, const char *match)
{
    for (size_t i = 0; i < draft->route->shape.column_count; i++)
        if (route_writes(draft->route, i) && draft->route->columns[i]->is_always_identity)
            match = arena_format(&draft->arena, "%s AND %s", match, equality(draft, FROM_NEW_ROW, i));
    return match;
}

/* Call it last, when all parameters are known. */
static const char *parameter_rows(struct draft *draft)
{
    struct buffer list = {0};
    for (size_t i = 1; i <= draft->parameter_count; i++)
        buffer_format(&list, "%sunnest($%zu) p%zu", i > 1 ? ", " : "", i, i);
    return arena_format(&draft->arena, "(SELECT %s) v", finish(&draft->arena, &list));
}

static const char *render_update(struct draft *draft, const char *match, const char *returning)
{
    const char *table = draft->route->table->quoted;
    const char *list = assignments(draft);
    match = match_for_update(draft, match);
    const char *rows = draft->is_set ? parameter_rows(draft) : "";
    if (list[0] == '\0')
        return arena_format(&draft->arena, "SELECT FROM %s t%s%s WHERE %s", table, draft->is_set ? ", " : "",
                            rows, match);
    return arena_format(&draft->arena, "UPDATE %s t SET %s%s%s WHERE %s%s", table, list,
                        draft->is_set ? " FROM " : "", rows, match, returning);
}

static const char *render_delete(struct draft *draft)
{
    const char *match = match_row(draft);
    return arena_format(&draft->arena, "DELETE FROM %s t%s%s WHERE %s", draft->route->table->quoted,
                        draft->is_set ? " USING " : "", draft->is_set ? parameter_rows(draft) : "", match);
}

static const char *insert_into(struct draft *draft, struct buffer *names, struct buffer *values)
{
    bool has_columns = names->size > 0;
    return arena_format(&draft->arena, "INSERT INTO %s %s%s%s OVERRIDING SYSTEM VALUE SELECT %s",
                        draft->route->table->quoted, has_columns ? "(" : "", finish(&draft->arena, names),
                        has_columns ? ")" : "", finish(&draft->arena, values));
}

static const char *on_conflict(struct draft *draft)
{
    const struct route *route = draft->route;
    struct buffer key = {0};
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (route->finds_row[i])
            buffer_format(&key, "%s%s", key.size > 0 ? ", " : "", route->columns[i]->quoted);
    const char *list = assignments(draft);
    return arena_format(&draft->arena, " ON CONFLICT (%s) DO %s%s", finish(&draft->arena, &key),
                        list[0] != '\0' ? "UPDATE SET " : "NOTHING", list);
}

static const char *render_insert(struct draft *draft)
{
    const struct route *route = draft->route;
    struct buffer names = {0};
    struct buffer values = {0};
    for (size_t i = 0; i < route->shape.column_count; i++) {
        if (route_writes(route, i)) {
            buffer_format(&names, "%s%s", names.size > 0 ? ", " : "", route->columns[i]->quoted);
            buffer_format(&values, "%s%s", values.size > 0 ? ", " : "", new_value(draft, i));
        }
    }
    const char *insert = insert_into(draft, &names, &values);
    if (route->insert_style == INSERT_UPDATE_FIRST)
        return arena_format(&draft->arena, "WITH found AS (%s) %s WHERE NOT EXISTS (SELECT FROM found)",
                            render_update(draft, match_key(draft, FROM_NEW_ROW), " RETURNING 1"), insert);
    return arena_format(&draft->arena, "%s%s", insert,
                        route->insert_style == INSERT_ON_CONFLICT ? on_conflict(draft) : "");
}

static const char *render_move(struct draft *draft)
{
    const struct route *route = draft->route;
    struct buffer names = {0};
    struct buffer values = {0};
    for (size_t n = 0; n < route->table->column_count; n++) {
        const struct target_column *column = &route->table->columns[n];
        if (column->is_generated)
            continue;
        const char *value = arena_format(&draft->arena, "gone.%s", column->quoted);
        for (size_t i = 0; i < route->shape.column_count; i++)
            if (route->columns[i] == column && !is_unchanged(draft, i))
                value = new_value(draft, i);
        buffer_format(&names, "%s%s", names.size > 0 ? ", " : "", column->quoted);
        buffer_format(&values, "%s%s", values.size > 0 ? ", " : "", value);
    }
    const char *insert = insert_into(draft, &names, &values);
    return arena_format(&draft->arena, "WITH gone AS (%s RETURNING t.*) %s FROM gone", render_delete(draft),
                        insert);
}

void statements_render(struct route *route, enum purpose purpose, const char *mask,
                       struct route_statement *statement)
{
    struct draft draft = {route, mask, .is_set = purpose == FOR_SET_UPDATE || purpose == FOR_SET_DELETE};
    const char *sql = purpose == FOR_INSERT ? render_insert(&draft)
                      : purpose == FOR_MOVE ? render_move(&draft)
                      : purpose == FOR_DELETE || purpose == FOR_SET_DELETE
                          ? render_delete(&draft)
                          : render_update(&draft, match_row(&draft), "");
    statement->statement =
        (struct statement){arena_string(&route->arena, sql), draft.parameter_count, draft.is_set, 0};
    statement->parameters = draft.parameters;
    arena_free(&draft.arena);
}

const char *statements_copy(struct route *route)
{
    struct buffer names = {0};
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (route_writes(route, i))
            buffer_format(&names, "%s%s", names.size > 0 ? ", " : "", route->columns[i]->quoted);
    if (names.size == 0)
        return NULL;
    return arena_format(&route->arena, "COPY %s (%s) FROM STDIN", route->table->quoted,
                        finish(&route->arena, &names));
}
