/* The one parser of dates and times. Each function takes the whole text or returns false, and any thread may
 * call. PostgreSQL's values are in the styles that connections pin: ISO in UTC, and "postgres" for intervals.
 * "infinity" is left to the caller. */
#ifndef RUNNEL_DATETIME_H
#define RUNNEL_DATETIME_H

#include "core/base/attributes.h"
#include "core/base/bytes.h"

/* The fields as they are written. A date alone is at midnight. */
struct datetime {
    int64_t year; /* of its era */
    int64_t month, day;
    int64_t hour, minute, second, fraction_us;
    bool is_bc;
};

/* A date or a timestamp, as in "0044-03-15 12:00:00.5+00 BC". The fields' ranges are not checked. */
MUST_USE bool datetime_parse(struct bytes text, struct datetime *fields);
/* The same, but a field may lack its leading zeros, and the month is checked. */
MUST_USE bool datetime_parse_unpadded(struct bytes text, struct datetime *fields);
/* What datetime_parse() takes, if it is a moment that exists, in the years 1 to 9999. */
MUST_USE bool datetime_parse_utc(struct bytes text, int64_t *wall_us);
/* A moment as people write it, which must name its zone: "2026-01-31T12:00Z", "2026-01-31 13:00:00.5 +01". */
MUST_USE bool datetime_parse_zoned(struct bytes text, int64_t *wall_us);

/* "12:00:00.5" */
MUST_USE bool datetime_parse_time(struct bytes text, int64_t *time_us);
/* "12:00:00.5+05:30". The result counts from midnight in UTC, and may lie outside that day. */
MUST_USE bool datetime_parse_zoned_time(struct bytes text, int64_t *time_us);

struct interval {
    int64_t years, months, days;
    int64_t time_us;
};

/* "1 year 2 mons -3 days +04:05:06.7" */
MUST_USE bool datetime_parse_interval(struct bytes text, struct interval *interval);

/* The year on a scale without eras, where 1 BC is 0. */
static inline int64_t datetime_year(const struct datetime *fields)
{
    return fields->is_bc ? 1 - fields->year : fields->year;
}

/* Since 1970; the month must be one of the twelve. Years are counted from March, which puts the leap day
 * last, and from 4800 BC, which keeps all of PostgreSQL's positive. */
static inline int64_t datetime_days(const struct datetime *fields)
{
    static const int since_march[] = {306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275};
    int32_t years = (int32_t)datetime_year(fields) + 4800 - (fields->month < 3);
    return 365LL * years + years / 4 - years / 100 + years / 400 + since_march[fields->month - 1] +
           fields->day - 2472633;
}

/* Since midnight. */
static inline int64_t datetime_time_us(const struct datetime *fields)
{
    return ((fields->hour * 60 + fields->minute) * 60 + fields->second) * 1000000 + fields->fraction_us;
}

#endif
