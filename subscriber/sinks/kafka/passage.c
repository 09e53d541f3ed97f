#include "subscriber/sinks/kafka/passage.h"

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/base/text.h"

#include <stdlib.h>

struct known_shape {
    struct sent_shape sent;
    const struct manifest_table *table;
    UT_hash_handle hh;
};

/* By their number in the block. */
struct block_shapes {
    struct known_shape **items;
    size_t count;
};

void passage_free(struct passage *passage)
{
    passage_rewind(passage);
    HASH_CLEAR(hh, passage->known);
    arena_free(&passage->arena);
    buffer_free(&passage->records);
    block_codec_free(&passage->codec);
}

void passage_rewind(struct passage *passage)
{
    struct feed *feed = passage->run->sender->feed;
    if (passage->is_reading)
        feed->ask->end_reading(feed);
    passage->is_reading = passage->is_at_limit = passage->sequence.in_transaction = false;
}

static bool add_shape(struct passage *passage, struct block_shapes *shapes, struct bytes encoded,
                      struct error *err)
{
    struct known_shape *known;
    HASH_FIND(hh, passage->known, encoded.data, encoded.size, known);
    if (known == NULL) {
        known = arena_zeroed(&passage->arena, sizeof *known);
        known->sent.encoded = arena_copy(&passage->arena, encoded);
        if (!shape_decode(known->sent.encoded, &passage->arena, &known->sent.shape))
            return sequence_malformed(err);
        known->table =
            manifest_table(&passage->run->manifest, known->sent.shape.schema, known->sent.shape.table);
        known->sent.label = known->table->label;
        known->sent.definition = &known->table->definition;
        HASH_ADD_KEYPTR(hh, passage->known, known->sent.encoded.data, encoded.size, known);
    }
    *ARRAY_PUSH(shapes->items, shapes->count) = known;
    return true;
}

static void take_notice(struct sender_run *run, const struct record *notice)
{
    struct manifest *manifest = &run->manifest;
    struct manifest_table *table = manifest_table(manifest, notice->schema, notice->table);
    manifest->needs_tables |= notice->notice == NOTICE_ADDED || notice->notice == NOTICE_LINEAGE ||
                              (!table->is_listed && notice->notice != NOTICE_GONE);
    if (notice->notice == NOTICE_GONE)
        manifest_let_go(table);
    else if (notice->notice == NOTICE_DOUBT && run->encoding->is_events &&
             text_equal(notice->text, DOUBT_OF_COLUMNS))
        manifest->needs_tables = true;
    else if (notice->notice == NOTICE_WRITTEN)
        manifest_doubt(table, "it was updated or deleted from, and is published for inserts only", false);
    else if (notice->notice == NOTICE_SERIES)
        manifest_doubt(table, "the tags of a series have changed", true);
    else if (notice->notice == NOTICE_DOUBT || notice->notice == NOTICE_TRUNCATED)
        manifest_doubt(table, notice->text, false);
}

static bool takes_changes(const struct sender_run *run, const struct manifest_table *table)
{
    return table->is_sent || table->is_late ||
           (run->encoding->is_events && run->manifest.has_had_cut && !table->is_listed);
}

static bool pass_on(struct passage *passage, const struct block_shapes *shapes, const struct record *record,
                    struct error *err)
{
    struct sender_run *run = passage->run;
    struct sent_shape *shape = NULL;
    switch (record->kind) {
    case RECORD_BEGIN:
        if (record->commit.lsn == run->sender->refused_lsn && run->unsaved_ms != 0 &&
            !sender_commit(run, err))
            return false;
        if (run->sender->status.behind_since_us == 0)
            run->sender->status.behind_since_us = record->commit.time_us;
        break;
    case RECORD_COMMIT:
        run->manifest.marker = passage->sequence.marker;
        run->unsaved_ms = run->unsaved_ms != 0 ? run->unsaved_ms : clock_steady_ms();
        break;
    case RECORD_HEARTBEAT:
        run->heard_us = record->commit.time_us != 0 ? record->commit.time_us : run->heard_us;
        break;
    case RECORD_NOTICE:
        if (record->notice == NOTICE_ALTERED) /* a reader would wait for a cut, and none comes */
            return true;
        if (record->notice == NOTICE_UNPROVEN)
            return true;
        take_notice(run, record);
        break;
    case RECORD_TRUNCATE:
        if (!takes_changes(run, manifest_table(&run->manifest, record->schema, record->table)))
            return true;
        run->changes++;
        break;
    default:
        if (record->shape >= shapes->count)
            return sequence_malformed(err);
        if (!takes_changes(run, shapes->items[record->shape]->table))
            return true;
        shape = &shapes->items[record->shape]->sent;
        run->changes++;
        run->bytes += record->old_tuple.size + record->new_tuple.size;
    }
    return run->encoding->ask->record(run->encoding, record, shape, err);
}

static bool take_records(struct passage *passage, const struct block_header *header, struct error *err)
{
    struct block_shapes shapes = {0};
    struct reader in = reader_of(buffer_bytes(&passage->records));
    bool ok = sequence_enter_block(&passage->sequence, header, err);
    while (ok && in.left > 0 && !passage->is_at_limit) {
        struct record record;
        enum sequence_verdict verdict = sequence_next(&passage->sequence, header, &in, &record, err);
        passage->is_at_limit = verdict == SEQUENCE_AT_LIMIT;
        if (verdict == SEQUENCE_FAILED)
            ok = false;
        else if (record.kind == RECORD_SHAPE)
            ok = add_shape(passage, &shapes, record.new_tuple, err);
        else if (verdict == SEQUENCE_NEW)
            ok = pass_on(passage, &shapes, &record, err);
    }
    passage->limit_epoch = header->end.epoch;
    free((void *)shapes.items);
    return ok;
}

bool passage_read(struct passage *passage, int64_t timeout_ms, bool *has_read, struct error *err)
{
    const struct sender_run *run = passage->run;
    struct feed *feed = run->sender->feed;
    struct block_header header;
    struct bytes block;
    if (!passage->is_reading) {
        passage->sequence = (struct sequence){.marker = run->manifest.marker};
        if (!feed->ask->seek(feed, &run->manifest.marker, run->stop, err))
            return false;
    }
    passage->is_reading = true;
    passage->sequence.options.limit_lsn = run->cut.id != 0 ? run->cut.lsn : NO_LIMIT;
    if (!feed->ask->read(feed, timeout_ms, run->stop, &block, err))
        return false;
    if (!(*has_read = block.size > 0))
        return true;
    buffer_reset(&passage->records);
    if (!block_verify(block, &header) ||
        !block_decompress(&passage->codec, block, &header,
                          buffer_room(&passage->records, header.records_size))) {
        error_set(err, ERROR_GAP, "a block of the journal is damaged");
        return false;
    }
    passage->records.size = header.records_size;
    return take_records(passage, &header, err);
}
