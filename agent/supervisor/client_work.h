/* Runs a comparison or a backfill for a client, and keeps the client informed. */
#ifndef RUNNEL_CLIENT_WORK_H
#define RUNNEL_CLIENT_WORK_H

#include "agent/control/channel.h"
#include "agent/supervisor/task.h"

/* These return the report of subscriber_verify() or subscriber_backfill(). They give up if the client goes,
 * or if the subscription or its publication is paused or blocked. The caller holds the task. */
json_t *client_work_verify(struct task *task, const struct verify_request *request, struct channel *client,
                           struct error *err);
json_t *client_work_backfill(struct task *task, const struct backfill_request *request,
                             struct channel *client, struct error *err);

#endif
