/* One status for the subscribers of a member's partitions. */
#ifndef RUNNEL_MEMBER_STATUS_H
#define RUNNEL_MEMBER_STATUS_H

#include <jansson.h>
#include <stdint.h>

/* As subscriber_status(), for none so far, with "partitions": []. */
json_t *member_status_new(const char *state);
/* Takes over the subscriber's status. Add the lowest partition first. */
void member_status_add(json_t *sum, int partition, json_t *status);
/* A table's rows are in all partitions, those of other agents too, so it is only as complete as the whole. */
void member_status_finish(json_t *sum, int64_t complete_through_us);

#endif
