/* SIGHUP: the agent takes up its file anew. Only the supervisor's thread calls this. */
#ifndef RUNNEL_RELOAD_H
#define RUNNEL_RELOAD_H

#include "agent/monitor/observer.h"
#include "agent/supervisor/agent.h"

/* A file with a mistake adds nothing, and still takes away what it lacks: see agent/config/remains.h. The
 * outcome goes to the log, the status and the observer. `shelf` is that of the cutovers. */
void reload_file(struct agent *agent, struct config *shelf, struct observer *observer, const char *file);

#endif
