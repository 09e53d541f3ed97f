#include "subscriber/sinks/postgres/dump/roles.h"

#include "core/pg/inspect.h"
#include "core/pg/quote.h"
#include "core/pg/service.h"
#include "core/pg/stamp.h"
#include "core/pg/user_path.h"
#include "subscriber/sinks/postgres/dump/database.h"
#include "subscriber/sinks/postgres/dump/mirror.h"

#include <stdlib.h>

/* The start of a key in runnel.objects. */
#define ROLE_KEY "ROLE "

/* clang-format off */
#define IS_USERS(catalog, x) SQL_IS_USERS_SCHEMA " AND " SQL_IS_OF_NO_EXTENSION(catalog, x ".oid")

static const char needed_query[] =
    "SELECT coalesce(json_object_agg(rolname, owns), '{}') FROM (SELECT oid, bool_or(owns) owns FROM ("
    " SELECT refobjid, false FROM pg_shdepend WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())"
    "  AND deptype IN ('a', 'r') AND classid <> 'pg_largeobject'::regclass AND NOT (classid = 'pg_class'::regclass AND $1::jsonb ? objid::regclass::text)"
    " UNION SELECT relowner, true FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'v', 'm', 'f')"
    "  AND NOT $1::jsonb ? c.oid::regclass::text AND " IS_USERS("pg_class", "c")
    " UNION SELECT nspowner, true FROM pg_namespace n WHERE nspname <> 'public' AND " IS_USERS("pg_namespace", "n")
    ") u(oid, owns) GROUP BY 1) u JOIN pg_roles USING (oid)";

/* From 16 on, whoever creates a role is a member that has none of its rights. */
#define WITH_MEMBERS \
    "WITH RECURSIVE m AS (SELECT roleid, member, bool_or(admin_option) admin_option, bool_or((to_jsonb(m) ->> 'inherit_option')::bool) inherits," \
    " coalesce(bool_or((to_jsonb(m) ->> 'set_option')::bool), true) sets FROM pg_auth_members m" \
    " WHERE coalesce(to_jsonb(m) -> 'inherit_option' = 'true' OR to_jsonb(m) -> 'set_option' = 'true', true) GROUP BY 1, 2)"

/* Of the pg_roles rows `r`. A setting is "held" if it would take its role past the fence that $2 tells of. */
#define ROLES \
    "coalesce(json_object_agg(rolname, json_build_object('can_log_in', rolcanlogin, 'is_services', is_services, 'is_super', rolsuper," \
    " 'inherits', rolinherit, 'options', concat(CASE WHEN rolcanlogin THEN 'LOGIN' ELSE 'NOLOGIN' END, CASE WHEN rolinherit THEN ' ' ELSE ' NO' END," \
    "  'INHERIT CONNECTION LIMIT ', rolconnlimit, ' VALID UNTIL ' || quote_literal(rolvaliduntil))," \
    " 'attributes', (SELECT json_object_agg(word, true) FROM (VALUES ('SUPERUSER', rolsuper), ('CREATEDB', rolcreatedb), ('CREATEROLE', rolcreaterole)," \
    "  ('REPLICATION', rolreplication), ('BYPASSRLS', rolbypassrls)) a(word, has) WHERE has AND NOT is_services)," \
    " 'settings', (SELECT json_object_agg(name, json_build_object('set', set, 'reset', reset, 'is_held', $2::bool AND name IN " SQL_FENCE_PARAMETERS ")) FROM format('ALTER ROLE %I', rolname) start, " \
    SQL_PARAMETERS("rolconfig", "start") " WHERE NOT is_services)," \
    " 'serves_others', EXISTS (SELECT FROM pg_shdepend WHERE refclassid = 'pg_authid'::regclass AND refobjid = r.oid" \
    "  AND (SELECT oid FROM pg_database WHERE datname = current_database()) <> CASE dbid WHEN 0 THEN objid ELSE dbid END" \
    "  AND classid <> 'pg_auth_members'::regclass)," \
    " 'groups', (SELECT json_object_agg(pg_get_userbyid(roleid), json_build_object('admin', admin_option, 'inherits', coalesce(inherits, rolinherit)," \
    "  'sets', sets)) FROM m WHERE member = r.oid AND NOT is_services)) ORDER BY rolname), '{}')" \
    " FROM pg_roles r, LATERAL (SELECT " SQL_IS_SERVICE_ROLE("rolname") ") s(is_services)"

/* The roles $1, their members, and the groups of all those. Runnel's own role is a member only to publish. */
static const char wanted_query[] =
    WITH_MEMBERS ", down(oid) AS (SELECT oid FROM pg_roles WHERE $1::jsonb ? rolname UNION SELECT member FROM down JOIN pg_roles g USING (oid)"
    "  JOIN m ON roleid = g.oid JOIN pg_roles r ON r.oid = member WHERE g.rolname !~ '^pg_' AND NOT r.rolsuper AND r.rolname <> session_user),"
    " up(oid) AS (TABLE down UNION SELECT roleid FROM up JOIN m ON member = oid)"
    " SELECT " ROLES " WHERE r.oid IN (TABLE up) AND rolname !~ '^pg_' AND (NOT is_services OR $1::jsonb ? rolname)";

static const char all_query[] = WITH_MEMBERS " SELECT " ROLES " WHERE $1::text IS NULL";

/* $1 has the roles that own something. */
static const char owners_query[] =
    "SELECT true, format('the role %I may not give objects to their owner %I on the target', current_user, key),"
    "  CASE WHEN rolsuper THEN format('Let Runnel connect as a superuser, or give the objects another owner on the source."
    " GRANT %I TO %I; would let every session of the role, and of its members, become a superuser.', key, current_user) END,"
    "  CASE WHEN NOT rolsuper THEN format('GRANT %I TO %I;', key, current_user) END FROM json_each_text($1) JOIN pg_roles r ON rolname = key"
    "  WHERE value::bool AND NOT pg_has_role(r.oid, 'USAGE')";

/* They would reach every database of the target's server, so they are left to a person. */
static const char readers_query[] =
    "SELECT coalesce(json_agg(DISTINCT r.rolname), '[]') FROM pg_roles r, pg_roles g WHERE g.rolname IN ('pg_read_all_data', 'pg_write_all_data')"
    " AND r.rolcanlogin AND NOT r.rolsuper AND r.rolname <> session_user AND NOT " SQL_IS_SERVICE_ROLE("r.rolname")
    " AND pg_has_role(r.oid, g.oid, 'USAGE')";
/* clang-format on */

json_t *roles_of_objects(struct pg *source, const json_t *left_out, struct error *err)
{
    char *names = json_dumps(left_out, JSON_COMPACT);
    json_t *needed = pg_query_json(source, needed_query, PARAMS(names), err);
    free(names);
    return needed;
}

void roles_note(json_t *needed, const struct dump_entry *entry)
{
    if (entry->owner[0] == '\0' || entry_is_of_public(entry) || entry_is(entry, "ACL,COMMENT"))
        return;
    bool owns = !entry_is(entry, DATABASE_TYPES) || text_equal(entry->key, DATABASE_OWNER_KEY);
    json_object_set_new(needed, entry->owner, json_boolean(owns || flag_field(needed, entry->owner)));
}

struct arrival {
    struct pg *source;
    struct pg *target;
    const char *subscription;
    struct findings *findings;
    json_t *wanted;     /* by name, as on the source */
    json_t *present;    /* the same of all that the target had */
    json_t *own;        /* the names of those to make like the source's */
    json_t *after_lift; /* or NULL */
    struct buffer without_password;
    struct arena arena;
};

static const char *quoted(struct arrival *work, const char *name)
{
    return quote_name(&work->arena, name);
}

static void leave_to_person(struct arrival *work, const char *name, const char *sql, struct error *cause)
{
    error_context(cause, "the role %s differs on the target", quoted(work, name));
    error_hint(cause, "If it should be as on the source, have a superuser or the service run there: %s", sql);
    findings_add_warning(work->findings, "target", cause, NULL);
}

static PRINTF_LIKE(4, 5) bool try_statement(struct arrival *work, const char *name, struct error *err,
                                            const char *format, ...)
{
    va_list values;
    va_start(values, format);
    const char *sql = arena_vformat(&work->arena, format, values);
    va_end(values);
    if (pg_define_plainly(work->target, err, "%s", sql))
        return true;
    if (err->kind == ERROR_BLOCKING)
        leave_to_person(work, name, sql, err);
    return err->kind == ERROR_BLOCKING;
}

/* The hash as SQL, or "" if there is none. NULL if it may not be read, and on failure. */
static bool read_password(struct pg *pg, const char *name, char **hash, struct error *err)
{
    bool may_read;
    *hash = NULL;
    return pg_query_bool(pg, "SELECT has_table_privilege('pg_authid', 'SELECT')", NO_PARAMS, &may_read,
                         err) &&
           (!may_read ||
            (*hash = pg_query_text(pg, "SELECT quote_literal(rolpassword) FROM pg_authid WHERE rolname = $1",
                                   PARAMS(name), err)) != NULL);
}

/* No error repeats the statement, and a mere check keeps it out of the server's log. A role that has no
 * password on the source keeps the one that a person gave it here. */
static bool bring_password(struct arrival *work, const char *name, struct error *err)
{
    char *hash;
    if (!read_password(work->source, name, &hash, err))
        return false;
    bool has_come = hash != NULL && (hash[0] == '\0' || work->subscription == NULL ||
                                     pg_define_plainly(work->target, err, "ALTER ROLE %s PASSWORD %s",
                                                       quoted(work, name), hash));
    if (!has_come)
        buffer_format(&work->without_password, "%s%s", work->without_password.size > 0 ? ", " : "",
                      quoted(work, name));
    bool ok = has_come || hash == NULL || err->kind == ERROR_BLOCKING;
    free(hash);
    return ok;
}

/* `which` is "set" or "reset". An application's own parameter may hold a secret. */
static bool change_setting(struct arrival *work, const char *name, const char *parameter,
                           const json_t *setting, const char *which, struct error *err)
{
    const char *sql = text_field(setting, which);
    if (flag_field(setting, "is_held")) {
        if (work->after_lift != NULL)
            json_array_append_new(work->after_lift, text_to_json(sql));
        return true;
    }
    if (pg_define_plainly(work->target, err, "%s", sql))
        return true;
    if (strchr(parameter, '.') != NULL && text_equal(which, "set"))
        sql = arena_format(&work->arena, "ALTER ROLE %s SET %s = ...;", quoted(work, name), parameter);
    if (err->kind == ERROR_BLOCKING)
        leave_to_person(work, name, sql, err);
    return err->kind == ERROR_BLOCKING;
}

static const json_t *part(const json_t *roles, const char *name, const char *key)
{
    return json_object_get(json_object_get(roles, name), key);
}

/* All but its groups. */
static bool make_alike(struct arrival *work, const char *name, struct error *err)
{
    const json_t *role = json_object_get(work->wanted, name), *there = json_object_get(work->present, name);
    const char *alter = arena_format(&work->arena, "ALTER ROLE %s", quoted(work, name));
    const char *options = role != NULL ? text_field(role, "options") : "NOLOGIN";
    const char *key;
    json_t *value;
    bool ok = there == NULL || text_equal(options, text_field(there, "options")) ||
              try_statement(work, name, err, "%s %s%s;", alter, options,
                            strstr(options, "VALID") == NULL &&
                                    strstr(text_field(there, "options"), "VALID") != NULL
                                ? " VALID UNTIL 'infinity'"
                                : "");
    json_object_foreach (json_object_get(there, "attributes"), key, value)
        ok = ok && (flag_field(json_object_get(role, "attributes"), key) ||
                    try_statement(work, name, err, "%s NO%s;", alter, key));
    json_object_foreach (json_object_get(role, "attributes"), key, value)
        ok = ok && (flag_field(json_object_get(there, "attributes"), key) ||
                    try_statement(work, name, err, "%s %s;", alter, key));
    json_object_foreach (json_object_get(there, "settings"), key, value)
        ok = ok && (json_object_get(json_object_get(role, "settings"), key) != NULL ||
                    change_setting(work, name, key, value, "reset", err));
    json_object_foreach (json_object_get(role, "settings"), key, value)
        ok = ok && (json_equal(value, json_object_get(json_object_get(there, "settings"), key)) ||
                    change_setting(work, name, key, value, "set", err));
    return ok && (!flag_field(role, "can_log_in") || bring_password(work, name, err));
}

static bool create(struct arrival *work, const char *name, const json_t *needed, struct error *err)
{
    const json_t *role = json_object_get(work->wanted, name);
    const char *who = quoted(work, name);
    bool is_services = flag_field(role, "is_services");
    const char *sql =
        is_services ? arena_format(&work->arena,
                                   "CREATE ROLE %s; COMMENT ON ROLE %s IS '" ROLE_IS_A_COPY "';", who, who)
                    : arena_format(&work->arena, "CREATE ROLE %s %s;", who, text_field(role, "options"));
    if (flag_field(needed, name) && !text_same(PQparameterStatus(work->target->conn, "is_superuser"), "on"))
        sql = arena_format(&work->arena, "%s GRANT %s TO %s;", sql, who,
                           quoted(work, PQuser(work->target->conn)));
    if (!pg_define_plainly(work->target, err, "%s", sql)) {
        if (err->kind != ERROR_BLOCKING)
            return false;
        error_context(err, "the target lacks the role %s, and Runnel cannot create it", who);
        error_detail(err,
                     "With CREATEROLE it would, and also bring its other attributes, groups and settings.");
        err->hint[0] = '\0';
        (json_object_get(needed, name) != NULL ? findings_add_problem
                                               : findings_add_warning)(work->findings, "target", err, sql);
        return true;
    }
    json_object_set_new(work->own, name, json_true());
    return is_services ||
           (make_alike(work, name, err) &&
            (work->subscription == NULL || pg_run(work->target,
                                                  "INSERT INTO runnel.objects VALUES ($1, '" ROLE_KEY
                                                  "' || $2, '', '', '" STAYS_AWAY "') ON CONFLICT DO NOTHING",
                                                  PARAMS(work->subscription, name), err)));
}

/* It is a member of owners on each side for its own needs. */
static bool is_runnels(const struct arrival *work, const char *name)
{
    return text_equal(name, PQuser(work->source->conn)) || text_equal(name, PQuser(work->target->conn));
}

static bool exists(const struct arrival *work, const char *name)
{
    return json_object_get(work->present, name) != NULL || flag_field(work->own, name);
}

/* A group that the target had may be another of the same name, with rights that the source's lacks. */
static bool gives_more(const struct arrival *work, const char *group)
{
    const json_t *there = json_object_get(work->present, group);
    if (flag_field(work->own, group) || json_object_get(work->wanted, group) == NULL)
        return false;
    bool does =
        flag_field(there, "serves_others") ||
        (flag_field(there, "is_super") && !flag_field(json_object_get(work->wanted, group), "is_super"));
    const char *above;
    const char *attribute;
    json_t *unused;
    json_object_foreach (json_object_get(there, "attributes"), attribute, unused)
        does |= !flag_field(part(work->wanted, group, "attributes"), attribute);
    json_object_foreach (json_object_get(there, "groups"), above, unused)
        does |=
            json_object_get(part(work->wanted, group, "groups"), above) == NULL || gives_more(work, above);
    return does;
}

static bool join(struct arrival *work, const char *name, const char *group, const json_t *options,
                 struct error *err)
{
    bool has_options = work->target->version >= 160000;
    bool is_admin = flag_field(options, "admin"), inherits = flag_field(options, "inherits"),
         sets = flag_field(options, "sets");
    const char *grant = arena_format(&work->arena, "GRANT %s TO %s", quoted(work, group), quoted(work, name));
    const char *sql =
        has_options
            ? arena_format(&work->arena, "%s WITH ADMIN %s, INHERIT %s, SET %s;", grant,
                           is_admin ? "true" : "false", inherits ? "true" : "false", sets ? "true" : "false")
            : arena_format(&work->arena, "%s%s;", grant, is_admin ? " WITH ADMIN OPTION" : "");
    bool is_wider =
        !has_options && (!sets || (!inherits && flag_field(json_object_get(work->wanted, name), "inherits")));
    if ((flag_field(work->own, name) || flag_field(work->own, group)) && !is_wider &&
        !gives_more(work, group))
        return try_statement(work, name, err, "%s", sql);
    error_set(err, ERROR_BLOCKING, "it is no member of %s, which might give it more rights there",
              quoted(work, group));
    if (!text_equal(name, PQuser(work->target->conn)))
        leave_to_person(work, name, sql, err);
    return true;
}

static bool is_own_matter(const struct arrival *work, const char *name, const char *group)
{
    return flag_field(work->own, name) || flag_field(work->own, group);
}

/* Unless `takes_all`, only where Runnel has created one of the two. */
static bool join_groups(struct arrival *work, bool takes_all, struct error *err)
{
    const char *name, *group;
    json_t *role, *options;
    json_object_foreach (work->wanted, name, role)
        json_object_foreach (json_object_get(role, "groups"), group, options)
            if (exists(work, name) && exists(work, group) &&
                (takes_all || (is_own_matter(work, name, group) && !is_runnels(work, name))) &&
                json_object_get(part(work->present, name, "groups"), group) == NULL &&
                !join(work, name, group, options, err))
                return false;
    return true;
}

/* `names` is a JSON object, or NULL for all roles. */
static bool begin(struct arrival *work, const json_t *names, struct error *err)
{
    bool is_fenced;
    if (!pg_query_bool(work->target, SQL_IS_FENCED, NO_PARAMS, &is_fenced, err))
        return false;
    char *text = json_dumps(names, JSON_COMPACT);
    work->wanted = pg_query_json(work->source, names != NULL ? wanted_query : all_query,
                                 PARAMS(text, is_fenced ? "t" : "f"), err);
    work->present = work->wanted != NULL
                        ? pg_query_json(work->target, all_query, PARAMS(NULL, is_fenced ? "t" : "f"), err)
                        : NULL;
    free(text);
    return work->present != NULL;
}

static bool end(struct arrival *work, bool ok)
{
    struct error warning;
    if (work->without_password.size > 0) {
        error_set(&warning, ERROR_BLOCKING, "the passwords of these roles cannot be carried over: %s",
                  buffer_text(&work->without_password));
        error_hint(
            &warning,
            "Unless you have, give each its password on the target once it is there: ALTER ROLE ... PASSWORD.");
        findings_add_warning(work->findings, "target", &warning, NULL);
    }
    json_decref(work->wanted);
    json_decref(work->present);
    json_decref(work->own);
    buffer_free(&work->without_password);
    arena_free(&work->arena);
    return ok;
}

bool roles_bring(struct pg *source, struct pg *target, const char *subscription, const json_t *needed,
                 struct findings *findings, struct error *err)
{
    struct arrival work = {source, target, subscription, findings, .own = json_object()};
    bool ok = begin(&work, needed, err);
    const char *name;
    json_t *role;
    json_object_foreach (work.wanted, name, role)
        ok = ok && (exists(&work, name) || create(&work, name, needed, err));
    char *names = json_dumps(needed, JSON_COMPACT);
    ok = ok && join_groups(&work, true, err) &&
         inspect_by_query(target, owners_query, PARAMS(names), findings, err);
    free(names);
    return end(&work, ok);
}

static bool leave_groups(struct arrival *work, const char *name, struct error *err)
{
    const char *group;
    json_t *options;
    json_t *groups = json_object_get(json_object_get(work->present, name), "groups");
    void *next;
    json_object_foreach_safe (groups, next, group, options) {
        bool is_targets_own = json_object_get(work->wanted, group) == NULL
                                  ? !flag_field(work->own, group)
                                  : flag_field(json_object_get(work->present, group), "is_services");
        if (is_targets_own || !is_own_matter(work, name, group) ||
            json_equal(options, json_object_get(part(work->wanted, name, "groups"), group)))
            continue;
        if (!try_statement(work, name, err, "REVOKE %s FROM %s;", quoted(work, group), quoted(work, name)))
            return false;
        json_object_del(groups, group);
    }
    return true;
}

static void report_difference(struct arrival *work, const char *name, const char *what, const char *sql)
{
    struct error difference;
    error_set(&difference, ERROR_BLOCKING, "%s", what);
    leave_to_person(work, name, sql, &difference);
}

/* Of a role that Runnel does not alter: what lets somebody in whom the source would keep out. */
static bool compare(struct arrival *work, const char *name, struct error *err)
{
    const json_t *role = json_object_get(work->wanted, name), *there = json_object_get(work->present, name);
    const char *who = quoted(work, name);
    const char *group;
    json_t *unused;
    json_object_foreach (json_object_get(there, "groups"), group, unused)
        if (json_object_get(work->wanted, group) != NULL &&
            json_object_get(json_object_get(role, "groups"), group) == NULL)
            report_difference(
                work, name,
                arena_format(&work->arena, "it is a member of %s only there", quoted(work, group)),
                arena_format(&work->arena, "REVOKE %s FROM %s;", quoted(work, group), who));
    if (!flag_field(there, "can_log_in"))
        return true;
    if (!flag_field(role, "can_log_in"))
        report_difference(work, name, "it can log in only there",
                          arena_format(&work->arena, "ALTER ROLE %s NOLOGIN;", who));
    char *hash, *hash_there = NULL;
    bool ok =
        read_password(work->source, name, &hash, err) && read_password(work->target, name, &hash_there, err);
    if (hash != NULL && hash_there != NULL && !text_equal(hash, hash_there))
        report_difference(work, name, "it may have another password",
                          arena_format(&work->arena, "ALTER ROLE %s PASSWORD ...;", who));
    free(hash_there);
    free(hash);
    return ok;
}

static bool compare_others(struct arrival *work, const json_t *left_out, struct error *err)
{
    json_t *needed = roles_of_objects(work->source, left_out, err);
    char *names = json_dumps(needed, JSON_COMPACT);
    json_t *related =
        needed != NULL ? pg_query_json(work->source, wanted_query, PARAMS(names, "f"), err) : NULL;
    json_t *readers = related != NULL ? pg_query_json(work->source, readers_query, NO_PARAMS, err) : NULL;
    bool ok = readers != NULL;
    const char *name;
    json_t *role;
    /* A role that has left its groups is related no more. */
    json_object_foreach (work->present, name, role) {
        bool is_related = json_object_get(related, name) != NULL;
        const char *group;
        json_t *unused;
        json_object_foreach (json_object_get(role, "groups"), group, unused)
            is_related |= json_object_get(related, group) != NULL;
        if (is_related && json_object_get(work->wanted, name) != NULL && !flag_field(work->own, name) &&
            !is_runnels(work, name) && !flag_field(role, "is_super") && !flag_field(role, "is_services"))
            ok = ok && compare(work, name, err);
    }
    for (size_t i = 0; i < json_array_size(readers); i++)
        if (!exists(work, name = json_string_value(json_array_get(readers, i))))
            report_difference(work, name, "it is missing, and on the source may read or write all data",
                              arena_format(&work->arena, "CREATE ROLE %s LOGIN ...;", quoted(work, name)));
    json_decref(readers);
    json_decref(related);
    free(names);
    json_decref(needed);
    return ok;
}

bool roles_renew(struct pg *source, struct pg *target, const char *subscription, const json_t *left_out,
                 json_t *after_lift, struct findings *findings, struct error *err)
{
    struct arrival work = {
        source,
        target,
        subscription,
        findings,
        .after_lift = after_lift,
        .own = pg_query_json(target,
                             "SELECT json_object_agg(rolname, true) FROM runnel.objects JOIN pg_roles"
                             " ON key = '" ROLE_KEY "' || rolname WHERE subscription = $1",
                             PARAMS(subscription), err)};
    bool ok = work.own != NULL && begin(&work, NULL, err);
    const char *name;
    json_t *unused;
    json_object_foreach (work.present, name, unused) {
        bool is_own = flag_field(work.own, name);
        ok = ok && (!is_own || make_alike(&work, name, err)) &&
             (!(is_own || (json_object_get(work.wanted, name) != NULL && !is_runnels(&work, name))) ||
              leave_groups(&work, name, err));
    }
    return end(&work, ok && join_groups(&work, false, err) && compare_others(&work, left_out, err));
}

json_t *roles_records(json_t *records)
{
    json_t *of_roles = json_object();
    const char *key;
    json_t *record;
    json_object_foreach (records, key, record)
        if (text_starts_with(key, ROLE_KEY))
            json_object_set(of_roles, key, record);
    return of_roles;
}
