#include "core/base/datetime.h"

#include <strings.h>

#define SECOND_US 1000000LL
#define DAY_US (86400 * SECOND_US)
#define YEAR_DIGITS 7      /* PostgreSQL's last date is in 5874897 */
#define INTERVAL_DIGITS 10 /* of its longest interval's hours */

/* These are on the path of every row. Inlined, they keep the position in registers, and their widths become
 * constants. Each takes what it names from the front, and after a failure the position may be anywhere. */
#define PIECE static inline __attribute__((always_inline))

struct scan {
    const char *at, *end;
};

enum padding {
    PADDED,
    UNPADDED
};

PIECE struct scan scan_of(struct bytes text)
{
    return (struct scan){text.data, text.data + text.size};
}

PIECE int64_t digit_of(char byte)
{
    return (int64_t)(unsigned char)byte - '0';
}

PIECE bool is_digit(char byte)
{
    return (uint64_t)digit_of(byte) <= 9;
}

PIECE bool has_digit(const struct scan *in)
{
    return in->at != in->end && is_digit(*in->at);
}

/* This one leaves the position in place if it fails. */
PIECE bool take(struct scan *in, const char *text)
{
    size_t size = strlen(text);
    if ((size_t)(in->end - in->at) < size || memcmp(in->at, text, size) != 0)
        return false;
    in->at += size;
    return true;
}

PIECE bool take_number(struct scan *in, int least_digits, int most_digits, int64_t *number)
{
    if (in->end - in->at < least_digits)
        return false;
    int64_t sum = 0;
#pragma GCC unroll 4
    for (int i = 0; i < least_digits; i++) {
        if (!is_digit(*in->at))
            return false;
        sum = sum * 10 + digit_of(*in->at++);
    }
    for (int i = least_digits; i < most_digits && has_digit(in); i++)
        sum = sum * 10 + digit_of(*in->at++);
    *number = sum;
    return true;
}

PIECE bool take_field(struct scan *in, const char *separator, enum padding padding, int64_t *number)
{
    if (padding == UNPADDED)
        return take(in, separator) && take_number(in, 1, 2, number);
    size_t size = strlen(separator);
    if ((size_t)(in->end - in->at) < size + 2 || memcmp(in->at, separator, size) != 0 ||
        !is_digit(in->at[size]) || !is_digit(in->at[size + 1]))
        return false;
    *number = digit_of(in->at[size]) * 10 + digit_of(in->at[size + 1]);
    in->at += size + 2;
    return true;
}

PIECE bool take_date(struct scan *in, enum padding padding, int year_digits, struct datetime *fields)
{
    return take_number(in, padding == PADDED ? 4 : 1, year_digits, &fields->year) &&
           take_field(in, "-", padding, &fields->month) && take_field(in, "-", padding, &fields->day);
}

/* The digits after the point, up to microseconds. */
PIECE int64_t take_fraction_us(struct scan *in)
{
    int64_t fraction_us = 0;
#pragma GCC unroll 6
    for (int64_t scale = SECOND_US / 10; scale > 0; scale /= 10) {
        if (!has_digit(in))
            break;
        fraction_us += digit_of(*in->at++) * scale;
    }
    return fraction_us;
}

PIECE bool take_time(struct scan *in, enum padding padding, int hour_digits, struct datetime *fields)
{
    if (!take_number(in, padding == PADDED ? 2 : 1, hour_digits, &fields->hour) ||
        !take_field(in, ":", padding, &fields->minute) || !take_field(in, ":", padding, &fields->second))
        return false;
    if (!take(in, "."))
        return true;
    if (padding == UNPADDED && !has_digit(in))
        return false;
    fields->fraction_us = take_fraction_us(in);
    return true;
}

/* Takes "+" or "-". Returns 1 or -1 for it, and 0 if there is neither. */
PIECE int64_t take_sign(struct scan *in)
{
    return take(in, "+") ? 1 : take(in, "-") ? -1 : 0;
}

PIECE bool parse_timestamp(struct bytes text, enum padding padding, int year_digits, struct datetime *fields)
{
    struct scan in = scan_of(text);
    *fields = (struct datetime){0};
    if (!take_date(&in, padding, year_digits, fields))
        return false;
    bool has_time = (size_t)(in.end - in.at) > strlen(" BC") && take(&in, " ");
    if (has_time && !take_time(&in, padding, 2, fields))
        return false;
    if (has_time || padding == UNPADDED)
        take(&in, "+00");
    fields->is_bc = take(&in, " BC");
    return in.at == in.end;
}

PIECE bool has_month(const struct datetime *fields)
{
    return fields->month >= 1 && fields->month <= 12;
}

/* Whether the calendar has that day, and the day that minute. */
PIECE bool exists(const struct datetime *fields)
{
    static const int lengths[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    if (!has_month(fields) || fields->day < 1 || fields->hour > 23 || fields->minute > 59)
        return false;
    int64_t year = fields->year;
    return fields->day <= lengths[fields->month - 1] ||
           (fields->month == 2 && fields->day == 29 && year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
}

bool datetime_parse(struct bytes text, struct datetime *fields)
{
    return parse_timestamp(text, PADDED, YEAR_DIGITS, fields);
}

bool datetime_parse_unpadded(struct bytes text, struct datetime *fields)
{
    return parse_timestamp(text, UNPADDED, YEAR_DIGITS, fields) && has_month(fields);
}

bool datetime_parse_utc(struct bytes text, int64_t *wall_us)
{
    struct datetime fields;
    if (!parse_timestamp(text, PADDED, 4, &fields) || fields.is_bc || fields.year == 0 || !exists(&fields) ||
        fields.second > 59)
        return false;
    *wall_us = datetime_days(&fields) * DAY_US + datetime_time_us(&fields);
    return true;
}

/* The seconds are optional, and may be a leap second. Digits beyond microseconds are dropped. */
static bool take_written_time(struct scan *in, struct datetime *fields)
{
    if (!take_field(in, "", PADDED, &fields->hour) || !take_field(in, ":", PADDED, &fields->minute) ||
        (take(in, ":") && !take_field(in, "", PADDED, &fields->second)))
        return false;
    if (take(in, ".") || take(in, ",")) {
        fields->fraction_us = take_fraction_us(in);
        while (has_digit(in))
            in->at++;
    }
    return fields->second <= 60;
}

static bool is_rest(const struct scan *in, const char *word)
{
    return (size_t)(in->end - in->at) == strlen(word) && strncasecmp(in->at, word, strlen(word)) == 0;
}

/* It ends the text. */
static bool take_written_zone(struct scan *in, int64_t *east_us)
{
    while (take(in, " "))
        continue;
    *east_us = 0;
    if (is_rest(in, "Z") || is_rest(in, "UTC"))
        return true;
    int64_t sign = take_sign(in);
    int64_t hours, minutes = 0;
    if (sign == 0 || !take_field(in, "", PADDED, &hours) ||
        ((take(in, ":") || in->at != in->end) && !take_field(in, "", PADDED, &minutes)))
        return false;
    *east_us = sign * (hours * 60 + minutes) * 60 * SECOND_US;
    return hours <= 23 && minutes <= 59 && in->at == in->end;
}

bool datetime_parse_zoned(struct bytes text, int64_t *wall_us)
{
    struct scan in = scan_of(text);
    struct datetime fields = {0};
    int64_t east_us;
    if (!take_date(&in, PADDED, 4, &fields) || !(take(&in, "T") || take(&in, "t") || take(&in, " ")) ||
        !take_written_time(&in, &fields) || !take_written_zone(&in, &east_us) || !exists(&fields))
        return false;
    *wall_us = datetime_days(&fields) * DAY_US + datetime_time_us(&fields) - east_us;
    return true;
}

/* An interval can have more hours than fit. */
PIECE bool take_time_us(struct scan *in, int hour_digits, int64_t *time_us)
{
    struct datetime fields = {0};
    if (!take_time(in, UNPADDED, hour_digits, &fields) ||
        __builtin_mul_overflow(fields.hour, 3600 * SECOND_US, time_us))
        return false;
    fields.hour = 0;
    return !__builtin_add_overflow(*time_us, datetime_time_us(&fields), time_us);
}

bool datetime_parse_time(struct bytes text, int64_t *time_us)
{
    struct scan in = scan_of(text);
    return take_time_us(&in, 2, time_us) && in.at == in.end;
}

bool datetime_parse_zoned_time(struct bytes text, int64_t *time_us)
{
    struct scan in = scan_of(text);
    if (!take_time_us(&in, 2, time_us))
        return false;
    int64_t sign = take_sign(&in);
    struct datetime east = {0};
    if (sign == 0 || !take_field(&in, "", UNPADDED, &east.hour) ||
        (in.at != in.end && !take_field(&in, ":", UNPADDED, &east.minute)) ||
        (in.at != in.end && !take_field(&in, ":", UNPADDED, &east.second)))
        return false;
    *time_us -= sign * datetime_time_us(&east);
    return in.at == in.end;
}

bool datetime_parse_interval(struct bytes text, struct interval *interval)
{
    struct scan in = scan_of(text);
    *interval = (struct interval){0};
    do {
        take(&in, "+");
        int64_t sign = take(&in, "-") ? -1 : 1;
        struct scan start = in;
        int64_t number;
        if (!take_number(&in, 1, INTERVAL_DIGITS, &number))
            return false;
        int64_t *part = take(&in, " year")  ? &interval->years
                        : take(&in, " mon") ? &interval->months
                        : take(&in, " day") ? &interval->days
                                            : NULL;
        if (part == NULL) {
            if (!take_time_us(&start, INTERVAL_DIGITS, &interval->time_us))
                return false;
            interval->time_us *= sign;
            return start.at == start.end;
        }
        *part = sign * number;
        take(&in, "s");
    } while (take(&in, " "));
    return in.at == in.end;
}
