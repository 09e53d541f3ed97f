#include "publisher/catalog/timescale.h"

#include "core/pg/bound.h"
#include "core/pg/quote.h"
#include "core/pg/sql.h"
#include "publisher/catalog/batches.h"
#include "publisher/rules.h"

#include <fnmatch.h>
#include <stdlib.h>

#define FIRST_WITH_SCHEMA_PUBLICATIONS 150000

/* $1 the roots, $2 the publication for inserts, which `schema_entry` may look into. It takes no lock on a
 * chunk. Among the children, one that is no chunk is null. */
/* clang-format off */
#define HYPERTABLES_QUERY(schema_entry) \
    "WITH chunks AS MATERIALIZED (SELECT c.oid, v.*, (SELECT xmin FROM pg_type WHERE oid = c.reltype) created," \
    "  (SELECT xmin::text FROM _timescaledb_catalog.chunk WHERE id = " SQL_CHUNK_ID("c.relname") ") state" \
    "  FROM timescaledb_information.chunks v JOIN pg_namespace n ON n.nspname = v.chunk_schema" \
    "  JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = v.chunk_name)" \
    " SELECT json_agg(json_build_object('schema', n.nspname, 'name', c.relname, 'oid', c.oid::int8," \
    "  'chunk_schema', h.associated_schema_name, 'chunk_prefix', h.associated_table_prefix," \
    "  'chunks_by', " schema_entry "," \
    "  'is_superuser', current_setting('is_superuser')::bool, 'names_batches', " SQL_TIMESCALE_FROM("2,29") "," \
    "  'dimensions', h.num_dimensions, 'no_rows', format('(%I IS NULL)', d.column_name)," \
    "  'children', (SELECT json_object_agg(i.inhrelid, CASE WHEN k.oid IS NOT NULL THEN json_build_object(" \
    "    'is_born', k.created = i.xmin, 'state', k.state, 'time_range', CASE WHEN d.partitioning_func IS NOT NULL THEN ''" \
    "     WHEN d.column_type = 'timestamptz'::regtype THEN" \
    "      format('(%1$I >= %2$L::%4$s AND %1$I < %3$L::%4$s)', d.column_name, k.range_start, k.range_end, d.column_type)" \
    "     WHEN d.column_type IN ('timestamp'::regtype, 'date'::regtype) THEN" \
    "      format('(%1$I >= %2$L::timestamp AND %1$I < %3$L::timestamp)', d.column_name," \
    "       k.range_start AT TIME ZONE 'UTC', k.range_end AT TIME ZONE 'UTC')" \
    "     WHEN d.column_type IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) THEN" \
    "      format('(%1$I >= %2$L::bigint AND %1$I %4$s %3$L::bigint)', d.column_name, k.range_start_integer," \
    "       k.range_end_integer, CASE k.range_end_integer WHEN 9223372036854775807 THEN '<=' ELSE '<' END) END) END)" \
    "   FROM pg_inherits i LEFT JOIN chunks k ON k.oid = i.inhrelid WHERE i.inhparent = c.oid)) ORDER BY c.oid)" \
    " FROM _timescaledb_catalog.hypertable h JOIN pg_namespace n ON n.nspname = h.schema_name" \
    " JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = h.table_name," \
    " LATERAL (SELECT * FROM _timescaledb_catalog.dimension WHERE hypertable_id = h.id ORDER BY id LIMIT 1) d" \
    " WHERE c.oid = ANY ($1::oid[]) AND $2::name IS NOT NULL"

static const char hypertables_query[] = HYPERTABLES_QUERY(
    "(SELECT e.oid::int8 FROM pg_publication_namespace e JOIN pg_publication p ON p.oid = e.pnpubid"
    " JOIN pg_namespace s ON s.oid = e.pnnspid WHERE p.pubname = $2 AND s.nspname = h.associated_schema_name)");
static const char hypertables_query_14[] = HYPERTABLES_QUERY("0");

/* A column that chooses the chunk is in every unique index. An integer may be a time, unless it counts or names rows. */
static const char may_become_hypertable_query[] =
    "SELECT CASE WHEN EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = $1::oid AND " SQL_IS_COLUMN("a")
    " AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = a.attrelid AND indisunique AND a.attnum <> ALL (indkey))"
    " AND (a.atttypid IN ('timestamptz'::regtype, 'timestamp'::regtype, 'date'::regtype)"
    "  OR a.atttypid IN ('int4'::regtype, 'int8'::regtype) AND a.attidentity = '' AND NOT EXISTS (SELECT FROM pg_attrdef"
    "   WHERE adrelid = a.attrelid AND adnum = a.attnum AND pg_get_expr(adbin, adrelid) LIKE 'nextval(%')"
    "  AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = a.attrelid AND (contype = 'f' AND a.attnum = ANY (conkey)"
    "   OR contype IN ('p', 'u') AND conkey = ARRAY[a.attnum] AND a.attname ~* 'id$')))) THEN pg_relation_size($1::oid) = 0 END";

/* For the catalog's "objects". */
static const char settings_query[] =
    "SELECT md5(concat((SELECT string_agg((job_id, schedule_interval, scheduled, config)::text, '' ORDER BY job_id) FROM timescaledb_information.jobs),"
    " (SELECT string_agg(d::text, '' ORDER BY id) FROM _timescaledb_catalog.dimension d),"
    " (SELECT string_agg(xmin::text, ' ' ORDER BY id) FROM _timescaledb_catalog.hypertable),"
    " (SELECT string_agg(s::text, '' ORDER BY relid) FROM _timescaledb_catalog.compression_settings s"
    "  WHERE relid NOT IN (SELECT inhrelid FROM pg_inherits))))";
/* clang-format on */

bool timescale_owns(const char *schema, const char *table)
{
    return fnmatch("_timescaledb_*", schema, 0) == 0 || fnmatch("_hyper_[0-9]*_[0-9]*_chunk*", table, 0) == 0;
}

bool timescale_compresses(struct pg *pg, bool *answer, struct error *err)
{
    return pg_query_bool(
        pg,
        "SELECT " SQL_TIMESCALE_FROM(
            "2,19") " FROM timescaledb_information.hypertables WHERE compression_enabled LIMIT 1",
        NO_PARAMS, answer, err);
}

bool member_is_chunk(const json_t *member)
{
    return json_object_get(member, "time_range") != NULL;
}

bool table_is_hypertable(const json_t *table)
{
    return json_object_get(table, "chunk_schema") != NULL;
}

bool timescale_names_chunk(const json_t *table, const char *schema, const char *name)
{
    const char *prefix = text_field(table, "chunk_prefix");
    if (prefix[0] == '\0' || !text_equal(schema, text_field(table, "chunk_schema")) ||
        !text_starts_with(name, prefix))
        return false;
    const char *rest = name + strlen(prefix);
    size_t digits = rest[0] == '_' ? strspn(rest + 1, "0123456789") : 0;
    return digits > 0 && text_equal(rest + 1 + digits, "_chunk");
}

static void mark_chunk(json_t *chunk, const json_t *facts, const json_t *table, const json_t *hypertable)
{
    const json_t *root = table_root(table);
    const char *range = text_field(facts, "time_range");
    range = bound_is_plain(range) ? range : "";
    json_object_set_new(chunk, "time_range", text_to_json(range));
    json_object_set_new(chunk, "bound",
                        text_to_json(number_field(hypertable, "dimensions") == 1 ? range : ""));
    if (!flag_field(table, "shows_batches"))
        json_object_set(chunk, "state", json_object_get(facts, "state"));
    /* TimescaleDB allows a unique index only if it has every column that chooses the chunk. */
    json_object_set_new(
        chunk, "key_spans_root",
        json_boolean(flag_field(root, "has_identity") &&
                     json_equal(json_object_get(root, "key"), json_object_get(chunk, "key"))));
    if (!flag_field(table, "wants_schema") ||
        !text_equal(text_field(chunk, "schema"), text_field(table, "chunk_schema")))
        return;
    json_object_set_new(chunk, "by_schema", json_true());
    json_object_set_new(chunk, "inserts_by", json_integer(number_field(table, "chunks_by")));
    json_object_set_new(chunk, "is_born", json_boolean(flag_field(facts, "is_born")));
}

static void mark_hypertable(json_t *catalog, json_t *table, const json_t *hypertable, int version)
{
    int64_t chunks_by = number_field(hypertable, "chunks_by");
    bool may_add = flag_field(hypertable, "is_superuser") && version >= FIRST_WITH_SCHEMA_PUBLICATIONS;
    json_object_set(table, "chunk_schema", json_object_get(hypertable, "chunk_schema"));
    json_object_set(table, "chunk_prefix", json_object_get(hypertable, "chunk_prefix"));
    json_object_set_new(table, "shows_batches",
                        json_boolean(chunks_by != 0 && flag_field(hypertable, "names_batches")));
    json_object_set_new(table, "chunks_by", json_integer(chunks_by));
    json_object_set_new(table, "wants_schema", json_boolean(chunks_by != 0 || may_add));
    /* A truncate lists the root beside its chunks, and can go by bounds only if each has one. */
    json_object_set(table_root(table), "bound", json_object_get(hypertable, "no_rows"));

    json_t *members = json_object_get(table, "members");
    json_t *activity = json_object_get(catalog, "activity");
    const char *oid;
    json_t *member;
    void *next;
    json_object_foreach_safe (members, next, oid, member) {
        if (number_field(member, "parent") != number_field(table, "oid"))
            continue;
        const json_t *facts = json_object_get(json_object_get(hypertable, "children"), oid);
        if (facts == NULL) { /* dropped since the members were read */
            json_object_del(activity, oid);
            json_object_del(members, oid);
        } else if (!json_is_null(facts)) {
            mark_chunk(member, facts, table, hypertable);
        }
    }
}

static void warn_of_unpublished_schema(const struct pg *pg, const struct source_names *names,
                                       const json_t *table, struct findings *findings)
{
    struct arena arena = {0};
    struct label label = member_label(table);
    struct error err;
    const char *fix = NULL;
    error_set(&err, ERROR_BLOCKING, "each new chunk of %s will cost a comparison of that chunk", label.text);
    error_table(&err, label.text);
    if (pg->version < FIRST_WITH_SCHEMA_PUBLICATIONS) {
        error_detail(&err,
                     "A chunk's first rows are sent only if its schema is published, which 14 cannot do.");
        error_hint(&err, "Upgrade the source to PostgreSQL 15 or later.");
    } else {
        fix = arena_format(&arena, "ALTER PUBLICATION \"%s\" ADD TABLES IN SCHEMA %s;", names->inserts,
                           quote_name(&arena, text_field(table, "chunk_schema")));
        error_detail(
            &err, "A chunk's first rows are sent only if its schema is published, which takes a superuser.");
        error_hint(&err,
                   "Grant SUPERUSER to the role %s. Or, once Runnel has started, have a superuser run: %s",
                   PQuser(pg->conn), fix);
    }
    findings_add_warning(findings, "source", &err, fix);
    arena_free(&arena);
}

static bool read_hypertables(struct pg *pg, const struct source_names *names, json_t *catalog,
                             struct findings *findings, struct error *err)
{
    char *roots = catalog_root_oids(catalog);
    json_t *hypertables = pg_query_json(
        pg, pg->version >= FIRST_WITH_SCHEMA_PUBLICATIONS ? hypertables_query : hypertables_query_14,
        PARAMS(roots, names->inserts), err);
    free(roots);
    if (hypertables == NULL)
        return false;
    size_t i;
    const json_t *hypertable;
    json_array_foreach (hypertables, i, hypertable) {
        struct label name = member_label(hypertable);
        json_t *table = catalog_edit_table(catalog, name.text);
        if (number_field(table, "oid") != number_field(hypertable, "oid")) {
            error_set(err, ERROR_OUTDATED, "%s was renamed while the source's catalog was read", name.text);
            json_decref(hypertables);
            return false;
        }
        mark_hypertable(catalog, table, hypertable, pg->version);
        if (findings != NULL && !flag_field(table, "wants_schema"))
            warn_of_unpublished_schema(pg, names, table, findings);
    }
    json_decref(hypertables);
    return true;
}

static void warn_of_held_back(const char *label, struct findings *findings)
{
    struct error err;
    error_set(&err, ERROR_BLOCKING, "%s is replicated once it has a row or is a hypertable", label);
    error_detail(
        &err,
        "It is empty and has a column that may be a time, and create_hypertable fails on a published table.");
    error_table(&err, label);
    findings_add_warning(findings, "source", &err, NULL);
}

static bool hold_back_empty_tables(struct pg *pg, const struct publication_config *config, json_t *catalog,
                                   struct findings *findings, struct error *err)
{
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(catalog, "tables"), label, table) {
        const json_t *root = table_root(table);
        if (number_field(root, "inserts") != 0 || table_is_hypertable(table) || !member_is_leaf(root) ||
            json_object_size(json_object_get(table, "members")) > 1 ||
            rules_need_tags_of(config, text_field(table, "schema"), text_field(table, "name")))
            continue;
        bool may_become;
        if (!pg_query_bool(pg, may_become_hypertable_query,
                           PARAMS(pg_number(number_field(table, "oid")).text), &may_become, err))
            return false;
        if (may_become)
            json_object_set_new(catalog_edit_table(catalog, label), "is_held_back", json_true());
        if (may_become && findings != NULL)
            warn_of_held_back(label, findings);
    }
    return true;
}

static bool add_settings(struct pg *pg, json_t *catalog, struct error *err)
{
    if (json_object_get(catalog, "objects") == NULL)
        return true;
    char *digest = pg_query_text(pg, settings_query, NO_PARAMS, err);
    if (digest == NULL)
        return false;
    json_object_set_new(catalog, "objects", json_sprintf("%s %s", text_field(catalog, "objects"), digest));
    free(digest);
    return true;
}

bool timescale_read(struct pg *pg, const struct publication_config *config, const struct source_names *names,
                    json_t *catalog, struct findings *findings, struct error *err)
{
    bool is_installed, compresses;
    if (!pg_query_bool(pg, "SELECT true FROM pg_extension WHERE extname = 'timescaledb'", NO_PARAMS,
                       &is_installed, err))
        return false;
    if (!is_installed)
        return true;
    return read_hypertables(pg, names, catalog, findings, err) &&
           timescale_compresses(pg, &compresses, err) &&
           (!compresses || batches_read(pg, names, catalog, err)) && add_settings(pg, catalog, err) &&
           hold_back_empty_tables(pg, config, catalog, findings, err);
}
