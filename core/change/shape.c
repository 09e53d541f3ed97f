#include "core/change/shape.h"

#include "core/change/tuple.h"

#define COLUMN_IS_KEY 1
#define COLUMN_NAMES_PEER 2

void shape_encode(struct buffer *out, const struct shape *shape)
{
    buffer_add_string(out, shape->schema);
    buffer_add_string(out, shape->table);
    buffer_add_byte(out, (int)shape->identity);
    buffer_add_byte(out, (int)shape->presence);
    buffer_add_string(out, shape->bound);
    buffer_add_varint(out, shape->column_count);
    for (size_t i = 0; i < shape->column_count; i++) {
        buffer_add_string(out, shape->columns[i].name);
        buffer_add_byte(out, (shape->columns[i].is_key ? COLUMN_IS_KEY : 0) |
                                 (shape->columns[i].names_peer ? COLUMN_NAMES_PEER : 0));
        buffer_add_varint(out, shape->columns[i].type_oid);
        buffer_add_varint(out, (uint32_t)shape->columns[i].type_modifier + 1);
    }
    if (shape->oid != 0)
        buffer_add_integer(out, shape->oid, 4);
}

bool shape_decode(struct bytes bytes, struct arena *arena, struct shape *shape)
{
    struct reader in = reader_of(bytes);
    shape->schema = reader_string(&in);
    shape->table = reader_string(&in);
    shape->identity = (enum identity)reader_u8(&in);
    shape->presence = (enum presence)reader_u8(&in);
    shape->bound = reader_string(&in);
    shape->column_count = (size_t)reader_varint(&in);
    if (shape->column_count > MAX_COLUMNS)
        return false;
    shape->columns = arena_take(arena, shape->column_count * sizeof *shape->columns);
    bool has_key = false;
    for (size_t i = 0; i < shape->column_count; i++) {
        shape->columns[i].name = reader_string(&in);
        uint8_t flags = reader_u8(&in);
        shape->columns[i].is_key = (flags & COLUMN_IS_KEY) != 0;
        shape->columns[i].names_peer = (flags & COLUMN_NAMES_PEER) != 0;
        shape->columns[i].type_oid = (uint32_t)reader_varint(&in);
        shape->columns[i].type_modifier = (int32_t)(uint32_t)(reader_varint(&in) - 1);
        has_key |= shape->columns[i].is_key;
    }
    shape->oid = in.left > 0 ? reader_u32(&in) : 0;
    bool keyed = shape->identity == IDENTITY_KEY || shape->identity == IDENTITY_LEAF_KEY;
    bool sound = keyed ? has_key : shape->identity == IDENTITY_NONE || shape->identity == IDENTITY_FULL;
    return sound && shape->presence <= PRESENCE_DOUBTFUL && !in.failed && in.left == 0;
}

size_t shape_find_column(const struct shape *shape, const char *name)
{
    size_t place = 0;
    while (place < shape->column_count && strcmp(shape->columns[place].name, name) != 0)
        place++;
    return place;
}

size_t shape_peer_column(const struct shape *shape)
{
    size_t place = 0;
    while (place < shape->column_count && !shape->columns[place].names_peer)
        place++;
    return place;
}
