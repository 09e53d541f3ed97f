/* Which names a source table has had, as far as overrides were written against them (see policy_follow()).
 * A table is told by its oid. One that takes another's name takes that one's former names too. */
#ifndef RUNNEL_FORMER_NAMES_H
#define RUNNEL_FORMER_NAMES_H

#include "subscriber/sinks/postgres/target_state.h"

/* Works them out for the schema's tables from the target's records, for target_state_placement(). It only
 * reads. */
MUST_USE bool former_names_learn(struct pg *pg, struct target_state *state, const struct schema *schema,
                                 struct error *err);

#endif
