#include "publisher/snapshot/snapshots.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/memory.h"
#include "core/base/random.h"
#include "publisher/snapshot/exact.h"

#include <stdlib.h>

#define MAX_IDLE_CONNECTIONS 8
/* The server ends an idle one after this, so that a subscriber that vanishes leaves only the holder. */
#define IDLE_CONNECTION_MS 30000
#define TURN_POLL_MS 5
#define MAX_HELD_IN_TURN 6
#define ROOM_POLL_MS 50
/* One that nobody has read for so long gives way to a peer that waits. Its own may be offline. */
#define GIVE_WAY_MS 60000

struct held_snapshot {
    struct held_snapshot *next;
    uint64_t id;
    const void *owner;
    size_t users; /* its place in the list counts as one */
    struct pg *holder;
    struct pg_place place;
    char *export_name; /* its name */
    char *fingerprint; /* its contents: a restarted server may give the name to another */
    struct contents contents;
    struct pg *idle[MAX_IDLE_CONNECTIONS];
    size_t idle_count;
    int64_t used_ms;
};

struct snapshots {
    pthread_mutex_t lock;
    struct held_snapshot *list;
    size_t turns; /* that have yet to add to the list */
    atomic_bool is_taking_one;
};

struct snapshots *snapshots_new(void)
{
    struct snapshots *snapshots = memory_new(sizeof *snapshots);
    pthread_mutex_init(&snapshots->lock, NULL);
    return snapshots;
}

void snapshots_free(struct snapshots *snapshots)
{
    snapshots_void_all(snapshots);
    pthread_mutex_destroy(&snapshots->lock);
    free(snapshots);
}

static void release(struct held_snapshot *held)
{
    if (--held->users > 0)
        return;
    for (size_t i = 0; i < held->idle_count; i++)
        pg_close(held->idle[i]);
    pg_close(held->holder);
    contents_free(&held->contents);
    free(held->fingerprint);
    free(held->export_name);
    free(held);
}

void snapshots_close(struct snapshots *snapshots, const void *owner, uint64_t id)
{
    pthread_mutex_lock(&snapshots->lock);
    for (struct held_snapshot **link = &snapshots->list; *link != NULL;) {
        struct held_snapshot *held = *link;
        if ((owner == NULL || held->owner == owner) && (id == 0 || held->id == id)) {
            *link = held->next;
            release(held);
        } else {
            link = &held->next;
        }
    }
    pthread_mutex_unlock(&snapshots->lock);
}

void snapshots_void_all(struct snapshots *snapshots)
{
    snapshots_close(snapshots, NULL, 0);
}

static bool take_turn(struct snapshots *snapshots)
{
    pthread_mutex_lock(&snapshots->lock);
    size_t count = snapshots->turns;
    struct held_snapshot **unused = NULL;
    for (struct held_snapshot **link = &snapshots->list; *link != NULL; link = &(*link)->next, count++)
        if ((*link)->users == 1 && clock_steady_ms() - (*link)->used_ms > GIVE_WAY_MS)
            unused = link;
    bool has_room = count < MAX_HELD_IN_TURN;
    if (!has_room && unused != NULL) {
        struct held_snapshot *held = *unused;
        *unused = held->next;
        release(held);
    }
    snapshots->turns += has_room;
    pthread_mutex_unlock(&snapshots->lock);
    return has_room;
}

bool snapshots_await_turn(struct snapshots *snapshots, const struct stop *stop, struct error *err)
{
    while (!take_turn(snapshots))
        if (!stop_sleep(stop, ROOM_POLL_MS))
            return stop_check(stop, err);
    return true;
}

void snapshots_end_turn(struct snapshots *snapshots)
{
    pthread_mutex_lock(&snapshots->lock);
    snapshots->turns--;
    pthread_mutex_unlock(&snapshots->lock);
}

static bool import_snapshot(struct pg *pg, const char *export_name, struct error *err)
{
    return pg_exec(pg, err, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT '%s'",
                   export_name);
}

static bool take_snapshot_in_turn(struct publisher *publisher, struct held_snapshot *held,
                                  struct exact *exact, json_t *unseen, struct error *err)
{
    while (atomic_exchange(&publisher->snapshots->is_taking_one, true))
        if (!stop_sleep(held->holder->stop, TURN_POLL_MS))
            return stop_check(held->holder->stop, err);
    bool ok = exact_take_snapshot(publisher, held->holder, exact, unseen, err);
    publisher->snapshots->is_taking_one = false;
    return ok;
}

static bool export_snapshot(struct held_snapshot *held, struct error *err)
{
    PGresult *result =
        pg_query(held->holder, "SELECT pg_export_snapshot(), pg_current_snapshot()", NO_PARAMS, err);
    if (result == NULL)
        return false;
    held->export_name = memory_string(PQgetvalue(result, 0, 0));
    held->fingerprint = memory_string(PQgetvalue(result, 0, 1));
    PQclear(result);
    crash_point("snapshot_taken");
    return true;
}

static bool read_last_oid(struct pg *pg, struct snapshot *snapshot, struct error *err)
{
    PGresult *result = pg_query(pg, "SELECT max(oid) FROM pg_class", NO_PARAMS, err);
    if (result == NULL)
        return false;
    snapshot->last_oid = (uint32_t)pg_integer(result, 0, 0);
    PQclear(result);
    return true;
}

/* A standby's statistics count no writes. */
static bool count_deletes_on_primary(const struct publisher *publisher, struct schema *schema,
                                     const struct stop *stop, struct error *err)
{
    struct pg_address address = publisher->address;
    address.gives_way = false;
    struct pg *pg = pg_open(&address, PG_SQL, stop, err);
    json_t *deletes =
        pg != NULL
            ? pg_query_json(
                  pg,
                  "SELECT json_object_agg(oid, n) FROM pg_class, pg_stat_get_tuples_deleted(oid) n WHERE n > 0 AND oid >= 16384",
                  NO_PARAMS, err)
            : NULL;
    for (struct table_definition *table = schema->tables; table < schema->tables + schema->table_count;
         table++)
        for (size_t i = 0; i < table->leaf_count; i++)
            table->deletes += (uint64_t)number_field(deletes, pg_number(table->leaves[i].oid).text);
    pg_close(pg);
    json_decref(deletes);
    return deletes != NULL;
}

/* Rolling back gives up the locks on the catalogs that were read, and keeps the snapshot. */
static bool describe(struct publisher *publisher, struct held_snapshot *held, struct contents_request request,
                     struct snapshot *snapshot, struct snapshot_lack *lack, struct error *err)
{
    struct pg *pg = held->holder;
    return pg_exec(pg, err, "SAVEPOINT unlocked") &&
           contents_read(publisher, pg, &request, &held->contents, lack, err) &&
           buckets_native_signature(pg, &snapshot->hash_signature, err) && read_last_oid(pg, snapshot, err) &&
           pg_exec(pg, err, "ROLLBACK TO unlocked; RELEASE unlocked") &&
           (!pg->is_standby || count_deletes_on_primary(publisher, held->contents.schema, pg->stop, err));
}

/* Under the publisher's lock, so that a change of server either is seen here or finds the snapshot in the
 * list. */
static bool enlist(struct publisher *publisher, struct held_snapshot *held, uint64_t epoch, struct error *err)
{
    pthread_mutex_lock(&publisher->lock);
    bool is_current = held->contents.schema->source.started_us == publisher->source.started_us &&
                      journal_head(publisher->journal).epoch == epoch;
    if (is_current) {
        pthread_mutex_lock(&publisher->snapshots->lock);
        held->used_ms = clock_steady_ms();
        held->next = publisher->snapshots->list;
        publisher->snapshots->list = held;
        pthread_mutex_unlock(&publisher->snapshots->lock);
    } else {
        error_set(err, ERROR_RETRY, "the source changed while a snapshot was being taken");
    }
    pthread_mutex_unlock(&publisher->lock);
    return is_current;
}

bool snapshots_open(struct publisher *publisher, const void *owner, const struct names *tables,
                    const struct stop *stop, struct snapshot *snapshot, struct snapshot_lack *lack,
                    struct error *err)
{
    struct held_snapshot *held = memory_new(sizeof *held);
    *held = (struct held_snapshot){.id = random_id(), .owner = owner, .users = 1};
    *snapshot = (struct snapshot){.id = held->id, .epoch = journal_head(publisher->journal).epoch};
    struct exact exact = {0};
    pthread_mutex_lock(&publisher->lock);
    snapshot->place = held->place = publisher->place;
    pthread_mutex_unlock(&publisher->lock);
    struct contents_request request = {tables, &exact.visibility, .unseen = json_object(),
                                       .was_loading_keys = publisher->is_loading_keys};
    bool ok = (held->holder = pg_open_at(&publisher->address, &held->place, PG_SQL, stop, err)) != NULL &&
              pg_exec(held->holder, err, "SET idle_in_transaction_session_timeout = %lld",
                      (long long)LESSER(publisher->config->max_cut_age_ms, INT32_MAX)) &&
              take_snapshot_in_turn(publisher, held, &exact, request.unseen, err) &&
              export_snapshot(held, err) && describe(publisher, held, request, snapshot, lack, err);
    json_decref(request.unseen);
    visibility_free(&exact.visibility);
    snapshot->lsn = exact.lsn;
    snapshot->time_us = exact.time_us;
    if (ok) {
        held->holder->stop = NULL;
        text_copy(snapshot->export_name, sizeof snapshot->export_name, held->export_name);
        snapshot->schema = schema_share(held->contents.schema);
        if (enlist(publisher, held, snapshot->epoch, err))
            return true;
        schema_free(snapshot->schema);
    }
    *snapshot = (struct snapshot){0};
    release(held);
    return false;
}

static bool lost(struct error *err)
{
    error_set(err, ERROR_OUTDATED, "the snapshot was lost or has reached max_cut_age");
    return false;
}

bool snapshots_enter(struct publisher *publisher, uint64_t id, const struct stop *stop,
                     struct snapshot_view *view, struct error *err)
{
    *view = (struct snapshot_view){0};
    pthread_mutex_lock(&publisher->snapshots->lock);
    struct held_snapshot *held = publisher->snapshots->list;
    while (held != NULL && held->id != id)
        held = held->next;
    if (held != NULL) {
        held->users++;
        *view = (struct snapshot_view){held, held->contents.schema,
                                       held->idle_count > 0 ? held->idle[--held->idle_count] : NULL};
    }
    pthread_mutex_unlock(&publisher->snapshots->lock);
    if (held == NULL)
        return lost(err);
    if (view->pg != NULL && !pg_is_idle(view->pg)) {
        pg_close(view->pg);
        view->pg = NULL;
    }
    if (view->pg == NULL &&
        (view->pg = pg_open_at(&publisher->address, &held->place, PG_SQL, stop, err)) == NULL)
        return false;
    view->pg->stop = stop;
    if (!import_snapshot(view->pg, held->export_name, err))
        return err->kind == ERROR_BLOCKING ? lost(err) : false;
    bool is_same;
    return pg_query_bool(view->pg, "SELECT pg_current_snapshot()::text = $1", PARAMS(held->fingerprint),
                         &is_same, err) &&
           (is_same || lost(err));
}

const struct plan *snapshots_plan(const struct snapshot_view *view, const struct table_definition *table)
{
    return view->snapshot->contents.plans[table - view->schema->tables];
}

void snapshots_leave(struct snapshots *snapshots, struct snapshot_view *view, bool is_sound)
{
    struct held_snapshot *held = view->snapshot;
    if (held == NULL)
        return;
    struct error ignored; /* the connection is closed instead */
    is_sound =
        is_sound && pg_exec(view->pg, &ignored, "COMMIT; SET idle_session_timeout = %llu",
                            (unsigned long long)test_size("RUNNEL_IDLE_READER_MS", IDLE_CONNECTION_MS));
    pthread_mutex_lock(&snapshots->lock);
    held->used_ms = clock_steady_ms();
    if (is_sound && held->idle_count < MAX_IDLE_CONNECTIONS)
        held->idle[held->idle_count++] = view->pg;
    else
        pg_close(view->pg);
    release(held);
    pthread_mutex_unlock(&snapshots->lock);
}
