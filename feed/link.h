/* A subscriber's session with a remote publisher: what all its requests have in common. Any thread may call.
 */
#ifndef RUNNEL_LINK_H
#define RUNNEL_LINK_H

#include "feed/carrier.h"
#include "feed/feed.h"
#include "feed/wire.h"

#include <pthread.h>

struct link {
    struct carrier *carrier;
    int64_t stall_timeout_ms;
    _Atomic uint32_t part_size; /* the largest that has crossed quickly; for download.c */
    _Atomic bool is_capturing;  /* the publisher, when it was last heard */

    /* The rest is private to link.c. */
    pthread_mutex_t lock;
    char *subscription;
    struct wire_request common;
    uint64_t last_job;
    bool is_flowing; /* by the last reply */
    char waiting_for[512];
};

/* Takes over the carrier. */
void link_open(struct link *link, struct carrier *carrier, const char *subscription,
               int64_t stall_timeout_ms);
void link_close(struct link *link);

/* Returns its id, or zero if there are too many. The publisher keeps a job until it hears of its end. */
uint64_t link_begin_job(struct link *link, struct error *err);
void link_end_job(struct link *link, uint64_t job);
void link_acknowledge(struct link *link, const struct marker *applied);
/* Those two ride on the next request. This sends one for their sake. */
void link_tell(struct link *link);

/* Reads the fields of `request` from `job` on. `reply` borrows from `message`, and is no REPLY_ERROR. */
enum exchange_result link_ask(struct link *link, const struct wire_request *request, const struct stop *stop,
                              struct buffer *message, struct wire_reply *reply, struct error *err);
enum feed_flow link_waiting_for(struct link *link, char *text, size_t size);

#endif
