#include "publisher/capture/spill.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/memory.h"
#include "core/base/thread.h"
#include "core/pg/query.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>

#define LIMIT_BYTES (512 * MIB)
#define SHORTEST_INTERVAL_MS 50
/* Measuring takes long where there are very many files, and gets no more than a fifth of the time. */
#define REST_FACTOR 4
#define LONGEST_MEASURE_MS 1000

/* Whether the session has a limit of at most $1 bytes, which it sets if it may. 14 has no privileges on
 * settings, so `may_set` is given as SQL. */
#define LIMIT_QUERY(may_set)                                                                                 \
    "SELECT CASE WHEN pg_size_bytes(current_setting('temp_file_limit')) BETWEEN 0 AND $1::int8 THEN true"    \
    " WHEN " may_set " THEN set_config('temp_file_limit', $1::int8 / 1024 || 'kB', false) IS NOT NULL END"

/* A tablespace's size includes its temporary files, and any role may ask it of those that it can put them in.
 * The database is taken off, so that the application's writes do not count. */
static const char measure_query[] =
    "SELECT sum(pg_tablespace_size(t.oid)) - pg_database_size(current_database()) FROM pg_tablespace t"
    " WHERE t.oid = (SELECT dattablespace FROM pg_database WHERE datname = current_database())"
    " OR has_tablespace_privilege(t.oid, 'CREATE') AND strpos(lower(current_setting('temp_tablespaces')),"
    "  lower(replace(spcname, '\"', '\"\"'))) > 0";

struct spill {
    struct pg *pg; /* the thread's; NULL until a session needs it */
    struct stop *stop;
    pthread_t thread;
    int64_t measured_bytes;                  /* the thread's */
    atomic_int sessions[SPILL_MAX_SESSIONS]; /* by process id; zero is a free place */
    atomic_uint_fast64_t grown_bytes;        /* since the last bulk decode was asked for */
    atomic_bool has_cancelled;
    atomic_bool has_failed;
    struct error failure; /* once it has */
};

uint64_t spill_limit_bytes(void)
{
    return test_size("RUNNEL_SPILL_BYTES", LIMIT_BYTES);
}

struct spill *spill_new(void)
{
    return memory_new(sizeof(struct spill));
}

void spill_free(struct spill *spill)
{
    if (spill->stop != NULL) {
        stop_request(spill->stop);
        thread_join(spill->thread);
    }
    pg_close(spill->pg);
    stop_free(spill->stop);
    free(spill);
}

/* Only growth counts, for the file of the bulk decode before goes meanwhile. */
static bool measure(struct spill *spill, uint64_t *growth, struct error *err)
{
    PGresult *result = pg_query(spill->pg, measure_query, NO_PARAMS, err);
    if (result == NULL)
        return false;
    *growth = (uint64_t)GREATER(pg_integer(result, 0, 0) - spill->measured_bytes, 0);
    spill->measured_bytes = pg_integer(result, 0, 0);
    PQclear(result);
    return true;
}

static bool cancel_all(struct spill *spill, struct error *err)
{
    for (size_t i = 0; i < SPILL_MAX_SESSIONS; i++) {
        int pid = atomic_exchange(&spill->sessions[i], 0);
        if (pid != 0 && !pg_exec(spill->pg, err, "SELECT pg_cancel_backend(%d)", pid))
            return false;
    }
    return true;
}

static void keep_measuring(void *argument)
{
    struct spill *spill = argument;
    struct error ignored; /* the first failure says more */
    bool ok = true;
    for (int64_t rest_ms = SHORTEST_INTERVAL_MS; ok && stop_sleep(spill->stop, rest_ms);) {
        int64_t started_ms = clock_steady_ms();
        uint64_t growth = 0;
        ok = measure(spill, &growth, &spill->failure);
        spill->grown_bytes += growth;
        /* By the next look it would have grown as much again. */
        if (ok && spill->grown_bytes + growth > spill_limit_bytes()) {
            spill->has_cancelled = true;
            ok = cancel_all(spill, &spill->failure);
        }
        rest_ms = GREATER(REST_FACTOR * (clock_steady_ms() - started_ms), SHORTEST_INTERVAL_MS);
    }
    spill->has_failed = !ok;
    if (!ok)
        (void)cancel_all(spill, &ignored);
}

static bool start_measuring(struct spill *spill, const struct pg *beside, struct error *err)
{
    uint64_t growth;
    struct pg *pg = spill->pg = pg_open_beside(beside, PG_SQL, err);
    if (pg == NULL ||
        !pg_exec(pg, err, "SET statement_timeout = %d; SET client_min_messages = error",
                 LONGEST_MEASURE_MS) ||
        !measure(spill, &growth, err)) {
        pg_close(pg);
        spill->pg = NULL;
        return false;
    }
    pg->stop = spill->stop = stop_new(beside->stop);
    spill->thread = thread_start("spill", keep_measuring, spill);
    return true;
}

bool spill_begin(struct spill *spill, struct pg *pg, struct error *err)
{
    const char *limit_query = pg->version >= 150000
                                  ? LIMIT_QUERY("has_parameter_privilege('temp_file_limit', 'SET')")
                                  : LIMIT_QUERY("current_setting('is_superuser')::bool");
    bool is_limited;
    if (!pg_query_bool(pg, limit_query, PARAMS(pg_number((int64_t)spill_limit_bytes()).text), &is_limited,
                       err))
        return false;
    if (is_limited)
        return true;
    if (spill->pg == NULL && !start_measuring(spill, pg, err))
        return false;
    size_t place = spill->sessions[0] == 0 ? 0 : 1;
    assert(spill->sessions[place] == 0);
    spill->grown_bytes = 0;
    spill->sessions[place] = pg->pid;
    if (!spill->has_failed)
        return true;
    *err = spill->failure;
    return false;
}

void spill_end(struct spill *spill, const struct pg *pg)
{
    for (size_t i = 0; pg != NULL && i < SPILL_MAX_SESSIONS; i++)
        if (spill->sessions[i] == pg->pid)
            spill->sessions[i] = 0;
}

bool spill_was_too_large(const struct spill *spill, const struct error *err)
{
    return error_is_sqlstate(err, "53400") || (error_is_sqlstate(err, "57014") && spill->has_cancelled);
}
