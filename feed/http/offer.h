/* The publisher's end of dial-out. Each POST brings one reply, and takes away the next request. One is always
 * waiting at the subscriber, and there are more while requests overlap. Any thread may call. */
#ifndef RUNNEL_OFFER_H
#define RUNNEL_OFFER_H

#include "feed/http/client.h"
#include "feed/service.h"

/* What the publisher calls the agent that it dials. */
#define OFFER_PEER "offer_to"

/* The texts must outlive the offer. */
struct offer_options {
    const char *url;
    const char *publication;
    struct credentials credentials;
    int64_t stall_timeout_ms;
};

struct offer;

/* It dials until it is closed, with back-off, and logs its failures. */
struct offer *offer_open(const struct offer_options *options, struct service *service);
void offer_close(struct offer *offer);
/* While it is withheld it does not dial, and no further reply leaves. */
void offer_withhold(struct offer *offer, bool is_withheld);

/* {"url", "connected", "error": as error_to_json() | null} */
json_t *offer_status(struct offer *offer);

/* Whether the other agent would take the offer. It disturbs none that is connected. */
MUST_USE bool offer_check(const struct offer_options *options, struct error *err);

#endif
