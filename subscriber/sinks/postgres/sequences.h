/* The source's sequences on the target. Their last known values are kept in runnel.sequences, in the commits
 * of the stream. The target's own sequences are left alone until a promotion. */
#ifndef RUNNEL_TARGET_SEQUENCES_H
#define RUNNEL_TARGET_SEQUENCES_H

#include "core/base/findings.h"
#include "core/pg/query.h"
#include "subscriber/stream/batch.h"

/* In the batch's transaction. */
MUST_USE bool sequences_store(struct pg *pg, const char *subscription, const struct batch *batch,
                              struct error *err);

/* By name, the value to give each sequence but those of the target's own tables: past the last
 * known one and the rows, by a margin for what the source gave out unseen. With `is_repeat`, it leaves out
 * those that are past both already. `findings` learns of any that cannot be set, or not safely. */
json_t *sequences_plan(struct pg *pg, const char *subscription, bool is_repeat, struct findings *findings,
                       struct error *err);
MUST_USE bool sequences_advance(struct pg *pg, const json_t *plan, struct error *err);

#endif
