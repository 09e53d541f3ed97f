/* The publisher's end of every remote carrier: it answers the requests of wire.h. Any thread may call.
 *
 * Each life of a subscriber is a session, with a feed of its own. A session that reads blocks or takes a
 * snapshot ends the others of its subscription, which a restart has left behind. A query has a session of its
 * own, which ends with it and displaces no other. */
#ifndef RUNNEL_SERVICE_H
#define RUNNEL_SERVICE_H

#include "feed/call.h"

#define SERVICE_MAX_SESSIONS 16 /* of one peer; the one that was silent longest gives way */

struct feed_source {
    /* `reader` is PEER/SUBSCRIPTION. */
    struct feed *(*open)(void *context, const char *peer, const char *reader);
    bool (*is_capturing)(void *context);
    uint64_t (*backlog)(void *context, const char *peer);
    void *context;
};

struct service;

/* `max_rate` is in bytes a second, or zero. */
struct service *service_new(struct feed_source source, struct answerer answerer, uint64_t max_rate);
/* No answer may be under way. */
void service_free(struct service *service);

/* Adds a reply to `out`. Returns false if the request is malformed, which the reply says too. The carrier has
 * established who `peer` is. */
bool service_answer(struct service *service, const char *peer, struct bytes request, const struct stop *stop,
                    struct buffer *out);
/* Ends the peer's sessions, with their jobs and snapshots. */
void service_dismiss(struct service *service, const char *peer);
bool service_is_capturing(const struct service *service);

/* The bytes of the journal that the peer has yet to apply. */
uint64_t service_backlog(const struct service *service, const char *peer);

#endif
