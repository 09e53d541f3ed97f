/* What follows for a subscription's status from its state and its completeness: the lag, and how each table
 * stands. It is the same for every target and carrier, and does no I/O. One thread at a time. */
#ifndef RUNNEL_FRESHNESS_H
#define RUNNEL_FRESHNESS_H

#include "core/base/standing.h"

#include <jansson.h>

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

/* `complete_through_us` is what an earlier process saved, or zero. */
struct freshness freshness_start(int64_t complete_through_us, struct instant now);
/* The runner's lag is the delay of the changes that arrive, and says nothing of those that do not. This
 * raises it to the age of completeness, unless the subscription is streaming and that keeps moving. The
 * allowance excuses lag only while the subscription is at work, and becomes zero otherwise. */
void freshness_judge(struct freshness *freshness, struct task_standing *standing, struct instant now);
/* No table gets on while its subscription does not, so each then takes that state. The one that the error
 * names gets the error. */
void freshness_show_tables(json_t *status, enum task_state state);

#endif
