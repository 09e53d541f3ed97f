/* The checks of a first start. A task that has never run is admitted only once they pass, so nothing is
 * created on either server before. One thread checks all such tasks in rounds, and admits none in mid-round.
 *
 * A subscription waits for its publication. A publication that has no slot yet waits for its subscriptions,
 * so that a wrong target leaves no slot behind to hold WAL. */
#ifndef RUNNEL_ADMISSION_H
#define RUNNEL_ADMISSION_H

#include "agent/supervisor/task.h"

/* Which problems of the first round refuse the whole start. The others make their task retry or block. */
enum refusal_scope {
    REFUSE_NOTHING,
    REFUSE_BLOCKING, /* unless a task has run before, which must go on */
    REFUSE_ANY,
};

/* Adds the reasons why a new subscription must not copy from this publication's source. */
typedef void source_check(const struct publication_config *config, const struct stop *stop,
                          struct findings *findings);

struct admission;

/* `tasks` has the publications first, and must stay as it is until admission_close(). On a refusal it logs
 * every problem and requests `agent_stop`. */
struct admission *admission_open(struct task *const *tasks, size_t count, enum refusal_scope refusal,
                                 source_check *check_source, struct stop *agent_stop);
/* Ends the checks. Returns false if the start was refused. */
bool admission_close(struct admission *admission);

#endif
