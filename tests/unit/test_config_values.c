#include "agent/config/expand.h"
#include "agent/config/value.h"
#include "tests/unit/unit.h"

#include <stdlib.h>
#include <string.h>

struct example {
    const char *text;
    int64_t value;
};

typedef bool parser(const char *text, int64_t *value, struct error *err);

static void assert_reads(parser *parse, const struct example *examples)
{
    for (; examples->text != NULL; examples++) {
        struct error err;
        int64_t value;
        ASSERT_OK(parse(examples->text, &value, &err), &err);
        ck_assert_msg(value == examples->value, "\"%s\" gave %lld", examples->text, (long long)value);
    }
}

static void assert_refuses(parser *parse, const char *const *texts)
{
    for (; *texts != NULL; texts++) {
        struct error err;
        int64_t value;
        ck_assert_msg(!parse(*texts, &value, &err), "\"%s\" was taken", *texts);
        ck_assert_int_eq(err.kind, ERROR_USAGE);
    }
}

#define ASSERT_READS(parse, ...) assert_reads(parse, (const struct example[]){__VA_ARGS__, {NULL, 0}})
#define ASSERT_REFUSES(parse, ...) assert_refuses(parse, (const char *const[]){__VA_ARGS__, NULL})

START_TEST(test_durations_are_read_as_people_write_them)
{
    ASSERT_READS(value_duration, {"0", 0}, {"500ms", 500}, {"2s", 2000}, {"2 s", 2000}, {"2S", 2000},
                 {"0.1s", 100}, {"5 minutes", 300000}, {"1.5h", 5400000}, {"1h30m", 5400000},
                 {"7d", 604800000});
    ASSERT_REFUSES(value_duration, "", "2", "s", "-1s", "1,5s", "1.s", "2x", "1h30", "1e3s", "2s;");
}
END_TEST

START_TEST(test_sizes_are_in_powers_of_1024)
{
    ASSERT_READS(value_size, {"4096", 4096}, {"64kB", 64 * KIB}, {"10gb", 10 * GIB}, {"10 GiB", 10 * GIB},
                 {"1.5G", 1536 * MIB}, {"512Mi", 512 * MIB}, {"2TB", 2048 * GIB});
    ASSERT_REFUSES(value_size, "", "GB", "-1GB", "1,000MB", "1.5", "10GBs", "1GB 2MB", "0x10");
}
END_TEST

START_TEST(test_huge_amount_does_not_wrap_around)
{
    struct error err;
    int64_t bytes;
    ASSERT_OK(value_size("18446744073709551617TB", &bytes, &err), &err);
    ck_assert_int_gt(bytes, 1024 * (1024 * GIB));
}
END_TEST

START_TEST(test_formatted_duration_reads_back)
{
    static const int64_t units_ms[] = {1, 1000, 60000, 3600000, 86400000};
    for (int i = 0; i < 1000; i++) {
        int64_t ms = (int64_t)unit_random_below(5000) * units_ms[unit_random_below(COUNT_OF(units_ms))];
        struct short_text formatted = value_format_duration(ms);
        ASSERT_READS(value_duration, {formatted.text, ms});
    }
}
END_TEST

START_TEST(test_time_needs_a_zone_and_a_day_that_exists)
{
    const int64_t noon = 1769860800 * 1000000LL;
    ASSERT_READS(value_time, {"2026-01-31T12:00:00Z", noon}, {"2026-01-31T12:00Z", noon},
                 {"2026-01-31 13:00:00.5+01", noon + 500000}, {"2026-01-31T17:30:00+05:30", noon},
                 {"2026-01-31 04:00:00 -0800", noon}, {"2026-01-31t12:00:00,000001999z", noon + 1});
    ASSERT_REFUSES(value_time, "", "2026-01-31", "2026-01-31T12:00:00", "2026-02-30T12:00:00Z",
                   "2026-00-10T12:00:00Z", "2026-01-31T24:00:00Z", "31/01/2026 12:00Z",
                   "2026-01-31T12:00:00+1", "1970-01-01T00:00:00Z");
}
END_TEST

START_TEST(test_task_name_cannot_be_a_path_or_a_flag)
{
    static const char *const refused[] = {"", ".", "..", "a/b", "-a", "a b", "a\n", "\xC3\xA9", "a.b"};
    struct error err;
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        ck_assert_msg(!value_task_name(refused[i], &err), "\"%s\" was taken", refused[i]);
    char name[TASK_NAME_LIMIT + 2] = "";
    memset(name, 'a', TASK_NAME_LIMIT + 1);
    ck_assert(!value_task_name(name, &err));
    ASSERT_OK(value_task_name(name + 1, &err), &err);
    ASSERT_OK(value_task_name("Plant_2-b", &err), &err);
}
END_TEST

START_TEST(test_text_that_may_hold_a_password_is_not_quoted)
{
    ck_assert_str_eq(value_quote("fast").text, "\"fast\"");
    ck_assert_ptr_null(strstr(value_quote("postgresql://u:secret@h/d").text, "secret"));
    ck_assert_ptr_null(strstr(value_quote("host=h password = secret").text, "secret"));
}
END_TEST

static void assert_expands(const char *text, const char *wanted)
{
    struct error err;
    char *expanded = expand_variables(text, "", &err);
    ASSERT_OK(expanded != NULL, &err);
    ck_assert_str_eq(expanded, wanted);
    free(expanded);
}

START_TEST(test_variables_expand_once)
{
    setenv("FULL", "${EMPTY}\n", 1);
    setenv("EMPTY", "", 1);
    unsetenv("ABSENT");
    assert_expands("${FULL}", "${EMPTY}");
    assert_expands("a${EMPTY}b", "ab");
    assert_expands("${EMPTY:-one} ${ABSENT:-two}${ABSENT:-}", "one two");
    assert_expands("$$ $FULL $${FULL} $", "$$ $FULL ${FULL} $");
}
END_TEST

START_TEST(test_unset_or_malformed_variable_is_refused)
{
    static const char *const refused[] = {"${", "${}", "${A", "${A-b}", "${A:-${B}}", "${ABSENT}"};
    struct error err;
    unsetenv("ABSENT");
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        ck_assert_ptr_null(expand_variables(refused[i], "", &err));
    ck_assert_str_eq(err.message, "the environment variable ABSENT is not set");
}
END_TEST

int main(void)
{
    return UNIT_RUN("config values", test_durations_are_read_as_people_write_them,
                    test_sizes_are_in_powers_of_1024, test_huge_amount_does_not_wrap_around,
                    test_formatted_duration_reads_back, test_time_needs_a_zone_and_a_day_that_exists,
                    test_task_name_cannot_be_a_path_or_a_flag,
                    test_text_that_may_hold_a_password_is_not_quoted, test_variables_expand_once,
                    test_unset_or_malformed_variable_is_refused);
}
