#include "checkpoint/block.h"

#include <assert.h>
#include <stdlib.h>
#include <xxhash.h>
#include <zstd.h>

#define MAGIC 0x524E4C42U /* "RNLB" */
#define CHECKSUM_AT 4
#define CHECKED_FROM 12
#define SIZES_AT 16
#define COMPRESSION_AT 14
#define NUMBER_AT 28

#define FLAG_CONTINUED 1
#define FLAG_PEER_ROWS 2
#define COMPRESSION_NONE 0
#define COMPRESSION_ZSTD 1
#define VALUES_AS_TEXT 0
#define SECTION_COUNTS 1

#define ZSTD_LEVEL 1
/* Below this, zstd's own header eats the gain. */
#define WORTH_COMPRESSING 256

void block_codec_free(struct block_codec *codec)
{
    ZSTD_freeCCtx(codec->compressor);
    ZSTD_freeDCtx(codec->decompressor);
    *codec = (struct block_codec){0};
}

static void add_header(struct buffer *out, const struct block_header *header)
{
    buffer_add_integer(out, MAGIC, 4);
    buffer_add_integer(out, 0, 8);
    buffer_add_byte(out, BLOCK_VERSION);
    buffer_add_byte(out, (header->is_continued ? FLAG_CONTINUED : 0) |
                             (header->has_peer_rows ? FLAG_PEER_ROWS : 0));
    buffer_add_byte(out, COMPRESSION_NONE);
    buffer_add_byte(out, VALUES_AS_TEXT);
    for (int size = 0; size < 3; size++)
        buffer_add_integer(out, 0, 4);
    buffer_add_integer(out, header->number, 8);
    buffer_add_integer(out, header->start_lsn, 8);
    buffer_add_integer(out, (uint64_t)header->first_time_us, 8);
    marker_encode(out, &header->end);
    assert(out->size == BLOCK_HEADER_SIZE);
}

static void add_counts(struct buffer *out, const struct table_counts *counts, size_t count)
{
    if (count == 0)
        return;
    buffer_add_byte(out, SECTION_COUNTS);
    size_t size_at = out->size;
    buffer_add_integer(out, 0, 4);
    for (size_t i = 0; i < count; i++) {
        buffer_add_string(out, counts[i].schema);
        buffer_add_string(out, counts[i].table);
        buffer_add_varint(out, counts[i].inserts);
        buffer_add_varint(out, counts[i].updates);
        buffer_add_varint(out, counts[i].deletes);
        buffer_add_varint(out, counts[i].truncates);
    }
    buffer_set_integer(out, size_at, out->size - size_at - 4, 4);
}

static void add_payload(struct block_codec *codec, struct buffer *out, struct bytes records)
{
    if (records.size >= WORTH_COMPRESSING) {
        if (codec->compressor == NULL && (codec->compressor = ZSTD_createCCtx()) == NULL)
            abort();
        /* With no more room than the records take, this fails where it would not pay. */
        size_t size = ZSTD_compressCCtx(codec->compressor, buffer_room(out, records.size), records.size,
                                        records.data, records.size, ZSTD_LEVEL);
        if (!ZSTD_isError(size)) {
            out->size += size;
            out->data[COMPRESSION_AT] = COMPRESSION_ZSTD;
            return;
        }
    }
    buffer_add(out, records);
}

void block_seal(struct block_codec *codec, const struct block_header *header,
                const struct table_counts *counts, size_t count_count, struct bytes records,
                struct buffer *out)
{
    buffer_reset(out);
    add_header(out, header);
    add_counts(out, counts, count_count);
    size_t payload_at = out->size;
    add_payload(codec, out, records);
    buffer_set_integer(out, SIZES_AT, payload_at - BLOCK_HEADER_SIZE, 4);
    buffer_set_integer(out, SIZES_AT + 4, out->size - payload_at, 4);
    buffer_set_integer(out, SIZES_AT + 8, records.size, 4);
    block_renumber(out, header->number);
}

void block_renumber(struct buffer *block, uint64_t number)
{
    buffer_set_integer(block, NUMBER_AT, number, 8);
    buffer_set_integer(block, CHECKSUM_AT,
                       XXH3_64bits(block->data + CHECKED_FROM, block->size - CHECKED_FROM), 8);
}

bool block_read_header(struct bytes block, struct block_header *header)
{
    struct reader in = reader_of(block);
    bool known = reader_u32(&in) == MAGIC;
    reader_u64(&in);
    known &= reader_u8(&in) == BLOCK_VERSION;
    uint8_t flags = reader_u8(&in);
    header->is_continued = (flags & FLAG_CONTINUED) != 0;
    header->has_peer_rows = (flags & FLAG_PEER_ROWS) != 0;
    uint8_t compression = reader_u8(&in);
    header->is_compressed = compression == COMPRESSION_ZSTD;
    known &= reader_u8(&in) == VALUES_AS_TEXT && compression <= COMPRESSION_ZSTD;
    header->statistics_size = reader_u32(&in);
    header->payload_size = reader_u32(&in);
    header->records_size = reader_u32(&in);
    header->number = reader_u64(&in);
    header->start_lsn = reader_u64(&in);
    header->first_time_us = (int64_t)reader_u64(&in);
    header->end = marker_decode(&in);
    return known && !in.failed && header->records_size <= BLOCK_MAX_SIZE &&
           header->statistics_size <= BLOCK_MAX_SIZE &&
           (header->is_compressed ? header->payload_size <= header->records_size
                                  : header->payload_size == header->records_size);
}

size_t block_size(const struct block_header *header)
{
    return (size_t)BLOCK_HEADER_SIZE + header->statistics_size + header->payload_size;
}

bool block_verify(struct bytes block, struct block_header *header)
{
    if (!block_read_header(block, header) || block_size(header) != block.size)
        return false;
    struct reader checksum = reader_of((struct bytes){block.data + CHECKSUM_AT, 8});
    return reader_u64(&checksum) == XXH3_64bits(block.data + CHECKED_FROM, block.size - CHECKED_FROM);
}

bool block_decompress(struct block_codec *codec, struct bytes block, const struct block_header *header,
                      char *records)
{
    const char *payload = block.data + BLOCK_HEADER_SIZE + header->statistics_size;
    if (!header->is_compressed) {
        memcpy(records, payload, header->payload_size);
        return true;
    }
    if (codec->decompressor == NULL && (codec->decompressor = ZSTD_createDCtx()) == NULL)
        abort();
    return ZSTD_decompressDCtx(codec->decompressor, records, header->records_size, payload,
                               header->payload_size) == header->records_size;
}
