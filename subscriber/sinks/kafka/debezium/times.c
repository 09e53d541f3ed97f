/* Dates, times and intervals, as Debezium writes them. */
#include "subscriber/sinks/kafka/debezium/values.h"

#include "core/base/datetime.h"

#define SECOND_US 1000000LL
#define DAY_US (86400 * SECOND_US)
#define DAYS_IN_MONTH (365.25 / 12)

/* What Debezium streams for infinity, and for minus infinity. */
static const char *const infinite_timestamps[][2] = {
    [UNIT_MILLISECONDS] = {"9223372036825200", "-9223372036832400"},
    [UNIT_MICROSECONDS] = {"9223372036825200000", "-9223372036832400000"},
    [UNIT_ISO_TEXT] = {"\"+294247-01-10T04:00:25.2Z\"", "\"-290308-12-21T19:59:27.6Z\""},
};
static const char *const infinite_dates[][2] = {
    [UNIT_MILLISECONDS] = {"-2147472692", "-2147472691"},
    [UNIT_ISO_TEXT] = {"\"-5877611-06-21Z\"", "\"-5877611-06-22Z\""},
};

static bool is_infinite(struct bytes text)
{
    return bytes_equal(text, bytes_of("infinity")) || bytes_equal(text, bytes_of("-infinity"));
}

static bool add_infinite(struct buffer *out, struct bytes text, const char *const forms[2])
{
    if (!is_infinite(text) || forms[0] == NULL)
        return false;
    buffer_add_text(out, forms[text.data[0] == '-']);
    return true;
}

static void add_date(struct buffer *out, const struct datetime *moment)
{
    int64_t year = datetime_year(moment);
    if (year < 0 || year > 9999)
        buffer_add_byte(out, year < 0 ? '-' : '+');
    json_write_padded(out, (uint64_t)(year < 0 ? -year : year), 4);
    buffer_add_byte(out, '-');
    json_write_padded(out, (uint64_t)moment->month, 2);
    buffer_add_byte(out, '-');
    json_write_padded(out, (uint64_t)moment->day, 2);
}

static void add_fraction(struct buffer *out, int64_t fraction_us, int least_digits)
{
    int digits = 6;
    for (; digits > least_digits && fraction_us % 10 == 0; digits--)
        fraction_us /= 10;
    if (digits > 0) {
        buffer_add_byte(out, '.');
        json_write_padded(out, (uint64_t)fraction_us, (size_t)digits);
    }
}

/* It ends the string. */
static void add_time(struct buffer *out, int64_t time_us, int least_digits)
{
    uint64_t seconds = (uint64_t)(time_us / SECOND_US);
    json_write_padded(out, seconds / 3600, 2);
    buffer_add_byte(out, ':');
    json_write_padded(out, seconds / 60 % 60, 2);
    buffer_add_byte(out, ':');
    json_write_padded(out, seconds % 60, 2);
    add_fraction(out, time_us % SECOND_US, least_digits);
    JSON_WRITE_LITERAL(out, "Z\"");
}

static void add_moment(struct buffer *out, const struct datetime *moment, int least_digits)
{
    buffer_add_byte(out, '"');
    add_date(out, moment);
    buffer_add_byte(out, 'T');
    add_time(out, datetime_time_us(moment), least_digits);
}

static bool add_count(struct buffer *out, enum time_unit unit, int64_t days, int64_t time_us)
{
    int64_t per_day = unit == UNIT_MILLISECONDS   ? DAY_US / 1000
                      : unit == UNIT_MICROSECONDS ? DAY_US
                                                  : DAY_US * 1000;
    int64_t count = unit == UNIT_MILLISECONDS   ? time_us / 1000
                    : unit == UNIT_MICROSECONDS ? time_us
                                                : time_us * 1000;
    if (__builtin_mul_overflow(days, per_day, &days) || __builtin_add_overflow(days, count, &count))
        return false;
    json_write_integer(out, count);
    return true;
}

bool write_date(struct buffer *out, const struct field_type *type, struct bytes text, struct scratch *scratch)
{
    (void)scratch;
    struct datetime moment;
    if (!datetime_parse_unpadded(text, &moment))
        return add_infinite(out, text, infinite_dates[type->unit]);
    if (type->unit != UNIT_ISO_TEXT) {
        json_write_integer(out, datetime_days(&moment));
        return true;
    }
    buffer_add_byte(out, '"');
    add_date(out, &moment);
    JSON_WRITE_LITERAL(out, "Z\"");
    return true;
}

bool write_time(struct buffer *out, const struct field_type *type, struct bytes text, struct scratch *scratch)
{
    (void)scratch;
    int64_t time_us;
    if (!datetime_parse_time(text, &time_us))
        return false;
    if (type->unit != UNIT_ISO_TEXT)
        return add_count(out, type->unit, 0, time_us);
    buffer_add_byte(out, '"');
    add_time(out, time_us % DAY_US, 0);
    return true;
}

bool write_zoned_time(struct buffer *out, const struct field_type *type, struct bytes text,
                      struct scratch *scratch)
{
    (void)type, (void)scratch;
    int64_t time_us;
    if (!datetime_parse_zoned_time(text, &time_us))
        return false;
    buffer_add_byte(out, '"');
    add_time(out, (time_us % DAY_US + DAY_US) % DAY_US, 0);
    return true;
}

bool write_timestamp(struct buffer *out, const struct field_type *type, struct bytes text,
                     struct scratch *scratch)
{
    (void)scratch;
    struct datetime moment;
    if (!datetime_parse_unpadded(text, &moment))
        return add_infinite(out, text, infinite_timestamps[type->unit]);
    if (type->unit != UNIT_ISO_TEXT)
        return add_count(out, type->unit, datetime_days(&moment), datetime_time_us(&moment));
    add_moment(out, &moment, 0);
    return true;
}

bool write_zoned_timestamp(struct buffer *out, const struct field_type *type, struct bytes text,
                           struct scratch *scratch)
{
    (void)scratch;
    struct datetime moment;
    if (datetime_parse_unpadded(text, &moment))
        add_moment(out, &moment, type->scale);
    else if (is_infinite(text))
        json_write_string(out, text);
    else
        return false;
    return true;
}

static void add_part(struct buffer *out, int64_t number, const char *letters)
{
    json_write_integer(out, number);
    buffer_add_text(out, letters);
}

bool write_interval(struct buffer *out, const struct field_type *type, struct bytes text,
                    struct scratch *scratch)
{
    (void)scratch;
    struct interval interval;
    if (!datetime_parse_interval(text, &interval))
        return false;
    int64_t minutes = interval.time_us / (60 * SECOND_US);
    int64_t rest_us = interval.time_us % (60 * SECOND_US);
    if (type->unit != UNIT_ISO_TEXT) {
        /* In doubles, and in this order, for Debezium's rounding. */
        double days = (double)(interval.years * 12 + interval.months) * DAYS_IN_MONTH + (double)interval.days;
        double total_us = ((days * 24 * 60 + (double)minutes) * 60 + (double)rest_us / 1e6) * 1e6;
        bool fits = total_us > -0x1p63 && total_us < 0x1p63;
        json_write_integer(out, fits ? (int64_t)total_us : 0);
        return fits;
    }
    JSON_WRITE_LITERAL(out, "\"P");
    add_part(out, interval.years, "Y");
    add_part(out, interval.months, "M");
    add_part(out, interval.days, "DT");
    add_part(out, minutes / 60, "H");
    add_part(out, minutes % 60, rest_us < 0 ? "M-" : "M");
    rest_us = rest_us < 0 ? -rest_us : rest_us;
    json_write_integer(out, rest_us / SECOND_US);
    add_fraction(out, rest_us % SECOND_US, 0);
    JSON_WRITE_LITERAL(out, "S\"");
    return true;
}
