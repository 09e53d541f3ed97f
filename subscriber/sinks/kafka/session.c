/* One connected life of a sender. As for a subscriber, all that needs a snapshot happens in a round, while
 * the stream waits exactly at that snapshot. Any failure ends the life, and takes back what was not
 * committed. */
#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/pg/lsn.h"
#include "subscriber/binding.h"
#include "subscriber/policy.h"
#include "subscriber/sinks/kafka/debezium/debezium.h"
#include "subscriber/sinks/kafka/passage.h"
#include "subscriber/sinks/kafka/relay/relay.h"

#define IDLE_WAIT_MS 100
/* While more is waiting. A commit empties the pipeline, and readers see nothing before it. */
#define COMMIT_INTERVAL_MS 500

static struct table_details describe(const struct subscription_state *shown, const struct table_status *table)
{
    (void)shown;
    return (struct table_details){.rows_copied = table->paced_ms};
}

static void show(struct sender_run *run)
{
    struct subscription_state shown = {0};
    status_show_tables(&run->sender->status, &shown, describe);
    EACH_TOPIC_TABLE (&run->state, table) {
        struct table_status status = {.label = table->label,
                                      .state = !table->is_sent || table->needs == NEEDS_BASELINE
                                                   ? TABLE_COPYING
                                               : table->stale_reason != NULL ? TABLE_STALE
                                                                             : TABLE_LIVE,
                                      .stale_reason = table->stale_reason,
                                      .unproven_lsn = table->is_unproven || table->is_unproven_after_snapshot,
                                      .paced_ms = table->rows};
        if (table->is_listed)
            status_show_table(&run->sender->status, &shown, &status, describe);
    }
}

bool sender_commit(struct sender_run *run, struct error *err)
{
    struct topic_state *state = &run->state;
    struct status *status = &run->sender->status;
    if (run->heard_us != 0 && topic_state_is_settled(state) && topic_state_is_proven(state))
        state->complete_through_us = run->heard_us;
    bool has_changed_tables = false;
    EACH_TOPIC_TABLE (state, table)
        has_changed_tables |= table->is_dirty;
    if (!run->encoding->ask->flush(run->encoding, err) ||
        !topic_state_save(state, run->producer, run->state_topic, err) || !producer_flush(run->producer, err))
        return false;
    crash_point("kafka_before_commit");
    if (!producer_commit(run->producer, err))
        return false;
    crash_point("kafka_committed");
    run->sender->feed->ask->acknowledge(run->sender->feed, &state->marker);
    if (state->marker.commit.time_us != 0)
        status->last_lag_us = GREATER(clock_wall_us() - state->marker.commit.time_us, 0);
    status->behind_since_us = 0;
    status->changes += run->changes;
    status->bytes += run->bytes;
    status->skipped = state->skipped;
    status->complete_through_us = state->complete_through_us;
    if (has_changed_tables)
        show(run);
    if (!state->needs_tables)
        status->heard_us = run->heard_us;
    run->changes = run->bytes = 0;
    run->unsaved_ms = 0;
    run->committed_ms = clock_steady_ms();
    if (run->bound_id == state->marker.source_id)
        return true;
    run->bound_id = state->marker.source_id;
    return target_binding_save(run->sender->folder, run->bound_id, run->sender->config->target,
                               run->sender->config->from, err);
}

static void close_snapshot(struct sender_run *run)
{
    if (run->snapshot.id != 0)
        run->sender->feed->ask->close_snapshot(run->sender->feed, run->snapshot.id);
    schema_free(run->snapshot.schema);
    run->snapshot = (struct snapshot){0};
    proving_abandon(run);
    topic_state_leave_snapshot(&run->state);
}

/* Doubts */

static bool start_over(struct sender_run *run, const char *reason, struct error *err)
{
    struct sender *sender = run->sender;
    struct topic_state *state = &run->state;
    struct marker head;
    struct error question = {0};
    if (!sender->feed->ask->head(sender->feed, run->stop, &head, err))
        return false;
    if (head.epoch == state->marker.epoch && commit_equal(&head.commit, &state->marker.commit)) {
        error_set(err, ERROR_RETRY, "cannot read the feed: %s", reason);
        return false;
    }
    bool is_replaced = state->marker.epoch != 0 && head.source_id != state->marker.source_id;
    if (is_replaced)
        feed_ask_about_new_source(&question, sender->config->name, head.source_id);
    bool keeps_rows = is_replaced && answers_has(sender->answers, question.id, ANSWER_NEW_SOURCE);
    if (is_replaced && !keeps_rows && !answers_has(sender->answers, question.id, ANSWER_ACCEPT)) {
        *err = question;
        return false;
    }
    reason = is_replaced ? "the source was replaced" : reason;
    unsigned needs = keeps_rows ? NEEDS_COPY : is_replaced ? NEEDS_ROWS | NEEDS_DELETES : NEEDS_MENDING;
    EACH_TOPIC_TABLE (state, table) {
        topic_state_mark_stale(state, table, reason, needs, is_replaced);
        recent_take_gap(&table->recent);
        table->keeps_rows |= keeps_rows;
        if (keeps_rows)
            topic_state_set_digest(table, (struct digest){0});
    }
    state->marker = head;
    state->needs_tables = true;
    run->heard_us = 0;
    if (!run->encoding->ask->gap(run->encoding, &head, reason, err) || !sender_commit(run, err))
        return false;
    if (is_replaced)
        answers_use_up(sender->answers, question.id);
    return true;
}

bool sender_check_policy(struct sender_run *run, struct error *err)
{
    const struct subscription_config *config = run->sender->config;
    const struct topic_table *first = NULL;
    EACH_TOPIC_TABLE (&run->state, table)
        if (config->on_gap == GAP_STOP && first == NULL && table->stale_reason != NULL && !table->is_agreed)
            first = table;
    if (first == NULL)
        return true;
    struct error question;
    error_set(&question, ERROR_BLOCKING, "the events of %s may be incomplete: %s", first->label,
              first->stale_reason);
    error_table(&question, first->label);
    error_identify(&question, "doubt at %s", lsn_format(run->state.marker.commit.end_lsn).text);
    error_detail(&question, "The subscription has \"on_gap: stop\".");
    error_hint(&question, "Run \"runnel resume %s --accept %s\" to mend the tables that are in doubt.",
               config->name, question.id);
    bool is_agreed = answers_has(run->sender->answers, question.id, ANSWER_ACCEPT);
    EACH_TOPIC_TABLE (&run->state, table) {
        table->is_agreed |= is_agreed;
        table->is_dirty |= table->stale_reason != NULL;
    }
    if (!sender_commit(run, err))
        return false;
    if (is_agreed)
        answers_use_up(run->sender->answers, question.id);
    else
        *err = question;
    return is_agreed;
}

/* A wish is under way only once it is committed, so it outlives this run. */
static bool tend_resending(struct sender_run *run, struct error *err)
{
    struct sender *sender = run->sender;
    pthread_mutex_lock(&sender->lock);
    struct resending *wish = sender->resending;
    bool is_new = wish != NULL && wish->stage == RESENDING_WANTED && run->state.has_had_snapshot;
    bool ok = true;
    if (is_new || (wish != NULL && wish->stage == RESENDING_UNDER_WAY)) {
        bool is_due = false;
        wish->table_count = 0;
        wish->rows = 0;
        EACH_TOPIC_TABLE (&run->state, table) {
            if (!table->is_listed || !patterns_match(wish->tables, table->schema, table->name))
                continue;
            if (is_new)
                topic_state_mark_stale(&run->state, table, "a backfill was asked for", NEEDS_COPY, true);
            is_due |= topic_state_is_due(table);
            wish->table_count++;
            wish->rows += table->rows;
        }
        sender->next_round_ms = 0;
        if ((ok = !is_new || sender_commit(run, err)))
            wish->stage = is_due ? RESENDING_UNDER_WAY : RESENDING_DONE;
    }
    pthread_mutex_unlock(&sender->lock);
    return ok;
}

/* Snapshots */

static bool is_snapshot_due(const struct sender_run *run)
{
    const struct topic_state *state = &run->state;
    return run->snapshot.id == 0 && run->proving.stage == PROVING_IDLE && !topic_state_is_settled(state) &&
           (state->needs_tables || run->sender->awaited_us > state->complete_through_us ||
            clock_steady_ms() >= run->sender->next_round_ms);
}

/* LSNs of different epochs cannot be compared, so it waits until the stream has come to the current one. */
static bool seek_snapshot(struct sender_run *run, struct error *err)
{
    struct feed *feed = run->sender->feed;
    struct marker head;
    if ((run->unsaved_ms != 0 && !sender_commit(run, err)) || !feed->ask->head(feed, run->stop, &head, err))
        return false;
    return head.epoch != run->state.marker.epoch ||
           feed->ask->open_snapshot(feed, NULL, run->stop, &run->snapshot, err);
}

static bool arrive(struct sender_run *run, struct passage *passage, struct error *err)
{
    bool is_exact =
        run->state.marker.commit.end_lsn <= run->snapshot.lsn && passage->limit_epoch == run->snapshot.epoch;
    passage_rewind(passage);
    if (run->proving.stage == PROVING_ARRIVING) {
        proving_arrive(run, is_exact);
        return true;
    }
    bool ok = !is_exact || (sender_check_policy(run, err) && sender_run_round(run, err));
    close_snapshot(run);
    return ok;
}

/* The stream */

/* What was passed on of a transaction that has no end must be taken back first, which ends the run. */
static bool meet_failure(struct sender_run *run, struct passage *passage, struct error *err)
{
    struct sender *sender = run->sender;
    bool is_within = passage->sequence.in_transaction && !passage->sequence.is_repeat;
    if (is_within && err->kind == ERROR_GAP)
        sender->gap = *err;
    if (is_within && (err->kind == ERROR_GAP || (err->kind == ERROR_BLOCKING && run->unsaved_ms != 0))) {
        sender->refused_lsn = passage->sequence.transaction.lsn;
        err->kind = ERROR_OUTDATED;
    }
    if (err->kind != ERROR_GAP)
        return false;
    struct error gap = *err;
    passage_rewind(passage);
    close_snapshot(run);
    return start_over(run, gap.message, err);
}

static bool step(struct sender_run *run, struct passage *passage, struct error *err)
{
    bool has_read = false;
    bool is_between = !passage->sequence.in_transaction;
    if (!stop_check(run->stop, err) ||
        (is_between && !(tend_resending(run, err) && sender_check_policy(run, err) &&
                         proving_tend(run, err) && (!is_snapshot_due(run) || seek_snapshot(run, err)))))
        return false;
    if (run->snapshot.id == 0 && run->state.has_had_snapshot)
        run->sender->status.state = TASK_STREAMING;
    if (!passage_read(passage, is_between && run->unsaved_ms != 0 ? 0 : IDLE_WAIT_MS, &has_read, err))
        return meet_failure(run, passage, err);
    if (passage->is_at_limit)
        return arrive(run, passage, err);
    if (passage->sequence.in_transaction || run->unsaved_ms == 0 ||
        (has_read && clock_steady_ms() - run->unsaved_ms < COMMIT_INTERVAL_MS))
        return true;
    return sender_commit(run, err);
}

static bool open_run(struct sender_run *run, struct error *err)
{
    struct sender *sender = run->sender;
    const struct subscription_config *config = sender->config;
    struct kafka_settings settings = policy_kafka(config);
    bool is_bound;
    /* The producer first: only once its forerunner is fenced do the records stand still. */
    if ((run->producer = producer_open(&settings, &sender->batch_bytes, run->stop, err)) == NULL ||
        (run->state_topic = state_topic_outlet(run->producer, &settings, err)) == NULL ||
        !topic_state_load(&run->state, run->stop, err) ||
        !sender_load_binding(sender->folder, &is_bound, &run->bound_id, err) ||
        !target_binding_save(sender->folder, run->bound_id, config->target, config->from, err))
        return false;
    run->context = (struct encoding_context){config,
                                             strrchr(config->target, '/') + 1,
                                             sender->folder,
                                             run->producer,
                                             sender->feed,
                                             sender->answers,
                                             run->stop,
                                             run->state.notes,
                                             &run->state.skipped};
    run->encoding =
        config->format == FORMAT_DEBEZIUM ? debezium_open(&run->context) : relay_open(&run->context, err);
    if (run->encoding == NULL)
        return false;
    show(run);
    sender->status.skipped = run->state.skipped;
    sender->status.complete_through_us = run->state.complete_through_us;
    if (run->state.marker.epoch != 0 && sender->gap.kind != ERROR_GAP)
        return true;
    if (!start_over(run, sender->gap.kind == ERROR_GAP ? sender->gap.message : "the sender has started anew",
                    err))
        return false;
    sender->gap = (struct error){0};
    return true;
}

void sender_run_session(struct sender *sender, const struct stop *stop, struct error *err)
{
    struct sender_run run = {.sender = sender, .stop = stop, .state.config = sender->config};
    struct passage passage = {.run = &run};
    answers_withdraw_questions(sender->answers);
    for (bool ok = open_run(&run, err); ok;)
        ok = step(&run, &passage, err);
    close_snapshot(&run);
    /* Before the encoding, into which it may still write the offsets of messages under way. */
    producer_close(run.producer);
    if (run.encoding != NULL)
        run.encoding->ask->close(run.encoding);
    passage_free(&passage);
    topic_state_free(&run.state);
}
