#include "core/base/memory.h"
#include "subscriber/stream/sequence.h"
#include "tests/unit/unit.h"

#define SOURCE_ID 7
#define EPOCH 3

static struct commit nth(uint32_t n)
{
    return (struct commit){100ULL * n, 100ULL * n + 10, n, 1000LL * n};
}

static struct sequence after(struct commit commit, uint64_t limit_lsn)
{
    struct marker marker = {SOURCE_ID, EPOCH, 1, commit, 0};
    return (struct sequence){{marker, .limit_lsn = limit_lsn}, .marker = marker};
}

/* One block with the transactions from `first` to `last`, each of which truncates a table. */
static bool read_block(struct sequence *sequence, struct batch *batch, uint32_t first, uint32_t last,
                       const char *bound)
{
    struct buffer records = {0};
    for (uint32_t n = first; n <= last; n++) {
        record_encode(&records, &(struct record){.kind = RECORD_BEGIN, .commit = nth(n)});
        record_encode(&records,
                      &(struct record){.kind = RECORD_TRUNCATE, .schema = "s", .table = "t", .text = bound});
        record_encode(&records, &(struct record){.kind = RECORD_COMMIT, .commit = nth(n)});
    }
    struct block_header header = {.start_lsn = nth(first - 1).end_lsn,
                                  .end = {SOURCE_ID, EPOCH, 1, nth(last)},
                                  .records_size = (uint32_t)records.size};
    struct error err;
    bool ok = sequence_read(sequence, &header, records.data, batch, &err);
    ck_assert(ok || err.kind == ERROR_GAP);
    return ok;
}

START_TEST(test_each_transaction_between_marker_and_limit_is_taken_once_however_blocks_overlap)
{
    for (int round = 0; round < 2000; round++) {
        uint32_t start = 1 + (uint32_t)unit_random_below(10);
        uint32_t limit = start + 1 + (uint32_t)unit_random_below(30);
        struct sequence sequence = after(nth(start), nth(limit).lsn - unit_random_below(2));
        struct batch *batch = batch_new();
        for (uint32_t next = start + 1; !batch->is_at_limit;) {
            uint32_t first = unit_random_below(3) == 0 ? 1 + (uint32_t)unit_random_below(next) : next;
            next = first + 1 + (uint32_t)unit_random_below(8);
            ck_assert(read_block(&sequence, batch, first, next - 1, ""));
        }
        ck_assert_uint_eq(batch->change_count, limit - start - 1);
        for (uint32_t i = 0; i < batch->change_count; i++)
            ck_assert_uint_eq(batch->changes[i].lsn, nth(start + 1 + i).lsn);
        ck_assert_uint_eq(batch->end.commit.xid, limit - 1);
        batch_free(batch);
    }
}
END_TEST

START_TEST(test_history_that_misses_the_marker_is_a_gap)
{
    struct commit others[5];
    for (size_t i = 0; i < COUNT_OF(others); i++)
        others[i] = nth(5);
    others[0].xid++;
    others[1].time_us++;
    others[2].lsn++;
    others[3].end_lsn--;
    others[4].end_lsn++;
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        struct sequence sequence = after(others[i], NO_LIMIT);
        struct batch *batch = batch_new();
        ck_assert_msg(!read_block(&sequence, batch, 3, 9, ""), "marker %zu was passed", i);
        ck_assert_uint_eq(batch->change_count, 0);
        batch_free(batch);
    }
}
END_TEST

START_TEST(test_missing_block_is_a_gap_after_all_that_came_before)
{
    struct sequence sequence = after(nth(1), NO_LIMIT);
    struct batch *batch = batch_new();
    ck_assert(read_block(&sequence, batch, 2, 4, ""));
    ck_assert(!read_block(&sequence, batch, 6, 9, ""));
    ck_assert_uint_eq(batch->change_count, 3);
    ck_assert_uint_eq(batch->end.commit.xid, 4);
    batch_free(batch);
}
END_TEST

START_TEST(test_another_source_or_a_bound_that_is_not_plain_gets_no_further)
{
    struct sequence sequence = after(nth(1), NO_LIMIT);
    struct batch *batch = batch_new();
    ck_assert(!read_block(&sequence, batch, 2, 2, "(pg_sleep(1) IS NULL)"));
    sequence = after(nth(1), NO_LIMIT);
    sequence.marker.source_id++;
    ck_assert(!read_block(&sequence, batch, 2, 2, ""));
    ck_assert_uint_eq(batch->change_count, 0);
    batch_free(batch);
}
END_TEST

int main(void)
{
    return UNIT_RUN(
        "sequence", test_each_transaction_between_marker_and_limit_is_taken_once_however_blocks_overlap,
        test_history_that_misses_the_marker_is_a_gap, test_missing_block_is_a_gap_after_all_that_came_before,
        test_another_source_or_a_bound_that_is_not_plain_gets_no_further);
}
