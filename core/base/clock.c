#include "core/base/clock.h"

#include "core/base/datetime.h"

#include <time.h>

static int64_t read_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t clock_steady_ms(void)
{
    return read_us(CLOCK_MONOTONIC) / 1000;
}

int64_t clock_wall_us(void)
{
    return read_us(CLOCK_REALTIME);
}

int64_t clock_cpu_us(void)
{
    return read_us(CLOCK_PROCESS_CPUTIME_ID);
}

struct short_text clock_format(int64_t wall_us)
{
    int64_t fraction = (wall_us % 1000000 + 1000000) % 1000000;
    time_t seconds = (time_t)((wall_us - fraction) / 1000000);
    struct tm utc = {0};
    gmtime_r(&seconds, &utc);
    struct short_text out;
    text_format(out.text, sizeof out.text, "%04d-%02d-%02dT%02d:%02d:%02d.%06dZ", utc.tm_year + 1900,
                utc.tm_mon + 1, utc.tm_mday, utc.tm_hour, utc.tm_min, utc.tm_sec, (int)fraction);
    return out;
}

json_t *clock_to_json(int64_t wall_us)
{
    return wall_us != 0 ? json_string(clock_format(wall_us).text) : json_null();
}

int64_t clock_from_json(const json_t *time)
{
    int64_t wall_us;
    return json_is_string(time) && datetime_parse_zoned(bytes_of(json_string_value(time)), &wall_us) ? wall_us
                                                                                                     : 0;
}
