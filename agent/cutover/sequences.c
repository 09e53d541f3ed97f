#include "agent/cutover/sequences.h"

#include "agent/cutover/inspect.h"
#include "core/pg/quote.h"
#include "core/pg/sequence_sql.h"

#include <stdlib.h>

#define SEQUENCES_PER_QUERY 200

/* $1 the privilege that is needed. */
/* clang-format off */
static const char list_query[] =
    "SELECT coalesce(json_agg(json_build_object('schema', n.nspname, 'name', c.relname, 'quoted', c.oid::regclass,"
    " 'table', t.relname, 'column', a.attname, 'is_identity', a.attidentity <> '', 'ascends', s.seqincrement > 0,"
    " 'grant', CASE WHEN NOT has_schema_privilege(n.oid, 'USAGE') OR NOT has_sequence_privilege(c.oid, $1) THEN"
    "   format('GRANT USAGE ON SCHEMA %I TO %I; GRANT %s ON SEQUENCE %s TO %2$I;', n.nspname, current_user, $1, c.oid::regclass) END,"
    " 'create', CASE WHEN a.attidentity <> '' THEN format('ALTER TABLE %s ALTER %I ADD GENERATED %s AS IDENTITY (%s);',"
    "   t.oid::regclass, a.attname, CASE a.attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, options)"
    "  ELSE format('CREATE SEQUENCE %s AS %s %s%s;', c.oid::regclass, s.seqtypid::regtype, options,"
    "   ' OWNED BY ' || t.oid::regclass || '.' || quote_ident(a.attname)) END) ORDER BY n.nspname, c.relname), '[]')"
    SQL_USERS_SEQUENCES(
    " LEFT JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.refclassid = d.classid"
    "  AND d.deptype IN ('a', 'i')"
    " LEFT JOIN pg_class t ON t.oid = d.refobjid LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (t.oid, d.refobjsubid),"
    " format('INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s%s', seqincrement, seqmin, seqmax, seqstart, seqcache,"
    "  CASE WHEN seqcycle THEN ' CYCLE' END) options");
/* clang-format on */

static struct label table_label(const json_t *sequence)
{
    return name_label(text_field(sequence, "schema"), text_field(sequence, "table"));
}

/* A sequence that a column owns is in the schema of its table. */
static const char *column_key(struct arena *arena, const json_t *sequence)
{
    return arena_format(arena, "%s column %s", table_label(sequence).text, text_field(sequence, "column"));
}

static bool is_owned(const json_t *sequence)
{
    return text_field(sequence, "column")[0] != '\0';
}

static json_t *index_twins(struct arena *arena, const json_t *sequences)
{
    json_t *twins = json_object();
    for (size_t i = 0; i < json_array_size(sequences); i++) {
        json_t *sequence = json_array_get(sequences, i);
        json_object_set(twins, inspect_label(sequence).text, sequence);
        if (is_owned(sequence))
            json_object_set(twins, column_key(arena, sequence), sequence);
    }
    return twins;
}

static json_t *find_twin(struct arena *arena, const json_t *twins, const json_t *sequence)
{
    json_t *of_column = is_owned(sequence) ? json_object_get(twins, column_key(arena, sequence)) : NULL;
    json_t *of_name = json_object_get(twins, inspect_label(sequence).text);
    /* A column may own several. */
    bool are_alike = of_name != NULL && text_equal(column_key(arena, of_name), column_key(arena, sequence));
    if (are_alike || (of_column == NULL && !flag_field(sequence, "is_identity")))
        return of_name;
    return of_column;
}

static void check_privilege(const json_t *sequence, const char *side, const char *verb,
                            struct findings *findings)
{
    struct error err;
    error_set(&err, ERROR_BLOCKING, "Runnel's role may not %s the sequence %s on the %s", verb,
              inspect_label(sequence).text, side);
    if (text_field(sequence, "grant")[0] != '\0')
        findings_add_problem(findings, side, &err, text_field(sequence, "grant"));
}

static void check_pair(const json_t *sequence, const json_t *twin, struct findings *findings)
{
    struct error err;
    if (twin == NULL) {
        if (flag_field(sequence, "is_identity"))
            error_set(&err, ERROR_BLOCKING, "the column %s of %s is no identity on the target",
                      text_field(sequence, "column"), table_label(sequence).text);
        else
            error_set(&err, ERROR_BLOCKING, "the target lacks the sequence %s", inspect_label(sequence).text);
        findings_add_problem(findings, "target", &err, text_field(sequence, "create"));
        return;
    }
    check_privilege(sequence, "source", "read", findings);
    check_privilege(twin, "target", "set", findings);
    if (flag_field(sequence, "ascends") == flag_field(twin, "ascends"))
        return;
    error_set(&err, ERROR_BLOCKING, "the sequence %s counts the other way on the target",
              inspect_label(twin).text);
    error_hint(&err, "Give it the source's increment and limits, with ALTER SEQUENCE.");
    findings_add_problem(findings, "target", &err, NULL);
}

static json_t *pair_up(const json_t *sequences, const json_t *candidates, const json_t *foreign,
                       struct findings *findings)
{
    struct arena arena = {0};
    json_t *twins = index_twins(&arena, candidates);
    json_t *pairs = json_array();
    for (size_t i = 0; i < json_array_size(sequences); i++) {
        const json_t *sequence = json_array_get(sequences, i);
        json_t *twin = find_twin(&arena, twins, sequence);
        if (twin == NULL && (inspect_is_listed(foreign, inspect_label(sequence).text) ||
                             inspect_is_listed(foreign, table_label(sequence).text)))
            continue;
        check_pair(sequence, twin, findings);
        if (twin == NULL)
            continue;
        json_object_set_new(twin, "is_paired", json_true());
        json_array_append_new(pairs, json_pack("{ss ss}", "from", text_field(sequence, "quoted"), "into",
                                               text_field(twin, "quoted")));
    }
    json_decref(twins);
    arena_free(&arena);
    return pairs;
}

json_t *sequences_pair(struct pg *source, struct pg *target, const json_t *foreign, json_t *extra,
                       struct findings *findings, struct error *err)
{
    json_t *sequences = pg_query_json(source, list_query, PARAMS("SELECT"), err);
    json_t *candidates = sequences != NULL ? pg_query_json(target, list_query, PARAMS("UPDATE"), err) : NULL;
    json_t *pairs = candidates != NULL ? pair_up(sequences, candidates, foreign, findings) : NULL;
    for (size_t i = 0; extra != NULL && i < json_array_size(candidates); i++)
        if (!flag_field(json_array_get(candidates, i), "is_paired"))
            json_array_append_new(extra, json_string(inspect_label(json_array_get(candidates, i)).text));
    json_decref(candidates);
    json_decref(sequences);
    return pairs;
}

bool sequences_check_reading(struct pg *source, struct findings *findings, struct error *err)
{
    json_t *sequences = pg_query_json(source, list_query, PARAMS("SELECT"), err);
    for (size_t i = 0; i < json_array_size(sequences); i++)
        check_privilege(json_array_get(sequences, i), "source", "read", findings);
    json_decref(sequences);
    return sequences != NULL;
}

/* pg_sequences shows nothing of one that was restarted and not called since. */
static json_t *read_some(struct pg *source, const json_t *pairs, size_t first, struct error *err)
{
    struct arena arena = {0};
    struct buffer selects = {0};
    for (size_t i = first; i < LESSER(json_array_size(pairs), first + SEQUENCES_PER_QUERY); i++) {
        const json_t *pair = json_array_get(pairs, i);
        buffer_separate(&selects, " UNION ALL ");
        buffer_format(&selects, "SELECT %s AS twin, last_value, is_called FROM %s",
                      quote_literal(&arena, text_field(pair, "into")), text_field(pair, "from"));
    }
    json_t *positions = pg_query_json(
        source, arena_format(&arena, "SELECT json_agg(s ORDER BY twin) FROM (%s) s", buffer_text(&selects)),
        NO_PARAMS, err);
    buffer_free(&selects);
    arena_free(&arena);
    return positions;
}

json_t *sequences_read(struct pg *source, const json_t *pairs, struct error *err)
{
    json_t *positions = json_array();
    for (size_t first = 0; first < json_array_size(pairs); first += SEQUENCES_PER_QUERY) {
        json_t *some = read_some(source, pairs, first, err);
        if (some == NULL) {
            json_decref(positions);
            return NULL;
        }
        json_array_extend(positions, some);
        json_decref(some);
    }
    return positions;
}

bool sequences_set(struct pg *target, const json_t *positions, struct error *err)
{
    char *text = json_dumps(positions, JSON_COMPACT);
    bool ok = pg_run(target,
                     "SELECT count(setval(twin::regclass, last_value, is_called))"
                     " FROM json_to_recordset($1) s(twin text, last_value int8, is_called bool)",
                     PARAMS(text), err);
    free(text);
    if (!ok)
        error_context(err, "cannot set the sequences");
    return ok;
}
