/* One schedule: a time of changes, faults and requests, and then a calm in which all must come right. */
#ifndef RUNNEL_SIMULATION_SCHEDULE_H
#define RUNNEL_SIMULATION_SCHEDULE_H

#include <stdbool.h>
#include <stdint.h>

/* It returns only if every check has held. */
void schedule_run(uint64_t seed, bool is_traced);

#endif
