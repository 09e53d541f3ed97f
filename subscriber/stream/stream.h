/* A thread that reads the feed and prepares one batch while the one before it is being written. The batch
 * grows until it is taken or full, so it is small when the target keeps up and large when it does not.
 *
 * A lean stream is for a peer of a fleet, and for a catch-up. It has no thread, and holds one block, as it is
 * stored, until a batch is taken. So only those peers have a batch in memory that have a connection to write
 * it to. */
#ifndef RUNNEL_STREAM_H
#define RUNNEL_STREAM_H

#include "feed/feed.h"
#include "subscriber/stream/sequence.h"

struct stream;

/* Takes over the options' `ids`, `key_orders`, `exceptions` and `first_rows`. It rings `ready` when there is
 * something to take. */
struct stream *stream_open(struct feed *feed, const struct sequence_options *options,
                           const struct bell *ready, const struct stop *stop);
struct stream *stream_open_lean(struct feed *feed, const struct sequence_options *options, size_t batch_bytes,
                                const struct stop *stop);
/* Of a lean one, between batches. */
void stream_set_limit(struct stream *stream, uint64_t limit_lsn);
void stream_close(struct stream *stream);

enum stream_offer {
    OFFER_NOTHING, /* or a failure, which stream_take() reports */
    OFFER_WHOLE_TRANSACTIONS,
    OFFER_PART, /* the batch may begin or end inside a transaction */
};

/* Waits for a lean stream to have something to take. */
enum stream_offer stream_await(struct stream *stream, int64_t timeout_ms);

/* Sets `batch`, which the caller frees, or NULL if there is none yet. It does not wait. A failure of the feed
 * shows after all that came before it. Nothing follows a batch that is at the limit. */
MUST_USE bool stream_take(struct stream *stream, struct batch **batch, struct error *err);

#endif
