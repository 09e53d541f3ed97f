/* `promote`: the source is gone for good. It waits until the target has all that the journal has, and then
 * has it readied for writes (subscriber/sinks/postgres/promotion.h). */
#ifndef RUNNEL_PROMOTE_H
#define RUNNEL_PROMOTE_H

#include "agent/control/channel.h"
#include "agent/supervisor/task.h"

#include <sys/types.h>

struct promote_request {
    const char *state;
    const struct task_config *subscription;
    struct task *task; /* held; NULL while no agent runs, and then the caller has the folder's lock */
    bool dry_run;
    bool allows_gaps;
    int64_t timeout_ms;
    struct channel *client;
    uid_t user;
};

/* {"name", "outcome", "problems", "warnings"} as for a cutover, with the fields of promotion_run(). The
 * outcome is "refused", "ready", "done" or "done_before". */
json_t *promote_run(const struct promote_request *request, struct error *err);

#endif
