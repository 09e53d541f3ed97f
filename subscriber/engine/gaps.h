/* What the engine does about a gap in its feed, and whether it may mend a stale table unasked. */
#ifndef RUNNEL_ENGINE_GAPS_H
#define RUNNEL_ENGINE_GAPS_H

#include "subscriber/engine/engine.h"

/* For a subscription that has no marker yet. */
MUST_USE bool gaps_start(struct subscriber *engine, struct error *err);
/* The stream has come to the gap in `err`. It ends the jobs, and waits for gaps_tend(). */
MUST_USE bool gaps_meet(struct subscriber *engine, struct error *err);
/* Once every table has had what the journal holds before the gap: moves the marker past the gap, and in
 * the same commit makes every table stale. */
MUST_USE bool gaps_tend(struct subscriber *engine, struct error *err);
/* For tables that cannot catch up. They are back in the stream afterwards. */
MUST_USE bool gaps_bridge_for(struct subscriber *engine, json_t *tables, const char *reason,
                              struct error *err);

/* Under `on_gap: stop`, fails on a stale table that nobody has agreed to mend. */
MUST_USE bool gaps_check_consent(struct subscriber *engine, struct error *err);

#endif
