#include "subscriber/sinks/kafka/transfer.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "subscriber/sinks/kafka/scan.h"

#define COMMIT_INTERVAL_MS 2000

struct transfer {
    struct mending mending; /* first, for its functions */
    struct sender_run *run;
    struct topic_table *record;
    struct scan scan;    /* the last */
    bool settles_digest; /* what is done for the table makes its readers' rows the source's */
};

static struct transfer begin_transfer(struct sender_run *run, const struct table_definition *table)
{
    struct topic_table *record = topic_state_table(&run->state, table->schema, table->name);
    return (struct transfer){
        .mending.table = {&run->snapshot, table, record->is_sent, .notes = record->notes,
                          .has_all_inserts = record->has_all_inserts},
        .run = run,
        .scan = {run->sender->feed, run->snapshot.id, table, .meter = &run->sender->status.meters[0]},
        .record = record};
}

/* The receiver may be zeroed. */
static bool scan(struct transfer *transfer, struct receiver receiver, struct error *err)
{
    transfer->scan.receiver = receiver;
    return scan_table(&transfer->scan, transfer->run->stop, err);
}

static bool commit_if_due(struct sender_run *run, struct error *err)
{
    int64_t interval_ms = (int64_t)test_size("RUNNEL_COPY_COMMIT_MS", COMMIT_INTERVAL_MS);
    return clock_steady_ms() - run->committed_ms < interval_ms || sender_commit(run, err);
}

static bool is_running_out(const struct sender_run *run)
{
    int64_t limit_ms = producer_transaction_limit_ms(run->producer);
    return producer_transaction_ms(run->producer) >=
           (int64_t)test_size("RUNNEL_KAFKA_LONG_MS", (uint64_t)limit_ms / 2);
}

static void settle(struct transfer *transfer)
{
    struct sender *sender = transfer->run->sender;
    topic_state_settle(transfer->record);
    sender->fruitless_snapshots = 0;
    if (!transfer->settles_digest)
        return;
    topic_state_set_digest(transfer->record, transfer->scan.digest);
    topic_state_prove(transfer->record);
}

/* Digests */

bool transfer_trust(struct sender_run *run, const struct table_definition *table, struct error *err)
{
    struct transfer transfer = begin_transfer(run, table);
    if (!scan(&transfer, (struct receiver){0}, err))
        return false;
    topic_state_set_digest(transfer.record, transfer.scan.digest);
    transfer.record->is_trusted = true;
    topic_state_prove(transfer.record);
    return true;
}

bool transfer_check(struct sender_run *run, const struct table_definition *table, struct error *err)
{
    struct transfer transfer = begin_transfer(run, table);
    struct topic_table *record = transfer.record;
    if (record->digest.is_known && !scan(&transfer, (struct receiver){0}, err))
        return false;
    record->is_unchanged = digest_equal(&record->digest, &transfer.scan.digest);
    if (record->is_unchanged)
        topic_state_prove(record);
    else if ((~record->needs & (NEEDS_ROWS | NEEDS_DELETES)) != 0)
        topic_state_mark_digest_stale(&run->state, record, record->digest.is_known);
    return true;
}

/* Mending */

static struct transfer *transfer_of(struct mending *mending)
{
    return (struct transfer *)mending;
}

static bool read_rows(struct mending *mending, struct receiver receiver, struct error *err)
{
    return scan(transfer_of(mending), receiver, err);
}

static bool commit(struct mending *mending, struct error *err)
{
    return sender_commit(transfer_of(mending)->run, err);
}

static bool commit_if_long(struct mending *mending, struct error *err)
{
    if (!is_running_out(transfer_of(mending)->run))
        return true;
    topic_state_set_digest(transfer_of(mending)->record, (struct digest){0});
    return commit(mending, err);
}

static void take_result(struct transfer *transfer)
{
    struct topic_table *record = transfer->record;
    record->needs = transfer->mending.needs & (NEEDS_ROWS | NEEDS_COPY);
    record->is_dirty = true;
    if (record->needs == 0)
        settle(transfer);
}

static bool commit_result(struct mending *mending, struct error *err)
{
    take_result(transfer_of(mending));
    return commit(mending, err);
}

bool transfer_mend(struct sender_run *run, const struct table_definition *table, struct error *err)
{
    struct transfer transfer = begin_transfer(run, table);
    struct topic_table *record = transfer.record;
    struct mending *mending = &transfer.mending;
    unsigned needs = record->is_sent ? record->needs : NEEDS_MENDING;
    if (run->encoding->ask->mend == NULL) {
        if (needs == NEEDS_DELETES && !publishes_removals(table))
            settle(&transfer);
        return true;
    }
    /* To send its rows counts as its proof, so those that left unseen must be found too. */
    if (record->is_unproven && (needs & (NEEDS_ROWS | NEEDS_COPY)) != 0)
        needs |= NEEDS_DELETES;
    *mending =
        (struct mending){mending->table,
                         record->stale_reason != NULL ? record->stale_reason : "its topic has earlier events",
                         needs,
                         record->is_unchanged,
                         record->keeps_rows,
                         record->former_names,
                         read_rows,
                         commit,
                         commit_if_long,
                         commit_result};
    transfer.settles_digest = (needs & (NEEDS_ROWS | NEEDS_BASELINE)) != 0 && !record->is_unchanged;
    if (!run->encoding->ask->mend(run->encoding, mending, err) ||
        (needs == NEEDS_BASELINE && !transfer.scan.digest.is_known && digest_needs_baseline(table) &&
         !scan(&transfer, (struct receiver){0}, err)))
        return false;
    take_result(&transfer);
    run->sender->status.reconciles +=
        mending->table.is_again && needs != NEEDS_BASELINE && record->needs == 0;
    return true;
}

/* Copying */

static bool send_rows(void *context, struct bytes rows, struct error *err)
{
    struct transfer *transfer = context;
    struct sender_run *run = transfer->run;
    struct topic_table *record = transfer->record;
    if (!run->encoding->ask->rows(run->encoding, rows, err))
        return false;
    crash_point("kafka_rows_sent");
    if (!run->encoding->is_events)
        return commit_if_due(run, err);
    if (!is_running_out(run))
        return true;
    /* Readers get some of its rows now, so they must get its changes too, should the rest have to wait for
     * another snapshot. */
    record->is_sent = record->is_dirty = true;
    topic_state_mark_stale(&run->state, record,
                           "if it is interrupted now, because it takes several Kafka transactions",
                           NEEDS_ROWS, true);
    record->needs = NEEDS_ROWS;
    topic_state_set_digest(record, (struct digest){0});
    return sender_commit(run, err);
}

bool transfer_copy(struct sender_run *run, const struct table_definition *table, bool is_last,
                   struct error *err)
{
    struct encoding *encoding = run->encoding;
    struct transfer transfer = begin_transfer(run, table);
    struct sent_table *sent = &transfer.mending.table;
    sent->is_last = is_last;
    transfer.settles_digest = true;
    if (!encoding->ask->begin_table(encoding, sent, err) ||
        !scan(&transfer, (struct receiver){send_rows, &transfer}, err) ||
        !encoding->ask->end_table(encoding, transfer.scan.rows, err))
        return false;
    settle(&transfer);
    transfer.record->rows = transfer.scan.rows;
    run->sender->status.reconciles += sent->is_again;
    log_info("sent %s%s: %lld row%s", table->label, sent->is_again ? " again" : "",
             (long long)transfer.scan.rows, text_plural(transfer.scan.rows));
    return commit_if_due(run, err);
}
