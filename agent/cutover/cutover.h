/* `cutover` and `rollback`, as the agent carries them out. docs/cutover.md has the whole story. */
#ifndef RUNNEL_CUTOVER_H
#define RUNNEL_CUTOVER_H

#include "agent/control/channel.h"
#include "agent/cutover/migration.h"
#include "agent/supervisor/agent.h"

#include <sys/types.h>

/* What the cutovers of one agent share. */
struct cutovers {
    struct agent *agent;
    struct config
        shelf; /* configured tasks that a cutover has set aside; guarded by the agent's `changing` */
    pthread_mutex_t
        moving; /* held through a cutover, a rollback or a promotion, and taken before `changing` */
    bool has_unsettled_move; /* guarded by that */
};

/* Also sets the agent's hooks, so it comes before agent_open(). */
void cutovers_open(struct cutovers *cutovers, struct agent *agent);
void cutovers_close(struct cutovers *cutovers);
/* Locks `moving`, unless the client goes first. */
MUST_USE bool cutovers_take_turn(struct cutovers *cutovers, const struct channel *client, struct error *err);

struct cutover_request {
    const char *name;
    enum way way; /* that it ends */
    bool keeps_rollback;
    bool dry_run;
    int64_t timeout_ms;
    struct channel *client;
    uid_t user;
    const struct task_config *source_login; /* for the active way, while no agent runs; it may lack a URL */
};

/* {"name", "outcome", "problems", "warnings"}, and for a move that has switched "from", "to", "time",
 * "sequences", "writes_stopped_seconds" and "replicates_as". A finding is an error with "side" and "sql".
 *
 *   refused       by the checks
 *   ready         they passed, in a dry run
 *   interrupted   a dry run has met a move that is not settled
 *   done, done_before
 *   undone        an interrupted move the other way
 *
 * A move that fails before its switch is undone. */
json_t *cutover_run_in(struct cutovers *cutovers, const struct cutover_request *request, struct error *err);
/* While no agent runs, it can only repeat a report or lift a fence. Otherwise it leaves `err` as it is. */
json_t *cutover_run_alone(const char *state, const struct cutover_request *request, struct error *err);

/* Finishes or undoes the moves that were interrupted. Runs on a thread of its own, until the stop of the
 * agent. Its argument is the struct cutovers. */
void cutover_tend(void *argument);

#endif
