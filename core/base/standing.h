/* How a publication or a subscription stands. Code decides by this; the status JSON is for display. */
#ifndef RUNNEL_STANDING_H
#define RUNNEL_STANDING_H

#include <stdbool.h>
#include <stdint.h>

enum task_state {
    /* A task knows these itself. Any but the first means that this run has reached its database or topic. */
    TASK_STARTING,
    TASK_COPYING,
    TASK_RECONCILING,
    TASK_STREAMING,
    TASK_WAITING,
    /* The supervisor puts these in their place. */
    TASK_OFFLINE,
    TASK_PAUSED,
    TASK_RETRYING,
    TASK_BLOCKED,
    TASK_STOPPED, /* no agent runs */
};

struct task_standing {
    enum task_state state;
    /* The rest is of subscriptions only. */
    bool is_held_up;             /* by what the status names in "waiting_for" */
    bool is_catching_up;         /* a table is on its way back to the stream */
    int64_t complete_through_us; /* or zero */
    int64_t lag_us;       /* the age of the oldest change in hand, or else the delay of the last; or -1 */
    int64_t allowance_ms; /* how far the pace of proofs lets completeness trail */
    int64_t changes;
    int64_t skipped;
    int64_t blocked_tables;    /* under `on_error: hold_table` */
    int64_t others_through_us; /* while there are any: the completeness of the tables that can go on */
};

/* As the status and the task's record spell it. */
const char *task_state_name(enum task_state state);
/* The reverse. A name that is unknown is TASK_STOPPED. */
enum task_state task_state_named(const char *name);

#endif
