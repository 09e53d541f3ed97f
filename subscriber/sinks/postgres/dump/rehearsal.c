#include "subscriber/sinks/postgres/dump/rehearsal.h"

#include "subscriber/sinks/postgres/dump/database.h"
#include "subscriber/sinks/postgres/dump/objects.h"
#include "subscriber/sinks/postgres/schema/extension_rows.h"

/* Each keeps a few locks until the rollback, and the server has room for some thousands. */
#define MOST_RELATIONS 500
#define LOCKING_TYPES RELATION_TYPES ",VIEW,MATERIALIZED VIEW,SEQUENCE,INDEX,CONSTRAINT"
#define INSUFFICIENT_PRIVILEGE "42501"

/* $1 is the role on the target. A session may create TimescaleDB only once, so that is left to the rest. */
static const char extensions_query[] =
    "SELECT extname, concat(CASE WHEN nspname NOT IN ('public', 'pg_catalog') THEN format('CREATE SCHEMA IF NOT EXISTS %I AUTHORIZATION %I; ', nspname, $1::text) END,"
    " format('CREATE EXTENSION IF NOT EXISTS %I WITH SCHEMA %I CASCADE;', extname, nspname))"
    " FROM pg_extension e JOIN pg_namespace n ON n.oid = extnamespace WHERE e.oid >= 16384 AND extname <> 'timescaledb' ORDER BY e.oid";

static bool has_any_of(const struct survey *there, const struct survey *source)
{
    const char *name;
    json_t *relation;
    json_object_foreach (there->relations, name, relation)
        if (json_object_get(source->relations, name) != NULL)
            return true;
    return false;
}

/* They need no role of the source's, and no dump. One that fails for another reason than a privilege is left
 * to the rest. */
static bool try_extensions(struct pg *source, struct pg *target, struct findings *findings, struct error *err)
{
    PGresult *extensions = pg_query(source, extensions_query, PARAMS(PQuser(target->conn)), err);
    bool ok = extensions != NULL && pg_exec(target, err, "SAVEPOINT extensions");
    for (int row = 0; ok && row < PQntuples(extensions); row++) {
        const char *sql = PQgetvalue(extensions, row, 1);
        if (mirror_define(target, NULL, sql, err))
            continue;
        ok = err->kind == ERROR_BLOCKING;
        if (!error_is_sqlstate(err, INSUFFICIENT_PRIVILEGE))
            continue;
        error_set(err, ERROR_BLOCKING, "the role %s may not create the extension %s on the target",
                  PQuser(target->conn), PQgetvalue(extensions, row, 0));
        findings_add_problem(findings, "target", err, sql);
    }
    PQclear(extensions);
    return ok && pg_exec(target, err, "ROLLBACK TO extensions");
}

/* Most statements would fail for those alone. */
static bool has_problems(struct findings *findings)
{
    struct error note;
    if (findings_pass(findings, &note))
        return false;
    error_set(&note, ERROR_BLOCKING, "the schema is tried on the target only once the problems are mended");
    error_hint(&note, "Run \"runnel check\" again then.");
    findings_add_note(findings, "target", &note);
    return true;
}

bool rehearsal_run(struct pg *source_pg, struct pg *target, const struct schema *schema,
                   const struct survey *source, const struct survey *there, struct findings *findings,
                   struct error *err)
{
    if (!pg_exec(target, err, MIRROR_SETTINGS) || !try_extensions(source_pg, target, findings, err))
        return false;
    if (has_any_of(there, source) || has_problems(findings))
        return true;
    int relations = 0;
    bool has_extension_rows = false;
    bool has_gaps = false; /* what fails may only lack something that came before it */
    size_t count = source->script.count;
    for (size_t step = 0; step < 2 * count; step++) {
        const struct dump_entry *entry = &source->script.entries[step < count ? step : step - count];
        if (entry->is_late != (step >= count) ||
            entry_is(entry, "DETAIL,LAYOUT,INDEX ATTACH," DATABASE_TYPES) ||
            script_find(&there->script, entry->key) != NULL)
            continue;
        if (entry_is(entry, LOCKING_TYPES) && ++relations > MOST_RELATIONS) {
            has_gaps = true;
            continue;
        }
        /* A column's type may need an extension's rows, as one of PostGIS does its reference system. */
        if (!has_extension_rows && !entry_is(entry, "SCHEMA,EXTENSION,COMMENT")) {
            has_extension_rows = true;
            if (!extension_rows_bring(target, schema, NULL, err))
                return false;
        }
        if (mirror_define(target, entry, entry->sql, err))
            continue;
        if (err->kind != ERROR_BLOCKING)
            return false;
        bool may_lack = objects_may_lack(source, entry, err);
        error_context(err, "the target would refuse %s", entry->key);
        error_hint(err,
                   "Give the target what it lacks, or create that there yourself. The statement is: %.800s",
                   entry_shown(entry));
        if (!has_gaps || error_is_sqlstate(err, INSUFFICIENT_PRIVILEGE))
            (may_lack ? findings_add_warning : findings_add_problem)(findings, "target", err, NULL);
        has_gaps |= !may_lack;
    }
    return true;
}
