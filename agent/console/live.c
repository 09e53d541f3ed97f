/* The backends `source`, `target` and `skipped`: SQL that is rendered from the tree, and run read-only. */
#include "agent/console/query.h"
#include "core/base/clock.h"
#include "core/base/text.h"
#include "core/pg/quote.h"
#include "publisher/inquiry.h"
#include "subscriber/sinks/postgres/inquiry.h"
#include "subscriber/sinks/postgres/target.h"

#include <math.h>

/* Reading a table costs the server's planner about a fiftieth for each row. */
#define ROWS_PER_COST 50
#define OWN_TABLE_COLUMN OWN_COLUMN_PREFIX "_table"

/* Of several tables, the columns that all have, with one type. */
static void find_columns(struct query *query, const json_t *tables)
{
    json_t *labels = json_array();
    const char *name;
    json_t *type;
    query_add_column(query, "_table", TEXT_OID, json_array_size(tables) == 1);
    json_object_foreach (json_object_get(json_array_get(tables, 0), "columns"), name, type) {
        bool is_common = true;
        for (size_t i = 0; i < json_array_size(tables); i++)
            is_common &= json_equal(
                type, json_object_get(json_object_get(json_array_get(tables, i), "columns"), name));
        if (is_common)
            query_add_column(query, text_equal(name, "_table") ? OWN_TABLE_COLUMN : name,
                             (uint32_t)json_integer_value(type), false);
    }
    for (size_t i = 0; i < json_array_size(tables); i++)
        json_array_append(labels, json_object_get(json_array_get(tables, i), "label"));
    json_object_set_new(query->plan, "tables", labels);
}

static void add_rows(struct buffer *sql, struct query *query, const json_t *tables)
{
    struct arena *arena = &query->arena;
    for (size_t n = 0; n < json_array_size(tables); n++) {
        const json_t *table = json_array_get(tables, n);
        buffer_format(sql, "%sSELECT %s::text _table", n > 0 ? " UNION ALL " : "",
                      quote_literal(arena, text_field(table, "label")));
        for (size_t i = 1; i < query->column_count; i++)
            buffer_format(sql, ", %s%s",
                          text_equal(query->columns[i].name, OWN_TABLE_COLUMN) ? "_table AS " : "",
                          quote_name(arena, query->columns[i].name));
        buffer_format(sql, " FROM %s", text_field(table, query->request->is_wide ? "all_rows" : "rows"));
    }
}

static const char *column_sql(struct query *query, const char *name)
{
    return arena_format(&query->arena, "q.%s", quote_name(&query->arena, name));
}

static const char *render(struct query *query, const json_t *tables)
{
    static const char *const functions[] = {
        [ITEM_COLUMN] = "", [ITEM_COUNT] = "count", [ITEM_MIN] = "min", [ITEM_MAX] = "max"};
    const struct select *select = query->select;
    const char **tested = (const char **)arena_take(&query->arena, query->tested_count * sizeof(char *));
    struct buffer sql = {0};
    buffer_add_text(&sql, "SELECT ");
    for (size_t i = 0; i < query->result.column_count; i++) {
        const struct result_column *column = &query->result.columns[i];
        buffer_format(&sql, "%s%s(%s)", i > 0 ? ", " : "", functions[column->kind],
                      column->place == NO_PLACE ? "*"
                                                : column_sql(query, query->columns[column->place].name));
    }
    buffer_add_text(&sql, " FROM (");
    add_rows(&sql, query, tables);
    for (size_t i = 0; i < query->tested_count; i++)
        tested[i] = column_sql(query, query->columns[query->tested[i]].name);
    buffer_format(&sql, ") q WHERE %s",
                  query->predicate != NULL ? predicate_render(query->predicate, tested, &query->arena)
                                           : "true");
    for (size_t i = 0; i < select->order_count; i++)
        buffer_format(&sql, "%s%s %s NULLS %s", i > 0 ? ", " : " ORDER BY ",
                      column_sql(query, select->order[i].column),
                      select->order[i].is_descending ? "DESC" : "ASC",
                      select->order[i].has_nulls_first ? "FIRST" : "LAST");
    if (select->limit != NO_LIMIT_OF_ROWS)
        buffer_format(&sql, " LIMIT %lld", (long long)select->limit);
    const char *text = arena_string(&query->arena, buffer_text(&sql));
    buffer_free(&sql);
    return text;
}

static bool show_plan(struct query *query, struct pg *pg, const char *sql, struct error *err)
{
    json_t *plans =
        pg_query_json(pg, arena_format(&query->arena, "EXPLAIN (FORMAT JSON) %s", sql), NO_PARAMS, err);
    if (plans == NULL)
        return false;
    double cost =
        json_number_value(json_object_get(json_object_get(json_array_get(plans, 0), "Plan"), "Total Cost"));
    json_decref(plans);
    query_plan_terms(query, NULL);
    return query_show_plan(query, "what the server's own plan does",
                           (uint64_t)fmin(cost * ROWS_PER_COST, 1e18), false, err);
}

static bool limit_time(const struct query *query, struct pg *pg, struct error *err)
{
    int64_t left_ms = LESSER(GREATER(query->deadline_ms - clock_steady_ms(), 1), INT32_MAX);
    return query_check_time(query, err) &&
           pg_exec(pg, err, "SET statement_timeout = %lld; SET idle_in_transaction_session_timeout = %lld",
                   (long long)left_ms, (long long)left_ms);
}

/* A row at a time, however wide they are. */
static bool fetch(struct query *query, struct pg *pg, const char *sql, struct error *err)
{
    struct result *result = &query->result;
    struct value *values = arena_take(&query->arena, result->column_count * sizeof *values);
    if (!limit_time(query, pg, err) || !result_begin(result, query->listener, err))
        return false;
    if (PQsendQueryParams(pg->conn, sql, 0, NULL, NULL, NULL, NULL, 0) != 1 ||
        PQsetSingleRowMode(pg->conn) != 1) {
        pg_error(pg, NULL, err);
        return false;
    }
    bool ok = true;
    for (bool is_row = true; ok && is_row;) {
        PGresult *row = NULL;
        ok = query_check_time(query, err) && pg_next_result(pg, &row, err);
        is_row = ok && PQresultStatus(row) == PGRES_SINGLE_TUPLE;
        for (int i = 0; is_row && i < (int)result->column_count; i++)
            values[i] = (struct value){PQgetisnull(row, 0, i) ? VALUE_NULL : VALUE_TEXT,
                                       bytes_of(PQgetvalue(row, 0, i))};
        if (is_row)
            ok = result_put(result, values, err);
        else if (ok && !(ok = PQresultStatus(row) == PGRES_TUPLES_OK))
            pg_error(pg, row, err);
        PQclear(row);
    }
    return ok && result_flush(result, err);
}

static bool run_on(struct query *query, struct pg *pg, struct error *err)
{
    const struct console_scope *scope = query->scope;
    if (!limit_time(query, pg, err) || !pg_exec(pg, err, "BEGIN READ ONLY"))
        return false;
    json_t *tables = query->backend == BACKEND_SOURCE
                         ? publisher_list_rows(pg, scope->publication, scope->folder, &query->tables, err)
                         : target_list_rows(pg, scope->subscription_name, &query->tables,
                                            query->backend == BACKEND_SKIPPED, err);
    bool ok = tables != NULL && (json_array_size(tables) > 0 || query_refuse_table(query, err));
    if (ok)
        find_columns(query, tables);
    ok = ok && query_bind(query, pg, err) &&
         result_open(&query->result, query->select, query->columns, query->column_count, true, err);
    const char *sql = ok ? render(query, tables) : NULL;
    json_decref(tables);
    return ok && show_plan(query, pg, sql, err) && (query->request->explains || fetch(query, pg, sql, err));
}

bool query_live(struct query *query, struct error *err)
{
    const struct subscription_config *config = query->scope->subscription;
    struct pg *target = NULL;
    struct pg_address address = config != NULL ? target_address(config) : (struct pg_address){0};
    if (query->backend != BACKEND_SOURCE)
        target = pg_open(&address, PG_SQL, query->stop, err);
    bool ok = query->backend == BACKEND_SOURCE
                  ? query_reach_source(query, err) && run_on(query, query->source, err)
                  : target != NULL && run_on(query, target, err);
    pg_close(target);
    if (!ok && error_is_sqlstate(err, "57014"))
        error_hint(err, "Narrow the query, or raise --timeout.");
    if (!ok && error_is_sqlstate(err, "42883"))
        err->kind = ERROR_USAGE;
    return ok;
}
