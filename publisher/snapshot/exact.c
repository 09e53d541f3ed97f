#include "publisher/snapshot/exact.h"

#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/random.h"
#include "core/pg/lsn.h"
#include "publisher/capture/retention.h"
#include "publisher/snapshot/recent_commits.h"
#include "publisher/snapshot/writers.h"

#include <stdlib.h>

#define BEGIN "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
/* The end of the WAL may not be on the disk, or be no commit that capture hears of. A heartbeat sees to both.
 */
#define HEARTBEAT_AFTER_MS 3
/* A commit that has not shown for this long is not waiting for the disk. */
#define OVERDUE_MS 100
#define FIRST_SLOT_AFTER_MS 250
#define LONGEST_SLOT_WAIT_MS 8000
#define LONGEST_POLL_MS 20
/* A new slot there waits for its primary too. */
#define FIRST_STANDBY_SLOT_AFTER_MS 5000
/* The record that is being replayed starts where the last one ends, or after the header of a page. */
#define LONGEST_PAGE_HEADER 40

struct taking {
    struct publisher *publisher;
    struct pg *holder;
    int64_t started_ms;
    uint64_t least_lsn;
    uint64_t lsn; /* zero until it has succeeded */
    json_t *unseen;
    bool is_of_slot;
    char *ended; /* on a standby, the early writers that had, with commas between */

    /* The writers when every commit before `writers_lsn` had been in the WAL for a while; or NULL. */
    json_t *writers;
    uint64_t writers_lsn;
    uint64_t next_writers_lsn;
    int64_t next_writers_ms;

    int64_t slot_due_ms;
    int64_t slot_wait_ms;
};

/* ---- The last resort ---- */

/* The connection must stay until the snapshot is imported. */
static PGresult *create_slot(struct taking *taking, struct pg *replication, struct error *err)
{
    /* This also frees the slot of a walsender that has lost its client, which it would not notice. */
    if (!pg_exec(replication, err, "SET lock_timeout = %lld", (long long)taking->slot_wait_ms))
        return NULL;
    taking->publisher->waiting_backend = replication->pid;
    PGresult *slot = pg_command(
        replication, err,
        "CREATE_REPLICATION_SLOT runnel_snapshot_%016llx TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT",
        (unsigned long long)random_id());
    taking->publisher->waiting_backend = 0;
    return slot;
}

/* Waiting for capture is still possible, unless that in turn waits for the subscriber. */
static bool can_do_without_slot(const struct taking *taking, struct error *err)
{
    struct error full;
    if (err->kind == ERROR_STOPPED)
        return false;
    if (error_is_sqlstate(err, "55P03") || !retention_is_held_up(taking->publisher, &full)) {
        log_debug("no slot for a snapshot: %s", err->message);
        return true;
    }
    err->kind = ERROR_RETRY;
    error_context(err, "a snapshot needs a temporary slot while the journal is full");
    error_hint(
        err, "Raise the publication's max_size, or free a replication slot and a WAL sender on the source.");
    return false;
}

/* It leaves the holder's transaction alone unless it sets the LSN. */
static bool try_slot_if_due(struct taking *taking, struct error *err)
{
    if (clock_steady_ms() < taking->slot_due_ms)
        return true;
    struct pg *replication = pg_open_beside(taking->holder, PG_REPLICATION, err);
    PGresult *slot = replication != NULL ? create_slot(taking, replication, err) : NULL;
    bool ok = slot != NULL
                  ? pg_exec(taking->holder, err, "ROLLBACK; " BEGIN "; SET TRANSACTION SNAPSHOT '%s'",
                            PQgetvalue(slot, 0, 2))
                  : can_do_without_slot(taking, err);
    if ((taking->is_of_slot = slot != NULL))
        taking->lsn = lsn_parse(PQgetvalue(slot, 0, 1));
    PQclear(slot);
    pg_close(replication);
    taking->slot_wait_ms = LESSER(2 * taking->slot_wait_ms, LONGEST_SLOT_WAIT_MS);
    taking->slot_due_ms = clock_steady_ms() + taking->slot_wait_ms;
    return ok;
}

/* ---- By the commits that capture decodes ---- */

/* It may get a snapshot from a slot in the meantime, and set the LSN. */
static bool await_placement(struct taking *taking, const struct visibility *snapshot, uint64_t end_lsn,
                            struct placement *placement, struct error *err)
{
    int64_t since_ms = clock_steady_ms();
    bool has_asked = false;
    while (taking->lsn == 0) {
        enum placement_result result = recent_commits_place(taking->publisher->recent_commits, snapshot,
                                                            taking->least_lsn, end_lsn, placement);
        if (result == PLACEMENT_FOUND)
            return true;
        if (result == PLACEMENT_INTERRUPTED) {
            error_set(err, ERROR_RETRY, "capture stopped while a snapshot was being taken");
            return false;
        }
        int64_t waited_ms = clock_steady_ms() - since_ms;
        if (!has_asked && waited_ms >= HEARTBEAT_AFTER_MS) {
            publisher_request_heartbeat(taking->publisher);
            has_asked = true;
        }
        stop_sleep(taking->holder->stop, LESSER(1 + waited_ms / 16, LONGEST_POLL_MS));
        if (!stop_check(taking->holder->stop, err) || !try_slot_if_due(taking, err))
            return false;
    }
    return true;
}

/* The writers were read after these commits and before the snapshot, so with all their locks. */
static bool excuse_overdue(struct taking *taking, const struct visibility *snapshot,
                           const struct placement *placement)
{
    size_t count = placement->overdue_count;
    if (count > 0 && placement->overdue[count - 1].lsn >= taking->writers_lsn)
        return false;
    for (size_t i = 0; i < count; i++)
        writers_add_one(taking->unseen, taking->writers,
                        xid_widen(placement->overdue[i].xid, snapshot->xmax));
    return true;
}

static bool prepare_for_next(struct taking *taking, uint64_t end_lsn, struct error *err)
{
    if (clock_steady_ms() < taking->next_writers_ms)
        return true;
    taking->writers_lsn = taking->next_writers_lsn;
    taking->next_writers_lsn = end_lsn;
    taking->next_writers_ms = clock_steady_ms() + OVERDUE_MS;
    if (taking->writers_lsn == 0)
        return true;
    json_decref(taking->writers);
    taking->writers = writers_read(taking->holder, WRITERS_ALL, err);
    return taking->writers != NULL;
}

static bool try_once(struct taking *taking, json_t *earlier_writers, struct error *err)
{
    PGresult *taken = pg_command(taking->holder, err,
                                 BEGIN "; SELECT pg_current_snapshot(), pg_current_wal_insert_lsn() - '0/0'");
    if (taken == NULL)
        return false;
    struct visibility snapshot = visibility_parse(PQgetvalue(taken, 0, 0));
    uint64_t end_lsn = (uint64_t)pg_integer(taken, 0, 1);
    struct placement placement = {0};
    PQclear(taken);
    bool ok = await_placement(taking, &snapshot, end_lsn, &placement, err);
    if (ok && taking->lsn == 0 && excuse_overdue(taking, &snapshot, &placement)) {
        writers_add_unseen(taking->unseen, earlier_writers, &snapshot);
        taking->lsn = placement.lsn;
    }
    ok = ok && (taking->lsn != 0 || try_slot_if_due(taking, err));
    if (ok && taking->lsn == 0)
        ok = pg_exec(taking->holder, err, "ROLLBACK") && prepare_for_next(taking, end_lsn, err);
    free(placement.overdue);
    visibility_free(&snapshot);
    return ok;
}

/* ---- On a standby ---- */

static bool find_ended_writers(struct taking *taking, struct error *err)
{
    struct publisher *publisher = taking->publisher;
    pthread_mutex_lock(&publisher->lock);
    json_t *early = json_incref(json_object_get(publisher->catalog, EARLY_WRITERS));
    pthread_mutex_unlock(&publisher->lock);
    char *text = json_dumps(early, JSON_COMPACT);
    free(taking->ended);
    taking->ended = pg_query_text(
        taking->holder,
        "SELECT string_agg(DISTINCT x, ',') FROM json_each($1), json_array_elements_text(value) x"
        " WHERE CASE WHEN x::xid8 < pg_snapshot_xmax(pg_current_snapshot())"
        " THEN pg_xact_status(x::xid8) IS DISTINCT FROM 'in progress' END",
        PARAMS(text), err);
    free(text);
    json_decref(early);
    return taking->ended != NULL;
}

static bool try_on_standby(struct taking *taking, struct error *err)
{
    PGresult *taken =
        find_ended_writers(taking, err)
            ? pg_command(
                  taking->holder, err,
                  "BEGIN; SELECT set_config('runnel.replayed', pg_last_wal_replay_lsn()::text, false); COMMIT; " BEGIN
                  "; SELECT current_setting('runnel.replayed')::pg_lsn - '0/0', pg_last_wal_replay_lsn() - '0/0', pg_is_in_recovery()")
            : NULL;
    if (taken == NULL)
        return false;
    uint64_t before_lsn = (uint64_t)pg_integer(taken, 0, 0);
    uint64_t end_lsn = (uint64_t)pg_integer(taken, 0, 1) + LONGEST_PAGE_HEADER + 1;
    bool is_standby = pg_bool(taken, 0, 2);
    struct placement placement = {0};
    PQclear(taken);
    error_set(err, ERROR_RETRY, "the standby was promoted");
    bool ok = is_standby && await_placement(taking, &(struct visibility){0}, end_lsn, &placement, err);
    free(placement.overdue);
    if (ok && taking->lsn == 0 && before_lsn >= taking->least_lsn &&
        !recent_commits_any_between(taking->publisher->recent_commits, before_lsn, end_lsn))
        taking->lsn = before_lsn;
    return ok && (taking->lsn != 0 || try_slot_if_due(taking, err)) &&
           (taking->lsn != 0 || pg_exec(taking->holder, err, "ROLLBACK"));
}

/* A standby may be far behind its own clock. */
static bool describe(const struct taking *taking, struct exact *exact, struct error *err)
{
    PGresult *result =
        pg_query(taking->holder,
                 "SELECT pg_current_snapshot(), (extract(epoch FROM CASE WHEN pg_is_in_recovery()"
                 " THEN coalesce(pg_last_xact_replay_timestamp(), now()) ELSE now() END) * 1e6)::int8",
                 NO_PARAMS, err);
    if (result == NULL)
        return false;
    exact->time_us = pg_integer(result, 0, 1);
    exact->visibility = taking->holder->is_standby && !taking->is_of_slot
                            ? visibility_parse_standby(PQgetvalue(result, 0, 0), taking->ended)
                            : visibility_parse(PQgetvalue(result, 0, 0));
    PQclear(result);
    return true;
}

bool exact_take_snapshot(struct publisher *publisher, struct pg *holder, struct exact *exact, json_t *unseen,
                         struct error *err)
{
    struct taking taking = {publisher,
                            holder,
                            .started_ms = clock_steady_ms(),
                            .least_lsn = journal_head(publisher->journal).commit.end_lsn,
                            .unseen = unseen,
                            .slot_due_ms =
                                clock_steady_ms() +
                                (holder->is_standby ? FIRST_STANDBY_SLOT_AFTER_MS : FIRST_SLOT_AFTER_MS),
                            .slot_wait_ms = FIRST_SLOT_AFTER_MS};
    bool ok = true;
    while (ok && taking.lsn == 0) {
        json_t *earlier_writers = recent_commits_hold(publisher->recent_commits);
        ok = holder->is_standby ? try_on_standby(&taking, err) : try_once(&taking, earlier_writers, err);
        recent_commits_release(publisher->recent_commits);
        json_decref(earlier_writers);
        if (ok && taking.lsn == 0)
            stop_sleep(holder->stop,
                       LESSER(1 + (clock_steady_ms() - taking.started_ms) / 32, LONGEST_POLL_MS));
    }
    *exact = (struct exact){.lsn = taking.lsn};
    ok = ok && describe(&taking, exact, err);
    json_decref(taking.writers);
    free(taking.ended);
    return ok;
}
