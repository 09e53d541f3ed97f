#include "agent/progress.h"
#include "tests/unit/unit.h"

static struct progress progress;
static struct buffer line;

static const char *line_at(int64_t now_ms, const char *activity, uint64_t done_mb, uint64_t total_mb,
                           size_t width)
{
    json_t *report =
        json_pack("{ss sI sI si}", "activity", activity, "bytes_done", (json_int_t)(done_mb * MIB),
                  "bytes_total", (json_int_t)(total_mb * MIB), "rows", 7);
    buffer_reset(&line);
    progress_format(&progress, report, now_ms, width, &line);
    json_decref(report);
    return buffer_text(&line);
}

START_TEST(test_rate_leaves_out_what_an_earlier_run_copied)
{
    ck_assert_str_eq(line_at(1000, "copying", 400, 1000, 0), "copying: 40% of 1000.0 MB, 7 rows");
    ck_assert_str_eq(line_at(21000, "copying", 500, 1000, 0),
                     "copying: 50% of 1000.0 MB, 5.0 MB/s, 1m 41s left, 7 rows");
}
END_TEST

START_TEST(test_new_activity_starts_a_new_rate)
{
    line_at(0, "copying", 0, 100, 0);
    ck_assert_str_eq(line_at(9000, "verifying", 50, 100, 0), "verifying: 50% of 100.0 MB, 7 rows");
}
END_TEST

START_TEST(test_wrong_estimate_stays_within_100_percent)
{
    ck_assert_str_eq(line_at(0, "copying", 0, 0, 0), "copying: 0% of 0 B, 7 rows");
    ck_assert_str_eq(line_at(1, "copying", 9, 1, 0), "copying: 100% of 9.0 MB, 7 rows");
}
END_TEST

START_TEST(test_bar_fits_every_width)
{
    ck_assert_str_eq(line_at(0, "copying", 30, 100, 45), "copying [###-------]  30% of 100.0 MB, 7 rows");
    for (size_t width = 1; width < 200; width++)
        ck_assert_uint_le(strlen(line_at(5000, "copying", 60, 100, width)), width);
}
END_TEST

int main(void)
{
    return UNIT_RUN("progress", test_rate_leaves_out_what_an_earlier_run_copied,
                    test_new_activity_starts_a_new_rate, test_wrong_estimate_stays_within_100_percent,
                    test_bar_fits_every_width);
}
