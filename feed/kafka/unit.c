#include "feed/kafka/unit.h"

#include "core/base/text.h"

#include <stdlib.h>
#include <xxhash.h>
#include <zstd.h>

#define MAGIC "RNLK"
#define CHECKSUM_AT 5
#define CHECKED_FROM 13
#define ZSTD_LEVEL 1

static uint64_t checksum(struct bytes message)
{
    return XXH3_64bits(message.data + CHECKED_FROM, message.size - CHECKED_FROM);
}

void unit_encode(struct buffer *out, const struct unit *unit, size_t start, size_t size)
{
    out->size = 0;
    buffer_add_text(out, MAGIC);
    buffer_add_byte(out, (unit->flags & (UNIT_IS_PARTIAL | UNIT_HAS_LATER_NOTICE)) != 0 ? UNIT_VERSION : 1);
    buffer_add_integer(out, 0, 8);
    buffer_add_byte(out, (int)unit->kind);
    buffer_add_byte(out, (int)unit->flags);
    buffer_add_integer(out, unit->number, 8);
    buffer_add_integer(out, unit->source_id, 8);
    buffer_add_integer(out, unit->previous, 8);
    buffer_add_integer(out, unit->end, 8);
    buffer_add_integer(out, unit->content.size, 4);
    buffer_add_integer(out, start, 4);
    if (start < unit->content.size)
        buffer_add(out, (struct bytes){unit->content.data + start, LESSER(size, unit->content.size - start)});
    buffer_set_integer(out, CHECKSUM_AT, checksum(buffer_bytes(out)), 8);
}

enum assembly_result assembly_add(struct assembly *assembly, struct bytes message, int64_t offset)
{
    struct reader in = reader_of(message);
    struct unit unit = {.offset = offset};
    if (!bytes_equal(reader_bytes(&in, strlen(MAGIC)), bytes_of(MAGIC)))
        return ASSEMBLY_FOREIGN;
    uint8_t version = reader_u8(&in);
    uint64_t sum = reader_u64(&in);
    unit.kind = (enum unit_kind)reader_u8(&in);
    unit.flags = reader_u8(&in);
    unit.number = reader_u64(&in);
    unit.source_id = reader_u64(&in);
    unit.previous = reader_u64(&in);
    unit.end = reader_u64(&in);
    uint32_t size = reader_u32(&in);
    uint32_t start = reader_u32(&in);
    if (version > UNIT_VERSION)
        return ASSEMBLY_LATER_VERSION;
    if (in.failed || version == 0 || sum != checksum(message) || start > size || in.left > size - start)
        return ASSEMBLY_FOREIGN;
    unit.content = reader_bytes(&in, in.left);
    if (start == 0) {
        buffer_reset(&assembly->content);
        assembly->unit = unit;
        assembly->size = size;
        assembly->is_open = unit.content.size < size && size <= assembly->max_size;
        if (!assembly->is_open)
            return size <= assembly->max_size ? ASSEMBLY_UNIT : ASSEMBLY_TOO_LARGE;
    }
    assembly->is_open &= start == assembly->content.size && size == assembly->size &&
                         unit.number == assembly->unit.number && unit.kind == assembly->unit.kind;
    if (!assembly->is_open)
        return ASSEMBLY_PART;
    buffer_add(&assembly->content, unit.content);
    assembly->unit.content = buffer_bytes(&assembly->content);
    assembly->is_open = assembly->content.size < size;
    return assembly->is_open ? ASSEMBLY_PART : ASSEMBLY_UNIT;
}

void unit_pack(struct buffer *out, struct bytes data)
{
    size_t room = ZSTD_compressBound(data.size);
    buffer_reset(out);
    out->size = ZSTD_compress(buffer_room(out, room), room, data.data, data.size, ZSTD_LEVEL);
    if (ZSTD_isError(out->size))
        abort();
}

bool unit_too_large(uint64_t size, size_t max_size, struct error *err)
{
    error_set(err, ERROR_BLOCKING, "the topic has %s in one piece, and max_block_size is %s",
              text_bytes(size).text, text_bytes(max_size).text);
    error_hint(err, "If the source has such a row, raise the subscription's max_block_size and reload.");
    return false;
}

bool unit_unpack(struct bytes packed, size_t max_size, struct buffer *out, struct error *err)
{
    unsigned long long size = ZSTD_getFrameContentSize(packed.data, packed.size);
    bool has_size = size != ZSTD_CONTENTSIZE_ERROR && size != ZSTD_CONTENTSIZE_UNKNOWN;
    if (has_size && size > max_size)
        return unit_too_large(size, max_size, err);
    buffer_reset(out);
    if (has_size &&
        (out->size = ZSTD_decompress(buffer_room(out, size), size, packed.data, packed.size)) == size)
        return true;
    out->size = 0;
    error_set(err, ERROR_BLOCKING, "a message of the topic does not decompress");
    return false;
}
