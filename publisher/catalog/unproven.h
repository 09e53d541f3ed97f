/* Finds the tables that may have changed without an event, where only a comparison can tell. No I/O.
 *
 * The statistics cannot clear an insert-only table: a backend keeps its counters to itself for as long as it
 * likes, and a reset or a crash loses them. The one cheap proof is that no transaction has ended on the
 * server but the watch's own heartbeats. A counter that moves is passed on as a hint. */
#ifndef RUNNEL_UNPROVEN_H
#define RUNNEL_UNPROVEN_H

#include "core/base/buffer.h"

#include <jansson.h>

/* Grows with every transaction that had an id and has ended, in any database of the server. */
#define SQL_ENDED_TRANSACTIONS                                                                               \
    "(SELECT pg_snapshot_xmax(s)::text::int8 - (SELECT count(*) FROM pg_snapshot_xip(s)) FROM pg_current_snapshot() s)"

/* Read in this order, after the heartbeat's time. */
struct unproven_moment {
    int64_t ended;            /* SQL_ENDED_TRANSACTIONS */
    bool is_opening_snapshot; /* for any subscriber */
    uint64_t snapshots_opened;
};

/* What one look of the watch leaves for the next. It starts zeroed. */
struct unproven {
    int64_t ended_if_idle;
    uint64_t snapshots_opened;
    /* The oids of the tables that were announced since the last snapshot. A subscriber can prove a table
     * only under a snapshot, so until there is another they need not be named again. */
    json_t *announced;
};

/* Appends NOTICE_UNPROVEN and NOTICE_WRITTEN records for what may have happened between the two catalogs. */
void unproven_find(struct unproven *state, const struct unproven_moment *moment, json_t *before, json_t *now,
                   struct buffer *records);
/* Whether a partition or chunk was published for updates between two looks, and so later than for inserts.
 * That makes it unproven, and not stale. `old` is NULL for a new one. */
bool unproven_joined_late(const json_t *old, const json_t *leaf);
/* The watch has committed a transaction that changed no table. */
void unproven_excuse_heartbeat(struct unproven *state);
void unproven_free(struct unproven *state);

#endif
