#include "subscriber/sinks/postgres/sequences.h"

#include "core/pg/inspect.h"
#include "core/pg/lsn.h"
#include "core/pg/sequence_sql.h"
#include "core/pg/user_path.h"

#include <stdlib.h>

/* In steps of the sequence. */
#define MARGIN "1000"
/* No insert writes less, so the WAL since the last notice bounds how many there were. */
#define LEAST_WAL_PER_ROW "32"

/* clang-format off */
static const char store_statement[] =
    "WITH news AS (SELECT * FROM json_to_recordset($2) n(schema text, name text, value int8, increment int8, \"table\" text, \"column\" text)),"
    " gone AS (DELETE FROM runnel.sequences WHERE subscription = $1 AND $3::bool"
    "  AND (schema_name, sequence_name) NOT IN (SELECT schema, name FROM news))"
    " INSERT INTO runnel.sequences AS s SELECT $1, schema, name, value, increment, \"table\", \"column\", $4::pg_lsn FROM news"
    " ON CONFLICT (subscription, schema_name, sequence_name) DO UPDATE SET last_value = coalesce(excluded.last_value, s.last_value),"
    "  increment = excluded.increment, table_name = excluded.table_name, column_name = excluded.column_name, lsn = excluded.lsn";

/* $1 the subscription. `twins` pairs the source's sequences with the target's: by the column, or else by name. */
#define WITH_TWINS \
    "WITH tables AS (SELECT name, target_oid::oid relid FROM runnel.tables WHERE subscription = $1 AND NOT is_gone)," \
    " own AS (SELECT s.*, n.nspname, c.relname, n.oid namespace" SQL_USERS_SEQUENCES("") ")," \
    " feeds AS (SELECT seqrelid, relid, attname FROM own, LATERAL (SELECT seqrelid oid) c, LATERAL " SQL_FED_COLUMNS \
    "  JOIN pg_attribute a ON (attrelid, a.attnum) = (relid, fed.attnum))," \
    " known AS (SELECT k.*, relid FROM runnel.sequences k LEFT JOIN tables ON name = table_name WHERE subscription = $1)," \
    " by_name AS (SELECT known.*, seqrelid FROM known JOIN own ON (nspname, relname) = (schema_name, sequence_name))," \
    " by_column AS (SELECT known.*, seqrelid FROM known JOIN feeds USING (relid) WHERE attname = column_name)," \
    " twins AS (TABLE by_column UNION ALL SELECT * FROM by_name WHERE (schema_name, sequence_name) NOT IN" \
    "  (SELECT schema_name, sequence_name FROM by_column))"

#define IS_NUMBER(attribute) \
    "(SELECT coalesce(nullif(typbasetype, 0), oid) FROM pg_type WHERE oid = " attribute ".atttypid)" \
    " = ANY ('{int2,int4,int8,numeric}'::regtype[]::oid[])"

/* A partition's rows count with its root's. A subscription with objects has `schema: full`. */
static const char list_query[] = WITH_TWINS
    ", last AS (SELECT seqrelid, max(last_value) most, min(last_value) least FROM twins GROUP BY 1),"
    " columns AS (SELECT seqrelid, bool_or(relid IN (SELECT relid FROM tables)) is_replicated,"
    "  min(CASE WHEN " IS_NUMBER("a") " THEN CASE attlen WHEN 2 THEN 32767 WHEN 4 THEN 2147483647 END END) room,"
    "  json_agg(json_build_object('table', relid::regclass, 'column', quote_ident(attname), 'path', " SQL_USER_PATH("t", "tree") "))"
    "  FILTER (WHERE " IS_NUMBER("a") " AND has_schema_privilege(t.relnamespace, 'USAGE') AND has_column_privilege(relid, a.attnum, 'SELECT')) list"
    "  FROM feeds JOIN pg_attribute a USING (attname) JOIN pg_class t ON t.oid = attrelid,"
    "  array_append(ARRAY(SELECT p.relid::oid FROM pg_partition_tree(t.oid) p), t.oid) tree"
    "  WHERE attrelid = relid AND relkind IN ('r', 'p') AND NOT relispartition GROUP BY 1)"
    " SELECT coalesce(json_agg(json_build_object('quoted', seqrelid::regclass, 'oid', seqrelid::text,"
    "  'known', (CASE WHEN seqincrement > 0 THEN most ELSE least END)::text, 'least', greatest(seqmin, -room - 1), 'most', least(seqmax, room),"
    "  'is_ours', last.seqrelid IS NOT NULL OR is_replicated IS TRUE OR is_full,"
    "  'extreme', CASE WHEN seqincrement > 0 THEN 'max' ELSE 'min' END, 'columns', CASE WHEN NOT seqcycle THEN list END,"
    "  'grant', CASE WHEN NOT (has_schema_privilege(namespace, 'USAGE') AND has_sequence_privilege(seqrelid, 'SELECT')"
    "   AND has_sequence_privilege(seqrelid, 'UPDATE')) THEN format("
    "   'GRANT USAGE ON SCHEMA %I TO %I; GRANT SELECT, UPDATE ON SEQUENCE %s TO %2$I;', nspname, current_user, seqrelid::regclass) END)"
    "  ORDER BY nspname, relname), '[]')"
    " FROM own LEFT JOIN last USING (seqrelid) LEFT JOIN columns USING (seqrelid),"
    " (SELECT EXISTS (SELECT FROM runnel.objects WHERE subscription = $1)) f(is_full)"
    " WHERE last.seqrelid IS NOT NULL OR is_replicated IS NOT false OR is_full";

static const char missing_query[] = WITH_TWINS
    " SELECT false, format('the target lacks the sequence %s, which last stood at %s', quoted, coalesce(last_value::text, 'an unknown value')),"
    " format('Create it, and run \"runnel promote %s\" again to set it: %s', $1::text, sql), sql"
    " FROM known LEFT JOIN pg_class t ON t.oid = relid, format('%I.%I', schema_name, sequence_name) quoted,"
    " LATERAL (SELECT CASE WHEN t.oid IS NULL THEN quoted ELSE format('%s.%I', t.relnamespace::regnamespace, sequence_name) END) n(name),"
    " concat(format('CREATE SEQUENCE %s INCREMENT %s', name, increment), CASE WHEN t.oid IS NOT NULL THEN format("
    "  ' OWNED BY %s.%I; ALTER TABLE %1$s ALTER %2$I SET DEFAULT nextval(%L)', t.oid::regclass, column_name, name) END, ';') sql"
    " WHERE (schema_name, sequence_name) NOT IN (SELECT schema_name, sequence_name FROM twins) ORDER BY 2";

/* $1 the subscription, $2 the sequence, $3 its known value, $4 the furthest in each of its columns, $5 and $6 its range.
 * It counts upwards, so a sequence that descends is mirrored. The result keeps the remainder by its increment, on which
 * servers that share a range of keys rely. A topic's positions are no LSNs. */
#define VALUE_QUERY \
    "SELECT (way * least(passed + step * least(margin, floor(greatest(last - passed, 0) / step / 10)), last))::int8," \
    " passed + step > last AND NOT seqcycle, NOT is_called OR own < greatest(known, rows) AND NOT seqcycle FROM %s, pg_sequence," \
    " LATERAL (SELECT sign(seqincrement::numeric) way, abs(seqincrement::numeric) step) a," \
    " LATERAL (SELECT way * last_value own, way * $3::int8 known, greatest(way * $5::int8, way * $6::int8) last," \
    "  (SELECT max(way * r) FROM unnest($4::numeric[]) r) rows, " MARGIN " + coalesce(" \
    "   (SELECT floor(greatest(end_lsn - (SELECT max(lsn) FROM runnel.sequences WHERE subscription = $1), 0) / " LEAST_WAL_PER_ROW ")" \
    "    FROM runnel.subscriptions WHERE name = $1 AND topic = ''), 0) margin) b," \
    " LATERAL (SELECT CASE WHEN known IS NULL THEN own ELSE known END base) c," \
    " LATERAL (SELECT base + step * ceil(greatest(own - base, rows - base, 0) / step) passed) d WHERE seqrelid = $2::oid"
/* clang-format on */

bool sequences_store(struct pg *pg, const char *subscription, const struct batch *batch, struct error *err)
{
    json_t *news = json_array();
    const char *label;
    json_t *sequence;
    json_object_foreach (batch->sequences.by_label, label, sequence)
        json_array_append(news, sequence);
    char *text = json_dumps(news, JSON_COMPACT);
    bool ok = pg_run(pg, store_statement,
                     PARAMS(subscription, text, batch->sequences.is_all ? "true" : "false",
                            lsn_format(batch->sequences.lsn).text),
                     err);
    free(text);
    json_decref(news);
    return ok;
}

/* A value outside the sequence's range can never be repeated by it. */
static bool find_furthest_rows(struct pg *pg, const json_t *sequence, struct arena *arena, const char **rows,
                               struct error *err)
{
    const json_t *columns = json_object_get(sequence, "columns");
    struct buffer list = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(columns); i++) {
        const json_t *column = json_array_get(columns, i);
        const char *name = text_field(column, "column");
        const char *sql = arena_format(
            arena, "SELECT %s(%s) FROM %s WHERE %s BETWEEN '%lld'::int8 AND '%lld'::int8",
            text_field(sequence, "extreme"), name, text_field(column, "table"), name,
            (long long)number_field(sequence, "least"), (long long)number_field(sequence, "most"));
        char *value = user_path_prime(pg, text_field(column, "table"), text_field(column, "path"), err)
                          ? pg_query_text(pg, sql, NO_PARAMS, err)
                          : NULL;
        if ((ok = value != NULL) && value[0] != '\0') {
            buffer_separate(&list, ",");
            buffer_add_text(&list, value);
        }
        free(value);
    }
    *rows = json_array_size(columns) > 0 ? arena_format(arena, "{%s}", buffer_text(&list)) : NULL;
    buffer_free(&list);
    return ok;
}

static void warn_of_value(const char *quoted, bool is_unknown, bool is_used_up, struct findings *findings)
{
    struct error err;
    if (is_used_up) {
        error_set(&err, ERROR_BLOCKING, "the sequence %s has no value left", quoted);
        error_hint(&err, "Widen it with ALTER SEQUENCE, or set it by hand if a row has an outlying value.");
    } else if (is_unknown) {
        error_set(&err, ERROR_BLOCKING, "nothing says how far the sequence %s had come", quoted);
        error_detail(
            &err,
            "The publisher has sent no value of it, so there are only the target's rows to go by, if any use it.");
        error_hint(
            &err,
            "If the source may have given out more, set it with setval() before the applications write.");
    }
    if (is_used_up || is_unknown)
        findings_add_warning(findings, "target", &err, NULL);
}

static bool plan_one(struct pg *pg, const char *subscription, const json_t *sequence, bool is_repeat,
                     json_t *plan, struct findings *findings, struct error *err)
{
    const char *quoted = text_field(sequence, "quoted");
    const char *known = json_string_value(json_object_get(sequence, "known"));
    struct arena arena = {0};
    const char *rows;
    PGresult *result = find_furthest_rows(pg, sequence, &arena, &rows, err)
                           ? pg_query(pg, arena_format(&arena, VALUE_QUERY, quoted),
                                      PARAMS(subscription, text_field(sequence, "oid"), known, rows,
                                             pg_number(number_field(sequence, "least")).text,
                                             pg_number(number_field(sequence, "most")).text),
                                      err)
                           : NULL;
    if (result == NULL) {
        error_context(err, "cannot tell where the sequence %s must go on", quoted);
    } else if (!is_repeat || pg_bool(result, 0, 2)) {
        json_object_set_new(plan, quoted, json_integer(pg_integer(result, 0, 0)));
        warn_of_value(quoted, known == NULL, pg_bool(result, 0, 1), findings);
    }
    PQclear(result);
    arena_free(&arena);
    return result != NULL;
}

json_t *sequences_plan(struct pg *pg, const char *subscription, bool is_repeat, struct findings *findings,
                       struct error *err)
{
    json_t *sequences = pg_query_json(pg, list_query, PARAMS(subscription), err);
    json_t *plan = json_object();
    bool ok = sequences != NULL && inspect_by_query(pg, missing_query, PARAMS(subscription), findings, err);
    for (size_t i = 0; ok && i < json_array_size(sequences); i++) {
        const json_t *sequence = json_array_get(sequences, i);
        /* It may be another application's. */
        if (!flag_field(sequence, "is_ours")) {
            warn_of_value(text_field(sequence, "quoted"), !is_repeat, false, findings);
            continue;
        }
        if (text_field(sequence, "grant")[0] == '\0') {
            ok = plan_one(pg, subscription, sequence, is_repeat, plan, findings, err);
            continue;
        }
        error_set(err, ERROR_BLOCKING, "Runnel's role may not set the sequence %s on the target",
                  text_field(sequence, "quoted"));
        findings_add_problem(findings, "target", err, text_field(sequence, "grant"));
    }
    json_decref(sequences);
    if (ok)
        return plan;
    json_decref(plan);
    return NULL;
}

bool sequences_advance(struct pg *pg, const json_t *plan, struct error *err)
{
    char *text = json_dumps(plan, JSON_COMPACT);
    bool ok = pg_run(
        pg,
        "SELECT count(setval(seqrelid, value::int8)) FROM json_each_text($1) JOIN pg_sequence ON seqrelid = key::regclass"
        " WHERE (sign(seqincrement) * (pg_sequence_last_value(seqrelid) - value::numeric) >= 0) IS NOT TRUE",
        PARAMS(text), err);
    free(text);
    if (!ok)
        error_context(err, "cannot set the sequences");
    return ok;
}
