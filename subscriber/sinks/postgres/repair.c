#include "subscriber/sinks/postgres/repair.h"

#include "subscriber/sinks/postgres/skipped.h"
#include "subscriber/sinks/postgres/target.h"

#include <stdlib.h>

#define AT_PLACE "t.tableoid = p.leaf AND t.ctid = p.place"

/* Each takes the first and the last number of a span of pairs. */
struct repair_statements {
    const char *update; /* NULL if it has nothing to set */
    const char
        *replace; /* the same as a delete and an insert: it can swap unique values, and set identities */
    const char *insert;
    const char *count_changed;
};

static bool expect_rows(const struct diff *diff, PGresult *result, uint64_t rows, struct error *err)
{
    bool ok = result != NULL && pg_rows_affected(result) == rows;
    if (!ok && result != NULL) {
        error_set(err, ERROR_RETRY, "rows of %s changed on the target in the middle of its repair",
                  diff->mapping->table->label);
        error_hint(err, "Something else writes this table, or a trigger on it suppresses changes.");
    }
    PQclear(result);
    return ok;
}

bool repair_delete_extra(struct repair *repair, struct error *err)
{
    const struct diff *diff = repair->diff;
    PGresult *result =
        pg_command(diff->pg, err, "DELETE FROM %s t USING %s p WHERE " AT_PLACE " AND " DIFF_IS_EXTRA,
                   diff->mapping->table->quoted, diff->pairs);
    if (result == NULL && error_is_sqlstate(err, "23503"))
        error_hint(err, "Let the role set session_replication_role, or drop the foreign key on the target.");
    return expect_rows(diff, result, diff->extra, err);
}

static const char *join(struct arena *arena, struct buffer *list)
{
    const char *text = arena_string(arena, buffer_text(list));
    buffer_free(list);
    return text;
}

static const char *render_replace(struct arena *arena, const struct diff *diff, const char *span)
{
    const struct mapping *mapping = diff->mapping;
    struct buffer names = {0};
    struct buffer values = {0};
    for (size_t n = 0; n < mapping->table->column_count; n++) {
        const struct target_column *column = &mapping->table->columns[n];
        bool is_wanted = false;
        for (size_t i = 0; i < mapping->column_count; i++)
            is_wanted |= mapping->targets[i] == column;
        if (column->is_generated)
            continue;
        buffer_format(&names, "%s%s", names.size > 0 ? ", " : "", column->quoted);
        buffer_format(&values, "%s%s.%s", values.size > 0 ? ", " : "", is_wanted ? "w" : "(gone.own)",
                      column->quoted);
    }
    /* The sort has every row deleted before the first is inserted. */
    return arena_format(arena,
                        "WITH gone AS (DELETE FROM %s t USING %s p WHERE " AT_PLACE " AND " DIFF_IS_CHANGED
                        " AND %s"
                        " RETURNING p.id, p.wanted, t.*::%s own) INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE"
                        " SELECT %s FROM gone JOIN %s w ON w.ctid = gone.wanted ORDER BY gone.id",
                        mapping->table->quoted, diff->pairs, span, mapping->table->quoted,
                        mapping->table->quoted, join(arena, &names), join(arena, &values), diff->wanted);
}

static struct repair_statements render(struct arena *arena, const struct diff *diff)
{
    static const char span[] = "p.id BETWEEN $1::int8 AND $2::int8";
    const struct mapping *mapping = diff->mapping;
    const char *table = mapping->table->quoted;
    struct buffer assignments = {0};
    struct buffer values = {0};
    for (size_t i = 0; i < mapping->column_count; i++) {
        const char *name = mapping->targets[i]->quoted;
        buffer_format(&values, "%sw.%s", i > 0 ? ", " : "", name);
        if (!mapping->columns[i].is_key)
            buffer_format(&assignments, "%s%s = w.%s", assignments.size > 0 ? ", " : "", name, name);
    }
    bool has_columns = mapping->column_count > 0;
    return (struct repair_statements){
        .update = assignments.size == 0
                      ? NULL
                      : arena_format(arena,
                                     "UPDATE %s t SET %s FROM %s p JOIN %s w ON w.ctid = p.wanted"
                                     " WHERE " AT_PLACE " AND " DIFF_IS_CHANGED " AND %s",
                                     table, join(arena, &assignments), diff->pairs, diff->wanted, span),
        .replace = render_replace(arena, diff, span),
        .insert = arena_format(arena,
                               "INSERT INTO %s %s%s%s OVERRIDING SYSTEM VALUE SELECT %s FROM %s p"
                               " JOIN %s w ON w.ctid = p.wanted WHERE " DIFF_IS_MISSING " AND %s",
                               table, has_columns ? "(" : "", mapping->list, has_columns ? ")" : "",
                               join(arena, &values), diff->pairs, diff->wanted, span),
        .count_changed = arena_format(arena, "SELECT count(*) FROM %s p WHERE " DIFF_IS_CHANGED " AND %s",
                                      diff->pairs, span)};
}

struct span {
    uint64_t first, last;
};

static PGresult *run_for_span(const struct diff *diff, const char *sql, struct span span, struct error *err)
{
    return pg_query(diff->pg, sql,
                    PARAMS(pg_number((int64_t)span.first).text, pg_number((int64_t)span.last).text), err);
}

static bool write_rows(const struct diff *diff, const struct repair_statements *statements,
                       const char *change, struct span span, struct error *err)
{
    PGresult *result = run_for_span(diff, statements->count_changed, span, err);
    if (result == NULL)
        return false;
    uint64_t changed = (uint64_t)pg_integer(result, 0, 0);
    PQclear(result);
    if (changed > 0 && !expect_rows(diff, run_for_span(diff, change, span, err), changed, err))
        return false;
    result = run_for_span(diff, statements->insert, span, err);
    PQclear(result);
    return result != NULL;
}

/* All of the span or, with a blocking error, nothing. */
static bool try_span(const struct diff *diff, const struct repair_statements *statements, const char *change,
                     struct span span, struct error *err)
{
    struct error later;
    if (!pg_exec(diff->pg, err, "SAVEPOINT span"))
        return false;
    if (write_rows(diff, statements, change, span, err))
        return pg_exec(diff->pg, err, "RELEASE span");
    if (err->kind == ERROR_BLOCKING && !pg_exec(diff->pg, &later, "ROLLBACK TO span; RELEASE span"))
        *err = later;
    return false;
}

static bool set_aside(struct repair *repair, uint64_t id, struct error *err)
{
    const struct diff *diff = repair->diff;
    const char *table = diff->mapping->table->label;
    struct error refusal = *err;
    struct arena arena = {0};
    PGresult *result = pg_query(diff->pg,
                                arena_format(&arena,
                                             "SELECT '(' || $1 || ')=' || p.key, row_to_json(w.*) FROM %s p"
                                             " JOIN %s w ON w.ctid = p.wanted WHERE p.id = $2::int8",
                                             diff->pairs, diff->wanted),
                                PARAMS(diff->mapping->key_names, pg_number((int64_t)id).text), err);
    arena_free(&arena);
    if (result == NULL)
        return false;
    struct skipped_row row = {PQgetvalue(result, 0, 0), "copy", .new_row = PQgetvalue(result, 0, 1)};
    bool is_on_record;
    bool ok = skipped_has_key(diff->pg, repair->subscription, table, row.key, &is_on_record, err);
    if (ok && !is_on_record) {
        skipped_explain(&refusal, repair->subscription, table, &row, row.key);
        if (repair->answers == NULL)
            error_hint(&refusal, "Mend the cause on the target, and repair again.");
        *err = refusal;
        ok = repair->answers != NULL && answers_has(repair->answers, refusal.id, ANSWER_SKIP) &&
             skipped_add(diff->pg, repair->subscription, &row, &refusal, err);
        repair->newly_skipped++;
    }
    repair->left_out++;
    PQclear(result);
    return ok;
}

/* Halves a span that fails, down to the rows that the target refuses. */
static bool write_span(struct repair *repair, const struct repair_statements *statements, struct span span,
                       struct error *err)
{
    const struct diff *diff = repair->diff;
    if (try_span(diff, statements, statements->update != NULL ? statements->update : statements->replace,
                 span, err))
        return true;
    /* Outside replica mode, a delete could cascade. */
    bool may_replace = diff->changed > 0 && (repair->is_replica || !diff->mapping->table->is_referenced);
    if (err->kind == ERROR_BLOCKING && may_replace &&
        try_span(diff, statements, statements->replace, span, err))
        return true;
    if (!target_refuses_row(err))
        return false;
    if (span.first == span.last)
        return set_aside(repair, span.first, err);
    uint64_t middle = span.first + (span.last - span.first) / 2;
    return write_span(repair, statements, (struct span){span.first, middle}, err) &&
           write_span(repair, statements, (struct span){middle + 1, span.last}, err);
}

bool repair_write_wanted(struct repair *repair, struct error *err)
{
    const struct diff *diff = repair->diff;
    if (diff->missing + diff->changed == 0)
        return true;
    struct arena arena = {0};
    struct repair_statements statements = render(&arena, diff);
    bool ok = write_span(repair, &statements, (struct span){1, diff->pair_count}, err);
    arena_free(&arena);
    return ok;
}
