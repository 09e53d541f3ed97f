/* Reads a table's rows under a snapshot, and takes their digest. It touches nothing else, so any thread may.
 */
#ifndef RUNNEL_SENDER_SCAN_H
#define RUNNEL_SENDER_SCAN_H

#include "feed/feed.h"
#include "subscriber/engine/status.h"
#include "subscriber/sinks/kafka/digest.h"

struct scan {
    struct feed *feed;
    uint64_t snapshot;
    const struct table_definition *table;
    uint32_t only_leaf;       /* its oid; zero for all */
    struct receiver receiver; /* may be zeroed */
    struct meter *meter;      /* may be NULL */

    int64_t rows;
    struct digest digest; /* known for one leaf, and where digest_is_wanted() */
};

MUST_USE bool scan_table(struct scan *scan, const struct stop *stop, struct error *err);

#endif
