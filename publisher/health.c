#include "publisher/health.h"

#include "core/base/log.h"
#include "core/pg/query.h"
#include "publisher/capture/retention.h"
#include "publisher/history/history.h"
#include "publisher/snapshot/recent_commits.h"

#include <stdlib.h>
#include <strings.h>

static const char health_query[] =
    "SELECT current_setting('synchronous_standby_names'), end_lsn - s.restart_lsn, end_lsn - s.confirmed_flush_lsn,"
    " pg_current_snapshot(), s.confirmed_flush_lsn - '0/0', pg_is_in_recovery(),"
    " CASE WHEN pg_is_in_recovery() THEN pg_is_wal_replay_paused() END"
    " FROM (SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END end_lsn) one"
    " LEFT JOIN pg_replication_slots s ON s.slot_name = $1";

/* Else a new slot on the standby waits for the background writer, which does that every 15 s. */
static const char log_open_transactions[] =
    "SELECT pg_log_standby_snapshot() WHERE has_function_privilege('pg_log_standby_snapshot()', 'EXECUTE')";

static const char writers_query[] =
    "SELECT string_agg(CASE WHEN b = 0 THEN 'a prepared transaction' ELSE concat('pid ', b, ' (user ', a.usename,"
    " ', application \"', a.application_name, '\", since ', date_trunc('second', a.xact_start), ')') END, ', ')"
    " FROM unnest(pg_blocking_pids($1::int)) b LEFT JOIN pg_stat_activity a ON a.pid = b";

bool health_check_standby_names(const char *names, struct error *err)
{
    static const char separators[] = " \t\n,()\"";
    for (const char *at = names + strspn(names, separators); *at != '\0'; at += strspn(at, separators)) {
        size_t length = strcspn(at, separators);
        if ((length == 1 && *at == '*') ||
            (length == strlen(PG_APPLICATION_NAME) && strncasecmp(at, PG_APPLICATION_NAME, length) == 0)) {
            error_set(err, ERROR_RETRY,
                      "the source's synchronous_standby_names would make Runnel a synchronous standby");
            error_detail(err, "It is '%s'. The application's commits would wait for this agent.", names);
            error_hint(
                err, "List the real standbys by name in synchronous_standby_names, then reload the server.");
            return false;
        }
        at += length;
    }
    return true;
}

static bool name_open_writers(struct publisher *publisher, struct pg *pg, struct error *err)
{
    int backend = publisher->waiting_backend;
    char text[sizeof publisher->waiting_for] = "";
    if (backend != 0) {
        char *writers = pg_query_text(pg, writers_query, PARAMS(pg_number(backend).text), err);
        if (writers == NULL)
            return false;
        if (writers[0] != '\0')
            text_format(text, sizeof text, "open transactions on the source to end: %s", writers);
        free(writers);
    }
    pthread_mutex_lock(&publisher->lock);
    if (text[0] != '\0' && !text_equal(text, publisher->waiting_for))
        log_info("waiting for %s", text);
    text_copy(publisher->waiting_for, sizeof publisher->waiting_for, text);
    pthread_mutex_unlock(&publisher->lock);
    return true;
}

static bool check_standby(struct publisher *publisher, struct pg *primary, const PGresult *health,
                          struct error *err)
{
    uint64_t confirmed_lsn = (uint64_t)pg_integer(health, 0, 4);
    uint64_t leaves_at_lsn = publisher->leaves_primary_at_lsn;
    bool reads_standby = publisher->reads_standby;
    if (leaves_at_lsn != 0 && confirmed_lsn >= leaves_at_lsn) {
        error_set(err, ERROR_RETRY, "the slot on the standby is ready to take over");
        return false;
    }
    bool is_waiting = publisher->waits_on_standby || (reads_standby && publisher->waiting_backend != 0);
    return (!is_waiting || pg_exec(primary, err, "%s", log_open_transactions)) &&
           (!reads_standby || history_tell_confirmed(primary, confirmed_lsn, err));
}

bool health_check(struct publisher *publisher, struct pg *primary, struct pg *standby, const char *slot,
                  struct error *err)
{
    bool reads_standby = publisher->reads_standby;
    PGresult *result = pg_query(reads_standby ? standby : primary, health_query, PARAMS(slot), err);
    if (result == NULL)
        return false;
    publisher->retained_wal_bytes = (uint64_t)GREATER(pg_integer(result, 0, 1), 0);
    publisher->unconfirmed_wal_bytes = (uint64_t)GREATER(pg_integer(result, 0, 2), 0);
    publisher->wal_is_measured = true;
    if (pg_bool(result, 0, 6) && !publisher->is_replay_paused)
        log_warning("waiting for " HEALTH_PAUSED_REPLAY);
    publisher->is_replay_paused = pg_bool(result, 0, 6);
    recent_commits_forget(publisher->recent_commits, visibility_parse(PQgetvalue(result, 0, 3)));
    /* WAL is confirmed only at a commit, and the next heartbeat may be far off. */
    if (retention_source_is_overfull(publisher) || publisher->leaves_primary_at_lsn != 0)
        bell_ring(&publisher->heartbeat_wanted);
    error_set(err, ERROR_RETRY, "the standby was promoted");
    bool ok = (reads_standby ? pg_bool(result, 0, 5)
                             : (standby != NULL && publisher->gear == NULL) ||
                                   health_check_standby_names(PQgetvalue(result, 0, 0), err)) &&
              (standby == NULL || check_standby(publisher, primary, result, err));
    PQclear(result);
    return ok && (reads_standby || name_open_writers(publisher, primary, err));
}
