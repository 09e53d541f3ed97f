#include "agent/supervisor/freshness.h"
#include "core/base/clock.h"
#include "tests/unit/unit.h"

static struct freshness freshness;

static struct instant at(int64_t second)
{
    return (struct instant){second * 1000000, second * 1000};
}

/* The engine always claims a delay of 0.25 s. A `through_s` of zero is unknown. */
static double lag(int64_t now_s, const char *state, int64_t through_s)
{
    json_t *status = json_pack("{ss sf so}", "state", state, "lag_seconds", 0.25, "complete_through",
                               clock_to_json(through_s * 1000000));
    freshness_show_lag(&freshness, status, at(now_s));
    double shown = json_number_value(json_object_get(status, "lag_seconds"));
    json_decref(status);
    return shown;
}

START_TEST(test_lag_grows_whenever_completeness_stands_still)
{
    freshness = freshness_start(NULL, at(100));
    ck_assert_double_eq(lag(102, "streaming", 100), 0.25);
    ck_assert_double_eq(lag(103, "waiting", 100), 3);
    ck_assert_double_eq(lag(105, "streaming", 100), 0.25);
    ck_assert_double_eq(lag(106, "streaming", 100), 6);
    ck_assert_double_eq(lag(900, "streaming", 200), 700);
    ck_assert_double_eq(lag(901, "streaming", 900), 0.25);
}
END_TEST

START_TEST(test_source_clock_that_is_ahead_hides_no_lag)
{
    freshness = freshness_start(NULL, at(100));
    ck_assert_double_eq(lag(100, "streaming", 3700), 0.25);
    ck_assert_double_eq(lag(160, "streaming", 3700), 60);
}
END_TEST

START_TEST(test_unknown_completeness_counts_from_the_record_or_the_start)
{
    freshness = freshness_start(NULL, at(100));
    ck_assert_double_eq(lag(130, "offline", 0), 30);
    json_t *record = json_pack("{so}", "complete_through", clock_to_json(40500000));
    freshness = freshness_start(record, at(100));
    ck_assert_double_eq(lag(130, "retrying", 0), 89.5);
    json_decref(record);
}
END_TEST

START_TEST(test_allowance_holds_only_at_work)
{
    static const char *const states[] = {"streaming", "reconciling", "waiting", "offline", "blocked"};
    for (size_t i = 0; i < COUNT_OF(states); i++) {
        json_t *status = json_pack("{ss sf}", "state", states[i], "lag_allowance_seconds", 30.0);
        freshness_show_lag(&freshness, status, at(100));
        ck_assert_double_eq(json_number_value(json_object_get(status, "lag_allowance_seconds")),
                            i < 2 ? 30 : 0);
        json_decref(status);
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
