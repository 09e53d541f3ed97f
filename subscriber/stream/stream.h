/* A thread that reads the feed and prepares one batch while the one before it is being written. The batch
 * grows until it is taken or full, so it is small when the target keeps up and large when it does not. */
#ifndef RUNNEL_STREAM_H
#define RUNNEL_STREAM_H

#include "feed/feed.h"
#include "subscriber/stream/sequence.h"

struct stream;

/* Takes over options->key_orders. It rings `ready` when there is something to take. */
struct stream *stream_open(struct feed *feed, const struct sequence_options *options,
                           const struct bell *ready, const struct stop *stop);
void stream_close(struct stream *stream);

/* Sets `batch`, which the caller frees, or NULL if there is none yet. It does not wait. A failure of the feed
 * shows after all that came before it. Nothing follows a batch that is at the limit. */
MUST_USE bool stream_take(struct stream *stream, struct batch **batch, struct error *err);

#endif
