/* Finds the tasks that a query is about, and runs it. */
#ifndef RUNNEL_SUPERVISOR_INQUIRY_H
#define RUNNEL_SUPERVISOR_INQUIRY_H

#include "agent/console/console.h"
#include "agent/control/channel.h"
#include "agent/supervisor/agent.h"

/* `fields` is {"sql", "on", "explain", "follow", "reads_all", "max_cost", "timeout_ms"}. For a trace it is
 * {"on", "table", "key"}, and the one part is the story, with the fates under "subscriptions". The parts go
 * to the client, and it ends when that leaves or its task closes. */
MUST_USE bool inquiry_run_in(struct agent *agent, const json_t *fields, struct channel *client,
                             struct error *err);
/* While no agent runs. Given an empty configuration, it goes by the URLs in the state folder. */
MUST_USE bool inquiry_run_alone(const char *state, struct config *config, const json_t *fields,
                                struct console_listener listener, struct error *err);

#endif
