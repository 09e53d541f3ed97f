/* Under `on_error: hold_table`, the tables that wait for a person while the others go on.
 *
 * Only a table's position is stored. So a new run tries it again, and holds it again if nothing was mended.
 */
#ifndef RUNNEL_ENGINE_HELD_H
#define RUNNEL_ENGINE_HELD_H

#include "subscriber/engine/engine.h"

/* Whether such an error may block a table rather than the subscription. */
bool held_is_possible(const struct subscriber *engine, const struct error *cause);
/* Between transactions. No job takes the table or its partners from now on. With `waits`, their changes wait
 * in the journal too. */
MUST_USE bool held_add(struct subscriber *engine, const char *label, const struct error *cause, bool waits,
                       struct error *err);
bool held_waits(const struct subscriber *engine, const char *label);
/* A table that is no longer published waits for nobody. */
void held_take_batch(struct subscriber *engine, const struct batch *batch);
/* Lets all try again if a person has asked for that. */
void held_tend(struct subscriber *engine);

#endif
