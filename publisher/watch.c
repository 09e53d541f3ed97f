#include "publisher/watch.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/json_pool.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/thread.h"
#include "core/pg/standby.h"
#include "publisher/catalog/batches.h"
#include "publisher/catalog/identities.h"
#include "publisher/catalog/notices.h"
#include "publisher/catalog/publications.h"
#include "publisher/catalog/sequences.h"
#include "publisher/catalog/shortcut.h"
#include "publisher/catalog/timescale.h"
#include "publisher/catalog/unproven.h"
#include "publisher/filter/plan.h"
#include "publisher/health.h"
#include "publisher/history/history.h"
#include "publisher/new_tables.h"
#include "publisher/snapshot/writers.h"

#include <stdlib.h>

#define HEALTH_INTERVAL_MS 1000
/* A new slot on a standby waits for that check. */
#define STARTING_HEALTH_INTERVAL_MS 200
/* Between tries to reach one that is missing. Each may hold up the heartbeats. */
#define STANDBY_INTERVAL_MS 60000
#define MAX_ALIGNMENTS 5

struct watch {
    struct publisher *publisher;
    struct pg *pg;
    struct pg *standby; /* or NULL */
    struct source_names names;
    json_t *known;
    uint64_t snapshot_mark; /* from before that was last found to hold */
    json_t *copied_history; /* as in the state folder; NULL before the first look */
    bool has_checked_rules; /* against `known` */
    struct unproven unproven;
    struct shortcut shortcut;
    struct sequences sequences;
    struct stop *stop;
    pthread_t thread;
    struct error failure;
};

struct look {
    int64_t time_us; /* for its heartbeat */
    uint64_t lsn;
    struct unproven_moment moment;
    int flags;
    bool is_idle;  /* no transaction has ended since the last look, but its heartbeat */
    bool has_news; /* the catalog had to be remembered anew */
};

struct watch *watch_new(struct publisher *publisher, struct servers servers, const struct source_names *names,
                        json_t *remembered)
{
    struct watch *watch = memory_new(sizeof *watch);
    *watch = (struct watch){.publisher = publisher,
                            .pg = servers.primary,
                            .standby = servers.standby,
                            .names = *names,
                            .known = remembered,
                            .sequences.owes_all = true,
                            .failure.kind = ERROR_STOPPED};
    return watch;
}

/* A catalog with the last history. The state folder has that too, should the publication have been dropped.
 */
static json_t *recall_history(struct watch *watch, struct error *err)
{
    if (!json_is_null(watch->known))
        return json_incref(watch->known);
    json_t *history;
    return history_load(watch->publisher->folder, &history, err) ? json_pack("{so*}", "history", history)
                                                                 : NULL;
}

/* The comment has it in any case, so a full disk must not stop the heartbeats. */
static void copy_history(struct watch *watch, const json_t *catalog)
{
    json_t *history = json_object_get(catalog, "history");
    struct error err;
    if (json_equal(history, watch->copied_history))
        return;
    if (!history_save(watch->publisher->folder, history, &err))
        log_failure(LOG_LEVEL_WARNING, &err);
    json_decref(watch->copied_history);
    watch->copied_history = json_incref(history);
}

static json_t *read_catalog(struct watch *watch, struct findings *findings, struct error *err)
{
    json_t *known = recall_history(watch, err);
    json_t *catalog =
        known != NULL ? catalog_read(watch->pg, watch->publisher->config, &watch->names, known, findings, err)
                      : NULL;
    json_decref(known);
    const char *publications = text_field(catalog, "publications");
    if (catalog == NULL ||
        (publications[0] != '\0' &&
         (json_is_null(watch->known) || text_equal(publications, text_field(watch->known, "publications")))))
        return catalog;
    json_decref(catalog);
    error_set(err, ERROR_RETRY, "a publication of Runnel's was dropped on the source");
    return NULL;
}

/* Takes over the catalog, and returns it as it is afterwards. */
static json_t *set_identities(struct watch *watch, json_t *catalog, struct findings *findings,
                              struct error *err)
{
    bool altered = false;
    bool ok = identities_set(watch->pg, &watch->names, catalog, &altered, findings, err);
    if (ok && !altered)
        return catalog;
    json_decref(catalog);
    return ok ? read_catalog(watch, NULL, err) : NULL;
}

static json_t *align(struct watch *watch, enum alignment_outcome *outcome, struct findings *findings,
                     struct error *err)
{
    json_t *catalog = read_catalog(watch, findings, err);
    for (size_t i = 0; i < findings->count; i++)
        findings->items[i].is_warning = true; /* a table that is missing may yet be created */
    if (catalog != NULL)
        catalog = set_identities(watch, catalog, findings, err);
    struct publishing publishing = {watch->publisher, &watch->names, watch->known, catalog,
                                    watch->snapshot_mark};
    if (catalog != NULL && publications_align(watch->pg, &publishing, outcome, findings, err))
        return catalog;
    json_decref(catalog);
    return NULL;
}

/* A table that was renamed under it must be published before a heartbeat may vouch for it. */
static json_t *read_aligned_catalog(struct watch *watch, struct findings *findings, struct error *err)
{
    enum alignment_outcome outcome = ALIGNMENT_OUTDATED;
    for (int tries = 0; tries < MAX_ALIGNMENTS && outcome == ALIGNMENT_OUTDATED; tries++) {
        findings_free(findings);
        json_t *catalog = align(watch, &outcome, findings, err);
        if (catalog == NULL || outcome == ALIGNMENT_NOT_NEEDED)
            return catalog;
        json_decref(catalog);
    }
    return read_catalog(watch, NULL, err);
}

/* One that came while others were published. The next look publishes it with its first rows. */
static bool leave_out_new_chunks(const json_t *known, json_t *table)
{
    json_t *members = json_object_get(table, "members");
    size_t count = json_object_size(members);
    const char *oid;
    json_t *member;
    void *next;
    json_object_foreach_safe (members, next, oid, member) {
        if (member_is_chunk(member) && number_field(member, "inserts_by") == 0 &&
            !flag_field(member, "by_schema") && number_field(member, "batches") == 0 &&
            json_object_get(json_object_get(known, "members"), oid) == NULL)
            json_object_del(members, oid);
    }
    return json_object_size(members) < count;
}

/* So that each counts as added when it is published. Returns whether there was any. */
static bool leave_out_unpublished(const json_t *known, json_t *catalog)
{
    bool has_left_chunks = false;
    json_t *tables = json_object_get(catalog, "tables");
    size_t count = json_object_size(tables);
    const char *label;
    json_t *table;
    void *next;
    json_object_foreach_safe (tables, next, label, table) {
        if (number_field(table_root(table), "inserts") == 0)
            json_object_del(tables, label);
        else if (table_is_hypertable(table))
            has_left_chunks |=
                leave_out_new_chunks(json_object_get(json_object_get(known, "tables"), label), table);
    }
    return has_left_chunks || json_object_size(tables) < count;
}

static bool inspect_new_partitions(struct pg *pg, json_t *catalog, struct error *err)
{
    const char *label;
    const char *oid;
    json_t *table;
    json_t *member;
    json_object_foreach (json_object_get(catalog, "tables"), label, table)
        json_object_foreach (json_object_get(table, "members"), oid, member)
            if (member_is_leaf(member) && !catalog_inspect_member(pg, oid, member, err))
                return false;
    return true;
}

/* A rule that no longer fits its table stops the publication, which would otherwise publish wrongly. */
static bool check_rules(struct watch *watch, json_t *catalog, struct error *err)
{
    struct findings findings = {0};
    watch->has_checked_rules =
        plan_check_all(watch->pg, watch->publisher->config, catalog,
                       watch->has_checked_rules ? watch->known : NULL, &findings, err) &&
        findings_pass(&findings, err);
    for (size_t i = 0; watch->has_checked_rules && i < findings.count; i++)
        log_failure(LOG_LEVEL_WARNING, &findings.items[i].error);
    findings_free(&findings);
    return watch->has_checked_rules;
}

/* What holds only for this look. */
static void forget_inspections(json_t *catalog)
{
    static const char *const fields[] = {"is_empty", "is_untouched"};
    const char *label;
    const char *oid;
    json_t *table;
    json_t *member;
    json_object_foreach (json_object_get(catalog, "tables"), label, table)
        json_object_foreach (json_object_get(table, "members"), oid, member)
            for (size_t i = 0; i < COUNT_OF(fields); i++)
                if (json_object_get(member, fields[i]) != NULL)
                    json_object_del(member, fields[i]);
}

/* A new file alone, as from TRUNCATE, can wait. After a restart the old one may cost a needless comparison,
 * but cannot hide a change. */
static bool has_altered_leaf(const json_t *before, json_t *now)
{
    const char *oid;
    json_t *is;
    json_object_foreach (now, oid, is) {
        const json_t *was = json_object_get(before, oid);
        if (!text_equal(text_field(was, "columns"), text_field(is, "columns")) ||
            number_field(was, "toast") != number_field(is, "toast"))
            return true;
    }
    return false;
}

/* A comment is DDL, which fires the source's event triggers. So nothing that mere writes change may count. */
static bool should_remember(const struct watch *watch, json_t *catalog)
{
    bool changed = plan_any_outdated(catalog, watch->known);
    const char *key;
    json_t *value;
    json_object_foreach (catalog, key, value) {
        const json_t *known = json_object_get(watch->known, key);
        if (text_equal(key, "activity"))
            changed |= has_altered_leaf(known, value);
        else if (!text_equal(key, "writes"))
            changed |= !json_equal(value, known);
    }
    return changed;
}

/* A sequence that is called outside any transaction that writes is seen with the next that does. */
static bool add_sequences(struct watch *watch, const struct look *look, struct buffer *records,
                          struct error *err)
{
    watch->sequences.owes_all |= atomic_exchange(&watch->publisher->owes_sequences, false);
    if (!look->is_idle && !sequences_follow(watch->pg, &watch->sequences, err))
        return false;
    sequences_announce(&watch->sequences, look->lsn, records);
    return true;
}

/* Adds the heartbeat to the records. `catalog` is to be remembered in the same transaction, if it is given.
 */
static bool emit(struct watch *watch, const struct look *look, struct buffer *records, const json_t *catalog,
                 struct error *err)
{
    struct buffer hex = {0};
    record_encode(records, &(struct record){.kind = RECORD_HEARTBEAT, .commit.time_us = look->time_us});
    buffer_format(&hex, "%02x%02x", WATCH_VERSION,
                  look->flags | (catalog != NULL ? WATCH_CATALOG_CHANGED : 0));
    for (size_t i = 0; i < records->size; i++)
        buffer_format(&hex, "%02x", (unsigned char)records->data[i]);
    bool ok = catalog == NULL ||
              (pg_exec(watch->pg, err, "BEGIN") && catalog_remember(watch->pg, &watch->names, catalog, err));
    ok = ok && pg_exec(watch->pg, err,
                       "SELECT pg_logical_emit_message(true, '" WATCH_PREFIX "%s', '\\x%s'::bytea)%s",
                       watch->names.slot, buffer_text(&hex), catalog != NULL ? "; COMMIT" : "");
    buffer_free(&hex);
    /* With a comment, an event trigger may have written anything. */
    if (ok && catalog == NULL) {
        unproven_excuse_heartbeat(&watch->unproven);
        shortcut_excuse_heartbeat(&watch->shortcut);
    }
    return ok;
}

static bool was_reported(const struct findings *before, const struct finding *finding)
{
    for (size_t i = 0; i < before->count; i++)
        if (text_equal(before->items[i].error.id, finding->error.id))
            return true;
    return false;
}

/* Takes over the findings. */
static void report(struct watch *watch, struct findings *findings)
{
    struct publisher *publisher = watch->publisher;
    json_t *tables = json_array();
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(watch->known, "tables"), label, table)
        if (!flag_field(table, "is_hidden"))
            json_array_append_new(tables, json_pack("{ss sb}", "name", label, "insert_only",
                                                    publications_warn_insert_only(table, findings)));
    pthread_mutex_lock(&publisher->lock);
    for (size_t i = 0; i < findings->count; i++)
        if (!was_reported(&publisher->warnings, &findings->items[i]))
            log_failure(LOG_LEVEL_WARNING, &findings->items[i].error);
    publisher->has_unpublished = !findings_pass(findings, &publisher->unpublished);
    findings_free(&publisher->warnings);
    publisher->warnings = *findings;
    json_decref(publisher->tables);
    publisher->tables = tables;
    pthread_mutex_unlock(&publisher->lock);
}

/* Snapshots use it, so that they need not read the whole comment. */
static void share_catalog(struct publisher *publisher, json_t *catalog, struct catalog_stamp stamp)
{
    pthread_mutex_lock(&publisher->lock);
    json_t *former = publisher->catalog;
    publisher->catalog = json_incref(catalog);
    publisher->catalog_stamp = stamp;
    pthread_mutex_unlock(&publisher->lock);
    json_decref(former);
}

/* Where the catalog cannot be vouched for, the heartbeat has no time, and only lets WAL be released. */
static bool announce(struct watch *watch, json_t *catalog, struct look *look, struct error *err)
{
    struct buffer records = {0};
    if (catalog != NULL) {
        notices_find(watch->known, catalog, &records);
        json_t *followed = notices_follow_renames(watch->known, catalog);
        unproven_find(&watch->unproven, &look->moment, followed, catalog, &records);
        json_decref(followed);
        forget_inspections(catalog);
        json_share_values(json_object_get(catalog, "tables"));
        look->has_news = should_remember(watch, catalog);
    }
    bool ok = (catalog == NULL ||
               (sequences_list(watch->pg, &watch->sequences, watch->publisher->config, catalog, err) &&
                add_sequences(watch, look, &records, err))) &&
              emit(watch, look, &records, look->has_news ? catalog : NULL, err);
    buffer_free(&records);
    if (!ok || catalog == NULL)
        return ok;
    json_decref(watch->known);
    watch->known = json_incref(catalog);
    struct catalog_stamp stamp;
    ok = catalog_read_stamp(watch->pg, &watch->names, &stamp, err);
    if (ok)
        share_catalog(watch->publisher, catalog, stamp);
    copy_history(watch, catalog);
    return ok;
}

/* The statement's time is from before its snapshot. */
static bool read_clock(struct watch *watch, struct look *look, struct error *err)
{
    PGresult *now = pg_query(watch->pg,
                             "SELECT (extract(epoch FROM statement_timestamp()) * 1e6)::int8,"
                             " pg_current_wal_insert_lsn() - '0/0', " SQL_ENDED_TRANSACTIONS,
                             NO_PARAMS, err);
    if (now == NULL)
        return false;
    look->time_us = pg_integer(now, 0, 0);
    look->lsn = (uint64_t)pg_integer(now, 0, 1);
    look->moment.ended = pg_integer(now, 0, 2);
    look->moment.is_opening_snapshot = watch->publisher->snapshots_opening > 0;
    look->moment.snapshots_opened = watch->publisher->snapshots_opened;
    PQclear(now);
    return true;
}

static void answer_request(struct publisher *publisher, uint64_t request, int64_t time_us)
{
    pthread_mutex_lock(&publisher->lock);
    publisher->heartbeats.tried = request;
    if (time_us != 0) {
        publisher->heartbeats.served = request;
        publisher->heartbeats.time_us = time_us;
    }
    pthread_mutex_unlock(&publisher->lock);
}

/* What the catalog lacks may have gone in the middle of the look, so only a position from after the reading
 * is past its last change. */
static bool carry_over(struct watch *watch, json_t *catalog, struct error *err)
{
    PGresult *now = pg_query(watch->pg, "SELECT pg_current_wal_insert_lsn() - '0/0'", NO_PARAMS, err);
    if (now == NULL)
        return false;
    uint64_t lsn = (uint64_t)pg_integer(now, 0, 0);
    PQclear(now);
    notices_carry_over(watch->known, catalog, lsn);
    notices_keep_dropped(watch->known, catalog, lsn, journal_head(watch->publisher->journal).commit.end_lsn);
    return true;
}

/* Leaves the look's time at zero if it cannot vouch for the catalog. */
static bool look_closely(struct watch *watch, struct look *look, struct error *err)
{
    struct findings findings = {0};
    struct error problem;
    crash_point("look_begun");
    json_t *catalog = read_aligned_catalog(watch, &findings, err);
    bool has_left_out = leave_out_unpublished(watch->known, catalog);
    bool ok = catalog != NULL && carry_over(watch, catalog, err) &&
              inspect_new_partitions(watch->pg, catalog, err) &&
              batches_inspect_new(watch->pg, watch->known, catalog, err) &&
              check_rules(watch, catalog, err) && writers_note_early(watch->pg, watch->known, catalog, err);
    if (!ok && error_is_sqlstate(err, "55P03")) {
        error_context(err, "cannot look at a new partition yet");
        findings_add_problem(&findings, "source", err, NULL);
        json_decref(catalog);
        catalog = NULL;
        ok = true;
    }
    catalog_withhold_bounds(catalog, watch->publisher->config);
    look->time_us = findings_pass(&findings, &problem) ? look->time_us : 0;
    ok = ok && announce(watch, catalog, look, err);
    /* The history and what is carried over depend on the last look too. Only when a look changes nothing will
     * the next one of the same catalog do the same. */
    if (ok && look->time_us != 0 && !look->has_news && !identities_are_lacking(catalog))
        shortcut_open(&watch->shortcut, catalog, has_left_out);
    json_decref(catalog);
    if (ok)
        report(watch, &findings);
    else
        findings_free(&findings);
    return ok;
}

/* The catalog is as it was, but rows may have changed without an event. */
static bool look_briefly(struct watch *watch, const struct look *look, struct error *err)
{
    json_t *catalog = shortcut_catalog(watch->pg, &watch->shortcut, watch->known, err);
    if (catalog == NULL)
        return false;
    struct buffer records = {0};
    unproven_find(&watch->unproven, &look->moment, watch->known, catalog, &records);
    bool ok = add_sequences(watch, look, &records, err) && emit(watch, look, &records, NULL, err);
    buffer_free(&records);
    json_decref(watch->known);
    watch->known = catalog;
    return ok;
}

bool watch_look(struct watch *watch, struct error *err)
{
    struct publisher *publisher = watch->publisher;
    pthread_mutex_lock(&publisher->lock);
    struct heartbeats asked = publisher->heartbeats;
    pthread_mutex_unlock(&publisher->lock);

    struct look look = {.flags = asked.requested > asked.served ? WATCH_URGENT : 0};
    uint64_t snapshot_mark = new_tables_snapshot_mark(publisher);
    bool is_same;
    if (!read_clock(watch, &look, err))
        return false;
    new_tables_tidy(publisher, look.lsn);
    look.is_idle = shortcut_is_idle(&watch->shortcut, look.moment.ended);
    if (!shortcut_try(watch->pg, &watch->shortcut, watch->known, look.moment.ended, &is_same, err) ||
        !(is_same ? look_briefly(watch, &look, err) : look_closely(watch, &look, err)))
        return false;
    watch->snapshot_mark = look.time_us != 0 ? snapshot_mark : watch->snapshot_mark;
    answer_request(publisher, asked.requested, look.time_us);
    if (!is_same && watch->shortcut.is_open)
        memory_trim();
    return true;
}

/* The next session moves the slot there. */
static bool lacks_standby_still(struct watch *watch, struct error *err)
{
    struct pg *standby = standby_open(watch->pg, err);
    pg_close(standby);
    error_set(err, ERROR_RETRY, "the standby is back");
    return standby == NULL;
}

static void keep_watch(void *argument)
{
    struct watch *watch = argument;
    struct publisher *publisher = watch->publisher;
    struct error err;
    int64_t look_ms = clock_steady_ms() + publisher->config->heartbeat_ms;
    int64_t health_ms = 0;
    int64_t standby_interval_ms = (int64_t)test_size("RUNNEL_STANDBY_INTERVAL_MS", STANDBY_INTERVAL_MS);
    int64_t standby_ms = watch->standby == NULL && standby_is_meant(watch->pg)
                             ? clock_steady_ms() + standby_interval_ms
                             : INT64_MAX;
    bool ok = true;
    while (ok) {
        enum wait_result woken = bell_wait(&publisher->heartbeat_wanted, watch->stop,
                                           LESSER(look_ms, health_ms) - clock_steady_ms());
        ok = stop_check(watch->stop, &err);
        if (ok && (woken == WAIT_READY || clock_steady_ms() >= look_ms)) {
            look_ms = clock_steady_ms() + publisher->config->heartbeat_ms;
            ok = watch_look(watch, &err);
        }
        if (ok && clock_steady_ms() >= health_ms) {
            health_ms = clock_steady_ms() + (watch->standby != NULL && publisher->gear == NULL
                                                 ? STARTING_HEALTH_INTERVAL_MS
                                                 : HEALTH_INTERVAL_MS);
            ok = health_check(publisher, watch->pg, watch->standby, watch->names.slot, &err);
        }
        if (ok && clock_steady_ms() >= standby_ms) {
            ok = lacks_standby_still(watch, &err);
            standby_ms = clock_steady_ms() + standby_interval_ms;
        }
    }
    publisher->wal_is_measured = false;
    watch->failure = err;
    stop_request(watch->stop);
}

void watch_start(struct watch *watch, struct stop *stop)
{
    watch->stop = stop;
    watch->thread = thread_start("watch", keep_watch, watch);
}

void watch_close(struct watch *watch, struct error *err)
{
    if (watch == NULL)
        return;
    if (watch->stop != NULL)
        thread_join(watch->thread);
    if (watch->failure.kind != ERROR_STOPPED)
        *err = watch->failure;
    share_catalog(watch->publisher, NULL, (struct catalog_stamp){""});
    pg_close(watch->standby);
    pg_close(watch->pg);
    json_decref(watch->copied_history);
    json_decref(watch->known);
    unproven_free(&watch->unproven);
    shortcut_free(&watch->shortcut);
    sequences_free(&watch->sequences);
    free(watch);
}
