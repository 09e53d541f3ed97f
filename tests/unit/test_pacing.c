#include "subscriber/engine/pacing.h"
#include "tests/unit/unit.h"

#define START_MS INT64_C(1000000)
#define MINUTE_MS INT64_C(60000)

static struct proof_pace after_proof(int64_t worked_ms)
{
    struct proof_pace pace = {0};
    pacing_note_proof(&pace, PROVE_ALL, true, worked_ms, START_MS);
    return pace;
}

START_TEST(test_only_a_wait_or_a_hint_starts_the_first_proof_at_once)
{
    struct proof_pace pace = {0};
    ck_assert_int_eq(pacing_proof_due(&pace, false, START_MS), PROVE_WRITTEN);
    ck_assert_int_eq(pacing_proof_due(&pace, true, START_MS), PROVE_ALL);
    ck_assert_int_eq(pacing_proof_due(&pace, false, START_MS + MINUTE_MS), PROVE_ALL);
}
END_TEST

START_TEST(test_source_scans_for_a_tenth_of_the_time_unless_somebody_waits)
{
    struct proof_pace pace = after_proof(MINUTE_MS);
    ck_assert_int_ne(pacing_proof_due(&pace, false, START_MS + 9 * MINUTE_MS - 1), PROVE_ALL);
    ck_assert_int_eq(pacing_proof_due(&pace, false, START_MS + 9 * MINUTE_MS), PROVE_ALL);
    ck_assert_int_eq(pacing_proof_due(&pace, true, START_MS), PROVE_ALL);
    ck_assert_int_eq(pacing_proof_allowance_ms(&pace, 0), 11 * MINUTE_MS);
}
END_TEST

START_TEST(test_hints_are_paced_and_do_not_put_off_the_other_tables)
{
    struct proof_pace pace = after_proof(0);
    pacing_note_proof(&pace, PROVE_WRITTEN, true, 0, START_MS + 5000);
    ck_assert_int_eq(pacing_proof_due(&pace, false, START_MS + 6000), PROVE_NOTHING);
    ck_assert_int_eq(pacing_proof_due(&pace, false, START_MS + 10000), PROVE_ALL);
}
END_TEST

START_TEST(test_proof_that_keeps_failing_neither_keeps_the_source_scanning_nor_excuses_lag)
{
    struct proof_pace pace = after_proof(0);
    int64_t allowance_ms = pacing_proof_allowance_ms(&pace, 0);
    pacing_note_proof(&pace, PROVE_ALL, false, MINUTE_MS, START_MS);
    ck_assert_int_eq(pacing_proof_due(&pace, true, START_MS + 1000), PROVE_ALL);
    pacing_note_proof(&pace, PROVE_ALL, false, MINUTE_MS, START_MS);
    ck_assert_int_eq(pacing_proof_due(&pace, true, START_MS + 3 * MINUTE_MS), PROVE_NOTHING);
    ck_assert_int_eq(pacing_proof_allowance_ms(&pace, 0), allowance_ms);
}
END_TEST

int main(void)
{
    return UNIT_RUN("pacing", test_only_a_wait_or_a_hint_starts_the_first_proof_at_once,
                    test_source_scans_for_a_tenth_of_the_time_unless_somebody_waits,
                    test_hints_are_paced_and_do_not_put_off_the_other_tables,
                    test_proof_that_keeps_failing_neither_keeps_the_source_scanning_nor_excuses_lag);
}
