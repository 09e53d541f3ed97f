#include "subscriber/sinks/postgres/corrections.h"

#include "core/pg/quote.h"

/* What makes two rows alike. */
struct likeness {
    const char *column; /* SQL */
    bool is_time;
    const char *columns; /* SQL: the primary tags and that */
};

enum correction_verdict corrections_judge(const struct correction_evidence *evidence)
{
    if (evidence->has_all_inserts && evidence->may_replace && evidence->is_one_for_one)
        return CORRECTION_CERTAIN;
    bool lacks_old_forms =
        evidence->has_all_inserts && evidence->has_staying && evidence->missing > evidence->removed;
    return evidence->alike > 0 || lacks_old_forms ? CORRECTION_UNCLEAR : CORRECTION_NONE;
}

enum column_rank {
    RANK_MEASURE,
    RANK_OTHER,
    RANK_COUNTER,
    RANK_TIME,
};

static enum column_rank rank_of(const struct target_column *column)
{
    const char *type = column->builtin;
    if (text_equal(type, "timestamp") || text_equal(type, "timestamptz"))
        return RANK_TIME;
    if (text_equal(type, "int4") || text_equal(type, "int8") || text_equal(type, "uuid") ||
        text_equal(type, "date"))
        return RANK_COUNTER;
    return text_starts_with(type, "float") || text_equal(type, "numeric") ? RANK_MEASURE : RANK_OTHER;
}

/* Of the columns whose type is the likeliest to name a row, the first with the most values on the source. */
static const struct target_column *guess_column(const struct diff *diff, struct error *err)
{
    const struct mapping *mapping = diff->mapping;
    enum column_rank best = RANK_MEASURE;
    struct buffer counts = {0};
    for (size_t i = 0; i < mapping->column_count; i++)
        best = GREATER(best, rank_of(mapping->targets[i]));
    for (size_t i = 0; i < mapping->column_count; i++) {
        buffer_separate(&counts, ", ");
        if (rank_of(mapping->targets[i]) == best)
            buffer_format(&counts, "count(DISTINCT %s::text COLLATE \"C\")", mapping->targets[i]->quoted);
        else
            buffer_add_text(&counts, "-1");
    }
    PGresult *result = pg_command(diff->pg, err, "SELECT %s FROM %s", buffer_text(&counts), diff->wanted);
    buffer_free(&counts);
    if (result == NULL)
        return NULL;
    int chosen = 0;
    for (int i = 1; i < PQnfields(result); i++)
        if (pg_integer(result, 0, i) > pg_integer(result, 0, chosen))
            chosen = i;
    PQclear(result);
    return mapping->targets[chosen];
}

static const struct target_column *compared_column(const struct mapping *mapping, const char *name)
{
    for (size_t i = 0; i < mapping->column_count; i++)
        if (text_equal(mapping->targets[i]->name, name))
            return mapping->targets[i];
    return NULL;
}

static bool choose_likeness(const struct diff *diff, struct arena *arena, struct likeness *likeness,
                            struct error *err)
{
    const struct table_definition *source = diff->mapping->source;
    const struct target_column *time = compared_column(diff->mapping, source->time);
    const struct target_column *column = time != NULL ? time : guess_column(diff, err);
    if (column == NULL)
        return false;
    *likeness =
        (struct likeness){column->quoted, time != NULL || rank_of(column) == RANK_TIME, column->quoted};
    for (size_t i = 0; i < source->primary_tags.count; i++) {
        const struct target_column *tag = compared_column(diff->mapping, source->primary_tags.items[i]);
        if (tag != NULL)
            likeness->columns = arena_format(arena, "%s, %s", tag->quoted, likeness->columns);
    }
    return true;
}

/* A WITH clause for `forms`: the missing rows, and those that the source lacks. Expiry takes the oldest rows,
 * so what is older than every missing row is left out. An update that has moved rows back in time, onto
 * expired ones, then still leaves old forms that nothing is like. */
static const char *with_forms(struct arena *arena, const struct diff *diff, const struct likeness *likeness)
{
    const struct mapping *mapping = diff->mapping;
    const char *terms = arena_format(
        arena, "ROW(%s)::text COLLATE \"C\" AS kind, ROW(%s)::text COLLATE \"C\" AS content, %s AS at",
        likeness->columns, mapping->list, likeness->column);
    return arena_format(
        arena,
        "WITH missing AS (SELECT p.id, w.kind, w.content, w.at FROM %s p"
        "  JOIN (SELECT " DIFF_NUMBER ", %s FROM %s) w ON " DIFF_WANTED_ROW " WHERE " DIFF_IS_MISSING "),"
        " forms AS (SELECT id, kind, content, true is_new, NULL::oid leaf, NULL::tid place, false is_kept FROM missing"
        "  UNION ALL SELECT p.id, kind, content, false, leaf, place, t.is_kept"
        "  FROM (SELECT tableoid leaf, ctid place, %s is_kept, %s FROM %s WHERE %s AND NOT %s) t LEFT JOIN %s p USING (leaf, place)"
        "  WHERE CASE WHEN p.id IS NULL THEN t.is_kept ELSE " DIFF_IS_EXTRA " END%s)",
        diff->pairs, terms, diff->wanted, mapping->kept, terms, diff->rows, mapping->rows,
        diff_equal_rows(arena, diff), diff->pairs,
        likeness->is_time ? " AND (t.at < (SELECT min(at) FROM missing)) IS NOT TRUE" : "");
}

/* Their values would have to go with the right one of several rows that are alike. */
static bool has_own_columns(const struct mapping *mapping)
{
    const struct target_table *table = mapping->table;
    for (const struct target_column *column = table->columns; column < table->columns + table->column_count;
         column++)
        if (compared_column(mapping, column->name) == NULL && !column->is_generated &&
            column != table->share.column && !policy_is_own_column(mapping->write, column->name))
            return true;
    return false;
}

static bool gather(const struct diff *diff, const char *forms, bool is_by_time,
                   struct correction_evidence *evidence, struct error *err)
{
    const struct mapping *mapping = diff->mapping;
    PGresult *result = pg_command(
        diff->pg, err,
        "%s SELECT coalesce(sum(news) FILTER (WHERE stays), 0), bool_and(news = olds), max(news),"
        " EXISTS (SELECT FROM %s WHERE %s AND %s)"
        " FROM (SELECT count(*) FILTER (WHERE is_new) news, count(*) FILTER (WHERE NOT is_new) olds,"
        "  bool_or(is_kept OR NOT is_new AND %s) stays FROM forms GROUP BY kind) kinds",
        forms, mapping->table->rows, mapping->table->share.condition, mapping->kept,
        evidence->keeps_extra ? "true" : "false");
    if (result == NULL)
        return false;
    evidence->missing = diff->missing;
    evidence->removed = evidence->keeps_extra ? 0 : diff->extra;
    evidence->has_staying = diff->extra > evidence->removed || pg_bool(result, 0, 3);
    evidence->alike = (uint64_t)pg_integer(result, 0, 0);
    evidence->is_one_for_one =
        is_by_time && pg_bool(result, 0, 1) && (pg_integer(result, 0, 2) == 1 || !has_own_columns(mapping));
    PQclear(result);
    return true;
}

static bool pair_forms(struct diff *diff, const char *forms, struct error *err)
{
    return pg_exec(
               diff->pg, err,
               "%s, numbered AS (SELECT *, row_number() OVER (PARTITION BY is_new, kind ORDER BY content) turn FROM forms),"
               " spent AS (DELETE FROM %s WHERE id IN (SELECT id FROM forms WHERE NOT is_new))"
               " UPDATE %s p SET leaf = o.leaf, place = o.place, is_kept = false"
               " FROM numbered n JOIN numbered o USING (kind, turn) WHERE n.is_new AND NOT o.is_new AND p.id = n.id",
               forms, diff->pairs, diff->pairs) &&
           diff_count(diff, err);
}

bool corrections_weigh(struct diff *diff, struct correction_evidence *evidence,
                       enum correction_verdict *verdict, struct error *err)
{
    struct arena arena = {0};
    struct likeness likeness;
    *verdict = CORRECTION_NONE;
    if (diff->missing == 0 || diff->mapping->column_count == 0)
        return true;
    const char *forms =
        choose_likeness(diff, &arena, &likeness, err) ? with_forms(&arena, diff, &likeness) : NULL;
    /* The planner cannot know how many rows a text matches, and a nested loop would compare each with each.
     */
    bool ok = forms != NULL && pg_exec(diff->pg, err, "SET LOCAL enable_nestloop = off") &&
              gather(diff, forms, likeness.is_time, evidence, err);
    if (ok)
        *verdict = corrections_judge(evidence);
    ok = ok && (*verdict != CORRECTION_CERTAIN || pair_forms(diff, forms, err)) &&
         pg_exec(diff->pg, err, "SET LOCAL enable_nestloop = DEFAULT");
    arena_free(&arena);
    return ok;
}

void corrections_ask(const char *label, uint64_t epoch, const struct correction_evidence *evidence,
                     struct error *question)
{
    error_set(question, ERROR_BLOCKING,
              "%s has no key, and %llu of the source's rows may be updates of rows that the target keeps",
              label, (unsigned long long)(evidence->has_all_inserts ? evidence->missing : evidence->alike));
    error_table(question, label);
    error_identify(question, "corrections %s %llu", label, (unsigned long long)epoch);
    error_detail(
        question,
        "Nothing tells their old forms from rows that the source has deleted. If you know them and do not want them, delete them on the target before you answer. With a primary key or REPLICA IDENTITY FULL on the source, updates name their rows.");
}
