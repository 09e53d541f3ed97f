#include "subscriber/sinks/kafka/relay/relay.h"

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/change/departure.h"
#include "feed/kafka/parcel.h"
#include "subscriber/policy.h"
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

    struct spans spans;
    const struct snapshot *snapshot; /* during a round */
    struct sent_table table;
    json_t *parcel; /* the tables that were sent under it */
    bool has_news;  /* some are not in a parcel yet */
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

static bool signal_lanes(struct relay *relay, int first, int end, enum unit_kind kind, struct bytes content,
                         struct error *err)
{
    bool ok = true;
    for (int i = first; ok && i < end; i++)
        ok = lane_signal(&relay->lanes[i], kind, content, err);
    return ok;
}

static bool set_exclusive(struct relay *relay, bool on, struct error *err)
{
    if (relay->count == 1 || relay->is_exclusive == on)
        return true;
    struct buffer position = {0};
    relay->is_exclusive = on;
    buffer_add_integer(&position, relay->transaction.end_lsn, 8);
    bool ok = add_to_lanes(relay, on ? 1 : 0, on ? relay->count : 1, NULL, err) &&
              end_transaction(relay, err) &&
              signal_lanes(relay, on ? 0 : 1, on ? 1 : relay->count, UNIT_WAIT, buffer_bytes(&position), err);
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
    if (own->table->rule != 0 && own->table->rule != own->spread.rule)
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
        if (record->notice == NOTICE_RETIRED && departure_parse(record->text).is_exact) /* as a truncate */
            return set_exclusive(relay, true, err) && add_to_lanes(relay, 0, 1, record, err);
        /* A partition that lags must not find the table let go by the first. */
        return (record->notice != NOTICE_GONE || set_exclusive(relay, true, err)) &&
               add_to_lanes(relay, 0, relay->count, record, err);
    case RECORD_HEARTBEAT:
        return add_to_lanes(relay, 0, relay->count, record, err);
    default:
        return add_change(relay, record, shape, err);
    }
}

static bool vouch(struct encoding *encoding, int64_t complete_through_us, struct error *err)
{
    struct relay *relay = relay_of(encoding);
    return add_to_lanes(relay, 0, relay->count,
                        &(struct record){RECORD_HEARTBEAT, .commit.time_us = complete_through_us}, err) &&
           end_transaction(relay, err);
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
    ok = ok && signal_lanes(relay, 0, relay->count, UNIT_GAP, buffer_bytes(&content), err);
    buffer_free(&content);
    return ok;
}

/* Snapshots */

static bool send_parcel(struct relay *relay, struct error *err)
{
    struct buffer content = {0};
    const char *label;
    json_t *sent;
    parcel_encode(&content, relay->snapshot, json_incref(relay->parcel));
    /* Later parcels of the snapshot name them too, for a reader that has put one off until its parents come.
     */
    json_object_foreach (relay->parcel, label, sent)
        json_object_set_new(sent, "is_again", json_false());
    relay->has_news = false;
    /* The first partition must not pass b before it has done the snapshot's work, so b is a transaction after
     * the snapshot. */
    bool ok = set_exclusive(relay, true, err) &&
              signal_lanes(relay, 0, 1, UNIT_SNAPSHOT, buffer_bytes(&content), err) &&
              set_exclusive(relay, false, err) &&
              signal_lanes(relay, 1, relay->count, UNIT_SNAPSHOT, buffer_bytes(&content), err) &&
              add_to_lanes(relay, 0, relay->count, NULL, err) && end_transaction(relay, err);
    buffer_free(&content);
    return ok;
}

static void use_schema(struct relay *relay, struct schema *schema)
{
    schema_free(relay->schema);
    relay->schema = schema;
    relay->schemas++;
}

static void begin_snapshot(struct encoding *encoding, const struct snapshot *snapshot)
{
    relay_of(encoding)->snapshot = snapshot;
    json_object_clear(relay_of(encoding)->parcel);
    use_schema(relay_of(encoding), schema_share(snapshot->schema));
}

static bool end_snapshot(struct encoding *encoding, int64_t complete_through_us, struct error *err)
{
    return send_parcel(relay_of(encoding), err) && vouch(encoding, complete_through_us, err);
}

static bool begin_table(struct encoding *encoding, const struct sent_table *table, struct error *err)
{
    (void)err;
    relay_of(encoding)->table = *table;
    spans_begin_table(&relay_of(encoding)->spans, table->snapshot->id);
    return true;
}

static bool add_rows(struct encoding *encoding, struct bytes rows, struct error *err)
{
    return spans_add(&relay_of(encoding)->spans, rows, err);
}

static bool end_table(struct encoding *encoding, int64_t rows, struct error *err)
{
    (void)rows;
    struct relay *relay = relay_of(encoding);
    const struct sent_table *table = &relay->table;
    /* Under `copy: false` this may be the first that readers get of its history. */
    bool has_all_inserts = table->has_all_inserts && relay->context->config->policy.copy != COPY_NOTHING;
    relay->has_news = true;
    return json_object_set_new_nocheck(
               relay->parcel, table->table->label,
               spans_end_table(&relay->spans, table->is_again, has_all_inserts, err)) == 0;
}

/* Its life */

static bool flush(struct encoding *encoding, struct error *err)
{
    struct relay *relay = relay_of(encoding);
    json_t *lanes = json_array();
    bool ok = (!relay->has_news || send_parcel(relay, err)) && set_exclusive(relay, false, err);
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
    spans_free(&relay->spans);
    road_free(&relay->road);
    json_decref(relay->parcel);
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

bool relay_check(const struct subscription_config *config, bool has_begun, const struct stop *stop,
                 struct error *err)
{
    struct kafka_settings settings = policy_kafka(config);
    struct kafka *kafka = kafka_open(&settings, NULL, stop, err);
    struct topic_facts facts;
    bool ok = kafka != NULL && topic_describe(kafka, kafka->address.topic, &facts, err) &&
              (facts.partitions == 0 || check_topic(kafka->address.topic, &facts,
                                                    (int)GREATER(config->partitions, 1), has_begun, err));
    kafka_close(kafka);
    return ok;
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
    struct feed *feed = relay->context->feed;
    use_schema(relay, feed->ask->describe(feed, relay->context->stop, err));
    return relay->schema != NULL && set_exclusive(relay, true, err) && set_exclusive(relay, false, err);
}

struct encoding *relay_open(const struct encoding_context *context, struct error *err)
{
    static const struct encoding_operations operations = {
        add_gap,     add_record, vouch,     begin_snapshot, end_snapshot, NULL,
        begin_table, add_rows,   end_table, flush,          close_relay};
    int count = (int)GREATER(context->config->partitions, 1);
    const struct outlet *outlet =
        producer_outlet(context->producer, context->topic, &(struct topic_plan){count, false}, err);
    if (outlet == NULL ||
        !check_topic(outlet->name, &outlet->facts, count, json_object_size(context->notes) > 0, err))
        return NULL;
    struct relay *relay = memory_new(sizeof *relay);
    *relay = (struct relay){.encoding.ask = &operations,
                            .context = context,
                            .road = {.producer = context->producer, .outlet = outlet},
                            .count = count,
                            .spans = {.road = &relay->road, .partition_count = count},
                            .parcel = json_object()};
    read_notes(relay, context->notes);
    use_schema(relay, schema_new());
    if (count == 1 || json_object_size(context->notes) == 0 || start_spreading(relay, err))
        return &relay->encoding;
    close_relay(&relay->encoding);
    return NULL;
}
