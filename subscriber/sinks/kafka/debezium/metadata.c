#include "subscriber/sinks/kafka/debezium/metadata.h"

#include "core/base/clock.h"
#include "subscriber/sinks/kafka/debezium/schemas.h"

void metadata_free(struct metadata *metadata)
{
    HASH_CLEAR(hh, metadata->tallies);
    arena_free(&metadata->arena);
}

static void start_message(struct post *post, enum fixed_schema key, enum fixed_schema value)
{
    buffer_reset(&post->key);
    buffer_reset(&post->value);
    schemas_start_fixed(&post->key, &post->settings->key, key);
    schemas_start_fixed(&post->value, &post->settings->value, value);
}

static bool send_message(struct post *post, const char *first, const char *second, int partition,
                         struct error *err)
{
    char topic[KAFKA_TOPIC_SIZE];
    text_format(topic, sizeof topic, "%s%s%s", first, post->settings->delimiter, second);
    schemas_end(&post->key, &post->settings->key);
    schemas_end(&post->value, &post->settings->value);
    struct message message = post_message(post, NULL);
    message.partition = partition;
    message.header_count = 0;
    const struct outlet *outlet = post_outlet(post, topic, err);
    return outlet != NULL && producer_send(post->context->producer, outlet, &message, err);
}

static void add_id(struct buffer *out, uint32_t xid, uint64_t lsn)
{
    JSON_WRITE_LITERAL(out, "\"id\":\"");
    json_write_integer(out, xid);
    buffer_add_byte(out, ':');
    json_write_integer(out, (int64_t)lsn);
    buffer_add_byte(out, '"');
}

static void add_counts(struct buffer *out, const struct metadata *metadata)
{
    buffer_format(out, ",\"event_count\":%lld,\"data_collections\":[", (long long)metadata->count);
    for (const struct tally *tally = metadata->counted; tally != NULL; tally = tally->next)
        buffer_format(out, "{\"data_collection\":%s,\"event_count\":%lld}%s", tally->json_name.data,
                      (long long)tally->count, tally->next != NULL ? "," : "");
    buffer_add_byte(out, ']');
}

static bool send_boundary(struct metadata *metadata, const struct commit *transaction, uint64_t lsn,
                          struct error *err)
{
    struct post *post = metadata->post;
    start_message(post, SCHEMA_TRANSACTION_KEY, SCHEMA_TRANSACTION);
    buffer_add_byte(&post->key, '{');
    add_id(&post->key, transaction->xid, lsn);
    buffer_add_byte(&post->key, '}');
    buffer_format(&post->value, "{\"status\":\"%s\",", metadata->has_begun ? "END" : "BEGIN");
    add_id(&post->value, transaction->xid, lsn);
    if (metadata->has_begun)
        add_counts(&post->value, metadata);
    else
        JSON_WRITE_LITERAL(&post->value, ",\"event_count\":null,\"data_collections\":null");
    buffer_format(&post->value, ",\"ts_ms\":%lld}", (long long)transaction->time_us / 1000);
    metadata->has_begun = !metadata->has_begun;
    return send_message(post, post->settings->prefix, post->settings->transaction_topic, PARTITION_BY_KEY,
                        err);
}

static struct tally *find_tally(struct metadata *metadata, const struct blueprint *blueprint)
{
    struct tally *tally;
    HASH_FIND_STR(metadata->tallies, blueprint->label, tally);
    if (tally != NULL)
        return tally;
    struct buffer *quoted = &metadata->post->value;
    tally = arena_zeroed(&metadata->arena, sizeof *tally);
    tally->name = arena_string(&metadata->arena, blueprint->label);
    buffer_reset(quoted);
    json_write_string(quoted, bytes_of(arena_format(&metadata->arena, "%s.%s", blueprint->shape->schema,
                                                    blueprint->shape->table)));
    tally->json_name = arena_copy(&metadata->arena, buffer_bytes(quoted));
    HASH_ADD_KEYPTR(hh, metadata->tallies, tally->name, strlen(tally->name), tally);
    return tally;
}

bool metadata_expect_event(struct metadata *metadata, struct blueprint *blueprint,
                           const struct commit *transaction, uint64_t lsn, struct error *err)
{
    if (blueprint->tally == NULL)
        blueprint->tally = find_tally(metadata, blueprint);
    return metadata->has_begun || send_boundary(metadata, transaction, lsn, err);
}

void metadata_add_order(struct buffer *out, const struct metadata *metadata, const struct tally *tally,
                        uint32_t xid, uint64_t lsn)
{
    buffer_add_byte(out, '{');
    add_id(out, xid, lsn);
    JSON_WRITE_LITERAL(out, ",\"total_order\":");
    json_write_integer(out, metadata->count + 1);
    JSON_WRITE_LITERAL(out, ",\"data_collection_order\":");
    json_write_integer(out, tally->count + 1);
    buffer_add_byte(out, '}');
}

void metadata_count_event(struct metadata *metadata, struct tally *tally)
{
    metadata->count++;
    if (tally->count++ > 0)
        return;
    tally->next = metadata->counted;
    metadata->counted = tally;
}

static bool send_heartbeat(struct post *post, struct error *err)
{
    start_message(post, SCHEMA_HEARTBEAT_KEY, SCHEMA_HEARTBEAT);
    buffer_format(&post->key, "{\"serverName\":\"%s\"}", post->settings->prefix);
    buffer_format(&post->value, "{\"ts_ms\":%lld}", (long long)clock_wall_us() / 1000);
    return send_message(post, post->settings->heartbeat_prefix, post->settings->prefix, 0, err);
}

bool metadata_commit(struct metadata *metadata, const struct commit *transaction, struct error *err)
{
    int64_t interval_ms = metadata->post->settings->heartbeat_ms;
    if (metadata->has_begun && !send_boundary(metadata, transaction, transaction->end_lsn, err))
        return false;
    for (; metadata->counted != NULL; metadata->counted = metadata->counted->next)
        metadata->counted->count = 0;
    metadata->count = 0;
    if (interval_ms == 0 || clock_steady_ms() < metadata->next_heartbeat_ms)
        return true;
    metadata->next_heartbeat_ms = clock_steady_ms() + interval_ms;
    return send_heartbeat(metadata->post, err);
}
