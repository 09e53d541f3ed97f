/* The snapshots that a publisher holds. Any thread may call.
 *
 * A temporary slot exports a snapshot that is exact as of one LSN. An ordinary connection takes it over, so
 * that the slot can go and pins no WAL. It keeps no lock, and the server ends it at the snapshot's maximum
 * age. Where the slot would wait for idle transactions, idle_writers.h does without it. Cuts are taken one at
 * a time, so that they use one slot and one walsender however many are waiting. */
#ifndef RUNNEL_SNAPSHOTS_H
#define RUNNEL_SNAPSHOTS_H

#include "feed/feed.h"
#include "publisher/filter/plan.h"
#include "publisher/shared.h"

/* The process id of the connection that will hold the snapshot follows, and then "_". */
#define SNAPSHOT_SLOT_PREFIX "runnel_cut_"

struct snapshots *snapshots_new(void);
/* No snapshot may be in use. */
void snapshots_free(struct snapshots *snapshots);

/* Waits for the source's open transactions. `owner` is for snapshots_close(). */
MUST_USE bool snapshots_open(struct publisher *publisher, const void *owner, const struct stop *stop,
                             struct snapshot *snapshot, struct error *err);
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
