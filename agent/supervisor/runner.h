/* A publisher or a subscriber, behind the calls that the two have in common. */
#ifndef RUNNEL_RUNNER_H
#define RUNNEL_RUNNER_H

#include "agent/config/config.h"
#include "agent/console/console.h"
#include "feed/directory.h"
#include "publisher/publisher.h"
#include "subscriber/subscription.h"

/* Has either a publisher with its service, or a subscription with its feed. Zeroed is closed. */
struct runner {
    struct publisher *publisher;
    struct console_scope journal; /* the publisher's */
    struct service *service;
    struct offer *offer; /* if it dials out */
    struct directory *directory;
    struct feed *feed;
    struct subscription *subscription;
};

/* `upstream` is the runner of a subscription's publication if that is in this agent, and must outlive it. */
MUST_USE bool runner_open(struct runner *runner, const struct task_config *config, const char *folder,
                          const struct runner *upstream, struct directory *directory, struct error *err);
void runner_close(struct runner *runner);

void runner_run(const struct runner *runner, const struct stop *stop, struct error *err);
/* Between runs: looks after what a publisher has on its source. Returns in how many milliseconds to call
 * again. */
int64_t runner_rest(const struct runner *runner, const struct stop *stop);
/* Fills in `standing`, and returns the rest of the status. */
json_t *runner_status(const struct runner *runner, bool is_brief, struct task_standing *standing);
/* Of a subscription: whether its carrier has no link to the publisher. */
bool runner_is_offline(const struct runner *runner);
bool runner_answer(const struct runner *runner, enum answer answer, const char *id, bool dry_run);
/* Its blocked tables try again. */
void runner_resume(const struct runner *runner);

#endif
