#include "core/pg/connection.h"

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/pg/complaints.h"
#include "core/pg/connect.h"
#include "core/pg/give_way.h"
#include "core/pg/password.h"
#include "core/pg/query.h"
#include "core/pg/replica_mode.h"
#include "core/pg/standby.h"
#include "core/pg/url.h"
#include "core/pg/user_path.h"

#include <stdlib.h>

static const char pinned_settings[] =
    "SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0;"
    "SET idle_session_timeout = 0; SET search_path = " OWN_PATH ";"
    "SET DateStyle = 'ISO, YMD'; SET IntervalStyle = postgres; SET TimeZone = 'UTC';"
    "SET extra_float_digits = 3; SET bytea_output = hex; SET lc_monetary = 'C'; SET array_nulls = on;"
    "SET xmloption = content; SET row_security = off; SET standard_conforming_strings = on;"
    "SET quote_all_identifiers = off; SET default_transaction_isolation = 'read committed';"
    "SET default_transaction_read_only = off; SET client_min_messages = warning; SET jit = off;"
    "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;"
    /* Those are the roles behind a cutover's fence. */
    "SELECT set_config('role', 'none', false) WHERE current_user IN ('pg_read_all_data', 'pg_database_owner')"
    " OR pg_catalog.starts_with(current_user, '" PG_READER_PREFIX "');";

struct pg_address pg_source_address(const char *url, struct name_list password_command,
                                    int64_t stall_timeout_ms)
{
    return (struct pg_address){url,
                               "source",
                               stall_timeout_ms,
                               .gives_way = true,
                               .may_lead_to_standby = true,
                               .takes_lone_standby = true,
                               .password_command = password_command};
}

/* Which of a URL's servers is to be reached. */
struct aim {
    const char *attributes;
    struct url_hosts hosts;
};

static struct aim aim_at(const struct pg_place *place)
{
    return (struct aim){place->is_standby ? "any" : "primary", {place->host, place->hostaddr, place->port}};
}

/* NULL only if the stop came first. */
static PGconn *call_libpq(const struct pg_address *address, const char *password, struct aim aim,
                          enum pg_protocol protocol, const struct stop *stop, struct buffer *complaints)
{
    char timeout_s[24];
    text_format(timeout_s, sizeof timeout_s, "%lld",
                (long long)GREATER(2, LESSER(10, address->stall_timeout_ms / 1000)));
    /* What stands before dbname is a default that the URL may override. */
    const char *keywords[] = {"connect_timeout",
                              "dbname",
                              "target_session_attrs",
                              "application_name",
                              "client_encoding",
                              "replication",
                              "host",
                              "hostaddr",
                              "port",
                              "password",
                              NULL};
    const char *values[] = {timeout_s,
                            address->url,
                            aim.attributes,
                            PG_APPLICATION_NAME,
                            "UTF8",
                            protocol == PG_REPLICATION ? "database" : "false",
                            aim.hosts.host,
                            aim.hosts.hostaddr,
                            aim.hosts.port,
                            password,
                            NULL};
    return connect_unless_stopped(keywords, values, address->side, stop, complaints);
}

/* libpq gives up at a host that accepts and then hangs up, as a proxy does whose server is down. So this goes
 * on to the others. `complaints` gets what libpq said of each. */
static PGconn *try_hosts(const struct pg_address *address, const char *password, struct aim aim,
                         enum pg_protocol protocol, const struct stop *stop, struct buffer *complaints)
{
    struct arena arena = {0};
    PGconn *conn;
    while ((conn = call_libpq(address, password, aim, protocol, stop, complaints)) != NULL) {
        if (PQstatus(conn) == CONNECTION_OK || PQconnectionUsedPassword(conn) ||
            !url_hosts_after(conn, &arena, &aim.hosts))
            break;
        PQfinish(conn);
    }
    arena_free(&arena);
    return conn;
}

static struct pg *connect_to(const struct pg_address *address, struct aim aim, enum pg_protocol protocol,
                             const struct stop *stop, struct error *err)
{
    struct buffer complaints = {0};
    char *password;
    if (!stop_check(stop, err) || !password_fetch(address, stop, &password, err))
        return NULL;
    PGconn *conn = try_hosts(address, password, aim, protocol, stop, &complaints);
    bool ok = stop_check(stop, err);
    if (ok && (PQstatus(conn) != CONNECTION_OK || PQsetnonblocking(conn, 1) != 0)) {
        complaints_explain(address, protocol, buffer_text(&complaints), err);
        ok = false;
    }
    free(password);
    buffer_free(&complaints);
    if (!ok) {
        PQfinish(conn);
        return NULL;
    }
    struct pg *pg = memory_new(sizeof *pg);
    *pg = (struct pg){.conn = conn,
                      .address = *address,
                      .stop = stop,
                      .version = PQserverVersion(conn),
                      .pid = PQbackendPID(conn),
                      .is_standby = text_same(PQparameterStatus(conn, "in_hot_standby"), "on"),
                      .heard_ms = clock_steady_ms()};
    return pg;
}

static bool check_version(const struct pg *pg, struct error *err)
{
    if (pg->version >= PG_OLDEST_VERSION)
        return true;
    error_set(err, ERROR_BLOCKING, "the %s runs PostgreSQL %d, and Runnel needs 14 or later",
              pg->address.side, pg->version / 10000);
    error_hint(err, "Upgrade the server.");
    return false;
}

/* A pooler makes up the process id of the handshake, because it has no server connection yet. So may a proxy
 * that opens one for each client. But only that one starts the backend with the client's own parameters. */
static bool check_direct(struct pg *pg, struct error *err)
{
    PGresult *result = pg_command(
        pg, err,
        "SELECT pg_catalog.pg_backend_pid(), CASE WHEN pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.=) %d THEN true ELSE"
        " (SELECT source OPERATOR(pg_catalog.=) 'client' AND reset_val OPERATOR(pg_catalog.=) '" PG_APPLICATION_NAME
        "' FROM pg_catalog.pg_settings"
        " WHERE name OPERATOR(pg_catalog.=) 'application_name') END",
        pg->pid);
    if (result == NULL)
        return false;
    pg->pid = (int)pg_integer(result, 0, 0);
    bool direct = pg_bool(result, 0, 1);
    PQclear(result);
    if (!direct) {
        error_set(err, ERROR_BLOCKING, "the %s is behind a connection pooler", pg->address.side);
        error_detail(err, "Runnel needs settings and locks that last as long as its connection.");
        error_hint(err, "Give the URL of a direct connection to the PostgreSQL server.");
    }
    return direct;
}

static bool pin_settings(struct pg *pg, struct error *err)
{
    /* A database without an encoding holds any bytes, and would refuse to send those that are not UTF-8. */
    bool has_encoding = !text_same(PQparameterStatus(pg->conn, "server_encoding"), "SQL_ASCII");
    /* The last one lets the server notice a closed connection in mid-statement. Not every system can. */
    return pg_exec(pg, err, "SET client_encoding = %s; %s%s", has_encoding ? "UTF8" : "SQL_ASCII",
                   pg->version >= 170000 ? "SET transaction_timeout = 0;" : "", pinned_settings) &&
           (pg_exec(pg, err, "SET client_connection_check_interval = 1000") ||
            error_is_sqlstate(err, "22023"));
}

/* A walsender keeps no lock on a relation, and so has no way to give. */
static struct pg *set_up(struct pg *pg, enum pg_protocol protocol, struct error *err)
{
    bool is_replica;
    if (pg == NULL ||
        (check_version(pg, err) && check_direct(pg, err) && pin_settings(pg, err) &&
         (protocol == PG_REPLICATION ||
          ((!pg->address.is_quiet || replica_mode_enter(pg, &is_replica, err)) && give_way_join(pg, err)))))
        return pg;
    pg_close(pg);
    return NULL;
}

struct pg *pg_open(const struct pg_address *address, enum pg_protocol protocol, const struct stop *stop,
                   struct error *err)
{
    return address->may_lead_to_standby ? standby_find_primary(address, protocol, stop, err)
                                        : pg_open_one_of(address, "primary", protocol, stop, err);
}

struct pg *pg_open_one_of(const struct pg_address *address, const char *attributes, enum pg_protocol protocol,
                          const struct stop *stop, struct error *err)
{
    return set_up(connect_to(address, (struct aim){.attributes = attributes}, protocol, stop, err), protocol,
                  err);
}

struct pg *pg_open_at(const struct pg_address *address, const struct pg_place *place,
                      enum pg_protocol protocol, const struct stop *stop, struct error *err)
{
    return set_up(connect_to(address, aim_at(place), protocol, stop, err), protocol, err);
}

struct pg_place pg_place_of(const struct pg *pg)
{
    struct pg_place place = {.is_standby = pg->is_standby};
    text_copy(place.host, sizeof place.host, PQhost(pg->conn));
    text_copy(place.hostaddr, sizeof place.hostaddr, PQhostaddr(pg->conn));
    text_copy(place.port, sizeof place.port, PQport(pg->conn));
    return place;
}

struct pg *pg_open_beside(const struct pg *first, enum pg_protocol protocol, struct error *err)
{
    struct pg_place place = pg_place_of(first);
    return pg_open_at(&first->address, &place, protocol, first->stop, err);
}

void pg_close(struct pg *pg)
{
    if (pg == NULL)
        return;
    PQfinish(pg->conn);
    give_way_leave(pg);
    free(pg);
}

static enum error_kind kind_of(const PGresult *result, const char *sqlstate)
{
    static const char *const passing[] = {"08", "25006", "40", "53", "55006", "55P03", "57", "58"};
    const char *severity = PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);
    if (severity == NULL || !text_equal(severity, "ERROR"))
        return ERROR_RETRY;
    /* A catalog function has met an object that was just dropped. Internal errors are not translated. */
    if (text_equal(sqlstate, "XX000") &&
        text_starts_with(PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY), "cache lookup failed"))
        return ERROR_RETRY;
    for (size_t i = 0; i < COUNT_OF(passing); i++)
        if (text_starts_with(sqlstate, passing[i]))
            return ERROR_RETRY;
    return ERROR_BLOCKING;
}

static void copy_field(char *text, size_t size, const PGresult *result, int field)
{
    if (PQresultErrorField(result, field) != NULL)
        text_copy(text, size, PQresultErrorField(result, field));
}

static void name_object(const PGresult *result, struct error *err)
{
    copy_field(err->object, sizeof err->object, result, PG_DIAG_COLUMN_NAME);
    copy_field(err->object, sizeof err->object, result, PG_DIAG_CONSTRAINT_NAME);
    copy_field(err->schema, sizeof err->schema, result, PG_DIAG_SCHEMA_NAME);
    copy_field(err->type, sizeof err->type, result, PG_DIAG_DATATYPE_NAME);
    err->is_of_lookup =
        PQresultErrorField(result, PG_DIAG_INTERNAL_QUERY) != NULL && error_is_sqlstate(err, "42");
}

void pg_error(const struct pg *pg, const PGresult *result, struct error *err)
{
    const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    if ((sqlstate == NULL || text_starts_with(sqlstate, "57")) && give_way_was_interrupted(pg)) {
        error_set(err, ERROR_RETRY, "gave way to a statement on the %s that needed a lock", pg->address.side);
        text_copy(err->sqlstate, sizeof err->sqlstate, "55P03");
        return;
    }
    if (sqlstate == NULL) {
        error_set(err, ERROR_RETRY, "lost the connection to the %s: %s", pg->address.side,
                  PQerrorMessage(pg->conn));
        complaints_flatten(err->message);
        return;
    }
    const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
    const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);
    error_set(err, kind_of(result, sqlstate), "the %s says: %s", pg->address.side,
              PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY));
    text_copy(err->sqlstate, sizeof err->sqlstate, sqlstate);
    error_detail(err, "%s", detail != NULL ? detail : "");
    error_hint(err, "%s", hint != NULL ? hint : "");
    name_object(result, err);
    if (text_equal(sqlstate, "53100"))
        error_hint(err, "Free some space on the %s's disk. Runnel goes on by itself.", pg->address.side);
}

/* Silence proves nothing, for an index may take hours to build. So a second connection asks: if the backend
 * is gone, or is waiting for us while we wait for it, the link between us is dead. */
static bool server_is_at_work(struct pg *pg)
{
    struct error err;
    char *password;
    /* Without one there is nobody to ask, which says nothing of the server. */
    if (!password_fetch(&pg->address, pg->stop, &password, &err))
        return err.kind != ERROR_STOPPED;
    free(password);
    struct pg_place place = pg_place_of(pg);
    struct pg *probe = connect_to(&pg->address, aim_at(&place), PG_SQL, pg->stop, &err);
    if (probe == NULL)
        return error_is_sqlstate(&err, TOO_MANY_CONNECTIONS);
    probe->is_probe = true;
    PGresult *result = pg_command(probe, &err,
                                  "SELECT FROM pg_catalog.pg_stat_activity WHERE pid = %d"
                                  " AND wait_event_type IS DISTINCT FROM 'Client'",
                                  pg->pid);
    bool answered = result != NULL;
    /* Its answer may have been on the way while we asked. */
    short events = PQflush(pg->conn) == 1 ? POLLIN | POLLOUT : POLLIN;
    bool at_work = (answered && PQntuples(result) > 0) ||
                   stop_poll(pg->stop, PQsocket(pg->conn), events, 1000) != WAIT_TIMEOUT;
    PQclear(result);
    /* End the orphan, so that it gives up its slot and its locks. */
    if (answered && !at_work)
        PQclear(pg_command(probe, &err,
                           "SELECT pg_catalog.pg_terminate_backend(pid) FROM pg_catalog.pg_stat_activity"
                           " WHERE pid = %d AND application_name = '" PG_APPLICATION_NAME "'",
                           pg->pid));
    pg_close(probe);
    return at_work;
}

static bool check_silence(struct pg *pg, struct error *err)
{
    if (clock_steady_ms() - pg->heard_ms < pg->address.stall_timeout_ms)
        return true;
    if (!pg->is_probe && server_is_at_work(pg)) {
        pg->heard_ms = clock_steady_ms();
        return true;
    }
    if (stop_check(pg->stop, err)) {
        error_set(err, ERROR_RETRY, "the %s has not answered for %g s", pg->address.side,
                  (double)pg->address.stall_timeout_ms / 1000);
        error_hint(err, "The server or the link to it has stalled. Runnel connects again by itself.");
    }
    return false;
}

bool pg_is_alive(struct pg *pg, struct error *err)
{
    if (PQconsumeInput(pg->conn) == 1)
        return true;
    pg_error(pg, NULL, err);
    return false;
}

bool pg_is_idle(const struct pg *pg)
{
    return PQtransactionStatus(pg->conn) == PQTRANS_IDLE && PQpipelineStatus(pg->conn) == PQ_PIPELINE_OFF &&
           stop_poll(NULL, PQsocket(pg->conn), POLLIN, 0) == WAIT_TIMEOUT;
}

bool pg_wait(struct pg *pg, int64_t timeout_ms, struct error *err)
{
    int pending = PQflush(pg->conn);
    if (pending < 0 || PQsocket(pg->conn) < 0) {
        pg_error(pg, NULL, err);
        return false;
    }
    /* An older libpq can hold bytes that TLS has decrypted while its socket is quiet, so it reads either way.
     */
    if (stop_poll(pg->stop, PQsocket(pg->conn), pending == 1 ? POLLIN | POLLOUT : POLLIN, timeout_ms) !=
        WAIT_READY)
        return stop_check(pg->stop, err) && check_silence(pg, err) && pg_is_alive(pg, err);
    pg->heard_ms = clock_steady_ms();
    return pg_is_alive(pg, err);
}

bool pg_flush(struct pg *pg, struct error *err)
{
    pg->heard_ms = clock_steady_ms();
    while (PQflush(pg->conn) != 0)
        if (!pg_wait(pg, PG_WAIT_STEP_MS, err))
            return false;
    return true;
}
