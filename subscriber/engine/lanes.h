/* The two readings of the feed: the stream, and the catch-up of tables that have a position of their own.
 *
 * Both are applied by the engine's thread, in turns, so a table rejoins with no race: its position is the
 * stream's marker, between two of the stream's batches. */
#ifndef RUNNEL_ENGINE_LANES_H
#define RUNNEL_ENGINE_LANES_H

#include "subscriber/engine/engine.h"

/* Applies the stream's next batch, or waits a moment for one. */
MUST_USE bool lanes_follow_stream(struct subscriber *engine, struct error *err);
/* One turn for the tables that are nearest to the stream, if any are behind it. */
MUST_USE bool lanes_catch_up(struct subscriber *engine, struct error *err);
bool lanes_may_catch_up(const struct subscriber *engine, const struct table_status *table);

/* What a lane has read ahead is for the tables that it had. So close both whenever those may have changed. */
void lanes_close(struct subscriber *engine);
void lanes_close_catch_up(struct subscriber *engine);
void lanes_forget_refusals(struct subscriber *engine);

#endif
