/* Random numbers from the kernel, for ids and jitter. */
#ifndef RUNNEL_RANDOM_H
#define RUNNEL_RANDOM_H

#include <stdint.h>

/* Never zero, and fits a signed 64-bit column. */
uint64_t random_id(void);

#endif
