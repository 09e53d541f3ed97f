#include "agent/supervisor/freshness.h"
#include "core/base/attributes.h"
#include "tests/unit/unit.h"

static struct freshness freshness;

static struct instant at(int64_t second)
{
    return (struct instant){second * 1000000, second * 1000};
}

/* The engine always claims a delay of 0.25 s. A `through_s` of zero is unknown. */
static double lag(int64_t now_s, enum task_state state, int64_t through_s)
{
    struct task_standing standing = {
        .state = state, .lag_us = 250000, .complete_through_us = through_s * 1000000};
    freshness_judge(&freshness, &standing, at(now_s));
    return (double)standing.lag_us / 1e6;
}

START_TEST(test_lag_grows_whenever_completeness_stands_still)
{
    freshness = freshness_start(0, at(100));
    ck_assert_double_eq(lag(102, TASK_STREAMING, 100), 0.25);
    ck_assert_double_eq(lag(103, TASK_WAITING, 100), 3);
    ck_assert_double_eq(lag(105, TASK_STREAMING, 100), 0.25);
    ck_assert_double_eq(lag(106, TASK_STREAMING, 100), 6);
    ck_assert_double_eq(lag(900, TASK_STREAMING, 200), 700);
    ck_assert_double_eq(lag(901, TASK_STREAMING, 900), 0.25);
}
END_TEST

START_TEST(test_source_clock_that_is_ahead_hides_no_lag)
{
    freshness = freshness_start(0, at(100));
    ck_assert_double_eq(lag(100, TASK_STREAMING, 3700), 0.25);
    ck_assert_double_eq(lag(160, TASK_STREAMING, 3700), 60);
}
END_TEST

START_TEST(test_unknown_completeness_counts_from_the_record_or_the_start)
{
    freshness = freshness_start(0, at(100));
    ck_assert_double_eq(lag(130, TASK_OFFLINE, 0), 30);
    freshness = freshness_start(40500000, at(100));
    ck_assert_double_eq(lag(130, TASK_RETRYING, 0), 89.5);
}
END_TEST

START_TEST(test_allowance_holds_only_at_work)
{
    static const enum task_state states[] = {TASK_STREAMING, TASK_RECONCILING, TASK_WAITING, TASK_OFFLINE,
                                             TASK_BLOCKED};
    for (size_t i = 0; i < COUNT_OF(states); i++) {
        struct task_standing standing = {.state = states[i], .allowance_ms = 30000};
        freshness_judge(&freshness, &standing, at(100));
        ck_assert_int_eq(standing.allowance_ms, i < 2 ? 30000 : 0);
    }
}
END_TEST

int main(void)
{
    return UNIT_RUN("freshness", test_lag_grows_whenever_completeness_stands_still,
                    test_source_clock_that_is_ahead_hides_no_lag,
                    test_unknown_completeness_counts_from_the_record_or_the_start,
                    test_allowance_holds_only_at_work);
}
