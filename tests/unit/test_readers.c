#include "checkpoint/readers.h"
#include "core/base/file.h"
#include "core/base/text.h"
#include "tests/unit/unit.h"

#include <sys/stat.h>

static struct error err;

static struct readers *open_readers(const char *folder)
{
    struct readers *readers = readers_open(folder, &err);
    ASSERT_OK(readers != NULL, &err);
    return readers;
}

static void advance(struct readers *readers, const char *name, uint64_t epoch, uint64_t lsn, uint64_t segment)
{
    readers_advance(readers, name, &(struct marker){.epoch = epoch, .commit.end_lsn = lsn}, segment);
}

START_TEST(test_slowest_reader_holds_the_journal)
{
    struct readers *readers = open_readers(unit_folder());
    ck_assert_uint_eq(readers_held_segment(readers), UINT64_MAX);
    ck_assert_uint_eq(readers_applied_lsn(readers, 1), 0);
    readers_add(readers, "fast");
    readers_add(readers, "slow");
    advance(readers, "fast", 1, 900, 9);
    ck_assert_uint_eq(readers_held_segment(readers), 0);
    ck_assert_uint_eq(readers_applied_lsn(readers, 1), 0);
    advance(readers, "slow", 1, 400, 4);
    readers_add(readers, "slow");
    ck_assert_uint_eq(readers_held_segment(readers), 4);
    ck_assert_uint_eq(readers_applied_lsn(readers, 1), 400);
    ck_assert_uint_eq(readers_applied_lsn(readers, 2), 0);
    readers_remove(readers, "slow");
    advance(readers, "slow", 1, 500, 5);
    ck_assert_uint_eq(readers_held_segment(readers), 9);
    readers_close(readers);
}
END_TEST

START_TEST(test_restart_keeps_held_segments_but_no_applied_lsn)
{
    const char *folder = unit_folder();
    struct readers *readers = open_readers(folder);
    readers_add(readers, "kept");
    readers_add(readers, "dropped");
    ASSERT_OK(readers_save(readers, &err), &err);
    advance(readers, "kept", 1, 700, 7);
    readers_remove(readers, "dropped");
    ASSERT_OK(readers_save(readers, &err), &err);
    readers_close(readers);
    readers = open_readers(folder);
    ck_assert_uint_eq(readers_held_segment(readers), 7);
    ck_assert_uint_eq(readers_applied_lsn(readers, 1), 0);
    readers_close(readers);
}
END_TEST

START_TEST(test_failed_save_is_tried_again)
{
    const char *folder = unit_folder();
    char obstacle[4096];
    struct readers *readers = open_readers(folder);
    text_format(obstacle, sizeof obstacle, "%s/readers.json", folder);
    ck_assert_int_eq(mkdir(obstacle, 0700), 0);
    readers_add(readers, "one");
    ck_assert(!readers_save(readers, &err));
    ASSERT_OK(file_remove(obstacle, &err) && readers_save(readers, &err), &err);
    readers_close(readers);
    readers = open_readers(folder);
    ck_assert_uint_eq(readers_held_segment(readers), 0);
    readers_close(readers);
}
END_TEST

int main(void)
{
    return UNIT_RUN("readers", test_slowest_reader_holds_the_journal,
                    test_restart_keeps_held_segments_but_no_applied_lsn, test_failed_save_is_tried_again);
}
