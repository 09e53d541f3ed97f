/* A publication or a subscription under supervision. Its thread takes turns: one run of the runner, then a
 * back-off if that failed. It takes none while the task is paused, blocked or not yet admitted.
 *
 * Any thread may call, from task_hold() to task_release(). */
#ifndef RUNNEL_TASK_H
#define RUNNEL_TASK_H

#include "agent/supervisor/freshness.h"
#include "agent/supervisor/runner.h"
#include "core/base/backoff.h"

#include <pthread.h>

/* How a task stands, whatever its runner says. */
struct task_condition {
    bool admitted; /* it has run before, or passed the checks of a first start */
    bool paused;
    bool blocked;
    bool retrying;
    bool has_worked;    /* a run of this process got past "starting" */
    struct error error; /* while blocked or retrying */
};

struct task {
    /* These do not change. */
    struct task_config config;
    char label[160]; /* "publication main" */
    char *folder;
    struct task *upstream; /* a subscription's publication, if that is in this agent */
    struct runner runner;
    struct stop *life; /* requested when it is about to close: holders must let go then */
    bool has_moved;    /* its URL is not the one that its folder is bound to */

    /* The rest is private to task.c. */
    pthread_mutex_t lock;
    pthread_mutex_t saving;
    pthread_cond_t changed;
    pthread_t thread;
    bool started;
    size_t holds;
    struct task_condition condition;
    struct stop *turn; /* NULL between turns */
    struct stop *rest; /* while it is paused or blocked; requested when that may have ended */
    uint64_t run;      /* odd while the runner runs */
    int64_t working_since_ms;
    int64_t reconnects; /* failures after which it tried again by itself */
    struct backoff backoff;
    struct freshness freshness;
    json_t *history;
    enum task_state saved_state; /* TASK_STOPPED before the first save */
    int64_t saved_ms;
};

/* Copies the configuration. Nothing runs before task_start(), which does nothing the second time. */
struct task *task_open(const struct task_config *config, const char *state, struct task *upstream,
                       struct directory *directory, const struct stop *parent, struct error *err);
void task_start(struct task *task);
/* Stops it, waits for its thread and its holders, and saves its record. Subscriptions go first. */
void task_close(struct task *task);

void task_hold(struct task *task);
/* Accepts NULL. */
void task_release(struct task *task);

struct task_condition task_condition(struct task *task);
/* With the condition and the age of completeness taken into account. */
struct task_standing task_standing(struct task *task);
/* For display: the runner's status with the name, the standing and the history. */
json_t *task_status(struct task *task);
/* A brief one, without the list of tables, from the one thread that calls this regularly. It also keeps the
 * record current. */
json_t *task_tend(struct task *task);

/* Returns once the runner has stopped. If the record cannot be saved, the task is paused all the same. */
MUST_USE bool task_pause(struct task *task, struct error *err);
/* Ends a pause and a block. */
MUST_USE bool task_resume(struct task *task, struct error *err);
/* Ends a block only. */
void task_rerun(struct task *task);
/* The same, and ends its run or its back-off, so that the next run begins at once. */
void task_restart(struct task *task);

/* The verdicts of the checks of a first start. task_fail() makes it retrying or blocked, and logs that;
 * task_clear() says that it passed but must wait for another. */
void task_admit(struct task *task);
void task_clear(struct task *task);
void task_fail(struct task *task, const struct error *err);

/* Fails if it is paused or blocked, and says how to go on. */
MUST_USE bool task_check_active(struct task *task, struct error *err);
/* The errors that block single tables, by their ids. */
json_t *task_table_errors(struct task *task);
/* Fails if a table is blocked, and says which and how to go on. */
MUST_USE bool task_check_tables(struct task *task, struct error *err);

#endif
