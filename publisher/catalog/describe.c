#include "publisher/catalog/describe.h"

#include "core/change/lineage.h"
#include "core/pg/types.h"
#include "publisher/catalog/catalog.h"
#include "publisher/catalog/extensions.h"
#include "publisher/catalog/hypertables.h"
#include "publisher/catalog/refusals.h"
#include "publisher/catalog/timescale.h"
#include "publisher/catalog/upstream.h"
#include "publisher/history/columns.h"
#include "publisher/history/tables.h"
#include "publisher/rules.h"

#include <stdlib.h>

/* $1 the roots, $2 the generated columns that are sent, $3 the leaves not to lock, $4 as SQL_MAKES_PART.
 * Sizes are today's, not the snapshot's: a leaf that was emptied or dropped since gets one page, so that it
 * is read and found void. A default names no column, and printing it with its table takes minutes for a wide
 * one on PostgreSQL 14. */
/* clang-format off */
static const char tables_query[] =
    "WITH RECURSIVE tree(root, oid) AS (SELECT r, r FROM unnest($1::oid[]) r UNION ALL"
    "  SELECT t.root, i.inhrelid FROM tree t JOIN pg_inherits i ON i.inhparent = t.oid AND i.inhseqno = 1 AND " SQL_MAKES_PART("$4") "),"
    " leaves AS (SELECT t.root, json_agg(json_build_object('oid', c.oid::int8, 'filenode', c.relfilenode::int8,"
    "   'schema', n.nspname, 'name', c.relname,"
    "   'pages', coalesce(nullif(pg_relation_size(free.oid), 0) / current_setting('block_size')::int,"
    "     (pg_relation_filenode(c.oid) IS DISTINCT FROM c.relfilenode)::int),"
    "   'bytes', pg_relation_size(free.oid) + coalesce(pg_relation_size(free.toast), 0)) ORDER BY c.oid) list,"
    "   bool_or(free.oid IS NULL) is_locked, sum(pg_stat_get_tuples_deleted(c.oid)) deletes, array_agg(c.oid) oids,"
    "   bool_or(c.oid <> t.root AND NOT " SQL_IS_CHUNK("c") ") has_children, min(i.indexrelid) leaf_key,"
    "   (array_agg(c.oid ORDER BY EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND atthasmissing) DESC, c.oid))[1] first_leaf"
    "  FROM tree t JOIN pg_class c ON c.oid = t.oid AND c.relkind = 'r' AND c.relpersistence = 'p'"
    "  LEFT JOIN LATERAL (SELECT c.oid, nullif(c.reltoastrelid, 0) toast WHERE c.oid <> ALL ($3::oid[])) free ON true"
    "  JOIN pg_namespace n ON n.oid = c.relnamespace LEFT JOIN pg_index i ON i.indrelid = c.oid"
    "   AND CASE c.relreplident WHEN 'i' THEN i.indisreplident ELSE i.indisprimary END GROUP BY t.root),"
    " links AS (SELECT e.one, json_agg(DISTINCT e.other::text) list FROM pg_constraint k,"
    "   LATERAL (VALUES (k.conrelid, k.confrelid), (k.confrelid, k.conrelid)) e(one, other)"
    "  WHERE k.contype = 'f' AND e.one <> e.other GROUP BY e.one)"
    " SELECT json_build_object('oid', c.oid::int8, 'schema', n.nspname, 'name', c.relname, 'leaves', v.list,"
    "  'column_slots', c.relnatts, 'lacks_rows', v.is_locked, 'deletes', v.deletes,"
    "  'columns', (SELECT json_agg(json_build_object('name', a.attname, " SQL_TYPE_FIELDS("a.atttypmod") ","
    /* From 18 on one may be NOT VALID, and before that a child may have dropped it. */
    "    'not_null', a.attnotnull AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'n'"
    "       AND NOT convalidated AND a.attnum = ANY (conkey)) AND (c.relkind = 'p' OR NOT v.has_children OR NOT EXISTS ("
    "      SELECT FROM pg_attribute WHERE attrelid = ANY (v.oids) AND attname = a.attname AND NOT attnotnull)),"
    "    'generated', a.attgenerated, 'is_sent', a.attgenerated::text IN ('', $2),"
    "    'storage', nullif(a.attstorage, y.typstorage), 'has_lz4', a.attcompression = 'l',"
    "    'number', a.attnum, 'may_have_own_values', nullif(c.relkind = 'r' AND v.has_children, false),"
    "    'fill', CASE WHEN c.relkind = 'p' THEN (SELECT array_to_string(m.attmissingval, '') FROM pg_attribute m"
    "      WHERE m.attrelid = v.first_leaf AND m.attname = a.attname) ELSE array_to_string(a.attmissingval, '') END,"
    "    'default', (SELECT pg_get_expr(adbin, 0)"
    "      FROM pg_attrdef WHERE adrelid = c.oid AND adnum = a.attnum AND a.attgenerated = ''),"
    "    'expression', (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef"
    "      WHERE adrelid = c.oid AND adnum = a.attnum AND a.attgenerated <> '')) ORDER BY a.attnum)"
    "   FROM pg_attribute a" SQL_TYPE_JOINS("a.atttypid", "a.attcollation")
    "   WHERE a.attrelid = c.oid AND " SQL_IS_COLUMN("a") "),"
    "  'primary_key', " SQL_INDEX_COLUMNS("p") ", 'key_is_deferrable', NOT p.indimmediate,"
    "  'identity', " SQL_INDEX_COLUMNS("r") ","
    "  'first_unique', (SELECT (SELECT json_agg(attname ORDER BY n) FROM unnest(u.indkey::int2[]) WITH ORDINALITY k(num, n)"
    "     JOIN pg_attribute ON attrelid = c.oid AND attnum = num) FROM pg_index u JOIN pg_class un ON un.oid = u.indexrelid"
    "    WHERE u.indrelid = c.oid AND u.indisunique AND u.indexprs IS NULL ORDER BY un.relname LIMIT 1),"
    "  'has_full_identity', c.relreplident = 'f', 'linked', links.list,"
    "  'has_several_keys', (SELECT count(*) > 1 FROM pg_index WHERE indrelid = c.oid AND (indisunique OR indisexclusion)),"
    "  'identity_is_unique', NOT v.has_children AND NOT r.indisexclusion)"
    " FROM unnest($1::oid[]) root(oid) JOIN pg_class c ON c.oid = root.oid"
    " JOIN pg_namespace n ON n.oid = c.relnamespace LEFT JOIN leaves v ON v.root = c.oid"
    " LEFT JOIN links ON links.one = c.oid"
    " LEFT JOIN pg_index p ON p.indrelid = c.oid AND p.indisprimary AND p.indisvalid AND NOT p.indisexclusion"
    "  AND (c.relkind = 'p' OR NOT v.has_children)"
    " LEFT JOIN pg_index r ON r.indexrelid = v.leaf_key";
/* clang-format on */

#define LOCK_PATIENCE_MS 50

static const char locked_query[] =
    "SELECT coalesce(array_agg(relation), '{}') FROM pg_locks WHERE locktype = 'relation' AND mode = 'AccessExclusiveLock'"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

static void withhold_columns(json_t *columns, const struct table_rule *rule)
{
    size_t count = json_array_size(columns);
    for (size_t i = count; i-- > 0;)
        if (!rules_publish_column(rule, text_field(json_array_get(columns, i), "name")))
            json_array_remove(columns, i);
    if (json_array_size(columns) == count)
        return;
    /* An expression may read a column that is withheld, so a value that is sent becomes a plain one. */
    size_t i;
    json_t *column;
    json_array_foreach (columns, i, column) {
        if (flag_field(column, "is_sent")) {
            json_object_del(column, "generated");
            json_object_del(column, "expression");
        }
    }
}

static void withhold_index(json_t *table, const char *key, const struct table_rule *rule)
{
    const json_t *columns = json_object_get(table, key);
    for (size_t i = 0; i < json_array_size(columns); i++) {
        if (!rules_publish_column(rule, json_string_value(json_array_get(columns, i)))) {
            json_object_del(table, key);
            return;
        }
    }
}

/* With the columns' names as they are described, which the history may not have seen yet. */
static struct table_rule find_rule(const json_t *table, const struct publication_config *config,
                                   const json_t *catalog, struct arena *arena)
{
    json_t *history = catalog_history_of(catalog, table);
    struct table_rule rule = history_rule(config, history, arena);
    json_t *names = json_object();
    size_t i;
    json_t *column;
    json_array_foreach (json_object_get(table, "columns"), i, column)
        json_object_set(names, pg_number(number_field(column, "number")).text,
                        json_object_get(column, "name"));
    columns_advance(history, &rule, names);
    columns_rename_in_rule(history, &rule, arena);
    json_decref(names);
    json_decref(history);
    return rule;
}

static void apply_rule(json_t *table, const struct publication_config *config, const json_t *catalog)
{
    struct arena arena = {0};
    struct table_rule rule = find_rule(table, config, catalog, &arena);
    json_t *primary_tags = json_array();
    for (size_t i = 0; i < rule.primary_tags.count; i++)
        json_array_append_new(primary_tags, text_to_json(rule.primary_tags.items[i]));
    json_object_set_new(table, "primary_tags", primary_tags);
    json_object_set_new(table, "time", text_to_json(rule.time != NULL ? rule.time : ""));
    json_object_set_new(table, "time_unit", json_integer(rule.time_unit));
    if (rule.peer_column != NULL)
        json_object_set_new(table, "peer_column", text_to_json(rule.peer_column));
    json_object_set_new(table, "withheld_operations", json_integer(ALL_OPERATIONS & ~rule.operations));
    withhold_columns(json_object_get(table, "columns"), &rule);
    withhold_index(table, "first_unique", &rule);
    arena_free(&arena);
}

static void add_lineage(json_t *table, const struct pg_identity *source, const json_t *catalog,
                        const json_t *upstream)
{
    struct label label = member_label(table);
    json_t *hops = json_array();
    json_array_extend(hops, json_object_get(upstream, label.text));
    json_array_append_new(hops,
                          text_to_json(lineage_hop(source, text_field(catalog, "slot"), label.text).text));
    json_object_set_new(table, "lineage", hops);
}

/* Leaves that the watch has yet to miss count too, so that a reconcile knows why their rows are extra. */
static void add_departures(json_t *table, const json_t *known)
{
    json_t *members = json_object_get(known, "members");
    json_t *gone = json_object();
    json_t *retired = json_array();
    const char *oid;
    json_t *leaf;
    size_t i;
    json_object_update(gone, json_object_get(known, "retired"));
    json_object_foreach (members, oid, leaf) {
        if (member_is_leaf(leaf))
            json_object_set(gone, oid, leaf);
        if (member_has_unsent_writes(known, leaf))
            json_object_set_new(table, "has_unsent_deletes", json_true());
    }
    json_array_foreach (json_object_get(table, "leaves"), i, leaf) {
        struct short_text key = pg_number(number_field(leaf, "oid"));
        const json_t *member = json_object_get(members, key.text);
        json_object_set(leaf, "bound",
                        json_object_get(member, member_is_chunk(member) ? "time_range" : "bound"));
        json_object_del(gone, key.text);
    }
    json_object_foreach (gone, oid, leaf)
        if (!flag_field(leaf, "was_truncated"))
            json_array_append_new(retired, json_pack("{sI ss}", "oid", strtoll(oid, NULL, 10), "bound",
                                                     text_field(leaf, "bound")));
    json_decref(gone);
    json_object_set_new(table, "retired", retired);
    json_object_set_new(table, "has_partitions",
                        json_boolean(json_object_size(members) > 1 || table_is_hypertable(known) ||
                                     !member_is_leaf(table_root(known))));
}

struct description {
    struct schema *schema;
    const struct publication_config *config;
    const json_t *catalog;
    const json_t *upstream;
    json_t *hypertables;
};

static void add_table(const struct description *of, json_t *table)
{
    const json_t *known = json_object_get(json_object_get(of->catalog, "tables"), member_label(table).text);
    if (number_field(known, "oid") != number_field(table, "oid") || flag_field(known, "is_hidden"))
        return;
    apply_rule(table, of->config, of->catalog);
    add_lineage(table, &of->schema->source, of->catalog, of->upstream);
    add_departures(table, known);
    hypertables_complete(table, of->hypertables);
    schema_add_table(of->schema, table);
}

static bool add_row(void *context, const PGresult *row, struct error *err)
{
    const struct description *of = context;
    json_t *parsed = pg_json(row, 0, 0, err);
    if (parsed == NULL)
        return false;
    add_table(of, parsed);
    json_decref(parsed);
    return true;
}

/* Only those of published columns. */
static bool add_types(struct pg *pg, const struct publication_config *config, struct schema *schema,
                      struct error *err)
{
    struct buffer oids = {0};
    buffer_add_text(&oids, "{0");
    for (const struct table_definition *table = schema->tables; table < schema->tables + schema->table_count;
         table++)
        for (size_t i = 0; i < table->column_count; i++)
            if (!text_equal(table->columns[i].type.schema, "pg_catalog"))
                buffer_format(&oids, ",%u", table->columns[i].type.oid);
    buffer_add_byte(&oids, '}');
    bool ok =
        types_describe(pg, buffer_text(&oids), schema, err) && extensions_describe(pg, config, schema, err);
    buffer_free(&oids);
    return ok;
}

static struct schema *describe_around(struct pg *pg, const struct publication_config *config, json_t *catalog,
                                      const char *locked, struct error *err)
{
    char *roots = catalog_root_oids(catalog);
    struct schema *schema = schema_new();
    const char *sent = catalog_sent_generated(pg);
    json_t *upstream = flag_field(catalog, "has_upstream") ? upstream_read(pg, false, err) : json_null();
    struct description description = {schema, config, catalog, upstream, NULL};
    bool ok = upstream != NULL && refusals_check(pg, catalog, err) && pg_identify(pg, &schema->source, err) &&
              (description.hypertables = hypertables_describe(pg, catalog, err)) != NULL &&
              pg_query_rows(pg, tables_query, PARAMS(roots, sent, locked, catalog_keeps_apart(config)),
                            (struct row_receiver){add_row, &description}, err) &&
              add_types(pg, config, schema, err);
    json_decref(description.hypertables);
    json_decref(upstream);
    free(roots);
    schema->refused = refusals_labels(catalog, &schema->arena);
    schema_sort(schema);
    if (ok)
        return schema;
    schema_free(schema);
    return NULL;
}

struct schema *describe_tables(struct pg *pg, const struct publication_config *config, json_t *catalog,
                               struct error *err)
{
    return describe_around(pg, config, catalog, "{}", err);
}

struct schema *describe_tables_around_locks(struct pg *pg, const struct publication_config *config,
                                            json_t *catalog, struct error *err)
{
    if (!pg_exec(pg, err, "SAVEPOINT impatient; SET LOCAL lock_timeout = %d", LOCK_PATIENCE_MS))
        return NULL;
    struct schema *schema = describe_tables(pg, config, catalog, err);
    if ((schema == NULL && !error_is_sqlstate(err, "55P03")) || !pg_exec(pg, err, "ROLLBACK TO impatient")) {
        schema_free(schema);
        return NULL;
    }
    char *locked = schema == NULL ? pg_query_text(pg, locked_query, NO_PARAMS, err) : NULL;
    if (locked != NULL)
        schema = describe_around(pg, config, catalog, locked, err);
    free(locked);
    return schema;
}
