#include "core/base/thread.h"
#include "tests/unit/journals.h"

#define PATIENCE_MS 30000

/* Blocks of one transaction, of several, and of parts of one, as the builder makes them. */
static bool try_append_any(struct journal *journal, uint32_t *xid)
{
    static const char *const whole[] = {"BHC", "BHCBHC", "BHCBHHCBHC"};
    if (unit_random_below(3) > 0)
        return try_append(journal, xid, whole[unit_random_below(COUNT_OF(whole))]);
    bool ok = try_append(journal, xid, unit_random_below(2) == 0 ? "BH" : "BHCBH");
    for (size_t middles = unit_random_below(3); ok && middles > 0; middles--)
        ok = try_append(journal, xid, "HH");
    return ok && try_append(journal, xid, unit_random_below(2) == 0 ? "C" : "HC");
}

START_TEST(test_seek_to_any_marker_gives_every_later_transaction)
{
    struct journal *journal = new_journal(2 * SMALL_SEGMENTS);
    uint32_t last = 0;
    while (last < 150)
        ASSERT_OK(try_append_any(journal, &last), &err);
    ASSERT_OK(journal_sync(journal, &err), &err);
    for (uint32_t xid = 0; xid <= last; xid++)
        assert_reads(journal, xid, last);
    journal_close(journal);
}
END_TEST

START_TEST(test_seek_repeats_no_block_that_the_marker_has_passed)
{
    struct journal *journal = new_journal(SMALL_SEGMENTS);
    add_transactions(journal, 20);
    for (uint32_t xid = 0; xid <= 20; xid++) {
        struct follower follower;
        uint32_t blocks = 0;
        ASSERT_OK(follower_open(&follower, journal, journal_head(journal).epoch, xid), &err);
        while (follower_step(&follower, 0) == CURSOR_BLOCK)
            blocks++;
        ck_assert_uint_eq(blocks, 20 - xid);
        cursor_close(&follower.cursor);
    }
    journal_close(journal);
}
END_TEST

START_TEST(test_damaged_header_never_makes_a_seek_skip_changes)
{
    static const char *const scripts[] = {"BHC", "BHCBHC", "BHCBH", "HC", "BHC"};
    struct journal *journal = new_journal(ONE_SEGMENT);
    uint64_t starts[COUNT_OF(scripts)];
    int fd = open_segment_file(journal_folder(journal), 1);
    uint32_t last = 0;
    for (size_t i = 0; i < COUNT_OF(scripts); i++) {
        starts[i] = size_of_file(fd);
        append(journal, &last, scripts[i]);
    }
    ASSERT_OK(journal_sync(journal, &err), &err);
    for (size_t bit = 0; bit < COUNT_OF(scripts) * BLOCK_HEADER_SIZE * 8; bit++) {
        uint64_t offset = starts[bit / 8 / BLOCK_HEADER_SIZE] + bit / 8 % BLOCK_HEADER_SIZE;
        flip_bits(fd, offset, 1 << bit % 8);
        for (uint32_t marker = 1; marker <= last; marker++) {
            uint32_t xid = marker;
            bool failed = read_after(journal, journal_head(journal).epoch, &xid) == CURSOR_FAILED;
            if (failed ? err.kind != ERROR_GAP : xid != last)
                ck_abort_msg("with bit %zu flipped, reading after %u ended at %u", bit, marker, xid);
        }
        flip_bits(fd, offset, 1 << bit % 8);
    }
    close(fd);
    journal_close(journal);
}
END_TEST

START_TEST(test_cursor_overtaken_by_retention_reports_a_gap)
{
    for (int has_new_epoch = 0; has_new_epoch < 2; has_new_epoch++) {
        struct journal *journal = new_journal(SMALL_SEGMENTS);
        struct follower follower;
        uint32_t xid = 0;
        append(journal, &xid, "BH");
        append(journal, &xid, "HC");
        ASSERT_OK(journal_sync(journal, &err), &err);
        add_transactions(journal, 10);
        ASSERT_OK(follower_open(&follower, journal, journal_head(journal).epoch, 0), &err);
        ck_assert_int_eq(follower_step(&follower, 0), CURSOR_BLOCK);
        if (has_new_epoch)
            begin_epoch(journal, 0, "the source was restored");
        ASSERT_OK(journal_trim(journal, UINT64_MAX, INT64_MAX, 0, &err), &err);
        ck_assert(follower_drain(&follower) == CURSOR_FAILED && err.kind == ERROR_GAP);
        cursor_close(&follower.cursor);
        journal_close(journal);
    }
}
END_TEST

START_TEST(test_cursor_that_has_read_a_segment_does_not_miss_it)
{
    struct journal *journal = new_journal(ONE_SEGMENT);
    struct follower follower;
    add_transactions(journal, 3);
    ASSERT_OK(follower_open(&follower, journal, journal_head(journal).epoch, 0), &err);
    ck_assert_int_eq(follower_drain(&follower), CURSOR_NOTHING_YET);
    ASSERT_OK(journal_close_aged_segment(journal, 0, &err), &err);
    ASSERT_OK(journal_trim(journal, UINT64_MAX, INT64_MAX, 0, &err), &err);
    add_transactions(journal, 2);
    ck_assert_int_eq(follower_drain(&follower), CURSOR_NOTHING_YET);
    ck_assert_uint_eq(follower.applied, 5);
    cursor_close(&follower.cursor);
    journal_close(journal);
}
END_TEST

START_TEST(test_wait_ends_on_a_deadline_or_a_stop)
{
    struct journal *journal = new_journal(ONE_SEGMENT);
    struct stop *stop = stop_new(NULL);
    struct follower follower;
    struct bytes block;
    ASSERT_OK(follower_open(&follower, journal, journal_head(journal).epoch, 0), &err);
    ck_assert_int_eq(cursor_next(&follower.cursor, stop, 5, &block, &err), CURSOR_NOTHING_YET);
    stop_request(stop);
    ck_assert_int_eq(cursor_next(&follower.cursor, stop, PATIENCE_MS, &block, &err), CURSOR_FAILED);
    ck_assert_int_eq(err.kind, ERROR_STOPPED);
    stop_free(stop);
    cursor_close(&follower.cursor);
    journal_close(journal);
}
END_TEST

#define RACED_TRANSACTIONS 400

static void follow_to_the_end(void *argument)
{
    struct follower *follower = argument;
    while (follower->applied < RACED_TRANSACTIONS && follower_step(follower, PATIENCE_MS) == CURSOR_BLOCK)
        continue;
}

START_TEST(test_cursors_keep_up_with_a_writer_that_rolls_back)
{
    struct journal *journal = new_journal(4 * SMALL_SEGMENTS);
    struct follower followers[2];
    pthread_t threads[COUNT_OF(followers)];
    for (size_t i = 0; i < COUNT_OF(followers); i++) {
        ASSERT_OK(follower_open(&followers[i], journal, journal_head(journal).epoch, 0), &err);
        threads[i] = thread_start("follower", follow_to_the_end, &followers[i]);
    }
    for (uint32_t xid = 0; head_xid(journal) < RACED_TRANSACTIONS;) {
        ASSERT_OK(try_append_any(journal, &xid), &err);
        size_t next = unit_random_below(6);
        if (next < 2)
            ASSERT_OK(journal_sync(journal, &err), &err);
        if (next == 2) {
            journal_roll_back(journal);
            xid = head_xid(journal);
        }
    }
    for (size_t i = 0; i < COUNT_OF(followers); i++) {
        thread_join(threads[i]);
        ck_assert_uint_ge(followers[i].applied, RACED_TRANSACTIONS);
        cursor_close(&followers[i].cursor);
    }
    journal_close(journal);
}
END_TEST

int main(void)
{
    return UNIT_RUN(
        "cursor", test_seek_to_any_marker_gives_every_later_transaction,
        test_seek_repeats_no_block_that_the_marker_has_passed,
        test_damaged_header_never_makes_a_seek_skip_changes, test_cursor_overtaken_by_retention_reports_a_gap,
        test_cursor_that_has_read_a_segment_does_not_miss_it, test_wait_ends_on_a_deadline_or_a_stop,
        test_cursors_keep_up_with_a_writer_that_rolls_back);
}
