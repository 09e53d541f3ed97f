#include "subscriber/sinks/kafka/debezium/debezium.h"

#include "core/base/log.h"
#include "core/base/memory.h"
#include "subscriber/sinks/kafka/debezium/blueprints.h"
#include "subscriber/sinks/kafka/debezium/comparison.h"
#include "subscriber/sinks/kafka/debezium/read_events.h"
#include "subscriber/stream/sequence.h"

#include <stdlib.h>

#define PREVIOUS_LSN "previous_lsn"

/* It serves either the stream or one job. */
struct debezium {
    union {
        struct encoding encoding;
        struct table_writer writer;
    };
    uint64_t stream_lsn; /* where the stream's last commit ends; or zero */
    bool is_catching_up;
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

static struct debezium *debezium_of(void *encoding_or_writer)
{
    return encoding_or_writer;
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
        debezium->is_catching_up = record->lsn != 0;
        events->previous_lsn = debezium->is_catching_up ? record->lsn : debezium->stream_lsn;
        events_begin(events, &record->commit);
        blueprints_begin_transaction(&debezium->blueprints, record->commit.lsn);
        return true;
    case RECORD_COMMIT:
        events->transaction.end_lsn = record->commit.end_lsn;
        if (!debezium->is_catching_up)
            debezium->stream_lsn = record->commit.end_lsn;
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
    debezium_of(encoding)->stream_lsn = 0;
    return true;
}

static bool redefine(struct encoding *encoding, struct schema *schema, bool is_whole, struct error *err)
{
    (void)err;
    if (is_whole)
        blueprints_use_schema(&debezium_of(encoding)->blueprints, schema_share(schema));
    else
        blueprints_expire(&debezium_of(encoding)->blueprints);
    return true;
}

static bool flush(struct encoding *encoding, struct error *err)
{
    struct debezium *debezium = debezium_of(encoding);
    (void)err;
    json_object_set_new(debezium->post.context->notes, PREVIOUS_LSN,
                        json_integer((json_int_t)debezium->stream_lsn));
    return true;
}

/* Tables */

static bool mend(struct table_writer *writer, struct mending *mending, struct error *err)
{
    struct debezium *debezium = debezium_of(writer);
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

static bool begin_table(struct table_writer *writer, const struct sent_table *table, struct error *err)
{
    struct debezium *debezium = debezium_of(writer);
    struct blueprint *blueprint =
        blueprints_of_table(&debezium->blueprints, table->table->schema, table->table->name, err);
    read_events_begin_table(&debezium->read_events, table, blueprint);
    debezium->table_notes = table->notes;
    return blueprint != NULL && comparison_note_copy(debezium->post.context, blueprint, table->notes, err);
}

static bool add_rows(struct table_writer *writer, struct bytes rows, struct error *err)
{
    return read_events_add_rows(&debezium_of(writer)->read_events, rows, err);
}

static bool end_table(struct table_writer *writer, int64_t rows, json_t **where, struct error *err)
{
    (void)where, (void)err;
    comparison_note_copied(debezium_of(writer)->table_notes, rows);
    read_events_end_table(&debezium_of(writer)->read_events);
    return true;
}

static bool flush_rows(struct table_writer *writer, bool is_last, struct error *err)
{
    struct debezium *debezium = debezium_of(writer);
    if (!is_last)
        return read_events_flush(&debezium->read_events, err);
    questions_end_round(&debezium->questions);
    return read_events_end(&debezium->read_events, err);
}

/* Its life */

static struct debezium *debezium_new(const struct encoding_context *context)
{
    struct debezium *debezium = memory_new(sizeof *debezium);
    debezium->settings = debezium_settings(context->topic, &context->config->debezium);
    debezium->blueprints = (struct blueprints){.context = context, .settings = &debezium->settings};
    post_open(&debezium->post, context, &debezium->settings);
    debezium->metadata.post = &debezium->post;
    debezium->events = (struct events){.post = &debezium->post, .metadata = &debezium->metadata};
    debezium->read_events = (struct read_events){.events = &debezium->events, .values = debezium->new_row};
    debezium->questions.context = context;
    return debezium;
}

static void debezium_free(struct debezium *debezium)
{
    questions_free(&debezium->questions);
    read_events_free(&debezium->read_events);
    events_free(&debezium->events);
    metadata_free(&debezium->metadata);
    post_close(&debezium->post);
    blueprints_free(&debezium->blueprints);
    free(debezium);
}

static void close_encoding(struct encoding *encoding)
{
    debezium_free(debezium_of(encoding));
}

static struct encoding *open_encoding(const struct encoding_context *context, struct error *err)
{
    static const struct encoding_operations operations = {
        .gap = add_gap, .record = add_record, .redefine = redefine, .flush = flush, .close = close_encoding};
    struct debezium *debezium = debezium_new(context);
    (void)err;
    debezium->encoding.ask = &operations;
    debezium->stream_lsn = (uint64_t)number_field(context->notes, PREVIOUS_LSN);
    if (json_object_size(context->notes) == 0)
        comparison_note_start(context->notes);
    return &debezium->encoding;
}

static void close_writer(struct table_writer *writer)
{
    debezium_free(debezium_of(writer));
}

static struct table_writer *open_writer(const struct encoding_context *context,
                                        const struct snapshot *snapshot)
{
    static const struct table_writer_operations operations = {mend,      begin_table, add_rows,
                                                              end_table, flush_rows,  close_writer};
    struct debezium *debezium = debezium_new(context);
    debezium->writer.ask = &operations;
    blueprints_use_schema(&debezium->blueprints, schema_share(snapshot->schema));
    read_events_begin(&debezium->read_events, snapshot);
    return &debezium->writer;
}

static void check(const struct subscription_config *config, const struct schema *schema, bool has_begun,
                  const struct stop *stop, struct findings *findings)
{
    (void)has_begun;
    debezium_check(config, schema, stop, findings);
}

const struct format debezium_format = {open_encoding, open_writer, check, .is_events = true};
