#include "subscriber/sinks/kafka/sender.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/memory.h"
#include "subscriber/binding.h"
#include "subscriber/policy.h"
#include "subscriber/sinks/kafka/changes.h"
#include "subscriber/sinks/kafka/table_job.h"

#include <stdlib.h>

static struct table_details describe(const struct subscription_state *state, const struct table_status *table)
{
    (void)state;
    return (struct table_details){.rows_copied = ((const struct topic_table *)table)->rows};
}

/* A job's tables too, for its results are committed before they come into the state, or with it. */
static void show(struct sender *sender)
{
    const struct subscription_state *state = &sender->state.base;
    struct status *status = sender->context->status;
    status->skipped = sender->state.skipped;
    if (sender->is_shown)
        return;
    status_show_tables(status, state, describe);
    sender->is_shown = !state_wants_any(state);
    EACH_TABLE (state, table) {
        sender->is_shown &= !table_has_position(table);
        if (labels_have(state->claimed, table->label))
            status_show_table(status, state, table, describe);
    }
}

bool sender_load_binding(const char *folder, bool *exists, uint64_t *source_id, struct error *err)
{
    struct target_binding binding;
    bool ok = target_binding_load(folder, &binding, err);
    *exists = binding.url != NULL;
    *source_id = binding.id;
    target_binding_free(&binding);
    return ok;
}

static bool save_binding(const struct sender *sender, struct error *err)
{
    const struct sink_context *context = sender->context;
    return target_binding_save(context->folder, sender->bound_id, context->config->target,
                               context->config->from, err);
}

/* Connecting */

/* The producer first: only once its forerunner is fenced do the records stand still. */
static bool connect_and_load(struct sender *sender, struct error *err)
{
    struct kafka_settings settings = sender_kafka(sender->context->config);
    struct producer *producer = producer_open(&settings, 0, &sender->batch_bytes[0], sender->stop, err);
    sender->shared.producer = producer; /* no job is of this generation yet */
    if (producer == NULL || (sender->state_topic = state_topic_outlet(producer, &settings, err)) == NULL)
        return false;
    pthread_mutex_lock(&sender->state_topic_lock);
    bool ok = sender_is_sure(sender, err) && topic_state_load(&sender->state, sender->stop, err);
    pthread_mutex_unlock(&sender->state_topic_lock);
    return ok;
}

/* A job has a producer only while its tables have positions, and those are committed first. */
static bool fence_jobs(struct sender *sender, struct error *err)
{
    struct kafka_settings settings = sender_kafka(sender->context->config);
    bool had_jobs = false;
    EACH_TABLE (&sender->state.base, table)
        had_jobs |= table_has_position(table);
    if (!had_jobs || !sender->format->is_events)
        return true;
    for (int number = 1; number <= MAX_TRANSFERS; number++) {
        struct producer *producer =
            producer_open(&settings, number, &sender->batch_bytes[number], sender->stop, err);
        if (producer == NULL)
            return false;
        producer_close(producer);
    }
    topic_state_free(&sender->state);
    return topic_state_load(&sender->state, sender->stop, err);
}

static json_t *list_behind(const struct sender *sender)
{
    json_t *labels = json_array();
    EACH_TABLE (&sender->state.base, table)
        if (table_has_position(table))
            json_array_append_new(labels, text_to_json(table->label));
    return labels;
}

static bool open_encoding(struct sender *sender, struct error *err)
{
    const struct sink_context *context = sender->context;
    sender->encoding_context = (struct encoding_context){.config = context->config,
                                                         .topic = kafka_url_topic(context->config->target),
                                                         .folder = context->folder,
                                                         .producer = sender->shared.producer,
                                                         .shared = &sender->shared,
                                                         .generation = sender->shared.generation,
                                                         .feed = context->feed,
                                                         .answers = context->answers,
                                                         .stop = sender->stop,
                                                         .notes = sender->state.notes,
                                                         .skipped = &sender->state.skipped};
    sender->vouched_us = sender->state.base.complete_through_us;
    sender->behind = list_behind(sender);
    show(sender);
    return (sender->encoding = sender->format->open(&sender->encoding_context, err)) != NULL;
}

bool sender_recover(struct sink *sink, const struct stop *stop, struct error *err)
{
    struct sender *sender = sender_of(sink);
    bool is_bound;
    sender->stop = stop;
    sender->has_unsure_commit = false;
    return connect_and_load(sender, err) && fence_jobs(sender, err) &&
           sender_load_binding(sender->context->folder, &is_bound, &sender->bound_id, err) &&
           save_binding(sender, err) && open_encoding(sender, err);
}

void sender_disconnect(struct sink *sink)
{
    struct sender *sender = sender_of(sink);
    pthread_mutex_lock(&sender->shared.lock);
    sender->shared.generation++;
    producer_close(sender->shared.producer);
    sender->shared.producer = NULL;
    pthread_mutex_unlock(&sender->shared.lock);
    if (sender->encoding != NULL)
        sender->encoding->ask->close(sender->encoding);
    sender->encoding = NULL;
    labels_clear(&sender->behind);
    changes_forget_shapes(sender);
    topic_state_free(&sender->state);
    sender->in_transaction = sender->is_shown = sender->has_uncommitted = sender->owes_heartbeat = false;
    sender->has_met_source = false;
    sender->changes = sender->bytes = 0;
    sink->commit_by_ms = 0;
}

/* A producer that has failed is of no further use, and an encoding cannot go back. */
bool sender_abort(struct sink *sink, bool *has_changed, struct error *err)
{
    struct sender *sender = sender_of(sink);
    *has_changed = false;
    if (!sender->has_uncommitted)
        return true;
    sender_disconnect(sink);
    return connect_and_load(sender, err) && open_encoding(sender, err);
}

bool sender_is_sure(const struct sender *sender, struct error *err)
{
    if (sender->has_unsure_commit)
        error_set(err, ERROR_OUTDATED, "Kafka has not said whether it has committed a table's rows");
    return !sender->has_unsure_commit;
}

/* Committing */

bool sender_deliver(struct sender *sender, const struct snapshot *snapshot, json_t *tables, json_t *rows,
                    struct error *err)
{
    struct encoding *encoding = sender->encoding;
    if (encoding->ask->deliver == NULL)
        return true;
    struct snapshot part = *snapshot;
    part.schema = schema_select(schema_share(snapshot->schema), tables);
    EACH_TABLE (&sender->state.base, table)
        if (!labels_have(tables, table->label))
            *ARRAY_PUSH(part.others.items, part.others.count) = table->label;
    sender->has_uncommitted = sender->owes_heartbeat = true;
    bool ok = encoding->ask->deliver(encoding, &part, rows, err);
    free((void *)part.others.items);
    schema_free(part.schema);
    return ok;
}

/* In the commit that stores the positions, so that a reader shows no table as streaming which is not. */
static bool tell_who_is_behind(struct sender *sender, struct error *err)
{
    struct encoding *encoding = sender->encoding;
    if (encoding->ask->announce == NULL)
        return true;
    json_t *labels = list_behind(sender);
    char *text = json_equal(labels, sender->behind) ? NULL : json_dumps(labels, JSON_COMPACT);
    struct record notice = {RECORD_NOTICE, .notice = NOTICE_BEHIND, .schema = "", .table = "", .text = text};
    json_decref(sender->behind);
    sender->behind = labels;
    bool ok = text == NULL || encoding->ask->announce(encoding, &notice, err);
    free(text);
    return ok;
}

/* A reader can prove nothing itself, and does not know how far tables are behind the stream. So it hears no
 * time but the sender's own `complete_through`. That comes with each of the source's heartbeats, moved or
 * not, as a sign of life. */
static bool vouch(struct sender *sender, struct error *err)
{
    struct encoding *encoding = sender->encoding;
    struct record heartbeat = {RECORD_HEARTBEAT, .commit.time_us = sender->state.base.complete_through_us};
    bool is_due = sender->owes_heartbeat || heartbeat.commit.time_us != sender->vouched_us;
    sender->vouched_us = heartbeat.commit.time_us;
    return !is_due || encoding->ask->announce == NULL || encoding->ask->announce(encoding, &heartbeat, err);
}

static bool save_and_commit(struct sender *sender, struct error *err)
{
    struct producer *producer = sender->shared.producer;
    if (!topic_state_save_tables(&sender->state, producer, sender->state_topic, err) ||
        !topic_state_save_marker(&sender->state, producer, sender->state_topic, err) ||
        !producer_flush(producer, err))
        return false;
    crash_point("kafka_before_commit");
    if (!producer_commit(producer, err))
        return false;
    crash_point("kafka_committed");
    return true;
}

bool sender_commit(struct sink *sink, struct error *err)
{
    struct sender *sender = sender_of(sink);
    struct subscription_state *state = sink->state;
    struct status *status = sender->context->status;
    sender->has_uncommitted = true;
    if (!sender_is_sure(sender, err) || !table_job_collect_due(sender, err) ||
        !tell_who_is_behind(sender, err) || !vouch(sender, err) ||
        !sender->encoding->ask->flush(sender->encoding, err))
        return false;
    sender->is_shown &= !state_wants_any(state);
    EACH_TOPIC_TABLE (&sender->state, table)
        sender->is_shown &= !table->base.is_dirty && !table_has_position(&table->base);
    pthread_mutex_lock(&sender->shared.lock);
    bool ok = save_and_commit(sender, err);
    pthread_mutex_unlock(&sender->shared.lock);
    if (!ok)
        return false;
    status->changes += sender->changes;
    status->bytes += sender->bytes;
    show(sender);
    sender->changes = sender->bytes = 0;
    sender->has_uncommitted = sender->owes_heartbeat = false;
    sink->commit_by_ms = 0;
    if (!sender->has_met_source || sender->bound_id == state->marker.source_id)
        return true;
    sender->bound_id = state->marker.source_id;
    return save_binding(sender, err);
}

bool sender_rest(struct sink *sink, bool is_long, struct error *err)
{
    struct sender *sender = sender_of(sink);
    if (!is_long && sink->commit_by_ms == 0 && !sender->in_transaction && table_job_wants_commit(sender))
        sink->commit_by_ms = clock_steady_ms();
    return sender_is_sure(sender, err);
}
