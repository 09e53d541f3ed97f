/* The life of an agent process: the lock, the tasks, the control socket and the signals. */
#ifndef RUNNEL_PROCESS_H
#define RUNNEL_PROCESS_H

#include "agent/config/config.h"

struct launch {
    const char *state;
    const char *file; /* what SIGHUP reloads; NULL for `sync` */
    bool once;
};

/* Runs the tasks of `config`, which it takes over, until a signal or, with `once`, until they have caught
 * up. It logs its own failures. Call it on the main thread, before any other thread has started. */
MUST_USE bool process_run(const struct launch *launch, struct config *config);

#endif
