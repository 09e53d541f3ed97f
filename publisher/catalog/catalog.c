#include "publisher/catalog/catalog.h"

#include "core/base/crash.h"
#include "core/base/json_pool.h"
#include "core/base/memory.h"
#include "core/pg/bound.h"
#include "core/pg/sql.h"
#include "core/pg/stamp.h"
#include "publisher/catalog/misspellings.h"
#include "publisher/catalog/refusals.h"
#include "publisher/catalog/timescale.h"
#include "publisher/catalog/upstream.h"
#include "publisher/history/columns.h"
#include "publisher/history/history.h"
#include "publisher/rules.h"

#include <fnmatch.h>
#include <stdlib.h>

#define MAX_READS 10
#define NAMING_HINT "Write schema.table. For a partition or a child table, name its root. " CAPITALS_HINT

static const char roots_query[] =
    "SELECT c.oid, n.nspname, c.relname, c.relpersistence = 'p',"
    " EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'),"
    " (SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid AND inhseqno = 1)"
    " FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
    " WHERE " SQL_IS_ROOT("$1");

/* clang-format off */
static const char database_query[] =
    "SELECT json_build_object("
    " 'publications', " SQL_PUBLICATION_OIDS ","
    " 'has_upstream', " SQL_HAS_UPSTREAM ","
    " 'options', (SELECT string_agg(xmin::text, ' ' ORDER BY pubname) FROM pg_publication WHERE pubname IN ($1, $2)),"
    " 'type_forms', (SELECT json_object_agg(y.oid, left(md5(concat_ws(' ', typnamespace::regnamespace, typname, typnotnull,"
    "   (SELECT string_agg(oid::text, ' ' ORDER BY oid) FROM pg_constraint WHERE contypid = y.oid),"
    "   (SELECT string_agg(attname, ' ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = typrelid))), 8)) FROM pg_type y"
    "  WHERE y.oid >= 16384 AND (typtype IN ('d', 'e', 'r', 'm') OR typrelid IN (SELECT oid FROM pg_class WHERE relkind = 'c'))),"
    " 'types', (SELECT json_object_agg(id, md5(form)) FROM ("
    "   SELECT 'e' || oid, xmin || ' ' || enumlabel FROM pg_enum UNION ALL"
    "   SELECT 'c' || c.oid, string_agg(a.attnum::text, ' ' ORDER BY a.attnum) FROM pg_class c"
    "   JOIN pg_attribute a ON a.attrelid = c.oid AND " SQL_IS_COLUMN("a")
    "   WHERE c.relkind = 'c' OR c.reltype IN (SELECT unnest(ARRAY[y.oid, y.typelem]) FROM pg_depend d"
    "    JOIN pg_type y ON y.oid = d.refobjid WHERE d.refclassid = 'pg_type'::regclass AND d.refobjid >= 16384"
    "    AND d.deptype = 'n') GROUP BY c.oid"
    "  ) t(id, form)))";

static const char objects_query[] =
    "SELECT to_json(" SQL_SCHEMA_STAMP(" UNION ALL SELECT (oid, relreplident, relforcerowsecurity)::text FROM r"
    SQL_VERSIONS_BY_RELATION("pg_index", "indrelid") SQL_VERSIONS_BY_RELATION("pg_statistic_ext", "stxrelid")
    SQL_VERSIONS_BY_SCHEMA("pg_collation", "collnamespace") SQL_VERSIONS_BY_SCHEMA("pg_operator", "oprnamespace")
    SQL_VERSIONS("pg_cast") SQL_VERSIONS("pg_default_acl") SQL_VERSIONS("pg_event_trigger")
    SQL_VERSIONS("pg_description") " WHERE objoid >= 16384 AND classoid <> 'pg_publication'::regclass") ")";
/* clang-format on */

/* $1 the roots, $2 and $3 the publications, $4 the generated columns that cannot be published, $5 as
 * SQL_MAKES_PART. It takes no lock on a user's table, so that a long ALTER does not stop the heartbeats. So a
 * function that reads the live catalog, as pg_partition_root() does, may answer differently for each row.
 *
 * A partition is "born" one if some column is untouched since its creation, for ATTACH updates them all.
 * A bound is unstable if it depends on sibling partitions (DEFAULT) or on a collation's order. */
/* clang-format off */

static const char members_query[] =
    "WITH RECURSIVE tree(root, oid, link, stable) AS ("
    " SELECT r, r, '', true FROM unnest($1::oid[]) r UNION ALL"
    " SELECT t.root, i.inhrelid, t.link || ' ' || i.xmin, t.stable AND EXISTS (SELECT FROM pg_partitioned_table p"
    "   WHERE p.partrelid = t.oid AND p.partdefid <> i.inhrelid"
    "   AND (p.partstrat = 'l' OR p.partstrat = 'r' AND 0 = ALL (p.partcollation::oid[])))"
    " FROM tree t JOIN pg_inherits i ON i.inhparent = t.oid AND i.inhseqno = 1 AND " SQL_MAKES_PART("$5") ")"
    " SELECT t.root, t.oid, json_build_object('schema', n.nspname, 'name', c.relname, 'kind', c.relkind,"
    "  'is_logged', c.relpersistence = 'p', 'link', t.link, 'is_stable', t.stable AND t.oid <> t.root,"
    "  'parent', (SELECT inhparent::int8 FROM pg_inherits i WHERE inhrelid = c.oid AND inhseqno = 1 AND " SQL_MAKES_PART("$5") "),"
    "  'is_born', c.relispartition AND a.untouched, 'own_columns', a.own,"
    "  'has_identity', CASE c.relreplident WHEN 'f' THEN NOT ($4::text = 'v' AND a.virtual) WHEN 'n' THEN false"
    "    ELSE coalesce(k.usable, false) END,"
    "  'has_primary_key', coalesce(k.usable AND k.indisprimary, false), 'key', k.columns,"
    "  'key_spans_root', EXISTS (SELECT FROM pg_index WHERE indrelid = t.root"
    "    AND indexrelid = pg_partition_root(k.indexrelid) AND indisvalid),"
    "  'inserts', " SQL_PUBLISHED_BY("$2") ", 'updates', " SQL_PUBLISHED_BY("$3") "),"
    " json_build_object('file', c.relfilenode::int8, 'columns', a.versions,"
    "  'toast', c.reltoastrelid::int8, 'keys', (SELECT coalesce(string_agg(coalesce(o.oid, indexrelid)::text, ' ' ORDER BY indisprimary), '')"
    "   FROM pg_index LEFT JOIN pg_constraint o ON conrelid = indrelid AND conindid = indexrelid AND contype <> 'f'"
    "   WHERE indrelid = c.oid AND (indisprimary OR indisreplident)),"
    "  'is_full', c.relreplident = 'f', 'writes', " SQL_WRITES("c.oid") "),"
    " CASE WHEN t.oid = t.root THEN json_build_object('oid', c.oid::int8, 'schema', n.nspname, 'name', c.relname,"
    "  'version', (SELECT xmin::text FROM pg_type WHERE oid = c.reltype), 'columns', a.forms,"
    "  'has_own_types', a.own_types) END"
    " FROM tree t JOIN pg_class c ON c.oid = t.oid JOIN pg_namespace n ON n.oid = c.relnamespace"
    " CROSS JOIN LATERAL (SELECT left(md5(string_agg(a.xmin::text, ' ' ORDER BY a.attnum)), 12) versions,"
    "   json_object_agg(a.attnum, left(md5(concat_ws(' ', a.atttypid, a.atttypmod, a.attgenerated, a.attname)), 8))"
    "     FILTER (WHERE t.oid = t.root) forms,"
    "   json_agg(a.attname ORDER BY a.attnum) FILTER (WHERE t.oid <> t.root AND a.attinhcount = 0) own,"
    "   coalesce(bool_or(a.xmin = s.xmin AND a.cmin = s.cmin), false) untouched,"
    "   coalesce(bool_or(a.attgenerated = 'v'), false) virtual, bool_or(a.atttypid >= 16384) own_types"
    "  FROM pg_attribute a JOIN pg_attribute s ON s.attrelid = c.oid AND s.attnum = -1"
    "  WHERE a.attrelid = c.oid AND " SQL_IS_COLUMN("a") ") a"
    " LEFT JOIN LATERAL (SELECT i.indexrelid, i.indisprimary, " SQL_INDEX_COLUMNS("i") " columns,"
    "   i.indisvalid AND i.indimmediate AND NOT EXISTS (SELECT FROM pg_attribute g WHERE g.attrelid = c.oid"
    "    AND g.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])"
    "    AND (g.attgenerated <> '' AND strpos($4, g.attgenerated::text) > 0 OR t.oid <> t.root AND g.attinhcount = 0)) usable"
    "  FROM pg_index i WHERE i.indrelid = c.oid"
    "  AND CASE WHEN c.relreplident = 'i' AND c.relkind = 'r' THEN i.indisreplident ELSE i.indisprimary END) k ON true"
    " ORDER BY t.root, t.oid <> t.root, t.oid";
/* clang-format on */

/* The copy of a table that pg_repack, pg_reorg or pg-osc makes, and its log of that table's rows.
 * pg_squeeze's never outlives its transaction. */
static bool is_work_table(const char *schema, const char *table)
{
    if (text_equal(schema, "repack") || text_equal(schema, "reorg"))
        return fnmatch("table_[0-9]*", table, 0) == 0 || fnmatch("log_[0-9]*", table, 0) == 0;
    return fnmatch("pgosc_[as]t_*", table, 0) == 0;
}

const char *catalog_keeps_apart(const struct publication_config *config)
{
    return config->whole_readers == WHOLE_ALL ? "true" : "false";
}

bool catalog_selects(const struct publication_config *config, const json_t *history)
{
    const char *schema = text_field(history, "schema");
    const char *table = text_field(history, "name");
    return history_publishes(config, history) && !timescale_owns(schema, table) &&
           !is_work_table(schema, table);
}

json_t *catalog_history_of(const json_t *catalog, const json_t *table)
{
    json_t *entry = history_table(json_object_get(catalog, "history"), (uint32_t)number_field(table, "oid"));
    return history_as_called(entry, text_field(table, "schema"), text_field(table, "name"));
}

json_t *catalog_edit_table(json_t *catalog, const char *label)
{
    return json_unshare(json_object_get(catalog, "tables"), label);
}

char *catalog_root_oids(const json_t *catalog)
{
    struct buffer oids = {0};
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(catalog, "tables"), label, table) {
        buffer_separate(&oids, ",");
        buffer_add_text(&oids, pg_number(number_field(table, "oid")).text);
    }
    char *text = memory_format("{%s}", buffer_text(&oids));
    buffer_free(&oids);
    return text;
}

const char *catalog_sent_generated(const struct pg *pg)
{
    return pg->version >= 180000 ? "s" : "";
}

bool field_lists(const json_t *object, const char *key, const char *name)
{
    const json_t *array = json_object_get(object, key);
    for (size_t i = 0; i < json_array_size(array); i++)
        if (text_same(json_string_value(json_array_get(array, i)), name))
            return true;
    return false;
}

json_t *table_root(const json_t *table)
{
    return json_object_get(json_object_get(table, "members"), pg_number(number_field(table, "oid")).text);
}

bool table_has_had_parts(const json_t *table)
{
    return json_object_size(json_object_get(table, "members")) > 1 ||
           json_object_size(json_object_get(table, "retired")) > 0 || table_is_hypertable(table);
}

bool member_is_leaf(const json_t *member)
{
    return text_equal(text_field(member, "kind"), "r") && flag_field(member, "is_logged");
}

bool member_has_unsent_writes(const json_t *table, const json_t *member)
{
    return number_field(member, "updates_by") == 0 &&
           (member_is_leaf(member) || flag_field(member, "wants_updates")) &&
           !flag_field(table, "only_grows");
}

struct label member_label(const json_t *member)
{
    return name_label(text_field(member, "schema"), text_field(member, "name"));
}

static bool matches_a_root(const struct pattern *pattern, const PGresult *roots)
{
    for (int row = 0; row < PQntuples(roots); row++)
        if (pattern_matches(pattern, PQgetvalue(roots, row, 1), PQgetvalue(roots, row, 2)))
            return true;
    return false;
}

static void report_idle_patterns(const PGresult *roots, const struct publication_config *config,
                                 const json_t *history, struct findings *findings)
{
    const struct patterns *patterns = &config->tables;
    for (size_t i = 0; i < patterns->count; i++) {
        const struct pattern *pattern = &patterns->items[i];
        if (matches_a_root(pattern, roots) || history_follows(config, history, pattern))
            continue;
        struct error err;
        error_set(&err, ERROR_BLOCKING, "no table on the source matches %s", pattern->text);
        error_hint(&err, NAMING_HINT);
        (pattern->has_wildcard ? findings_add_warning : findings_add_problem)(findings, "source", &err, NULL);
    }
}

/* One with a wildcard is often meant for tables that come and go. */
static void report_idle_exclusions(const PGresult *roots, const struct publication_config *config,
                                   const json_t *history, struct findings *findings)
{
    const struct patterns *patterns = &config->exclude_tables;
    for (size_t i = 0; i < patterns->count; i++) {
        const struct pattern *pattern = &patterns->items[i];
        if (pattern->has_wildcard || pattern->is_derived || matches_a_root(pattern, roots) ||
            history_follows(config, history, pattern))
            continue;
        struct error err;
        error_set(&err, ERROR_BLOCKING,
                  "no table on the source matches %s, so excluding it leaves nothing out", pattern->text);
        error_hint(&err, NAMING_HINT);
        findings_add_warning(findings, "source", &err, NULL);
    }
}

static void report_unlogged(const char *label, struct findings *findings)
{
    struct error err;
    error_set(&err, ERROR_BLOCKING,
              "%s is not replicated: it is unlogged or foreign, so its changes never reach the WAL", label);
    error_table(&err, label);
    text_copy(err.object, sizeof err.object, CATALOG_UNLOGGED);
    error_hint(
        &err,
        "Make it an ordinary table (ALTER TABLE ... SET LOGGED), or exclude it. Under \"schema: full\", a cutover copies an unlogged one.");
    findings_add_warning(findings, "source", &err, NULL);
}

static int find_parent(const PGresult *roots, int child)
{
    for (int row = 0; !PQgetisnull(roots, child, 5) && row < PQntuples(roots); row++)
        if (text_equal(PQgetvalue(roots, row, 0), PQgetvalue(roots, child, 5)))
            return row;
    return -1;
}

/* A table of an extension counts only if it is named exactly, and a child only if its parent does. One that
 * has become a root since the history was read waits for the next look, which can say what it was made of. */
static bool selects_root(const struct publication_config *config, const json_t *history,
                         const PGresult *roots, int row)
{
    const char *schema = PQgetvalue(roots, row, 1);
    const char *table = PQgetvalue(roots, row, 2);
    json_t *entry = history_table(history, (uint32_t)pg_integer(roots, row, 0));
    json_t *called = history_as_called(entry, schema, table);
    bool is_selected = (entry != NULL || json_is_null(history)) && catalog_selects(config, called) &&
                       (!pg_bool(roots, row, 4) || rules_name_exactly(config, schema, table));
    int parent = find_parent(roots, row);
    json_decref(called);
    return is_selected && (parent < 0 || selects_root(config, history, roots, parent));
}

/* Writes the oids as an array's text. */
static bool select_roots(struct pg *pg, const struct publication_config *config, json_t *catalog,
                         struct buffer *oids, struct findings *findings, struct error *err)
{
    const json_t *history = json_object_get(catalog, "history");
    PGresult *roots = pg_query(pg, roots_query, PARAMS(catalog_keeps_apart(config)), err);
    if (roots == NULL)
        return false;
    /* They would go back where they came from. After the roots, for a table is made along with its lineage.
     */
    json_t *pulled = config->offer_url != NULL && flag_field(catalog, "has_upstream")
                         ? upstream_pulled_from(pg, config->offer_url, err)
                         : json_null();
    if (pulled == NULL) {
        PQclear(roots);
        return false;
    }
    crash_point("roots_selected");
    buffer_add_byte(oids, '{');
    for (int row = 0; row < PQntuples(roots); row++) {
        const char *schema = PQgetvalue(roots, row, 1);
        const char *table = PQgetvalue(roots, row, 2);
        bool is_own =
            !flag_field(pulled, name_label(schema, table).text) || rules_name_exactly(config, schema, table);
        if (!(is_own && selects_root(config, history, roots, row)) &&
            !rules_need_tags_of(config, schema, table))
            continue;
        if (!PQgetisnull(roots, row, 5))
            json_object_set_new(catalog, "has_children_apart", json_true());
        if (pg_bool(roots, row, 3))
            buffer_format(oids, "%s%s", oids->size > 1 ? "," : "", PQgetvalue(roots, row, 0));
        else if (findings != NULL)
            report_unlogged(name_label(schema, table).text, findings);
    }
    buffer_add_byte(oids, '}');
    if (findings != NULL) {
        report_idle_patterns(roots, config, history, findings);
        report_idle_exclusions(roots, config, history, findings);
        history_report(config, history, findings);
    }
    json_decref(pulled);
    PQclear(roots);
    return true;
}

static void add_rules(json_t *table, const struct publication_config *config, const json_t *history)
{
    const char *schema = text_field(table, "schema");
    const char *name = text_field(table, "name");
    if (!catalog_selects(config, history)) {
        json_object_set_new(table, "rules", json_string(""));
        json_object_set_new(table, "is_hidden", json_true());
        return;
    }
    struct arena arena = {0};
    struct table_rule rule = history_rule(config, history, &arena);
    json_object_set_new(table, "rules", json_string(rules_digest(&rule).text));
    if (rules_filter_rows(&rule))
        json_object_set_new(table, "is_filtered", json_true());
    if (rules_filter_rows(&rule) || rule.peer_column != NULL)
        json_object_set_new(table, "filter_reads", columns_filtered(history, &rule));
    if (rule.peer_column != NULL)
        json_object_set_new(table, "peer_column",
                            text_to_json(columns_present_name(history, rule.peer_column)));
    if (rule.tag_table.count > 0) {
        const struct pattern *tags = &rule.tag_table.items[0];
        json_object_set_new(table, "tag_table", text_to_json(name_label(tags->schema, tags->table).text));
    }
    if ((rule.operations & (OPERATION_UPDATE | OPERATION_DELETE)) == 0 &&
        !rules_need_tags_of(config, schema, name))
        json_object_set_new(table, "only_grows", json_true());
    else if (config->replica_identity == IDENTITY_POLICY_FULL || rule.peer_column != NULL)
        json_object_set_new(table, "wants_identity", json_true());
    arena_free(&arena);
}

void catalog_add_writes(json_t *catalog, const char *label, int64_t count)
{
    json_t *writes = json_object_get(catalog, "writes");
    json_object_set_new(writes, label, json_integer(number_field(writes, label) + count));
}

struct reading {
    json_t *catalog;
    const struct publication_config *config;
    struct findings *findings;
    json_t *table; /* whose members are coming */
};

/* It may free the entry. One with partitions has their bounds still to get, and would be shared in vain. */
static void share_plain_table(json_t *catalog, json_t *table)
{
    if (json_object_size(json_object_get(table, "members")) == 1)
        json_object_set_new(json_object_get(catalog, "tables"), member_label(table).text,
                            json_share(json_incref(table)));
}

static bool start_table(struct reading *reading, const PGresult *row, struct error *err)
{
    share_plain_table(reading->catalog, reading->table);
    json_t *table = reading->table = pg_json(row, 0, 4, err);
    if (table == NULL)
        return false;
    json_t *history = catalog_history_of(reading->catalog, table);
    add_rules(table, reading->config, history);
    json_decref(history);
    json_object_set_new(table, "members", json_object());
    json_object_set_new(table, "retired", json_object());
    json_object_set_new(json_object_get(reading->catalog, "tables"), member_label(table).text, table);
    return true;
}

/* A partition is published through its root, and any leaf may also be so by itself. */
static void add_publishers(json_t *member, const json_t *root)
{
    bool through_root = text_equal(text_field(root, "kind"), "p");
    int64_t updates = number_field(member, "updates");
    json_object_set_new(member, "inserts_by",
                        json_integer(number_field(through_root ? root : member, "inserts")));
    if (through_root && updates == 0)
        updates = number_field(root, "updates");
    json_object_set_new(member, "updates_by", json_integer(updates));
}

/* The rows of a table follow that of its root. */
static bool add_member(void *context, const PGresult *row, struct error *err)
{
    struct reading *reading = context;
    if (!PQgetisnull(row, 0, 4) && !start_table(reading, row, err))
        return false;
    json_t *catalog = reading->catalog;
    json_t *table = reading->table;
    const char *oid = PQgetvalue(row, 0, 1);
    if (history_has_elsewhere(json_object_get(catalog, "history"), oid, (uint32_t)pg_integer(row, 0, 0))) {
        error_set(err, ERROR_OUTDATED, "a table was attached to %s while the source's catalog was read",
                  member_label(table).text);
        return false;
    }
    json_t *member = pg_json(row, 0, 2, err);
    json_object_set_new(json_object_get(table, "members"), oid, member);
    const json_t *root = json_object_get(json_object_get(table, "members"), PQgetvalue(row, 0, 0));
    if (number_field(root, "parent") != 0) {
        error_set(err, ERROR_OUTDATED, "%s was attached while the source's catalog was read",
                  member_label(root).text);
        return false;
    }
    json_t *activity = member != NULL ? pg_json(row, 0, 3, err) : NULL;
    if (activity == NULL)
        return false;
    add_publishers(member, root);
    const char *peer_column = json_string_value(json_object_get(table, "peer_column"));
    if (peer_column != NULL && !flag_field(activity, "is_full") && !flag_field(table, "only_grows") &&
        !(flag_field(member, "has_identity") && field_lists(member, "key", peer_column)))
        json_object_set_new(member, "hides_peer", json_true());
    json_object_del(activity, "is_full");
    if (member != root)
        json_share_values(member);
    if (member_has_unsent_writes(table, member))
        catalog_add_writes(catalog, member_label(table).text, number_field(activity, "writes"));
    json_object_del(activity, "writes");
    json_object_set_new(json_object_get(catalog, "activity"), oid, json_share(activity));
    if (reading->findings != NULL && !member_is_leaf(member) && !text_equal(text_field(member, "kind"), "p"))
        report_unlogged(member_label(member).text, reading->findings);
    return true;
}

static bool add_upstream(struct pg *pg, json_t *catalog, struct error *err)
{
    json_t *digests = flag_field(catalog, "has_upstream") ? upstream_read(pg, true, err) : json_null();
    const char *label;
    json_t *digest;
    json_object_foreach (digests, label, digest) {
        json_t *table = catalog_edit_table(catalog, label);
        if (json_object_set(table, "upstream", digest) == 0)
            share_plain_table(catalog, table);
    }
    bool ok = digests != NULL;
    json_decref(digests);
    return ok;
}

/* A reader with `schema: full` would get a child's rows in its parent. */
static bool check_readers(const struct publication_config *config, const json_t *known, struct error *err)
{
    if (config->whole_readers != WHOLE_SOME || !flag_field(known, "has_children_apart"))
        return true;
    error_set(
        err, ERROR_BLOCKING,
        "it publishes tables that inherit as ones of their own, and has a reader without \"schema: full\"");
    error_hint(err, "Give that reader another publication.");
    return false;
}

/* Each statement has a snapshot of its own. Fails with ERROR_OUTDATED where they disagree. */
static json_t *read_once(struct pg *pg, const struct publication_config *config,
                         const struct source_names *names, const json_t *known, struct findings *findings,
                         struct error *err)
{
    struct buffer roots = {0};
    json_t *catalog = pg_query_json(pg, database_query, PARAMS(names->inserts, names->updates), err);
    json_t *history = catalog != NULL
                          ? history_read(pg, config, names->slot, json_object_get(known, "history"), err)
                          : NULL;
    json_object_set_new(catalog, "history", history);
    json_object_set_new(catalog, "version", json_integer(CATALOG_VERSION));
    json_object_set_new(catalog, "sends_oids", json_true());
    json_object_set_new(catalog, "slot", json_string(names->slot));
    json_object_set_new(catalog, "tables", json_object());
    json_object_set_new(catalog, "activity", json_object());
    json_object_set_new(catalog, "writes", json_object());
    struct reading reading = {catalog, config, findings, NULL};
    bool ok = history != NULL && check_readers(config, known, err) &&
              select_roots(pg, config, catalog, &roots, findings, err) &&
              pg_query_rows(pg, members_query,
                            PARAMS(buffer_text(&roots), names->inserts, names->updates,
                                   pg->version >= 180000 ? "v" : "sv", catalog_keeps_apart(config)),
                            (struct row_receiver){add_member, &reading}, err);
    buffer_free(&roots);
    ok = ok && refusals_apply(pg, catalog, err) &&
         (config->whole_readers == WHOLE_NONE ||
          json_object_set_new(catalog, "objects", pg_query_json(pg, objects_query, NO_PARAMS, err)) == 0);
    if (ok && findings != NULL)
        refusals_report(catalog, findings);
    if (ok && add_upstream(pg, catalog, err) && timescale_read(pg, config, names, catalog, findings, err)) {
        misspellings_find(config, catalog, known);
        return catalog;
    }
    json_decref(catalog);
    return NULL;
}

/* A function that is given the oid of a relation which has just gone reports an internal error. */
static bool may_have_vanished(const struct pg *pg, const struct error *err)
{
    return PQtransactionStatus(pg->conn) == PQTRANS_IDLE &&
           (error_is_sqlstate(err, "XX000") || error_is_sqlstate(err, "42P01"));
}

json_t *catalog_read(struct pg *pg, const struct publication_config *config, const struct source_names *names,
                     const json_t *known, struct findings *findings, struct error *err)
{
    for (int reads = 1;; reads++) {
        struct findings found = {0};
        json_t *catalog = read_once(pg, config, names, known, findings != NULL ? &found : NULL, err);
        for (size_t i = 0; catalog != NULL && i < found.count; i++) {
            const struct finding *item = &found.items[i];
            (item->is_warning ? findings_add_warning : findings_add_problem)(findings, item->side,
                                                                             &item->error, item->sql);
        }
        findings_free(&found);
        if (catalog != NULL || (err->kind != ERROR_OUTDATED && !may_have_vanished(pg, err)))
            return catalog;
        if (reads == MAX_READS) {
            err->kind = err->kind == ERROR_OUTDATED ? ERROR_RETRY : err->kind;
            return NULL;
        }
    }
}

json_t *catalog_read_after_recall(struct pg *pg, const struct publication_config *config,
                                  const struct source_names *names, struct findings *findings,
                                  struct error *err)
{
    json_t *known = catalog_recall(pg, names, err);
    json_t *catalog = known != NULL ? catalog_read(pg, config, names, known, findings, err) : NULL;
    json_decref(known);
    return catalog;
}

/* After a failure, which stays in `err` unless the check fails too. */
static bool has_left_parent(struct pg *pg, const char *oid, const json_t *member, struct error *err)
{
    bool is_there;
    return may_have_vanished(pg, err) &&
           pg_query_bool(pg, "SELECT true FROM pg_inherits WHERE inhrelid = $1 AND inhparent = $2",
                         PARAMS(oid, pg_number(number_field(member, "parent")).text), &is_there, err) &&
           !is_there;
}

bool catalog_inspect_member(struct pg *pg, const char *oid, json_t *member, struct error *err)
{
    if (number_field(member, "parent") == 0 || json_object_get(member, "bound") != NULL)
        return true;
    PGresult *result =
        pg_query(pg, "SELECT pg_get_partition_constraintdef($1::oid), pg_relation_size($1::oid) = 0",
                 PARAMS(oid), err);
    if (result == NULL) {
        if (!has_left_parent(pg, oid, member, err))
            return false;
        json_object_set_new(member, "bound", json_string(""));
        return true;
    }
    const char *bound = PQgetvalue(result, 0, 0);
    json_object_set_new(member, "bound",
                        text_to_json(flag_field(member, "is_stable") && bound_is_plain(bound) ? bound : ""));
    json_object_set_new(member, "is_empty", json_boolean(pg_bool(result, 0, 1)));
    PQclear(result);
    return true;
}

static void withhold_bounds(json_t *leaves, const json_t *history, const struct table_rule *rule)
{
    static const char *const fields[] = {"bound", "time_range"};
    const char *oid;
    json_t *leaf;
    json_object_foreach (leaves, oid, leaf)
        for (size_t i = 0; i < COUNT_OF(fields); i++)
            if (!columns_publish_bound(history, rule, text_field(leaf, fields[i])))
                json_object_set_new(leaf = json_unshare(leaves, oid), fields[i], json_string(""));
}

void catalog_withhold_bounds(json_t *catalog, const struct publication_config *config)
{
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(catalog, "tables"), label, table) {
        if (text_field(table, "rules")[0] == '\0' || !table_has_had_parts(table))
            continue;
        struct arena arena = {0};
        json_t *history = catalog_history_of(catalog, table);
        struct table_rule rule = history_rule(config, history, &arena);
        if (columns_are_guarded(history, &rule)) {
            table = catalog_edit_table(catalog, label);
            withhold_bounds(json_object_get(table, "members"), history, &rule);
            withhold_bounds(json_object_get(table, "retired"), history, &rule);
        }
        json_decref(history);
        arena_free(&arena);
    }
}
