#include "subscriber/sinks/postgres/dump/survey.h"

#include "core/change/name.h"
#include "core/pg/identity.h"
#include "core/pg/sql.h"
#include "core/pg/stamp.h"
#include "subscriber/sinks/postgres/dump/database.h"
#include "subscriber/sinks/postgres/dump/preflight.h"
#include "subscriber/sinks/postgres/dump/program.h"
#include "subscriber/sinks/postgres/dump/timescale.h"

/* clang-format off */
#define USERS_RELATIONS \
    "rel AS (SELECT c.*, nspname, c.oid::regclass::text name, coalesce(pg_partition_root(c.oid), c.oid) root," \
    "  (SELECT count(*) FROM pg_partition_ancestors(c.oid)) depth FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace" \
    " WHERE " SQL_IS_USERS_SCHEMA " AND relname !~ '" SQL_CHUNK_START "' AND relkind IN ('r', 'p', 'f', 'm', 'v', 'S')" \
    "  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'))"

static const char relations_query[] =
    "WITH " USERS_RELATIONS " SELECT coalesce(json_object_agg(c.name, json_build_object('name', c.name, 'oid', c.oid::int8,"
    " 'kind', c.relkind, 'schema', c.nspname, 'table', c.relname, 'bytes', c.relpages::int8 * 8192,"
    " 'is_logged', r.relpersistence = 'p' AND r.relkind IN ('r', 'p'), 'is_populated', c.relispopulated,"
    " 'may_read', has_table_privilege(c.oid, 'SELECT'), 'key', pg_get_partkeydef(c.oid),"
    " 'has_heirs', c.relkind = 'r' AND c.oid IN (SELECT inhparent FROM pg_inherits),"
    " 'is_heir', NOT c.relispartition AND c.oid IN (SELECT inhrelid FROM pg_inherits),"
    " 'root', r.name, 'root_schema', r.nspname, 'root_table', r.relname,"
    " 'parent', (SELECT inhparent::regclass::text FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition),"
    " 'bound', pg_get_expr(c.relpartbound, 0), 'condition', CASE WHEN c.relispartition THEN pg_get_partition_constraintdef(c.oid) END)"
    " ORDER BY c.depth, c.oid), '{}') FROM rel c JOIN rel r ON r.oid = c.root"
    " WHERE c.relkind NOT IN ('v', 'S') AND ($1::text IS NULL OR r.oid = to_regclass($1) OR r.oid::text = $1)";

static const char indexes_query[] =
    "SELECT json_object_agg(id, json_build_object('relation', indrelid::regclass::text, 'is_key', indisprimary OR indisreplident))"
    " FROM pg_index, LATERAL (SELECT 'INDEX ' || indexrelid UNION ALL SELECT 'CONSTRAINT ' || oid FROM pg_constraint"
    "  WHERE conrelid = indrelid AND conindid = indexrelid AND contype <> 'f') ids(id) WHERE indrelid >= 16384";

static const char holders_query[] =
    "SELECT json_object_agg(rolname, r.oid = datdba) FROM pg_roles r, pg_database WHERE datname = current_database()"
    " AND (rolsuper OR r.oid = datdba)";

/* The relation, the detail's type and name, its statement, the one that takes it back, and its identity. The
 * columns of a child come in an order that no dump can make again. */
static const char details_query[] =
    "WITH " USERS_RELATIONS ", col AS (SELECT a.*, quote_ident(attname) col, pg_get_expr(adbin, CASE WHEN attgenerated <> '' THEN adrelid ELSE 0 END) expression"
    "  FROM rel JOIN pg_attribute a ON attrelid = rel.oid LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum WHERE " SQL_IS_COLUMN("a") "),"
    " detail(oid, name, id, make, undo) AS ("
    "  SELECT attrelid, 'default of ' || col, 'default ' || attnum, format('ONLY %s ALTER %s SET DEFAULT %s', attrelid::regclass, col, expression),"
    "   format('ONLY %s ALTER %s DROP DEFAULT', attrelid::regclass, col) FROM col WHERE atthasdef AND attgenerated = ''"
    "  UNION ALL SELECT attrelid, 'NOT NULL of ' || col, 'NOT NULL ' || attnum, format('%s ALTER %s SET NOT NULL', attrelid::regclass, col),"
    "   format('%s ALTER %s DROP NOT NULL', attrelid::regclass, col) FROM col JOIN rel ON rel.oid = attrelid WHERE attnotnull AND relkind <> 'S'"
    "   AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'n' AND NOT convalidated AND attnum = ANY (conkey))"
    "  UNION ALL SELECT conrelid, format('check %I', conname), 'check ' || oid, format('%s ADD CONSTRAINT %I %s', conrelid::regclass, conname,"
    "   pg_get_constraintdef(oid)), format('%s DROP CONSTRAINT %I', conrelid::regclass, conname) FROM pg_constraint"
    "   WHERE contype = 'c' AND convalidated AND coninhcount = 0"
    "  UNION ALL SELECT oid, 'parent ' || inhparent::regclass, 'parent ' || inhparent, format('%s INHERIT %s', name, inhparent::regclass),"
    "   format('%s NO INHERIT %s', name, inhparent::regclass) FROM rel JOIN pg_inherits ON inhrelid = oid WHERE NOT relispartition"
    "  UNION ALL SELECT oid, 'unlogged', NULL, name || ' SET UNLOGGED', name || ' SET LOGGED' FROM rel WHERE relkind = 'r' AND relpersistence = 'u'"
    "  UNION ALL SELECT oid, 'replica identity', NULL, format('ONLY %s REPLICA IDENTITY %s', name, CASE relreplident WHEN 'f' THEN 'FULL' ELSE 'NOTHING' END),"
    "   format('ONLY %s REPLICA IDENTITY DEFAULT', name) FROM rel WHERE relkind IN ('r', 'p') AND relreplident IN ('f', 'n')"
    "  UNION ALL SELECT oid, 'forced row security', NULL, name || ' FORCE ROW LEVEL SECURITY', name || ' NO FORCE ROW LEVEL SECURITY'"
    "   FROM rel WHERE relforcerowsecurity"
    "  UNION ALL SELECT oid, 'option ' || option_name, NULL, format('%s SET (%I = %L)', name, option_name, option_value),"
    "   format('%s RESET (%I)', name, option_name) FROM rel, pg_options_to_table(reloptions) WHERE relkind = 'r')"
    " SELECT * FROM (SELECT c.name, 'DETAIL', d.name, 'ALTER TABLE ' || make || ';', 'ALTER TABLE ' || undo || ';',"
    "  oid || ' ' || coalesce(id, d.name), depth FROM detail d JOIN rel c USING (oid)"
    " UNION ALL SELECT t.oid::regtype::text, 'DETAIL', d.name, format('ALTER DOMAIN %s %s;', t.oid::regtype, make),"
    "  format('ALTER DOMAIN %s %s;', t.oid::regtype, undo), t.oid || ' ' || d.name, 0 FROM pg_type t, LATERAL ("
    "   SELECT 'default', 'SET DEFAULT ' || pg_get_expr(typdefaultbin, 0), 'DROP DEFAULT' WHERE typdefaultbin IS NOT NULL"
    "   UNION ALL SELECT 'NOT NULL', 'SET NOT NULL', 'DROP NOT NULL' WHERE typnotnull"
    "   UNION ALL SELECT format('check %I', conname), format('ADD CONSTRAINT %I %s', conname, pg_get_constraintdef(oid)),"
    "    format('DROP CONSTRAINT %I', conname) FROM pg_constraint WHERE contypid = t.oid AND contype = 'c' AND convalidated) d(name, make, undo)"
    "  WHERE typtype = 'd' AND t.oid >= 16384 AND typnamespace::regnamespace::text !~ '^(pg_|runnel$|information_schema$)'"
    "  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e')"
    " UNION ALL SELECT coalesce((SELECT refobjid::regclass::text FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'i'), name),"
    "  'DETAIL', 'steps of ' || name, format('ALTER SEQUENCE %s AS %s INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s %s CYCLE;',"
    "  name, seqtypid::regtype, seqincrement, seqmin, seqmax, seqstart, seqcache, CASE WHEN NOT seqcycle THEN 'NO' END), '', '', 0"
    "  FROM rel c JOIN pg_sequence ON seqrelid = c.oid"
    " UNION ALL SELECT name, 'DETAIL', 'identity of ' || col, format('ALTER TABLE %s ALTER %s SET GENERATED %s;', name, col,"
    "  CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END), '', '', 0 FROM col JOIN rel ON rel.oid = attrelid WHERE attidentity <> '' AND NOT relispartition"
    " UNION ALL SELECT name, 'LAYOUT', 'inherited column ' || col, 'has no definition of its own', '', '', 0"
    "  FROM col JOIN rel ON rel.oid = attrelid WHERE NOT attislocal AND NOT relispartition"
    " UNION ALL SELECT name, 'LAYOUT', 'columns', concat_ws(' ', '(' || list || ')',"
    "  'PARTITION BY ' || pg_get_partkeydef(oid), pg_get_expr(relpartbound, 0)), '', '', 0 FROM rel LEFT JOIN (SELECT attrelid oid,"
    "   string_agg(concat_ws(' ', col, format_type(atttypid, atttypmod), 'COLLATE ' || nullif(nullif(attcollation, 0), 100)::regcollation,"
    "   CASE WHEN attgenerated <> '' THEN 'GENERATED' END), ', ' ORDER BY CASE WHEN attrelid IN (SELECT inhrelid FROM pg_inherits"
    "    JOIN pg_class ON oid = inhrelid WHERE NOT relispartition) THEN attname END, attnum) list FROM col GROUP BY 1) l USING (oid)"
    "  WHERE relkind IN ('r', 'p', 'f')"
    " ) all_details ORDER BY 7, 1, 3";
/* clang-format on */

struct pg_address survey_source_address(const struct subscription_config *config)
{
    return pg_source_address(config->source, config->source_password_command, config->stall_timeout_ms);
}

struct pg *survey_open_source(const struct subscription_config *config, const struct stop *stop,
                              struct error *err)
{
    struct pg_address address = survey_source_address(config);
    return pg_open(&address, PG_SQL, stop, err);
}

char *survey_name_database(struct pg *pg, struct error *err)
{
    return pg_query_text(pg, "SELECT quote_ident(current_database())", NO_PARAMS, err);
}

json_t *survey_relations(struct pg *pg, const char *root, struct error *err)
{
    json_t *relations = pg_query_json(pg, relations_query, PARAMS(root), err);
    const char *name;
    json_t *relation;
    json_object_foreach (relations, name, relation) {
        json_object_set_new(
            relation, "root_label",
            text_to_json(
                name_label(text_field(relation, "root_schema"), text_field(relation, "root_table")).text));
    }
    return relations;
}

static bool read_relations(struct survey *survey, struct pg *pg, struct error *err)
{
    struct pg_identity identity;
    survey_free(survey);
    if (!pg_identify(pg, &identity, err))
        return false;
    survey->database_id = pg_database_id(&identity);
    survey->left_out = json_object();
    survey->relations = survey_relations(pg, NULL, err);
    return survey->relations != NULL;
}

static void add_details(struct survey *survey, const PGresult *details)
{
    struct arena *arena = &survey->script.arena;
    for (int row = 0; row < PQntuples(details); row++) {
        const char *relation = PQgetvalue(details, row, 0);
        if (json_object_get(survey->left_out, relation) != NULL)
            continue;
        script_add(
            &survey->script,
            (struct dump_entry){.type = arena_string(arena, PQgetvalue(details, row, 1)),
                                .schema = "",
                                .name = arena_format(arena, "%s: %s", relation, PQgetvalue(details, row, 2)),
                                .owner = "",
                                .subject = arena_string(arena, relation),
                                .settings = "",
                                .sql = arena_string(arena, PQgetvalue(details, row, 3)),
                                .undo = arena_string(arena, PQgetvalue(details, row, 4)),
                                .identity = arena_string(arena, PQgetvalue(details, row, 5)),
                                .is_late = true});
    }
}

/* Ends the caller's transaction before pg_dump starts, which would else queue behind DDL that waits for it.
 */
bool survey_finish(struct survey *survey, struct pg *pg, const char *snapshot, const char *target_name,
                   struct error *err)
{
    survey->indexes = pg_query_json(pg, indexes_query, NO_PARAMS, err);
    survey->holders = survey->indexes != NULL ? pg_query_json(pg, holders_query, NO_PARAMS, err) : NULL;
    PGresult *details = survey->holders != NULL ? pg_query(pg, details_query, NO_PARAMS, err) : NULL;
    json_t *timescale = details != NULL ? dump_timescale_read(pg, err) : NULL;
    struct findings unreadable = {0};
    dump_timescale_add_first(survey, timescale);
    bool ok = timescale != NULL && pg_query_bool(pg, SQL_IS_FENCED, NO_PARAMS, &survey->is_fenced, err) &&
              database_add_entries(pg, target_name, &survey->script, err) &&
              preflight_check_reading(pg, survey->left_out, &unreadable, err) && pg_exec(pg, err, "COMMIT") &&
              findings_pass(&unreadable, err) &&
              program_dump(pg, snapshot, survey->left_out, &survey->script, err);
    survey->has_dump = ok;
    findings_free(&unreadable);
    if (ok) {
        add_details(survey, details);
        dump_timescale_add_last(survey, timescale);
    }
    json_decref(timescale);
    PQclear(details);
    return ok;
}

#define BEGIN_SURVEY "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

bool survey_begin_source(struct survey *survey, struct pg *pg, const char *snapshot, const json_t *published,
                         struct error *err)
{
    if (!pg_exec(pg, err, BEGIN_SURVEY "; SET LOCAL lock_timeout = 5000") ||
        (snapshot[0] != '\0' && !pg_exec(pg, err, "SET TRANSACTION SNAPSHOT '%s'", snapshot)) ||
        !read_relations(survey, pg, err))
        return false;
    const char *name;
    json_t *relation;
    json_object_foreach (survey->relations, name, relation)
        if (flag_field(relation, "is_logged") &&
            json_object_get(published, text_field(relation, "root_label")) == NULL)
            json_object_set(survey->left_out, name, json_object_get(relation, "oid"));
    return true;
}

bool survey_target(struct survey *survey, struct pg *pg, const struct survey *source, const json_t *let_go,
                   const char *name_here, struct error *err)
{
    if (!pg_exec(pg, err, BEGIN_SURVEY) || !read_relations(survey, pg, err))
        return false;
    const char *name;
    json_t *relation;
    json_object_foreach (survey->relations, name, relation) {
        const char *root = text_field(relation, "root");
        bool is_only_here = json_object_get(source->relations, root) == NULL;
        if (json_object_get(source->left_out, root) != NULL ||
            (is_only_here && (json_object_get(let_go, root) != NULL || !flag_field(relation, "may_read"))))
            json_object_set(survey->left_out, name, json_object_get(relation, "oid"));
    }
    return survey_finish(survey, pg, "", name_here, err);
}

void survey_free(struct survey *survey)
{
    script_free(&survey->script);
    json_decref(survey->relations);
    json_decref(survey->indexes);
    json_decref(survey->holders);
    json_decref(survey->left_out);
    *survey = (struct survey){0};
}

static const json_t *index_of(const struct survey *survey, const struct dump_entry *entry)
{
    char id[64];
    text_format(id, sizeof id, "%s %u", entry->type, entry->oid);
    return json_object_get(survey->indexes, id);
}

const json_t *survey_relation(const struct survey *survey, const struct dump_entry *entry)
{
    if (entry_is(entry, "DETAIL"))
        return json_object_get(survey->relations, entry->subject);
    if (!entry_is(entry, RELATION_TYPES ",MATERIALIZED VIEW"))
        return json_object_get(survey->relations, text_field(index_of(survey, entry), "relation"));
    const char *name;
    json_t *relation;
    json_object_foreach (survey->relations, name, relation)
        if (number_field(relation, "oid") == entry->oid)
            return relation;
    return NULL;
}

bool survey_is_key(const struct survey *survey, const struct dump_entry *entry)
{
    return flag_field(index_of(survey, entry), "is_key");
}
