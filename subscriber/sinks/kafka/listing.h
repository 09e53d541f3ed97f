/* Which tables a sender has, and how they are defined. */
#ifndef RUNNEL_SENDER_LISTING_H
#define RUNNEL_SENDER_LISTING_H

#include "subscriber/sinks/kafka/sender.h"

/* As a sink's `prepare`. */
MUST_USE bool listing_prepare(struct sink *sink, const struct listing *listing, struct error *err);
/* As a sink's `add_partners`. */
void listing_add_partners(struct sink *sink, json_t *tables);

#endif
