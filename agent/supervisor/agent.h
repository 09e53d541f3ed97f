/* The set of running tasks. Any thread may call.
 *
 * A thread that holds tasks must release them before it calls anything here again: closing a task waits
 * for its holders, with the list locked. */
#ifndef RUNNEL_AGENT_H
#define RUNNEL_AGENT_H

#include "agent/config/remains.h"
#include "agent/supervisor/admission.h"
#include "agent/supervisor/gateway.h"
#include "agent/web/web.h"

/* Publications come first. Zeroed is empty. */
struct tasks {
    struct task **items;
    size_t count;
};

/* What those who build on the supervisor add to its work. */
struct agent_hooks {
    source_check *check_source;
    /* Appends the name that `runnel drop` takes for this task. */
    void (*add_drop_name)(struct buffer *out, const char *state, const char *task);
};

struct agent {
    struct agent_hooks hooks;
    const char *state;
    const char *locator; /* the flags that lead a command to this agent, quoted for a shell */
    bool locator_has_urls;
    struct stop *stop;
    struct routes routes[PORT_COUNT];
    struct web *web;
    pthread_mutex_t changing; /* held through a reload or a drop; guards `config` */
    struct config config;     /* what should run */
    struct remains remains;   /* who is still let in after a reload has failed; guarded likewise */
    bool has_remains;

    /* The rest is private to agent.c, but for the gateway's directory. */
    pthread_mutex_t list_lock;
    struct tasks tasks;
    struct admission *admission;
    struct gateway gateway;
    bool refused;
    json_t *reload_error;
    json_t *certificates;
};

/* Set the fields above but the locks, then call this; and agent_close() whatever it returns. */
MUST_USE bool agent_open(struct agent *agent, enum refusal_scope refusal, struct error *err);
/* Says which slots stay behind. Returns false if the first start was refused. */
bool agent_close(struct agent *agent);

/* These need `changing`. */

/* Makes the ports, the peers and the running tasks those of `config`, and leaves alone the ones that are so
 * already. A task that cannot be opened is logged and left out. */
void agent_apply(struct agent *agent);
/* The same, and fails if a task or a port could not be opened. */
MUST_USE bool agent_try_apply(struct agent *agent, struct error *err);
/* Closes the tasks of this name, until the next agent_apply(). No other task may read them. */
void agent_suspend(struct agent *agent, const char *name);

/* Stops an agent that has no task left, and does not listen. */
void agent_stop_if_idle(struct agent *agent);

/* Why the last reload failed, or NULL after one that did not. The other returns that as JSON, or null.
 */
void agent_note_reload(struct agent *agent, const struct error *failure);
json_t *agent_reload_error(struct agent *agent);

/* As contacts_list() and certificates_list(). */
json_t *agent_peers(struct agent *agent);
json_t *agent_certificates(struct agent *agent);

/* See gateway_locate_page(). */
MUST_USE char *agent_locate_page(struct agent *agent, struct error *err);

enum reach {
    REACH_NAMED,
    REACH_READERS, /* and the subscriptions of a publication with that name */
};

/* Holds the tasks of this name, which may be a fleet's, or given NULL all. */
struct tasks agent_hold(struct agent *agent, const char *name, enum reach reach);
void tasks_release(struct tasks *tasks);
/* Holds that one task, or returns NULL. Long work holds no task whose `life` it does not heed. */
struct task *agent_hold_task(struct agent *agent, enum task_kind kind, const char *name);
struct task *tasks_find(const struct tasks *tasks, enum task_kind kind, const char *name);

#endif
