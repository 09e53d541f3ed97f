#include "checkpoint/block.h"
#include "core/base/memory.h"
#include "tests/unit/statistics.h"
#include "tests/unit/unit.h"

#include <stdlib.h>
#include <xxhash.h>

static const struct table_counts counts[] = {
    {"public", "readings", 1, 200, 70000, 0},
    {"Säles", "", UINT64_MAX, 0, 0, 3},
};

static struct block_codec codec;

static struct block_header random_header(void)
{
    struct block_header header;
    unit_random_fill(&header, sizeof header);
    header.is_continued = unit_random_below(2) == 0;
    header.has_peer_rows = unit_random_below(2) == 0;
    header.is_compressed = false;
    return header;
}

static struct bytes random_records(size_t size, bool is_compressible)
{
    static char records[20000];
    unit_random_fill(records, size);
    for (size_t i = 0; is_compressible && i < size; i++)
        records[i] = (char)(i % 16 == 0 ? records[i] & 1 : 'x');
    return (struct bytes){records, size};
}

static struct buffer sample_block(bool is_compressed)
{
    struct buffer block = {0};
    struct block_header header = random_header();
    block_seal(&codec, &header, counts, COUNT_OF(counts), random_records(300, is_compressed), &block);
    ck_assert(block_verify(buffer_bytes(&block), &header) && header.is_compressed == is_compressed);
    return block;
}

static void mend_checksum(struct buffer *block)
{
    buffer_set_integer(block, 4, XXH3_64bits(block->data + 12, block->size - 12), 8);
}

START_TEST(test_header_and_records_come_back)
{
    struct buffer block = {0};
    for (size_t round = 0; round < 600; round++) {
        struct block_header sealed = random_header();
        struct block_header read;
        struct bytes records = random_records(round < 300 ? round : unit_random_below(20000), round % 2 == 0);
        block_seal(&codec, &sealed, counts, round % 3, records, &block);
        ck_assert(block_verify(buffer_bytes(&block), &read) && block_size(&read) == block.size);
        ck_assert(read.number == sealed.number && read.is_continued == sealed.is_continued &&
                  read.start_lsn == sealed.start_lsn && read.first_time_us == sealed.first_time_us);
        ck_assert(read.end.source_id == sealed.end.source_id && read.end.epoch == sealed.end.epoch &&
                  read.end.timeline == sealed.end.timeline &&
                  commit_equal(&read.end.commit, &sealed.end.commit));
        char *opened = memory_new(read.records_size);
        ck_assert(block_decompress(&codec, buffer_bytes(&block), &read, opened));
        ck_assert(bytes_equal((struct bytes){opened, read.records_size}, records));
        free(opened);
    }
    buffer_free(&block);
    block_codec_free(&codec);
}
END_TEST

START_TEST(test_layout_is_the_documented_one)
{
    static const char expected[] = "RNLB........\1\1\0\0"
                                   "\0\0\0\15\0\0\0\2\0\0\0\2"
                                   "\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0\3"
                                   "\0\0\0\0\0\0\0\4\0\0\0\0\0\0\0\5\0\0\0\6"
                                   "\0\0\0\0\0\0\0\7\0\0\0\0\0\0\0\10\0\0\0\11\0\0\0\0\0\0\0\12"
                                   "\1\0\0\0\10s\0t\0\1\2\3\4"
                                   "hi";
    struct block_header header = {.number = 1,
                                  .is_continued = true,
                                  .start_lsn = 2,
                                  .first_time_us = 3,
                                  .end = {4, 5, 6, {7, 8, 9, 10}}};
    struct buffer block = {0};
    struct buffer wanted = {0};
    block_seal(&codec, &header, &(struct table_counts){"s", "t", 1, 2, 3, 4}, 1, bytes_of("hi"), &block);
    buffer_add(&wanted, (struct bytes){expected, sizeof expected - 1});
    mend_checksum(&wanted);
    ck_assert(bytes_equal(buffer_bytes(&block), buffer_bytes(&wanted)));
    buffer_free(&wanted);
    buffer_free(&block);
}
END_TEST

START_TEST(test_any_flipped_bit_is_refused)
{
    for (int is_compressed = 0; is_compressed < 2; is_compressed++) {
        struct buffer block = sample_block(is_compressed);
        struct block_header header;
        unsigned char *bytes = (unsigned char *)block.data;
        for (size_t bit = 0; bit < block.size * 8; bit++) {
            bytes[bit / 8] ^= (unsigned char)(1 << bit % 8);
            ck_assert_msg(!block_verify(buffer_bytes(&block), &header), "took a flip of bit %zu", bit);
            bytes[bit / 8] ^= (unsigned char)(1 << bit % 8);
        }
        buffer_free(&block);
    }
    block_codec_free(&codec);
}
END_TEST

START_TEST(test_any_other_length_is_refused)
{
    struct buffer block = sample_block(true);
    struct block_header header;
    for (size_t size = 0; size < block.size; size++) {
        char *snapshot = memcpy(memory_new(size), block.data, size);
        ck_assert(!block_verify((struct bytes){snapshot, size}, &header));
        ck_assert(block_read_header((struct bytes){snapshot, size}, &header) == (size >= BLOCK_HEADER_SIZE));
        free(snapshot);
    }
    buffer_add_byte(&block, 0);
    mend_checksum(&block);
    ck_assert(!block_verify(buffer_bytes(&block), &header));
    buffer_free(&block);
    block_codec_free(&codec);
}
END_TEST

START_TEST(test_unknown_version_compression_or_value_form_is_refused)
{
    static const size_t offsets[] = {12, 14, 15};
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        struct buffer block = sample_block(false);
        struct block_header header;
        block.data[offsets[i]] = 2;
        mend_checksum(&block);
        ck_assert(!block_verify(buffer_bytes(&block), &header));
        buffer_free(&block);
    }
    block_codec_free(&codec);
}
END_TEST

START_TEST(test_wrong_size_of_records_is_refused_despite_the_checksum)
{
    static const uint32_t sizes[] = {299, 301, BLOCK_MAX_SIZE + 1};
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        struct buffer block = sample_block(i % 2 == 0);
        struct block_header header;
        buffer_set_integer(&block, 24, sizes[i / 2], 4);
        mend_checksum(&block);
        char *opened = memory_new(LESSER(sizes[i / 2], 301));
        ck_assert(!block_verify(buffer_bytes(&block), &header) ||
                  !block_decompress(&codec, buffer_bytes(&block), &header, opened));
        free(opened);
        buffer_free(&block);
    }
    block_codec_free(&codec);
}
END_TEST

static void assert_counts(const struct buffer *block, size_t count)
{
    struct block_header header;
    struct table_counts read;
    ck_assert(block_verify(buffer_bytes(block), &header));
    struct reader in = statistics_of(buffer_bytes(block), &header);
    for (size_t i = 0; i < count; i++) {
        ck_assert(statistics_next(&in, &read));
        ck_assert_str_eq(read.schema, counts[i].schema);
        ck_assert_str_eq(read.table, counts[i].table);
        ck_assert(read.inserts == counts[i].inserts && read.updates == counts[i].updates &&
                  read.deletes == counts[i].deletes && read.truncates == counts[i].truncates);
    }
    ck_assert(!statistics_next(&in, &read));
}

START_TEST(test_statistics_are_read_without_the_records)
{
    struct buffer block = {0};
    for (size_t count = 0; count <= COUNT_OF(counts); count++) {
        block_seal(&codec, &(struct block_header){0}, counts, count, bytes_of("records"), &block);
        assert_counts(&block, count);
    }
    buffer_free(&block);
}
END_TEST

START_TEST(test_unknown_section_of_statistics_is_skipped)
{
    static const char section[] = {9, 0, 0, 0, 2, 1, 1};
    struct buffer plain = sample_block(false);
    struct buffer block = {0};
    struct block_header header;
    struct reader in = reader_of(buffer_bytes(&plain));
    ck_assert(block_verify(buffer_bytes(&plain), &header));
    buffer_add(&block, reader_bytes(&in, BLOCK_HEADER_SIZE));
    buffer_add(&block, (struct bytes){section, sizeof section});
    buffer_add(&block, reader_bytes(&in, in.left));
    buffer_set_integer(&block, 16, header.statistics_size + sizeof section, 4);
    mend_checksum(&block);
    assert_counts(&block, COUNT_OF(counts));

    buffer_set_integer(&block, BLOCK_HEADER_SIZE + 1, UINT32_MAX, 4);
    mend_checksum(&block);
    assert_counts(&block, 0);
    buffer_free(&block);
    buffer_free(&plain);
    block_codec_free(&codec);
}
END_TEST

int main(void)
{
    return UNIT_RUN("block", test_header_and_records_come_back, test_layout_is_the_documented_one,
                    test_any_flipped_bit_is_refused, test_any_other_length_is_refused,
                    test_unknown_version_compression_or_value_form_is_refused,
                    test_wrong_size_of_records_is_refused_despite_the_checksum,
                    test_statistics_are_read_without_the_records,
                    test_unknown_section_of_statistics_is_skipped);
}
