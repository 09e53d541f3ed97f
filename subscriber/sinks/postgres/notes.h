/* What a batch means for the target state, besides its rows. */
#ifndef RUNNEL_NOTES_H
#define RUNNEL_NOTES_H

#include "subscriber/sinks/postgres/target_state.h"
#include "subscriber/stream/batch.h"

/* Before the changes, so that one which fails because of what a notice is about does not block. */
void notes_take_notices(struct target_state *state, const struct batch *batch);
/* Once its shapes have their routes. */
void notes_take_event_times(const struct batch *batch);
/* As a routine, marks stale the keys of a change's rows, or else their series, or else its table. */
void notes_mark_row_stale(const struct change *change, const char *reason, unsigned traits);
/* After the changes. An update or a delete of one of several rows that have become one may leave another. */
void notes_take_repeats(const struct batch *batch);
/* After the changes. Routes must be forgotten afterwards. */
MUST_USE bool notes_let_go(struct pg *pg, struct target_state *state, const struct batch *batch,
                           struct error *err);

#endif
