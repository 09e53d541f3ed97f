#include "feed/call.h"

#include "core/change/schema_json.h"
#include "core/change/tuple.h"
#include "feed/wire.h"

/* The year 10000. */
#define END_OF_TIME_US 253402300800000000

enum {
    RANGE_PORTABLE = 1,
    RANGE_BINARY = 2,
};

static void encode_range(struct buffer *out, const struct feed_range *range)
{
    buffer_add_integer(out, range->snapshot, 8);
    buffer_add_string(out, range->table);
    buffer_add_varint(out, range->leaf);
    buffer_add_integer(out, range->first_page, 4);
    buffer_add_integer(out, range->end_page, 4);
    buffer_add_varint(out, range->column_count);
    for (size_t i = 0; i < range->column_count; i++) {
        const struct feed_column *column = &range->columns[i];
        buffer_add_string(out, column->name);
        buffer_add_string(out, column->as_type != NULL ? column->as_type : "");
        buffer_add_integer(out, (uint32_t)column->as_modifier, 4);
        buffer_add_byte(out, column->is_key);
    }
    buffer_add_byte(out, (range->method == HASH_PORTABLE ? RANGE_PORTABLE : 0) |
                             (range->is_binary ? RANGE_BINARY : 0));
    buffer_add_byte(out, (int)range->buckets.bits);
    buffer_add_varint(out, range->buckets.count);
    for (size_t i = 0; i < range->buckets.count; i++)
        buffer_add_varint(out, range->buckets.ids[i] - (i > 0 ? range->buckets.ids[i - 1] : 0));
    buffer_add_integer(out, (uint64_t)range->scope.from_us, 8);
    buffer_add_integer(out, (uint64_t)range->scope.to_us, 8);
    buffer_add_string(out, range->scope.parts != NULL ? range->scope.parts : "");
}

/* Zero stands for all tables, and any other number for one label fewer. */
static void encode_labels(struct buffer *out, const struct names *labels)
{
    size_t size = 0;
    for (size_t i = 0; labels != NULL && i < labels->count; i++)
        size += strlen(labels->items[i]) + 1;
    bool is_listed = labels != NULL && size <= CALL_MAX_LABEL_BYTES;
    buffer_add_varint(out, is_listed ? labels->count + 1 : 0);
    for (size_t i = 0; is_listed && i < labels->count; i++)
        buffer_add_string(out, labels->items[i]);
}

void call_encode(struct buffer *out, const struct call *call)
{
    buffer_add_byte(out, (int)call->kind);
    if (call_reads_blocks(call) || call->kind == CALL_NEXT_START)
        marker_encode(out, &call->marker);
    if (call->kind == CALL_SNAPSHOT)
        encode_labels(out, call->tables);
    if (call->kind == CALL_HEARTBEAT)
        buffer_add_integer(out, (uint64_t)call->timeout_ms, 8);
    if (call->kind == CALL_ROWS || call->kind == CALL_HASHES)
        encode_range(out, &call->range);
    if (call->kind == CALL_HASHES)
        buffer_add_byte(out, (int)call->more_bits);
    if (call->kind == CALL_QUERY)
        buffer_add_string(out, call->question);
}

static const char *optional_string(struct reader *in)
{
    const char *text = reader_string(in);
    return text[0] != '\0' ? text : NULL;
}

static size_t decode_count(struct reader *in, size_t limit)
{
    uint64_t count = reader_varint(in);
    in->failed |= count > limit;
    return in->failed ? 0 : (size_t)count;
}

static int64_t decode_time(struct reader *in)
{
    int64_t time_us = (int64_t)reader_u64(in);
    in->failed |= time_us <= -END_OF_TIME_US || time_us >= END_OF_TIME_US;
    return time_us;
}

static void decode_buckets(struct reader *in, struct arena *arena, struct bucket_set *set)
{
    set->bits = reader_u8(in);
    set->count = decode_count(in, BUCKETS_MAX_COUNT);
    uint64_t *ids = arena_take(arena, set->count * sizeof *ids);
    for (size_t i = 0; i < set->count; i++)
        ids[i] = reader_varint(in) + (i > 0 ? ids[i - 1] : 0);
    set->ids = ids;
    in->failed |= set->bits > BUCKETS_MAX_BITS || set->count == 0;
}

static void decode_range(struct reader *in, struct arena *arena, struct feed_range *range)
{
    range->snapshot = reader_u64(in);
    range->table = reader_string(in);
    range->leaf = (size_t)reader_varint(in);
    range->first_page = reader_u32(in);
    range->end_page = reader_u32(in);
    range->column_count = decode_count(in, MAX_COLUMNS);
    struct feed_column *columns = arena_take(arena, range->column_count * sizeof *columns);
    for (size_t i = 0; i < range->column_count; i++) {
        columns[i].name = reader_string(in);
        columns[i].as_type = optional_string(in);
        columns[i].as_modifier = (int32_t)reader_u32(in);
        columns[i].is_key = reader_u8(in) != 0;
    }
    range->columns = columns;
    uint8_t flags = reader_u8(in);
    range->method = (flags & RANGE_PORTABLE) != 0 ? HASH_PORTABLE : HASH_NATIVE;
    range->is_binary = (flags & RANGE_BINARY) != 0;
    decode_buckets(in, arena, &range->buckets);
    range->scope.from_us = decode_time(in);
    range->scope.to_us = decode_time(in);
    range->scope.parts = optional_string(in);
}

static const struct names *decode_labels(struct reader *in, struct arena *arena)
{
    size_t number = decode_count(in, LESSER(in->left, CALL_MAX_LABEL_BYTES + 1));
    in->failed |= in->left > CALL_MAX_LABEL_BYTES;
    if (number == 0 || in->failed)
        return NULL;
    struct names *labels = arena_take(arena, sizeof *labels);
    *labels = (struct names){(const char **)arena_take(arena, number * sizeof(char *)), number - 1};
    for (size_t i = 0; i < labels->count; i++)
        labels->items[i] = reader_string(in);
    return labels;
}

bool call_decode(struct bytes bytes, struct arena *arena, struct call *call)
{
    struct reader in = reader_of(arena_copy(arena, bytes));
    *call = (struct call){.kind = (enum call_kind)reader_u8(&in)};
    switch (call->kind) {
    case CALL_DESCRIBE:
    case CALL_HEAD:
    case CALL_END:
        break;
    case CALL_SNAPSHOT:
        call->tables = decode_labels(&in, arena);
        break;
    case CALL_BLOCKS:
    case CALL_REPLAY:
    case CALL_NEXT_START:
        call->marker = marker_decode(&in);
        break;
    case CALL_HEARTBEAT:
        call->timeout_ms = (int64_t)reader_u64(&in);
        break;
    case CALL_ROWS:
        decode_range(&in, arena, &call->range);
        break;
    case CALL_HASHES:
        decode_range(&in, arena, &call->range);
        call->more_bits = reader_u8(&in);
        in.failed |= call->range.buckets.bits + call->more_bits > BUCKETS_MAX_BITS ||
                     call->range.buckets.count > (uint64_t)BUCKETS_MAX_COUNT >> call->more_bits;
        break;
    case CALL_QUERY:
        call->question = reader_string(&in);
        break;
    default:
        return false;
    }
    return !in.failed && in.left == 0;
}

void call_encode_schema(struct buffer *out, const struct schema *schema)
{
    json_t *object = schema_to_json(schema);
    buffer_add_json(out, object);
    json_decref(object);
}

struct schema *call_decode_schema(struct bytes bytes, struct error *err)
{
    json_t *object = json_loadb(bytes.data, bytes.size, 0, NULL);
    struct schema *schema = object != NULL ? schema_from_json(object, err) : NULL;
    if (object == NULL)
        wire_malformed("a description", err);
    json_decref(object);
    return schema;
}

void call_encode_snapshot(struct buffer *out, const struct snapshot *snapshot)
{
    buffer_add_integer(out, snapshot->id, 8);
    buffer_add_integer(out, snapshot->epoch, 8);
    buffer_add_integer(out, snapshot->lsn, 8);
    buffer_add_integer(out, (uint64_t)snapshot->time_us, 8);
    buffer_add_integer(out, snapshot->last_oid, 4);
    buffer_add_integer(out, snapshot->hash_signature, 8);
    call_encode_schema(out, snapshot->schema);
}

bool call_decode_snapshot(struct bytes bytes, struct snapshot *snapshot, struct error *err)
{
    struct reader in = reader_of(bytes);
    snapshot->id = reader_u64(&in);
    snapshot->epoch = reader_u64(&in);
    snapshot->lsn = reader_u64(&in);
    snapshot->time_us = decode_time(&in);
    snapshot->last_oid = reader_u32(&in);
    snapshot->hash_signature = reader_u64(&in);
    bool ok = (!in.failed && snapshot->id != 0) || wire_malformed("a snapshot", err);
    if (ok && (snapshot->schema = call_decode_schema(reader_bytes(&in, in.left), err)) != NULL)
        return true;
    *snapshot = (struct snapshot){0};
    return false;
}

void call_encode_buckets(struct buffer *out, const struct bucket *buckets, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (buckets[i].rows == 0)
            continue;
        buffer_add_varint(out, i);
        buffer_add_varint(out, buckets[i].rows);
        buffer_add_integer(out, buckets[i].sum, 8);
    }
}

bool call_add_buckets(struct bytes bytes, struct bucket *buckets, size_t count, struct error *err)
{
    struct reader in = reader_of(bytes);
    while (in.left > 0) {
        struct bucket *bucket = &buckets[decode_count(&in, count - 1)];
        bucket->rows += reader_varint(&in);
        bucket->sum += reader_u64(&in);
    }
    return !in.failed || wire_malformed("a list of hashes", err);
}
