/* Reads and hashes page ranges under a snapshot, as feed/feed.h describes. `peer` is as in sieve.h. Any
 * thread may call. */
#ifndef RUNNEL_RANGES_H
#define RUNNEL_RANGES_H

#include "feed/feed.h"
#include "publisher/shared.h"

MUST_USE bool ranges_read(struct publisher *publisher, const char *peer, const struct feed_range *range,
                          struct receiver receiver, const struct stop *stop, struct error *err);
MUST_USE bool ranges_hash(struct publisher *publisher, const char *peer, const struct feed_range *range,
                          unsigned more_bits, struct bucket *children, uint64_t *bytes_moved,
                          const struct stop *stop, struct error *err);

#endif
