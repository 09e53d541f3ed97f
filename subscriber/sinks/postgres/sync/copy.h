/* The first copy: page ranges under a job's snapshot, COPY into COPY, on several connections. Each
 * range commits together with its row in runnel.ranges.
 *
 * Ranges from two snapshots may both repeat and miss rows. So a table that was begun under another snapshot,
 * or that has a range which the target refused, or repeats a dedup key, is not finished here. It stays
 * TABLE_COPYING, for a reconcile. */
#ifndef RUNNEL_COPY_H
#define RUNNEL_COPY_H

#include "subscriber/sinks/postgres/lease.h"
#include "subscriber/sinks/postgres/mapping.h"
#include "subscriber/sinks/postgres/sync/sync_job.h"

/* Of the mapped tables, it takes those that are being copied. */
MUST_USE bool copy_tables(struct sync_job *sync, const struct mapping *mappings, size_t count,
                          struct error *err);
/* These run in the caller's transaction. */

/* For a table that is as it should be now, however it got there: builds its indexes, and saves it as settled.
 */
MUST_USE bool copy_finish(struct pg *pg, const struct target_state *state, const struct mapping *mapping,
                          struct table_record *table, struct error *err);
/* Looks up its newest event time. */
MUST_USE bool copy_note_newest(struct pg *pg, const struct mapping *mapping, struct table_record *table,
                               struct error *err);

#endif
