/* Finds what changed between two catalogs without sending an event. No I/O. */
#ifndef RUNNEL_NOTICES_H
#define RUNNEL_NOTICES_H

#include "core/base/buffer.h"

#include <jansson.h>

/* `before` with each table that was merely renamed under its label of `now`. Such a table has the same rules,
 * and has not taken the name of one that is gone. The caller releases it. */
json_t *notices_follow_renames(json_t *before, json_t *now);

/* By oid, the new labels of those tables. */
json_t *notices_list_renames(const json_t *before, const json_t *now);

/* Gives `now` the bounds and retired leaves of `before`, and retires, as of `lsn`, the leaves that it lacks.
 * A partition that is left without a "bound" is new, and needs catalog_inspect_member(). */
void notices_carry_over(json_t *before, json_t *now, uint64_t lsn);
/* Only the catalog says whose a leaf's changes are. So a table with parts that has gone by `lsn` stays under
 * "dropped", by its oid, until the journal has come that far. */
void notices_keep_dropped(json_t *before, json_t *now, uint64_t lsn, uint64_t journaled_lsn);

/* Appends a notice record for each table that was added, is gone, is stale or was altered. A hidden table
 * gets none, but what befalls a tag table makes each table stale that depends on it. */
void notices_find(json_t *before, json_t *now, struct buffer *records);

#endif
