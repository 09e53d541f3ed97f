#include "publisher/capture/decoder.h"

#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/change/departure.h"

#include "publisher/new_tables.h"
#include "publisher/watch.h"

#include <assert.h>
#include <stdlib.h>

struct decoder *decoder_new(struct builder *builder, struct relations *relations, struct passed_keys *keys,
                            const char *slot, const struct commit *journal_end, uint64_t confirmed_lsn)
{
    struct decoder *decoder = memory_new(sizeof *decoder);
    decoder->builder = builder;
    decoder->relations = relations;
    decoder->keys = keys;
    text_format(decoder->prefix, sizeof decoder->prefix, WATCH_PREFIX "%s", slot);
    decoder->journal_end = *journal_end;
    decoder->decoded_lsn = journal_end->end_lsn;
    /* An epoch with no commit yet has nothing that could be contradicted. */
    decoder->is_proven = confirmed_lsn == journal_end->end_lsn || journal_end->lsn == 0;
    return decoder;
}

void decoder_free(struct decoder *decoder)
{
    if (decoder == NULL)
        return;
    builder_free(decoder->builder);
    passed_keys_close(decoder->keys);
    relations_free(decoder->relations);
    departed_free(&decoder->departed);
    buffer_free(&decoder->old_tuple);
    buffer_free(&decoder->new_tuple);
    free(decoder);
}

void decoder_reach(struct decoder *decoder, uint64_t lsn)
{
    if (decoder->is_proven && !decoder->in_transaction)
        decoder->decoded_lsn = GREATER(decoder->decoded_lsn, lsn);
}

static struct row_filter filter_of(const struct decoder *decoder)
{
    return (struct row_filter){decoder->relations, decoder->keys};
}

bool decoder_load_keys(struct decoder *decoder, struct error *err)
{
    return row_filter_work(filter_of(decoder), &decoder->transaction, err);
}

/* The journal has what the slot repeats. But after a start, the sets of keys may lack it. */
static bool is_ignored(const struct decoder *decoder)
{
    return decoder->is_repeat && (decoder->is_proven || !passed_keys_exist(decoder->keys));
}

static bool add_record(struct decoder *decoder, struct block_shape *shape, const struct record *record,
                       struct error *err)
{
    return decoder->is_repeat || builder_add(decoder->builder, shape, record, err);
}

static bool malformed(const struct decoder *decoder, struct error *err)
{
    error_set(err, ERROR_BLOCKING, "the source sent a message of kind %d that Runnel does not understand",
              (int)decoder->message.kind);
    error_hint(err, "Report this, with the source's version.");
    return false;
}

static bool take_begin(struct decoder *decoder, struct error *err)
{
    decoder->transaction = decoder->message.commit;
    decoder->is_repeat = decoder->transaction.lsn < decoder->decoded_lsn;
    if (!decoder->is_repeat && !decoder->is_proven) {
        error_set(err, ERROR_GAP, "the source's history has diverged from the journal, as after a restore");
        return false;
    }
    decoder->in_transaction = true;
    decoder->has_effect = false;
    decoder->has_watch_message = false;
    decoder->compression = (struct compression){0};
    decoder->change_lsn = decoder->transaction.lsn;
    builder_begin(decoder->builder, &decoder->transaction);
    return true;
}

static bool take_commit(struct decoder *decoder, struct error *err)
{
    decoder->in_transaction = false;
    decoder->transaction.end_lsn = decoder->message.commit.end_lsn;
    if (decoder->is_repeat) {
        decoder->is_proven |= commit_equal(&decoder->transaction, &decoder->journal_end);
        return true;
    }
    decoder->decoded_lsn = decoder->transaction.end_lsn;
    return builder_commit(decoder->builder, decoder->transaction.end_lsn, err);
}

static bool add_notice(struct decoder *decoder, enum notice_kind kind, const struct shape *shape,
                       const char *reason, struct error *err)
{
    struct record record = {.kind = RECORD_NOTICE,
                            .notice = kind,
                            .schema = shape->schema,
                            .table = shape->table,
                            .oid = shape->oid,
                            .text = reason};
    return add_record(decoder, NULL, &record, err);
}

static bool add_change(struct decoder *decoder, struct block_shape *shape, struct record *record,
                       struct error *err)
{
    record->lsn_step = (int64_t)(decoder->message_lsn - decoder->change_lsn);
    decoder->change_lsn = decoder->message_lsn;
    return add_record(decoder, shape, record, err);
}

static struct bytes encode_row(struct buffer *out, const struct relation *relation,
                               const struct row_image *row)
{
    buffer_reset(out);
    for (size_t i = 0; row->is_present && i < relation->shape.column_count; i++)
        tuple_add(out, &row->values[relation->columns.positions[i]]);
    return buffer_bytes(out);
}

/* Takes from the old row what the new one left out. Returns whether the change can name its row. */
static bool complete_update(struct message *message, const struct relation *relation)
{
    const struct shape *shape = &relation->shape;
    bool is_full = shape->identity == IDENTITY_FULL;
    for (size_t i = 0; i < shape->column_count; i++) {
        struct value *value = &message->new_row.values[relation->columns.positions[i]];
        if (value->state != VALUE_UNCHANGED || !(is_full || shape->columns[i].is_key))
            continue;
        if (!message->old_row.is_present ||
            message->old_row.values[relation->columns.positions[i]].state != VALUE_TEXT)
            return false;
        *value = message->old_row.values[relation->columns.positions[i]];
    }
    return message->old_row.is_present || !is_full;
}

static enum operation operation_of(const struct message *message)
{
    if (message->kind == MESSAGE_INSERT)
        return OPERATION_INSERT;
    return message->kind == MESSAGE_UPDATE ? OPERATION_UPDATE : OPERATION_DELETE;
}

/* The old row of an update that kept its key, as a delete would have sent it. */
static struct bytes encode_key(struct buffer *out, const struct relation *relation,
                               const struct row_image *row)
{
    const struct value null = {VALUE_NULL, {"", 0}};
    buffer_reset(out);
    for (size_t i = 0; i < relation->shape.column_count; i++)
        tuple_add(out,
                  relation->shape.columns[i].is_key ? &row->values[relation->columns.positions[i]] : &null);
    return buffer_bytes(out);
}

/* Once in a transaction. */
static bool mark_stale_once(struct decoder *decoder, struct relation *relation, const char *reason,
                            struct error *err)
{
    bool is_first = relation->stale_lsn != decoder->transaction.lsn;
    relation->stale_lsn = decoder->transaction.lsn;
    return !is_first || add_notice(decoder, NOTICE_STALE, &relation->shape, reason, err);
}

static bool add_outcome(struct decoder *decoder, struct relation *relation, struct outcome outcome,
                        struct error *err)
{
    const struct message *message = &decoder->message;
    struct record record = {.kind = RECORD_UPDATE};
    switch (outcome.kind) {
    case OUTCOME_NOTHING:
        return true;
    case OUTCOME_STALE:
        return mark_stale_once(decoder, relation, "its filter could not judge a change", err);
    case OUTCOME_INSERT:
        record.kind = RECORD_INSERT;
        record.new_tuple = encode_row(&decoder->new_tuple, relation, &message->new_row);
        break;
    case OUTCOME_UPDATE:
        if (!outcome.hides_old_row)
            record.old_tuple = encode_row(&decoder->old_tuple, relation, &message->old_row);
        record.new_tuple = encode_row(&decoder->new_tuple, relation, &message->new_row);
        break;
    case OUTCOME_DELETE:
        record.kind = RECORD_DELETE;
        record.old_tuple = message->old_row.is_present
                               ? encode_row(&decoder->old_tuple, relation, &message->old_row)
                               : encode_key(&decoder->old_tuple, relation, &message->new_row);
        break;
    }
    decoder->changes += !decoder->is_repeat;
    return add_change(decoder, &relation->block_shapes[outcome.presence], &record, err);
}

static bool is_partial(const struct relation *relation, const struct row_image *row)
{
    for (size_t i = 0; i < relation->shape.column_count; i++)
        if (row->values[relation->columns.positions[i]].state == VALUE_UNCHANGED)
            return true;
    return false;
}

/* The leaf's keys miss the change too. */
static bool withhold_change(struct decoder *decoder, struct relation *relation, const char *reason,
                            struct error *err)
{
    return (relation->stale_lsn == decoder->transaction.lsn ||
            passed_keys_upset(decoder->keys, UPSET_LEAF, relation->root_oid, decoder->message.oid, err)) &&
           mark_stale_once(decoder, relation, reason, err);
}

static bool publish_change(struct decoder *decoder, struct relation *relation, struct error *err)
{
    struct message *message = &decoder->message;
    struct judgement judgement = {operation_of(message), VERDICT_IN, VERDICT_IN,
                                  .names_old_row = message->old_row.is_present};
    bool is_wanted = (relation->operations & judgement.operation) != 0;
    if (!is_wanted && !relation->is_filtered)
        return true;
    if (relation->unsendable != NULL)
        return withhold_change(decoder, relation, relation->unsendable, err);
    if (relation->is_filtered &&
        !row_filter_judge(filter_of(decoder), relation, message, &decoder->transaction, decoder->is_repeat,
                          &judgement, err))
        return false;
    if (!is_wanted)
        return true;
    if (relation->columns.has_strange_names &&
        !mark_stale_once(decoder, relation, "the names of its columns went round", err))
        return false;
    decoder->departed.writer_xid = decoder->transaction.xid;
    if (message->kind != MESSAGE_INSERT &&
        (relation->shape.identity == IDENTITY_NONE ||
         (message->kind == MESSAGE_UPDATE && !complete_update(message, relation))))
        return add_notice(decoder, NOTICE_STALE, &relation->shape,
                          "a change did not say which row it was for", err);
    judgement.is_partial = judgement.before == VERDICT_OUT && judgement.after == VERDICT_IN &&
                           message->kind == MESSAGE_UPDATE && is_partial(relation, &message->new_row);
    return add_outcome(decoder, relation, outcome_decide(&judgement, relation->operations), err);
}

/* Tells the tables whose tags the relation holds of its change, or with no message of its truncation. */
static bool follow_tags(struct decoder *decoder, const struct relation *relation,
                        const struct message *message, struct error *err)
{
    bool ok = true;
    for (size_t n = 0; ok && n < relation->follower_count; n++) {
        const struct table_filter_use *follower = &relation->followers[n];
        const json_t *table = follower->table_filter->plan->table;
        struct series_notices stale_notices =
            table_filter_follow(follower->table_filter, &follower->layout, message, &decoder->transaction);
        for (size_t i = 0; i < stale_notices.count; i++) {
            struct shape name = {.schema = text_field(table, "schema"),
                                 .table = text_field(table, "name"),
                                 .oid = (uint32_t)number_field(table, "oid")};
            ok = ok && add_notice(decoder, NOTICE_SERIES, &name, stale_notices.texts[i], err) &&
                 passed_keys_upset(decoder->keys, UPSET_SERIES, name.oid, 0, err);
            free(stale_notices.texts[i]);
        }
    }
    return ok;
}

/* It may come before the leaf's rows, for the snapshot that answers it is later than all of them. */
static bool announce_departure(struct decoder *decoder, struct relation *relation, struct error *err)
{
    struct buffer text = {0};
    departure_format(&text, &(struct departure){decoder->message.oid, "", false});
    relation->has_left_unseen = false;
    bool ok = add_notice(decoder, NOTICE_RETIRED, &relation->shape, buffer_text(&text), err);
    buffer_free(&text);
    return ok;
}

/* The watch sees only the first and the last of several renames, and may find those alike. */
static bool note_other_rules(struct decoder *decoder, struct relation *relation, struct error *err)
{
    if (relation->watched_as.oid == 0 || relation->unproven_lsn == decoder->transaction.lsn)
        return true;
    relation->unproven_lsn = decoder->transaction.lsn;
    return passed_keys_upset(decoder->keys, UPSET_TABLE, relation->root_oid, 0, err) &&
           add_notice(decoder, NOTICE_UNPROVEN, &relation->watched_as, "", err);
}

/* Once in a transaction. */
static bool doubt_chunk(struct decoder *decoder, struct relation *batches, struct error *err)
{
    if (!batches->is_selected || batches->stale_lsn == decoder->transaction.lsn)
        return true;
    struct buffer text = {0};
    departure_format(&text, &(struct departure){batches->batches_of, batches->bound, false});
    batches->stale_lsn = decoder->transaction.lsn;
    bool ok =
        passed_keys_upset(decoder->keys, UPSET_LEAF, batches->root_oid, batches->batches_of, err) &&
        add_notice(decoder, NOTICE_UNPROVEN, &batches->shape, buffer_text(&text), err) &&
        add_notice(decoder, NOTICE_WRITTEN, &batches->shape,
                   decoder->message.kind == MESSAGE_INSERT ? reason_text(REASON_UNSENT_INSERTS)
                                                           : "compressed rows were deleted in whole batches",
                   err);
    buffer_free(&text);
    return ok;
}

static bool take_foreign_message(struct decoder *decoder, struct error *err)
{
    uint32_t oid = decoder->message.is_transactional
                       ? compression_take_message(&decoder->compression, decoder->message.prefix)
                       : 0;
    if (oid == 0)
        return true;
    struct relation *batches = relations_find(decoder->relations, oid, &decoder->transaction, err);
    return batches != NULL && doubt_chunk(decoder, batches, err);
}

static bool take_change(struct decoder *decoder, size_t size, struct error *err)
{
    struct message *message = &decoder->message;
    struct relation *relation = relations_find(decoder->relations, message->oid, &decoder->transaction, err);
    if (relation == NULL || !note_other_rules(decoder, relation, err))
        return false;
    if (compression_takes_change(&decoder->compression, relation, message))
        return true;
    if (relation->batches_of != 0)
        return doubt_chunk(decoder, relation, err);
    if (!relation->is_selected && relation->follower_count == 0)
        return true;
    if ((message->old_row.is_present && message->old_row.count != relation->columns.sent_count) ||
        (message->new_row.is_present && message->new_row.count != relation->columns.sent_count))
        return malformed(decoder, err);
    if (size > GIB) {
        error_set(err, ERROR_BLOCKING, "a row's text is %s, and the limit is 1 GB", text_bytes(size).text);
        error_table(err, relations_latest(decoder->relations).text);
        return false;
    }
    if (relation->has_left_unseen && relation->is_selected && !announce_departure(decoder, relation, err))
        return false;
    return follow_tags(decoder, relation, message, err) &&
           (!relation->is_selected || publish_change(decoder, relation, err));
}

static bool same_table(const struct relation *a, const struct relation *b)
{
    return a->root_oid == b->root_oid;
}

static bool add_truncate(struct decoder *decoder, const struct shape *shape, const char *bound,
                         struct error *err)
{
    struct record record = {.kind = RECORD_TRUNCATE,
                            .schema = shape->schema,
                            .table = shape->table,
                            .oid = shape->oid,
                            .text = bound};
    return add_change(decoder, NULL, &record, err);
}

/* Deals with every leaf in the list that belongs to the first one's table, and clears their places. */
static bool truncate_table(struct decoder *decoder, struct relation **leaves, size_t count, struct error *err)
{
    const struct relation *first = leaves[0];
    assert(first != NULL);
    size_t listed = 0;
    bool all_have_bounds = true;
    for (size_t i = 0; i < count; i++) {
        if (leaves[i] != NULL && same_table(leaves[i], first)) {
            listed++;
            all_have_bounds &= leaves[i]->bound[0] != '\0';
        }
    }
    bool is_whole = listed >= relations_leaf_count(decoder->relations, first);
    bool ok = true;
    if (is_whole)
        ok = add_truncate(decoder, &first->shape, "", err);
    else if (!all_have_bounds)
        ok = add_notice(decoder, NOTICE_TRUNCATED, &first->shape,
                        "a partition was truncated, and its bound does not say which rows it had", err);
    for (size_t i = 0; i < count; i++) {
        if (leaves[i] == NULL || !same_table(leaves[i], first))
            continue;
        ok = ok &&
             (is_whole || !all_have_bounds || add_truncate(decoder, &first->shape, leaves[i]->bound, err));
        leaves[i] = NULL;
    }
    return ok;
}

static bool take_truncate(struct decoder *decoder, struct error *err)
{
    struct reader oids = reader_of(decoder->message.content);
    size_t count = oids.left / 4;
    struct relation **leaves = (struct relation **)memory_new(count * sizeof(struct relation *));
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        leaves[i] = relations_find(decoder->relations, reader_u32(&oids), &decoder->transaction, err);
        if (leaves[i] != NULL &&
            (leaves[i]->batches_of != 0 ||
             compression_takes_change(&decoder->compression, leaves[i], &decoder->message))) {
            leaves[i] = NULL;
            continue;
        }
        ok = leaves[i] != NULL && note_other_rules(decoder, leaves[i], err) &&
             follow_tags(decoder, leaves[i], NULL, err) &&
             (leaves[i]->filter.table_filter == NULL ||
              passed_keys_truncate(decoder->keys, &leaves[i]->key, err));
    }
    for (size_t i = 0; ok && i < count; i++)
        if (leaves[i] != NULL && leaves[i]->is_selected && (leaves[i]->operations & OPERATION_TRUNCATE) != 0)
            ok = (!decoder->message.restarts_identity ||
                  add_notice(decoder, NOTICE_ALTERED, &leaves[i]->shape,
                             reason_text(REASON_ALTERED_SEQUENCES), err)) &&
                 truncate_table(decoder, leaves + i, count - i, err);
    free((void *)leaves);
    return ok;
}

/* Any role may emit a message, so it is input: only notices and a time no later than its commit get through.
 */
static bool take_watch_message(struct decoder *decoder, struct error *err)
{
    struct reader in = reader_of(decoder->message.content);
    if (reader_u8(&in) != WATCH_VERSION)
        return true;
    uint8_t flags = reader_u8(&in);
    decoder->is_urgent |= (flags & WATCH_URGENT) != 0;
    if ((flags & WATCH_CATALOG_CHANGED) != 0) {
        decoder->has_effect = true;
        relations_forget_catalog(decoder->relations);
        passed_keys_review(decoder->keys);
    }
    if (!decoder->is_repeat && !decoder->has_watch_message &&
        !new_tables_journal(decoder->publisher, decoder->transaction.xid, decoder->message_lsn,
                            decoder->builder, err))
        return false;
    decoder->has_watch_message = true;
    struct record record;
    while (in.left > 0 && record_decode(&in, &record) &&
           ((record.kind == RECORD_NOTICE && record.notice != NOTICE_DEFINED) ||
            record.kind == RECORD_HEARTBEAT)) {
        record.commit.time_us = LESSER(record.commit.time_us, decoder->transaction.time_us);
        if (record.kind == RECORD_NOTICE &&
            !row_filter_take_notice(filter_of(decoder), &record, &decoder->transaction, err))
            return false;
        if (decoder->is_repeat)
            continue;
        if (record.kind == RECORD_HEARTBEAT && record.commit.time_us != 0)
            departed_note_look(&decoder->departed, &decoder->transaction);
        if (record.kind == RECORD_NOTICE && record.notice == NOTICE_RETIRED &&
            !departed_judge(&decoder->departed, decoder->relations, &decoder->transaction, &record, err))
            return false;
        if (!builder_add(decoder->builder, NULL, &record, err))
            return false;
    }
    return relations_load_tags(decoder->relations, &decoder->transaction, err);
}

bool decoder_take(struct decoder *decoder, uint64_t lsn, struct bytes bytes, struct error *err)
{
    struct message *message = &decoder->message;
    decoder->message_lsn = lsn;
    if (!pgoutput_parse(bytes, message))
        return malformed(decoder, err);
    if (message->kind == MESSAGE_LOGICAL &&
        !(message->is_transactional && text_equal(message->prefix, decoder->prefix)))
        return take_foreign_message(decoder, err);
    if (decoder->in_transaction == (message->kind == MESSAGE_BEGIN))
        return malformed(decoder, err);
    switch (message->kind) {
    case MESSAGE_BEGIN:
        return take_begin(decoder, err);
    case MESSAGE_COMMIT:
        return take_commit(decoder, err);
    case MESSAGE_RELATION:
        relations_describe(decoder->relations, message->oid, message->content);
        return true;
    case MESSAGE_INSERT:
    case MESSAGE_UPDATE:
    case MESSAGE_DELETE:
        decoder->has_effect = true;
        return is_ignored(decoder) || take_change(decoder, bytes.size, err);
    case MESSAGE_TRUNCATE:
        decoder->has_effect = true;
        return is_ignored(decoder) || take_truncate(decoder, err);
    case MESSAGE_LOGICAL:
        return is_ignored(decoder) || take_watch_message(decoder, err);
    case MESSAGE_ORIGIN:
    case MESSAGE_TYPE:
        break;
    }
    return true;
}
