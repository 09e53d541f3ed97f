#include "agent/cutover/fence.h"

#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/pg/give_way.h"
#include "core/pg/inspect.h"
#include "publisher/publisher.h"

#include <stdlib.h>
#include <string.h>

#define POLL_MS 2
#define WRITERS_POLL_MS 20
/* For sessions that the role may not end, and after a lift. */
#define BRIEF_PATIENCE_MS 1000

/* clang-format off */
#define WITH_DATABASE_AND_ROLE \
    "WITH d AS (SELECT oid, datname, datdba, coalesce(datacl, acldefault('d', datdba)) acl FROM pg_database" \
    "  WHERE datname = current_database())," \
    " me AS (SELECT oid, rolname, rolsuper FROM pg_roles WHERE rolname = current_user)"

/* Of another role's session, a plain role sees neither the type nor the start. */
#define SESSIONS \
    "pg_stat_activity a WHERE a.datname = current_database() AND a.usesysid IS NOT NULL" \
    " AND coalesce(a.backend_type, 'client backend') = 'client backend'" \
    " AND a.pid NOT IN (SELECT pid FROM pg_stat_replication)" \
    " AND NOT (a.application_name IN ('" PG_APPLICATION_NAME "', '" GIVE_WAY_DUMP_NAME "') AND a.usename = session_user)"
#define IS_SUPERUSERS "(SELECT rolsuper FROM pg_roles WHERE oid = a.usesysid)"
#define MAY_END \
    "(current_setting('is_superuser')::bool OR NOT " IS_SUPERUSERS \
    " AND (pg_has_role(a.usesysid, 'USAGE') OR pg_has_role('pg_signal_backend', 'USAGE')))"
#define PREPARED "pg_prepared_xacts WHERE database = current_database()"

/* A session holds this lock from before it reads its settings until it shows in pg_stat_activity. */
#define STARTING \
    "pg_locks WHERE locktype = 'object' AND classid = 'pg_database'::regclass AND mode = 'RowExclusiveLock'" \
    " AND objid = (SELECT oid FROM pg_database WHERE datname = current_database())"

static const char check_query[] =
    WITH_DATABASE_AND_ROLE
    " SELECT true, format('the role %I does not own the database %I, and so cannot fence it', rolname, datname), '',"
    "  CASE WHEN (SELECT rolsuper FROM pg_roles WHERE oid = datdba) THEN format('ALTER DATABASE %I OWNER TO %I;', datname, rolname)"
    "  ELSE format('GRANT %s TO %I;', datdba::regrole, rolname) END FROM d, me WHERE NOT pg_has_role(datdba, 'USAGE')"
    " UNION ALL SELECT true, format('the role %I may not end the sessions of %I, as the fence must', current_user, a.usename),"
    "  CASE WHEN " IS_SUPERUSERS " THEN 'Close them, or let Runnel connect as a superuser.' ELSE '' END,"
    "  CASE WHEN NOT " IS_SUPERUSERS " THEN format('GRANT pg_signal_backend TO %I;', current_user) END"
    "  FROM " SESSIONS " AND NOT " MAY_END " GROUP BY a.usename, a.usesysid"
    " UNION ALL SELECT true, format('%s has CONNECT from %s, which the fence could not give back', grantee::regrole, grantor::regrole),"
    "  'Have the database''s owner grant it instead.', NULL"
    "  FROM d, aclexplode(acl) WHERE privilege_type = 'CONNECT' AND grantor <> datdba"
    " UNION ALL SELECT true, format('the subscription %I writes to the source, and would pass the fence', subname), '',"
    "  format('ALTER SUBSCRIPTION %I DISABLE;', subname) FROM pg_subscription, d WHERE subdbid = d.oid AND subenabled"
    " UNION ALL SELECT true, format('Runnel''s sessions take the role %I, which the fence would override', current_user),"
    "  'Take the setting \"role\" off the role or the URL that Runnel logs in with.', NULL WHERE current_user <> session_user"
    " UNION ALL SELECT true, format('the role %I cannot use PL/pgSQL, which the fence needs', current_user), '',"
    "  format('CREATE EXTENSION IF NOT EXISTS plpgsql; GRANT USAGE ON LANGUAGE plpgsql TO %I;', current_user)"
    "  WHERE NOT EXISTS (SELECT FROM pg_language WHERE lanname = 'plpgsql' AND has_language_privilege(oid, 'USAGE'))"
    " UNION ALL SELECT false, format('%I can connect as a member of %I, so the fence only makes its sessions read-only by default',"
    "  r.rolname, me.rolname), 'Make sure that it does not ask for read-write transactions.', NULL FROM pg_roles r, me"
    "  WHERE r.rolcanlogin AND NOT r.rolsuper AND NOT me.rolsuper AND r.oid <> me.oid AND pg_has_role(r.oid, me.oid, 'USAGE')";

/* A role's own settings come before the database's, so those are overridden too. A plain role may not become
 * pg_read_all_data, and would be warned of that at each login. Only a superuser can make a reader that passes row-level
 * security; elsewhere, row_security = off makes a read fail where policies would silently hide rows.
 * A fence may stand for weeks, so neither a role that has gone nor a reader that has come to own something stops a lift. */
static const char plan_query[] =
    WITH_DATABASE_AND_ROLE ","
    " settings AS (SELECT setrole, setdatabase, split_part(c, '=', 1) name, substr(c, strpos(c, '=') + 1) value"
    "  FROM pg_db_role_setting, unnest(setconfig) c),"
    " reader AS (SELECT CASE WHEN rolsuper THEN '" PG_READER_PREFIX "' || d.oid END reader FROM d, me),"
    " wanted(role, name, value) AS ("
    "  SELECT r, v.* FROM reader, LATERAL (VALUES ('default_transaction_read_only', 'on'),"
    "   ('role', coalesce(reader, 'pg_read_all_data')),"
    "   ('row_security', 'off')) v(name, value),"
    "   LATERAL (SELECT 0::oid UNION SELECT setrole FROM settings s, d, me"
    "    WHERE rolsuper AND setdatabase IN (0, d.oid) AND s.name = v.name) o(r)"
    "  UNION ALL SELECT oid, v.* FROM me, (VALUES ('client_min_messages', 'error'), ('role',"
    "   CASE WHEN pg_has_role('pg_read_all_data', 'MEMBER') THEN 'pg_read_all_data' ELSE 'pg_database_owner' END)) v"
    "   WHERE NOT rolsuper),"
    " holders AS (SELECT grantee, is_grantable, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END who"
    "  FROM d, aclexplode(acl) WHERE privilege_type = 'CONNECT'),"
    " steps(names_role, raise, lift) AS ("
    "  SELECT w.role <> 0, format('ALTER %sDATABASE %I SET %s = %L;', whose, datname, w.name, w.value),"
    "   format('ALTER %sDATABASE %I %s;', whose, datname,"
    "    CASE WHEN s.value IS NULL THEN 'RESET ' || w.name ELSE format('SET %s = %L', w.name, s.value) END)"
    "   FROM d CROSS JOIN wanted w LEFT JOIN settings s ON (setrole, setdatabase, s.name) = (w.role, d.oid, w.name),"
    "   LATERAL (SELECT CASE w.role WHEN 0 THEN '' ELSE format('ROLE %s IN ', w.role::regrole) END) o(whose)"
    "  UNION ALL SELECT grantee <> 0, format('REVOKE CONNECT ON DATABASE %I FROM %s;', datname, who),"
    "   format('GRANT CONNECT ON DATABASE %I TO %s%s;', datname, who, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)"
    "   FROM d, me, holders WHERE grantee <> me.oid"
    "  UNION ALL SELECT false, format('GRANT CONNECT ON DATABASE %I TO %I;', datname, rolname),"
    "   format('REVOKE CONNECT ON DATABASE %I FROM %I;', datname, rolname)"
    "   FROM d, me WHERE NOT rolsuper AND me.oid NOT IN (SELECT grantee FROM holders))"
    " SELECT json_build_object('raise', concat('DO ''BEGIN CREATE ROLE ' || reader ||"
    "   ' BYPASSRLS IN ROLE pg_read_all_data; EXCEPTION WHEN duplicate_object THEN END''; ', string_agg(raise, ' ')),"
    "  'lift', concat(string_agg(CASE WHEN names_role"
    "   THEN format('DO %L;', 'BEGIN ' || lift || ' EXCEPTION WHEN undefined_object THEN END') ELSE lift END, ' '),"
    "   ' DO ''BEGIN DROP ROLE ' || reader || '; EXCEPTION WHEN OTHERS THEN END'';'))"
    " FROM steps, reader GROUP BY reader";

static const char writer_query[] =
    "SELECT format('process %s of %I has an open transaction that has written', a.pid, a.usename)"
    " FROM " SESSIONS " AND a.backend_xid IS NOT NULL"
    " UNION ALL SELECT format('the transaction %L is prepared', gid) FROM " PREPARED;

/* $1 the sessions. It ends those that it may, and names one that is left: first one that it may not. */
static const char end_query[] =
    "SELECT may, who FROM (SELECT " MAY_END " may, format('process %s of %I', a.pid, a.usename) who,"
    " CASE WHEN " MAY_END " THEN pg_terminate_backend(a.pid) END FROM " SESSIONS " AND a.pid = ANY ($1::int[])) s"
    " ORDER BY may LIMIT 1";

#define OLD_WRITERS SESSIONS " AND a.backend_xid::text = ANY ($1::text[])"
/* clang-format on */

static bool insists_on_writing(struct pg *pg)
{
    PQconninfoOption *options = PQconninfo(pg->conn);
    bool insists = false;
    for (const PQconninfoOption *option = options; option != NULL && option->keyword != NULL; option++)
        insists |=
            text_equal(option->keyword, "target_session_attrs") && text_same(option->val, "read-write");
    PQconninfoFree(options);
    return insists;
}

struct pg_address fence_address(const struct publication_config *config)
{
    struct pg_address address = publisher_address(config);
    address.gives_way = address.is_quiet = false;
    return address;
}

bool fence_check(struct pg *pg, struct findings *findings, struct error *err)
{
    if (insists_on_writing(pg)) {
        error_set(err, ERROR_BLOCKING,
                  "with target_session_attrs=read-write, the fence would shut Runnel out");
        error_hint(err, "Take it out of the source's URL. Runnel finds the primary by itself.");
        findings_add_problem(findings, pg->address.side, err, NULL);
    }
    return inspect_by_query(pg, check_query, NO_PARAMS, findings, err);
}

bool fence_is_up(struct pg *pg, bool *answer, struct error *err)
{
    return pg_query_bool(pg, SQL_IS_FENCED, NO_PARAMS, answer, err);
}

json_t *fence_plan(struct pg *pg, struct error *err)
{
    return pg_query_json(pg, plan_query, NO_PARAMS, err);
}

bool fence_rehearse(struct pg *pg, struct findings *findings, struct error *err)
{
    json_t *fence = fence_plan(pg, err);
    bool ok = fence != NULL && pg_exec(pg, err, "BEGIN; SET LOCAL client_min_messages = error");
    if (ok && !pg_exec(pg, err, "%s", text_field(fence, "raise")) && (ok = err->kind == ERROR_BLOCKING)) {
        error_context(err, "cannot fence the database");
        findings_add_problem(findings, pg->address.side, err, NULL);
    }
    json_decref(fence);
    return ok && pg_exec(pg, err, "ROLLBACK");
}

/* Waits until `remains` finds nothing of the array that `list` gives now. Sets `left` to that array if the
 * deadline comes first, and else to NULL. */
static bool outwait(struct pg *pg, const char *list, const char *remains, int64_t poll_ms,
                    int64_t deadline_ms, char **left, struct error *err)
{
    *left = pg_query_text(pg, list, NO_PARAMS, err);
    bool ok = *left != NULL;
    bool any = ok && **left != '\0';
    while (any && (ok = pg_query_bool(pg, remains, PARAMS(*left), &any, err)) && any) {
        if (clock_steady_ms() >= deadline_ms)
            return true;
        stop_sleep(pg->stop, poll_ms);
    }
    free(*left);
    *left = NULL;
    return ok;
}

static bool await_starting(struct pg *pg, int64_t deadline_ms, struct error *err)
{
    char *left;
    bool ok =
        outwait(pg, "SELECT array_agg(pid) FROM " STARTING,
                "SELECT true FROM " STARTING " AND pid = ANY ($1::int[])", POLL_MS, deadline_ms, &left, err);
    if (left == NULL)
        return ok;
    error_set(err, ERROR_BLOCKING, "the processes %s did not finish connecting in time", left);
    free(left);
    return false;
}

static bool end_sessions(struct pg *pg, const char *pids, int64_t deadline_ms, struct error *err)
{
    int64_t brief_deadline_ms = LESSER(deadline_ms, clock_steady_ms() + BRIEF_PATIENCE_MS);
    for (;;) {
        PGresult *left = pg_query(pg, end_query, PARAMS(pids), err);
        if (left == NULL)
            return false;
        bool are_gone = PQntuples(left) == 0;
        bool may = are_gone || pg_bool(left, 0, 0);
        if (!are_gone) {
            error_set(err, ERROR_BLOCKING, "%s %s", PQgetvalue(left, 0, 1),
                      may ? "did not end in time" : "is connected, and Runnel's role may not end it");
            error_hint(err, "Close that session, or end it as a superuser with pg_terminate_backend().");
        }
        PQclear(left);
        if (are_gone || clock_steady_ms() >= (may ? deadline_ms : brief_deadline_ms))
            return are_gone;
        stop_sleep(pg->stop, POLL_MS);
    }
}

static bool end_older_sessions(struct pg *pg, int64_t deadline_ms, struct error *err)
{
    char *now = pg_query_text(pg, "SELECT clock_timestamp()", NO_PARAMS, err);
    char *pids = NULL;
    if (now != NULL && await_starting(pg, deadline_ms, err))
        pids = pg_query_text(pg,
                             "SELECT coalesce(array_agg(a.pid), '{}') FROM " SESSIONS
                             " AND coalesce(a.backend_start <= $1::timestamptz, true)",
                             PARAMS(now), err);
    bool ok = pids != NULL && end_sessions(pg, pids, deadline_ms, err);
    free(pids);
    free(now);
    return ok;
}

/* The server would warn of each session that ends by itself first. */
static bool run_statements(struct pg *pg, const char *statements, struct error *err)
{
    return pg_exec(pg, err, "SET client_min_messages = error; SET LOCAL synchronous_commit = local; %s",
                   statements);
}

bool fence_raise(struct pg *pg, const json_t *fence, int64_t deadline_ms, struct error *err)
{
    return run_statements(pg, text_field(fence, "raise"), err) && end_older_sessions(pg, deadline_ms, err);
}

bool fence_check_quiet(struct pg *pg, struct error *err)
{
    char *writer = pg_query_text(pg, writer_query, NO_PARAMS, err);
    bool is_quiet = writer != NULL && writer[0] == '\0';
    if (writer != NULL && !is_quiet) {
        error_set(err, ERROR_BLOCKING, "behind the fence, %s", writer);
        error_hint(err, "Have it commit or roll back, and stop whatever began it.");
    }
    free(writer);
    return is_quiet;
}

/* Statements that were cut off would restore only some of the grants. */
void fence_hint_lift(const json_t *fence, const char *purpose, struct error *err)
{
    const char *how = "run as a superuser in another database of that server";
    error_hint(err, "%s, %s: %s", purpose, how, text_field(fence, "lift"));
    if (strstr(err->hint, text_field(fence, "lift")) == NULL)
        error_hint(err, "%s, %s its last \"lift\" statements in the state folder's audit.log.", purpose, how);
}

bool fence_lift(const struct pg_address *address, const json_t *fence, struct error *err)
{
    struct pg *pg = pg_open(address, PG_SQL, NULL, err);
    bool was_up = false;
    bool ok =
        pg != NULL && fence_is_up(pg, &was_up, err) && run_statements(pg, text_field(fence, "lift"), err);
    if (ok && was_up && !end_older_sessions(pg, clock_steady_ms() + BRIEF_PATIENCE_MS, err))
        log_warning("a session that began behind the fence may still be read-only: %s", err->message);
    pg_close(pg);
    if (!ok) {
        error_context(err, "cannot lift the fence");
        fence_hint_lift(fence, "To do it by hand", err);
    }
    return ok;
}

bool fence_await_writers(struct pg *pg, int64_t deadline_ms, struct findings *findings, struct error *err)
{
    char *left;
    bool ok = outwait(pg, "SELECT array_agg(a.backend_xid) FROM " SESSIONS " AND a.backend_xid IS NOT NULL",
                      "SELECT true FROM " OLD_WRITERS, WRITERS_POLL_MS, deadline_ms, &left, err) &&
              (left == NULL ||
               inspect_by_query(
                   pg,
                   "SELECT true, format('process %s of %I keeps a transaction open, and the comparison"
                   " cannot begin before it ends', a.pid, a.usename), 'Let it finish, or end it.', NULL"
                   " FROM " OLD_WRITERS,
                   PARAMS(left), findings, err));
    free(left);
    return ok &&
           inspect_by_query(
               pg,
               "SELECT true, format('the transaction %L is prepared, and could commit behind the fence', gid),"
               " 'End it with COMMIT PREPARED or ROLLBACK PREPARED.', NULL FROM " PREPARED,
               NO_PARAMS, findings, err);
}

void fence_check_first_start(const struct publication_config *config, const struct stop *stop,
                             struct findings *findings)
{
    struct error err;
    bool is_up = false;
    struct pg_address source = fence_address(config);
    struct pg *pg = pg_open(&source, PG_SQL, stop, &err);
    if (pg != NULL && fence_is_up(pg, &is_up, &err) && is_up) {
        error_set(&err, ERROR_BLOCKING, "the source is fenced: a cutover has left it behind");
        error_detail(&err, "Copying it would put its old rows over those that were written since.");
        error_hint(&err,
                   "If that is meant, lift the fence first. The statements are in audit.log, in the state "
                   "folder of that cutover.");
        findings_add_problem(findings, source.side, &err, NULL);
    }
    pg_close(pg);
}
