/* The guard: a person is asked before rows go in numbers that suggest a wrong or an emptied source. */
#ifndef RUNNEL_GUARD_H
#define RUNNEL_GUARD_H

#include <stdbool.h>
#include <stdint.h>

#define GUARD_ROWS 1000
#define GUARD_DIVISOR 10

/* `gone` of the `held` rows would be deleted. `explained` of those have left with a partition, or are the old
 * forms of updated rows without a key. */
static inline bool guard_asks(uint64_t gone, uint64_t explained, uint64_t held, uint64_t source_rows)
{
    uint64_t lost = gone > explained ? gone - explained : 0;
    return lost > 0 && (source_rows == 0 || (lost > GUARD_ROWS && lost > held / GUARD_DIVISOR));
}

#endif
