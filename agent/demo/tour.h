/* The steps of the demo, from starting the servers to removing them. */
#ifndef RUNNEL_DEMO_TOUR_H
#define RUNNEL_DEMO_TOUR_H

#include "agent/demo/postgres.h"

/* Writes for about `duration_ms`, and sets `equal` to whether both sides ended alike. However it ends, it
 * leaves no process and no file behind. */
MUST_USE bool tour_run(const struct postgres *postgres, int64_t duration_ms, const struct stop *stop,
                       bool *equal, struct error *err);

#endif
