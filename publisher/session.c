/* One connected life of a publisher: from taking the lock on the source to the first failure. */
#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/pg/lsn.h"
#include "core/pg/url.h"
#include "publisher/capture/capture.h"
#include "publisher/catalog/publications.h"
#include "publisher/check.h"
#include "publisher/continuity.h"
#include "publisher/publisher.h"
#include "publisher/servers.h"
#include "publisher/snapshot/snapshots.h"
#include "publisher/watch.h"

#include <stdlib.h>

struct session {
    struct publisher *publisher;
    struct stop *stop;
    struct servers servers;
    struct pg *reader; /* one of those */
    struct watch *watch;
    struct pg_identity source;
    struct source_names names;
    struct source_history history;
    char *forks;
    struct slot slot;
    const char *slot_loss; /* why there is no slot to go on with */
};

static bool identify(struct session *session, struct error *err)
{
    if (!servers_open(&session->servers, &session->publisher->address, session->stop, err) ||
        !pg_identify(session->servers.primary, &session->source, err))
        return false;
    session->history.source_id = pg_database_id(&session->source);
    return true;
}

static bool read_timeline(struct session *session, struct error *err)
{
    struct pg *replication = pg_open_beside(session->reader, PG_REPLICATION, err);
    free(session->forks);
    session->forks = NULL;
    bool ok = replication != NULL &&
              continuity_read_timeline(replication, &session->history.timeline, &session->forks, err);
    pg_close(replication);
    session->history.forks = session->forks;
    return ok;
}

/* Before anything is created. A URL that names a former primary alone does not ask for the slot to move. */
static bool check_reader(struct session *session, struct error *err)
{
    const struct servers *servers = &session->servers;
    if (!servers_find_slot(servers, session->names.slot, &session->reader, &session->slot, err))
        return false;
    if (session->reader != servers->primary || !servers->primary->was_referred ||
        url_standby_wish(session->publisher->config->source) != STANDBY_UNASKED)
        return check_server(session->reader, err) && read_timeline(session, err);
    error_set(err, ERROR_RETRY, "the source is a standby, and its primary has the slot \"%s\"",
              session->names.slot);
    error_hint(
        err,
        "List both hosts in the URL. Or add target_session_attrs=standby to it, and the slot moves to the standby.");
    return false;
}

static bool choose_reader(struct session *session, struct error *err)
{
    struct pg *checked = session->reader;
    if (!servers_choose_reader(&session->servers, session->publisher, session->names.slot, &session->reader,
                               err))
        return false;
    session->publisher->reads_standby = session->reader->is_standby;
    /* A standby may have come to another timeline while it caught up. */
    return (session->reader == checked || check_server(session->reader, err)) &&
           (!session->reader->is_standby ||
            (read_timeline(session, err) && pg_identify(session->reader, &session->source, err)));
}

/* The binding is saved before anything is created, so that `drop` can always find it. */
static bool bind_to_source(struct session *session, struct error *err)
{
    struct publisher *publisher = session->publisher;
    struct binding binding;
    if (!binding_load(publisher->folder, &binding, err))
        return false;
    bool ok = binding_check(&binding, publisher->config, &session->source, err);
    pthread_mutex_lock(&publisher->lock);
    ok = ok || text_equal(publisher->agreed, err->id);
    text_copy(publisher->question, sizeof publisher->question, ok ? "" : err->id);
    pthread_mutex_unlock(&publisher->lock);
    ok = ok && binding_names(&binding, publisher->config, session->source.database, &session->names, err);
    ok = ok && check_reader(session, err);
    /* A full disk must not keep the slot from being looked after. */
    if (ok && !binding_save(publisher->folder, publisher->config, &session->source, &session->names, err))
        ok = binding.exists && binding.source_id == session->history.source_id;
    binding_free(&binding);
    return ok;
}

/* Returns what the watch remembers. A slot cannot decode across a time at which a publication was missing,
 * so the slot goes first, and the new one is created after the publications. */
static json_t *ensure_publications(struct session *session, struct pg *pg, struct error *err)
{
    const struct source_names *names = &session->names;
    char *present =
        pg_query_text(pg, "SELECT " SQL_PUBLICATION_OIDS, PARAMS(names->inserts, names->updates), err);
    json_t *remembered = present != NULL ? catalog_recall(pg, names, err) : NULL;
    bool intact = remembered != NULL && present[0] != '\0' &&
                  text_equal(present, text_field(remembered, "publications"));
    free(present);
    if (remembered == NULL || intact)
        return remembered;
    json_decref(remembered);
    session->slot_loss = "a publication of Runnel's was dropped on the source";
    if (!servers_drop_slot(&session->servers, names->slot, err) || !publications_create(pg, names, err))
        return NULL;
    return json_null();
}

static bool start_watch(struct session *session, struct error *err)
{
    struct publisher *publisher = session->publisher;
    struct pg *pg = pg_open_beside(session->servers.primary, PG_SQL, err);
    json_t *remembered = NULL;
    /* Heartbeats must reach the disk at once, and need not wait for a standby. */
    if (pg != NULL && slot_lock(pg, session->names.slot, &publisher->last_lock_holder, err) &&
        pg_expire_when_silent(pg, SILENCE_ENDS_SESSION, err) &&
        pg_exec(pg, err, "SET synchronous_commit = local; SET lock_timeout = 1500"))
        remembered = ensure_publications(session, pg, err);
    struct pg *standby = NULL;
    if (remembered == NULL || (session->servers.standby != NULL &&
                               (standby = pg_open_beside(session->servers.standby, PG_SQL, err)) == NULL)) {
        json_decref(remembered);
        pg_close(pg);
        return false;
    }
    session->watch =
        watch_new(publisher, (struct servers){pg, standby, .absence = {0}}, &session->names, remembered);
    if (!watch_look(session->watch, err))
        return false;
    crash_point("publications_created");
    watch_start(session->watch, session->stop);
    return true;
}

static bool has_captured_source(const struct session *session)
{
    struct marker head = journal_head(session->publisher->journal);
    return head.epoch != 0 && head.source_id == session->history.source_id;
}

static bool ensure_slot(struct session *session, struct error *err)
{
    struct pg *control = session->reader;
    const char *name = session->names.slot;
    if (!slot_release(control, name, err) || !slot_read(control, name, &session->slot, err))
        return false;
    if (session->slot.exists && !session->slot.is_invalid) {
        session->slot_loss = NULL;
        session->publisher->lacks_slot = false;
        return true;
    }
    if (has_captured_source(session) && !atomic_exchange(&session->publisher->lacks_slot, true))
        session->publisher->slots_lost++;
    if (session->slot_loss == NULL)
        session->slot_loss =
            session->slot.exists ? "the source has invalidated the slot" : "the slot is gone from the source";
    session->publisher->waiting_backend = control->pid;
    /* It could not decode from before the publications. */
    bool ok = slot_drop(control, name, err) &&
              (!control->is_standby || servers_await_replay(&session->servers, UINT64_MAX, err)) &&
              slot_create(control, name, err);
    session->publisher->waiting_backend = 0;
    if (!ok)
        return false;
    session->publisher->lacks_slot = false;
    crash_point("slot_created");
    log_info("created the slot \"%s\"", name);
    return slot_read(control, name, &session->slot, err);
}

static bool begin_epoch(struct session *session, const char *reason, struct error *err)
{
    struct marker start = {.source_id = session->history.source_id,
                           .timeline = session->history.timeline,
                           .commit.end_lsn = session->slot.confirmed_lsn};
    /* A slot that is there but has lost its place is as good as lost. */
    if (session->slot_loss == NULL)
        session->publisher->slots_lost += has_captured_source(session);
    if (reason[0] != '\0')
        log_warning("the journal starts anew at %s, because %s", lsn_format(start.commit.end_lsn).text,
                    reason);
    return journal_begin_epoch(session->publisher->journal, &start, reason, err);
}

static bool ensure_epoch(struct session *session, struct error *err)
{
    struct marker head = journal_head(session->publisher->journal);
    if (head.epoch == 0)
        return begin_epoch(session, "", err);
    /* A standby goes on sending after its promotion, so the journal may have commits of its new timeline. */
    if (session->publisher->source.started_us == session->source.started_us)
        head.timeline = session->history.timeline;
    const char *reason = session->slot_loss != NULL && head.source_id == session->history.source_id
                             ? session->slot_loss
                             : continuity_break(&head, &session->history, &session->slot);
    return reason == NULL || begin_epoch(session, reason, err);
}

static void publish_source(struct session *session)
{
    struct publisher *publisher = session->publisher;
    pthread_mutex_lock(&publisher->lock);
    bool is_same_server = publisher->source.started_us == session->source.started_us;
    publisher->names = session->names;
    publisher->source = session->source;
    publisher->place = pg_place_of(session->reader);
    publisher->horizon_lsn = session->slot.flushed_lsn;
    publisher->agreed[0] = '\0';
    pthread_mutex_unlock(&publisher->lock);
    /* A former primary may still be serving a snapshot, with commits that this server never had. */
    if (!is_same_server)
        snapshots_void_all(publisher->snapshots);
}

static void capture(struct session *session, struct error *err)
{
    for (;;) {
        publish_source(session);
        capture_run(session->publisher, session->servers.primary, session->reader, &session->names,
                    &session->slot, session->history.timeline, err);
        struct error cause = *err;
        if (cause.kind != ERROR_GAP || !ensure_slot(session, err) ||
            !begin_epoch(session, cause.message, err))
            return;
    }
}

void publisher_run(struct publisher *publisher, const struct stop *stop, struct error *err)
{
    struct session session = {.publisher = publisher, .stop = stop_new(stop)};
    if (identify(&session, err) && bind_to_source(&session, err) && start_watch(&session, err) &&
        choose_reader(&session, err) && ensure_slot(&session, err) && ensure_epoch(&session, err))
        capture(&session, err);
    stop_request(session.stop);
    struct error watch_failure = *err;
    watch_close(session.watch, &watch_failure);
    if (err->kind == ERROR_STOPPED)
        *err = watch_failure;
    servers_close(&session.servers);
    publisher->reads_standby = false;
    publisher->leaves_primary_at_lsn = 0;
    stop_free(session.stop);
    free(session.forks);
}
