#include "subscriber/sinks/postgres/dump/preflight.h"

#include "core/pg/inspect.h"
#include "core/pg/replica_mode.h"
#include "core/pg/stamp.h"
#include "subscriber/sinks/postgres/dump/database.h"
#include "subscriber/sinks/postgres/dump/roles.h"

#include <stdlib.h>

/* clang-format off */
/* $1 has the tables that are left out. */
static const char source_query[] =
    "WITH rel AS (SELECT c.*, c.oid::regclass name FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
    "  WHERE " SQL_IS_USERS_SCHEMA " AND NOT $1::jsonb ? c.oid::regclass::text)"
    " SELECT true, format('%s inherits from %s, and is not published as a table of its own', min(inhrelid::regclass::text), name),"
    "  'Give this subscription a publication that selects both, and that has no reader without \"schema: full\"."
    " Or leave the parent out, or use \"schema: tables\", which makes one table of them.', NULL"
    "  FROM rel JOIN pg_inherits ON inhparent = oid WHERE relkind = 'r' AND $1::jsonb ? inhrelid::regclass::text GROUP BY name"
    " UNION ALL SELECT true, format('the %s %I of %s is enabled for replicas, so it would act again on the target', lower(kind), what, name),"
    "  format('Drop it on the source, or make it an ordinary one, which fires for the application and not for replicas:"
    " ALTER TABLE %s ENABLE %s %I;', name, kind, what), NULL FROM rel JOIN ("
    "   SELECT tgrelid, 'TRIGGER', tgname FROM pg_trigger WHERE tgenabled IN ('A', 'R') AND tgparentid = 0"
    "   UNION ALL SELECT ev_class, 'RULE', rulename FROM pg_rewrite WHERE ev_enabled IN ('A', 'R')) t(oid, kind, what) USING (oid)"
    " UNION ALL SELECT false, format('the contents of the materialised view %s are not carried over', name),"
    "  'Runnel refreshes it on the target after the copy, and again in a cutover.', NULL FROM rel WHERE relkind = 'm' AND relispopulated";

/* No change of it is sent, and no comparison of its table could tell its rows from the others. */
static const char unlogged_query[] =
    "SELECT true, format('%s is unlogged, but is a part of the published table %s', c.oid::regclass, inhparent::regclass),"
    "  format('Run on the source, which rewrites it: ALTER TABLE %s SET LOGGED; Or leave that table out.', c.oid::regclass), NULL"
    " FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid JOIN pg_class p ON p.oid = inhparent"
    " WHERE c.relkind = 'r' AND c.relpersistence = 'u' AND p.relpersistence = 'p' AND NOT $1::jsonb ? p.oid::regclass::text";

static const char reading_query[] =
    "SELECT true, format('the role %I may not read %s, as pg_dump must', current_user, c.oid::regclass), NULL,"
    "  format('GRANT USAGE ON SCHEMA %I TO %2$I; GRANT SELECT ON %3$s TO %2$I;', nspname, current_user, c.oid::regclass)"
    " FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p') AND " SQL_IS_USERS_SCHEMA
    " AND NOT $1::jsonb ? c.oid::regclass::text AND " SQL_IS_OF_NO_EXTENSION("pg_class", "c.oid")
    " AND NOT (has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))";

/* $1 has the tables that are left out. "places" has each schema with each owner of a table in it. */
static const char needs_query[] =
    "WITH rel AS (SELECT c.oid, nspname, relowner FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
    "  WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND " SQL_IS_USERS_SCHEMA " AND NOT $1::jsonb ? c.oid::regclass::text"
    "  AND " SQL_IS_OF_NO_EXTENSION("pg_class", "c.oid") ")"
    " SELECT json_build_object('extensions', (SELECT json_object_agg(extname, true) FROM pg_extension),"
    " 'would_fire', EXISTS (SELECT FROM pg_trigger JOIN rel ON rel.oid = tgrelid) OR EXISTS (TABLE pg_event_trigger),"
    " 'places', ARRAY(SELECT DISTINCT jsonb_build_array(nspname, pg_get_userbyid(relowner)) FROM rel))";

/* $1 is from that; $2 is the fix if this role lacks replica mode. Whether it may create an extension is for the
 * rehearsal to find out, for a service lets its administrator create more than PostgreSQL would. */
static const char target_query[] =
    "SELECT true, format('the extension %I is not installed on the target''s server', wanted),"
    "  'Install its package there, or drop it on the source.', NULL FROM jsonb_object_keys($1::jsonb -> 'extensions') wanted"
    "  WHERE wanted NOT IN (SELECT name FROM pg_available_extensions)"
    " UNION ALL SELECT true, format('%I may not own objects in the schema %I on the target', rolname, nspname), NULL,"
    "  format('GRANT CREATE ON SCHEMA %I TO %I;', nspname, rolname) FROM jsonb_array_elements($1::jsonb -> 'places') p"
    "  JOIN pg_namespace n ON nspname = p ->> 0 JOIN pg_roles r ON rolname = p ->> 1"
    "  WHERE NOT has_schema_privilege(r.oid, n.oid, 'CREATE') AND NOT pg_has_role(nspowner, 'USAGE')"
    " UNION ALL SELECT true, format('triggers and foreign keys would fire again on the target, where the role %I may not set"
    " session_replication_role', current_user), NULL, $2::text WHERE $2 <> '' AND $1::jsonb -> 'would_fire' = 'true'";

/* $1 names what is missing there, and $2 says whether its owner is among that. */
static const char database_query[] =
    "SELECT true, format('the role %I does not own the target''s database, and so cannot give it the source''s %s', current_user, $1::text), NULL,"
    "  CASE WHEN rolsuper THEN format('ALTER DATABASE %I OWNER TO %I;', datname, current_user) ELSE format('GRANT %I TO %I;', rolname, current_user) END"
    "  FROM pg_database JOIN pg_roles r ON r.oid = datdba WHERE datname = current_database() AND NOT pg_has_role(datdba, 'USAGE')"
    " UNION ALL SELECT true, format('the role %I needs CREATEDB to give the target''s database the source''s owner', rolname), NULL,"
    "  format('ALTER ROLE %I CREATEDB;', rolname) FROM pg_roles WHERE rolname = current_user AND $2::bool AND NOT rolcreatedb AND NOT rolsuper";
/* clang-format on */

static bool check_target(struct pg *source, const char *left_out, const struct target *target,
                         struct findings *findings, struct error *err)
{
    char *needs = pg_query_text(source, needs_query, PARAMS(left_out), err);
    char *grant = needs != NULL ? replica_mode_grant(target->pg, err) : NULL;
    bool ok =
        grant != NULL && inspect_by_query(target->pg, target_query,
                                          PARAMS(needs, target->is_replica ? "" : grant), findings, err);
    free(grant);
    free(needs);
    return ok;
}

bool preflight_check(struct pg *source, const struct survey *survey, const struct target *target,
                     const char *subscription, struct findings *findings, struct error *err)
{
    char *left_out = json_dumps(survey->left_out, JSON_COMPACT);
    json_t *roles = roles_of_objects(source, survey->left_out, err);
    SCRIPT_EACH(&survey->script, entry)
    if (!entry_is(entry, DATABASE_TYPES))
        roles_note(roles, entry);
    bool ok =
        roles != NULL && inspect_by_query(source, source_query, PARAMS(left_out), findings, err) &&
        (subscription != NULL || inspect_by_query(source, unlogged_query, PARAMS(left_out), findings, err)) &&
        roles_bring(source, target->pg, subscription, roles, findings, err) &&
        check_target(source, left_out, target, findings, err);
    json_decref(roles);
    free(left_out);
    return ok;
}

static bool is_missing(const struct dump_entry *entry, const struct script *present)
{
    const struct dump_entry *there = script_find(present, entry->key);
    return there == NULL || !text_equal(there->sql, entry->sql);
}

static bool try_entry(struct pg *pg, const struct dump_entry *entry, struct findings *findings,
                      struct error *err)
{
    if (pg_define_plainly(pg, err, "%s", entry->sql))
        return true;
    if (err->kind != ERROR_BLOCKING)
        return false;
    error_context(err, "the target's database cannot be given the source's %s", entry->name);
    err->hint[0] = '\0';
    if (entry_is(entry, "TUNING"))
        error_hint(err, "If the applications need it, have a superuser or the service set it there.");
    if (entry_is(entry, "TUNING") || error_is_sqlstate(err, "42704"))
        findings_add_warning(findings, "target", err, NULL);
    else
        findings_add_problem(findings, "target", err, entry->sql);
    return true;
}

bool preflight_check_database(struct pg *source, const struct target *target, struct findings *findings,
                              struct error *err)
{
    struct script wanted = {0}, present = {0};
    struct findings found = {0};
    json_t *roles = json_object();
    const char *missing = NULL;
    bool lacks_owner = false;
    char *name = survey_name_database(target->pg, err);
    bool ok = name != NULL && database_add_entries(source, name, &wanted, err) &&
              database_add_entries(target->pg, name, &present, err);
    SCRIPT_EACH(&wanted, entry)
    {
        if (!is_missing(entry, &present))
            continue;
        roles_note(roles, entry);
        missing = missing != NULL || entry_is(entry, "TUNING") ? missing : entry->name;
        lacks_owner |= text_equal(entry->key, DATABASE_OWNER_KEY);
    }
    ok = ok && roles_bring(source, target->pg, NULL, roles, &found, err) &&
         (missing == NULL || inspect_by_query(target->pg, database_query,
                                              PARAMS(missing, lacks_owner ? "t" : "f"), &found, err));
    bool may_try = ok && findings_pass(&found, err);
    SCRIPT_EACH(&wanted, entry)
    ok = ok && (!may_try || !is_missing(entry, &present) || try_entry(target->pg, entry, &found, err));
    findings_add_new(findings, &found);
    findings_free(&found);
    json_decref(roles);
    script_free(&present);
    script_free(&wanted);
    free(name);
    return ok;
}

bool preflight_check_reading(struct pg *pg, const json_t *left_out, struct findings *findings,
                             struct error *err)
{
    char *names = json_dumps(left_out, JSON_COMPACT);
    bool ok = inspect_by_query(pg, reading_query, PARAMS(names), findings, err);
    free(names);
    return ok;
}
