#include "subscriber/stream/sequence.h"

#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/change/departure.h"
#include "core/change/name.h"
#include "core/pg/bound.h"
#include "feed/feed.h"

#include <stdlib.h>

enum sequence_verdict {
    SEQUENCE_NEW,
    SEQUENCE_REPEAT,
    SEQUENCE_AT_LIMIT, /* it begins a transaction that is not taken */
    SEQUENCE_FAILED,   /* with ERROR_GAP */
};

struct block_reading {
    struct sequence *sequence;
    struct batch *batch;
    struct batch_shape **shapes; /* by their number in the block */
    size_t shape_count;
    struct bytes *encoded; /* as the block has them */
    size_t encoded_count;
    struct bytes record; /* the one that is being taken */
};

/* For the changes of a MATCH_STRANGER, which a snapshot will have. Nothing writes to either. */
static struct batch_table no_table = {.label = "", .is_left_out = true};
static struct batch_shape strange_shape = {.table = &no_table};

bool sequence_malformed(struct error *err)
{
    error_set(err, ERROR_GAP, "a block of the journal holds a malformed record");
    return false;
}

static bool diverged(struct error *err)
{
    error_set(err, ERROR_GAP, "%s", reason_text(REASON_DIVERGES));
    return false;
}

static enum sequence_verdict take_begin(struct sequence *sequence, const struct record *record,
                                        struct error *err)
{
    sequence->is_repeat = sequence->previous_lsn != sequence->marker.commit.end_lsn;
    if (sequence->is_repeat && record->commit.lsn >= sequence->marker.commit.end_lsn) {
        diverged(err);
        return SEQUENCE_FAILED;
    }
    if (!sequence->is_repeat && record->commit.lsn >= sequence->options.limit_lsn)
        return SEQUENCE_AT_LIMIT;
    sequence->transaction = record->commit;
    sequence->ordinal = 0;
    sequence->has_definition = false;
    sequence->change_lsn = record->commit.lsn;
    sequence->in_transaction = true;
    return sequence->is_repeat ? SEQUENCE_REPEAT : SEQUENCE_NEW;
}

static bool take_commit(struct sequence *sequence, const struct block_header *header,
                        const struct record *record, struct error *err)
{
    const struct commit *last = &sequence->marker.commit;
    sequence->in_transaction = false;
    sequence->previous_lsn = sequence->transaction.end_lsn = record->commit.end_lsn;
    if (!sequence->is_repeat) {
        sequence->marker = header->end;
        sequence->marker.commit = sequence->transaction;
        sequence->marker.block = header->number;
        return true;
    }
    bool is_the_marker =
        last->lsn == 0 ? record->commit.end_lsn == last->end_lsn : commit_equal(&sequence->transaction, last);
    return record->commit.end_lsn < last->end_lsn || is_the_marker || diverged(err);
}

static bool enter_block(struct sequence *sequence, const struct block_header *header, struct error *err)
{
    if (!sequence->in_transaction)
        sequence->previous_lsn = header->start_lsn;
    return header->end.source_id == sequence->marker.source_id || diverged(err);
}

static enum sequence_verdict sequence_next(struct sequence *sequence, const struct block_header *header,
                                           struct reader *records, struct record *record, struct error *err)
{
    if (!record_decode(records, record) || sequence->in_transaction == (record->kind == RECORD_BEGIN)) {
        sequence_malformed(err);
        return SEQUENCE_FAILED;
    }
    if (record->kind == RECORD_BEGIN)
        return take_begin(sequence, record, err);
    sequence->has_definition |= record->kind == RECORD_NOTICE && record->notice == NOTICE_DEFINED;
    record->lsn = sequence->change_lsn += (uint64_t)record->lsn_step;
    if (record->kind == RECORD_COMMIT && !take_commit(sequence, header, record, err))
        return SEQUENCE_FAILED;
    return sequence->is_repeat ? SEQUENCE_REPEAT : SEQUENCE_NEW;
}

static bool is_left_out(const struct sequence_options *options, const char *label)
{
    return options->only != NULL ? json_object_get(options->only, label) == NULL
                                 : json_object_get(options->left_out, label) != NULL;
}

static struct batch_shape *checked_shape(struct block_reading *reading, struct bytes encoded)
{
    const struct sequence_options *options = &reading->sequence->options;
    struct batch_shape *shape = batch_shape(reading->batch, encoded, options->key_orders);
    if (shape == NULL)
        return NULL;
    shape->table->is_left_out = is_left_out(options, shape->table->label);
    return shape->shape.bound[0] == '\0' || bound_is_plain(shape->shape.bound) ? shape : NULL;
}

/* Under the name that its table is listed by. */
static struct batch_shape *listed_shape(struct block_reading *reading, struct shape shape)
{
    if (table_ids_match(&reading->sequence->options.ids, shape.oid, &shape.schema, &shape.table) ==
        MATCH_STRANGER)
        return &strange_shape;
    struct buffer encoded = {0};
    shape_encode(&encoded, &shape);
    struct batch_shape *listed = checked_shape(reading, buffer_bytes(&encoded));
    buffer_free(&encoded);
    return listed;
}

static struct batch_shape *read_shape(struct block_reading *reading, struct bytes encoded)
{
    /* Every block repeats its shapes. One that the batch has is under a listed name, and stays so. */
    struct batch_shape *listed = batch_find_shape(reading->batch, encoded);
    if (listed != NULL && listed->shape.bound[0] == '\0')
        return listed;
    struct arena arena = {0};
    struct shape shape;
    listed = shape_decode(encoded, &arena, &shape) ? listed_shape(reading, shape) : NULL;
    arena_free(&arena);
    return listed;
}

static struct batch_shape *shape_of(struct block_reading *reading, const struct record *record)
{
    if (record->kind != RECORD_TRUNCATE)
        return record->shape < reading->shape_count ? reading->shapes[record->shape] : NULL;
    return listed_shape(reading, (struct shape){record->schema, record->table, IDENTITY_NONE, record->text,
                                                .oid = record->oid});
}

static void keep_named(struct block_reading *reading, const struct record *record)
{
    struct batch *batch = reading->batch;
    if (!reading->sequence->options.keeps_records)
        return;
    struct record *named = arena_take(&batch->arena, sizeof *named);
    *named = *record;
    named->schema = arena_string(&batch->arena, record->schema);
    named->table = arena_string(&batch->arena, record->table);
    *ARRAY_PUSH(batch->kept, batch->kept_count) = (struct kept_record){.named = named};
}

/* Any record but a shape or a notice. It has been taken, so its shape is known. */
static void keep(struct block_reading *reading, const struct record *record)
{
    struct batch *batch = reading->batch;
    bool is_of_table =
        record->kind != RECORD_BEGIN && record->kind != RECORD_COMMIT && record->kind != RECORD_HEARTBEAT;
    struct batch_shape *shape = is_of_table ? shape_of(reading, record) : NULL;
    if ((is_of_table && shape->table->is_left_out) ||
        (record->kind == RECORD_FIRST_ROW && !reading->sequence->has_definition))
        return;
    if (record->kind != RECORD_TRUNCATE) {
        *ARRAY_PUSH(batch->kept, batch->kept_count) =
            (struct kept_record){reading->record, record->lsn, shape, NULL};
        return;
    }
    struct record truncate = *record;
    truncate.schema = shape->shape.schema;
    truncate.table = shape->shape.table;
    keep_named(reading, &truncate);
}

static bool drops_removal(struct block_reading *reading, const struct record *record)
{
    const struct sequence_options *options = &reading->sequence->options;
    const struct batch_shape *shape =
        json_object_size(options->exceptions) > 0 ? shape_of(reading, record) : NULL;
    return options->drops_removals !=
           (shape != NULL && json_object_get(options->exceptions, shape->table->label) != NULL);
}

static bool take_change(struct block_reading *reading, const struct record *record, bool is_departure,
                        struct error *err)
{
    struct sequence *sequence = reading->sequence;
    sequence->ordinal++;
    if ((record->kind == RECORD_DELETE || record->kind == RECORD_TRUNCATE) && drops_removal(reading, record))
        return true;
    struct change change = {.kind = record->kind,
                            .is_departure = is_departure,
                            .lsn = sequence->transaction.lsn,
                            .time_us = sequence->transaction.time_us,
                            .ordinal = sequence->ordinal,
                            .shape = shape_of(reading, record),
                            .old_tuple = record->old_tuple,
                            .new_tuple = record->new_tuple};
    return (change.shape != NULL && (change.shape->table->is_left_out || sequence->options.keeps_records ||
                                     batch_add_change(reading->batch, &change))) ||
           sequence_malformed(err);
}

static bool take_first_row(struct block_reading *reading, const struct record *row, struct error *err)
{
    const struct sequence *sequence = reading->sequence;
    const struct batch_shape *shape = shape_of(reading, row);
    if (shape == NULL)
        return sequence_malformed(err);
    struct record insert = *row;
    insert.kind = RECORD_INSERT;
    const json_t *lsn = json_object_get(sequence->options.first_rows, shape->table->label);
    bool is_taken = lsn != NULL && (!sequence->has_definition ||
                                    (uint64_t)json_integer_value(lsn) == sequence->transaction.lsn);
    return !is_taken || take_change(reading, &insert, false, err);
}

/* Just after a BEGIN, which is in one block with the record that follows it. */
static bool stop_at_definition(struct block_reading *reading, struct reader next)
{
    struct sequence *sequence = reading->sequence;
    struct record notice;
    if (!sequence->options.stops_at_definitions || next.left == 0 || next.at[0] != RECORD_NOTICE ||
        sequence->transaction.lsn == sequence->options.passed_definition_lsn ||
        !record_decode(&next, &notice) || notice.notice != NOTICE_DEFINED)
        return false;
    reading->batch->definition = (struct batch_definition){
        sequence->transaction.lsn, sequence->transaction.time_us,
        arena_string(&reading->batch->arena, name_label(notice.schema, notice.table).text), notice.text};
    sequence->in_transaction = false;
    return true;
}

/* From here on, the block's shapes may be of other listed tables. */
static void forget_table(struct block_reading *reading, uint32_t oid, const char *label, bool frees_name)
{
    table_ids_forget(&reading->sequence->options.ids, oid, label, frees_name);
    for (size_t i = 0; i < reading->shape_count; i++)
        reading->shapes[i] = read_shape(reading, reading->encoded[i]);
}

static void add_notice(struct block_reading *reading, struct record notice)
{
    const struct sequence_options *options = &reading->sequence->options;
    struct batch *batch = reading->batch;
    struct label now = name_label(notice.schema, notice.table);
    enum id_match match = table_ids_match(&options->ids, notice.oid, &notice.schema, &notice.table);
    struct label label = name_label(notice.schema, notice.table);
    bool is_listed = match == MATCH_SAME || match == MATCH_RENAMED;
    bool is_of_name = is_listed && notice.reason_code == REASON_RENAMED;
    bool is_replaced = is_listed && notice.reason_code == REASON_NEW_TABLE;
    bool is_gone = is_listed && notice.notice == NOTICE_GONE && !is_of_name;
    /* Its successor has the name that it had last, which is not the listed one. */
    if (is_replaced && match == MATCH_RENAMED) {
        notice.notice = NOTICE_GONE;
        if (!is_left_out(options, now.text))
            batch_add_rename(batch, now.text, NULL);
    }
    if (!is_left_out(options, label.text)) {
        if (match == MATCH_STRANGER)
            batch_add_rename(batch, label.text, NULL);
        else if (!is_of_name)
            batch_add_notice(batch, &notice);
        else if (notice.notice != NOTICE_GONE)
            batch_add_rename(batch, label.text, now.text);
        /* It was renamed between its definition and the watch's first sight of it, so no other notice says
         * so. */
        if (match == MATCH_RENAMED && notice.notice == NOTICE_ADDED && !is_of_name)
            batch_add_rename(batch, label.text, now.text);
        if (match != MATCH_STRANGER && !is_of_name)
            keep_named(reading, &notice);
    } else if (options->only == NULL &&
               (notice.notice == NOTICE_ADDED || notice.reason_code == REASON_NEW_TABLE ||
                (notice.notice == NOTICE_STALE && notice.reason_code == REASON_RENAMED))) {
        batch->replaced = batch->replaced != NULL ? batch->replaced : json_object();
        json_object_set_new_nocheck(batch->replaced, label.text, json_true());
    }
    if (is_replaced || is_gone)
        forget_table(reading, notice.oid, label.text, is_replaced && match == MATCH_SAME);
}

/* Notices are dealt with ahead of a batch's changes, but an exact departure holds only at its own place. */
static bool take_notice(struct block_reading *reading, const struct record *notice, struct error *err)
{
    if (notice->notice == NOTICE_DEFINED) {
        if (!is_left_out(&reading->sequence->options, name_label(notice->schema, notice->table).text))
            keep_named(reading, notice);
        return true;
    }
    add_notice(reading, *notice);
    struct departure departure = departure_parse(notice->notice == NOTICE_RETIRED ? notice->text : "");
    struct record removal = {.kind = RECORD_TRUNCATE,
                             .schema = notice->schema,
                             .table = notice->table,
                             .oid = notice->oid,
                             .text = departure.bound};
    return !departure.is_exact || take_change(reading, &removal, true, err);
}

static void take_sequences(struct block_reading *reading, const struct record *notice)
{
    if (reading->batch->only_tables != NULL)
        return;
    if (reading->sequence->options.keeps_records)
        keep_named(reading, notice);
    else
        batch_add_sequences(reading->batch, notice->text, reading->sequence->transaction.lsn);
}

static bool take_record(struct block_reading *reading, const struct record *record, struct error *err)
{
    struct sequence *sequence = reading->sequence;
    struct batch *batch = reading->batch;
    if (record->kind == RECORD_BEGIN && (batch->is_at_limit || !sequence->options.keeps_records))
        return true;
    if (!sequence->is_repeat && batch->first_time_us == 0)
        batch->first_time_us = GREATER(sequence->transaction.time_us, 1);
    if (record->kind == RECORD_BEGIN || record->kind == RECORD_COMMIT)
        return true;
    if (record->kind == RECORD_SHAPE) {
        *ARRAY_PUSH(reading->shapes, reading->shape_count) = read_shape(reading, record->new_tuple);
        *ARRAY_PUSH(reading->encoded, reading->encoded_count) = record->new_tuple;
        return true;
    }
    if (sequence->is_repeat)
        return true;
    if (record->kind == RECORD_NOTICE && record->notice == NOTICE_BEHIND) {
        batch->behind = batch->only_tables == NULL ? record->text : NULL;
        return true;
    }
    if (record->kind == RECORD_NOTICE && record->notice == NOTICE_SEQUENCES) {
        take_sequences(reading, record);
        return true;
    }
    if (record->kind == RECORD_NOTICE)
        return take_notice(reading, record, err);
    if (record->kind == RECORD_FIRST_ROW)
        return take_first_row(reading, record, err);
    if (record->kind != RECORD_HEARTBEAT)
        return take_change(reading, record, false, err);
    if (record->commit.time_us != 0 && batch->only_tables == NULL)
        batch->heartbeat_us = record->commit.time_us;
    return true;
}

bool sequence_read(struct sequence *sequence, const struct block_header *header, char *records,
                   struct batch *batch, struct error *err)
{
    struct block_reading reading = {sequence, batch, .shapes = NULL};
    struct reader in = reader_of((struct bytes){records, header->records_size});
    batch->only_tables = sequence->options.only;
    batch_adopt(batch, records, header->records_size);
    bool ok = enter_block(sequence, header, err);
    while (ok && in.left > 0 && !batch->is_at_limit) {
        struct record record;
        reading.record = (struct bytes){in.at, in.left};
        enum sequence_verdict verdict = sequence_next(sequence, header, &in, &record, err);
        batch->is_at_limit =
            verdict == SEQUENCE_AT_LIMIT ||
            (verdict == SEQUENCE_NEW && record.kind == RECORD_BEGIN && stop_at_definition(&reading, in));
        batch->limit_epoch = header->end.epoch;
        ok = verdict != SEQUENCE_FAILED && take_record(&reading, &record, err);
        if (ok && sequence->options.keeps_records && verdict == SEQUENCE_NEW && !batch->is_at_limit &&
            record.kind != RECORD_SHAPE && record.kind != RECORD_NOTICE)
            keep(&reading, &record);
    }
    batch->end = sequence->marker;
    batch->ends_in_transaction = sequence->in_transaction && !sequence->is_repeat;
    free((void *)reading.shapes);
    free(reading.encoded);
    return ok;
}

bool sequence_walk(const struct batch *batch, record_visitor *visit, void *context, struct error *err)
{
    for (const struct kept_record *kept = batch->kept; kept < batch->kept + batch->kept_count; kept++) {
        struct record record;
        struct reader in = reader_of(kept->encoded);
        if (kept->named != NULL)
            record = *kept->named;
        else if (record_decode(&in, &record))
            record.lsn = kept->lsn;
        else
            return sequence_malformed(err);
        if (!visit(context, &record, kept->shape, err))
            return false;
    }
    return true;
}
