#include "core/change/event_time.h"

#include "core/base/clock.h"
#include "core/base/datetime.h"
#include "core/base/text.h"

#include <stdlib.h>

#define FIRST_SECOND (-62135596800LL)
#define LAST_SECOND 253402300799LL
#define US_PER_SECOND 1000000LL

static const long long per_second[] = {
    [EPOCH_S] = 1, [EPOCH_MS] = 1000, [EPOCH_US] = US_PER_SECOND, [EPOCH_NS] = 1000000000};

enum epoch_unit event_time_unit(const json_t *object)
{
    json_int_t number = json_integer_value(json_object_get(object, "time_unit"));
    return number > EPOCH_NONE && number <= EPOCH_NS ? (enum epoch_unit)number : EPOCH_NONE;
}

bool event_time_parse(enum epoch_unit unit, struct bytes text, int64_t *wall_us)
{
    if (unit == EPOCH_NONE)
        return datetime_parse_utc(text, wall_us);
    char number[48], *end;
    text_format(number, sizeof number, "%.*s", (int)LESSER(text.size, sizeof number), text.data);
    long double us = strtold(number, &end) * US_PER_SECOND / (long double)per_second[unit];
    if (text.size == 0 || end != number + text.size ||
        !(us >= FIRST_SECOND * US_PER_SECOND && us <= LAST_SECOND * US_PER_SECOND))
        return false;
    *wall_us = (int64_t)us;
    return true;
}

const char *event_time_constant(struct arena *arena, enum epoch_unit unit, int64_t wall_us)
{
    const char *timestamp = arena_format(arena, "timestamptz '%s'", clock_format(wall_us).text);
    return event_time_from(arena, unit, timestamp);
}

/* An integer, so that an index on the column serves. */
const char *event_time_from(struct arena *arena, enum epoch_unit unit, const char *timestamp)
{
    if (unit == EPOCH_NONE)
        return timestamp;
    return arena_format(
        arena,
        "least(greatest(pg_catalog.ceil(extract(epoch FROM (%s AT TIME ZONE 'UTC')) * %lld::numeric), -9e18), 9e18)::int8",
        timestamp, per_second[unit]);
}

const char *event_time_as_timestamp(struct arena *arena, enum epoch_unit unit, const char *value)
{
    if (unit == EPOCH_NONE)
        return arena_format(arena, "%s::timestamptz", value);
    const char *us = arena_format(arena, "floor(%s::text::numeric * %lld / %lld.000)", value, US_PER_SECOND,
                                  per_second[unit]);
    return arena_format(
        arena,
        "CASE WHEN %s BETWEEN %lld AND %lld THEN timestamptz 'epoch' + %s::float8 * interval '1 us' END", us,
        FIRST_SECOND * US_PER_SECOND, LAST_SECOND * US_PER_SECOND, us);
}
