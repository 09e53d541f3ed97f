#include "subscriber/sinks/kafka/debezium/debezium.h"

#include "core/base/log.h"
#include "core/base/memory.h"
#include "subscriber/sinks/kafka/debezium/blueprints.h"
#include "subscriber/sinks/kafka/debezium/comparison.h"
#include "subscriber/sinks/kafka/debezium/read_events.h"
#include "subscriber/stream/sequence.h"

#include <stdlib.h>

#define PREVIOUS_LSN "previous_lsn"

struct debezium {
    struct encoding encoding;
    struct debezium_settings settings;
    struct blueprints blueprints;
    struct post post;
    struct metadata metadata;
    struct events events;
    struct read_events read_events;
    struct questions questions;
    json_t *table_notes; /* of the table that is being copied */
    struct value old_row[MAX_COLUMNS], new_row[MAX_COLUMNS];
};

static struct debezium *debezium_of(struct encoding *encoding)
{
    return (struct debezium *)encoding;
}

/* The stream */

static bool send_event(struct debezium *debezium, struct event event, struct error *err)
{
    if (event.blueprint == NULL)
        return false;
    event.database = debezium->blueprints.schema->source.database;
    return events_send(&debezium->events, &event, err);
}

static bool add_change(struct debezium *debezium, const struct record *record, struct sent_shape *shape,
                       struct error *err)
{
    size_t count = shape->shape.column_count;
    bool is_insert = record->kind == RECORD_INSERT;
    bool is_delete = record->kind == RECORD_DELETE;
    unsigned operation = is_insert ? OPERATION_INSERT : is_delete ? OPERATION_DELETE : OPERATION_UPDATE;
    if ((debezium->settings.skipped_operations & operation) != 0)
        return true;
    struct event event = {.operation = (char)(is_insert   ? 'c'
                                              : is_delete ? 'd'
                                                          : 'u'),
                          .before = is_delete || record->old_tuple.size > 0 ? debezium->old_row : NULL,
                          .after = is_delete ? NULL : debezium->new_row,
                          .lsn = record->lsn};
    if ((event.before != NULL && !tuple_decode(record->old_tuple, debezium->old_row, count)) ||
        (event.after != NULL && !tuple_decode(record->new_tuple, debezium->new_row, count)))
        return sequence_malformed(err);
    const struct value *whole_rows[] = {shape->shape.identity == IDENTITY_FULL ? event.before : NULL,
                                        event.after};
    event.blueprint = blueprints_of_change(&debezium->blueprints, shape, whole_rows, err);
    return send_event(debezium, event, err);
}

static bool add_truncate(struct debezium *debezium, const struct record *record, struct error *err)
{
    /* The format has no event for a part of a table, so the sender has those rows looked for. */
    if (record->text[0] != '\0')
        return true;
    if ((debezium->settings.skipped_operations & OPERATION_TRUNCATE) != 0) {
        log_warning("%s was truncated, which sends no event while \"skipped.operations\" has t",
                    name_label(record->schema, record->table).text);
        return true;
    }
    struct blueprint *blueprint =
        blueprints_of_table(&debezium->blueprints, record->schema, record->table, err);
    return send_event(debezium, (struct event){blueprint, .operation = 't', .lsn = record->lsn}, err);
}

static bool add_record(struct encoding *encoding, const struct record *record, struct sent_shape *shape,
                       struct error *err)
{
    struct debezium *debezium = debezium_of(encoding);
    struct events *events = &debezium->events;
    switch (record->kind) {
    case RECORD_BEGIN:
        events_begin(events, &record->commit);
        blueprints_begin_transaction(&debezium->blueprints, record->commit.lsn);
        return true;
    case RECORD_COMMIT:
        events->previous_lsn = events->transaction.end_lsn = record->commit.end_lsn;
        return metadata_commit(&debezium->metadata, &events->transaction, err);
    case RECORD_NOTICE:
        if (record->notice == NOTICE_STALE)
            blueprints_expire(&debezium->blueprints);
        return true;
    case RECORD_TRUNCATE:
        return add_truncate(debezium, record, err);
    default:
        return shape == NULL || add_change(debezium, record, shape, err);
    }
}

static bool add_gap(struct encoding *encoding, const struct marker *start, const char *reason,
                    struct error *err)
{
    (void)start, (void)reason, (void)err;
    debezium_of(encoding)->events.previous_lsn = 0;
    return true;
}

/* Snapshots */

static void begin_snapshot(struct encoding *encoding, const struct snapshot *snapshot)
{
    blueprints_use_schema(&debezium_of(encoding)->blueprints, schema_share(snapshot->schema));
    read_events_begin(&debezium_of(encoding)->read_events, snapshot);
}

static bool end_snapshot(struct encoding *encoding, int64_t complete_through_us, struct error *err)
{
    (void)complete_through_us;
    questions_end_round(&debezium_of(encoding)->questions);
    return read_events_end(&debezium_of(encoding)->read_events, err);
}

static bool mend(struct encoding *encoding, struct mending *mending, struct error *err)
{
    struct debezium *debezium = debezium_of(encoding);
    const struct table_definition *table = mending->table.table;
    struct error note;
    if (table->has_partitions && (!mending->table.is_again || mending->needs == NEEDS_BASELINE)) {
        comparison_describe_departures(debezium->post.context->config, &debezium->settings, table, &note);
        log_failure(LOG_LEVEL_INFO, &note);
    }
    struct blueprint *blueprint = blueprints_of_table(&debezium->blueprints, table->schema, table->name, err);
    return blueprint != NULL &&
           comparison_mend(&debezium->events, &debezium->questions, blueprint, mending, err);
}

static bool begin_table(struct encoding *encoding, const struct sent_table *table, struct error *err)
{
    struct debezium *debezium = debezium_of(encoding);
    struct blueprint *blueprint =
        blueprints_of_table(&debezium->blueprints, table->table->schema, table->table->name, err);
    read_events_begin_table(&debezium->read_events, table, blueprint);
    debezium->table_notes = table->notes;
    return blueprint != NULL && comparison_note_copy(debezium->post.context, blueprint, table->notes, err);
}

static bool add_rows(struct encoding *encoding, struct bytes rows, struct error *err)
{
    return read_events_add_rows(&debezium_of(encoding)->read_events, rows, err);
}

static bool end_table(struct encoding *encoding, int64_t rows, struct error *err)
{
    (void)err;
    comparison_note_copied(debezium_of(encoding)->table_notes, rows);
    read_events_end_table(&debezium_of(encoding)->read_events);
    return true;
}

/* Its life */

static bool flush(struct encoding *encoding, struct error *err)
{
    struct debezium *debezium = debezium_of(encoding);
    json_object_set_new(debezium->post.context->notes, PREVIOUS_LSN,
                        json_integer((json_int_t)debezium->events.previous_lsn));
    return read_events_flush(&debezium->read_events, err);
}

static void close_debezium(struct encoding *encoding)
{
    struct debezium *debezium = debezium_of(encoding);
    questions_free(&debezium->questions);
    read_events_free(&debezium->read_events);
    events_free(&debezium->events);
    metadata_free(&debezium->metadata);
    post_close(&debezium->post);
    blueprints_free(&debezium->blueprints);
    free(debezium);
}

struct encoding *debezium_open(const struct encoding_context *context)
{
    static const struct encoding_operations operations = {
        add_gap,     add_record, NULL,      begin_snapshot, end_snapshot,  mend,
        begin_table, add_rows,   end_table, flush,          close_debezium};
    struct debezium *debezium = memory_new(sizeof *debezium);
    debezium->encoding = (struct encoding){&operations, .is_events = true};
    debezium->settings = debezium_settings(context->topic, &context->config->debezium);
    debezium->blueprints = (struct blueprints){.context = context, .settings = &debezium->settings};
    post_open(&debezium->post, context, &debezium->settings);
    debezium->metadata.post = &debezium->post;
    debezium->events = (struct events){&debezium->post, &debezium->metadata,
                                       .previous_lsn = (uint64_t)number_field(context->notes, PREVIOUS_LSN)};
    debezium->read_events = (struct read_events){.events = &debezium->events, .values = debezium->new_row};
    debezium->questions.context = context;
    if (json_object_size(context->notes) == 0)
        comparison_note_start(context->notes);
    return &debezium->encoding;
}
