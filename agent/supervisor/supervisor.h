/* The life of an agent process: the lock, the tasks, the control socket and the signals. */
#ifndef RUNNEL_SUPERVISOR_H
#define RUNNEL_SUPERVISOR_H

#include "agent/config/config.h"

struct supervision {
    const char *state;
    const char *file; /* what SIGHUP reloads; NULL for `sync` */
    bool once;
};

/* Runs the tasks of `config`, which it takes over, until a signal or, with `once`, until they have caught
 * up. It logs its own failures. Call it on the main thread, before any other thread has started. */
MUST_USE bool supervisor_run(const struct supervision *supervision, struct config *config);

#endif
