/* Renames and moves the target's tables as the source's were, which it tells by their oids. Only a table that
 * has the source's name, and that the subscription owns or did own, goes along. The record of one that stays
 * where it is by its `into` moves in any case. */
#ifndef RUNNEL_RENAMES_H
#define RUNNEL_RENAMES_H

#include "subscriber/sinks/postgres/target_state.h"

/* In a transaction of its own. If any was renamed, the target state is loaded again, and has it in doubt: its
 * changes since went under a name that nothing took, or that another table had. */
MUST_USE bool renames_follow(struct pg *pg, struct target_state *state, const struct schema *schema,
                             struct error *err);

#endif
