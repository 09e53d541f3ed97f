#include "subscriber/sinks/postgres/diff.h"

#include "core/base/random.h"

/* Equal rows pair up first, then what is left of each key. */
#define PAIRS_STATEMENT                                                                                       \
    "SET LOCAL enable_sort = on; CREATE UNLOGGED TABLE %s AS"                                                 \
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
    *diff = (struct diff){.pg = pg, .mapping = mapping};
    text_format(diff->wanted, sizeof diff->wanted, "runnel.wanted_%016llx", id);
    text_format(diff->pairs, sizeof diff->pairs, "runnel.pairs_%016llx", id);
    /* Without the target's constraints, so that a row which it would refuse can still be named. */
    struct buffer columns = {0};
    for (size_t i = 0; i < mapping->column_count; i++)
        buffer_format(&columns, "%s%s %s", i > 0 ? ", " : "", mapping->targets[i]->quoted,
                      mapping->targets[i]->exact_type);
    bool ok = pg_exec(pg, err, "CREATE UNLOGGED TABLE %s (%s)", diff->wanted, buffer_text(&columns)) &&
              pg_exec(pg, err, "COPY %s FROM STDIN", diff->wanted);
    buffer_free(&columns);
    return ok;
}

static const char *numbered_rows(struct arena *arena, const struct mapping *mapping, const char *kept,
                                 const char *from_where)
{
    return arena_format(arena,
                        "(SELECT *, row_number() OVER (PARTITION BY key, hash ORDER BY is_kept) twin FROM"
                        " (SELECT tableoid leaf, ctid place, %s is_kept, ROW(%s)::text COLLATE \"C\" AS key,"
                        " hashtextextended(ROW(%s)::text COLLATE \"C\", 0) hash %s) r)",
                        kept, mapping->key_list, mapping->list, from_where);
}

static bool count_pairs(struct diff *diff, struct error *err)
{
    PGresult *result = pg_command(
        diff->pg, err,
        "SELECT count(*) FILTER (WHERE " DIFF_IS_MISSING "), count(*) FILTER (WHERE " DIFF_IS_EXTRA "),"
        " count(*) FILTER (WHERE " DIFF_IS_CHANGED "),"
        " count(*) FILTER (WHERE p.is_kept AND p.wanted IS NOT NULL), count(*) FROM %s p",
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

bool diff_find(struct diff *diff, enum hash_method method, const struct bucket_set *buckets,
               struct error *err)
{
    const struct mapping *mapping = diff->mapping;
    struct arena arena = {0};
    uint64_t rows;
    struct row_terms terms = {method, mapping->list, mapping->key_list};
    const char *wanted =
        numbered_rows(&arena, mapping, "false", arena_format(&arena, "FROM %s", diff->wanted));
    const char *present = numbered_rows(&arena, mapping, mapping->kept,
                                        arena_format(&arena, "FROM %s WHERE %s", mapping->table->quoted,
                                                     buckets_condition(&arena, &terms, buckets)));
    bool ok = pg_copy_end(diff->pg, &rows, err) &&
              pg_exec(diff->pg, err, PAIRS_STATEMENT, diff->pairs, wanted, present, diff->pairs) &&
              count_pairs(diff, err);
    arena_free(&arena);
    return ok;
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

bool diff_end(struct diff *diff, struct error *err)
{
    return pg_exec(diff->pg, err, "DROP TABLE %s, %s", diff->wanted, diff->pairs);
}
