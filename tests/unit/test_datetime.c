#include "core/base/clock.h"
#include "core/base/datetime.h"
#include "tests/unit/unit.h"

#include <stdlib.h>
#include <time.h>

#define SECOND_US 1000000LL
#define HOUR_US (3600 * SECOND_US)
#define YEAR_1_S (-62135596800LL)
#define YEAR_10000_S 253402300800LL
#define ROUNDS 20000

enum {
    AS_FIELDS = 1,
    AS_UNPADDED = 2,
    AS_UTC = 4,
    AS_ZONED = 8,
    AS_TIME = 16,
    AS_ZONED_TIME = 32,
    AS_INTERVAL = 64,
    AS_POSTGRES = AS_FIELDS | AS_UNPADDED,
};

static const struct {
    const char *text;
    int takers;
} samples[] = {
    {"2024-02-29", AS_POSTGRES | AS_UTC},
    {"2024-02-29 23:59:59.123456+00", AS_POSTGRES | AS_UTC | AS_ZONED},
    {"2000-02-29 00:00:00", AS_POSTGRES | AS_UTC},
    {"1900-02-29 00:00:00+00", AS_POSTGRES},
    {"2023-04-31", AS_POSTGRES},
    {"2023-04-00", AS_POSTGRES},
    {"2023-13-01", AS_FIELDS},
    {"2023-00-01", AS_FIELDS},
    {"0000-01-01", AS_POSTGRES},
    {"0044-03-15 BC", AS_POSTGRES},
    {"0044-03-15 12:00:00.5+00 BC", AS_POSTGRES},
    {"5874897-12-31", AS_POSTGRES},
    {"15874897-12-31", 0},
    {"44-3-5 1:2:3", AS_UNPADDED},
    {"2024-01-01+00", AS_UNPADDED},
    {"2024-01-01 24:00:00+00", AS_POSTGRES},
    {"2024-01-01 00:60:00+00", AS_POSTGRES},
    {"2024-01-01 23:59:60+00", AS_POSTGRES | AS_ZONED},
    {"2024-01-01 23:59:61+00", AS_POSTGRES},
    {"2024-01-01 00:00:00.", AS_FIELDS | AS_UTC},
    {"2024-01-01 00:00:00.1234567+00", AS_ZONED},
    {"2024-01-01 00:00:00+01", AS_ZONED},
    {"2024-01-01t00:00,5  utc", AS_ZONED},
    {"2024-01-01T00:00-0530", AS_ZONED},
    {"2024-01-01T00:00+24", 0},
    {"2024-01-01T00:00+01:60", 0},
    {"2024-01-01T00:00+01:", 0},
    {"2024-01-01T00:00:00", 0},
    {"2024-01-01T00:00Z ", 0},
    {"24:00:00", AS_TIME | AS_INTERVAL},
    {"12:00:00.5-05:30:15", AS_ZONED_TIME},
    {"12:00:00+", 0},
    {"12:00", 0},
    {"1 year 2 mons -3 days +04:05:06.7", AS_INTERVAL},
    {"2562047788:00:54.775807", AS_INTERVAL},
    {"2562047788:00:54.775808", 0},
    {"1 day ", 0},
    {"infinity", 0},
    {"", 0},
};

/* The copy has no byte to spare, so that the sanitizer sees a read past its end. */
static int takers_of(const char *text, size_t size)
{
    char *copy = malloc(GREATER(size, 1));
    struct bytes bytes = {memcpy(copy, text, size), size};
    struct datetime fields;
    struct interval interval;
    int64_t us;
    int takers = (datetime_parse(bytes, &fields) ? AS_FIELDS : 0) |
                 (datetime_parse_unpadded(bytes, &fields) ? AS_UNPADDED : 0) |
                 (datetime_parse_utc(bytes, &us) ? AS_UTC : 0) |
                 (datetime_parse_zoned(bytes, &us) ? AS_ZONED : 0) |
                 (datetime_parse_time(bytes, &us) ? AS_TIME : 0) |
                 (datetime_parse_zoned_time(bytes, &us) ? AS_ZONED_TIME : 0) |
                 (datetime_parse_interval(bytes, &interval) ? AS_INTERVAL : 0);
    free(copy);
    return takers;
}

START_TEST(test_each_form_takes_its_own_spellings)
{
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        int takers = takers_of(samples[i].text, strlen(samples[i].text));
        ck_assert_msg(takers == samples[i].takers, "\"%s\" is taken by %d", samples[i].text, takers);
    }
}
END_TEST

START_TEST(test_stray_byte_is_refused_wherever_it_stands)
{
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        for (size_t at = 0; at <= strlen(samples[i].text); at++) {
            char text[64];
            text_copy(text, sizeof text, samples[i].text);
            text[at] = "\0/;x\xb0"[unit_random_below(5)];
            ck_assert_int_eq(takers_of(text, at + 1), 0);
            ck_assert_int_eq(takers_of(text, GREATER(at + 1, strlen(samples[i].text))), 0);
        }
    }
}
END_TEST

/* By the C library's calendar. */
static struct short_text written(int64_t seconds, int64_t fraction_us, const char *zone)
{
    struct tm utc;
    gmtime_r(&(time_t){seconds}, &utc);
    int year = utc.tm_year + 1900;
    struct short_text out;
    text_format(out.text, sizeof out.text, "%04d-%02d-%02d %02d:%02d:%02d.%06d%s%s",
                year > 0 ? year : 1 - year, utc.tm_mon + 1, utc.tm_mday, utc.tm_hour, utc.tm_min, utc.tm_sec,
                (int)fraction_us, zone, year > 0 ? "" : " BC");
    return out;
}

static int64_t random_between(int64_t least, int64_t end)
{
    return least + (int64_t)(unit_random() % (uint64_t)(end - least));
}

START_TEST(test_calendar_agrees_with_the_c_library)
{
    for (int i = 0; i < ROUNDS; i++) {
        int64_t seconds = random_between(-210866803200LL /* 4714 BC */, 2 * YEAR_10000_S);
        int64_t fraction_us = random_between(0, SECOND_US);
        int64_t wanted_us = seconds * SECOND_US + fraction_us;
        struct short_text text = written(seconds, fraction_us, i % 2 == 0 ? "+00" : "");
        struct datetime fields;
        int64_t us = 0;
        bool is_common = seconds >= YEAR_1_S && seconds < YEAR_10000_S;
        if (!(i % 3 == 0 ? datetime_parse_unpadded : datetime_parse)(bytes_of(text.text), &fields) ||
            datetime_days(&fields) * 24 * HOUR_US + datetime_time_us(&fields) != wanted_us ||
            datetime_parse_utc(bytes_of(text.text), &us) != is_common || (is_common && us != wanted_us))
            ck_abort_msg("\"%s\" is misread", text.text);
    }
}
END_TEST

START_TEST(test_zone_is_taken_off)
{
    for (int i = 0; i < ROUNDS; i++) {
        int64_t seconds = random_between(0, YEAR_10000_S - 86400);
        int east_minutes = (int)random_between(-1439, 1440);
        char zone[16];
        text_format(zone, sizeof zone, "%c%02d%s%02d", east_minutes < 0 ? '-' : '+', abs(east_minutes) / 60,
                    i % 2 == 0 ? ":" : "", abs(east_minutes) % 60);
        struct short_text text = written(seconds + east_minutes * 60LL, i, zone);
        int64_t us;
        if (!datetime_parse_zoned(bytes_of(text.text), &us) || us != seconds * SECOND_US + i)
            ck_abort_msg("\"%s\" is misread", text.text);
        json_t *json = clock_to_json(us);
        if (clock_from_json(json) != us)
            ck_abort_msg("\"%s\" does not come back from JSON", text.text);
        json_decref(json);
    }
}
END_TEST

START_TEST(test_times_and_intervals_keep_their_signs)
{
    int64_t us;
    ck_assert(datetime_parse_time(bytes_of("24:00:00.05"), &us));
    ck_assert_int_eq(us, 24 * HOUR_US + 50000);
    ck_assert(datetime_parse_zoned_time(bytes_of("01:00:00+02:30:15"), &us));
    ck_assert_int_eq(us, -HOUR_US * 3 / 2 - 15 * SECOND_US);
    ck_assert(datetime_parse_zoned_time(bytes_of("23:00:00-02"), &us));
    ck_assert_int_eq(us, 25 * HOUR_US);
    struct interval interval;
    ck_assert(datetime_parse_interval(bytes_of("-1 years +2 mons 3 days -100:00:00.5"), &interval));
    ck_assert_mem_eq(&interval, (&(struct interval){-1, 2, 3, -100 * HOUR_US - 500000}), sizeof interval);
}
END_TEST

int main(void)
{
    return UNIT_RUN("datetime", test_each_form_takes_its_own_spellings,
                    test_stray_byte_is_refused_wherever_it_stands, test_calendar_agrees_with_the_c_library,
                    test_zone_is_taken_off, test_times_and_intervals_keep_their_signs);
}
