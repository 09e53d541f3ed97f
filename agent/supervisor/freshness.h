/* What follows for a subscription's status from its state and its completeness: the lag, and how each table
 * stands. It is the same for every target and carrier, and does no I/O. One thread at a time. */
#ifndef RUNNEL_FRESHNESS_H
#define RUNNEL_FRESHNESS_H

#include <jansson.h>
#include <stdint.h>

/* Two default heartbeats and a margin. Completeness that is older counts as standing still. */
#define FRESH_FOR_MS 5000

struct instant {
    int64_t wall_us;
    int64_t steady_ms;
};

struct freshness {
    int64_t complete_through_us; /* the last that was known, or zero */
    int64_t moved_ms;            /* when that last changed */
};

/* `record` is the status that an earlier process saved, or NULL. */
struct freshness freshness_start(const json_t *record, struct instant now);
/* The engine's "lag_seconds" is the delay of the changes that arrive, and says nothing of those that do not.
 * This raises it to the age of completeness, unless the subscription is streaming and that keeps moving.
 * "lag_allowance_seconds" excuses lag only while the subscription is at work, and is zero otherwise. */
void freshness_show_lag(struct freshness *freshness, json_t *status, struct instant now);
/* No table gets on while its subscription does not, so each then takes that state. The one that the error
 * names gets the error. */
void freshness_show_tables(json_t *status);

#endif
