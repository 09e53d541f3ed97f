/* The step of a round that lists the snapshot's tables in the target state, and creates those that the target
 * lacks. */
#ifndef RUNNEL_LISTING_H
#define RUNNEL_LISTING_H

#include "subscriber/shared.h"
#include "subscriber/sinks/postgres/tables.h"
#include "subscriber/sinks/postgres/target.h"
#include "subscriber/sinks/postgres/target_state.h"

struct listing {
    struct subscriber *subscriber;
    const struct target *target;
    struct target_state *state;
    const struct schema *schema;  /* the snapshot's */
    struct target_tables *tables; /* as loaded for that; they are loaded again at the end */
};

/* Between transactions. It lets go of the tables that the snapshot does not have. */
MUST_USE bool listing_run(const struct listing *listing, struct error *err);

#endif
