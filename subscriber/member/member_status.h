/* One status for the subscribers of a member's partitions. */
#ifndef RUNNEL_MEMBER_STATUS_H
#define RUNNEL_MEMBER_STATUS_H

#include "core/base/standing.h"

#include <jansson.h>

/* As subscriber_status(), for none so far, with "partitions": []. */
json_t *member_status_new(void);
/* Takes over the subscriber's status. Add the lowest partition first. */
void member_status_add(json_t *sum, int partition, json_t *status);
/* The sum takes the first state that is not streaming, and the longest lag. */
void member_standing_add(struct task_standing *sum, const struct task_standing *part);
/* A table's rows are in all partitions, those of other agents too, so it is only as complete as the whole. */
void member_status_finish(json_t *sum, int64_t complete_through_us);

#endif
