#include "subscriber/sinks/postgres/tables.h"

#include "core/base/crash.h"
#include "core/base/memory.h"
#include "core/change/name.h"
#include "core/pg/quote.h"
#include "core/pg/sql.h"
#include "core/pg/user_path.h"
#include "subscriber/sinks/postgres/hypertables.h"
#include "subscriber/sinks/postgres/target_state.h"

#include <assert.h>
#include <stdlib.h>

/* For fewer, it is cheaper to look each one up than to scan catalogs that may be large with others' tables.
 */
#define PROBE_FROM_TABLES 200
/* Catalogs that have just grown look small to the planner, which would scan them once for each table. */
#define MANY_TABLES 32
#define STAMPED_CATALOGS                                                                                     \
    "{pg_catalog.pg_class, pg_catalog.pg_attribute, pg_catalog.pg_index, pg_catalog.pg_trigger}"

/* clang-format off */
/* Changes whenever the name, columns, checks, indexes or triggers of the pg_class row c do. */
#define STAMP \
    "(SELECT sum(x::text::int8) + c.relnamespace::int8 + hashname(c.relname) + c.relchecks" \
    " FROM (SELECT xmin FROM pg_attribute WHERE attrelid = c.oid" \
    " UNION ALL SELECT xmin FROM pg_index WHERE indrelid = c.oid" \
    " UNION ALL SELECT xmin FROM pg_trigger WHERE tgrelid = c.oid) s(x))"

#define COLUMNS \
    "(SELECT json_agg(json_build_object('name', a.attname, 'type_schema', en.nspname, 'type', e.typname," \
    "  'is_array', e.oid <> y.oid, 'modifier', a.atttypmod, 'is_domain', y.typtype = 'd', 'is_composite', e.typtype = 'c'," \
    "  'number', a.attnum, 'collation', l.collname, 'is_blind', NOT l.collisdeterministic OR y.typtype = 'd' AND y.typcollation >= 16384," \
    "  'is_inherited', a.attinhcount > 0, 'is_virtual', a.attgenerated = 'v'," \
    "  'must_be_not_null', a.attnotnull AND (a.attidentity <> '' OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid" \
    "    AND (indisprimary OR indisreplident) AND a.attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]))" \
    "   OR a.attinhcount > 0 AND EXISTS (SELECT FROM pg_inherits JOIN pg_attribute up ON up.attrelid = inhparent" \
    "    WHERE inhrelid = c.oid AND up.attname = a.attname AND up.attnotnull))," \
    "  'loose_type', format_type(b.oid, -1), 'exact_type', format_type(b.oid, b.modifier)," \
    "  'builtin', b.builtin, 'exact_modifier', b.full_modifier," \
    "  'expression', (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef" \
    "    WHERE adrelid = c.oid AND adnum = a.attnum AND a.attgenerated <> '')," \
    "  'equals', (SELECT format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname) FROM pg_opclass k" \
    "    JOIN pg_amop m ON m.amopfamily = k.opcfamily AND m.amoplefttype = k.opcintype" \
    "     AND m.amoprighttype = k.opcintype AND m.amopstrategy = 3 JOIN pg_operator o ON o.oid = m.amopopr" \
    "    WHERE k.opcdefault AND k.opcmethod = (SELECT oid FROM pg_am WHERE amname = 'btree')" \
    "     AND k.opcintype = CASE b.builtin WHEN 'varchar' THEN 'text'::regtype ELSE b.oid END)," \
    "  'is_generated', a.attgenerated <> '', 'is_always_identity', a.attidentity = 'a', 'not_null', a.attnotnull," \
    "  'is_required', a.attnotnull AND NOT a.atthasdef AND a.attidentity = '' AND y.typdefault IS NULL)" \
    "  ORDER BY a.attnum)" \
    " FROM pg_attribute a JOIN pg_type y ON y.oid = a.atttypid" \
    " JOIN pg_type e ON e.oid = CASE WHEN " SQL_IS_ARRAY("y") " THEN y.typelem ELSE y.oid END" \
    " JOIN pg_namespace en ON en.oid = e.typnamespace LEFT JOIN pg_collation l ON l.oid = a.attcollation AND l.oid <> y.typcollation," \
    " LATERAL (WITH RECURSIVE chain(oid, modifier) AS (SELECT a.atttypid, a.atttypmod UNION ALL" \
    "   SELECT typbasetype, typtypmod FROM chain JOIN pg_type USING (oid) WHERE typtype = 'd')" \
    "  SELECT oid, CASE WHEN typnamespace = 'pg_catalog'::regnamespace THEN typname END builtin," \
    "   CASE WHEN typname ~ '^_?(varchar|bpchar|bit|varbit)$' THEN -1 ELSE modifier END modifier," \
    "   CASE WHEN typname ~ '^(_varchar|_bpchar|_?bit|_?varbit)$' THEN -1 ELSE modifier END full_modifier" \
    "  FROM chain JOIN pg_type USING (oid) WHERE typtype <> 'd') b" \
    " WHERE a.attrelid = c.oid AND " SQL_IS_COLUMN("a") ")"

#define INDEXES \
    "(SELECT json_agg(json_build_object('columns', " SQL_INDEX_COLUMNS("i") ", 'excludes_nulls'," \
    "  NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (i.indkey) AND NOT attnotnull))" \
    "  ORDER BY i.indisprimary DESC, i.indexrelid)" \
    " FROM pg_index i WHERE i.indrelid = c.oid AND i.indisunique AND i.indimmediate AND i.indisvalid" \
    "  AND NOT i.indisexclusion AND i.indpred IS NULL AND i.indexprs IS NULL" \
    "  AND (c.relkind = 'p' OR NOT EXISTS (SELECT FROM pg_class k" \
    "   WHERE k.oid = ANY (tree.oids) AND k.oid <> c.oid AND NOT " SQL_IS_CHUNK("k") ")))"

/* $2 is the origin column, or NULL. */
#define CROSSING_INDEX \
    "(SELECT min(i.indexrelid)::regclass::text FROM pg_index i WHERE $2::name IS NOT NULL" \
    " AND i.indrelid = ANY (tree.oids) AND (i.indisunique OR i.indisexclusion) AND NOT EXISTS (SELECT FROM pg_attribute" \
    "  WHERE attrelid = i.indrelid AND attname = $2 AND attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])))"

/* It is longer than one literal may be. */
static const char columns_query[] = COLUMNS;
static const char path_query[] = SQL_USER_PATH("c", "tree.oids");
static const char tables_query[] =
    "SELECT %s, %s, json_build_object('schema', n.nspname, 'name', c.relname, 'oid', c.oid::int8, 'stamp', " STAMP ","
    " 'source', wanted ->> 2, 'orders', (SELECT json_agg(" SQL_INDEX_COLUMNS("i") ") FROM pg_index i"
    "   JOIN pg_class x ON x.oid = i.indexrelid JOIN pg_am m ON m.oid = x.relam AND m.amname = 'btree'"
    "   WHERE i.indrelid = c.oid AND i.indisvalid AND i.indexprs IS NULL),"
    " 'unlogged', (SELECT min(oid)::regclass::text FROM pg_class WHERE oid = ANY (tree.oids) AND relpersistence = 'u'),"
    " 'has_timescale', EXISTS (SELECT FROM pg_extension WHERE extname = 'timescaledb'),"
    " 'needs_triggers', EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = '" HYPERTABLE_AGGREGATE_TRIGGER "'),"
    " 'is_table', c.relkind IN ('r', 'p'), 'indexes', " INDEXES ","
    " 'has_heirs', c.relkind = 'r' AND EXISTS (SELECT FROM pg_class k WHERE k.oid = ANY (tree.oids) AND k.oid <> c.oid AND NOT " SQL_IS_CHUNK("k") "),"
    " 'generation', CASE WHEN NOT c.relispartition THEN (WITH RECURSIVE above(oid, n) AS (SELECT c.oid, 0 UNION ALL"
    "   SELECT inhparent, n + 1 FROM above JOIN pg_inherits ON inhrelid = oid) SELECT max(n) FROM above) END,"
    " 'is_partitioned', c.relkind = 'p', 'crossing_index', " CROSSING_INDEX ","
    " 'has_triggers', EXISTS (SELECT FROM pg_trigger"
    "   WHERE tgrelid = ANY (tree.oids) AND tgenabled = 'O' AND NOT tgisinternal AND tgname NOT IN ('ts_insert_blocker', '" HYPERTABLE_AGGREGATE_TRIGGER "')),"
    " 'has_replica_triggers', EXISTS (SELECT FROM pg_trigger"
    "   WHERE tgrelid = ANY (tree.oids) AND tgenabled IN ('R', 'A')),"
    " 'references', (SELECT json_agg(DISTINCT coalesce(pg_partition_root(confrelid), confrelid)::oid::text)"
    "   FROM pg_constraint WHERE conrelid = ANY (tree.oids) AND contype = 'f'),"
    /* No index has confrelid, so it is read once for all tables. */
    " 'is_referenced', tree.oids && ARRAY(SELECT DISTINCT confrelid FROM pg_constraint WHERE confrelid <> 0),"
    " 'has_cascades', EXISTS (SELECT FROM pg_constraint WHERE conrelid = ANY (tree.oids) AND confdeltype = 'c'),"
    " 'lacking_privileges', (SELECT string_agg(p, ', ') FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) p"
    "   WHERE NOT has_table_privilege(c.oid, p)),"
    " 'may_use_schema', has_schema_privilege(n.oid, 'USAGE'),"
    " 'may_truncate', has_table_privilege(c.oid, 'TRUNCATE'), 'has_row_security', row_security_active(c.oid))"
    " FROM json_array_elements($1::json) wanted JOIN pg_namespace n ON n.nspname = (wanted ->> 0)::name"
    " JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = (wanted ->> 1)::name AND c.relkind NOT IN ('i', 'I', 'c'),"
    " LATERAL (WITH RECURSIVE below(oid) AS (SELECT c.oid UNION"
    "   SELECT inhrelid FROM below JOIN pg_inherits ON inhparent = oid) SELECT array_agg(oid) oids FROM below) tree";

static const char stamp_query[] =
    "SELECT known.oid FROM unnest($1::oid[], $2::int8[]) known(oid, stamp) LEFT JOIN pg_class c USING (oid)"
    " WHERE c.oid IS NULL OR " STAMP " <> stamp";
/* clang-format on */

static const char *text_of(struct arena *arena, const json_t *object, const char *key)
{
    const char *text = text_field(object, key);
    return text[0] != '\0' ? arena_string(arena, text) : "";
}

static bool prints_one_way(const json_t *column)
{
    static const char *types[] = {"int2", "int4", "int8",      "text",        "varchar", "bool",
                                  "uuid", "date", "timestamp", "timestamptz", "jsonb"};
    return text_equal(text_field(column, "exact_type"), text_field(column, "loose_type")) &&
           !flag_field(column, "is_blind") &&
           names_contain(&(struct names){types, COUNT_OF(types)}, text_field(column, "builtin"));
}

static struct target_column read_column(struct arena *arena, const json_t *column)
{
    return (struct target_column){
        .number = (int)number_field(column, "number"),
        .collation = text_of(arena, column, "collation"),
        .is_composite = flag_field(column, "is_composite"),
        .prints_one_way = prints_one_way(column),
        .is_inherited = flag_field(column, "is_inherited"),
        .is_virtual = flag_field(column, "is_virtual"),
        .must_be_not_null = flag_field(column, "must_be_not_null"),
        .name = text_of(arena, column, "name"),
        .quoted = quote_name(arena, text_field(column, "name")),
        .declared = {.schema = text_of(arena, column, "type_schema"),
                     .name = text_of(arena, column, "type"),
                     .modifier = (int32_t)number_field(column, "modifier"),
                     .is_array = flag_field(column, "is_array")},
        .loose_type = text_of(arena, column, "loose_type"),
        .exact_type = text_of(arena, column, "exact_type"),
        .builtin = text_of(arena, column, "builtin"),
        .exact_modifier = (int32_t)number_field(column, "exact_modifier"),
        .equals = text_of(arena, column, "equals"),
        .expression = text_of(arena, column, "expression"),
        .is_domain = flag_field(column, "is_domain"),
        .is_generated = flag_field(column, "is_generated"),
        .is_always_identity = flag_field(column, "is_always_identity"),
        .not_null = flag_field(column, "not_null"),
        .is_required = flag_field(column, "is_required"),
    };
}

/* Within a share the origin column is constant. */
static struct names read_index(struct arena *arena, const json_t *columns, const struct share *share)
{
    struct names names = names_from_json(arena, columns);
    size_t kept = 0;
    for (size_t i = 0; i < names.count; i++)
        if (share->column == NULL || !text_equal(names.items[i], share->column->name))
            names.items[kept++] = names.items[i];
    names.count = kept;
    return names;
}

static void add_table(struct target_tables *tables, const struct subscription_config *config,
                      const json_t *columns, const char *path, const json_t *row)
{
    struct arena *arena = &tables->arena;
    bool is_apart = config->schema == SCHEMA_FULL;
    const json_t *indexes = json_object_get(row, "indexes");
    const json_t *orders = json_object_get(row, "orders");
    struct target_table *table = arena_take(arena, sizeof *table);
    *table = (struct target_table){
        .label = arena_string(arena, name_label(text_field(row, "schema"), text_field(row, "name")).text),
        .quoted = quote_qualified(arena, text_field(row, "schema"), text_field(row, "name")),
        .source_label = text_of(arena, row, "source"),
        .path = path[0] != '\0' ? arena_string(arena, path) : "",
        .is_in_family = is_apart && (flag_field(row, "has_heirs") || number_field(row, "generation") > 0),
        .generation = is_apart ? (int)number_field(row, "generation") : 0,
        .unlogged = text_of(arena, row, "unlogged"),
        .orders = arena_take(arena, json_array_size(orders) * sizeof(struct names)),
        .order_count = json_array_size(orders),
        .oid = (uint32_t)number_field(row, "oid"),
        .needs_triggers = flag_field(row, "needs_triggers"),
        .is_partitioned = flag_field(row, "is_partitioned"),
        .is_table = flag_field(row, "is_table"),
        .columns = arena_take(arena, json_array_size(columns) * sizeof(struct target_column)),
        .column_count = json_array_size(columns),
        .indexes = arena_take(arena, json_array_size(indexes) * sizeof(struct unique_index)),
        .index_count = json_array_size(indexes),
        .has_triggers = flag_field(row, "has_triggers"),
        .has_replica_triggers = flag_field(row, "has_replica_triggers"),
        .references = names_from_json(arena, json_object_get(row, "references")),
        .is_referenced = flag_field(row, "is_referenced"),
        .has_cascades = flag_field(row, "has_cascades"),
        .lacking_privileges = text_of(arena, row, "lacking_privileges"),
        .may_use_schema = flag_field(row, "may_use_schema"),
        .may_truncate = flag_field(row, "may_truncate"),
        .has_row_security = flag_field(row, "has_row_security"),
    };
    table->rows = table->is_in_family ? arena_format(arena, "ONLY %s", table->quoted) : table->quoted;
    for (size_t i = 0; i < table->column_count; i++)
        table->columns[i] = read_column(arena, json_array_get(columns, i));
    table->share = share_make(arena, config, table, text_field(row, "crossing_index"));
    for (size_t i = 0; i < table->index_count; i++) {
        const json_t *index = json_array_get(indexes, i);
        table->indexes[i] =
            (struct unique_index){read_index(arena, json_object_get(index, "columns"), &table->share),
                                  flag_field(index, "excludes_nulls")};
    }
    for (size_t i = 0; i < table->order_count; i++)
        table->orders[i] = read_index(arena, json_array_get(orders, i), &table->share);
    table->stamp = number_field(row, "stamp");
    HASH_ADD_KEYPTR(hh, tables->by_label, table->source_label, strlen(table->source_label), table);
}

const char *tables_unaltered_query(struct arena *arena, const struct target_table *table)
{
    return arena_format(arena, "SELECT FROM pg_class c WHERE c.oid = %s::text::regclass AND " STAMP " = %lld",
                        quote_literal(arena, table->quoted), (long long)table->stamp);
}

void tables_forget(struct target_tables *tables, const char *source_label)
{
    struct target_table *table = (struct target_table *)tables_find(tables, source_label);
    if (table == NULL)
        return;
    assert(tables->by_label != NULL);
    HASH_DEL(tables->by_label, table);
    tables->forgotten++;
}

bool tables_are_littered(const struct target_tables *tables)
{
    return tables->forgotten > HASH_COUNT(tables->by_label);
}

struct loading {
    struct target_tables *tables;
    const struct subscription_config *config;
    bool has_timescale;
};

static bool take_row(void *context, const PGresult *result, struct error *err)
{
    struct loading *loading = context;
    json_t *columns = pg_json(result, 0, 0, err);
    json_t *row = columns != NULL ? pg_json(result, 0, 2, err) : NULL;
    bool ok = row != NULL;
    loading->has_timescale = flag_field(row, "has_timescale");
    if (ok)
        add_table(loading->tables, loading->config, columns, PQgetvalue(result, 0, 1), row);
    json_decref(row);
    json_decref(columns);
    return ok;
}

bool tables_load_more(struct pg *pg, const struct subscription_config *config, json_t *names,
                      struct target_tables *tables, struct error *err)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        tables_forget(tables, json_string_value(json_array_get(json_array_get(names, i), 2)));
    struct loading loading = {tables, config, false};
    char *wanted = json_dumps(names, JSON_COMPACT);
    size_t count = json_array_size(names);
    json_decref(names);
    char *query = memory_format(tables_query, columns_query, path_query);
    char *scans =
        count >= MANY_TABLES
            ? pg_query_text(
                  pg, "SELECT current_setting('enable_seqscan'), set_config('enable_seqscan', 'off', false)",
                  NO_PARAMS, err)
            : NULL;
    bool ok = count == 0 || ((count < MANY_TABLES || scans != NULL) &&
                             pg_query_rows(pg, query, PARAMS(wanted, config->origin_column),
                                           (struct row_receiver){take_row, &loading}, err));
    struct error later; /* then the transaction has failed, and takes the setting with it */
    if (scans != NULL && !pg_exec(pg, ok ? err : &later, "SET enable_seqscan = %s", scans))
        ok = false;
    free(scans);
    free(query);
    free(wanted);
    return ok && (!loading.has_timescale || hypertables_mark(pg, tables, err));
}

bool tables_load(struct pg *pg, const struct subscription_config *config, json_t *names,
                 struct target_tables *tables, struct error *err)
{
    tables_free(tables);
    return tables_load_more(pg, config, names, tables, err);
}

json_t *tables_name(const char *source_label, const struct placement *placement)
{
    return json_pack("[sss]", placement->schema, placement->name, source_label);
}

json_t *tables_names_for(const struct target_state *state, const struct schema *schema)
{
    json_t *names = json_array();
    for (size_t i = 0; i < schema->table_count; i++) {
        struct placement placement = target_state_placement(state, &schema->tables[i]);
        json_array_append_new(names, tables_name(schema->tables[i].label, &placement));
    }
    return names;
}

bool tables_load_for(struct pg *pg, const struct target_state *state, const struct schema *schema,
                     struct target_tables *tables, struct error *err)
{
    return tables_load(pg, state->config, tables_names_for(state, schema), tables, err);
}

void tables_free(struct target_tables *tables)
{
    HASH_CLEAR(hh, tables->by_label);
    arena_free(&tables->arena);
    tables->forgotten = 0;
    change_probe_free(&tables->probe);
}

static bool compare_stamps(struct pg *pg, const struct target_tables *tables, json_t **labels,
                           struct error *err)
{
    struct buffer oids = {0};
    struct buffer stamps = {0};
    json_t *changed = NULL;
    buffer_add_byte(&oids, '{');
    buffer_add_byte(&stamps, '{');
    for (const struct target_table *table = tables->by_label; table != NULL; table = table->hh.next) {
        buffer_format(&oids, "%s%u", table != tables->by_label ? "," : "", table->oid);
        buffer_format(&stamps, "%s%lld", table != tables->by_label ? "," : "", (long long)table->stamp);
    }
    buffer_add_byte(&oids, '}');
    buffer_add_byte(&stamps, '}');
    PGresult *result = pg_query(pg, stamp_query, PARAMS(buffer_text(&oids), buffer_text(&stamps)), err);
    bool ok = result != NULL;
    for (int row = 0; row < PQntuples(result); row++)
        labels_add(&changed, PQgetvalue(result, row, 0));
    for (const struct target_table *table = tables->by_label; changed != NULL && table != NULL;
         table = table->hh.next)
        if (labels_have(changed, pg_number(table->oid).text))
            labels_add(labels, table->source_label);
    PQclear(result);
    json_decref(changed);
    buffer_free(&stamps);
    buffer_free(&oids);
    return ok;
}

bool tables_find_changed(struct pg *pg, struct target_tables *tables, json_t **labels, struct error *err)
{
    bool is_same;
    if (HASH_COUNT(tables->by_label) < test_size("RUNNEL_PROBE_FROM_TABLES", PROBE_FROM_TABLES))
        return compare_stamps(pg, tables, labels, err);
    bool ok = change_probe_check(pg, &tables->probe, &is_same, err) &&
              (is_same || (change_probe_start(pg, &tables->probe, STAMPED_CATALOGS, err) &&
                           compare_stamps(pg, tables, labels, err)));
    if (!ok)
        change_probe_free(&tables->probe);
    return ok;
}

bool tables_has_rows(struct pg *pg, const struct target_table *table, bool *answer, struct error *err)
{
    char *sql = memory_format("SELECT true FROM %s WHERE %s LIMIT 1", table->rows, table->share.condition);
    bool ok = user_path_prime(pg, table->quoted, table->path, err) &&
              pg_query_bool(pg, sql, NO_PARAMS, answer, err);
    free(sql);
    return ok;
}

const struct target_table *tables_find(const struct target_tables *tables, const char *source_label)
{
    struct target_table *table;
    HASH_FIND_STR(tables->by_label, source_label, table);
    return table;
}

const struct target_column *tables_column(const struct target_table *table, const char *name)
{
    for (size_t i = 0; i < table->column_count; i++)
        if (text_equal(table->columns[i].name, name))
            return &table->columns[i];
    return NULL;
}

/* `depths` holds, by label, those that are known, and -1 for those on the way here. */
static int find_depth(const struct target_tables *tables, const struct target_table *table, json_t *depths)
{
    if (json_object_get(depths, table->label) != NULL)
        return (int)number_field(depths, table->label);
    json_object_set_new(depths, table->label, json_integer(-1));
    int depth = 0;
    for (const struct target_table *other = tables->by_label; other != NULL && table->references.count > 0;
         other = other->hh.next) {
        if (other == table || !names_contain(&table->references, pg_number(other->oid).text))
            continue;
        int below = find_depth(tables, other, depths);
        if (below < 0)
            return -1;
        depth = GREATER(depth, below + 1);
    }
    json_object_set_new(depths, table->label, json_integer(depth));
    return depth;
}

int tables_depth(const struct target_tables *tables, const struct target_table *table)
{
    json_t *depths = json_object();
    int depth = find_depth(tables, table, depths);
    json_decref(depths);
    return depth;
}
