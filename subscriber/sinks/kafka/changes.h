/* Passes a batch's records to a sender's encoding, and notes what they mean for its tables. */
#ifndef RUNNEL_SENDER_CHANGES_H
#define RUNNEL_SENDER_CHANGES_H

#include "subscriber/sinks/kafka/sender.h"

/* As a sink's `apply`. */
MUST_USE bool changes_apply(struct sink *sink, struct batch *batch, struct refusal *refusal,
                            struct error *err);
/* With the encoding. */
void changes_forget_shapes(struct sender *sender);

#endif
