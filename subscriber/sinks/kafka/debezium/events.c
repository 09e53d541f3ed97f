#include "subscriber/sinks/kafka/debezium/events.h"

#include "core/base/clock.h"
#include "core/base/log.h"
#include "subscriber/sinks/kafka/debezium/schemas.h"

#include <xxhash.h>

/* The release whose events these are. */
#define DEBEZIUM_VERSION "3.6.1.Final"

/* A value that has no JSON. */
struct fault {
    const struct field *field;
    enum value_state state;
};

void events_free(struct events *events)
{
    buffer_free(&events->old_key);
    buffer_free(&events->new_key);
    buffer_free(&events->header);
    buffer_free(&events->source_start);
    buffer_free(&events->source_middle);
    buffer_free(&events->source_times);
    scratch_free(&events->scratch);
}

void events_begin(struct events *events, const struct commit *transaction)
{
    events->transaction = *transaction;
    events->source_start.size = events->source_middle.size = events->source_times.size = 0;
}

/* What a copy or a comparison sends belongs to no transaction of the source. */
static bool is_under_snapshot(const struct events *events)
{
    return events->transaction.lsn == 0;
}

/* Rows */

static void add_field(struct buffer *out, struct events *events, const struct converter *converter,
                      const struct field *field, const struct value *row, struct fault *fault)
{
    const struct value *value = &row[field->column];
    size_t is_first = out->data[out->size - 1] == '{';
    buffer_add(out, (struct bytes){field->member.data + is_first, field->member.size - is_first});
    bool ok = true;
    if (value->state == VALUE_TEXT)
        ok = field->type.write(out, &field->type, value->text, &events->scratch);
    else if (value->state == VALUE_NULL)
        buffer_add(out, field_null(field, converter));
    else
        ok = write_placeholder(out, &field->type, events->post->settings->placeholder, &events->scratch);
    if (!ok && fault->field == NULL)
        *fault = (struct fault){field, value->state};
}

static void add_row(struct buffer *out, struct events *events, const struct blueprint *blueprint,
                    const struct value *row, struct fault *fault)
{
    if (row == NULL) {
        JSON_WRITE_LITERAL(out, "null");
        return;
    }
    buffer_add_byte(out, '{');
    for (size_t i = 0; i < blueprint->field_count; i++)
        add_field(out, events, &events->post->settings->value, &blueprint->fields[i], row, fault);
    buffer_add_byte(out, '}');
}

/* Without its wrapper; empty for no key. */
static void write_key(struct buffer *out, struct events *events, const struct blueprint *blueprint,
                      const struct value *row, struct fault *fault)
{
    buffer_reset(out);
    if (row == NULL || blueprint->key_count == 0)
        return;
    buffer_add_byte(out, '{');
    for (size_t i = 0; i < blueprint->key_count; i++)
        add_field(out, events, &events->post->settings->key, blueprint->key[i], row, fault);
    buffer_add_byte(out, '}');
}

void events_write(struct buffer *out, struct events *events, const struct blueprint *blueprint,
                  const struct value *row, bool only_key)
{
    buffer_reset(out);
    (only_key ? write_key : add_row)(out, events, blueprint, row, &(struct fault){0});
}

/* The envelope */

static void add_fine_times(struct buffer *out, int64_t time_us)
{
    JSON_WRITE_LITERAL(out, ",\"ts_us\":");
    json_write_integer(out, time_us);
    JSON_WRITE_LITERAL(out, ",\"ts_ns\":");
    json_write_integer(out, time_us);
    if (time_us != 0)
        JSON_WRITE_LITERAL(out, "000");
}

static void prepare_source(struct events *events, const char *database)
{
    struct buffer *out = &events->source_start;
    JSON_WRITE_LITERAL(out, ",\"source\":{\"version\":\"" DEBEZIUM_VERSION
                            "\",\"connector\":\"postgresql\",\"name\":");
    json_write_string(out, bytes_of(events->post->settings->prefix));
    JSON_WRITE_LITERAL(out, ",\"ts_ms\":");
    json_write_integer(out, events->transaction.time_us / 1000);
    JSON_WRITE_LITERAL(out, ",\"snapshot\":");
    out = &events->source_middle;
    JSON_WRITE_LITERAL(out, ",\"db\":");
    json_write_string(out, bytes_of(database));
    JSON_WRITE_LITERAL(out, ",\"sequence\":\"[");
    if (events->previous_lsn != 0 && !is_under_snapshot(events)) {
        JSON_WRITE_LITERAL(out, "\\\"");
        json_write_integer(out, (int64_t)events->previous_lsn);
        JSON_WRITE_LITERAL(out, "\\\",\\\"");
    } else {
        JSON_WRITE_LITERAL(out, "null,\\\"");
    }
    JSON_WRITE_LITERAL(&events->source_times, "\\\"]\"");
    add_fine_times(&events->source_times, events->transaction.time_us);
}

static void add_source(struct buffer *out, struct events *events, const struct event *event)
{
    if (events->source_start.size == 0)
        prepare_source(events, event->database);
    buffer_add(out, buffer_bytes(&events->source_start));
    if (event->read_events != NULL)
        json_write_string(out, bytes_of(event->read_events));
    else
        buffer_add_text(out, events->post->settings->value.replaces_null ? "\"false\"" : "null");
    buffer_add(out, buffer_bytes(&events->source_middle));
    json_write_integer(out, (int64_t)event->lsn);
    buffer_add(out, buffer_bytes(&events->source_times));
    buffer_add(out, event->blueprint->place);
    JSON_WRITE_LITERAL(out, ",\"txId\":");
    if (!is_under_snapshot(events))
        json_write_integer(out, events->transaction.xid);
    else
        JSON_WRITE_LITERAL(out, "null");
    JSON_WRITE_LITERAL(out, ",\"lsn\":");
    json_write_integer(out, (int64_t)event->lsn);
    JSON_WRITE_LITERAL(out, ",\"xmin\":null,\"origin\":null,\"origin_lsn\":null}");
}

static bool is_counted(const struct events *events)
{
    return events->post->settings->has_transactions && !is_under_snapshot(events);
}

static void write_envelope(struct buffer *out, struct events *events, const struct event *event,
                           struct fault *fault)
{
    int64_t now_us = clock_wall_us();
    buffer_reset(out);
    buffer_add(out, event->removal != NULL ? event->removal->value_start : event->blueprint->value_start);
    JSON_WRITE_LITERAL(out, "{\"before\":");
    if (event->removal != NULL)
        buffer_add(out, event->removal->before);
    else
        add_row(out, events, event->blueprint, event->before, fault);
    JSON_WRITE_LITERAL(out, ",\"after\":");
    add_row(out, events, event->blueprint, event->after, fault);
    add_source(out, events, event);
    JSON_WRITE_LITERAL(out, ",\"transaction\":");
    if (is_counted(events))
        metadata_add_order(out, events->metadata, event->blueprint->tally, events->transaction.xid,
                           event->lsn);
    else
        JSON_WRITE_LITERAL(out, "null");
    JSON_WRITE_LITERAL(out, ",\"op\":\"");
    buffer_add_byte(out, event->operation);
    JSON_WRITE_LITERAL(out, "\",\"ts_ms\":");
    json_write_integer(out, now_us / 1000);
    add_fine_times(out, now_us);
    buffer_add_byte(out, '}');
    schemas_end(out, &events->post->settings->value);
}

/* Refusals */

static void explain_fault(const struct fault *fault, struct error *err)
{
    const struct field *field = fault->field;
    if (fault->state == VALUE_UNCHANGED) {
        error_set(err, ERROR_BLOCKING,
                  "the source did not send the large column %s, and its type has no placeholder",
                  field->name);
        error_hint(err, "For later updates, give the table REPLICA IDENTITY FULL.");
        return;
    }
    error_set(err, ERROR_BLOCKING, "Debezium's events have no form for the value of its column %s",
              field->name);
    error_detail(err, "%s", field->type.limit != NULL ? field->type.limit : "It is not a value of its type.");
    error_hint(err, "Choose a mode under \"debezium\" that has one, or for a copied row mend the value.");
}

static void explain_size(const struct outlet *outlet, size_t size, struct error *err)
{
    error_set(err, ERROR_BLOCKING, "its event takes %s, and the topic %s takes at most %s",
              text_bytes(size).text, outlet->name, text_bytes(outlet->facts.max_message_bytes).text);
    error_hint(err, "Raise the topic's max.message.bytes to at least %zu, and resume.", size);
}

/* Names the row as the source spells it, and returns a hash of all its values. */
static uint64_t identify_row(const struct blueprint *blueprint, const struct value *row, struct error *err)
{
    struct buffer key = {0};
    uint64_t hash = 0;
    for (size_t i = 0; row != NULL && i < blueprint->key_count; i++) {
        struct bytes text = row[blueprint->key[i]->column].text;
        buffer_separate(&key, ", ");
        buffer_format(&key, "%s=%.*s", blueprint->key[i]->name, (int)LESSER(text.size, sizeof err->key),
                      text.data);
    }
    for (size_t i = 0; row != NULL && i < blueprint->shape->column_count; i++)
        hash = XXH3_64bits_withSeed(row[i].text.data, row[i].text.size, hash);
    text_copy(err->key, sizeof err->key, buffer_text(&key));
    buffer_free(&key);
    return hash;
}

/* Completes the error. True if a person has said to skip the event. */
static bool is_skipped(struct events *events, const struct event *event, struct error *err)
{
    const struct encoding_context *context = events->post->context;
    const char *label = event->blueprint->label;
    uint64_t hash = identify_row(event->blueprint, event->after != NULL ? event->after : event->before, err);
    error_context(err, "cannot send a row of %s", label);
    error_table(err, label);
    /* A copied row comes again under another snapshot. */
    error_identify(err, "refused %s %c %llx %llx", label, event->operation,
                   (unsigned long long)(is_under_snapshot(events) ? 0 : event->lsn),
                   (unsigned long long)hash);
    error_hint(err, "%s Or leave this event out with \"runnel skip %s %s\".", err->hint,
               context->config->name, err->id);
    if (!answers_has(context->answers, err->id, ANSWER_SKIP))
        return false;
    log_warning("skipping %s (%s), as asked: %s", err->id, err->key, err->message);
    ++*context->skipped;
    return true;
}

/* Sending */

static bool is_wanted(const struct debezium_settings *settings, char operation)
{
    return (settings->skipped_operations & (operation == 'c'   ? OPERATION_INSERT
                                            : operation == 'd' ? OPERATION_DELETE
                                                               : 0)) == 0;
}

static bool send_one(struct events *events, const struct event *event, const struct buffer *key,
                     const struct message_header *header, struct error *err)
{
    struct post *post = events->post;
    struct blueprint *blueprint = event->blueprint;
    struct fault fault = {0};
    if (!is_wanted(post->settings, event->operation))
        return true;
    if (blueprint->outlet == NULL && (blueprint->outlet = post_outlet(post, blueprint->topic, err)) == NULL) {
        error_table(err, blueprint->label);
        return false;
    }
    if (is_counted(events) &&
        !metadata_expect_event(events->metadata, blueprint, &events->transaction, event->lsn, err))
        return false;
    buffer_reset(&post->key);
    if (event->removal != NULL) {
        buffer_add(&post->key, event->removal->key);
    } else if (key->size > 0) {
        buffer_add(&post->key, blueprint->key_start);
        buffer_add(&post->key, buffer_bytes(key));
        schemas_end(&post->key, &post->settings->key);
    }
    write_envelope(&post->value, events, event, &fault);
    struct message message = post_message(post, header);
    if (event->removal != NULL)
        message.partition = event->removal->partition;
    size_t size = message_size(&message);
    /* The producer outlasts a table that is held, and a person may have made room since. */
    if (size > blueprint->outlet->facts.max_message_bytes &&
        !producer_renew_limit(post->context->producer, blueprint->topic, err))
        return false;
    if (fault.field != NULL)
        explain_fault(&fault, err);
    else if (size > blueprint->outlet->facts.max_message_bytes)
        explain_size(blueprint->outlet, size, err);
    bool is_refused = fault.field != NULL || size > blueprint->outlet->facts.max_message_bytes;
    if (is_refused ? !is_skipped(events, event, err)
                   : !producer_send(post->context->producer, blueprint->outlet, &message, err))
        return false;
    if (!is_refused && is_counted(events))
        metadata_count_event(events->metadata, blueprint->tally);
    message.value = (struct bytes){0};
    /* Also after a delete that was skipped, or a compacted topic would keep the row. */
    return event->operation != 'd' || !post->settings->has_tombstones ||
           (event->removal != NULL && message.key.size == 0) ||
           message_size(&message) > blueprint->outlet->facts.max_message_bytes ||
           producer_send(post->context->producer, blueprint->outlet, &message, err);
}

/* In a header, a decimal is a plain number. */
static struct message_header write_key_header(struct events *events, const char *name,
                                              const struct blueprint *blueprint, const struct value *row)
{
    struct buffer *out = &events->header;
    buffer_reset(out);
    buffer_add_byte(out, '{');
    for (size_t i = 0; i < blueprint->key_count; i++) {
        struct field field = *blueprint->key[i];
        if (field.type.write == write_decimal)
            field.type.write = write_plain_decimal;
        add_field(out, events, &events->post->settings->key, &field, row, &(struct fault){0});
    }
    buffer_add_byte(out, '}');
    return (struct message_header){name, buffer_bytes(out)};
}

bool events_send(struct events *events, const struct event *event, struct error *err)
{
    struct fault fault = {0};
    struct buffer *old_key = &events->old_key;
    struct buffer *new_key = &events->new_key;
    write_key(old_key, events, event->blueprint, event->before, &fault);
    write_key(new_key, events, event->blueprint, event->after, &fault);
    if (fault.field != NULL) {
        explain_fault(&fault, err);
        return is_skipped(events, event, err);
    }
    if (old_key->size == 0 || new_key->size == 0 || bytes_equal(buffer_bytes(old_key), buffer_bytes(new_key)))
        return send_one(events, event, event->after != NULL ? new_key : old_key, NULL, err);
    struct event removal = *event;
    struct event creation = *event;
    removal.operation = 'd';
    creation.operation = 'c';
    removal.after = creation.before = NULL;
    struct message_header header =
        write_key_header(events, "__debezium.newkey", event->blueprint, event->after);
    if (!send_one(events, &removal, old_key, &header, err))
        return false;
    header = write_key_header(events, "__debezium.oldkey", event->blueprint, event->before);
    return send_one(events, &creation, new_key, &header, err);
}
