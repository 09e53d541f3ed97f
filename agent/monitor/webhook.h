/* Posts alerts in order, on a thread of its own, each until it is taken. Only a drain waits for the receiver.
 * The URL is a secret, and appears in no log or error. Any thread may call. */
#ifndef RUNNEL_WEBHOOK_H
#define RUNNEL_WEBHOOK_H

#include "core/base/error.h"

#include <stdint.h>

/* Beyond this many, the oldest gives way. An alert has well under a kilobyte. */
#define WEBHOOK_MAX_QUEUED 1000

struct webhook_counts {
    uint64_t queued;
    uint64_t sent;
    uint64_t dropped;
};

struct webhook *webhook_new(void);
/* Gives up what is not yet sent. */
void webhook_free(struct webhook *webhook);
/* Waits for the queue to empty, but not beyond a failed attempt or `timeout_ms`. */
void webhook_drain(struct webhook *webhook, int64_t timeout_ms);

/* What is queued goes to the new URL. NULL drops it. */
void webhook_set_url(struct webhook *webhook, const char *url);
void webhook_post(struct webhook *webhook, const json_t *alert);
struct webhook_counts webhook_counts(struct webhook *webhook);
/* A copy of the queue, as an array. */
json_t *webhook_unsent(struct webhook *webhook);

#endif
