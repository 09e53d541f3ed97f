/* A feed of the journal in memory. It is as slow and as repetitive as feed.h allows, and checks that it is
 * used as that says. */
#ifndef RUNNEL_SIMULATION_SCRIPTED_FEED_H
#define RUNNEL_SIMULATION_SCRIPTED_FEED_H

#include "feed/feed.h"

/* One at a time. */
struct feed *scripted_feed_open(void);

/* The number of the last transaction that the snapshot has. */
size_t scripted_feed_snapshot_number(const struct snapshot *snapshot);
/* Fails with ERROR_OUTDATED if it is lost. */
MUST_USE bool scripted_feed_use_snapshot(const struct snapshot *snapshot, struct error *err);
void scripted_feed_lose_snapshots(void);
size_t scripted_feed_count_snapshots(void);

/* The number of the last transaction that was acknowledged to this feed. */
size_t scripted_feed_acknowledged(void);

#endif
