/* Lists a snapshot's tables in the target state, and creates those that the target lacks. */
#ifndef RUNNEL_ENLIST_H
#define RUNNEL_ENLIST_H

#include "subscriber/engine/sink.h"
#include "subscriber/sinks/postgres/tables.h"
#include "subscriber/sinks/postgres/target.h"
#include "subscriber/sinks/postgres/target_state.h"

struct enlisting {
    const struct sink_context *context;
    const struct listing *listing;
    const struct target *target;
    struct target_state *state;
    const struct target_tables *tables;  /* as loaded for the snapshot's schema */
    const struct definition *definition; /* if the listing is of that; else NULL */
};

/* Between transactions. It lets go of the listing's tables that the snapshot does not have. */
MUST_USE bool enlist_tables(const struct enlisting *work, struct error *err);
/* Whether it was created after the subscription began, and so has no history to leave out. */
bool enlist_is_new_on_source(const struct target_state *state, const struct table_definition *source);

#endif
