#include "publisher/snapshot/idle_writers.h"

#include <stdlib.h>

#define ATTEMPTS 20
#define PAUSE_MS 3

/* Null if nothing is being written. A writer that is older than the remembered catalog may have written to a
 * table before it was published. The state of another role's session may be hidden. */
static const char are_harmless_query[] =
    "SELECT bool_and(coalesce(is_harmless, false)) FROM ("
    " SELECT datname <> current_database() OR state = 'idle in transaction' AND age(backend_xid) < (SELECT age(d.xmin)"
    "   FROM pg_publication p JOIN pg_description d ON d.objoid = p.oid AND d.classoid = p.tableoid WHERE p.pubname = $1)"
    "  FROM pg_stat_activity WHERE backend_xid IS NOT NULL"
    " UNION ALL SELECT database <> current_database() FROM pg_prepared_xacts) writers(is_harmless)";

static bool try_once(struct pg *holder, struct pg *observer, const char *publication, uint64_t *lsn,
                     struct error *err)
{
    PGresult *first = pg_command(
        holder, err,
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT pg_current_snapshot(), pg_current_wal_insert_lsn() - '0/0'");
    bool is_exact = false;
    bool ok = first != NULL &&
              pg_query_bool(observer, are_harmless_query, PARAMS(publication), &is_exact, err) &&
              (!is_exact || pg_query_bool(observer, "SELECT pg_current_snapshot()::text = $1",
                                          PARAMS(PQgetvalue(first, 0, 0)), &is_exact, err));
    *lsn = ok && is_exact ? (uint64_t)pg_integer(first, 0, 1) : 0;
    PQclear(first);
    return ok && (is_exact || pg_exec(holder, err, "ROLLBACK"));
}

bool idle_writers_take_snapshot(struct pg *holder, const char *publication, uint64_t *lsn, struct error *err)
{
    struct pg *observer = NULL;
    bool ok = true;
    *lsn = 0;
    for (int attempt = 0; ok && *lsn == 0 && attempt < ATTEMPTS; attempt++) {
        char *answer = pg_query_text(holder, are_harmless_query, PARAMS(publication), err);
        bool has_writers = answer != NULL && answer[0] != '\0';
        bool is_promising = has_writers && answer[0] == 't';
        ok = answer != NULL;
        free(answer);
        if (!has_writers)
            break;
        if (is_promising)
            ok = (observer != NULL || (observer = pg_open_beside(holder, PG_SQL, err)) != NULL) &&
                 try_once(holder, observer, publication, lsn, err);
        if (*lsn == 0)
            stop_sleep(holder->stop, PAUSE_MS);
    }
    pg_close(observer);
    return ok;
}
