/* Runs a comparison for a client, and keeps the client informed. */
#ifndef RUNNEL_VERIFICATION_H
#define RUNNEL_VERIFICATION_H

#include "agent/control/channel.h"
#include "agent/supervisor/task.h"

/* Returns the report of subscriber_verify(). It gives up if the client goes, or if the subscription or its
 * publication is paused or blocked. The caller holds the task. */
json_t *verification_run(struct task *task, const struct verify_request *request, struct channel *client,
                         struct error *err);

#endif
