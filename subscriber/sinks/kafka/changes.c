#include "subscriber/sinks/kafka/changes.h"

#include "core/base/clock.h"
#include "core/base/text.h"
#include "core/change/departure.h"
#include "core/change/schema_json.h"

#include <assert.h>

/* While more is waiting. A commit empties the pipeline, and readers see nothing before it. */
#define COMMIT_INTERVAL_MS 500

struct known_shape {
    struct sent_shape sent;
    struct topic_table *table;
    UT_hash_handle hh;
};

struct walk {
    struct sender *sender;
    const struct batch *batch;
    struct refusal *refusal;
    uint64_t previous_lsn; /* where the last transaction ends */
};

void changes_forget_shapes(struct sender *sender)
{
    HASH_CLEAR(hh, sender->shapes);
    arena_free(&sender->arena);
}

static struct known_shape *find_shape(struct sender *sender, struct bytes encoded)
{
    struct known_shape *known;
    HASH_FIND(hh, sender->shapes, encoded.data, encoded.size, known);
    if (known != NULL)
        return known;
    known = arena_zeroed(&sender->arena, sizeof *known);
    known->sent.encoded = arena_copy(&sender->arena, encoded);
    bool is_shape = shape_decode(known->sent.encoded, &sender->arena, &known->sent.shape);
    assert(is_shape); /* the batch has decoded it */
    (void)is_shape;
    /* A topic goes by names alone, which every release reads. */
    struct buffer plain = {0};
    known->sent.shape.oid = 0;
    shape_encode(&plain, &known->sent.shape);
    struct bytes key = known->sent.encoded;
    known->sent.encoded = arena_copy(&sender->arena, buffer_bytes(&plain));
    buffer_free(&plain);
    known->table = topic_state_table(&sender->state, known->sent.shape.schema, known->sent.shape.table);
    known->sent.label = known->table->base.label;
    known->sent.is_late = &known->table->is_late;
    known->sent.definition = &known->table->definition;
    HASH_ADD_KEYPTR(hh, sender->shapes, key.data, key.size, known);
    return known;
}

/* Notices */

/* Rows have left with a leaf. A reader of Runnel's format deletes them by its bound, if that is exact. */
static void lose_leaf(const struct sender *sender, struct topic_table *table, const char *reason,
                      bool is_exact)
{
    topic_table_set_digest(table, (struct digest){0});
    if (sender->format->is_events || !is_exact)
        topic_table_mark_stale(table, reason, NEEDS_DELETES, true);
}

static void take_gone(struct sender *sender, struct topic_table *table)
{
    /* A reader that has never had it waits to hear of it. */
    if (table->is_listed && (table->base.state == TABLE_COPYING || table_has_position(&table->base)))
        state_want(&sender->state.base, table->base.label);
    if (!table_has_position(&table->base)) {
        topic_state_let_go(&sender->state, table);
        return;
    }
    /* The stream has passed over the changes of whichever table takes its name, so it must catch up first. */
    topic_table_reset(table);
    table->is_late = sender->format->is_events;
}

/* For a table whose oid is not known. Readers follow the rename only when the tables are sent. Until then
 * they would put the changes of the name's new holder into the former one, and an archive would keep them
 * there. */
static void lose_name(struct sender *sender, struct topic_table *table)
{
    take_gone(sender, table);
    state_want(&sender->state.base, table->base.label);
}

/* The engine notes a batch's renames ahead of its records, so one may be of the new table itself. */
static bool is_defined_by(const struct topic_table *table, const char *text)
{
    struct error ignored;
    json_t *object = json_loads(text, 0, NULL);
    struct schema *schema = schema_from_json(object, &ignored);
    bool is_it = schema != NULL && schema->table_count == 1 && schema->tables->oid == table->base.oid;
    schema_free(schema);
    json_decref(object);
    return is_it;
}

/* Some reader of Runnel's format may be an archive, which then takes the table's changes from here on. Events
 * are sent for a new table anyway. */
static bool take_definition(struct sender *sender, struct topic_table *table, const char *text)
{
    if (sender->format->is_events || !sender->state.has_had_snapshot ||
        (table->is_listed && !table->is_late) ||
        (table->base.renamed_to != NULL && !is_defined_by(table, text)))
        return false;
    topic_state_list(&sender->state, table);
    table->is_late = true;
    return true;
}

/* The engine has marked a table that was listed when the batch began. */
static void take_unproven(const struct sender *sender, struct topic_table *table, const char *text)
{
    if (table->base.unproven_lsn <= sender->transaction_lsn)
        table_mark_unproven(&table->base, "", sender->transaction_lsn + 1);
    /* Soon, because an update of a new chunk's rows would spoil its proof. */
    table->base.is_written |= text[0] != '\0';
    recent_take_notice(&table->recent, table->is_listed ? text : "");
}

/* Returns whether the encoding is to hear of it. A reader would wait for a snapshot after those that it must
 * not. */
static bool take_notice(struct sender *sender, struct topic_table *table, const struct record *notice)
{
    bool is_events = sender->format->is_events;
    switch (notice->notice) {
    case NOTICE_ALTERED:
    case NOTICE_BEHIND:
    case NOTICE_SEQUENCES:
        return false;
    case NOTICE_DEFINED:
        return take_definition(sender, table, notice->text);
    case NOTICE_WRITTEN:
        if (table->is_trusted) {
            topic_table_set_digest(table, (struct digest){0});
            take_unproven(sender, table, "");
            /* Not unless a person has asked, who makes it stale. */
            table->base.wants_backfill &= table->base.state != TABLE_LIVE;
        }
        return false;
    case NOTICE_UNPROVEN:
        take_unproven(sender, table, notice->text);
        return false;
    case NOTICE_GONE:
        take_gone(sender, table);
        return true;
    case NOTICE_ADDED:
    case NOTICE_LINEAGE:
        break;
    case NOTICE_STALE:
        if (is_events && notice->reason_code == REASON_COLUMNS)
            state_want(&sender->state.base, table->base.label);
        else if (!is_events && notice->reason_code == REASON_RENAMED)
            lose_name(sender, table);
        else
            topic_table_mark_stale(table, notice->text, NEEDS_MENDING, false);
        break;
    case NOTICE_SERIES:
        topic_table_mark_stale(table, "the tags of a series have changed", NEEDS_ROWS | NEEDS_DELETES, true);
        break;
    case NOTICE_TRUNCATED:
        topic_table_set_digest(table, (struct digest){0});
        /* Its reader waits for the table, whatever operations are published. */
        topic_table_mark_stale(table, notice->text, is_events ? NEEDS_DELETES : NEEDS_ROWS, false);
        break;
    case NOTICE_RETIRED:
        lose_leaf(sender, table, "a partition was dropped or detached",
                  departure_parse(notice->text).is_exact);
        break;
    }
    if (!table->is_listed)
        state_want(&sender->state.base, table->base.label);
    return true;
}

/* Changes */

static void take_truncate(struct sender *sender, struct topic_table *table, const char *bound)
{
    sender->changes++;
    if (bound[0] != '\0')
        lose_leaf(sender, table, "a partition was truncated", true);
    else if (table->digest.is_known)
        topic_table_set_digest(table, DIGEST_OF_NO_ROWS);
}

static void take_change(struct sender *sender, struct known_shape *shape, const struct record *change)
{
    struct topic_table *table = shape->table;
    sender->changes++;
    sender->bytes += change->old_tuple.size + change->new_tuple.size;
    recent_take_change(&table->recent, &shape->sent.shape, change);
    if (!table->digest.is_known)
        return;
    table->is_digest_dirty = true;
    digest_add_change(&table->digest, &shape->sent.shape, change);
    if (!table->digest.is_known)
        topic_table_set_digest(table, table->digest);
}

static bool takes_changes(const struct sender *sender, const struct topic_table *table)
{
    return topic_table_is_sent(table) || table->is_late ||
           (sender->format->is_events && sender->state.has_had_snapshot && !table->is_listed);
}

static void take_heartbeat(const struct walk *walk, int64_t time_us)
{
    const json_t *only = walk->batch->only_tables;
    walk->sender->owes_heartbeat |= only == NULL;
    EACH_TOPIC_TABLE (&walk->sender->state, table)
        if (time_us != 0 &&
            (only != NULL ? labels_have(only, table->base.label) : !table_has_position(&table->base)))
            recent_take_heartbeat(&table->recent);
}

/* The walk */

/* A failure of the producer may be about any earlier message, so only one that names the table is the
 * change's. */
static bool send_change(const struct walk *walk, const struct topic_table *table, const struct record *record,
                        struct sent_shape *shape, struct error *err)
{
    struct encoding *encoding = walk->sender->encoding;
    if (encoding->ask->record(encoding, record, shape, err))
        return true;
    if (err->kind == ERROR_GAP) { /* a tuple that does not fit its shape */
        err->kind = ERROR_BLOCKING;
        error_table(err, table->base.label);
    }
    if (err->kind == ERROR_BLOCKING && text_equal(err->table, table->base.label)) {
        walk->refusal->lsn = walk->sender->transaction_lsn;
        walk->refusal->table = name_label(table->base.schema, table->base.name);
    }
    return false;
}

static bool visit(void *context, const struct record *record, struct batch_shape *shape, struct error *err)
{
    struct walk *walk = context;
    struct sender *sender = walk->sender;
    struct encoding *encoding = sender->encoding;
    if (shape != NULL) {
        if (shape->route == NULL)
            shape->route = find_shape(sender, shape->encoded);
        struct known_shape *known = shape->route;
        if (record->kind == RECORD_FIRST_ROW)
            return sender->format->is_events || !known->table->is_late ||
                   send_change(walk, known->table, record, &known->sent, err);
        if (!takes_changes(sender, known->table))
            return true;
        take_change(sender, known, record);
        return send_change(walk, known->table, record, &known->sent, err);
    }
    if (record->kind == RECORD_HEARTBEAT) {
        take_heartbeat(walk, record->commit.time_us);
        return true;
    }
    if (record->kind == RECORD_BEGIN) {
        struct record begin = *record;
        begin.lsn = walk->batch->only_tables != NULL ? walk->previous_lsn : 0;
        sender->transaction_lsn = record->commit.lsn;
        return encoding->ask->record(encoding, &begin, NULL, err);
    }
    if (record->kind == RECORD_COMMIT) {
        walk->previous_lsn = record->commit.end_lsn;
        return encoding->ask->record(encoding, record, NULL, err);
    }
    if (record->kind == RECORD_NOTICE && record->notice == NOTICE_SEQUENCES)
        return encoding->ask->record(encoding, record, NULL, err);
    struct topic_table *table = topic_state_table(&sender->state, record->schema, record->table);
    if (record->kind == RECORD_NOTICE)
        return !take_notice(sender, table, record) || encoding->ask->record(encoding, record, NULL, err);
    if (!takes_changes(sender, table))
        return true;
    take_truncate(sender, table, record->text);
    return send_change(walk, table, record, NULL, err);
}

bool changes_apply(struct sink *sink, struct batch *batch, struct refusal *refusal, struct error *err)
{
    struct sender *sender = sender_of(sink);
    struct walk walk = {sender, batch, refusal, batch->start_lsn};
    sender->has_uncommitted = true;
    if (!sequence_walk(batch, visit, &walk, err))
        return false;
    if ((sender->in_transaction = batch->ends_in_transaction))
        return true;
    state_advance(sink->state, batch);
    sender->has_met_source = true;
    /* The engine commits as soon as it finds nothing more to read. */
    if (sink->commit_by_ms == 0)
        sink->commit_by_ms = clock_steady_ms();
    if (clock_steady_ms() - sink->commit_by_ms < COMMIT_INTERVAL_MS && !batch->starts_in_transaction)
        return true;
    sink->state->complete_through_us = state_completeness_us(sink->state);
    return sender_commit(sink, err);
}
