#include "subscriber/sinks/kafka/sink.h"

#include "core/base/file.h"
#include "core/base/memory.h"
#include "subscriber/policy.h"
#include "subscriber/sinks/kafka/changes.h"
#include "subscriber/sinks/kafka/debezium/debezium.h"
#include "subscriber/sinks/kafka/listing.h"
#include "subscriber/sinks/kafka/proof.h"
#include "subscriber/sinks/kafka/relay/relay.h"
#include "subscriber/sinks/kafka/renames.h"
#include "subscriber/sinks/kafka/table_job.h"

#include <stdlib.h>

#define KAFKA_BATCH_BYTES 1000000
/* Nothing is gained by a larger one, for the Kafka transaction spans any number of them. */
#define STREAM_BATCH_BYTES (256 * KIB)

static const struct format *format_of(const struct subscription_config *config)
{
    return config->format == FORMAT_DEBEZIUM ? &debezium_format : &relay_format;
}

static void choose_batches(struct sink *sink, struct sequence_options *options)
{
    (void)sink;
    options->keeps_records = true;
}

/* Gaps */

/* Consumers act on each event. A reader of Runnel's format takes no changes between a gap and its tables. */
static bool keeps_past(const struct sink *sink)
{
    const struct sender *sender = (const struct sender *)sink;
    return sender->format->is_events && sender->state.has_had_snapshot;
}

static void mark_missed(struct topic_table *table, const struct gap *gap)
{
    bool keeps_rows = gap->kind == GAP_KEEPS_ROWS;
    bool is_replaced = keeps_rows || gap->kind == GAP_NEW_SOURCE;
    unsigned needs = keeps_rows ? NEEDS_COPY : is_replaced ? NEEDS_ROWS | NEEDS_DELETES : NEEDS_MENDING;
    topic_table_mark_stale(table, gap->reason, needs, is_replaced);
    recent_take_gap(&table->recent);
    table->keeps_rows |= keeps_rows;
    if (keeps_rows)
        topic_table_set_digest(table, (struct digest){0});
    /* The source's LSNs may have gone back. */
    table->base.unproven_lsn = LESSER(table->base.unproven_lsn, GREATER(gap->head.commit.end_lsn, 1));
}

static bool bridge_gap(struct sink *sink, const struct gap *gap, struct error *err)
{
    struct sender *sender = sender_of(sink);
    struct encoding *encoding = sender->encoding;
    sender->has_uncommitted = true;
    EACH_TOPIC_TABLE (&sender->state, table) {
        if (gap->tables != NULL && !labels_have(gap->tables, table->base.label))
            continue;
        struct record notice = {RECORD_NOTICE, .notice = NOTICE_STALE, .schema = table->base.schema,
                                .table = table->base.name, .text = gap->reason};
        mark_missed(table, gap);
        if (gap->tables != NULL && encoding->ask->announce != NULL &&
            !encoding->ask->announce(encoding, &notice, err))
            return false;
    }
    sink->state->marker = gap->head;
    sender->has_met_source |= gap->tables == NULL;
    return (gap->tables != NULL || encoding->ask->gap(encoding, &gap->head, gap->reason, err)) &&
           sender_commit(sink, err);
}

/* Jobs. No other kind comes, for it accepts no verification. */

static bool open_job(struct sink *sink, struct job *job, struct error *err)
{
    (void)err;
    (job->kind == JOB_PROOF ? proof_open : table_job_open)(sender_of(sink), job);
    return true;
}

static bool run_job(struct job *job, bool *has_more, struct error *err)
{
    *has_more = false;
    return (job->kind == JOB_PROOF ? proof_run : table_job_run)(job, err);
}

static bool take_results(struct sink *sink, struct job *job, json_t *results, struct error *err)
{
    if (job->kind != JOB_PROOF)
        return sender_is_sure(sender_of(sink), err) && table_job_take_results(job, results, err);
    proof_take_results(sender_of(sink), job, results);
    return true;
}

static void close_job(struct job *job)
{
    (job->kind == JOB_PROOF ? proof_close : table_job_close)(job);
}

/* Requests */

static bool accepts_verify(const struct sink *sink, struct error *err)
{
    const char *name = ((const struct sender *)sink)->context->config->name;
    error_set(err, ERROR_USAGE, "%s writes to Kafka, which has no tables to compare", name);
    error_hint(err, "\"runnel backfill %s TABLE\" sends a table again.", name);
    return false;
}

static bool accepts_backfill(const struct sink *sink, const struct backfill_request *request,
                             struct error *err)
{
    (void)sink;
    if (request->from_us == 0 && request->to_us == 0)
        return true;
    error_set(err, ERROR_USAGE, "a table goes to Kafka whole");
    error_hint(err, "Leave out --from and --to.");
    return false;
}

static bool backfill(struct sink *sink, const struct backfill_request *request, bool is_new, json_t **report,
                     struct error *err)
{
    struct sender *sender = sender_of(sink);
    const char *pattern = request->table.items[0].text;
    size_t count = 0;
    int64_t rows = 0;
    EACH_TOPIC_TABLE (&sender->state, table) {
        if (!table->is_listed || !patterns_match(&request->table, table->base.schema, table->base.name))
            continue;
        count++;
        rows += table->rows;
        if (!is_new)
            continue;
        topic_table_mark_stale(table, "a backfill was asked for", NEEDS_COPY, true);
        table->base.wants_backfill = table->base.is_dirty = true;
    }
    if (count == 0) {
        error_set(err, ERROR_USAGE, "the subscription has no table %s", pattern);
        error_hint(err, "\"runnel status %s\" lists its tables.", sender->context->config->name);
    } else if (!is_new) {
        *report = json_pack("{so sI}", "table", text_to_json(pattern), "sent", (json_int_t)rows);
    }
    return count > 0;
}

/* Its life */

static void close_sender(struct sink *sink)
{
    pthread_mutex_destroy(&sender_of(sink)->shared.lock);
    pthread_mutex_destroy(&sender_of(sink)->state_topic_lock);
    free(sink->target);
    free(sink);
}

struct sink *sender_open(const struct sink_context *context)
{
    static const struct sink_operations operations = {
        .recover = sender_recover,
        .disconnect = sender_disconnect,
        .close = close_sender,
        .choose_batches = choose_batches,
        .apply = changes_apply,
        .commit = sender_commit,
        .abort = sender_abort,
        .rest = sender_rest,
        .bridge_gap = bridge_gap,
        .keeps_past = keeps_past,
        .introduce = sender_introduce,
        .prepare = listing_prepare,
        .add_partners = listing_add_partners,
        .open_job = open_job,
        .run_job = run_job,
        .take_results = take_results,
        .close_job = close_job,
        .accepts_verify = accepts_verify,
        .accepts_backfill = accepts_backfill,
        .backfill = backfill,
    };
    struct sender *sender = memory_new(sizeof *sender);
    sender->sink = (struct sink){.ask = &operations,
                                 .state = &sender->state.base,
                                 .target = memory_string(context->config->target),
                                 .max_writers = MAX_TRANSFERS,
                                 .lean_batch_bytes = STREAM_BATCH_BYTES};
    sender->context = context;
    sender->format = format_of(context->config);
    sender->state.config = context->config;
    for (size_t i = 0; i < COUNT_OF(sender->batch_bytes); i++)
        sender->batch_bytes[i] = KAFKA_BATCH_BYTES;
    pthread_mutex_init(&sender->shared.lock, NULL);
    pthread_mutex_init(&sender->state_topic_lock, NULL);
    return &sender->sink;
}

void sender_check(const struct subscription_config *config, const char *folder, const struct schema *schema,
                  const struct stop *stop, struct findings *findings)
{
    struct topic_state state = {.config = config};
    struct error err;
    (void)folder;
    if (topic_state_load(&state, stop, &err))
        format_of(config)->check(config, schema, state.exists, stop, findings);
    else
        findings_add_problem(findings, "target", &err, NULL);
    topic_state_free(&state);
}

bool sender_drop(const struct subscription_config *config, const char *folder, bool dry_run,
                 const struct stop *stop, json_t *removed, struct error *err)
{
    struct kafka_settings settings = sender_kafka(config);
    struct state_topic_name name = state_topic_name(&settings);
    json_t *records = state_topic_read(&settings, stop, err);
    const json_t *marker = json_object_get(records, STATE_TOPIC_MARKER);
    bool is_bound = false;
    uint64_t source_id = 0;
    bool ok = records != NULL && sender_load_binding(folder, &is_bound, &source_id, err);
    /* Another source's sender may have the same name. */
    if (ok && text_equal(text_field(marker, "subscription"), config->name) &&
        (!is_bound || source_id == (uint64_t)number_field(marker, "source_id"))) {
        struct kafka *kafka = dry_run ? NULL : kafka_open(&settings, NULL, stop, err);
        json_array_append_new(removed,
                              json_sprintf("the topic %s, with the subscription's marker", name.text));
        ok = dry_run || (kafka != NULL && topic_delete(kafka, name.text, err));
        kafka_close(kafka);
    }
    json_decref(records);
    if (!ok || !file_exists(folder))
        return ok;
    json_array_append_new(removed, json_string("the subscription's state"));
    return dry_run || file_remove(folder, err);
}
