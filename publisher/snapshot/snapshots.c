#include "publisher/snapshot/snapshots.h"

#include "core/base/crash.h"
#include "core/base/memory.h"
#include "core/base/random.h"
#include "core/pg/lsn.h"
#include "publisher/catalog/catalog.h"
#include "publisher/catalog/describe.h"
#include "publisher/history/columns.h"
#include "publisher/history/history.h"
#include "publisher/rules.h"
#include "publisher/snapshot/idle_writers.h"

#include <stdlib.h>

#define MAX_IDLE_CONNECTIONS 8
/* The server ends an idle one after this, so that a subscriber that vanishes leaves only the holder. */
#define IDLE_CONNECTION_MS 30000
#define TURN_POLL_MS 5

struct held_snapshot {
    struct held_snapshot *next;
    uint64_t id;
    const void *owner;
    size_t users; /* its place in the list counts as one */
    struct pg *holder;
    char *export_name; /* its name */
    char *fingerprint; /* its contents: a restarted server may give the name to another */
    struct schema *schema;
    struct plan **plans; /* one for each of its tables; NULL for one without a filter */
    struct pg *idle[MAX_IDLE_CONNECTIONS];
    size_t idle_count;
};

struct snapshots {
    pthread_mutex_t lock;
    struct held_snapshot *list;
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
    for (size_t i = 0; held->plans != NULL && i < held->schema->table_count; i++)
        plan_free(held->plans[i]);
    free((void *)held->plans);
    schema_free(held->schema);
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

static bool import_snapshot(struct pg *pg, const char *export_name, struct error *err)
{
    return pg_exec(pg, err, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT '%s'",
                   export_name);
}

static bool take_slots_snapshot(struct publisher *publisher, struct held_snapshot *held, uint64_t *lsn,
                                struct error *err)
{
    struct pg *replication = pg_open_beside(held->holder, PG_REPLICATION, err);
    if (replication == NULL)
        return false;
    publisher->waiting_backend = replication->pid;
    /* Only an SQL statement starts the timer of client_connection_check_interval. Without it the walsender
     * would keep its slot, after Runnel has gone, for as long as it waits for open transactions. */
    PGresult *slot = pg_exec(replication, err, "SELECT")
                         ? pg_command(replication, err,
                                      "CREATE_REPLICATION_SLOT " SNAPSHOT_SLOT_PREFIX
                                      "%d_%016llx TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT",
                                      held->holder->pid, (unsigned long long)held->id)
                         : NULL;
    publisher->waiting_backend = 0;
    bool ok = slot != NULL && import_snapshot(held->holder, PQgetvalue(slot, 0, 2), err);
    *lsn = ok ? lsn_parse(PQgetvalue(slot, 0, 1)) : 0;
    PQclear(slot);
    pg_close(replication);
    return ok;
}

static bool take_snapshot(struct publisher *publisher, struct held_snapshot *held, uint64_t *lsn,
                          struct error *err)
{
    pthread_mutex_lock(&publisher->lock);
    struct source_names names = publisher->names;
    pthread_mutex_unlock(&publisher->lock);
    bool ok = idle_writers_take_snapshot(held->holder, names.inserts, lsn, err) &&
              (*lsn != 0 || take_slots_snapshot(publisher, held, lsn, err)) &&
              (held->export_name =
                   pg_query_text(held->holder, "SELECT pg_export_snapshot()", NO_PARAMS, err)) != NULL &&
              (held->fingerprint =
                   pg_query_text(held->holder, "SELECT pg_current_snapshot()", NO_PARAMS, err)) != NULL;
    crash_point("snapshot_taken");
    return ok;
}

static bool take_snapshot_in_turn(struct publisher *publisher, struct held_snapshot *held,
                                  const struct stop *stop, uint64_t *lsn, struct error *err)
{
    /* While keys are loaded, changes raise doubts that only a later snapshot can settle. */
    while (publisher->is_loading_keys || atomic_exchange(&publisher->snapshots->is_taking_one, true))
        if (!stop_sleep(stop, TURN_POLL_MS))
            return stop_check(stop, err);
    held->holder = pg_open(&publisher->address, PG_SQL, stop, err);
    bool ok = held->holder != NULL && take_snapshot(publisher, held, lsn, err);
    publisher->snapshots->is_taking_one = false;
    return ok;
}

static bool read_moment(struct pg *pg, struct snapshot *snapshot, struct error *err)
{
    PGresult *result = pg_query(pg, "SELECT (extract(epoch FROM now()) * 1e6)::int8, max(oid) FROM pg_class",
                                NO_PARAMS, err);
    if (result == NULL)
        return false;
    snapshot->time_us = pg_integer(result, 0, 0);
    snapshot->last_oid = (uint32_t)pg_integer(result, 0, 1);
    PQclear(result);
    return true;
}

/* What is wrong with a rule blocks the publication, once the watch sees it, and not the subscriber. */
static bool leave_to_watch(struct error *err)
{
    err->kind = err->kind == ERROR_BLOCKING ? ERROR_RETRY : err->kind;
    return false;
}

/* The watch may not have seen what was renamed or attached just before the snapshot. */
static bool renew_history(const struct publication_config *config, struct pg *pg, json_t *catalog,
                          struct error *err)
{
    json_t *history =
        history_read(pg, config, text_field(catalog, "slot"), json_object_get(catalog, "history"), err);
    json_object_set_new(catalog, "history", history);
    return history != NULL && (history_check_all(history, err) || leave_to_watch(err));
}

static bool needs_plan(const struct publication_config *config, const json_t *history)
{
    struct arena arena = {0};
    struct table_rule rule = history_rule(config, history, &arena);
    arena_free(&arena);
    return rules_filter_rows(&rule) || columns_have_changed(history);
}

static bool bind_filters(const struct publication_config *config, struct held_snapshot *held,
                         const json_t *catalog, struct error *err)
{
    held->plans = (struct plan **)memory_new(held->schema->table_count * sizeof(struct plan *));
    bool ok = true;
    for (size_t i = 0; ok && i < held->schema->table_count; i++) {
        const struct table_definition *table = &held->schema->tables[i];
        json_t *history =
            catalog_history_of(catalog, json_object_get(json_object_get(catalog, "tables"), table->label));
        bool is_needed = needs_plan(config, history);
        ok = !is_needed || plan_bind(held->holder, config, table->oid, history, &held->plans[i], err) ||
             leave_to_watch(err);
        json_decref(history);
        if (ok && is_needed && held->plans[i] == NULL) {
            error_set(err, ERROR_RETRY, "%s was dropped while a snapshot was being taken", table->label);
            return false;
        }
    }
    return ok;
}

/* The tables are those that the watch had announced at the snapshot, so they agree with the notices around
 * it. */
static bool describe(struct publisher *publisher, struct held_snapshot *held, struct snapshot *snapshot,
                     struct error *err)
{
    pthread_mutex_lock(&publisher->lock);
    struct source_names names = publisher->names;
    pthread_mutex_unlock(&publisher->lock);
    json_t *catalog = catalog_recall(held->holder, &names, err);
    if (json_is_null(catalog))
        error_set(err, ERROR_RETRY, "a publication of Runnel's was dropped on the source");
    bool ok = json_is_object(catalog) && renew_history(publisher->config, held->holder, catalog, err) &&
              (held->schema = describe_tables(held->holder, publisher->config, catalog, err)) != NULL &&
              bind_filters(publisher->config, held, catalog, err) &&
              buckets_native_signature(held->holder, &snapshot->hash_signature, err) &&
              read_moment(held->holder, snapshot, err);
    json_decref(catalog);
    return ok;
}

/* Under the publisher's lock, so that a change of server either is seen here or finds the snapshot in the
 * list. */
static bool enlist(struct publisher *publisher, struct held_snapshot *held, uint64_t epoch, struct error *err)
{
    pthread_mutex_lock(&publisher->lock);
    bool is_current = held->schema->source.started_us == publisher->source.started_us &&
                      journal_head(publisher->journal).epoch == epoch;
    if (is_current) {
        pthread_mutex_lock(&publisher->snapshots->lock);
        held->next = publisher->snapshots->list;
        publisher->snapshots->list = held;
        pthread_mutex_unlock(&publisher->snapshots->lock);
    } else {
        error_set(err, ERROR_RETRY, "the source changed while a snapshot was being taken");
    }
    pthread_mutex_unlock(&publisher->lock);
    return is_current;
}

bool snapshots_open(struct publisher *publisher, const void *owner, const struct stop *stop,
                    struct snapshot *snapshot, struct error *err)
{
    struct held_snapshot *held = memory_new(sizeof *held);
    *held = (struct held_snapshot){.id = random_id(), .owner = owner, .users = 1};
    *snapshot = (struct snapshot){.id = held->id, .epoch = journal_head(publisher->journal).epoch};
    /* Rolling back gives up the locks on the catalogs that were read, and keeps the snapshot. */
    bool ok =
        take_snapshot_in_turn(publisher, held, stop, &snapshot->lsn, err) &&
        pg_exec(held->holder, err, "SAVEPOINT unlocked") && describe(publisher, held, snapshot, err) &&
        pg_exec(held->holder, err,
                "ROLLBACK TO unlocked; RELEASE unlocked; SET idle_in_transaction_session_timeout = %lld",
                (long long)LESSER(publisher->config->max_cut_age_ms, INT32_MAX));
    if (ok) {
        held->holder->stop = NULL;
        text_copy(snapshot->export_name, sizeof snapshot->export_name, held->export_name);
        snapshot->schema = schema_share(held->schema);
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
        *view = (struct snapshot_view){held, held->schema,
                                       held->idle_count > 0 ? held->idle[--held->idle_count] : NULL};
    }
    pthread_mutex_unlock(&publisher->snapshots->lock);
    if (held == NULL)
        return lost(err);
    if (view->pg != NULL && !pg_is_idle(view->pg)) {
        pg_close(view->pg);
        view->pg = NULL;
    }
    if (view->pg == NULL && (view->pg = pg_open(&publisher->address, PG_SQL, stop, err)) == NULL)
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
    return view->snapshot->plans[table - view->schema->tables];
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
    if (is_sound && held->idle_count < MAX_IDLE_CONNECTIONS)
        held->idle[held->idle_count++] = view->pg;
    else
        pg_close(view->pg);
    release(held);
    pthread_mutex_unlock(&snapshots->lock);
}
