/* Time. Wall times are microseconds since 1970, UTC; zero means "none". */
#ifndef RUNNEL_CLOCK_H
#define RUNNEL_CLOCK_H

#include "core/base/text.h"

#include <stdint.h>

/* For deadlines: it never steps back. */
int64_t clock_steady_ms(void);
int64_t clock_wall_us(void);
/* The user and system time of all threads of the process. */
int64_t clock_cpu_us(void);

/* "2026-01-01T00:00:00.000000Z" */
struct short_text clock_format(int64_t wall_us);
/* The same as a JSON string, or null for none. */
json_t *clock_to_json(int64_t wall_us);
/* The reverse. Anything but a string with a time and its zone is none. */
int64_t clock_from_json(const json_t *time);

#endif
