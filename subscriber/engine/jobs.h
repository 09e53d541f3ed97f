/* The lives of jobs, whatever their kind:
 *
 *   OPENING ──▶ ARRIVING ──▶ WORKING ◀──▶ RESTING
 *
 * A snapshot is exact at one LSN, which the stream must not pass before it knows of it. So the stream halts
 * while one opens, but only for a moment. If it has then passed the snapshot, the next halt is longer. One
 * job at a time is in those first two stages. */
#ifndef RUNNEL_ENGINE_JOBS_H
#define RUNNEL_ENGINE_JOBS_H

#include "subscriber/engine/engine.h"

/* Whether there is room for one of that kind. */
bool jobs_have_room(const struct subscriber *engine, enum job_kind kind);
/* Begins to open its snapshot. It takes over `asked`, which is NULL for all tables. */
struct job_slot *jobs_open(struct subscriber *engine, enum job_kind kind, json_t *asked);
size_t jobs_count(const struct subscriber *engine, enum job_kind kind);
/* The one that is opening or arriving, or NULL. */
struct job_slot *jobs_seeking(const struct subscriber *engine);
/* Whether something is about to happen that rings no bell, or that a lean stream would not hear. */
bool jobs_are_pressing(const struct subscriber *engine);

/* Between transactions: takes each a stage further that can be, and gives tables back. */
MUST_USE bool jobs_tend(struct subscriber *engine, struct error *err);
/* All before its snapshot is applied, and the transaction after that is of `epoch`. */
MUST_USE bool jobs_arrive(struct job_slot *slot, uint64_t epoch, struct error *err);
/* A sync for the snapshot that a one-way feed has come to: in the stream, or else in the catch-up of these
 * tables. There is always a slot, but it may start only if there was room before. */
struct job_slot *jobs_arrive_unasked(struct subscriber *engine, json_t *catching_up);

/* For the kinds. */

/* Checks its snapshot before anything is applied up to that, for that may be what runs in a loop. */
MUST_USE bool jobs_inspect(struct job_slot *slot, struct error *err);
/* A new set. */
json_t *jobs_with_partners(const struct subscriber *engine, json_t *tables);
/* Removes from `tables` those that are among `others`, or are their partners. */
void jobs_leave_out(const struct subscriber *engine, json_t *tables, json_t *others);
/* Leaves in `job.tables` only those whose partners can leave the stream too. */
void jobs_keep_detachable(struct job_slot *slot);
/* Leaves its tables and their partners at its snapshot, and returns them. Commit before a lane goes on. */
json_t *jobs_set_positions(struct job_slot *slot);
/* Starts the work, for which one that writes takes its tables from the stream. If the job fails to open, it
 * ends like one whose work has failed. */
MUST_USE bool jobs_start(struct job_slot *slot, struct error *err);
/* Takes what it has done, gives its tables back, and frees the slot. `cause` is NULL if it has finished. */
MUST_USE bool jobs_end(struct job_slot *slot, const struct error *cause, struct error *err);
/* The same when nothing is wrong, and its tables will come up again. */
MUST_USE bool jobs_withdraw(struct job_slot *slot, struct error *err);
/* Gives back the tables that it has finished, and goes on later with its snapshot and the others. */
MUST_USE bool jobs_rest(struct job_slot *slot, int64_t pause_ms, struct error *err);

/* Ends them all. */
MUST_USE bool jobs_cancel(struct subscriber *engine, struct error *err);
/* At the end of a run, with no call of the sink that could fail. */
void jobs_interrupt(struct subscriber *engine, bool keeps_syncs);
/* At the start of one: a sync that was kept goes on with the tables that are still at its snapshot. */
void jobs_recover(struct subscriber *engine);

#endif
