#include "subscriber/sinks/postgres/repair.h"

#include "core/pg/quote.h"
#include "core/pg/user_path.h"
#include "subscriber/sinks/postgres/skipped.h"
#include "subscriber/sinks/postgres/target.h"

#include <stdlib.h>

/* Each takes the first and the last number of a span of pairs. */
struct repair_statements {
    const char *update; /* NULL if it has nothing to set */
    /* The same as a delete and an insert: it can swap unique values, and set identities. */
    const char *replace;
    const char *insert;
    const char *count_changed;
    const char *enter; /* the users' path, under which the first three run */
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
    struct arena arena = {0};
    PGresult *result =
        pg_command(diff->pg, err, "%s%s", user_path_enter(&arena, diff->mapping->table->path),
                   mapping_removal(
                       &arena, diff->mapping, arena_format(&arena, "%s p", diff->pairs),
                       arena_format(&arena, DIFF_PRESENT_ROW " AND " DIFF_IS_EXTRA " AND %s", diff->within)));
    arena_free(&arena);
    if (result == NULL && error_is_sqlstate(err, "23503"))
        error_hint(err, "Let the role set session_replication_role, or drop the foreign key on the target.");
    else if (result == NULL && err->kind == ERROR_BLOCKING)
        error_hint(
            err,
            "The target refuses to delete a row that the source lacks. Mend the cause there, or set \"deletes: ignore\" or \"own: false\" to keep such rows.");
    return expect_rows(diff, result, diff->extra, err) &&
           user_path_leave(diff->pg, diff->mapping->table->path, err);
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
        bool is_stamp = mapping->has_valid_from && text_equal(column->name, VALID_FROM);
        bool is_carried_over = mapping->write != WRITE_HISTORY || column == mapping->table->share.column;
        if (column->is_generated || !(is_carried_over || is_wanted || is_stamp))
            continue;
        buffer_format(&names, "%s%s", names.size > 0 ? ", " : "", column->quoted);
        buffer_separate(&values, ", ");
        if (is_stamp)
            buffer_format(&values, "timestamptz '%s'", mapping->now);
        else
            buffer_format(&values, "%s.%s", is_wanted ? "w" : "(p.own)", column->quoted);
    }
    struct mapping in_place = *mapping;
    in_place.write = mapping->write == WRITE_HISTORY ? WRITE_HISTORY : WRITE_MIRROR;
    const char *removal = mapping_removal(
        arena, &in_place, arena_format(arena, "%s p", diff->pairs),
        arena_format(arena, DIFF_PRESENT_ROW " AND " DIFF_IS_CHANGED " AND %s AND %s", span, diff->within));
    /* The sort has every row deleted before the first is inserted. */
    return arena_format(
        arena,
        "WITH gone AS (%s RETURNING p.id, p.wanted, t.*::%s own) INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE"
        " SELECT %s FROM gone p JOIN %s w ON " DIFF_WANTED_ROW " ORDER BY p.id",
        removal, mapping->table->quoted, mapping->table->quoted, arena_move_text(arena, &names),
        arena_move_text(arena, &values), diff->wanted);
}

/* A missing row whose key was soft-deleted comes back in place. */
static const char *render_insert(struct arena *arena, const struct diff *diff, const char *assignments,
                                 const char *span)
{
    const struct mapping *mapping = diff->mapping;
    const struct share *share = &mapping->table->share;
    struct buffer names = {0};
    struct buffer values = {0};
    struct buffer key = {0};
    buffer_add_text(&names, mapping->list);
    for (size_t i = 0; i < mapping->column_count; i++) {
        buffer_format(&values, "%sw.%s", i > 0 ? ", " : "", mapping->targets[i]->quoted);
        if (mapping->columns[i].is_key)
            buffer_format(&key, "%st.%s", key.size > 0 ? ", " : "", mapping->targets[i]->quoted);
    }
    if (mapping->has_valid_from) {
        buffer_format(&names, "%s" VALID_FROM, names.size > 0 ? ", " : "");
        buffer_format(&values, "%stimestamptz '%s'", values.size > 0 ? ", " : "", mapping->now);
    }
    if (share->column != NULL) {
        buffer_format(&names, "%s%s", names.size > 0 ? ", " : "", share->column->quoted);
        buffer_format(&values, "%s%s", values.size > 0 ? ", " : "", share->value);
    }
    bool has_columns = names.size > 0;
    const char *missing =
        arena_format(arena, "%s p JOIN %s w ON " DIFF_WANTED_ROW " WHERE " DIFF_IS_MISSING " AND %s",
                     diff->pairs, diff->wanted, span);
    const char *insert =
        arena_format(arena, "INSERT INTO %s %s%s%s OVERRIDING SYSTEM VALUE SELECT %s FROM %s",
                     mapping->table->quoted, has_columns ? "(" : "", arena_move_text(arena, &names),
                     has_columns ? ")" : "", arena_move_text(arena, &values), missing);
    const char *old_key = arena_move_text(arena, &key);
    if (mapping->write != WRITE_SOFT_DELETE || !mapping->has_key)
        return insert;
    return arena_format(
        arena,
        "WITH revived AS (UPDATE %s t SET %s%s" DELETED_AT " = NULL FROM %s AND t." DELETED_AT
        " IS NOT NULL%s AND %s"
        " AND ROW(%s)::text COLLATE \"C\" = p.key RETURNING p.id) %s AND NOT EXISTS (SELECT FROM revived WHERE revived.id = p.id)",
        mapping->table->rows, assignments, assignments[0] != '\0' ? ", " : "", missing, share->and_condition,
        diff->within, old_key, insert);
}

static struct repair_statements render(struct arena *arena, const struct diff *diff,
                                       const struct buffer *resets)
{
    static const char span[] = "p.id BETWEEN $1::int8 AND $2::int8";
    const struct mapping *mapping = diff->mapping;
    struct buffer list = {0};
    for (size_t i = 0; i < mapping->column_count; i++) {
        const char *name = mapping->targets[i]->quoted;
        if (!mapping->columns[i].is_key || !mapping->targets[i]->prints_one_way)
            buffer_format(&list, "%s%s = w.%s", list.size > 0 ? ", " : "", name, name);
    }
    const char *assignments = arena_move_text(arena, &list);
    return (struct repair_statements){
        .update = assignments[0] == '\0' || mapping->write == WRITE_HISTORY
                      ? NULL
                      : arena_format(arena,
                                     "UPDATE %s t SET %s%.*s FROM %s p JOIN %s w ON " DIFF_WANTED_ROW
                                     " WHERE " DIFF_PRESENT_ROW " AND " DIFF_IS_CHANGED " AND %s AND %s",
                                     mapping->table->rows, assignments, (int)resets->size,
                                     resets->size > 0 ? resets->data : "", diff->pairs, diff->wanted, span,
                                     diff->within),
        .replace = render_replace(arena, diff, span),
        .insert = render_insert(arena, diff, assignments, span),
        .count_changed = arena_format(arena, "SELECT count(*) FROM %s p WHERE " DIFF_IS_CHANGED " AND %s",
                                      diff->pairs, span),
        .enter = user_path_enter(arena, mapping->table->path)};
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
    if ((statements->enter[0] != '\0' && !pg_exec(diff->pg, err, "%s", statements->enter)) ||
        (changed > 0 && !expect_rows(diff, run_for_span(diff, change, span, err), changed, err)))
        return false;
    result = run_for_span(diff, statements->insert, span, err);
    PQclear(result);
    return result != NULL && user_path_leave(diff->pg, diff->mapping->table->path, err);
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

/* With each value as text, as the stream has it. */
static const char *wanted_as_json(struct arena *arena, const struct mapping *mapping)
{
    struct buffer items = {0};
    for (size_t i = 0; i < mapping->column_count; i++) {
        const struct target_column *column = mapping->targets[i];
        buffer_format(&items, "%s%s, CASE WHEN num_nulls(w.%s) = 0 THEN format('%%s', w.%s) END",
                      i > 0 ? ", " : "", quote_literal(arena, column->name), column->quoted, column->quoted);
    }
    return arena_format(arena, "json_object(ARRAY[%s]::text[])", arena_move_text(arena, &items));
}

bool repair_set_aside(struct repair *repair, const char *condition, const struct error *cause, bool *found,
                      struct error *err)
{
    const struct diff *diff = repair->diff;
    const char *table = diff->mapping->table->source_label;
    struct error refusal = *cause;
    struct arena arena = {0};
    PGresult *result =
        pg_query(diff->pg,
                 arena_format(&arena,
                              "SELECT '(' || $1 || ')=' || p.key, %s, p.id FROM %s p"
                              " JOIN %s w ON " DIFF_WANTED_ROW " WHERE %s ORDER BY p.key LIMIT 1",
                              wanted_as_json(&arena, diff->mapping), diff->pairs, diff->wanted, condition),
                 PARAMS(diff->mapping->key_names), err);
    arena_free(&arena);
    bool ok = result != NULL;
    bool is_on_record = true;
    *found = ok && PQntuples(result) > 0;
    if (!*found) {
        PQclear(result);
        return ok;
    }
    struct skipped_row row = {PQgetvalue(result, 0, 0), "copy", .new_row = PQgetvalue(result, 0, 1)};
    repair->last_set_aside = pg_integer(result, 0, 2);
    ok = skipped_has_row(diff->pg, repair->subscription, table, &row, &refusal, &is_on_record, err);
    if (ok && !is_on_record) {
        skipped_explain(&refusal, repair->subscription, table, &row, row.new_row);
        if (repair->answers == NULL)
            error_hint(&refusal, "Mend the cause on the target, and repair again.");
        *err = refusal;
        ok = repair->answers != NULL && answers_has(repair->answers, refusal.id, ANSWER_SKIP) &&
             skipped_add(diff->pg, repair->subscription, &row, &refusal, err);
        repair->newly_skipped++;
    }
    PQclear(result);
    return ok;
}

static bool leave_out(struct repair *repair, uint64_t id, struct error *err)
{
    struct error cause = *err;
    char condition[40];
    bool found;
    text_format(condition, sizeof condition, "p.id = %llu", (unsigned long long)id);
    repair->left_out++;
    return repair_set_aside(repair, condition, &cause, &found, err);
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
    /* Halving may have parted two rows that swap a unique value. Such rows get new numbers, for a second go.
     */
    if (span.first == span.last && span.last <= diff->pair_count && error_is_sqlstate(err, "23505"))
        return pg_exec(diff->pg, err, "UPDATE %s SET id = %s WHERE id = %llu", diff->pairs,
                       pg_number((int64_t)(diff->pair_count + ++repair->put_off)).text,
                       (unsigned long long)span.first);
    if (span.first == span.last)
        return leave_out(repair, span.first, err);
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
    struct repair_statements statements = render(&arena, diff, &repair->resets);
    bool ok = write_span(repair, &statements, (struct span){1, diff->pair_count}, err) &&
              (repair->put_off == 0 ||
               write_span(repair, &statements,
                          (struct span){diff->pair_count + 1, diff->pair_count + repair->put_off}, err));
    arena_free(&arena);
    return ok;
}
