/* What a subscription does about a gap in its feed, and whether it may heal a doubt unasked. */
#ifndef RUNNEL_DOUBTS_H
#define RUNNEL_DOUBTS_H

#include "subscriber/shared.h"
#include "subscriber/sinks/postgres/lease.h"

/* Moves the marker to the feed's head, and in the same transaction puts every table in doubt. For a
 * subscription that has no marker yet, `reason` is not used. */
MUST_USE bool doubts_start_over(struct subscriber *subscriber, struct lease *lease,
                                struct target_state *state, const char *reason, struct error *err);
/* Under `on_gap: stop`, fails on a doubt that nobody has agreed to reconcile. */
MUST_USE bool doubts_check_policy(struct subscriber *subscriber, struct lease *lease,
                                  struct target_state *state, struct error *err);

#endif
