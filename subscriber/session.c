/* One connected life of a subscriber: from taking the lock on the target to the first failure.
 *
 * It applies batches, and whatever else there is to do happens in a round: it opens a snapshot, applies
 * exactly up to that, and then copies and reconciles while the stream waits in the journal. So every table
 * that takes changes is at the one marker, and none needs a position of its own. */
#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "subscriber/binding.h"
#include "subscriber/distrust.h"
#include "subscriber/doubts.h"
#include "subscriber/engine/pacing.h"
#include "subscriber/proof.h"
#include "subscriber/sinks/postgres/loop.h"
#include "subscriber/sinks/postgres/partition_states.h"
#include "subscriber/sinks/postgres/refusal.h"
#include "subscriber/sinks/postgres/review.h"
#include "subscriber/sinks/postgres/sync/round.h"
#include "subscriber/sinks/postgres/writer.h"
#include "subscriber/stream/stream.h"
#include "subscriber/subscriber.h"

#define IDLE_WAIT_MS 200
#define CATALOG_CHECK_MS 2000
#define FLEET_IDLE_WAIT_MS 500
#define FLEET_IDLE_CATALOG_CHECK_MS 20000
#define RESTART_PAUSE_MS 100
#define MAX_FRUITLESS_SNAPSHOTS 3

struct session {
    struct subscriber *subscriber;
    const struct stop *stop;
    bool is_of_fleet;
    struct lease lease;
    struct target_state state;
    struct target_tables tables;
    bool has_reviewed_overrides;
    int64_t catalog_checked_ms;
    struct writer writer;
    struct stream *stream;
    uint64_t stream_limit_lsn;
    struct refusal refusal;
    struct proof proof;
};

static void close_stream(struct session *session)
{
    stream_close(session->stream);
    session->stream = NULL;
}

static void close_snapshot(struct subscriber *subscriber)
{
    if (subscriber->snapshot.id != 0)
        subscriber->feed->ask->close_snapshot(subscriber->feed, subscriber->snapshot.id);
    schema_free(subscriber->snapshot.schema);
    subscriber->snapshot = (struct snapshot){0};
}

static bool load_tables(struct session *session, struct error *err)
{
    struct target_state *state = &session->state;
    json_t *names = json_array();
    EACH_RECORD(state, table)
    json_array_append_new(names, tables_name(table->label, &table->placement));
    writer_forget_routes(&session->writer);
    session->catalog_checked_ms = clock_steady_ms();
    if (!tables_load(session->lease.target.pg, state->config, names, &session->tables, err) ||
        !review_tables(&session->lease.target, state, &session->tables, err))
        return false;
    if (!session->has_reviewed_overrides && state->tables != NULL && !state->needs_tables) {
        review_overrides(state);
        session->has_reviewed_overrides = true;
    }
    status_show_target_state(&session->subscriber->status, state);
    return true;
}

static bool reload(struct session *session, uint64_t owner, struct error *err)
{
    session->subscriber->status.heard_us = 0; /* the target may have been restored */
    return lease_take(&session->lease, LEASE_BRIEF, err) &&
           target_state_load_own(session->lease.target.pg, &session->state, owner, err) &&
           load_tables(session, err);
}

static bool bind_to_target(struct session *session, struct error *err)
{
    struct subscriber *subscriber = session->subscriber;
    struct pg *pg = session->lease.target.pg;
    bool is_replaced;
    if (!target_state_load(pg, &session->state, err))
        return false;
    if (!target_binding_check(subscriber->folder, pg, &session->state, &is_replaced, err) &&
        !(is_replaced && answers_has(subscriber->answers, err->id, ANSWER_ACCEPT)))
        return false;
    return target_binding_save(subscriber->folder, pg, subscriber->config, err);
}

/* A peer of a fleet has no connection of its own to hold the lock on, and relies on the owner token alone.
 * So does a partition of a topic, whose new owner must be able to turn out one that hangs. */
static bool take_over(struct session *session, struct error *err)
{
    struct subscriber *subscriber = session->subscriber;
    const char *name = subscriber->config->name;
    uint64_t owner;
    if (!lease_take(&session->lease, LEASE_BRIEF, err) || !bind_to_target(session, err))
        return false;
    struct pg *pg = session->lease.target.pg;
    bool is_of_group = feed_is_one_way(subscriber->feed);
    return (session->is_of_fleet || is_of_group ||
            target_state_lock(pg, name, &subscriber->last_lock_holder, err)) &&
           target_state_end_helpers(pg, name, err) && (!is_of_group || target_state_join(pg, name, err)) &&
           target_state_take_over(pg, name, policy_topic(subscriber->config), &owner, err) &&
           reload(session, owner, err) &&
           (session->state.marker.epoch != 0 ||
            doubts_start_over(subscriber, &session->lease, &session->state, "", err));
}

/* A stream that opens acknowledges its start too. */
static bool sync_if_due(struct session *session, struct error *err)
{
    struct writer *writer = &session->writer;
    if (writer->lazy_since_ms == 0 ||
        (session->stream != NULL && clock_steady_ms() - writer->lazy_since_ms < WRITER_LAZY_MS))
        return true;
    crash_point("apply_lazy");
    if (!writer_sync(writer, err))
        return false;
    session->subscriber->feed->ask->acknowledge(session->subscriber->feed, &session->state.marker);
    return true;
}

static bool is_snapshot_due(const struct session *session)
{
    const struct subscriber *subscriber = session->subscriber;
    const struct target_state *state = &session->state;
    enum gate_state gate = subscriber->gate.state;
    if (subscriber->snapshot.id != 0 || session->refusal.lsn != 0 || feed_is_one_way(subscriber->feed))
        return false;
    if (gate != GATE_OPEN)
        return gate == GATE_WANTED;
    if (target_state_is_settled(state))
        return state->has_backfills;
    return subscriber->awaited_us > state->complete_through_us || state->needs_tables ||
           clock_steady_ms() >= subscriber->next_round_ms;
}

/* LSNs of different epochs cannot be compared. So a snapshot must wait until the stream has come to the
 * feed's current epoch, or to a gap. */
static bool is_in_current_epoch(struct session *session, bool *answer, struct error *err)
{
    struct feed *feed = session->subscriber->feed;
    struct marker head;
    if (!feed->ask->head(feed, session->stop, &head, err))
        return false;
    *answer = head.epoch == session->state.marker.epoch;
    return true;
}

/* Before anything is applied up to it, for that may be what runs in a loop. */
static bool open_snapshot(struct session *session, struct error *err)
{
    struct subscriber *subscriber = session->subscriber;
    struct snapshot *snapshot = &subscriber->snapshot;
    if (!subscriber->feed->ask->open_snapshot(subscriber->feed, NULL, session->stop, snapshot, err))
        return false;
    if (distrust_check(subscriber->config, snapshot->schema, err) &&
        lease_take(&session->lease, LEASE_BRIEF, err) &&
        loop_check(session->lease.target.pg, subscriber->config, snapshot->schema, err))
        return true;
    lease_give_back(&session->lease);
    close_snapshot(subscriber);
    return false;
}

/* For a round, or else for a verification. */
static bool seek_snapshot(struct session *session, struct error *err)
{
    struct subscriber *subscriber = session->subscriber;
    bool is_current;
    if (!lease_suspend(&session->lease, err) || !is_in_current_epoch(session, &is_current, err))
        return false;
    if (is_current && target_state_is_settled(&session->state) && subscriber->gate.state == GATE_WANTED) {
        gate_move(&subscriber->gate, GATE_WANTED, GATE_HALTED);
    } else if (is_current && (session->state.has_backfills || !target_state_is_settled(&session->state))) {
        close_stream(session);
        subscriber->status.state = round_state(&session->state);
        return open_snapshot(session, err);
    }
    return lease_take(&session->lease, LEASE_BRIEF, err);
}

/* The columns of each table's first unique index, or else of its widest. */
static json_t *key_orders(const struct target_tables *tables)
{
    json_t *orders = json_object();
    for (const struct target_table *table = tables->by_label; table != NULL; table = table->hh.next) {
        json_t *order = json_array();
        const struct names *columns = table->index_count > 0 ? &table->indexes[0].columns : NULL;
        for (size_t i = 0; table->index_count == 0 && i < table->order_count; i++)
            if (columns == NULL || table->orders[i].count > columns->count)
                columns = &table->orders[i];
        for (size_t i = 0; columns != NULL && i < columns->count; i++)
            json_array_append_new(order, json_string(columns->items[i]));
        json_object_set_new(orders, table->source_label, order);
    }
    return orders;
}

static json_t *tables_with_own_deletes(const struct target_state *state)
{
    json_t *labels = json_object();
    EACH_RECORD(state, table)
    if ((table->placement.policy.deletes == DELETES_IGNORE) !=
        (state->config->policy.deletes == DELETES_IGNORE))
        json_object_set_new(labels, table->label, json_true());
    return labels;
}

static bool aim_stream(struct session *session, struct error *err)
{
    struct subscriber *subscriber = session->subscriber;
    uint64_t limit_lsn = subscriber->snapshot.id != 0               ? subscriber->snapshot.lsn
                         : subscriber->gate.state == GATE_ADVANCING ? subscriber->gate.snapshot_lsn
                                                                    : NO_LIMIT;
    if (session->refusal.lsn != 0)
        limit_lsn = LESSER(limit_lsn, session->refusal.lsn);
    if (session->stream != NULL && session->stream_limit_lsn == limit_lsn)
        return true;
    close_stream(session);
    if (!sync_if_due(session, err))
        return false;
    struct sequence_options options = {
        session->state.marker, limit_lsn, subscriber->config->policy.deletes == DELETES_IGNORE,
        key_orders(&session->tables), tables_with_own_deletes(&session->state)};
    session->stream = session->is_of_fleet
                          ? stream_open_lean(subscriber->feed, &options,
                                             (size_t)subscriber->config->max_connections, session->stop)
                          : stream_open(subscriber->feed, &options, &subscriber->wake, session->stop);
    session->stream_limit_lsn = limit_lsn;
    return true;
}

static bool run_round(struct session *session, struct error *err)
{
    struct subscriber *subscriber = session->subscriber;
    struct target_state *state = &session->state;
    int64_t started_ms = clock_steady_ms();
    bool has_doubts = false;
    EACH_RECORD(state, table)
    has_doubts |= table->stale_reason != NULL;
    if (!lease_take(&session->lease, LEASE_SNAPSHOT, err))
        return false;
    bool ok = round_run(subscriber, &session->lease, state, session->writer.heard_us, err);
    lease_give_back(&session->lease);
    if (!ok) {
        if (err->kind != ERROR_OUTDATED)
            return false;
        /* The connection may be anywhere, in a COPY even. A new run starts clean. */
        log_info("taking a new snapshot: %s", err->message);
        close_snapshot(subscriber);
        if (++subscriber->fruitless_snapshots >= MAX_FRUITLESS_SNAPSHOTS) {
            err->kind = ERROR_RETRY;
            error_context(err, "cannot finish a reconcile under one snapshot");
            error_hint(err, "Raise the publication's max_cut_age, or pause whatever rewrites the table.");
        }
        return false;
    }
    subscriber->fruitless_snapshots = 0;
    close_snapshot(subscriber);
    if (has_doubts)
        subscriber->next_round_ms = pacing_next_round_ms(started_ms);
    subscriber->status.state = "streaming";
    return lease_take(&session->lease, LEASE_BRIEF, err) && load_tables(session, err);
}

static bool follow_or_block(struct session *session, struct error *err)
{
    int64_t stamp = session->tables.stamp;
    bool may_pass;
    if (!refusal_follow(&session->refusal, session->subscriber->feed, &session->lease, &session->writer,
                        &may_pass, err) ||
        !load_tables(session, err))
        return false;
    *err = session->refusal.error;
    /* Another origin, or the reader of another partition, may have altered it first. */
    return may_pass || session->tables.stamp != stamp;
}

/* All before the limit is applied, and the transaction after it is of `epoch`. */
static bool arrive(struct session *session, uint64_t epoch, struct error *err)
{
    struct subscriber *subscriber = session->subscriber;
    struct gate *gate = &subscriber->gate;
    uint64_t limit_lsn = session->stream_limit_lsn;
    bool is_exact = session->state.marker.commit.end_lsn <= limit_lsn;
    close_stream(session);
    lease_give_back(&session->lease);
    if (limit_lsn == session->refusal.lsn)
        return follow_or_block(session, err);
    if (subscriber->snapshot.id == 0) {
        gate->owner = session->state.owner;
        gate_move(gate, GATE_ADVANCING,
                  is_exact && limit_lsn == gate->snapshot_lsn && epoch == gate->snapshot_epoch
                      ? GATE_AT_SNAPSHOT
                      : GATE_MISSED);
        return true;
    }
    if (is_exact && epoch == subscriber->snapshot.epoch)
        return doubts_check_policy(subscriber, &session->lease, &session->state, err) &&
               run_round(session, err);
    close_snapshot(subscriber);
    return true;
}

static void doubt_what_came_again(struct target_state *state, const struct schema *schema)
{
    EACH_RECORD(state, table)
    {
        const struct table_definition *source = schema_table(schema, table->label);
        if (source == NULL || !source->is_sent_again)
            continue;
        if (table->stale_reason == NULL)
            table_record_mark_stale(
                table, source->has_all_inserts ? reason_text(REASON_DIFFERENCE) : "it was sent again",
                STALE_AGREED);
        json_array_clear(table->series);
    }
}

/* Of a one-way feed. All before it is applied. */
static bool meet_snapshot(struct session *session, struct error *err)
{
    struct subscriber *subscriber = session->subscriber;
    struct target_state *state = &session->state;
    close_stream(session);
    bool ok = open_snapshot(session, err);
    if (ok && subscriber->config->partition > 0) {
        ok = partition_states_follow_snapshot(session->lease.target.pg, state, subscriber->snapshot.schema,
                                              err) &&
             reload(session, state->owner, err);
    } else if (ok) {
        doubt_what_came_again(state, subscriber->snapshot.schema);
        ok = doubts_check_policy(subscriber, &session->lease, state, err) && run_round(session, err);
    }
    close_snapshot(subscriber);
    if (ok)
        subscriber->feed->ask->pass_snapshot(subscriber->feed);
    return ok;
}

static bool roll_back(struct session *session, struct error *err)
{
    close_stream(session);
    return lease_take(&session->lease, LEASE_BRIEF, err) && writer_roll_back(&session->writer, err) &&
           reload(session, session->state.owner, err);
}

static bool bridge_gap(struct session *session, struct error *err)
{
    struct subscriber *subscriber = session->subscriber;
    struct error gap = *err;
    lease_give_back(&session->lease);
    close_snapshot(subscriber);
    gate_abandon(&subscriber->gate);
    session->refusal.lsn = 0;
    return roll_back(session, err) &&
           doubts_start_over(subscriber, &session->lease, &session->state, gap.message, err);
}

/* The transactions before the refused one go in first. If the target's tables were altered meanwhile, it
 * gets another try. Call it while the batch lives. */
static bool meet_refusal(struct session *session, struct error *err)
{
    int64_t stamp = session->tables.stamp;
    const struct change *refused = session->writer.refused;
    struct error cause = *err;
    if (!roll_back(session, err))
        return false;
    if (session->tables.stamp != stamp)
        return true;
    *err = session->refusal.error = cause;
    if (refused != NULL)
        refusal_note(&session->refusal, refused);
    return refused != NULL;
}

static bool apply(struct session *session, struct batch *batch, struct error *err)
{
    struct subscriber *subscriber = session->subscriber;
    struct status *status = &subscriber->status;
    struct writer *writer = &session->writer;
    struct target_state *state = &session->state;
    status->behind_since_us = batch->first_time_us;
    writer->has_readers = subscriber->gate.is_occupied;
    bool ok = writer_apply(writer, batch, err);
    status->fallbacks += writer->fallbacks;
    status->conflicts += writer->conflicts;
    writer->fallbacks = writer->conflicts = 0;
    if (!ok || writer->in_transaction)
        return ok;
    if (writer->lazy_since_ms == 0)
        subscriber->feed->ask->acknowledge(subscriber->feed, &state->marker);
    status->changes += writer->changes;
    status->bytes += writer->bytes;
    writer->changes = writer->bytes = 0;
    status->last_lag_us = GREATER(clock_wall_us() - state->marker.commit.time_us, 0);
    status->behind_since_us = 0;
    if (writer->has_changed_tables)
        status_show_target_state(status, state);
    writer->has_changed_tables = false;
    EACH_RECORD(state, table)
    {
        if (table->has_new_times)
            status_show_table(status, state, table);
        table->has_new_times = false;
    }
    status->complete_through_us = state->complete_through_us;
    if (writer->lazy_since_ms == 0 && !state->needs_tables)
        status->heard_us = writer->heard_us;
    return true;
}

/* This also tells the server that the session lives, and shows a dead link while there is nothing to write.
 * A peer of a fleet looks only when it has a connection anyway, and seldom for a mere heartbeat. */
static bool watch_catalog(struct session *session, const struct batch *batch, struct error *err)
{
    bool changed;
    int64_t interval_ms = batch != NULL && batch->change_count == 0
                              ? FLEET_IDLE_CATALOG_CHECK_MS
                              : LESSER(CATALOG_CHECK_MS, session->subscriber->config->stall_timeout_ms);
    if (clock_steady_ms() - session->catalog_checked_ms < interval_ms)
        return true;
    session->catalog_checked_ms = clock_steady_ms();
    return tables_have_changed(session->lease.target.pg, &session->tables, &changed, err) &&
           (!changed || load_tables(session, err));
}

static bool rest(struct session *session, struct error *err)
{
    if (!session->writer.in_transaction && !sync_if_due(session, err))
        return false;
    lease_give_back(&session->lease);
    bell_wait(&session->subscriber->wake, session->stop, IDLE_WAIT_MS);
    return stop_check(session->stop, err);
}

/* A peer of a fleet borrows a connection once it has something to write. The server ends one on which a
 * transaction has stood still for too long. */
static bool await_turn(struct session *session, struct error *err)
{
    if (!session->writer.in_transaction)
        lease_give_back(&session->lease);
    enum stream_offer offer = stream_await(session->stream, FLEET_IDLE_WAIT_MS);
    if (session->writer.in_transaction)
        return pg_is_alive(session->lease.target.pg, err);
    return offer == OFFER_NOTHING ||
           lease_take(&session->lease, offer == OFFER_PART ? LEASE_TRANSACTION : LEASE_BRIEF, err);
}

static bool follow_stream(struct session *session, struct error *err)
{
    struct batch *batch;
    if (session->is_of_fleet && !await_turn(session, err))
        return false;
    if (!stream_take(session->stream, &batch, err))
        return err->kind == ERROR_SNAPSHOT ? meet_snapshot(session, err)
                                           : err->kind == ERROR_GAP && bridge_gap(session, err);
    if (batch == NULL)
        return session->is_of_fleet ? stop_check(session->stop, err) : rest(session, err);
    bool ok = !session->is_of_fleet || session->writer.in_transaction || watch_catalog(session, batch, err);
    bool is_at_limit = batch->is_at_limit;
    uint64_t limit_epoch = batch->limit_epoch;
    bool is_applied = ok && (batch->first_time_us == 0 || apply(session, batch, err));
    ok = is_applied || (ok && err->kind == ERROR_BLOCKING && meet_refusal(session, err));
    batch_free(batch);
    if (!is_applied)
        return ok;
    return !is_at_limit || arrive(session, limit_epoch, err);
}

static bool step(struct session *session, struct error *err)
{
    struct subscriber *subscriber = session->subscriber;
    struct gate *gate = &subscriber->gate;
    if (session->writer.in_transaction)
        return follow_stream(session, err);
    if (atomic_exchange(&subscriber->has_new_records, false) && !reload(session, session->state.owner, err))
        return false;
    if (!stop_check(session->stop, err) || (!session->is_of_fleet && !watch_catalog(session, NULL, err)) ||
        !proof_tend(&session->proof, subscriber, &session->lease, &session->state, session->writer.heard_us,
                    err) ||
        !doubts_check_policy(subscriber, &session->lease, &session->state, err) ||
        (is_snapshot_due(session) && !seek_snapshot(session, err)))
        return false;
    if (subscriber->snapshot.id == 0)
        subscriber->status.state = "streaming";
    if (gate_holds(gate))
        return rest(session, err);
    return aim_stream(session, err) && follow_stream(session, err);
}

static void run_session(struct subscriber *subscriber, const struct stop *stop, struct error *err)
{
    struct session session = {.subscriber = subscriber,
                              .stop = stop,
                              .is_of_fleet = policy_is_of_fleet(subscriber->config),
                              .state.config = subscriber->config};
    lease_open(&session.lease, subscriber->config, stop);
    session.lease.is_queued = &subscriber->is_queued;
    session.writer = (struct writer){
        &session.lease.target,    &session.state,
        &session.tables,          .answers = subscriber->answers,
        .renamed = json_object(), .is_lazy = !session.is_of_fleet && !feed_is_one_way(subscriber->feed)};
    answers_withdraw_question(subscriber->answers);
    for (bool ok = take_over(&session, err); ok;)
        ok = step(&session, err);
    proof_close(&session.proof);
    gate_abandon(&subscriber->gate);
    close_stream(&session);
    writer_free(&session.writer);
    refusal_free(&session.refusal);
    tables_free(&session.tables);
    target_state_free(&session.state);
    lease_close(&session.lease);
}

void subscriber_run(struct subscriber *subscriber, const struct stop *stop, struct error *err)
{
    do
        run_session(subscriber, stop, err);
    while (err->kind == ERROR_OUTDATED && stop_sleep(stop, RESTART_PAUSE_MS));
    if (err->kind == ERROR_OUTDATED)
        (void)!stop_check(stop, err);
    /* A snapshot holds back the source's vacuum, so it is kept only for a retry. */
    if (err->kind != ERROR_RETRY)
        close_snapshot(subscriber);
    subscriber->status.state = "starting";
    subscriber->status.work.activity = NULL;
}
