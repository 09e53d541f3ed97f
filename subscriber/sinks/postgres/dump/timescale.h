/* TimescaleDB under `schema: full`. pg_dump prints its inner tables, which mean nothing without their
 * catalog. So those are left out, and the survey gets entries of these types instead:
 *
 *   HYPERTABLE  before the rows
 *   CAGG        a continuous aggregate; its owner, grants and comment are the dump's
 *   TIMESCALE   settings of either, an aggregate's indexes, and policies
 *   CUTOVER     what must not run while rows are replicated: retention of a hypertable, and users' own jobs
 */
#ifndef RUNNEL_DUMP_TIMESCALE_H
#define RUNNEL_DUMP_TIMESCALE_H

#include "core/base/findings.h"
#include "subscriber/sinks/postgres/dump/mirror.h"

/* In the survey's transaction. JSON's null without the extension, and NULL on failure. */
json_t *dump_timescale_read(struct pg *pg, struct error *err);
/* With that: aggregates come ahead of the dump's entries, which may use them, and the rest after. */
void dump_timescale_add_first(struct survey *survey, const json_t *facts);
void dump_timescale_add_last(struct survey *survey, const json_t *facts);

/* Refreshes each aggregate as far as the source's is. The source's may have buckets whose rows it has
 * dropped, and those are copied. All of them, or only those that were never filled. */
MUST_USE bool dump_timescale_fill(struct mirror *mirror, bool takes_all, struct error *err);

#endif
