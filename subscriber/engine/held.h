/* Under `on_error: hold_table`, the tables that wait for a person while the others go on.
 *
 * Only a table's position is stored. So a new run tries it again, and holds it again if nothing was mended.
 */
#ifndef RUNNEL_ENGINE_HELD_H
#define RUNNEL_ENGINE_HELD_H

#include "subscriber/engine/engine.h"

/* Whether such an error may block that table rather than the subscription. */
bool held_is_possible(const struct subscriber *engine, const char *label, const struct error *cause);
/* Between transactions. No job takes the table or its partners from now on. With `waits`, or on a one-way
 * feed, their changes wait in the journal too. */
MUST_USE bool held_add(struct subscriber *engine, const char *label, const struct error *cause, bool waits,
                       struct error *err);
bool held_waits(const struct subscriber *engine, const char *label);
/* A table that is no longer published waits for nobody. */
void held_take_batch(struct subscriber *engine, const struct batch *batch);
/* The completeness of the tables that are neither held nor wait for one that is; zero if none is held. A wait
 * can get no further than this. */
int64_t held_others_through_us(const struct subscriber *engine);
/* Lets those try again that a person has released. */
void held_tend(struct subscriber *engine);
/* Between transactions: blocks the subscription with a held table's error, once the stream of a one-way feed
 * has halted and only a person can end that. */
MUST_USE bool held_check_stream(struct subscriber *engine, struct error *err);

#endif
