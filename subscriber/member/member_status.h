/* One status for the subscribers of a member's partitions. */
#ifndef RUNNEL_MEMBER_STATUS_H
#define RUNNEL_MEMBER_STATUS_H

#include "core/base/standing.h"

#include <jansson.h>

/* As subscriber_status(), for none so far, with "partitions": []. */
json_t *member_status_new(void);
/* Takes over the subscriber's status. Add the lowest partition first. */
void member_status_add(json_t *sum, int partition, const char *name, json_t *status);
/* The sum takes the first state that is not streaming, the longest lag, and the earliest `others_through_us`.
 */
void member_standing_add(struct task_standing *sum, const struct task_standing *part);
/* Where a table's rows are spread over partitions, those of other agents too, it is only as complete as the
 * whole. */
void member_status_finish(json_t *sum, struct task_standing *standing, bool is_spread);

#endif
