/* What the state folder says about a task without its agent. Its record, task.json, is its status as last
 * saved: so it carries the task's history, and whether it is paused, across restarts. */
#ifndef RUNNEL_TASK_RECORD_H
#define RUNNEL_TASK_RECORD_H

#include "agent/config/config.h"
#include "core/base/standing.h"

/* Sets `record` to NULL if there is none. */
MUST_USE bool record_load(const char *folder, json_t **record, struct error *err);
MUST_USE bool record_save(const char *folder, json_t *status, struct error *err);
/* The one in which it was saved. */
enum task_state record_state(const json_t *record);

/* What the folder is bound to: the URL without its password and, for a subscription, its publication.
 * Both are NULL for a task that has never run. Release it with record_free_binding(). */
struct record_binding {
    char *url;
    char *from;
};

MUST_USE bool record_load_binding(const char *folder, enum task_kind kind, struct record_binding *binding,
                                  struct error *err);
void record_free_binding(struct record_binding *binding);

#define RECORD_GIVE_URLS "If its state folder is gone, give its URLs, as with --target."

/* Gives a subscription the `from`, and unless it has one the target, that its folder is bound to. */
MUST_USE bool record_complete_login(const char *state, struct task_config *login, struct error *err);

/* {"running", "publications": [], "subscriptions": []} */
json_t *record_new_status(bool running);
/* The status of the task with this name or, given NULL, of all, while no agent runs. */
json_t *record_status(const char *state, const char *name, struct error *err);
/* Pauses or resumes them while no agent runs. Only with the folder's lock. */
MUST_USE bool record_set_paused(const char *state, const char *name, bool paused, struct error *err);

/* A fleet that was paused as a whole passes that on to peers that are added later. `name` is a task's. */
MUST_USE bool record_set_fleet_paused(const char *state, const char *name, bool paused, struct error *err);
bool record_is_fleet_paused(const char *state, const char *name);

/* The error for a name that no task has or, given NULL, for there being no task at all. */
void record_refuse_name(const char *state, const char *name, struct error *err);

#endif
