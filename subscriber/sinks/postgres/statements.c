#include "subscriber/sinks/postgres/statements.h"

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/pg/bound.h"
#include "core/pg/quote.h"
#include "subscriber/sinks/postgres/kept.h"

/* These may run under the users' path (core/pg/user_path.h).
 *
 * The table is `t`. In a set's statement, the rows of the parameters are `v`, whose columns are named
 * so as not to be taken for the table's, which a bound does not qualify. */
struct draft {
    const struct route *route;
    enum purpose purpose;
    bool is_set;
    const char *mask;
    struct arena arena;
    struct parameter *parameters;
    size_t parameter_count;
};

/* Stands for `v` until all the parameters are known. No name or bound can hold it. */
#define ROWS_PLACE "\xFF"

#define SQL(...) arena_format(&draft->arena, __VA_ARGS__)

static void add_item(struct buffer *list, const char *separator, const char *item)
{
    buffer_separate(list, separator);
    buffer_add_text(list, item);
}

/* Values */

static const char *parameter(struct draft *draft, enum provenance from, size_t column)
{
    bool has_one_row = draft->is_set && draft->purpose != FOR_UPDATE_ALIKE;
    struct parameter wanted = {has_one_row && from == FROM_OLD_ROW ? FROM_NEW_ROW : from, column};
    size_t at = 0;
    while (at < draft->parameter_count &&
           (draft->parameters[at].from != wanted.from || draft->parameters[at].column != column))
        at++;
    if (at == draft->parameter_count)
        *ARRAY_PUSH(draft->parameters, draft->parameter_count) = wanted;
    return draft->is_set ? SQL("v.\"$%zu\"", at + 1) : SQL("$%zu", at + 1);
}

static const char *commit_time(struct draft *draft)
{
    return SQL("%s::timestamptz", parameter(draft, FROM_TIME, 0));
}

static const char *new_value(struct draft *draft, size_t column)
{
    return SQL("%s::%s", parameter(draft, FROM_NEW_ROW, column), draft->route->columns[column]->loose_type);
}

/* What a column becomes, given the name of the row that it replaces. */
static const char *next_value(struct draft *draft, size_t i, const char *before)
{
    const char *old = SQL("%s.%s", before, draft->route->columns[i]->quoted);
    if (draft->mask[i] == MASK_UNCHANGED && !draft->is_set)
        return old;
    if (draft->mask[i] == MASK_UNCHANGED)
        return SQL("CASE substr(%s, %zu, 1) WHEN '%c' THEN %s ELSE %s END", parameter(draft, FROM_MASK, 0),
                   i + 1, MASK_UNCHANGED, old, new_value(draft, i));
    if (draft->purpose == FOR_OVERWRITE && draft->route->rule == DEDUP_MERGE)
        return SQL("CASE WHEN %s IS NULL THEN %s ELSE %s END", parameter(draft, FROM_NEW_ROW, i), old,
                   new_value(draft, i));
    return new_value(draft, i);
}

/* Conditions */

/* The cast of a domain lets the planner find the operator of an enum or array below it. */
static const char *equality(struct draft *draft, enum provenance from, size_t i)
{
    const struct target_column *column = draft->route->columns[i];
    return SQL("t.%s%s%s %s %s::%s", column->quoted, column->is_domain ? "::" : "",
               column->is_domain ? column->loose_type : "", tables_equals(column), parameter(draft, from, i),
               column->exact_type);
}

static const char *if_in_share(struct draft *draft, const char *match)
{
    const struct share *share = &draft->route->table->share;
    return SQL("%s%s", match[0] != '\0' ? match : "true",
               draft->is_set ? share->and_joined : share->and_condition);
}

static const char *match_key(struct draft *draft, const bool *key, enum provenance from)
{
    const struct route *route = draft->route;
    struct buffer terms = {0};
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (key[i])
            add_item(&terms, " AND ",
                     draft->mask[i] == MASK_NULL ? SQL("t.%s IS NULL", route->columns[i]->quoted)
                                                 : equality(draft, from, i));
    if (key == route->finds_row && route->shape.bound[0] != '\0')
        buffer_format(&terms, " AND (%s)", bound_qualify(&draft->arena, route->shape.bound));
    return if_in_share(draft, arena_move_text(&draft->arena, &terms));
}

static const char *if_current(struct draft *draft, const char *match)
{
    const char *end = policy_end_column(draft->route->write);
    return end != NULL ? SQL("%s AND t.%s IS NULL", match, end) : match;
}

/* Of the table's row given NULL. */
static const char *row_text(struct draft *draft, const enum provenance *from)
{
    const struct route *route = draft->route;
    struct buffer list = {0};
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (route_writes(route, i))
            add_item(&list, ", ",
                     from != NULL ? SQL("%s::%s", parameter(draft, *from, i), route->columns[i]->exact_type)
                                  : SQL("t.%s", route->columns[i]->quoted));
    return SQL("ROW(%s)::text", arena_move_text(&draft->arena, &list));
}

/* The text decides, because not every type has an equality and 1.0 equals 1.00. The equalities before it
 * are quicker, and may use an index. */
static const char *match_whole_row(struct draft *draft, enum provenance from)
{
    const struct route *route = draft->route;
    struct buffer quick = {0};
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (route_writes(route, i) && route->columns[i] == route->table->chunk_column)
            buffer_format(&quick, "%s AND ", equality(draft, from, i));
        else if (route_writes(route, i) && route->columns[i]->equals[0] != '\0')
            buffer_format(&quick, "(%s OR %s IS NULL) AND ", equality(draft, from, i),
                          parameter(draft, from, i));
    return if_in_share(draft, SQL("%s %s = %s", arena_move_text(&draft->arena, &quick), row_text(draft, NULL),
                                  row_text(draft, &from)));
}

/* One of the rows that match. A hypertable's have no places (hypertables.h), so there the first sets a flag,
 * which the subquery clears once for each run. */
static const char *one_of(struct draft *draft, const char *match)
{
    const struct target_table *table = draft->route->table;
    if (table->chunk_column == NULL)
        return SQL("(t.tableoid, t.ctid) = (SELECT t.tableoid, t.ctid FROM %s t WHERE %s LIMIT 1)",
                   table->rows, match);
    return SQL(
        "%s AND CASE WHEN %s THEN (SELECT pg_catalog.set_config('runnel.taken', '', true)) = pg_catalog.current_setting('runnel.taken', true)"
        " AND pg_catalog.set_config('runnel.taken', 'yes', true) <> '' END",
        match, match);
}

/* The one current row that an update or a delete is for. */
static const char *match_old_row(struct draft *draft)
{
    const struct route *route = draft->route;
    if (route->has_key)
        return if_current(draft, match_key(draft, route->finds_row, FROM_OLD_ROW));
    return one_of(draft, if_current(draft, match_whole_row(draft, FROM_OLD_ROW)));
}

static const char *unless_older(struct draft *draft, const char *match)
{
    size_t i = draft->route->newest_column;
    if (i == NO_COLUMN || draft->mask[i] == MASK_UNCHANGED)
        return match;
    const struct target_column *column = draft->route->columns[i];
    return SQL("%s AND (t.%s IS NULL OR t.%s::%s OPERATOR(pg_catalog.<=) %s::%s)", match, column->quoted,
               column->quoted, column->loose_type, parameter(draft, FROM_NEW_ROW, i), column->exact_type);
}

static const char *unless_expired(struct arena *arena, const struct route *route, const char *match,
                                  const char *now)
{
    const char *time = quote_name(arena, text_field(route->record->source, "time"));
    return arena_format(arena, "%s AND (t.%s OPERATOR(pg_catalog.>=) %s OR t.%s IS NULL)", match, time,
                        event_time_from(arena, route->time_unit,
                                        arena_format(arena, "(%s - interval '%lld ms')", now,
                                                     (long long)route->retention_ms)),
                        time);
}

/* Statements */

/* "" if there is nothing to set. */
static const char *assignments(struct draft *draft, const bool *key)
{
    const struct route *route = draft->route;
    struct buffer list = {0};
    /* A compressed chunk may refuse to have it set, even to what it is. A new one is written as a move. */
    bool keeps_key =
        route->table->chunk_column != NULL && (draft->purpose != FOR_UPDATE || route->may_delete_freely);
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (route_writes(route, i) && !route->columns[i]->is_always_identity && !(keeps_key && key[i]) &&
            !(draft->is_set ? key[i] : draft->mask[i] == MASK_UNCHANGED))
            add_item(&list, ", ", SQL("%s = %s", route->columns[i]->quoted, next_value(draft, i, "t")));
    return arena_move_text(&draft->arena, &list);
}

static const char *removal(struct arena *arena, const struct route *route, const char *now, bool is_set,
                           const char *match)
{
    const char *end = policy_end_column(route->write);
    if (end != NULL)
        return arena_format(arena, "UPDATE %s t SET %s = %s WHERE %s", route->table->rows, end, now, match);
    return arena_format(arena, "DELETE FROM %s t%s WHERE %s", route->table->rows,
                        is_set ? " USING " ROWS_PLACE : "", match);
}

static const char *render_removal(struct draft *draft, const char *match)
{
    return removal(&draft->arena, draft->route, draft->route->write != WRITE_MIRROR ? commit_time(draft) : "",
                   draft->is_set, match);
}

/* Of the new row alone or, given the name of the row that it replaces, with what it takes from that. */
static const char *insert_select(struct draft *draft, const char *before)
{
    const struct route *route = draft->route;
    struct buffer names = {0};
    struct buffer values = {0};
    for (size_t n = 0; n < route->table->column_count; n++) {
        const struct target_column *column = &route->table->columns[n];
        const char *value =
            before != NULL && route->write == WRITE_MIRROR ? SQL("%s.%s", before, column->quoted) : NULL;
        for (size_t i = 0; i < route->shape.column_count; i++)
            if (route->columns[i] == column && !column->is_generated)
                value = before != NULL ? next_value(draft, i, before) : new_value(draft, i);
        if (route->write == WRITE_HISTORY && text_equal(column->name, VALID_FROM))
            value = commit_time(draft);
        if (column == route->table->share.column)
            value = route->table->share.value;
        if (value != NULL && !column->is_generated) {
            add_item(&names, ", ", column->quoted);
            add_item(&values, ", ", value);
        }
    }
    bool has_columns = names.size > 0;
    return SQL("INSERT INTO %s %s%s%s OVERRIDING SYSTEM VALUE SELECT %s%s", route->table->quoted,
               has_columns ? "(" : "", arena_move_text(&draft->arena, &names), has_columns ? ")" : "",
               arena_move_text(&draft->arena, &values), draft->is_set ? " FROM " ROWS_PLACE : "");
}

static const char *render_move(struct draft *draft, const char *match)
{
    return SQL("WITH gone AS (%s RETURNING t.*) %s FROM gone", render_removal(draft, match),
               insert_select(draft, "gone"));
}

static const char *render_update(struct draft *draft, const bool *key, const char *match)
{
    const struct route *route = draft->route;
    if (route->write == WRITE_HISTORY)
        return render_move(draft, match);
    /* An identity column cannot be set. If it has changed, the update must find no row. */
    for (size_t i = 0; draft->purpose == FOR_UPDATE && i < route->shape.column_count; i++)
        if (route_writes(route, i) && route->columns[i]->is_always_identity)
            match = SQL("%s AND %s", match, equality(draft, FROM_NEW_ROW, i));
    const char *list = assignments(draft, key);
    if (list[0] == '\0')
        return SQL("SELECT FROM %s t%s WHERE %s", route->table->rows, draft->is_set ? ", " ROWS_PLACE : "",
                   match);
    return SQL("UPDATE %s t SET %s%s WHERE %s", route->table->rows, list,
               draft->is_set ? " FROM " ROWS_PLACE : "", match);
}

static const char *render_upsert(struct draft *draft)
{
    const struct route *route = draft->route;
    struct buffer key = {0};
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (route->dedup_key[i])
            add_item(&key, ", ", route->columns[i]->quoted);
    if (route->table->share.column != NULL)
        add_item(&key, ", ", route->table->share.column->quoted);
    const char *list = assignments(draft, route->dedup_key);
    return SQL("%s ON CONFLICT (%s) DO %s%s", insert_select(draft, NULL),
               arena_move_text(&draft->arena, &key), list[0] != '\0' ? "UPDATE SET " : "NOTHING", list);
}

/* It counts one row unless a current one was there. A soft-deleted row with the key comes back. */
static const char *render_add(struct draft *draft, const bool *key)
{
    const char *table = draft->route->table->rows;
    const char *match =
        key != NULL ? match_key(draft, key, FROM_NEW_ROW) : match_whole_row(draft, FROM_NEW_ROW);
    const char *is_absent = SQL("NOT EXISTS (SELECT FROM %s t WHERE %s)", table, if_current(draft, match));
    if (draft->route->write != WRITE_SOFT_DELETE || key == NULL)
        return SQL("%s WHERE %s", insert_select(draft, NULL), is_absent);
    const char *list = assignments(draft, key);
    return SQL("WITH revived AS (UPDATE %s t SET %s%s" DELETED_AT " = NULL WHERE %s AND %s RETURNING 1),"
               " added AS (%s WHERE NOT EXISTS (SELECT FROM %s t WHERE %s) RETURNING 1)"
               " SELECT FROM revived UNION ALL SELECT FROM added",
               table, list, list[0] != '\0' ? ", " : "", one_of(draft, match), is_absent,
               insert_select(draft, NULL), table, match);
}

static const char *render_delete(struct draft *draft)
{
    const char *match = match_old_row(draft);
    return render_removal(draft, draft->route->retention_ms == 0 ? match
                                                                 : unless_expired(&draft->arena, draft->route,
                                                                                  match, commit_time(draft)));
}

/* Rows that are alike are numbered on both sides, so that each change gets one of its own. */
static const char *render_alike(struct draft *draft)
{
    const struct target_table *table = draft->route->table;
    const char *rows = SQL(
        "WITH sent AS (SELECT *, row_number() OVER (PARTITION BY text) twin FROM (SELECT v.*, %s COLLATE \"C\" AS text FROM " ROWS_PLACE
        ") s),"
        " stored AS (SELECT *, row_number() OVER (PARTITION BY text) twin FROM (SELECT t.tableoid leaf, t.ctid place, %s COLLATE \"C\" AS text"
        " FROM %s t WHERE true%s OFFSET 0) s WHERE text IN (SELECT text FROM sent))",
        row_text(draft, &(enum provenance){FROM_OLD_ROW}), row_text(draft, NULL), table->rows,
        table->share.and_condition);
    const char *pairs =
        "sent v JOIN stored s USING (text, twin) WHERE t.tableoid = s.leaf AND t.ctid = s.place";
    if (draft->purpose == FOR_DELETE_ALIKE)
        return SQL("%s DELETE FROM %s t USING %s", rows, table->rows, pairs);
    return SQL("%s UPDATE %s t SET %s FROM %s", rows, table->rows,
               assignments(draft, draft->route->finds_row), pairs);
}

static const char *render(struct draft *draft)
{
    const struct route *route = draft->route;
    switch (draft->purpose) {
    case FOR_INSERT:
        return insert_select(draft, NULL);
    case FOR_UPSERT:
        return render_upsert(draft);
    case FOR_ADD:
        return render_add(draft, route->dedup_key);
    case FOR_OVERWRITE:
        return render_update(
            draft, route->dedup_key,
            unless_older(draft, if_current(draft, match_key(draft, route->dedup_key, FROM_NEW_ROW))));
    case FOR_PROBE:
        parameter(draft, FROM_MASK, 0); /* so that there is an array, even if the whole key is NULL */
        return SQL("SELECT v.n FROM " ROWS_PLACE " WHERE EXISTS (SELECT FROM %s t WHERE %s)",
                   route->table->rows, match_key(draft, route->dedup_key, FROM_NEW_ROW));
    case FOR_LATEST:
        parameter(draft, FROM_MASK, 0);
        return SQL("SELECT v.n, (SELECT pg_catalog.max(t.%s) FROM %s t WHERE %s) FROM " ROWS_PLACE,
                   route->columns[route->time_column]->quoted, route->table->rows,
                   match_key(draft, route->series_key, FROM_NEW_ROW));
    case FOR_TWIN:
        return SQL("SELECT FROM %s t WHERE %s OFFSET 1 LIMIT 1", route->table->rows,
                   if_current(draft, match_key(draft, route->dedup_key, FROM_NEW_ROW)));
    case FOR_REUSE:
        return reuse_statement(&draft->arena, route->reuse, route->subscription, route->table,
                               SQL("%s t WHERE %s AND %s <> %s COLLATE \"C\"", route->table->rows,
                                   match_key(draft, route->dedup_key, FROM_NEW_ROW), row_text(draft, NULL),
                                   row_text(draft, &(enum provenance){FROM_NEW_ROW})));
    case FOR_UPDATE:
        return render_update(draft, route->finds_row, unless_older(draft, match_old_row(draft)));
    case FOR_BRING:
        return render_add(draft, route->has_key ? route->finds_row : NULL);
    case FOR_MOVE:
        return render_move(draft, match_old_row(draft));
    case FOR_PURGE:
        return SQL("DELETE FROM %s t WHERE %s AND %s", route->table->rows,
                   match_key(draft, route->finds_row, FROM_NEW_ROW),
                   route->write == WRITE_SOFT_DELETE
                       ? "t." DELETED_AT " IS NOT NULL"
                       : SQL("NOT (%s)", match_key(draft, route->finds_row, FROM_OLD_ROW)));
    case FOR_UPDATE_ALIKE:
    case FOR_DELETE_ALIKE:
        return render_alike(draft);
    case FOR_DELETE:
        break;
    }
    return render_delete(draft);
}

static const char *with_rows(struct draft *draft, const char *sql)
{
    const char *place = strchr(sql, ROWS_PLACE[0]);
    if (place == NULL)
        return sql;
    struct buffer list = {0};
    for (size_t i = 1; i <= draft->parameter_count; i++)
        add_item(&list, ", ", SQL("pg_catalog.unnest($%zu) \"$%zu\"", i, i));
    if (draft->purpose == FOR_PROBE || draft->purpose == FOR_LATEST)
        add_item(&list, ", ", "generate_series(0, pg_catalog.cardinality($1) - 1) n");
    if (draft->route->table->share.column != NULL)
        add_item(&list, ", ", SQL("%s \"$origin\"", draft->route->table->share.value));
    return SQL("%.*s(SELECT %s) v%s", (int)(place - sql), sql, arena_move_text(&draft->arena, &list),
               place + 1);
}

void statements_render(struct route *route, enum purpose purpose, bool is_set, const char *mask,
                       struct route_statement *statement)
{
    struct draft draft = {route, purpose, is_set, .mask = mask};
    const char *sql = arena_string(&route->arena, with_rows(&draft, render(&draft)));
    statement->statement = (struct statement){sql, draft.parameter_count, is_set, .path = route->table->path};
    statement->parameters = draft.parameters;
    arena_free(&draft.arena);
}

const char *statements_copy(struct route *route)
{
    struct buffer names = {0};
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (route_writes(route, i))
            add_item(&names, ", ", route->columns[i]->quoted);
    if (route->table->share.column != NULL)
        add_item(&names, ", ", route->table->share.column->quoted);
    if (names.size == 0)
        return NULL;
    return arena_format(&route->arena, "COPY %s (%s) FROM STDIN", route->table->quoted,
                        arena_move_text(&route->arena, &names));
}

const char *statements_remove_all(const struct route *route, int64_t time_us, struct arena *arena)
{
    const char *end = policy_end_column(route->write);
    const char *now = arena_format(arena, "timestamptz '%s'", clock_format(time_us).text);
    const char *match = route->shape.bound[0] != '\0'
                            ? arena_format(arena, "(%s)", bound_qualify(arena, route->shape.bound))
                            : "true";
    match = arena_format(arena, "%s%s", match, route->table->share.and_condition);
    if (kept_has_bounds(route->record))
        match = arena_format(arena, "%s AND NOT %s", match, kept_condition(arena, route->record));
    if (end != NULL)
        match = arena_format(arena, "%s AND t.%s IS NULL", match, end);
    return removal(arena, route, now, false,
                   route->retention_ms != 0 ? unless_expired(arena, route, match, now) : match);
}
