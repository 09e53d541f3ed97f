/* A table's event time: a timestamp, a date, or a number that counts since 1970. */
#ifndef RUNNEL_EVENT_TIME_H
#define RUNNEL_EVENT_TIME_H

#include "core/base/arena.h"

#include <jansson.h>

/* The numbers are stored and sent. */
enum epoch_unit {
    EPOCH_NONE,
    EPOCH_S,
    EPOCH_MS,
    EPOCH_US,
    EPOCH_NS,
};

/* Of an object's "time_unit". */
enum epoch_unit event_time_unit(const json_t *object);

/* False unless it is a moment in the years 1 to 9999. */
MUST_USE bool event_time_parse(enum epoch_unit unit, struct bytes text, int64_t *wall_us);

/* SQL to compare such a column with, by `>=` or `<`: for a moment, and for the SQL of a timestamptz. */
const char *event_time_constant(struct arena *arena, enum epoch_unit unit, int64_t wall_us);
const char *event_time_from(struct arena *arena, enum epoch_unit unit, const char *timestamp);
/* SQL for such a value as a timestamptz. It is NULL for a number outside those years. */
const char *event_time_as_timestamp(struct arena *arena, enum epoch_unit unit, const char *value);

#endif
