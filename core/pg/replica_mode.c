#include "core/pg/replica_mode.h"

#include "core/base/memory.h"

#include <stdlib.h>

/* clang-format off */
#define FUNCTION_NAME "('" REPLICA_MODE_FUNCTION "' || session_user)::name"

static const char call_query[] =
    "SELECT format('SELECT runnel.%I()', proname) FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace"
    " WHERE nspname = 'runnel' AND proname = " FUNCTION_NAME " AND pronargs = 0 AND prosecdef";

/* The function tests the login itself, because default privileges and memberships can give others EXECUTE.
 * Its body is bound when it is created, so no caller's search_path has a say. */
static const char grant_query[] =
    "SELECT CASE WHEN current_setting('is_superuser')::bool THEN '' WHEN current_setting('server_version_num')::int >= 150000"
    " THEN format('GRANT SET ON PARAMETER session_replication_role TO %I;', current_user)"
    " ELSE concat(CASE WHEN to_regnamespace('runnel') IS NULL THEN"
    "   format('CREATE SCHEMA IF NOT EXISTS runnel AUTHORIZATION %I; GRANT USAGE ON SCHEMA runnel TO PUBLIC; ', current_user) END,"
    "  format('DROP FUNCTION IF EXISTS runnel.%1$I(); CREATE FUNCTION runnel.%1$I() RETURNS pg_catalog.text SECURITY DEFINER"
    " RETURN CASE WHEN session_user OPERATOR(pg_catalog.=) %2$L"
    " THEN pg_catalog.set_config(''session_replication_role'', ''replica'', false) END;"
    " REVOKE ALL ON FUNCTION runnel.%1$I() FROM PUBLIC; GRANT EXECUTE ON FUNCTION runnel.%1$I() TO %3$I;',"
    "   " FUNCTION_NAME ", session_user, current_user)) END";

static const char undo_query[] =
    "SELECT string_agg(format('ALTER ROLE %I%s RESET session_replication_role;', session_user,"
    "  ' IN DATABASE ' || quote_ident(datname)), ' ' ORDER BY setdatabase)"
    " FROM pg_db_role_setting JOIN pg_roles r ON r.oid = setrole LEFT JOIN pg_database d ON d.oid = setdatabase"
    " WHERE rolname = session_user AND (setdatabase = 0 OR datname = current_database())"
    " AND EXISTS (SELECT FROM unnest(setconfig) c WHERE lower(c) = 'session_replication_role=replica')";
/* clang-format on */

static bool is_in_replica_mode(struct pg *pg, bool *answer, struct error *err)
{
    return pg_query_bool(pg, "SELECT current_setting('session_replication_role') = 'replica'", NO_PARAMS,
                         answer, err);
}

/* A lack of privilege is no failure. */
static bool attempt(struct pg *pg, const char *sql, bool *is_replica, struct error *err)
{
    return pg_exec(pg, err, "%s", sql) ? is_in_replica_mode(pg, is_replica, err)
                                       : error_is_sqlstate(err, "42501");
}

bool replica_mode_enter(struct pg *pg, bool *is_replica, struct error *err)
{
    if (!is_in_replica_mode(pg, is_replica, err))
        return false;
    if (*is_replica)
        return true;
    /* Also on later versions, where an upgrade may have brought it. */
    char *call = pg_query_text(pg, call_query, NO_PARAMS, err);
    bool ok = call != NULL && (call[0] == '\0' || attempt(pg, call, is_replica, err)) &&
              (*is_replica || attempt(pg, "SET session_replication_role = replica", is_replica, err));
    free(call);
    return ok;
}

char *replica_mode_grant(struct pg *pg, struct error *err)
{
    return pg_query_text(pg, grant_query, NO_PARAMS, err);
}

static void warn_of_default(const struct pg *pg, const char *grant, const char *undo,
                            struct findings *findings)
{
    struct error warning;
    error_set(&warning, ERROR_BLOCKING,
              "every session of the role %s runs with foreign keys and triggers off on the target",
              PQuser(pg->conn));
    error_detail(
        &warning,
        "It has session_replication_role = replica as a default. If anything but Runnel has written as "
        "this role, look for rows that break a foreign key. Each target of this role on the server needs "
        "the fix that \"runnel check\" gives for it.");
    char *fix = memory_format("%s%s%s", grant, grant[0] != '\0' ? " " : "", undo);
    findings_add_warning(findings, "target", &warning, fix);
    free(fix);
}

bool replica_mode_check_default(struct pg *pg, struct findings *findings, struct error *err)
{
    char *undo = pg_query_text(pg, undo_query, NO_PARAMS, err);
    char *grant = undo != NULL && undo[0] != '\0' ? replica_mode_grant(pg, err) : NULL;
    bool ok = undo != NULL && (undo[0] == '\0' || grant != NULL);
    if (grant != NULL)
        warn_of_default(pg, grant, undo, findings);
    free(grant);
    free(undo);
    return ok;
}
