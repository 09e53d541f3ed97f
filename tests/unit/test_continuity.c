#include "publisher/continuity.h"
#include "tests/unit/unit.h"

#include <string.h>

#define END_LSN 0x100000500ULL

/* Timeline 1 ends just before the journal does, 2 with it, and 12 after it. */
static const char forks[] = "1\t1/4FF\tno recovery target specified\n\n"
                            "2\t1/500\tat restore point \"3\"\n\n"
                            "12\t2/0\tno recovery target specified\n";

static const char *verdict(uint32_t journal_timeline, struct source_history history, uint64_t confirmed_lsn,
                           uint64_t flushed_lsn)
{
    struct marker head = {
        .source_id = 7, .epoch = 1, .timeline = journal_timeline, .commit.end_lsn = END_LSN};
    struct slot slot = {.exists = true, .confirmed_lsn = confirmed_lsn, .flushed_lsn = flushed_lsn};
    return continuity_break(&head, &history, &slot);
}

static const char *on_one_timeline(uint64_t confirmed_lsn, uint64_t flushed_lsn)
{
    return verdict(1, (struct source_history){7, 1, ""}, confirmed_lsn, flushed_lsn);
}

static const char *after_failover(uint32_t journal_timeline)
{
    return verdict(journal_timeline, (struct source_history){7, 13, forks}, END_LSN, 2 * END_LSN);
}

static bool says(const char *reason, const char *words)
{
    return reason != NULL && strstr(reason, words) != NULL;
}

START_TEST(test_slot_at_or_before_the_end_goes_on)
{
    ck_assert_ptr_null(on_one_timeline(END_LSN, END_LSN));
    ck_assert_ptr_null(on_one_timeline(END_LSN - 1, END_LSN + 1));
}
END_TEST

START_TEST(test_slot_past_the_end_is_a_break)
{
    ck_assert(says(on_one_timeline(END_LSN + 1, END_LSN + 1), "ahead"));
}
END_TEST

START_TEST(test_wal_that_ends_before_the_journal_is_a_break)
{
    ck_assert(says(on_one_timeline(END_LSN - 1, END_LSN - 1), "restored"));
}
END_TEST

START_TEST(test_another_database_is_a_break)
{
    ck_assert(says(verdict(1, (struct source_history){8, 1, ""}, END_LSN, END_LSN), "another database"));
}
END_TEST

START_TEST(test_failover_goes_on_only_if_the_new_history_has_the_whole_journal)
{
    ck_assert(says(after_failover(1), "failed over"));
    ck_assert_ptr_null(after_failover(2));
    ck_assert_ptr_null(after_failover(12));
    ck_assert_ptr_null(after_failover(13));
}
END_TEST

START_TEST(test_timeline_outside_the_history_is_a_break)
{
    static const char *const useless[] = {"", "\n", "1", "1\t", "1\tnonsense\n", "# 1\t2/0\n", "11\t2/0"};
    ck_assert(says(after_failover(3), "failed over") && says(after_failover(14), "failed over"));
    for (size_t i = 0; i < COUNT_OF(useless); i++)
        ck_assert(
            says(verdict(1, (struct source_history){7, 2, useless[i]}, END_LSN, END_LSN), "failed over"));
}
END_TEST

int main(void)
{
    return UNIT_RUN("continuity", test_slot_at_or_before_the_end_goes_on, test_slot_past_the_end_is_a_break,
                    test_wal_that_ends_before_the_journal_is_a_break, test_another_database_is_a_break,
                    test_failover_goes_on_only_if_the_new_history_has_the_whole_journal,
                    test_timeline_outside_the_history_is_a_break);
}
