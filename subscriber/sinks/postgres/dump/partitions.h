/* Gives a partitioned table of the target the source's new partitions. The source is a local one, whose
 * bounds are run as SQL. */
#ifndef RUNNEL_DUMP_PARTITIONS_H
#define RUNNEL_DUMP_PARTITIONS_H

#include "subscriber/sinks/postgres/target.h"
#include "subscriber/sinks/postgres/target_state.h"

/* Statements that attach `child` to `parent`, both as SQL, with the bound of the source's `partition` (see
 * survey_relations()). Its rows that have gone to a DEFAULT partition meanwhile move first. NULL on failure.
 */
const char *partition_attachment(struct pg *pg, const char *parent, const char *child,
                                 const json_t *partition, struct arena *arena, struct error *err);

/* Under `schema: tables`, outside a transaction: those that are newer than the subscription, where the
 * target's table has the same key and nothing in their place. One that the target refuses gets a warning. */
MUST_USE bool partitions_add_new(const struct target *target, const struct target_state *state,
                                 const struct table_record *table, bool *has_added, struct error *err);

#endif
