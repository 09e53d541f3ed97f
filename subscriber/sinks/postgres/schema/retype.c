#include "subscriber/sinks/postgres/schema/retype.h"

#include "core/base/log.h"
#include "core/pg/quote.h"
#include "subscriber/sinks/postgres/create.h"
#include "subscriber/sinks/postgres/kept.h"

#include <stdlib.h>

#define NO_ASSIGNMENT_CAST "42804"

/* The source had to drop these too. Those that it has made again come with the next listing. */
static const char dependents_query[] =
    "SELECT string_agg(DISTINCT format('DROP %s IF EXISTS %s CASCADE;', CASE c.relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END,"
    " c.oid::regclass), ' ') FROM pg_depend d JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid"
    " JOIN pg_class c ON c.oid = r.ev_class AND c.relkind IN ('v', 'm')"
    " JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid"
    " WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = $1::oid AND a.attname = $2";

static bool drop_dependents(const struct alteration *of, const char *name, struct error *err)
{
    char *drops = pg_query_text(of->pg, dependents_query, PARAMS(pg_number(of->table->oid).text, name), err);
    bool ok = drops != NULL && (drops[0] == '\0' || pg_exec(of->pg, err, "%s", drops));
    free(drops);
    return ok;
}

/* There is no cast from one enum to another. */
static const char *detour(const struct target_column *there)
{
    return there->builtin[0] == '\0' ? "::text" : "";
}

/* A reconcile mends only the rows that the source still has. The others must come back from the new type
 * unchanged. */
static bool check_lossless(const struct alteration *of, const struct target_column *there, const char *name,
                           const char *type, struct error *err)
{
    if (table_record_is_exact(of->state, of->record) && of->record->placement.policy.write == WRITE_MIRROR &&
        !kept_has_bounds(of->record))
        return true;
    PGresult *lost = pg_command(
        of->pg, err,
        "SELECT FROM %s WHERE (%s%s::%s)::text <> %s::text AND ((%s%s::%s)%s::%s)::text <> %s::text LIMIT 1",
        of->table->quoted, name, detour(there), type, name, name, detour(there), type, detour(there),
        there->exact_type, name);
    bool ok = lost != NULL && PQntuples(lost) == 0;
    if (lost != NULL && !ok)
        error_set(err, ERROR_BLOCKING,
                  "that would change values in rows which the source may no longer have");
    PQclear(lost);
    return ok;
}

/* By assignment where there is such a cast, for that refuses what does not fit; else as the source most
 * likely did. */
static bool convert(const struct alteration *of, const struct target_column *there, const char *action,
                    const char *name, const char *type, struct error *err)
{
    const char *table = of->table->quoted;
    if (pg_exec(of->pg, err, "SAVEPOINT retype; ALTER TABLE %s %s", table, action))
        return true;
    return error_is_sqlstate(err, NO_ASSIGNMENT_CAST) &&
           pg_exec(of->pg, err, "ROLLBACK TO retype; ALTER TABLE %s ALTER %s DROP DEFAULT, %s USING %s%s::%s",
                   table, name, action, name, detour(there), type);
}

bool retype_column(const struct alteration *of, const struct column_definition *column,
                   const struct target_column *there, struct error *err)
{
    const struct subscription_config *config = of->state->config;
    struct arena arena = {0};
    struct buffer action = {0};
    struct column_definition plain = {
        .type = column->type, .collation_schema = column->collation_schema, .collation = column->collation};
    const char *name = quote_name(&arena, column->name);
    buffer_format(&action, "ALTER %s TYPE ", name);
    bool is_spelt = create_column_type(of->pg, config, of->schema, &plain, &action, err);
    const char *type = is_spelt ? create_spell_type(of->pg, &column->type, &arena, err) : NULL;
    bool ok = type != NULL && check_lossless(of, there, name, type, err) &&
              (config->schema != SCHEMA_FULL || drop_dependents(of, column->name, err)) &&
              convert(of, there, buffer_text(&action), name, type, err);
    if (ok) {
        log_info("altered %s: %s", of->table->label, buffer_text(&action));
    } else if (type != NULL && err->kind == ERROR_BLOCKING) {
        error_context(err, "cannot give %s of %s the type %s, as on the source", name, of->table->label,
                      type);
        error_table(err, of->record->base.label);
        error_hint(
            err,
            "Run on the target, as the table's owner: ALTER TABLE %s %s USING an expression, such as the source's. Then run \"runnel resume %s\". With \"schema: none\" it keeps its type.",
            of->table->label, buffer_text(&action), config->name);
    }
    buffer_free(&action);
    arena_free(&arena);
    return ok;
}
