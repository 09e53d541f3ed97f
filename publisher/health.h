/* Sees to it that the publisher does not harm its source. The watch calls this about once a second. */
#ifndef RUNNEL_HEALTH_H
#define RUNNEL_HEALTH_H

#include "publisher/shared.h"

#define HEALTH_PAUSED_REPLAY "the standby, whose replay is paused until pg_wal_replay_resume()"

/* Measures the WAL that the slot holds, and names the writers that a new slot is waiting for. `standby` may
 * be NULL. It fails if that was promoted, or is ready to take the slot over. */
MUST_USE bool health_check(struct publisher *publisher, struct pg *primary, struct pg *standby,
                           const char *slot, struct error *err);

/* Fails if this value of synchronous_standby_names would make the source's commits wait for the agent. A
 * retry can help, for a cluster manager sets '*' while it has no standby. */
MUST_USE bool health_check_standby_names(const char *names, struct error *err);

#endif
