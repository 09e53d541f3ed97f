#include "checkpoint/builder.h"
#include "core/base/memory.h"
#include "core/change/shape.h"
#include "core/change/tuple.h"
#include "tests/unit/journals.h"
#include "tests/unit/statistics.h"

#define SHAPE_COUNT 4

static struct shape_column columns[] = {{.name = "id", .is_key = true}, {.name = "note"}, {.name = "Größe"}};
/* The first two are leaves of one table, and the last is equal to the first. */
static const struct shape shapes[SHAPE_COUNT] = {
    {"public", "readings", IDENTITY_KEY, "", columns, 3, PRESENCE_CERTAIN, 0},
    {"public", "readings", IDENTITY_LEAF_KEY, "(id < 5)", columns, 2, PRESENCE_CERTAIN, 0},
    {"sales", "readings", IDENTITY_FULL, "", columns, 1, PRESENCE_CERTAIN, 0},
    {"public", "readings", IDENTITY_KEY, "", columns, 3, PRESENCE_CERTAIN, 0},
};

static struct {
    struct journal *journal;
    struct builder *builder;
    struct buffer encoded[SHAPE_COUNT];
    struct block_shape shapes[SHAPE_COUNT];
    struct buffer history; /* of all that was added, as transcribe() writes it */
    uint32_t xid;
} writer;

static struct {
    struct block_header headers[256];
    size_t block_count;
    size_t shape_records;
} found;

static void start(void)
{
    writer.journal = new_journal(2 * MIB);
    writer.builder = builder_new(writer.journal, 3);
    for (size_t i = 0; i < SHAPE_COUNT; i++) {
        shape_encode(&writer.encoded[i], &shapes[i]);
        writer.shapes[i].encoded = buffer_bytes(&writer.encoded[i]);
    }
}

/* A row change is written with its shape in place of that shape's number in the block. */
static void transcribe(struct buffer *history, struct record record, struct bytes shape)
{
    record.shape = 0;
    record_encode(history, &record);
    buffer_add(history, shape);
}

static void begin(void)
{
    struct commit commit = commit_of(++writer.xid);
    builder_begin(writer.builder, &commit);
    transcribe(&writer.history, (struct record){.kind = RECORD_BEGIN, .commit = commit}, bytes_of(""));
}

static void commit(void)
{
    struct commit commit = commit_of(writer.xid);
    ASSERT_OK(builder_commit(writer.builder, commit.end_lsn, &err), &err);
    transcribe(&writer.history, (struct record){.kind = RECORD_COMMIT, .commit = commit}, bytes_of(""));
}

static void add(struct block_shape *shape, struct record record)
{
    ASSERT_OK(builder_add(writer.builder, shape, &record, &err), &err);
    transcribe(&writer.history, record, shape != NULL ? shape->encoded : bytes_of(""));
}

static void add_row(enum record_kind kind, size_t shape, size_t text_size)
{
    struct buffer tuple = {0};
    char *text = memset(memory_new(text_size), (int)unit_random_below(256), text_size);
    tuple_add(&tuple, &(struct value){VALUE_TEXT, {text, text_size}});
    for (size_t i = 1; i < shapes[shape].column_count; i++)
        tuple_add(&tuple, &(struct value){i == 1 ? VALUE_NULL : VALUE_UNCHANGED, {"", 0}});
    add(&writer.shapes[shape],
        (struct record){.kind = kind, .old_tuple = buffer_bytes(&tuple), .new_tuple = buffer_bytes(&tuple)});
    free(text);
    buffer_free(&tuple);
}

static void tally(struct table_counts *tables, const char *schema, enum record_kind kind)
{
    struct table_counts *counts = &tables[text_equal(schema, "sales")];
    counts->inserts += kind == RECORD_INSERT;
    counts->updates += kind == RECORD_UPDATE;
    counts->deletes += kind == RECORD_DELETE;
    counts->truncates += kind == RECORD_TRUNCATE;
}

static void assert_statistics(struct reader in, struct table_counts *tables)
{
    struct table_counts read;
    while (statistics_next(&in, &read)) {
        struct table_counts *counts = &tables[text_equal(read.schema, "sales")];
        ck_assert(read.inserts == counts->inserts && read.updates == counts->updates &&
                  read.deletes == counts->deletes && read.truncates == counts->truncates);
        *counts = (struct table_counts){0};
    }
    for (size_t i = 0; i < 2; i++)
        ck_assert_uint_eq(tables[i].inserts + tables[i].updates + tables[i].deletes + tables[i].truncates, 0);
}

/* Knows nothing of earlier blocks. Returns the kind of the last record. */
static enum record_kind read_records(struct reader in, struct buffer *history, struct table_counts *tables)
{
    struct bytes carried[SHAPE_COUNT] = {0};
    size_t carried_count = 0;
    struct record record = {.kind = RECORD_BEGIN};
    while (in.left > 0) {
        ck_assert(record_decode(&in, &record));
        if (record.kind == RECORD_SHAPE) {
            ck_assert_uint_lt(carried_count, SHAPE_COUNT);
            carried[carried_count++] = record.new_tuple;
        } else if (strchr("IUD", (int)record.kind) != NULL) {
            ck_assert_uint_lt(record.shape, carried_count);
            transcribe(history, record, carried[record.shape]);
            tally(tables, carried[record.shape].data, record.kind);
        } else {
            transcribe(history, record, bytes_of(""));
            tally(tables, record.kind == RECORD_TRUNCATE ? record.schema : "", record.kind);
        }
    }
    found.shape_records += carried_count;
    return record.kind;
}

static void read_block(struct bytes block, struct buffer *history)
{
    struct block_codec codec = {0};
    struct table_counts tables[2] = {0};
    ck_assert_uint_lt(found.block_count, COUNT_OF(found.headers));
    struct block_header *header = &found.headers[found.block_count];
    ck_assert(block_verify(block, header) && header->number == found.block_count);
    ck_assert_uint_eq(header->start_lsn,
                      found.block_count > 0 ? header[-1].end.commit.end_lsn : commit_of(0).end_lsn);
    ck_assert(header->end.timeline == 3 && header->end.source_id == SOURCE_ID);
    found.block_count++;
    char *records = memory_new(header->records_size);
    ck_assert(block_decompress(&codec, block, header, records));
    enum record_kind last =
        read_records(reader_of((struct bytes){records, header->records_size}), history, tables);
    ck_assert(header->is_continued == (last != RECORD_COMMIT));
    assert_statistics(statistics_of(block, header), tables);
    free(records);
    block_codec_free(&codec);
}

/* Asserts that the journal has exactly what was added, and fills in `found`. */
static void finish(void)
{
    struct follower follower;
    struct buffer history = {0};
    struct bytes block;
    ASSERT_OK(builder_seal(writer.builder, &err) && journal_sync(writer.journal, &err), &err);
    ASSERT_OK(follower_open(&follower, writer.journal, journal_head(writer.journal).epoch, 0), &err);
    while (cursor_next(&follower.cursor, NULL, 0, &block, &err) == CURSOR_BLOCK)
        read_block(block, &history);
    ck_assert(bytes_equal(buffer_bytes(&history), buffer_bytes(&writer.history)));
    ck_assert_uint_eq(head_xid(writer.journal), writer.xid);
    cursor_close(&follower.cursor);
    buffer_free(&history);
    builder_free(writer.builder);
    journal_close(writer.journal);
}

static void add_anything(void)
{
    static const enum record_kind kinds[] = {RECORD_INSERT,   RECORD_UPDATE, RECORD_DELETE,
                                             RECORD_TRUNCATE, RECORD_NOTICE, RECORD_HEARTBEAT};
    size_t choice = unit_random_below(COUNT_OF(kinds));
    size_t shape = unit_random_below(SHAPE_COUNT);
    if (choice < 3)
        add_row(kinds[choice], shape, unit_random_below(unit_random_below(60) == 0 ? 600 * KIB : 200));
    else
        add(NULL, (struct record){.kind = kinds[choice],
                                  .commit.time_us = 5,
                                  .notice = NOTICE_STALE,
                                  .schema = shapes[shape].schema,
                                  .table = shapes[shape].table,
                                  .text = shapes[shape].bound});
}

START_TEST(test_transactions_come_back_from_blocks_that_stand_alone)
{
    start();
    for (int i = 0; i < 120; i++) {
        begin();
        for (size_t left = 1 + unit_random_below(i % 20 == 0 ? 400 : 10); left > 0; left--)
            add_anything();
        commit();
        if (unit_random_below(4) == 0)
            ASSERT_OK(builder_seal(writer.builder, &err), &err);
    }
    finish();
    ck_assert_uint_gt(found.block_count, 5);
}
END_TEST

START_TEST(test_small_transactions_share_a_block_and_its_shapes)
{
    start();
    for (size_t i = 0; i < 100; i++) {
        begin();
        add_row(RECORD_INSERT, i % SHAPE_COUNT, 10);
        ASSERT_OK(builder_seal(writer.builder, &err), &err); /* too early to count */
        commit();
    }
    finish();
    struct commit last = commit_of(100);
    ck_assert(found.block_count == 1 && found.shape_records == SHAPE_COUNT - 1);
    ck_assert_int_eq(found.headers[0].first_time_us, commit_of(1).time_us);
    ck_assert(commit_equal(&found.headers[0].end.commit, &last));
}
END_TEST

START_TEST(test_empty_transaction_leaves_no_trace)
{
    struct commit empty = commit_of(1);
    start();
    builder_begin(writer.builder, &empty);
    ASSERT_OK(builder_commit(writer.builder, empty.end_lsn, &err), &err);
    finish();
    ck_assert_uint_eq(found.block_count, 0);
}
END_TEST

START_TEST(test_large_transaction_passes_in_bounded_blocks)
{
    start();
    begin();
    for (size_t i = 0; i < 550; i++)
        add_row(RECORD_INSERT, i % 2, 10 * KIB);
    ASSERT_OK(journal_sync(writer.journal, &err), &err);
    ck_assert_uint_eq(journal_bytes(writer.journal), SEGMENT_HEADER_SIZE);
    commit();
    ASSERT_OK(journal_sync(writer.journal, &err), &err);
    ck_assert_uint_eq(head_xid(writer.journal), writer.xid);
    finish();
    ck_assert_uint_eq(found.block_count, 6);
    for (size_t i = 0; i < found.block_count; i++) {
        ck_assert_uint_lt(found.headers[i].records_size, MIB + 11 * KIB);
        ck_assert(found.headers[i].is_continued == (i < 5));
    }
}
END_TEST

START_TEST(test_block_with_only_a_commit_has_its_time)
{
    start();
    begin();
    add_row(RECORD_INSERT, 0, MIB);
    commit();
    finish();
    ck_assert_uint_eq(found.block_count, 2);
    ck_assert_int_eq(found.headers[1].first_time_us, commit_of(1).time_us);
}
END_TEST

int main(void)
{
    return UNIT_RUN("builder", test_transactions_come_back_from_blocks_that_stand_alone,
                    test_small_transactions_share_a_block_and_its_shapes,
                    test_empty_transaction_leaves_no_trace, test_large_transaction_passes_in_bounded_blocks,
                    test_block_with_only_a_commit_has_its_time);
}
