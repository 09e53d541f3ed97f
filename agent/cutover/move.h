/* One cutover or rollback under way. A rollback is a cutover the other way, so "source" and "target" are
 * always those of the way that it ends. It belongs to the thread that holds the `moving` of cutover.h. */
#ifndef RUNNEL_MOVE_H
#define RUNNEL_MOVE_H

#include "agent/control/channel.h"
#include "agent/cutover/ways.h"
#include "agent/supervisor/agent.h"
#include "subscriber/sinks/postgres/dump/contents.h"

#include <sys/types.h>

struct move {
    struct agent *agent;
    struct config *shelf;   /* see cutover.h */
    struct channel *client; /* or NULL */
    uid_t user;
    int64_t timeout_ms;
    struct migration migration;
    struct pair ways[2];

    struct pg *source; /* these three only from move_connect() and the checks on */
    struct pg *target;
    json_t *sequences; /* of sequences_pair() */
};

/* Loads the record, and sets `is_configured` if the agent has the subscription and its publication. Call
 * move_close() whatever it returns. */
MUST_USE bool move_open(struct move *move, const char *name, bool *is_configured, struct error *err);
void move_close(struct move *move);

/* The way that it ends, and the one that it starts if it keeps one. */
const struct pair *move_ending(const struct move *move);
const struct pair *move_starting(const struct move *move);
struct pg_address move_source_of(const struct pair *pair);

MUST_USE bool move_connect(struct move *move, struct error *err);
MUST_USE bool move_record(struct move *move, enum move_step step, struct error *err);
/* Takes over `entry`, and adds the command, the name and `event` to it. */
MUST_USE bool move_audit(const struct move *move, const char *event, json_t *entry, struct error *err);
/* To the log, and to the command's standard error. */
PRINTF_LIKE(2, 3) void move_say(const struct move *move, const char *format, ...);

/* Checks or copies what contents.h names, under `schema: full`. */
MUST_USE bool move_carry_contents(const struct move *move, enum contents_work work, int64_t deadline_ms,
                                  struct findings *findings, struct error *err);

/* Of the subscription of the way that it ends; TASK_STOPPED, with no counts, if that does not run. */
struct task_standing move_standing(const struct move *move);
/* Waits until the target has all that the source has committed so far. */
MUST_USE bool move_drain(const struct move *move, int64_t deadline_ms, struct error *err);

#endif
