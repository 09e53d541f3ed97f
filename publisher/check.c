#include "publisher/check.h"

#include "core/base/log.h"
#include "core/pg/inspect.h"
#include "core/pg/service.h"
#include "publisher/catalog/describe.h"
#include "publisher/catalog/publications.h"
#include "publisher/continuity.h"
#include "publisher/filter/plan.h"
#include "publisher/health.h"
#include "publisher/publisher.h"
#include "publisher/servers.h"

#include <stdlib.h>

#define SIDE "source"

static const char server_query[] =
    "SELECT json_build_object('wal_level', current_setting('wal_level'), 'service', " SQL_SERVICE ","
    " 'standby_names', CASE WHEN NOT pg_is_in_recovery() THEN current_setting('synchronous_standby_names') END, 'role', quote_ident(current_user),"
    " 'database', quote_ident(current_database()), 'may_create', has_database_privilege(current_database(), 'CREATE'),"
    " 'may_replicate', (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user)"
    "   OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')),"
    " 'denied_function', (SELECT min(oid::regprocedure::text) FROM pg_proc WHERE proname = 'pg_logical_emit_message'"
    "   AND proargtypes[2] = 'bytea'::regtype AND NOT has_function_privilege(oid, 'EXECUTE')),"
    " 'slots', current_setting('max_replication_slots')::int, 'used_slots', (SELECT count(*) FROM pg_replication_slots))";

/* For each relation of $1 that fails a test: its name, which test, the fix, and whether that lifts row-level
 * security, as an owner's rights do too. $2 are yet to be published. */
static const char tables_query[] =
    "SELECT n.nspname, c.relname, t.test, t.fix, CASE t.test WHEN 0 THEN EXISTS (SELECT FROM pg_class o"
    "  WHERE o.relowner = c.relowner AND o.relrowsecurity AND row_security_active(o.oid)) ELSE t.test = 3 END"
    " FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,"
    " quote_ident(current_user) me, LATERAL (VALUES"
    "  (0, NOT pg_has_role(c.relowner, 'USAGE') AND c.oid = ANY ($2::oid[]), CASE WHEN (SELECT rolsuper FROM pg_roles WHERE oid = c.relowner)"
    "    THEN format('ALTER TABLE %s OWNER TO %s;', c.oid::regclass, me)"
    "    ELSE format('GRANT %s TO %s;', c.relowner::regrole, me) END),"
    "  (1, NOT has_schema_privilege(n.oid, 'USAGE'), format('GRANT USAGE ON SCHEMA %I TO %s;', n.nspname, me)),"
    "  (2, c.relkind = 'r' AND NOT has_table_privilege(c.oid, 'SELECT'),"
    "    format('GRANT SELECT ON %s TO %s;', c.oid::regclass, me)),"
    "  (3, c.relkind = 'r' AND row_security_active(c.oid), format('ALTER ROLE %s BYPASSRLS;', me))"
    " ) t(test, fails, fix) WHERE c.oid = ANY ($1::oid[]) AND t.fails ORDER BY 1, 2, 3";

static const char locks_query[] =
    "SELECT min(concat(relation::regclass, ', which ', coalesce('pid ' || pid, 'a prepared transaction'), ' has locked'))"
    " FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND relation IS NOT NULL"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

static const char *const table_problems[] = {
    "does not own it, and only an owner may publish a table",
    "may not use its schema",
    "may not read it",
    "is subject to its row-level security, which would hide rows from the copy",
};

/* What a running publication waits out is refused at a first start, while someone is looking. */
static void find_capture_problems(const json_t *server, const char *side, bool is_running,
                                  struct findings *findings)
{
    struct arena arena = {0};
    struct error err;
    const char *role = text_field(server, "role");
    const char *service = text_field(server, "service");
    if (!text_equal(text_field(server, "wal_level"), "logical")) {
        error_set(&err, ERROR_BLOCKING, "cannot capture changes: the %s's wal_level is \"%s\"", side,
                  text_field(server, "wal_level"));
        service_add_parameter_problem(service, "wal_level", "logical", side, &err, findings);
    }
    if (!flag_field(server, "may_replicate")) {
        error_set(&err, ERROR_BLOCKING, "the role %s lacks the REPLICATION attribute on the %s", role, side);
        findings_add_problem(findings, side, &err, service_replication_grant(service, role, &arena));
    }
    if (text_field(server, "denied_function")[0] != '\0') {
        error_set(&err, ERROR_BLOCKING,
                  "the role %s may not call pg_logical_emit_message, which heartbeats need", role);
        findings_add_problem(findings, side, &err,
                             arena_format(&arena, "GRANT EXECUTE ON FUNCTION %s TO %s;",
                                          text_field(server, "denied_function"), role));
    }
    if (!health_check_standby_names(text_field(server, "standby_names"), &err)) {
        err.kind = is_running ? err.kind : ERROR_BLOCKING;
        findings_add_problem(findings, side, &err, NULL);
    }
    arena_free(&arena);
}

bool check_server(struct pg *pg, struct error *err)
{
    json_t *server = pg_query_json(pg, server_query, NO_PARAMS, err);
    if (server == NULL)
        return false;
    struct findings findings = {0};
    find_capture_problems(server, SIDE, true, &findings);
    bool ok = findings_pass(&findings, err);
    findings_free(&findings);
    json_decref(server);
    return ok;
}

bool check_capture(struct pg *pg, struct findings *findings, struct error *err)
{
    json_t *server = pg_query_json(pg, server_query, NO_PARAMS, err);
    if (server != NULL)
        find_capture_problems(server, pg->address.side, false, findings);
    json_decref(server);
    return server != NULL;
}

static void find_setup_problems(const json_t *server, const json_t *catalog, bool slot_exists,
                                struct findings *findings)
{
    struct arena arena = {0};
    struct error err;
    if (text_field(catalog, "publications")[0] == '\0' && !flag_field(server, "may_create")) {
        error_set(&err, ERROR_BLOCKING,
                  "the role %s lacks CREATE on the source's database, which a publication needs",
                  text_field(server, "role"));
        findings_add_problem(findings, SIDE, &err,
                             arena_format(&arena, "GRANT CREATE ON DATABASE %s TO %s;",
                                          text_field(server, "database"), text_field(server, "role")));
    }
    int64_t needed = number_field(server, "used_slots") + 1;
    if (!slot_exists && number_field(server, "slots") < needed) {
        error_set(&err, ERROR_BLOCKING, "the source's max_replication_slots is too low");
        error_detail(
            &err,
            "It is %lld, and %lld are in use. Runnel needs one slot, and catches up faster with one to spare.",
            (long long)number_field(server, "slots"), (long long)number_field(server, "used_slots"));
        service_add_parameter_problem(text_field(server, "service"), "max_replication_slots",
                                      pg_number(needed + 1).text, SIDE, &err, findings);
    }
    arena_free(&arena);
}

static bool check_tables(struct pg *pg, json_t *catalog, struct findings *findings, struct error *err)
{
    struct buffer oids = {0};
    struct buffer unpublished = {0};
    const char *label;
    const char *oid;
    json_t *table;
    json_t *member;
    buffer_add_text(&oids, "{0");
    buffer_add_text(&unpublished, "{0");
    json_object_foreach (json_object_get(catalog, "tables"), label, table) {
        publications_warn_insert_only(table, findings);
        json_object_foreach (json_object_get(table, "members"), oid, member) {
            if (member_is_leaf(member) || number_field(member, "parent") == 0)
                buffer_format(&oids, ",%s", oid);
            if (number_field(member, "inserts_by") == 0 ||
                (!flag_field(table, "only_grows") && member_is_leaf(member) &&
                 flag_field(member, "has_identity") && number_field(member, "updates_by") == 0))
                buffer_format(&unpublished, ",%s", oid);
        }
    }
    buffer_add_byte(&unpublished, '}');
    buffer_add_byte(&oids, '}');
    PGresult *result = pg_query(pg, tables_query, PARAMS(buffer_text(&oids), buffer_text(&unpublished)), err);
    buffer_free(&unpublished);
    buffer_free(&oids);
    if (result == NULL)
        return false;
    for (int row = 0; row < PQntuples(result); row++) {
        struct error problem;
        struct label name = name_label(PQgetvalue(result, row, 0), PQgetvalue(result, row, 1));
        error_set(&problem, ERROR_BLOCKING, "cannot replicate %s: the role %s %s", name.text,
                  PQuser(pg->conn), table_problems[pg_integer(result, row, 2)]);
        error_table(&problem, name.text);
        const char *fix = PQgetvalue(result, row, 3);
        bool lifts_security = pg_bool(result, row, 4);
        if (lifts_security)
            inspect_hint_own_role(pg, fix, &problem);
        findings_add_problem(findings, SIDE, &problem, lifts_security ? NULL : fix);
    }
    PQclear(result);
    return true;
}

/* What the watch remembers is a comment on one of them. */
static bool check_publications(struct pg *pg, const struct source_names *names, struct findings *findings,
                               struct error *err)
{
    char *fix = pg_query_text(
        pg,
        "SELECT string_agg(format('ALTER PUBLICATION %I OWNER TO %I;', pubname, current_user), ' ')"
        " FROM pg_publication WHERE pubname IN ($1, $2) AND NOT pg_has_role(pubowner, 'USAGE')",
        PARAMS(names->inserts, names->updates), err);
    if (fix == NULL)
        return false;
    struct error problem;
    error_set(&problem, ERROR_BLOCKING, "the role %s does not own Runnel's publications on the source",
              PQuser(pg->conn));
    if (fix[0] != '\0')
        findings_add_problem(findings, SIDE, &problem, fix);
    free(fix);
    return true;
}

static void check_replication_connection(struct pg *pg, struct findings *findings)
{
    struct error err;
    uint32_t timeline;
    char *forks = NULL;
    struct pg *replication = pg_open_beside(pg, PG_REPLICATION, &err);
    if (replication == NULL || !continuity_read_timeline(replication, &timeline, &forks, &err))
        findings_add_problem(findings, SIDE, &err, NULL);
    free(forks);
    pg_close(replication);
}

bool check_minor_is_recommended(int version)
{
    static const int first_minor[] = {19, 14, 10, 6}; /* of 14 to 17 */
    int major = version / 10000;
    return major > 17 || (major >= 14 && version % 10000 >= first_minor[major - 14]);
}

static void warn_of_old_minor(const struct pg *pg, struct findings *findings)
{
    if (check_minor_is_recommended(pg->version))
        return;
    bool is_fixed = publications_server_is_fixed(pg->version);
    struct error err;
    error_set(&err, ERROR_BLOCKING,
              "the source runs PostgreSQL %d.%d, which has known faults in logical decoding",
              pg->version / 10000, pg->version % 10000);
    error_detail(
        &err, "%s",
        is_fixed ? "Decoding can take a great deal of memory, or fail, where there is much DDL."
                 : "Runnel avoids them: it catches up more slowly, and locks a table briefly to publish it.");
    error_hint(&err, "Update to 14.19, 15.14, 16.10, 17.6 or later.");
    findings_add_warning(findings, SIDE, &err, NULL);
}

static bool find_names(struct pg *pg, const struct publication_config *config, const char *folder,
                       struct source_names *names, struct error *err)
{
    struct pg_identity source;
    struct binding binding = {0};
    bool ok = pg_identify(pg, &source, err) && binding_load(folder, &binding, err) &&
              binding_check(&binding, config, &source, err) &&
              binding_names(&binding, config, source.database, names, err);
    binding_free(&binding);
    return ok;
}

/* Measuring a table waits for DDL on it, which may take hours. */
static struct schema *describe_patiently(struct pg *pg, const struct publication_config *config,
                                         json_t *catalog, struct error *err)
{
    if (!pg_exec(pg, err, "SET lock_timeout = 1000"))
        return NULL;
    struct schema *schema = describe_tables(pg, config, catalog, err);
    if (schema != NULL || !error_is_sqlstate(err, "55P03"))
        return schema;
    char *locked = pg_query_text(pg, locks_query, NO_PARAMS, err);
    if (locked == NULL)
        return NULL;
    if (locked[0] != '\0')
        log_info("waiting for a table on the source: %s", locked);
    free(locked);
    return pg_exec(pg, err, "SET lock_timeout = 0") ? describe_tables(pg, config, catalog, err) : NULL;
}

static struct schema *describe_at_once(struct pg *pg, const struct publication_config *config,
                                       json_t *catalog, struct error *err)
{
    return pg_exec(pg, err, "BEGIN") ? describe_tables_around_locks(pg, config, catalog, err) : NULL;
}

/* Returns the reader's settings, or NULL. */
static json_t *check_reader(struct pg *reader, struct findings *findings, struct error *err)
{
    json_t *server = pg_query_json(reader, server_query, NO_PARAMS, err);
    if (server == NULL)
        return NULL;
    find_capture_problems(server, SIDE, false, findings);
    if (flag_field(server, "may_replicate") && !text_equal(text_field(server, "wal_level"), "minimal"))
        check_replication_connection(reader, findings);
    warn_of_old_minor(reader, findings);
    if (!reader->is_standby || servers_check_standby(reader, findings, err))
        return server;
    json_decref(server);
    return NULL;
}

static bool survey_source(const struct servers *servers, const struct publication_config *config,
                          const char *folder, bool waits_for_locks, struct findings *findings,
                          struct publisher_survey *survey, struct error *err)
{
    struct pg *pg = servers->primary;
    struct pg *reader;
    struct source_names names;
    struct slot slot;
    json_t *server = check_reader(servers->standby != NULL ? servers->standby : pg, findings, err);
    json_t *catalog = server != NULL && find_names(pg, config, folder, &names, err) &&
                              servers_find_slot(servers, names.slot, &reader, &slot, err)
                          ? catalog_read_after_recall(pg, config, &names, findings, err)
                          : NULL;
    if (catalog != NULL) {
        survey->slot_exists = slot.exists;
        survey->free_slots = number_field(server, "slots") - number_field(server, "used_slots");
        find_setup_problems(server, catalog, slot.exists, findings);
        if (check_publications(pg, &names, findings, err) && check_tables(pg, catalog, findings, err) &&
            plan_check_all(pg, config, catalog, NULL, findings, err))
            survey->schema =
                (waits_for_locks ? describe_patiently : describe_at_once)(pg, config, catalog, err);
    }
    if (survey->schema != NULL)
        survey->history = json_incref(json_object_get(catalog, "history"));
    json_decref(catalog);
    json_decref(server);
    return survey->schema != NULL;
}

static void check(const struct publication_config *config, const char *folder, bool waits_for_locks,
                  const struct stop *stop, struct findings *findings, struct publisher_survey *survey)
{
    struct error err;
    struct pg_address address = publisher_address(config);
    *survey = (struct publisher_survey){0};
    struct servers servers;
    if (!servers_open(&servers, &address, stop, &err) ||
        !survey_source(&servers, config, folder, waits_for_locks, findings, survey, &err))
        findings_add_problem(findings, SIDE, &err, NULL);
    survey->unlogged = json_object();
    for (size_t i = 0; i < findings->count; i++)
        if (text_equal(findings->items[i].error.object, CATALOG_UNLOGGED))
            json_object_set_new(survey->unlogged, findings->items[i].error.table, json_true());
    servers_close(&servers);
}

void publisher_check(const struct publication_config *config, const char *folder, const struct stop *stop,
                     struct findings *findings, struct publisher_survey *survey)
{
    check(config, folder, true, stop, findings, survey);
}

void check_for_feed(const struct publication_config *config, const char *folder, const struct stop *stop,
                    struct findings *findings, struct publisher_survey *survey)
{
    check(config, folder, false, stop, findings, survey);
}

void publisher_survey_free(struct publisher_survey *survey)
{
    schema_free(survey->schema);
    json_decref(survey->history);
    json_decref(survey->unlogged);
    *survey = (struct publisher_survey){0};
}
