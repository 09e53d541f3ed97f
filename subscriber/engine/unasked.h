/* The snapshots of a one-way feed, which come unasked and lie between its transactions.
 *
 * Each lane takes a snapshot for its own tables when it comes to it. So the stream passes one for the tables
 * that are outside, and they meet it as they catch up. That is also how a copy goes on after a restart:
 *
 *   stream   ──a──S1──b──c──S2──d──e──┬──f──▶
 *   job           └─ copy   ┌─ repair │
 *   catch-up         b──c──S2    d──e─┘
 *
 * The stream waits at a snapshot only if that may move rows between a table that is outside and another, as
 * a rename does. No later one would bring what it had passed over. */
#ifndef RUNNEL_ENGINE_UNASKED_H
#define RUNNEL_ENGINE_UNASKED_H

#include "subscriber/engine/engine.h"

/* Before a lane's stream opens: tells its feed whether to go past a snapshot that is next. */
void unasked_aim(const struct subscriber *engine, const struct lane *lane);
/* The lane has come to one. It is closed afterwards. */
MUST_USE bool unasked_meet(struct subscriber *engine, const struct lane *lane, struct error *err);
/* A job is done with that table, which still stands at the job's snapshot. */
void unasked_note_done(const struct job_slot *slot, const char *label);
void unasked_note_rejoin(struct subscriber *engine, const char *label);

/* A table gets its rows in one lane with its partners. If one of those is behind, it waits at its snapshot as
 * one of `ahead`, and that one catches up as far as the meeting. That is NULL if none waits for the lane. */
void unasked_find_ahead(struct subscriber *engine);
const struct marker *unasked_find_meeting(const struct subscriber *engine);

/* Between transactions: lets the tables that wait for a job try again, once there is room for one. */
void unasked_tend(struct subscriber *engine);
/* Whether some table is yet to get the rows of a snapshot that the stream has passed. */
bool unasked_has_work(const struct subscriber *engine);
/* Every snapshot counts as new again, which costs a comparison at most. */
void unasked_forget(struct subscriber *engine);

#endif
