/* Brings the target state's tables in line with the configuration and with what the target has now. */
#ifndef RUNNEL_REVIEW_H
#define RUNNEL_REVIEW_H

#include "subscriber/sinks/postgres/tables.h"
#include "subscriber/sinks/postgres/target.h"
#include "subscriber/sinks/postgres/target_state.h"

/* Between transactions. A table that must be copied anew is removed from the target state, and freed. */
MUST_USE bool review_tables(const struct target *target, struct target_state *state,
                            const struct target_tables *tables, struct error *err);

/* Logs a warning for each override that matches none of the tables. */
void review_overrides(const struct target_state *state);

#endif
