/* The snapshots that a publisher holds. Any thread may call.
 *
 * An ordinary connection holds each, from when exact.h has taken it. That keeps no lock, and the server ends
 * it at the snapshot's maximum age. */
#ifndef RUNNEL_SNAPSHOTS_H
#define RUNNEL_SNAPSHOTS_H

#include "feed/feed.h"
#include "publisher/snapshot/contents.h"

struct snapshots *snapshots_new(void);
/* No snapshot may be in use. */
void snapshots_free(struct snapshots *snapshots);

/* Around snapshots_open(), so that a fleet does not use up the source's connections. */
MUST_USE bool snapshots_await_turn(struct snapshots *snapshots, const struct stop *stop, struct error *err);
void snapshots_end_turn(struct snapshots *snapshots);

/* `tables` is as in feed.h, and `owner` is for snapshots_close(). */
MUST_USE bool snapshots_open(struct publisher *publisher, const void *owner, const struct names *tables,
                             const struct stop *stop, struct snapshot *snapshot, struct snapshot_lack *lack,
                             struct error *err);
/* With an id of zero, all that the owner has. Reads that are under way finish. */
void snapshots_close(struct snapshots *snapshots, const void *owner, uint64_t id);
void snapshots_void_all(struct snapshots *snapshots);

/* A transaction that sees the source as of a snapshot. */
struct snapshot_view {
    struct held_snapshot *snapshot;
    const struct schema *schema;
    struct pg *pg;
};

/* Fails with ERROR_OUTDATED if the snapshot is gone. Call snapshots_leave() either way. */
MUST_USE bool snapshots_enter(struct publisher *publisher, uint64_t id, const struct stop *stop,
                              struct snapshot_view *view, struct error *err);
/* NULL for a table of the snapshot that has no filter. It lasts until snapshots_leave(). */
const struct plan *snapshots_plan(const struct snapshot_view *view, const struct table_definition *table);
/* The connection serves the next reader if `is_sound`. */
void snapshots_leave(struct snapshots *snapshots, struct snapshot_view *view, bool is_sound);

#endif
