#include "tests/unit/journals.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <xxhash.h>

/* These stand in for the C library's, so that a test can see what was synced and fail the Nth call. */
static struct {
    int calls_until_failure;
    int folder_syncs;
    uint64_t synced_size;
} disk;

int fsync(int fd)
{
    struct stat found;
    if (fstat(fd, &found) != 0)
        return -1;
    if (disk.calls_until_failure > 0 && --disk.calls_until_failure == 0) {
        errno = EIO;
        return -1;
    }
    if (S_ISDIR(found.st_mode))
        disk.folder_syncs++;
    else
        disk.synced_size = (uint64_t)found.st_size;
    return 0;
}

int fdatasync(int fildes)
{
    return fsync(fildes);
}

static struct segment last_segment(struct journal *journal)
{
    struct segment segment;
    ck_assert(journal_last_segment(journal, &segment));
    return segment;
}

static struct segment first_segment(struct journal *journal)
{
    struct segment segment;
    ck_assert(journal_segment_from(journal, 0, &segment));
    return segment;
}

START_TEST(test_journal_is_empty_until_its_first_epoch)
{
    char folder[4096];
    struct segment segment;
    text_format(folder, sizeof folder, "%s/main/journal", unit_folder());
    struct journal *journal = open_journal(folder, ONE_SEGMENT);
    journal_roll_back(journal);
    ASSERT_OK(journal_sync(journal, &err) && journal_close_aged_segment(journal, 0, &err), &err);
    ck_assert_uint_eq(journal_head(journal).epoch, 0);
    ck_assert(!journal_last_segment(journal, &segment) && !file_exists(folder));
    begin_epoch(journal, 0, "");
    ck_assert_uint_ne(journal_head(journal).epoch, 0);
    ck_assert_uint_eq(journal_bytes(journal), SEGMENT_HEADER_SIZE);
    journal_close(journal);
}
END_TEST

START_TEST(test_readers_see_only_what_is_synced_and_whole)
{
    struct journal *journal = new_journal(ONE_SEGMENT);
    uint32_t xid = 0;
    append(journal, &xid, "BHC");
    assert_reads(journal, 0, 0);
    append(journal, &xid, "BH");
    ASSERT_OK(journal_sync(journal, &err), &err);
    assert_reads(journal, 0, 1);
    ck_assert_uint_ge(disk.synced_size, journal_bytes(journal));
    append(journal, &xid, "HC");
    assert_reads(journal, 0, 1);
    ASSERT_OK(journal_sync(journal, &err), &err);
    assert_reads(journal, 0, 2);
    ck_assert_uint_eq(disk.synced_size, journal_bytes(journal));
    journal_close(journal);
}
END_TEST

START_TEST(test_reopened_journal_goes_on_where_it_ended)
{
    struct journal *journal = new_journal(SMALL_SEGMENTS);
    for (int round = 0; round < 30; round++) {
        add_transactions(journal, (uint32_t)unit_random_below(8));
        struct marker before = journal_head(journal);
        uint64_t bytes = journal_bytes(journal);
        journal = reopen(journal, SMALL_SEGMENTS);
        struct marker after = journal_head(journal);
        ck_assert(after.epoch == before.epoch && after.source_id == SOURCE_ID && after.timeline == 1);
        ck_assert(commit_equal(&after.commit, &before.commit));
        ck_assert_uint_eq(journal_bytes(journal), bytes);
    }
    ck_assert_uint_gt(last_segment(journal).number, 3);
    assert_reads(journal, 0, head_xid(journal));
    journal_close(journal);
}
END_TEST

START_TEST(test_opening_syncs_what_a_killed_process_had_not)
{
    struct journal *journal = new_journal(ONE_SEGMENT);
    uint32_t xid = 0;
    append(journal, &xid, "BHC");
    disk.folder_syncs = 0;
    journal = reopen(journal, ONE_SEGMENT);
    ck_assert_uint_eq(head_xid(journal), 1);
    ck_assert_uint_eq(disk.synced_size, journal_bytes(journal));
    ck_assert_int_gt(disk.folder_syncs, 0);
    journal_close(journal);
}
END_TEST

enum tear {
    TEAR_SHORT,
    TEAR_ZEROS,
    TEAR_NOISE,
    TEAR_HOLE, /* later pages reached the disk */
    TEAR_KINDS,
};

static void tear(int fd, struct bytes intact, size_t offset, enum tear kind)
{
    char torn[2048];
    ck_assert_uint_le(intact.size, sizeof torn);
    memcpy(torn, intact.data, intact.size);
    if (kind == TEAR_ZEROS)
        memset(torn + offset, 0, intact.size - offset);
    if (kind == TEAR_NOISE)
        unit_random_fill(torn + offset, intact.size - offset);
    torn[offset] = (char)~intact.data[offset];
    ck_assert(file_write_at(fd, (struct bytes){torn, intact.size}, 0));
    ck_assert_int_eq(ftruncate(fd, (off_t)(kind == TEAR_SHORT ? offset : intact.size)), 0);
}

START_TEST(test_tail_torn_at_any_byte_is_cut_back_to_a_whole_transaction)
{
    static const char *const scripts[] = {"BHC", "BHCBHC", "BHCBH", "H", "C", "BHC"};
    struct {
        uint64_t size;
        uint32_t xid;
    } ends[COUNT_OF(scripts) + 1] = {{SEGMENT_HEADER_SIZE, 0}};
    const char *folder = unit_folder();
    struct journal *journal = open_journal(folder, ONE_SEGMENT);
    uint32_t xid = 0;
    begin_epoch(journal, 0, "");
    for (size_t i = 0; i < COUNT_OF(scripts); i++) {
        append(journal, &xid, scripts[i]);
        ASSERT_OK(journal_sync(journal, &err), &err);
        ends[i + 1].size = journal_bytes(journal);
        ends[i + 1].xid = head_xid(journal);
    }
    journal_close(journal);
    char contents[2048];
    int fd = open_segment_file(folder, 1);
    struct bytes intact = {contents, size_of_file(fd)};
    ck_assert(intact.size <= sizeof contents && file_read_at(fd, contents, intact.size, 0));

    size_t kept = 0;
    for (size_t offset = SEGMENT_HEADER_SIZE; offset < intact.size; offset++) {
        while (ends[kept + 1].size <= offset)
            kept++;
        for (enum tear kind = 0; kind < TEAR_KINDS; kind++) {
            tear(fd, intact, offset, kind);
            journal = open_journal(folder, ONE_SEGMENT);
            ck_assert_uint_eq(head_xid(journal), ends[kept].xid);
            ck_assert_uint_eq(size_of_file(fd), ends[kept].size);
            add_transactions(journal, 1);
            assert_reads(journal, 0, ends[kept].xid + 1);
            journal_close(journal);
        }
    }
    close(fd);
}
END_TEST

START_TEST(test_unfinished_transaction_is_cut_off)
{
    struct journal *journal = new_journal(SMALL_SEGMENTS);
    add_transactions(journal, 2);
    uint64_t bytes = journal_bytes(journal);
    uint32_t xid = 2;
    append(journal, &xid, "BH");
    for (int i = 0; i < 20; i++)
        append(journal, &xid, "HH");
    ASSERT_OK(journal_sync(journal, &err) && journal_close_aged_segment(journal, 0, &err), &err);
    journal = reopen(journal, SMALL_SEGMENTS);
    ck_assert_uint_eq(journal_bytes(journal), bytes);
    add_transactions(journal, 1);
    assert_reads(journal, 0, 3);
    journal_close(journal);
}
END_TEST

START_TEST(test_rolled_back_blocks_never_come_back)
{
    struct journal *journal = new_journal(ONE_SEGMENT);
    add_transactions(journal, 1);
    uint32_t xid = 1;
    for (int i = 0; i < 3; i++)
        append(journal, &xid, "BHC");
    journal_roll_back(journal);
    add_transactions(journal, 1);
    journal = reopen(journal, ONE_SEGMENT);
    assert_reads(journal, 0, 2);
    journal_close(journal);
}
END_TEST

START_TEST(test_full_disk_is_an_error_that_passes)
{
    struct journal *journal = new_journal(ONE_SEGMENT);
    struct rlimit usual;
    uint32_t xid = 2;
    add_transactions(journal, xid);
    (void)signal(SIGXFSZ, SIG_IGN);
    ck_assert_int_eq(getrlimit(RLIMIT_FSIZE, &usual), 0);
    /* Check writes to a file too, so nothing is asserted under the limit. */
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){journal_bytes(journal) + 50, usual.rlim_max});
    bool appended = try_append(journal, &xid, "BHC");
    setrlimit(RLIMIT_FSIZE, &usual);
    ck_assert(!appended && err.kind == ERROR_RETRY && err.is_disk_failure);
    journal_roll_back(journal);
    add_transactions(journal, 1);
    journal = reopen(journal, ONE_SEGMENT);
    assert_reads(journal, 0, 3);
    journal_close(journal);
}
END_TEST

START_TEST(test_any_failed_sync_loses_nothing_that_readers_saw)
{
    int failures = 0;
    for (bool failed = true; failed; failures += failed) {
        struct journal *journal = new_journal(ONE_SEGMENT);
        uint32_t xid = 0;
        disk.calls_until_failure = failures + 1;
        failed = false;
        for (int i = 0; i < 2 && !failed; i++)
            failed = !try_append(journal, &xid, "BHC") || !journal_close_aged_segment(journal, 0, &err);
        disk.calls_until_failure = 0;
        ck_assert(!failed || err.is_disk_failure);
        journal_roll_back(journal);
        add_transactions(journal, 2);
        xid = head_xid(journal);
        journal = reopen(journal, ONE_SEGMENT);
        ck_assert_uint_eq(head_xid(journal), xid);
        assert_reads(journal, 0, xid);
        journal_close(journal);
    }
    ck_assert_int_ge(failures, 6);
}
END_TEST

START_TEST(test_block_that_no_reader_would_take_is_not_written)
{
    struct journal *journal = new_journal(ONE_SEGMENT);
    struct bytes never_read = {"", BLOCK_MAX_SIZE + 1};
    ck_assert(!journal_append(journal, &(struct block_header){0}, NULL, 0, never_read, &err));
    ck_assert_int_eq(err.kind, ERROR_BLOCKING);
    journal_close(journal);
}
END_TEST

START_TEST(test_damage_in_a_closed_segment_is_a_gap)
{
    struct journal *journal = new_journal(SMALL_SEGMENTS);
    add_transactions(journal, 20);
    int fd = open_segment_file(journal_folder(journal), 2);
    struct segment damaged;
    struct segment next;
    ck_assert(journal_segment_from(journal, 2, &damaged) && journal_segment_from(journal, 3, &next));
    for (uint64_t offset = SEGMENT_HEADER_SIZE; offset < damaged.size; offset++) {
        int mask = 1 << unit_random_below(8);
        uint32_t xid = 0;
        flip_bits(fd, offset, mask);
        ck_assert_int_eq(read_after(journal, next.start.epoch, &xid), CURSOR_FAILED);
        ck_assert(err.kind == ERROR_GAP && xid >= damaged.start.commit.xid && xid < next.start.commit.xid);
        flip_bits(fd, offset, mask);
    }
    flip_bits(fd, damaged.size - 1, 1);
    journal = reopen(journal, SMALL_SEGMENTS);
    assert_reads(journal, next.start.commit.xid, 20);
    close(fd);
    journal_close(journal);
}
END_TEST

START_TEST(test_closed_segment_cut_short_anywhere_is_a_gap)
{
    struct journal *journal = new_journal(SMALL_SEGMENTS);
    add_transactions(journal, 12);
    int fd = open_segment_file(journal_folder(journal), 2);
    for (off_t size = (off_t)size_of_file(fd) - 1; size >= SEGMENT_HEADER_SIZE - 1; size--) {
        uint32_t xid = 0;
        ck_assert_int_eq(ftruncate(fd, size), 0);
        journal = reopen(journal, SMALL_SEGMENTS);
        ck_assert_int_eq(read_after(journal, journal_head(journal).epoch, &xid), CURSOR_FAILED);
        ck_assert_int_eq(err.kind, ERROR_GAP);
    }
    ck_assert_uint_eq(head_xid(journal), 12);
    close(fd);
    journal_close(journal);
}
END_TEST

START_TEST(test_segment_with_a_damaged_header_is_removed_and_leaves_a_gap)
{
    struct journal *journal = new_journal(SMALL_SEGMENTS);
    struct segment next;
    uint32_t xid = 0;
    add_transactions(journal, 20);
    int fd = open_segment_file(journal_folder(journal), 2);
    flip_bits(fd, unit_random_below(SEGMENT_HEADER_SIZE), 0x10);
    close(fd);
    journal = reopen(journal, SMALL_SEGMENTS);
    ck_assert(journal_segment_from(journal, 2, &next) && next.number == 3);
    ck_assert(read_after(journal, next.start.epoch, &xid) == CURSOR_FAILED && err.kind == ERROR_GAP);
    assert_reads(journal, next.start.commit.xid, 20);
    journal_close(journal);
}
END_TEST

static void set_first_version(struct journal *journal, uint32_t version)
{
    struct buffer header = {0};
    int fd = open_segment_file(journal_folder(journal), 1);
    ck_assert(file_read_at(fd, buffer_room(&header, SEGMENT_HEADER_SIZE), SEGMENT_HEADER_SIZE, 0));
    header.size = SEGMENT_HEADER_SIZE;
    buffer_set_integer(&header, 12, version, 4);
    buffer_set_integer(&header, 4, XXH3_64bits(header.data + 12, header.size - 12), 8);
    ck_assert(file_write_at(fd, buffer_bytes(&header), 0));
    close(fd);
    buffer_free(&header);
}

START_TEST(test_segment_of_a_later_version_is_refused_and_kept)
{
    struct journal *journal = new_journal(ONE_SEGMENT);
    set_first_version(journal, SEGMENT_VERSION + 1);
    for (int attempt = 0; attempt < 2; attempt++) {
        ck_assert_ptr_null(journal_open(journal_folder(journal), ONE_SEGMENT, &err));
        ck_assert(err.kind == ERROR_BLOCKING && strstr(err.message, "format version 3") != NULL);
    }
    journal_close(journal);
}
END_TEST

START_TEST(test_segment_of_an_earlier_version_is_read_and_does_not_grow)
{
    struct journal *journal = new_journal(ONE_SEGMENT);
    add_transactions(journal, 3);
    set_first_version(journal, 1);
    journal = reopen(journal, ONE_SEGMENT);
    uint64_t size = first_segment(journal).size;
    add_transactions(journal, 2);
    ck_assert_uint_eq(first_segment(journal).size, size);
    ck_assert_uint_eq(last_segment(journal).number, 2);
    assert_reads(journal, 0, 5);
    journal_close(journal);
}
END_TEST

START_TEST(test_new_epoch_ends_the_old_one_and_keeps_its_reason)
{
    struct journal *journal = new_journal(SMALL_SEGMENTS);
    add_transactions(journal, 9);
    uint64_t old_epoch = journal_head(journal).epoch;
    uint32_t xid = 0;
    begin_epoch(journal, 4, "the source was restored");
    add_transactions(journal, 12);
    journal = reopen(journal, SMALL_SEGMENTS);
    ck_assert_uint_ne(journal_head(journal).epoch, old_epoch);
    struct segment last = last_segment(journal);
    ck_assert_str_eq(last.reason, "the source was restored");
    ck_assert_int_eq(read_after(journal, old_epoch, &xid), CURSOR_EPOCH_ENDED);
    ck_assert_uint_eq(xid, 9);
    assert_reads(journal, 4, 16);
    ck_assert(!journal_segment_at(journal, last.start.epoch, commit_of(3).end_lsn, &last));
    journal_close(journal);
}
END_TEST

START_TEST(test_new_epoch_leaves_no_part_of_a_transaction_behind)
{
    struct journal *journal = new_journal(ONE_SEGMENT);
    uint64_t old_epoch = journal_head(journal).epoch;
    uint32_t xid = 0;
    append(journal, &xid, "BHC");
    append(journal, &xid, "BH");
    begin_epoch(journal, 7, "the slot is gone");
    journal = reopen(journal, ONE_SEGMENT);
    xid = 0;
    ck_assert_int_eq(read_after(journal, old_epoch, &xid), CURSOR_EPOCH_ENDED);
    ck_assert_uint_eq(xid, 1);
    journal_close(journal);
}
END_TEST

START_TEST(test_segment_closes_by_age_only_if_it_has_blocks)
{
    struct journal *journal = new_journal(ONE_SEGMENT);
    ASSERT_OK(journal_close_aged_segment(journal, 0, &err), &err);
    add_transactions(journal, 1);
    ASSERT_OK(journal_close_aged_segment(journal, 3600000000, &err), &err);
    ck_assert_uint_eq(last_segment(journal).number, 1);
    ASSERT_OK(journal_close_aged_segment(journal, 0, &err), &err);
    ck_assert_uint_eq(last_segment(journal).number, 2);
    assert_reads(journal, 0, 1);
    journal_close(journal);
}
END_TEST

START_TEST(test_retention_keeps_what_is_held_young_or_open)
{
    struct journal *journal = new_journal(SMALL_SEGMENTS);
    add_transactions(journal, 42);
    ASSERT_OK(journal_trim(journal, UINT64_MAX, 0, UINT64_MAX, &err), &err);
    ASSERT_OK(journal_trim(journal, 0, INT64_MAX, 0, &err), &err);
    ck_assert_uint_eq(first_segment(journal).number, 1);

    ASSERT_OK(journal_trim(journal, 3, INT64_MAX, UINT64_MAX, &err), &err);
    ck_assert_uint_eq(first_segment(journal).number, 3);
    ASSERT_OK(journal_trim(journal, UINT64_MAX, 0, journal_bytes(journal) - 1, &err), &err);
    journal = reopen(journal, SMALL_SEGMENTS);
    ck_assert_uint_eq(first_segment(journal).number, 4);
    assert_reads(journal, first_segment(journal).start.commit.xid, 42);

    ASSERT_OK(journal_trim(journal, UINT64_MAX, INT64_MAX, 0, &err), &err);
    journal = reopen(journal, SMALL_SEGMENTS);
    ck_assert_uint_eq(first_segment(journal).number, last_segment(journal).number);
    ck_assert_uint_eq(head_xid(journal), 42);
    journal_close(journal);
}
END_TEST

int main(void)
{
    return UNIT_RUN(
        "journal", test_journal_is_empty_until_its_first_epoch,
        test_readers_see_only_what_is_synced_and_whole, test_reopened_journal_goes_on_where_it_ended,
        test_opening_syncs_what_a_killed_process_had_not,
        test_tail_torn_at_any_byte_is_cut_back_to_a_whole_transaction, test_unfinished_transaction_is_cut_off,
        test_rolled_back_blocks_never_come_back, test_full_disk_is_an_error_that_passes,
        test_any_failed_sync_loses_nothing_that_readers_saw,
        test_block_that_no_reader_would_take_is_not_written, test_damage_in_a_closed_segment_is_a_gap,
        test_closed_segment_cut_short_anywhere_is_a_gap,
        test_segment_with_a_damaged_header_is_removed_and_leaves_a_gap,
        test_segment_of_a_later_version_is_refused_and_kept,
        test_segment_of_an_earlier_version_is_read_and_does_not_grow,
        test_new_epoch_ends_the_old_one_and_keeps_its_reason,
        test_new_epoch_leaves_no_part_of_a_transaction_behind,
        test_segment_closes_by_age_only_if_it_has_blocks, test_retention_keeps_what_is_held_young_or_open);
}
