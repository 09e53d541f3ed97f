#include "subscriber/sinks/kafka/table_job.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "subscriber/engine/pages.h"
#include "subscriber/policy.h"
#include "subscriber/sinks/kafka/scan.h"

#include <assert.h>
#include <stdlib.h>

#define COMMIT_INTERVAL_MS 2000
/* The tables before one of this size do not wait for it. */
#define LARGE_TABLE_BYTES (32 * MIB)

struct transfer {
    struct sender *sender;
    struct job *job;
    int number; /* of its producer */

    /* The job's own. */
    struct topic_state state;
    struct encoding_context context;
    struct table_writer *writer;
    const struct outlet *state_topic;
    json_t *rows; /* by label, where those are that it has yet to hand over */
    int64_t committed_ms;

    /* Under the job's lock. */
    struct topic_state handed;
    json_t *handed_rows;

    /* The engine's thread's. */
    json_t *tables; /* that it has not given back, so they stand at its snapshot */
    json_t *collected_rows;
};

/* One table's turn. */
struct turn {
    struct mending mending; /* first, for its functions */
    struct transfer *transfer;
    struct topic_table *record;
    struct scan scan;    /* the last */
    bool is_unchanged;   /* by its digest */
    bool settles_digest; /* what is done for the table makes its readers' rows the source's */
    bool is_put_off;
};

static int64_t commit_interval_ms(void)
{
    return (int64_t)test_size("RUNNEL_COPY_COMMIT_MS", COMMIT_INTERVAL_MS);
}

/* Handing over */

static void hand_over(struct transfer *transfer, json_t *changed)
{
    struct topic_state *handed = &transfer->handed;
    struct job *job = transfer->job;
    pthread_mutex_lock(&job->lock);
    EACH_LABEL (changed, label) {
        struct topic_table *record = topic_state_find(&transfer->state, label);
        topic_state_copy_table(handed, record);
        record->base.is_dirty = record->is_digest_dirty = false;
    }
    json_object_update(transfer->handed_rows, transfer->rows);
    json_object_clear(transfer->rows);
    json_decref(handed->notes);
    handed->notes = json_deep_copy(transfer->state.notes);
    handed->skipped += transfer->state.skipped;
    transfer->state.skipped = 0;
    pthread_mutex_unlock(&job->lock);
    EACH_LABEL (changed, label) {
        if (table_needs_rows(state_table(&transfer->state.base, label)))
            continue;
        job->has_progressed = true;
        job_finish_table(job, label, json_true());
    }
}

static bool commit_own(struct transfer *transfer, struct error *err)
{
    struct producer *producer = transfer->context.producer;
    if (!producer_flush(producer, err))
        return false;
    pthread_mutex_lock(&transfer->sender->state_topic_lock);
    bool ok = topic_state_save_tables(&transfer->state, producer, transfer->state_topic, err) &&
              producer_flush(producer, err);
    if (ok)
        crash_point("kafka_rows_before_commit");
    if (!(ok = ok && producer_commit(producer, err)))
        transfer->sender->has_unsure_commit = true;
    pthread_mutex_unlock(&transfer->sender->state_topic_lock);
    if (ok)
        crash_point("kafka_rows_committed");
    return ok;
}

static bool commit(struct transfer *transfer, bool is_last, struct error *err)
{
    struct table_writer *writer = transfer->writer;
    json_t *changed = NULL;
    EACH_TOPIC_TABLE (&transfer->state, record)
        if (record->base.is_dirty || record->is_digest_dirty)
            labels_add(&changed, record->base.label);
    bool ok = (writer->ask->flush == NULL || writer->ask->flush(writer, is_last, err)) &&
              (transfer->context.producer == NULL || commit_own(transfer, err));
    if (ok)
        hand_over(transfer, changed);
    json_decref(changed);
    transfer->committed_ms = clock_steady_ms();
    return ok;
}

/* Without a producer of its own that costs next to nothing. */
static bool commit_if_due(struct transfer *transfer, struct error *err)
{
    bool is_due = transfer->context.producer == NULL ||
                  clock_steady_ms() - transfer->committed_ms >= commit_interval_ms();
    return !is_due || commit(transfer, false, err);
}

static bool is_running_out(const struct transfer *transfer)
{
    const struct producer *producer = transfer->context.producer;
    return producer != NULL && producer_transaction_ms(producer) >=
                                   (int64_t)test_size("RUNNEL_KAFKA_LONG_MS",
                                                      (uint64_t)producer_transaction_limit_ms(producer) / 2);
}

/* Digests */

/* The receiver may be zeroed. */
static bool scan(struct turn *turn, struct receiver receiver, struct error *err)
{
    turn->scan.receiver = receiver;
    return scan_table(&turn->scan, turn->transfer->job->stop, err);
}

static void settle(struct turn *turn)
{
    topic_table_settle(turn->record);
    if (!turn->settles_digest)
        return;
    topic_table_set_digest(turn->record, turn->scan.digest);
    topic_table_prove(turn->record, turn->transfer->job->planned_lsn);
}

/* Takes its first digest from the source. */
static bool trust(struct turn *turn, struct error *err)
{
    turn->settles_digest = turn->record->is_trusted;
    if (turn->settles_digest && !scan(turn, (struct receiver){0}, err))
        return false;
    settle(turn);
    turn->record->is_trusted = turn->settles_digest;
    return true;
}

/* Says whether its rows need mending. A format that cannot mend sends them all, whatever the digest. */
static bool check_digest(struct turn *turn, struct error *err)
{
    struct transfer *transfer = turn->transfer;
    struct topic_table *record = turn->record;
    if (!table_is_stale(&record->base) || (record->needs & NEEDS_BASELINE) != 0 ||
        !digest_is_wanted(turn->scan.table) || transfer->writer->ask->mend == NULL ||
        (record->base.unproven_lsn == 0 && !record->digest.is_known))
        return true;
    if (record->digest.is_known && !scan(turn, (struct receiver){0}, err))
        return false;
    turn->is_unchanged = digest_equal(&record->digest, &turn->scan.digest);
    turn->scan.digest = (struct digest){0};
    if (turn->is_unchanged)
        topic_table_prove(record, transfer->job->planned_lsn);
    else if ((~record->needs & (NEEDS_ROWS | NEEDS_DELETES)) != 0)
        topic_table_mark_digest_stale(record, record->digest.is_known);
    /* For the engine to ask about the new reason. */
    turn->is_put_off =
        transfer->state.config->on_gap == GAP_STOP && (record->base.traits & STALE_AGREED) == 0;
    return true;
}

/* Mending */

static struct turn *turn_of(struct mending *mending)
{
    return (struct turn *)mending;
}

static bool read_rows(struct mending *mending, struct receiver receiver, struct error *err)
{
    return scan(turn_of(mending), receiver, err);
}

static bool commit_mending(struct mending *mending, struct error *err)
{
    return commit(turn_of(mending)->transfer, false, err);
}

static bool commit_if_long(struct mending *mending, struct error *err)
{
    if (!is_running_out(turn_of(mending)->transfer))
        return true;
    topic_table_set_digest(turn_of(mending)->record, (struct digest){0});
    return commit_mending(mending, err);
}

static void take_result(struct turn *turn)
{
    struct topic_table *record = turn->record;
    unsigned needs = turn->mending.needs & (NEEDS_ROWS | NEEDS_COPY);
    /* A table that is yet to be sent needs all its rows anyway. */
    record->needs = record->base.state == TABLE_COPYING ? 0 : needs;
    record->base.is_dirty = true;
    if (needs == 0)
        settle(turn);
}

/* The table may go back to the stream from here on, so its record must not change again. */
static bool commit_result(struct mending *mending, struct error *err)
{
    struct turn *turn = turn_of(mending);
    take_result(turn);
    return commit_mending(mending, err);
}

/* Does all that needs less than the whole table. It still needs rows afterwards if it needs that. */
static bool mend(struct turn *turn, struct error *err)
{
    struct table_writer *writer = turn->transfer->writer;
    struct topic_table *record = turn->record;
    struct mending *mending = &turn->mending;
    const struct table_definition *table = mending->table.table;
    unsigned needs = topic_table_is_sent(record) ? record->needs : NEEDS_MENDING;
    if (writer->ask->mend == NULL) {
        if (needs == NEEDS_DELETES && !publishes_removals(table))
            settle(turn);
        return true;
    }
    /* To send its rows counts as its proof, so those that left unseen must be found too. */
    if (record->base.unproven_lsn != 0 && (needs & (NEEDS_ROWS | NEEDS_COPY)) != 0)
        needs |= NEEDS_DELETES;
    *mending = (struct mending){mending->table,
                                record->base.stale_reason != NULL ? record->base.stale_reason
                                                                  : "its topic has earlier events",
                                needs,
                                turn->is_unchanged,
                                record->keeps_rows,
                                record->former_names,
                                read_rows,
                                commit_mending,
                                commit_if_long,
                                commit_result};
    turn->settles_digest = (needs & (NEEDS_ROWS | NEEDS_BASELINE)) != 0 && !turn->is_unchanged;
    if (!writer->ask->mend(writer, mending, err))
        return false;
    if (table_needs_rows(&record->base)) {
        if (needs == NEEDS_BASELINE && digest_needs_baseline(table) && !scan(turn, (struct receiver){0}, err))
            return false;
        take_result(turn);
    }
    turn->transfer->sender->context->status->reconciles +=
        mending->table.is_again && needs != NEEDS_BASELINE && !table_needs_rows(&record->base);
    return true;
}

/* Copying */

static bool send_rows(void *context, struct bytes rows, struct error *err)
{
    struct turn *turn = context;
    struct transfer *transfer = turn->transfer;
    struct topic_table *record = turn->record;
    if (!transfer->writer->ask->rows(transfer->writer, rows, err))
        return false;
    crash_point("kafka_rows_sent");
    if (!is_running_out(transfer))
        return true;
    /* Readers get some of its rows now, so they must get its changes too, should the rest have to wait for
     * another snapshot. */
    if (record->base.state == TABLE_COPYING)
        table_mark_synced(&record->base);
    topic_table_mark_stale(record, "its copy takes several Kafka transactions, and may be interrupted",
                           NEEDS_ROWS, true);
    record->needs = NEEDS_ROWS;
    topic_table_set_digest(record, (struct digest){0});
    return commit(transfer, false, err);
}

static bool copy(struct turn *turn, bool is_last, struct error *err)
{
    struct transfer *transfer = turn->transfer;
    struct table_writer *writer = transfer->writer;
    struct sent_table *sent = &turn->mending.table;
    json_t *where = NULL;
    sent->is_last = is_last;
    turn->settles_digest = true;
    if ((pages_table_bytes(sent->table) >= LARGE_TABLE_BYTES && !commit(transfer, false, err)) ||
        !writer->ask->begin_table(writer, sent, err) ||
        !scan(turn, (struct receiver){send_rows, turn}, err) ||
        !writer->ask->end_table(writer, turn->scan.rows, &where, err))
        return false;
    if (where != NULL)
        json_object_set_new_nocheck(transfer->rows, sent->table->label, where);
    settle(turn);
    turn->record->rows = turn->scan.rows;
    transfer->sender->context->status->reconciles += sent->is_again;
    log_info("sent %s%s: %lld row%s", sent->table->label, sent->is_again ? " again" : "",
             (long long)turn->scan.rows, text_plural(turn->scan.rows));
    return is_last || commit_if_due(transfer, err);
}

/* The job */

/* To send its rows counts as its proof, and gives it a new digest. Readers must compare them for that. So
 * must those of several partitions, whose records then start afresh. */
static bool is_only_offered(const struct transfer *transfer, const struct topic_table *record,
                            const struct table_definition *table)
{
    return record->needs == NEEDS_OFFER && record->base.unproven_lsn == 0 && !digest_is_wanted(table) &&
           transfer->state.config->partitions <= 1;
}

static struct turn begin_turn(struct transfer *transfer, struct topic_table *record)
{
    struct job *job = transfer->job;
    const struct table_definition *table = schema_table(job->snapshot.schema, record->base.label);
    return (struct turn){
        .mending.table = {&job->snapshot, table,
                          topic_table_is_sent(record) && !is_only_offered(transfer, record, table),
                          .notes = record->notes, .has_all_inserts = record->has_all_inserts},
        .transfer = transfer,
        .record = record,
        .scan = {transfer->context.feed, job->snapshot.id, table, .meter = job->meter}};
}

static void start_meter(const struct transfer *transfer, json_t *tables)
{
    uint64_t bytes = 0;
    EACH_LABEL (tables, label)
        bytes += pages_table_bytes(schema_table(transfer->job->snapshot.schema, label));
    meter_start(transfer->job->meter, "copying", bytes);
}

/* Adds it to `to_copy` if it needs all its rows. */
static bool mend_table(struct transfer *transfer, struct topic_table *record, json_t **to_copy,
                       struct error *err)
{
    struct turn turn = begin_turn(transfer, record);
    if (!table_needs_rows(&record->base)) { /* after an earlier try */
        job_finish_table(transfer->job, record->base.label, json_true());
        return true;
    }
    if (record->base.state == TABLE_LIVE)
        return trust(&turn, err);
    if (!check_digest(&turn, err) || (!turn.is_put_off && !mend(&turn, err)))
        return false;
    if (!turn.is_put_off && table_needs_rows(&record->base))
        labels_add(to_copy, record->base.label);
    return true;
}

static bool send_tables(struct transfer *transfer, struct error *err)
{
    json_t *to_copy = NULL;
    bool ok = true;
    start_meter(transfer, transfer->job->tables);
    EACH_TOPIC_TABLE (&transfer->state, record)
        ok = ok && mend_table(transfer, record, &to_copy, err);
    start_meter(transfer, to_copy);
    size_t left = json_object_size(to_copy);
    EACH_LABEL (to_copy, label) {
        struct turn turn = begin_turn(transfer, topic_state_find(&transfer->state, label));
        ok = ok && copy(&turn, --left == 0, err);
    }
    json_decref(to_copy);
    return ok && commit(transfer, true, err);
}

static bool open_producer(struct transfer *transfer, struct error *err)
{
    struct kafka_settings settings = sender_kafka(transfer->state.config);
    struct producer *producer = transfer->context.producer =
        producer_open(&settings, transfer->number, &transfer->sender->batch_bytes[transfer->number],
                      transfer->job->stop, err);
    return producer != NULL && (transfer->state_topic = state_topic_outlet(producer, &settings, err)) != NULL;
}

bool table_job_run(struct job *job, struct error *err)
{
    struct transfer *transfer = job->own;
    const struct format *format = transfer->sender->format;
    transfer->writer = format->open_writer(&transfer->context, &job->snapshot);
    bool ok = sender_is_sure(transfer->sender, err) && (!format->is_events || open_producer(transfer, err));
    transfer->committed_ms = clock_steady_ms();
    ok = ok && send_tables(transfer, err);
    producer_close(transfer->context.producer);
    transfer->writer->ask->close(transfer->writer);
    return ok;
}

/* On the engine's thread */

void table_job_open(struct sender *sender, struct job *job)
{
    struct transfer *transfer = job->own = memory_new(sizeof *transfer);
    const struct schema *schema = job->snapshot.schema;
    int place = 0;
    while (place < MAX_TRANSFERS && sender->transfers[place] != NULL)
        place++;
    assert(place < MAX_TRANSFERS);
    sender->transfers[place] = transfer;
    sender->collected_ms = clock_steady_ms();
    *transfer = (struct transfer){
        .sender = sender,
        .job = job,
        .number = place + 1,
        .state = {.config = sender->state.config, .notes = json_deep_copy(sender->state.notes)},
        .context = sender->encoding_context,
        .rows = json_object(),
        .handed_rows = json_object(),
        .tables = json_copy(job->tables),
        .collected_rows = json_object()};
    transfer->context.producer = NULL;
    transfer->context.stop = job->stop;
    transfer->context.notes = transfer->state.notes;
    transfer->context.skipped = &transfer->state.skipped;
    for (size_t i = 0; i < schema->table_count; i++)
        if (labels_have(job->tables, schema->tables[i].label))
            topic_state_copy_table(&transfer->state,
                                   topic_state_find(&sender->state, schema->tables[i].label));
}

/* Returns whether any record has changed. */
static bool take_handed(struct transfer *transfer)
{
    struct sender *sender = transfer->sender;
    struct topic_state *handed = &transfer->handed;
    bool is_stored = sender->format->is_events;
    /* Or its rows were taken back with the stream's transaction. */
    bool counts = is_stored || transfer->context.generation == sender->shared.generation;
    pthread_mutex_lock(&transfer->job->lock);
    bool has_news = counts && handed->tables != NULL;
    for (const struct topic_table *from = handed->tables; counts && from != NULL; from = from->hh.next) {
        bool had_digest =
            topic_state_table(&sender->state, from->base.schema, from->base.name)->digest.is_known;
        struct topic_table *record = topic_state_copy_table(&sender->state, from);
        record->base.is_dirty = !is_stored;
        record->is_digest_dirty = !is_stored && (had_digest || from->digest.is_known);
    }
    json_object_update(transfer->collected_rows, transfer->handed_rows);
    json_object_clear(transfer->handed_rows);
    json_object_update_missing(sender->state.notes, handed->notes);
    sender->state.skipped += handed->skipped;
    topic_state_free(handed);
    pthread_mutex_unlock(&transfer->job->lock);
    sender->is_shown &= !has_news;
    return has_news;
}

static bool collect(struct transfer *transfer, struct error *err)
{
    return !take_handed(transfer) || sender_deliver(transfer->sender, &transfer->job->snapshot,
                                                    transfer->tables, transfer->collected_rows, err);
}

bool table_job_take_results(struct job *job, json_t *results, struct error *err)
{
    struct transfer *transfer = job->own;
    if (transfer == NULL) /* it is resting */
        return true;
    if (!collect(transfer, err))
        return false;
    EACH_LABEL (results, label) {
        json_object_del(transfer->tables, label);
        json_object_del(transfer->collected_rows, label);
    }
    return true;
}

/* Rows that no parcel names yet are sent again. */
void table_job_close(struct job *job)
{
    struct transfer *transfer = job->own;
    if (transfer->sender->format->is_events)
        take_handed(transfer);
    transfer->sender->transfers[transfer->number - 1] = NULL;
    topic_state_free(&transfer->state);
    topic_state_free(&transfer->handed);
    json_decref(transfer->rows);
    json_decref(transfer->handed_rows);
    json_decref(transfer->tables);
    json_decref(transfer->collected_rows);
    free(transfer);
}

bool table_job_wants_commit(const struct sender *sender)
{
    for (size_t i = 0; i < MAX_TRANSFERS; i++)
        if (sender->transfers[i] != NULL)
            return clock_steady_ms() - sender->collected_ms >= commit_interval_ms();
    return false;
}

/* Not at every commit, for a parcel defines all the tables of its job. */
bool table_job_collect_due(struct sender *sender, struct error *err)
{
    if (!table_job_wants_commit(sender))
        return true;
    sender->collected_ms = clock_steady_ms();
    for (size_t i = 0; i < MAX_TRANSFERS; i++)
        if (sender->transfers[i] != NULL && !collect(sender->transfers[i], err))
            return false;
    return true;
}
