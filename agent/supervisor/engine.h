/* A publisher or a subscriber, behind the calls that the two have in common. */
#ifndef RUNNEL_ENGINE_H
#define RUNNEL_ENGINE_H

#include "agent/config/config.h"
#include "agent/console/console.h"
#include "feed/directory.h"
#include "publisher/publisher.h"
#include "subscriber/subscription.h"

/* Has either a publisher with its service, or a subscription with its feed. Zeroed is closed. */
struct engine {
    struct publisher *publisher;
    struct console_scope journal; /* the publisher's */
    struct service *service;
    struct offer *offer; /* if it dials out */
    struct directory *directory;
    struct feed *feed;
    struct subscription *subscription;
};

/* `upstream` is the engine of a subscription's publication if that is in this agent, and must outlive it. */
MUST_USE bool engine_open(struct engine *engine, const struct task_config *config, const char *folder,
                          const struct engine *upstream, struct directory *directory, struct error *err);
void engine_close(struct engine *engine);

void engine_run(const struct engine *engine, const struct stop *stop, struct error *err);
/* Between runs: looks after what a publisher has on its source. Returns in how many milliseconds to call
 * again. */
int64_t engine_rest(const struct engine *engine, const struct stop *stop);
/* Fills in `standing`, and returns the rest of the status. */
json_t *engine_status(const struct engine *engine, bool is_brief, struct task_standing *standing);
/* Of a subscription: whether its carrier has no link to the publisher. */
bool engine_is_offline(const struct engine *engine);
bool engine_answer(const struct engine *engine, enum answer answer, const char *id, bool dry_run);

#endif
