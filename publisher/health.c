#include "publisher/health.h"

#include "core/base/log.h"
#include "core/pg/query.h"
#include "publisher/capture/retention.h"
#include "publisher/snapshot/recent_commits.h"

#include <stdlib.h>
#include <strings.h>

static const char health_query[] =
    "SELECT current_setting('synchronous_standby_names'), pg_current_wal_lsn() - s.restart_lsn,"
    " pg_current_wal_lsn() - s.confirmed_flush_lsn, pg_current_snapshot()"
    " FROM (SELECT) one LEFT JOIN pg_replication_slots s ON s.slot_name = $1";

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

bool health_check(struct publisher *publisher, struct pg *pg, const char *slot, struct error *err)
{
    PGresult *result = pg_query(pg, health_query, PARAMS(slot), err);
    if (result == NULL)
        return false;
    publisher->retained_wal_bytes = (uint64_t)GREATER(pg_integer(result, 0, 1), 0);
    publisher->unconfirmed_wal_bytes = (uint64_t)GREATER(pg_integer(result, 0, 2), 0);
    publisher->wal_is_measured = true;
    recent_commits_forget(publisher->recent_commits, visibility_parse(PQgetvalue(result, 0, 3)));
    /* WAL is confirmed only at a commit, and the next heartbeat may be far off. */
    if (retention_source_is_overfull(publisher))
        bell_ring(&publisher->heartbeat_wanted);
    bool ok = health_check_standby_names(PQgetvalue(result, 0, 0), err);
    PQclear(result);
    return ok && name_open_writers(publisher, pg, err);
}
