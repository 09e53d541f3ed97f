/* A partition that the source detaches becomes a table of its own. Where the target is partitioned alike, it
 * is still part of its parent there. Its rows would then count for both, and the parent's reconcile would
 * delete them. */
#ifndef RUNNEL_NESTING_H
#define RUNNEL_NESTING_H

#include "subscriber/answers.h"
#include "subscriber/sinks/postgres/target_state.h"

/* Outside a transaction, before the schema's tables are listed. It detaches and empties such a partition of a
 * mirror that is the subscription's alone to alter. Elsewhere it blocks, unless the parent loses no rows. */
MUST_USE bool nesting_resolve(struct pg *pg, struct target_state *state, const struct schema *schema,
                              struct answers *answers, struct error *err);

#endif
