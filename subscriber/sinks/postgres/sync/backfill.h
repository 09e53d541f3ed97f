/* Backfills, which wait in runnel.backfills until they are done.
 *
 * One goes through the source's pages, and writes what the target lacks of each range in a transaction that
 * also notes the place. After a while it lets the table catch up, and goes on under the next snapshot.
 * Ranges from several snapshots may miss rows, so a reconcile of the whole time range ends it; that finds
 * little to do.
 */
#ifndef RUNNEL_BACKFILL_H
#define RUNNEL_BACKFILL_H

#include "subscriber/sinks/postgres/sync/sync_job.h"

/* For each of the job's tables, one turn at the first that waits. */
MUST_USE bool backfill_run(struct sync_job *sync, struct error *err);

/* The sink's `accepts_backfill` and `backfill`. */
MUST_USE bool backfill_accepts(const struct sink *sink, const struct backfill_request *request,
                               struct error *err);
MUST_USE bool backfill_tend(struct sink *sink, const struct backfill_request *request, bool is_new,
                            json_t **report, struct error *err);

#endif
