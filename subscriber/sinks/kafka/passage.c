#include "subscriber/sinks/kafka/passage.h"

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/change/departure.h"

#include <stdlib.h>

struct known_shape {
    struct sent_shape sent;
    struct topic_table *table;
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
            topic_state_table(&passage->run->state, known->sent.shape.schema, known->sent.shape.table);
        known->sent.label = known->table->label;
        known->sent.definition = &known->table->definition;
        HASH_ADD_KEYPTR(hh, passage->known, known->sent.encoded.data, encoded.size, known);
    }
    *ARRAY_PUSH(shapes->items, shapes->count) = known;
    return true;
}

/* Rows have left with a leaf. A reader of Runnel's format deletes them by its bound, if that is exact. */
static void lose_leaf(struct sender_run *run, struct topic_table *table, const char *reason, bool is_exact)
{
    topic_state_set_digest(table, (struct digest){0});
    if (run->encoding->is_events || !is_exact)
        topic_state_mark_stale(&run->state, table, reason, NEEDS_DELETES, true);
}

/* Returns whether the encoding is to hear of it. A reader would wait for a snapshot after those that it must
 * not.
 */
static bool take_notice(struct sender_run *run, const struct record *notice)
{
    struct topic_state *state = &run->state;
    struct topic_table *table = topic_state_table(state, notice->schema, notice->table);
    switch (notice->notice) {
    case NOTICE_ALTERED:
    case NOTICE_DEFINED:
        return false;
    case NOTICE_WRITTEN:
        table->is_written = true;
        if (table->is_trusted) {
            topic_state_set_digest(table, (struct digest){0});
            table->is_unproven = true;
        }
        return false;
    case NOTICE_UNPROVEN:
        /* A restart may have lost which leaves were meant. */
        if (table->is_unproven && json_object_size(table->recent.leaves) == 0)
            recent_take_notice(&table->recent, "");
        table->is_dirty |= table->is_listed && !table->is_unproven;
        table->is_unproven = true;
        table->is_unproven_after_snapshot |= run->snapshot.id != 0 || run->proving.stage != PROVING_IDLE;
        if (!table->is_listed)
            return false;
        /* Soon, because an update of a new chunk's rows would spoil its proof. */
        table->is_written |= notice->text[0] != '\0';
        recent_take_notice(&table->recent, notice->text);
        return false;
    case NOTICE_GONE:
        topic_state_let_go(table);
        return true;
    case NOTICE_ADDED:
    case NOTICE_LINEAGE:
        state->needs_tables = true;
        break;
    case NOTICE_STALE:
        if (run->encoding->is_events && notice->reason_code == REASON_COLUMNS)
            state->needs_tables = true;
        else
            topic_state_mark_stale(state, table, notice->text, NEEDS_MENDING, false);
        break;
    case NOTICE_SERIES:
        topic_state_mark_stale(state, table, "the tags of a series have changed", NEEDS_ROWS | NEEDS_DELETES,
                               true);
        break;
    case NOTICE_TRUNCATED:
        topic_state_set_digest(table, (struct digest){0});
        /* Its reader waits for the table, whatever operations are published. */
        topic_state_mark_stale(state, table, notice->text,
                               run->encoding->is_events ? NEEDS_DELETES : NEEDS_ROWS, false);
        break;
    case NOTICE_RETIRED:
        lose_leaf(run, table, "a partition was dropped or detached", departure_parse(notice->text).is_exact);
        break;
    }
    state->needs_tables |= !table->is_listed;
    return true;
}

static void take_truncate(struct sender_run *run, struct topic_table *table, const char *bound)
{
    run->changes++;
    if (bound[0] != '\0')
        lose_leaf(run, table, "a partition was truncated", true);
    else if (table->digest.is_known)
        topic_state_set_digest(table, DIGEST_OF_NO_ROWS);
}

static void take_change(struct sender_run *run, struct known_shape *shape, const struct record *change)
{
    struct topic_table *table = shape->table;
    run->changes++;
    run->bytes += change->old_tuple.size + change->new_tuple.size;
    recent_take_change(&table->recent, &shape->sent.shape, change);
    if (!table->digest.is_known)
        return;
    table->is_digest_dirty = true;
    digest_add_change(&table->digest, &shape->sent.shape, change);
    if (!table->digest.is_known)
        topic_state_set_digest(table, table->digest);
}

static bool takes_changes(const struct sender_run *run, const struct topic_table *table)
{
    return table->is_sent || table->is_late ||
           (run->encoding->is_events && run->state.has_had_snapshot && !table->is_listed);
}

static bool pass_on_heartbeat(struct sender_run *run, int64_t time_us, struct error *err)
{
    if (time_us != 0) {
        run->heard_us = time_us;
        EACH_TOPIC_TABLE (&run->state, table)
            recent_take_heartbeat(&table->recent);
    }
    /* A reader can prove nothing itself, so it must not hear a time that the sender does not vouch for. */
    struct record heartbeat = {RECORD_HEARTBEAT,
                               .commit.time_us = topic_state_is_proven(&run->state) ? time_us : 0};
    return run->encoding->ask->record(run->encoding, &heartbeat, NULL, err);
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
        run->state.marker = passage->sequence.marker;
        run->unsaved_ms = run->unsaved_ms != 0 ? run->unsaved_ms : clock_steady_ms();
        break;
    case RECORD_FIRST_ROW:
        return true;
    case RECORD_HEARTBEAT:
        return pass_on_heartbeat(run, record->commit.time_us, err);
    case RECORD_NOTICE:
        if (!take_notice(run, record))
            return true;
        break;
    case RECORD_TRUNCATE: {
        struct topic_table *table = topic_state_table(&run->state, record->schema, record->table);
        if (!takes_changes(run, table))
            return true;
        take_truncate(run, table, record->text);
        break;
    }
    default:
        if (record->shape >= shapes->count)
            return sequence_malformed(err);
        if (!takes_changes(run, shapes->items[record->shape]->table))
            return true;
        shape = &shapes->items[record->shape]->sent;
        take_change(run, shapes->items[record->shape], record);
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
        passage->sequence = (struct sequence){.marker = run->state.marker};
        if (!feed->ask->seek(feed, &run->state.marker, run->stop, err))
            return false;
    }
    passage->is_reading = true;
    passage->sequence.options.limit_lsn = run->snapshot.id != 0 ? run->snapshot.lsn : NO_LIMIT;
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
