/* The engine's runtime, with a clock of its own and no threads. What would go on beside the engine's thread
 * takes turns with it: the source, and the engine's background work. */
#ifndef RUNNEL_SIMULATION_TURNS_H
#define RUNNEL_SIMULATION_TURNS_H

#include "subscriber/engine/runtime.h"

/* For a new schedule. */
struct runtime *turns_open(void);
int64_t turns_now_ms(void);

/* The engine's thread is in a call, so a little time passes and the others may act. */
void turns_give(void);
/* The same for a wait, which may end early or late. */
void turns_wait(int64_t timeout_ms);

#endif
