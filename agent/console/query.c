#include "agent/console/query.h"

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/base/nearest.h"
#include "core/base/text.h"
#include "publisher/publisher.h"

size_t query_find_column(const struct query *query, const char *name)
{
    return result_place_of(query->columns, query->column_count, name);
}

size_t query_add_column(struct query *query, const char *name, uint32_t type_oid, bool is_hidden)
{
    size_t place = query_find_column(query, name);
    if (place == NO_PLACE) {
        place = query->column_count;
        ARRAY_PUSH(query->columns, query->column_count)->name = arena_string(&query->arena, name);
    }
    query->columns[place].type_oid = type_oid;
    query->columns[place].is_hidden = is_hidden;
    return place;
}

bool query_reach_source(struct query *query, struct error *err)
{
    const struct publication_config *config = query->scope->publication;
    struct pg_address address = publisher_address(config);
    if (query->source == NULL)
        query->source = pg_open(&address, PG_SQL, query->stop, err);
    return query->source != NULL;
}

static bool check_column(const struct query *query, const char *name, struct error *err)
{
    if (name == NULL || query_find_column(query, name) != NO_PLACE)
        return true;
    struct nearest nearest = {.word = name};
    for (size_t i = 0; i < query->column_count; i++)
        nearest_offer(&nearest, query->columns[i].name);
    error_set(err, ERROR_USAGE, "there is no column \"%s\" here", name);
    error_hint(err, "The nearest is \"%s\". A name with capitals needs double quotes.", nearest.best);
    return false;
}

static bool bind_condition(struct query *query, struct pg *pg, struct error *err)
{
    const struct filter *where = query->select->where;
    struct names names = filter_columns(where);
    uint32_t *types = arena_take(&query->arena, names.count * sizeof *types);
    query->tested = arena_take(&query->arena, names.count * sizeof *query->tested);
    query->tested_values = arena_take(&query->arena, names.count * sizeof *query->tested_values);
    for (query->tested_count = 0; query->tested_count < names.count; query->tested_count++) {
        size_t i = query->tested_count;
        if (!check_column(query, names.items[i], err))
            return false;
        query->tested[i] = query_find_column(query, names.items[i]);
        types[i] = query->columns[query->tested[i]].type_oid;
    }
    query->predicate = predicate_bind_query(where, pg, types, err);
    if (query->predicate == NULL && pg == NULL && err->kind == ERROR_RETRY) {
        if (!query_reach_source(query, err)) {
            error_context(err, "only the source can read the query's times, fractions and own types");
            return false;
        }
        query->predicate = predicate_bind_query(where, query->source, types, err);
    }
    if (query->predicate == NULL)
        select_reword(err);
    return query->predicate != NULL;
}

bool query_bind(struct query *query, struct pg *pg, struct error *err)
{
    const struct select *select = query->select;
    bool ok = true;
    for (size_t i = 0; ok && i < select->item_count; i++)
        ok = check_column(query, select->items[i].column, err);
    for (size_t i = 0; ok && i < select->order_count; i++)
        ok = check_column(query, select->order[i].column, err);
    return ok && (select->where == NULL || bind_condition(query, pg, err));
}

enum verdict query_test(struct query *query, const struct value *row)
{
    for (size_t i = 0; i < query->tested_count; i++)
        query->tested_values[i] = row[query->tested[i]];
    return query->predicate != NULL ? predicate_test(query->predicate, query->tested_values) : VERDICT_IN;
}

bool query_check_time(const struct query *query, struct error *err)
{
    if (clock_steady_ms() < query->deadline_ms)
        return stop_check(query->stop, err);
    error_set(err, ERROR_BLOCKING, "the query has run out of time");
    error_hint(err, "Narrow it, or raise --timeout.");
    return false;
}

bool query_refuse_table(const struct query *query, struct error *err)
{
    error_set(err, ERROR_USAGE, "no table here matches %s", query->tables.items[0].text);
    error_hint(
        err,
        "\"runnel status --json\" lists the tables. Write a name with capitals as in journal.public.\"Orders\".");
    return false;
}

/* The plan */

void query_plan_terms(struct query *query, const struct zone *zones)
{
    struct arena *arena = &query->arena;
    const char **names = (const char **)arena_take(arena, query->tested_count * sizeof(char *));
    struct zone *of_table = arena_zeroed(arena, query->tested_count * sizeof *of_table);
    json_t *terms = json_array();
    for (size_t i = 0; i < query->tested_count; i++) {
        names[i] = query->columns[query->tested[i]].name;
        of_table[i].is_known = text_equal(names[i], "_table");
    }
    for (size_t n = 0; query->predicate != NULL && n < predicate_count_terms(query->predicate); n++) {
        const char *kind = predicate_is_judged(query->predicate, n, of_table)                 ? "target"
                           : zones == NULL || predicate_is_judged(query->predicate, n, zones) ? "pushdown"
                                                                                              : "scan";
        json_array_append_new(
            terms, json_pack("{ss so}", "kind", kind, "sql",
                             text_to_json(predicate_render_term(query->predicate, n, names, arena))));
    }
    json_object_set_new(query->plan, "terms", terms);
}

bool query_check_cost(const struct query *query, uint64_t cost, struct error *err)
{
    if (cost <= (uint64_t)query->request->max_cost)
        return true;
    error_set(err, ERROR_USAGE, "the query would read up to %lld rows, and the ceiling is %lld",
              (long long)number_field(query->plan, "cost"), (long long)query->request->max_cost);
    error_hint(err,
               "Narrow it by %s, joined with AND; --explain shows which terms are pushed down. Or raise %s.",
               query->backend == BACKEND_JOURNAL  ? "table, key, event time or _commit_time"
               : query->backend == BACKEND_LATEST ? "table or columns of the key"
                                                  : "a column that has an index",
               query->scope->is_for_peer ? "max_query_cost at the publisher, which --max-cost can only lower"
                                         : "--max-cost");
    return false;
}

bool query_show_plan(struct query *query, const char *reads, uint64_t cost, bool may_end_early,
                     struct error *err)
{
    json_object_update_new(query->plan,
                           json_pack("{ss sI sI sb}", "reads", reads, "cost",
                                     (json_int_t)LESSER(cost, INT64_MAX), "max_cost",
                                     (json_int_t)query->request->max_cost, "may_end_early", may_end_early));
    return result_send(query->listener, "plan", json_incref(query->plan), err) &&
           (may_end_early || query_check_cost(query, cost, err));
}

void query_note(struct query *query, const char *format, ...)
{
    struct buffer text = {0};
    struct error ignored; /* the next part fails too */
    va_list values;
    va_start(values, format);
    buffer_vformat(&text, format, values);
    va_end(values);
    result_send(query->listener, "note", text_to_json(buffer_text(&text)), &ignored);
    buffer_free(&text);
}

void query_gap(struct query *query, const struct error *what)
{
    struct error ignored; /* the next part fails too */
    if (json_array_size(query->result.rows) == 0 || result_flush(&query->result, &ignored))
        result_send(query->listener, "gap", error_to_json(what), &ignored);
}

void query_tell_unknowns(struct query *query)
{
    struct error what;
    if (query->untested > 0) {
        error_set(&what, ERROR_GAP,
                  "%llu rows are left out because the condition turns on a value that the journal lacks",
                  (unsigned long long)query->untested);
        error_detail(
            &what,
            "That is a large one that an update left alone, or one of a former type or a later column.");
        error_hint(&what, "Ask by other columns, or ask source or target.");
        query_gap(query, &what);
    }
    if (query->result.unseen > 0) {
        error_set(&what, ERROR_GAP, "%llu values that the journal lacks were taken for NULL",
                  (unsigned long long)query->result.unseen);
        error_hint(&what, "Ask source or target.");
        query_gap(query, &what);
    }
    query->untested = query->result.unseen = 0;
}
