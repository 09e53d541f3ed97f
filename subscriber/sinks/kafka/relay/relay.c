#include "subscriber/sinks/kafka/relay/relay.h"

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/change/departure.h"
#include "feed/kafka/parcel.h"
#include "subscriber/policy.h"
#include "subscriber/sinks/kafka/relay/lane.h"
#include "subscriber/sinks/kafka/relay/spans.h"
#include "subscriber/sinks/kafka/relay/spread.h"

#include <stdlib.h>

/* Positions start from the clock, so that they still grow if the state topic is lost. */
#define POSITIONS_PER_US 16
#define SMALLEST_MESSAGE_LIMIT (4 * KIB)

struct table_rule_in_use {
    uint64_t rule; /* zero before its first change */
    UT_hash_handle hh;
};

struct relayed_shape {
    uint64_t planned_for; /* a count of schemas */
    struct spread spread;
    struct table_rule_in_use *table;
    struct block_shape notes[]; /* for each lane */
};

struct relay {
    struct encoding encoding;
    const struct encoding_context *context;
    struct arena arena;
    struct road road;
    struct lane lanes[KAFKA_MAX_PARTITIONS];
    int count;
    uint64_t position;
    struct commit transaction; /* with positions for LSNs */
    bool is_exclusive;

    struct schema *schema;
    uint64_t schemas;
    struct table_rule_in_use *rules;
};

static struct relay *relay_of(struct encoding *encoding)
{
    return (struct relay *)encoding;
}

/* Transactions */

static void number_transaction(struct relay *relay)
{
    relay->transaction.lsn = ++relay->position;
    relay->transaction.end_lsn = ++relay->position;
    if (relay->transaction.time_us == 0)
        relay->transaction.time_us = clock_wall_us();
}

/* What follows, of the same source transaction or not, is another one. */
static bool end_transaction(struct relay *relay, struct error *err)
{
    bool ok = true;
    for (int i = 0; ok && i < relay->count; i++)
        ok = lane_commit(&relay->lanes[i], err);
    number_transaction(relay);
    return ok;
}

static bool add_to_lanes(struct relay *relay, int first, int end, const struct record *record,
                         struct error *err)
{
    bool ok = true;
    for (int i = first; ok && i < end; i++)
        ok = lane_add(&relay->lanes[i], &relay->transaction, NULL, record, err);
    return ok;
}

static bool signal_lanes(struct relay *relay, int first, int end, enum unit_kind kind, unsigned flags,
                         struct bytes content, struct error *err)
{
    bool ok = true;
    for (int i = first; ok && i < end; i++)
        ok = lane_signal(&relay->lanes[i], kind, flags, content, err);
    return ok;
}

static bool set_exclusive(struct relay *relay, bool on, struct error *err)
{
    if (relay->count == 1 || relay->is_exclusive == on)
        return true;
    struct buffer position = {0};
    relay->is_exclusive = on;
    buffer_add_integer(&position, relay->transaction.end_lsn, 8);
    bool ok =
        add_to_lanes(relay, on ? 1 : 0, on ? relay->count : 1, NULL, err) && end_transaction(relay, err) &&
        signal_lanes(relay, on ? 0 : 1, on ? 1 : relay->count, UNIT_WAIT, 0, buffer_bytes(&position), err);
    buffer_free(&position);
    return ok;
}

/* Changes */

static struct relayed_shape *prepare(struct relay *relay, struct sent_shape *shape)
{
    struct relayed_shape *own = shape->own;
    if (own == NULL) {
        shape->own = own =
            arena_zeroed(&relay->arena, sizeof *own + (size_t)relay->count * sizeof *own->notes);
        for (int i = 0; i < relay->count; i++)
            own->notes[i].encoded = shape->encoded;
        HASH_FIND_STR(relay->rules, shape->label, own->table);
    }
    if (own->table == NULL) {
        own->table = arena_zeroed(&relay->arena, sizeof *own->table);
        HASH_ADD_KEYPTR(hh, relay->rules, shape->label, strlen(shape->label), own->table);
    }
    if (own->planned_for != relay->schemas)
        own->spread = spread_plan(&shape->shape, schema_table(relay->schema, shape->label));
    own->planned_for = relay->schemas;
    return own;
}

static bool add_change(struct relay *relay, const struct record *record, struct sent_shape *shape,
                       struct error *err)
{
    struct relayed_shape *own = prepare(relay, shape);
    int place =
        relay->count == 1 || relay->is_exclusive ? 0 : spread_place(&own->spread, record, relay->count);
    /* Only the first partition's reader lists a table by its definition. */
    if (*shape->is_late || (own->table->rule != 0 && own->table->rule != own->spread.rule))
        place = SPREAD_UNKNOWN;
    own->table->rule = own->spread.rule;
    if (place == SPREAD_UNKNOWN && !set_exclusive(relay, true, err))
        return false;
    place = GREATER(place, 0);
    return lane_add(&relay->lanes[place], &relay->transaction, &own->notes[place], record, err);
}

static bool add_record(struct encoding *encoding, const struct record *record, struct sent_shape *shape,
                       struct error *err)
{
    struct relay *relay = relay_of(encoding);
    switch (record->kind) {
    case RECORD_BEGIN:
        relay->transaction.xid = record->commit.xid;
        relay->transaction.time_us = record->commit.time_us;
        return true;
    case RECORD_COMMIT:
        return end_transaction(relay, err);
    case RECORD_TRUNCATE:
        return set_exclusive(relay, true, err) && add_to_lanes(relay, 0, 1, record, err);
    case RECORD_NOTICE:
        if (record->notice == NOTICE_SEQUENCES)
            return add_to_lanes(relay, 0, 1, record, err);
        if (record->notice == NOTICE_DEFINED ||
            (record->notice == NOTICE_RETIRED && departure_parse(record->text).is_exact)) /* as a truncate */
            return set_exclusive(relay, true, err) && add_to_lanes(relay, 0, 1, record, err);
        /* A partition that lags must not find the table let go by the first. */
        return (record->notice != NOTICE_GONE || set_exclusive(relay, true, err)) &&
               add_to_lanes(relay, 0, relay->count, record, err);
    default:
        return add_change(relay, record, shape, err);
    }
}

static bool announce(struct encoding *encoding, const struct record *record, struct error *err)
{
    struct relay *relay = relay_of(encoding);
    return add_to_lanes(relay, 0, relay->count, record, err) && end_transaction(relay, err);
}

static bool add_gap(struct encoding *encoding, const struct marker *start, const char *reason,
                    struct error *err)
{
    struct relay *relay = relay_of(encoding);
    bool ok = set_exclusive(relay, false, err);
    for (int i = 0; ok && i < relay->count; i++)
        ok = lane_seal(&relay->lanes[i], err);
    relay->position = GREATER(relay->position + 1, (uint64_t)clock_wall_us() * POSITIONS_PER_US);
    for (int i = 0; i < relay->count; i++)
        relay->lanes[i].position = relay->position;
    relay->lanes[0].source_id = start->source_id;
    number_transaction(relay);
    struct buffer content = {0};
    buffer_add_byte(&content, relay->count);
    buffer_add_text(&content, reason);
    ok = ok && signal_lanes(relay, 0, relay->count, UNIT_GAP, 0, buffer_bytes(&content), err);
    buffer_free(&content);
    return ok;
}

/* Snapshots */

static bool deliver(struct encoding *encoding, const struct snapshot *snapshot, json_t *rows,
                    struct error *err)
{
    struct relay *relay = relay_of(encoding);
    struct buffer content = {0};
    unsigned flags = snapshot->others.count > 0 ? UNIT_IS_PARTIAL : 0;
    parcel_encode(&content, snapshot, rows != NULL ? json_incref(rows) : json_object());
    /* Later parcels of the snapshot name them too, for a reader that has put one off until its parents come.
     */
    EACH_LABEL (rows, label)
        json_object_set_new(json_object_get(rows, label), "is_again", json_false());
    /* The first partition must not pass b before it has done the snapshot's work, so b is a transaction after
     * the snapshot. */
    bool ok = set_exclusive(relay, true, err) &&
              signal_lanes(relay, 0, 1, UNIT_SNAPSHOT, flags, buffer_bytes(&content), err) &&
              set_exclusive(relay, false, err) &&
              signal_lanes(relay, 1, relay->count, UNIT_SNAPSHOT, flags, buffer_bytes(&content), err) &&
              add_to_lanes(relay, 0, relay->count, NULL, err) && end_transaction(relay, err);
    buffer_free(&content);
    return ok;
}

static bool use_schema(struct relay *relay, struct schema *schema)
{
    schema_free(relay->schema);
    relay->schema = schema;
    relay->schemas++;
    return schema != NULL;
}

/* The schema only says how rows are spread. */
static bool redefine(struct encoding *encoding, struct schema *schema, bool is_whole, struct error *err)
{
    struct relay *relay = relay_of(encoding);
    return relay->count == 1 ||
           use_schema(relay, is_whole ? schema_share(schema) : encoding_describe(relay->context, err));
}

/* Its life */

static bool flush(struct encoding *encoding, struct error *err)
{
    struct relay *relay = relay_of(encoding);
    json_t *lanes = json_array();
    bool ok = set_exclusive(relay, false, err);
    for (struct lane *lane = relay->lanes; ok && lane < relay->lanes + relay->count; lane++) {
        ok = lane_seal(lane, err);
        json_array_append_new(lanes, json_pack("[II]", (json_int_t)lane->number, (json_int_t)lane->position));
    }
    json_object_update_new(relay->context->notes,
                           json_pack("{sI sI so}", "position", (json_int_t)relay->position, "source_id",
                                     (json_int_t)relay->lanes[0].source_id, "lanes", lanes));
    return ok;
}

static void close_relay(struct encoding *encoding)
{
    struct relay *relay = relay_of(encoding);
    for (int i = 0; i < relay->count; i++)
        buffer_free(&relay->lanes[i].records);
    HASH_CLEAR(hh, relay->rules);
    road_free(&relay->road);
    schema_free(relay->schema);
    arena_free(&relay->arena);
    free(relay);
}

static bool check_topic(const char *topic, const struct topic_facts *facts, int count, bool has_begun,
                        struct error *err)
{
    /* So that its number says how many there are to read, also once the sender's records are gone. */
    if (has_begun ? facts->partitions < count : facts->partitions != count) {
        error_set(err, ERROR_BLOCKING, "the topic %s has %d partitions, not %d", topic, facts->partitions,
                  count);
        error_hint(err, "Set \"partitions\" to its number, or send to a new topic.");
    } else if (facts->is_compacted) {
        error_set(err, ERROR_BLOCKING, "the topic %s is compacted, which would lose changes", topic);
        error_hint(err, "Set its cleanup.policy to delete.");
    } else if (facts->max_message_bytes < SMALLEST_MESSAGE_LIMIT) {
        error_set(err, ERROR_BLOCKING, "the topic %s takes no message of %s", topic,
                  text_bytes(SMALLEST_MESSAGE_LIMIT).text);
        error_hint(err, "Raise its max.message.bytes.");
    } else {
        return true;
    }
    return false;
}

/* Whether the topic will do, if it is there. */
static void check(const struct subscription_config *config, const struct schema *schema, bool has_begun,
                  const struct stop *stop, struct findings *findings)
{
    struct kafka_settings settings = sender_kafka(config);
    struct topic_facts facts;
    struct error err;
    struct kafka *kafka = kafka_open(&settings, NULL, stop, &err);
    (void)schema;
    bool ok = kafka != NULL && topic_describe(kafka, kafka->address.topic, &facts, &err) &&
              (facts.partitions == 0 || check_topic(kafka->address.topic, &facts,
                                                    (int)GREATER(config->partitions, 1), has_begun, &err));
    kafka_close(kafka);
    if (!ok)
        findings_add_problem(findings, "target", &err, NULL);
}

static void read_notes(struct relay *relay, const json_t *notes)
{
    relay->position = (uint64_t)number_field(notes, "position");
    for (int i = 0; i < relay->count; i++) {
        const json_t *lane = json_array_get(json_object_get(notes, "lanes"), (size_t)i);
        relay->lanes[i] = (struct lane){&relay->road, i,
                                        i == 0 ? (uint64_t)number_field(notes, "source_id") : UNIT_ANY_SOURCE,
                                        (uint64_t)json_integer_value(json_array_get(lane, 0)),
                                        .position = (uint64_t)json_integer_value(json_array_get(lane, 1))};
    }
    number_transaction(relay);
}

/* The last run may have placed rows by other rules, so all that it sent goes first. */
static bool start_spreading(struct relay *relay, struct error *err)
{
    return use_schema(relay, encoding_describe(relay->context, err)) && set_exclusive(relay, true, err) &&
           set_exclusive(relay, false, err);
}

static struct encoding *open_relay(const struct encoding_context *context, struct error *err)
{
    static const struct encoding_operations operations = {add_gap, add_record, announce,   redefine,
                                                          deliver, flush,      close_relay};
    int count = (int)GREATER(context->config->partitions, 1);
    pthread_mutex_lock(&context->shared->lock);
    const struct outlet *outlet = road_outlet(context, err);
    pthread_mutex_unlock(&context->shared->lock);
    if (outlet == NULL ||
        !check_topic(outlet->name, &outlet->facts, count, json_object_size(context->notes) > 0, err))
        return NULL;
    struct relay *relay = memory_new(sizeof *relay);
    *relay = (struct relay){
        .encoding.ask = &operations, .context = context, .road.context = context, .count = count};
    read_notes(relay, context->notes);
    use_schema(relay, schema_new());
    if (count == 1 || json_object_size(context->notes) == 0 || start_spreading(relay, err))
        return &relay->encoding;
    close_relay(&relay->encoding);
    return NULL;
}

const struct format relay_format = {open_relay, spans_open, check, .is_events = false};
