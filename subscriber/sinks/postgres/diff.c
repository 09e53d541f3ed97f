#include "subscriber/sinks/postgres/diff.h"

#include "core/base/random.h"
#include "core/pg/quote.h"
#include "core/pg/user_path.h"
#include "subscriber/sinks/postgres/hypertables.h"

/* Equal rows pair up first, then what is left of each key. */
#define PAIRS_STATEMENT                                                                                       \
    "INSERT INTO %s"                                                                                          \
    " WITH e AS (SELECT key, w.place wanted, t.leaf, t.place, t.is_kept FROM %s w FULL JOIN %s t"             \
    "  USING (key, hash, twin) WHERE w.place IS NULL OR t.place IS NULL OR t.is_kept)"                        \
    " SELECT row_number() OVER () id, * FROM (SELECT key, w.wanted, t.leaf, t.place, t.is_kept, true differs" \
    "  FROM (SELECT *, row_number() OVER (PARTITION BY key) twin FROM e WHERE place IS NULL) w FULL JOIN"     \
    "   (SELECT *, row_number() OVER (PARTITION BY key ORDER BY is_kept) twin FROM e WHERE wanted IS NULL) t" \
    "  USING (key, twin) WHERE w.wanted IS NOT NULL OR NOT t.is_kept"                                         \
    "  UNION ALL SELECT *, false FROM e WHERE wanted IS NOT NULL AND place IS NOT NULL) pairs; ANALYZE %s"

bool diff_begin(struct diff *diff, struct pg *pg, const struct mapping *mapping, struct error *err)
{
    unsigned long long id = random_id();
    *diff = (struct diff){.pg = pg, .mapping = mapping, .rows = mapping->table->rows, .within = "true"};
    text_format(diff->present, sizeof diff->present, "runnel.present_%016llx", id);
    text_format(diff->wanted, sizeof diff->wanted, "runnel.wanted_%016llx", id);
    text_format(diff->pairs, sizeof diff->pairs, "runnel.pairs_%016llx", id);
    /* Without the target's constraints, so that a row which it would refuse can still be named. */
    struct buffer columns = {0};
    for (size_t i = 0; i < mapping->column_count; i++)
        buffer_format(&columns, ", %s %s", mapping->targets[i]->quoted, mapping->targets[i]->exact_type);
    struct arena arena = {0};
    bool ok =
        pg_define_plainly(
            pg, err,
            "CREATE UNLOGGED TABLE %s (" DIFF_NUMBER
            " int8 GENERATED ALWAYS AS IDENTITY (CACHE 1000000), " DIFF_IS_REPEATED " bool%s);"
            " CREATE UNLOGGED TABLE %s (id int8, key text COLLATE \"C\", wanted int8, leaf oid, place tid,"
            " is_kept bool, differs bool, is_set_aside bool)",
            diff->wanted, buffer_text(&columns), diff->pairs) &&
        /* A row without columns is an empty line, which here is one NULL. */
        (mapping->column_count > 0
             ? pg_exec(pg, err, "%sCOPY %s (%s) FROM STDIN", user_path_enter(&arena, mapping->table->path),
                       diff->wanted, mapping->list)
             : pg_exec(pg, err, "COPY %s (" DIFF_IS_REPEATED ") FROM STDIN (NULL '')", diff->wanted));
    arena_free(&arena);
    buffer_free(&columns);
    return ok;
}

static const char *numbered_rows(struct arena *arena, const struct mapping *mapping, const char *place,
                                 const char *kept, const char *from_where)
{
    return arena_format(arena,
                        "(SELECT *, row_number() OVER (PARTITION BY key, hash ORDER BY is_kept) twin FROM"
                        " (SELECT tableoid leaf, %s place, %s is_kept, ROW(%s)::text COLLATE \"C\" AS key,"
                        " hashtextextended(ROW(%s)::text COLLATE \"C\", 0) hash %s) r)",
                        place, kept, mapping->key_list, mapping->list, from_where);
}

bool diff_count(struct diff *diff, struct error *err)
{
    PGresult *result = pg_command(
        diff->pg, err,
        "SELECT count(*) FILTER (WHERE " DIFF_IS_MISSING "), count(*) FILTER (WHERE " DIFF_IS_EXTRA "),"
        " count(*) FILTER (WHERE " DIFF_IS_CHANGED "),"
        " count(*) FILTER (WHERE p.is_kept AND p.wanted IS NOT NULL), max(id) FROM %s p",
        diff->pairs);
    if (result == NULL)
        return false;
    diff->missing = (uint64_t)pg_integer(result, 0, 0);
    diff->extra = (uint64_t)pg_integer(result, 0, 1);
    diff->changed = (uint64_t)pg_integer(result, 0, 2);
    diff->matched_kept = (uint64_t)pg_integer(result, 0, 3);
    diff->pair_count = (uint64_t)pg_integer(result, 0, 4);
    PQclear(result);
    return true;
}

bool diff_end_rows(struct diff *diff, struct error *err)
{
    uint64_t rows;
    return pg_copy_end(diff->pg, &rows, err) &&
           pg_exec(diff->pg, err, SET_OWN_PATH "; SET LOCAL enable_sort = on; ANALYZE %s", diff->wanted);
}

/* By equality where it can, for that may use an index. A key with a NULL, or a whole row, goes by its text.
 */
static const char *rows_with_wanted_keys(struct arena *arena, const struct diff *diff, const char *columns)
{
    const struct mapping *mapping = diff->mapping;
    const char *key = mapping->key_list;
    const char *select =
        arena_format(arena, "SELECT %s FROM %s WHERE %s", columns, diff->rows, mapping->pairable);
    const char *by_text = arena_format(arena, "%s AND ROW(%s)::text IN (SELECT ROW(%s)::text FROM %s)",
                                       select, key, key, diff->wanted);
    if (mapping->source->time[0] != '\0') {
        const char *time = quote_name(arena, mapping->source->time);
        by_text = arena_format(
            arena, "%s AND (%s BETWEEN (SELECT min(%s) FROM %s) AND (SELECT max(%s) FROM %s) OR %s IS NULL)",
            by_text, time, time, diff->wanted, time, diff->wanted, time);
    }
    if (!mapping->has_key)
        return arena_format(arena, "FROM (%s) t", by_text);
    return arena_format(
        arena,
        "FROM (%s AND (%s) IN (SELECT %s FROM %s) UNION ALL %s AND num_nulls(%s) > 0 AND EXISTS (SELECT FROM %s WHERE num_nulls(%s) > 0)) t",
        select, key, key, diff->wanted, by_text, key, diff->wanted, key);
}

/* A unique index takes some keys for equal that print differently, as 1.0 and 1.00 or in a citext. */
static bool pair_equal_keys(struct diff *diff, struct arena *arena, struct error *err)
{
    const struct mapping *mapping = diff->mapping;
    const char *is_equal = "true";
    bool is_plain = true;
    for (size_t i = 0; mapping->has_key && mapping->table->index_count > 0 && i < mapping->column_count;
         i++) {
        const struct target_column *column = mapping->targets[i];
        if (!mapping->columns[i].is_key)
            continue;
        is_plain &= column->prints_one_way;
        is_equal = arena_format(arena, "%s AND t.%s::%s %s w.%s", is_equal, column->quoted,
                                column->loose_type, tables_equals(column), column->quoted);
    }
    return is_plain ||
           pg_exec(
               diff->pg, err,
               "WITH m AS (SELECT DISTINCT ON (other) * FROM (SELECT DISTINCT ON (q.id) q.id, p.id other, p.leaf, p.place"
               " FROM %s p JOIN %s t ON " DIFF_PRESENT_ROW " AND " DIFF_IS_EXTRA " JOIN %s w ON %s"
               " JOIN %s q ON q.wanted = w." DIFF_NUMBER " AND q.place IS NULL) m),"
               " gone AS (DELETE FROM %s p USING m WHERE p.id = m.other)"
               " UPDATE %s p SET leaf = m.leaf, place = m.place, is_kept = false FROM m WHERE p.id = m.id",
               diff->pairs, diff->rows, diff->wanted, is_equal, diff->pairs, diff->pairs, diff->pairs);
}

static const char *rows_in_question(struct arena *arena, const struct diff *diff, const char *columns)
{
    const struct mapping *mapping = diff->mapping;
    struct row_terms terms = {diff->method, mapping->list, mapping->key_list};
    return diff->buckets == NULL
               ? rows_with_wanted_keys(arena, diff, columns)
               : arena_format(arena, "FROM %s WHERE %s AND %s", diff->rows, mapping->pairable,
                              buckets_condition(arena, &terms, diff->buckets));
}

/* Without a key, a row that is kept may be the old form of a wanted one: see corrections.h. */
static bool copy_present(struct diff *diff, struct arena *arena, struct error *err)
{
    const struct mapping *mapping = diff->mapping;
    const struct target_column *time = mapping->table->chunk_column;
    const char *or_kept = "";
    for (size_t i = 0; diff->buckets != NULL && !mapping->has_key && i < mapping->column_count; i++)
        if (mapping->targets[i] == time)
            or_kept = arena_format(arena, " OR %s AND %s AND %s >= (SELECT %s FROM %s ORDER BY 1 LIMIT 1)",
                                   mapping->rows, mapping->kept, time->quoted, time->quoted, diff->wanted);
    bool ok =
        pg_define_plainly(diff->pg, err, "CREATE UNLOGGED TABLE %s (LIKE %s)", diff->present, diff->rows) &&
        pg_exec(diff->pg, err, "INSERT INTO %s SELECT * %s%s; ANALYZE %s", diff->present,
                rows_in_question(arena, diff, "*"), or_kept, diff->present);
    diff->rows = diff->present;
    return ok;
}

bool diff_pair(struct diff *diff, enum hash_method method, const struct bucket_set *buckets,
               struct error *err)
{
    const struct mapping *mapping = diff->mapping;
    struct arena arena = {0};
    diff->method = method;
    diff->buckets = buckets;
    const char *wanted =
        numbered_rows(&arena, mapping, DIFF_NUMBER, "false", arena_format(&arena, "FROM %s", diff->wanted));
    bool ok =
        (mapping->table->chunk_column == NULL || copy_present(diff, &arena, err)) &&
        pg_exec(diff->pg, err, PAIRS_STATEMENT, diff->pairs, wanted,
                numbered_rows(&arena, mapping, "ctid",
                              arena_format(&arena, "(%s OR %s IS NOT TRUE)", mapping->kept, mapping->rows),
                              rows_in_question(&arena, diff, "tableoid, ctid, *")),
                diff->pairs) &&
        pair_equal_keys(diff, &arena, err);
    arena_free(&arena);
    return ok;
}

const char *diff_equal_rows(struct arena *arena, const struct diff *diff)
{
    const struct mapping *mapping = diff->mapping;
    struct row_terms terms = {diff->method, mapping->list, mapping->key_list};
    if (diff->buckets == NULL)
        return "false";
    return arena_format(arena, "(%s AND NOT (%s))", mapping_rows_from(arena, mapping, diff->hashed_from_us),
                        buckets_condition(arena, &terms, diff->buckets));
}

/* clang-format off */
#define SAMPLES(condition) \
    "ARRAY(SELECT '(' || $1 || ')=' || left(key, 200) FROM pairs p WHERE " condition " ORDER BY length(key), key LIMIT 10)"
#define SAMPLES_QUERY \
    "WITH pairs AS NOT MATERIALIZED (TABLE %s) SELECT json_build_object('missing', " SAMPLES(DIFF_IS_MISSING) "," \
    " 'extra', " SAMPLES(DIFF_IS_EXTRA) ", 'changed', " SAMPLES(DIFF_IS_CHANGED) ")"
/* clang-format on */

json_t *diff_samples(const struct diff *diff, struct error *err)
{
    struct arena arena = {0};
    json_t *samples = pg_query_json(diff->pg, arena_format(&arena, SAMPLES_QUERY, diff->pairs),
                                    PARAMS(diff->mapping->key_names), err);
    arena_free(&arena);
    return samples;
}

/* Rows that are alike in every column may stand for each other. */
#define PLACES_STATEMENT                                                                                                        \
    "UPDATE %s p SET leaf = h.leaf, place = h.place FROM (SELECT *, row_number() OVER (PARTITION BY form) twin FROM"            \
    "  (SELECT p.id, ROW(%s)::text COLLATE \"C\" form %s) s) s JOIN (SELECT *, row_number() OVER (PARTITION BY form) twin FROM" \
    "  (SELECT t.tableoid leaf, t.ctid place, ROW(%s)::text COLLATE \"C\" form FROM %s t) h) h USING (form, twin) WHERE p.id = s.id"

bool diff_thaw(struct diff *diff, bool takes_extra, struct error *err)
{
    const struct mapping *mapping = diff->mapping;
    const struct target_table *table = mapping->table;
    if (table->chunk_column == NULL)
        return true;
    struct arena *arena = &diff->arena;
    const char *time = table->chunk_column->quoted;
    const char *from =
        arena_format(arena, "FROM %s p JOIN %s t ON " DIFF_PRESENT_ROW " WHERE " DIFF_IS_CHANGED "%s",
                     diff->pairs, diff->present, takes_extra ? " OR " DIFF_IS_EXTRA : "");
    const char *times = arena_format(arena, "SELECT t.%s %s", time, from);
    for (size_t i = 0; mapping->write == WRITE_SOFT_DELETE && i < mapping->column_count; i++)
        if (mapping->targets[i] == table->chunk_column) /* a missing row may come back in place */
            times = arena_format(arena,
                                 "%s UNION ALL SELECT w.%s FROM %s p JOIN %s w ON " DIFF_WANTED_ROW
                                 " WHERE " DIFF_IS_MISSING,
                                 times, time, diff->pairs, diff->wanted);
    struct buffer list = {0};
    for (size_t i = 0; i < table->column_count; i++)
        buffer_format(&list, "%st.%s", i > 0 ? ", " : "", table->columns[i].quoted);
    const char *columns = arena_move_text(arena, &list);
    struct thawed thawed = {"false", ""};
    bool is_due = diff->changed > 0 || takes_extra || mapping->write == WRITE_SOFT_DELETE;
    bool ok = !is_due ||
              (hypertables_thaw(diff->pg, table, times, arena, &thawed, err) &&
               pg_exec(diff->pg, err, PLACES_STATEMENT, diff->pairs, columns, from, columns, thawed.rows));
    diff->rows = table->rows;
    diff->within = thawed.within;
    return ok;
}

bool diff_end(struct diff *diff, struct error *err)
{
    return pg_define_plainly(diff->pg, err, "DROP TABLE IF EXISTS %s, %s, %s", diff->wanted, diff->pairs,
                             diff->present);
}
