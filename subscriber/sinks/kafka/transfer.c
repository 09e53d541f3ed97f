#include "subscriber/sinks/kafka/transfer.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "subscriber/cut/pages.h"
#include "subscriber/sinks/kafka/copied_rows.h"

#define COMMIT_INTERVAL_MS 2000

struct transfer {
    struct mending mending; /* first, for its functions */
    struct sender_run *run;
    const struct table_definition *table;
    struct manifest_table *record;
    bool settles_digest; /* what is done for the table makes its readers' rows the source's */

    /* Of the last scan. */
    struct receiver receiver;
    const struct shape *shape;
    struct value *values;
    struct buffer texts;
    int64_t rows;
    struct digest digest;
};

static struct transfer begin_transfer(struct sender_run *run, const struct table_definition *table)
{
    struct manifest_table *record = manifest_table(&run->manifest, table->schema, table->name);
    return (struct transfer){.mending.table = {&run->cut, table, record->is_sent, .notes = record->notes},
                             .run = run,
                             .table = table,
                             .record = record};
}

/* Scanning */

static bool count_rows(void *context, struct bytes rows, struct error *err)
{
    struct transfer *transfer = context;
    for (struct reader in = reader_of(rows); transfer->digest.is_known && in.left > 0;) {
        if (!copied_rows_split(copied_rows_next(&in), transfer->shape, transfer->values, &transfer->texts,
                               err))
            return false;
        digest_add_row(&transfer->digest, transfer->shape, transfer->values);
    }
    uint64_t count = pages_count_rows(rows);
    transfer->rows += (int64_t)count;
    transfer->run->sender->status.work.rows += count;
    return transfer->receiver.take == NULL || transfer->receiver.take(transfer->receiver.context, rows, err);
}

/* The receiver may be zeroed. */
static bool scan(struct transfer *transfer, struct receiver receiver, struct error *err)
{
    static const uint64_t only_bucket = 0;
    struct sender_run *run = transfer->run;
    const struct table_definition *table = transfer->table;
    struct feed *feed = run->sender->feed;
    struct meter *meter = &run->sender->status.work;
    struct arena arena = {0};
    struct feed_column *columns = arena_zeroed(&arena, table->column_count * sizeof *columns);
    struct feed_range range = {
        .cut = run->cut.id, .table = table->label, .columns = columns, .buckets = {0, &only_bucket, 1}};
    transfer->receiver = receiver;
    transfer->shape = copied_rows_shape(&arena, table);
    transfer->values = arena_take(&arena, table->column_count * sizeof *transfer->values);
    transfer->rows = 0;
    transfer->digest = (struct digest){.is_known = digest_is_wanted(table)};
    for (; range.column_count < transfer->shape->column_count; range.column_count++)
        columns[range.column_count].name = transfer->shape->columns[range.column_count].name;
    bool ok = true;
    while (ok && pages_next_range(table, test_size("RUNNEL_RANGE_PAGES", PAGES_PER_COPY), &range)) {
        ok = feed->ask->read_range(feed, &range, (struct receiver){count_rows, transfer}, run->stop, err);
        meter->bytes_done += pages_range_bytes(&table->leaves[range.leaf], range.first_page, range.end_page);
    }
    buffer_free(&transfer->texts);
    arena_free(&arena);
    return ok;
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
    manifest_settle(transfer->record);
    sender->fruitless_cuts = 0;
    if (!transfer->settles_digest)
        return;
    manifest_set_digest(transfer->record, transfer->digest);
    manifest_prove(transfer->record);
}

/* Proving */

bool transfer_prove(struct sender_run *run, const struct table_definition *table, struct error *err)
{
    struct transfer transfer = begin_transfer(run, table);
    struct manifest_table *record = transfer.record;
    bool takes_on_trust =
        record->is_trusted && !record->digest.is_known && record->needs == 0 && digest_is_wanted(table);
    if ((record->digest.is_known || takes_on_trust) && !scan(&transfer, (struct receiver){0}, err))
        return false;
    if (takes_on_trust) {
        manifest_set_digest(record, transfer.digest);
        record->is_trusted = true;
    }
    record->is_unchanged = digest_equal(&record->digest, &transfer.digest);
    if (record->is_unchanged)
        manifest_prove(record);
    else if (record->digest.is_known)
        manifest_doubt(&run->manifest, record,
                       "it was updated or deleted from, and is published for inserts only", NEEDS_MENDING,
                       false);
    else
        manifest_doubt(&run->manifest, record, "it may have changed without events",
                       NEEDS_ROWS | NEEDS_DELETES, true);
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
    manifest_set_digest(transfer_of(mending)->record, (struct digest){0});
    return commit(mending, err);
}

static void take_result(struct transfer *transfer)
{
    struct manifest_table *record = transfer->record;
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
    struct manifest_table *record = transfer.record;
    struct mending *mending = &transfer.mending;
    unsigned needs = record->is_sent ? record->needs : NEEDS_MENDING;
    if (run->encoding->ask->mend == NULL) {
        if (needs == NEEDS_DELETES && (table->operations & (OPERATION_DELETE | OPERATION_TRUNCATE)) == 0)
            settle(&transfer);
        return true;
    }
    *mending = (struct mending){mending->table,
                                record->doubt != NULL ? record->doubt : "its topic has earlier events",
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
        (needs == NEEDS_BASELINE && !transfer.digest.is_known && digest_needs_baseline(table) &&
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
    struct manifest_table *record = transfer->record;
    if (!run->encoding->ask->rows(run->encoding, rows, err))
        return false;
    crash_point("kafka_rows_sent");
    if (!run->encoding->is_events)
        return commit_if_due(run, err);
    if (!is_running_out(run))
        return true;
    /* Readers get some of its rows now, so they must get its changes too, should the rest have to wait for
     * another cut. */
    record->is_sent = record->is_dirty = true;
    manifest_doubt(&run->manifest, record,
                   "if it is interrupted now, because it takes several Kafka transactions", NEEDS_ROWS, true);
    record->needs = NEEDS_ROWS;
    manifest_set_digest(record, (struct digest){0});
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
        !encoding->ask->end_table(encoding, transfer.rows, err))
        return false;
    settle(&transfer);
    transfer.record->rows = transfer.rows;
    run->sender->status.reconciles += sent->is_again;
    log_info("sent %s%s: %lld row%s", table->label, sent->is_again ? " again" : "", (long long)transfer.rows,
             text_plural(transfer.rows));
    return commit_if_due(run, err);
}
