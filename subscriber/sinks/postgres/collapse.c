#include "subscriber/sinks/postgres/collapse.h"

#include "core/pg/quote.h"
#include "core/pg/user_path.h"
#include "subscriber/sinks/postgres/hypertables.h"
#include "subscriber/sinks/postgres/skipped.h"

bool collapse_finds_twins(struct pg *pg, const struct mapping *mapping, bool *found, struct error *err)
{
    if (!user_path_prime(pg, mapping->table->quoted, mapping->table->path, err))
        return false;
    PGresult *result = pg_command(pg, err, "SELECT FROM %s WHERE %s GROUP BY %s HAVING count(*) > 1 LIMIT 1",
                                  mapping->table->rows, mapping->rows, mapping->key_list);
    *found = result != NULL && PQntuples(result) > 0;
    PQclear(result);
    return result != NULL;
}

bool collapse_twins(struct pg *pg, const struct mapping *mapping, struct error *err)
{
    const struct target_table *table = mapping->table;
    struct arena arena = {0};
    struct thawed thawed = {"true", table->rows};
    bool ok =
        table->chunk_column == NULL ||
        hypertables_thaw(
            pg, table,
            arena_format(
                &arena,
                "SELECT at FROM (SELECT %s at, count(*) OVER (PARTITION BY %s) FROM %s WHERE %s) k WHERE count > 1",
                table->chunk_column->quoted, mapping->key_list, table->rows, mapping->rows),
            &arena, &thawed, err);
    const char *twins =
        arena_format(&arena,
                     "(SELECT tableoid leaf, ctid place, row_number() OVER (PARTITION BY %s) turn"
                     " FROM %s t WHERE %s) p",
                     mapping->key_list, thawed.rows, mapping->rows);
    ok = ok && pg_exec(pg, err, "%s",
                       mapping_removal(
                           &arena, mapping, twins,
                           arena_format(&arena, DIFF_PRESENT_ROW " AND p.turn > 1 AND %s", thawed.within)));
    arena_free(&arena);
    return ok;
}

/* Gives the last row of each key every value that it lacks. As text, because arrays do not aggregate. */
static bool merge_into_last(const struct diff *diff, struct error *err)
{
    const struct mapping *mapping = diff->mapping;
    struct buffer assignments = {0};
    struct buffer values = {0};
    for (size_t i = 0; i < mapping->column_count; i++) {
        const struct target_column *column = mapping->targets[i];
        if (mapping->columns[i].is_key)
            continue;
        buffer_format(&assignments, "%s%s = m.c%zu::%s", assignments.size > 0 ? ", " : "", column->quoted, i,
                      column->exact_type);
        buffer_format(&values,
                      ", (array_agg(%s::text ORDER BY " DIFF_NUMBER
                      " DESC) FILTER (WHERE num_nulls(%s) = 0))[1] c%zu",
                      column->quoted, column->quoted, i);
    }
    bool ok = assignments.size == 0 || pg_exec(diff->pg, err,
                                               "UPDATE %s w SET %s FROM (SELECT max(" DIFF_NUMBER
                                               ") last%s FROM %s GROUP BY %s HAVING count(*) > 1) m"
                                               " WHERE w." DIFF_NUMBER " = m.last",
                                               diff->wanted, buffer_text(&assignments), buffer_text(&values),
                                               diff->wanted, mapping->key_list);
    buffer_free(&values);
    buffer_free(&assignments);
    return ok;
}

#define ROW_KEY "\"runnel key\""

/* Over the wanted rows `w` of a key: whether they could have left the target's row `t`, in some order. */
static const char *explains(struct arena *arena, const struct mapping *mapping, bool merges)
{
    const char *condition = "true";
    for (size_t i = 0; i < mapping->column_count; i++) {
        const char *name = mapping->targets[i]->quoted;
        const char *same = arena_format(arena, "ROW(w.%s)::text = ROW(t.%s)::text COLLATE \"C\"", name, name);
        condition =
            merges ? arena_format(arena, "%s AND bool_or(num_nulls(t.%s) = 1 OR %s)", condition, name, same)
                   : arena_format(arena, "%s AND %s", condition, same);
    }
    return merges ? condition : arena_format(arena, "bool_or(%s)", condition);
}

/* As the last of its key it wins, unless the rule finds a newer row, or a value that it lacks. */
bool collapse_favour_present(const struct diff *diff, const struct dedup *dedup, struct error *err)
{
    const struct mapping *mapping = diff->mapping;
    struct arena arena = {0};
    bool ok = pg_exec(
        diff->pg, err,
        "WITH w AS (SELECT * FROM (SELECT *, count(*) OVER (PARTITION BY " ROW_KEY ") \"runnel count\""
        "  FROM (SELECT ROW(%s)::text COLLATE \"C\" " ROW_KEY
        ", %s FROM %s) k) k WHERE \"runnel count\" > 1),"
        " t AS (SELECT row_number() OVER () " DIFF_NUMBER
        ", * FROM (SELECT ROW(%s)::text COLLATE \"C\" " ROW_KEY ", %s"
        "  FROM %s WHERE %s AND EXISTS (TABLE w)) k WHERE " ROW_KEY " IN (SELECT " ROW_KEY " FROM w))"
        " INSERT INTO %s (%s) SELECT %s FROM t WHERE " DIFF_NUMBER " IN (SELECT t." DIFF_NUMBER
        "  FROM t JOIN w USING (" ROW_KEY ") GROUP BY 1 HAVING %s)",
        mapping->key_list, mapping->list, diff->wanted, mapping->key_list, mapping->list,
        mapping->table->rows, mapping->pairable, diff->wanted, mapping->list, mapping->list,
        explains(&arena, mapping, dedup->rule == DEDUP_MERGE));
    arena_free(&arena);
    return ok;
}

bool collapse_wanted(const struct diff *diff, const struct dedup *dedup, bool *had_repeats, struct error *err)
{
    struct arena arena = {0};
    const char *winner_first = dedup->rule == DEDUP_DISCARD || dedup->rule == DEDUP_REJECT ? DIFF_NUMBER
                               : dedup->rule == DEDUP_NEWEST
                                   ? arena_format(&arena, "%s DESC NULLS LAST, " DIFF_NUMBER " DESC",
                                                  quote_name(&arena, dedup->column))
                                   : DIFF_NUMBER " DESC";
    PGresult *result = NULL;
    if (dedup->rule != DEDUP_MERGE || merge_into_last(diff, err))
        result = pg_command(
            diff->pg, err,
            "WITH r AS (SELECT * FROM (SELECT ctid place, row_number() OVER k turn, lead(true) OVER k has_next"
            "  FROM %s WINDOW k AS (PARTITION BY %s ORDER BY %s)) r WHERE turn > 1 OR has_next),"
            " losers AS (DELETE FROM %s w USING r WHERE w.ctid = r.place AND r.turn > 1)"
            " UPDATE %s w SET " DIFF_IS_REPEATED " = true FROM r WHERE w.ctid = r.place AND r.turn = 1",
            diff->wanted, diff->mapping->key_list, winner_first, diff->wanted, diff->wanted);
    *had_repeats = result != NULL && pg_rows_affected(result) > 0;
    PQclear(result);
    arena_free(&arena);
    return result != NULL;
}

/* Each pair that meets the condition must have been set aside. `mark` makes it no longer meet it. */
static bool reject_all(struct repair *repair, const char *condition, const char *mark, struct error *err)
{
    struct error cause;
    skipped_reject(&cause);
    for (bool found = true; found;)
        if (!repair_set_aside(repair, condition, &cause, &found, err) ||
            (found && !pg_exec(repair->diff->pg, err, "UPDATE %s SET %s WHERE id = %lld", repair->diff->pairs,
                               mark, (long long)repair->last_set_aside)))
            return false;
    return true;
}

bool collapse_reject_repeats(struct repair *repair, struct error *err)
{
    const struct diff *diff = repair->diff;
    /* A repeated key whose first row the target has is in no pair yet. */
    return pg_exec(diff->pg, err,
                   "INSERT INTO %s (id, key, wanted, leaf, place, is_kept, differs)"
                   " SELECT -" DIFF_NUMBER ", ROW(%s)::text, " DIFF_NUMBER
                   ", 0, '(0,0)', false, false FROM %s w"
                   " WHERE " DIFF_IS_REPEATED " AND NOT EXISTS (SELECT FROM %s p WHERE " DIFF_WANTED_ROW ")",
                   diff->pairs, diff->mapping->key_list, diff->wanted, diff->pairs) &&
           reject_all(repair, "w." DIFF_IS_REPEATED " AND p.is_set_aside IS NULL", "is_set_aside = true",
                      err);
}

static bool spare_where(const struct diff *diff, const char *condition, struct error *err)
{
    return pg_exec(diff->pg, err,
                   "UPDATE %s p SET differs = false FROM %s w, %s t"
                   " WHERE " DIFF_WANTED_ROW " AND " DIFF_PRESENT_ROW " AND " DIFF_IS_CHANGED " AND (%s)",
                   diff->pairs, diff->wanted, diff->rows, condition);
}

/* The wanted row takes the target's values where it has none. */
static bool spare_by_merge(const struct diff *diff, struct error *err)
{
    const struct mapping *mapping = diff->mapping;
    struct buffer assignments = {0};
    struct buffer same = {0};
    for (size_t i = 0; i < mapping->column_count; i++) {
        const struct target_column *column = mapping->targets[i];
        buffer_format(&assignments, "%s%s = coalesce(w.%s, t.%s::%s)", i > 0 ? ", " : "", column->quoted,
                      column->quoted, column->quoted, column->loose_type);
        buffer_format(&same, "%sROW(w.%s)::text = ROW(t.%s)::text COLLATE \"C\"", i > 0 ? " AND " : "",
                      column->quoted, column->quoted);
    }
    bool ok = mapping->column_count == 0 ||
              (pg_exec(diff->pg, err,
                       "UPDATE %s w SET %s FROM %s p, %s t WHERE " DIFF_WANTED_ROW " AND " DIFF_PRESENT_ROW
                       " AND " DIFF_IS_CHANGED,
                       diff->wanted, buffer_text(&assignments), diff->pairs, diff->rows) &&
               spare_where(diff, buffer_text(&same), err));
    buffer_free(&same);
    buffer_free(&assignments);
    return ok;
}

static bool spare_by_rule(struct repair *repair, const struct dedup *dedup, struct error *err)
{
    const struct diff *diff = repair->diff;
    const struct target_column *newest = tables_column(diff->mapping->table, dedup->column);
    if (dedup->rule == DEDUP_MERGE)
        return spare_by_merge(diff, err);
    if (dedup->rule == DEDUP_REJECT)
        return reject_all(repair, DIFF_IS_CHANGED, "differs = false", err);
    if (dedup->rule != DEDUP_NEWEST || newest == NULL)
        return dedup->rule != DEDUP_DISCARD || spare_where(diff, "true", err);
    struct arena arena = {0};
    const char *name = newest->quoted;
    bool ok = spare_where(diff,
                          arena_format(&arena, "t.%s IS NOT NULL AND (w.%s IS NULL OR w.%s < t.%s::%s)", name,
                                       name, name, name, newest->loose_type),
                          err);
    arena_free(&arena);
    return ok;
}

bool collapse_spare(struct repair *repair, const struct dedup *dedup, enum sparing sparing, struct error *err)
{
    const struct diff *diff = repair->diff;
    if (sparing == SPARE_NONE || !diff->mapping->has_key ||
        (sparing == SPARE_REPEATED && !diff->mapping->collapses))
        return true;
    if (sparing == SPARE_BY_RULE)
        return spare_by_rule(repair, dedup, err);
    return spare_where(diff, sparing == SPARE_ALL ? "true" : "w." DIFF_IS_REPEATED, err);
}

bool collapse_spare_missing(const struct diff *diff, int64_t before_us, struct error *err)
{
    struct arena arena = {0};
    const char *is_old = scope_condition(&arena, diff->mapping->source, &(struct scope){.to_us = before_us});
    bool ok = pg_exec(diff->pg, err,
                      "DELETE FROM %s p WHERE " DIFF_IS_MISSING " AND p.wanted IN (SELECT " DIFF_NUMBER
                      " FROM %s WHERE %s)",
                      diff->pairs, diff->wanted, is_old);
    arena_free(&arena);
    return ok;
}
