/* Whether a table's rows would come back to it.
 *
 * A source table carries its lineage: every table that its rows have passed, itself included. The target
 * state keeps that, and whoever publishes the target adds it to its own. When a lineage changes, a notice has
 * the subscribers take a new snapshot, so it travels down a chain in whatever order the links were made. */
#ifndef RUNNEL_LOOP_H
#define RUNNEL_LOOP_H

#include "core/change/schema.h"
#include "core/pg/query.h"
#include "subscriber/config.h"

/* Fails with ERROR_BLOCKING if a table of the target is in the lineage of the one that is to fill it. */
MUST_USE bool loop_check(struct pg *pg, const struct subscription_config *config, const struct schema *schema,
                         struct error *err);

/* Whether anything publishes the target. */
MUST_USE bool loop_is_possible(struct pg *pg, bool *answer, struct error *err);

#endif
