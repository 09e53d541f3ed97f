/* The target states of a topic's partitions, taken together. See subscriber/member.h. */
#ifndef RUNNEL_PARTITION_STATES_H
#define RUNNEL_PARTITION_STATES_H

#include "feed/feed.h"
#include "subscriber/sinks/postgres/tables.h"
#include "subscriber/sinks/postgres/target.h"
#include "subscriber/sinks/postgres/target_state.h"

/* Whether all partitions but the first have reached the position, or for any other partition whether the
 * first has. A table that is outside its stream counts too. */
MUST_USE bool partition_states_has_reached(struct pg *pg, const char *name, int count, int partition,
                                           uint64_t position, bool *answer, struct error *err);
/* Zero unless every partition is complete through some time. */
MUST_USE bool partition_states_complete_through(struct pg *pg, const char *name, int count, int64_t *time_us,
                                                struct error *err);

/* Whether each partition has reached its own position. */
MUST_USE bool partition_states_is_at(struct pg *pg, const char *name, int count, const uint64_t *positions,
                                     bool *answer, struct error *err);

/* Fails, with a question, if the target's marker is not of this topic. `is_anothers` tells that from others.
 */
MUST_USE bool partition_states_check_topic(struct pg *pg, const struct subscription_config *config,
                                           bool *is_anothers, struct error *err);
/* Forgets the markers, so that the topic is read from its start and every table is reconciled. */
MUST_USE bool partition_states_start_over(struct pg *pg, const struct subscription_config *config,
                                          struct error *err);

/* Fails if a foreign key would act on the changes of several partitions, which come in no order. */
MUST_USE bool partition_states_check_table(const struct target *target,
                                           const struct subscription_config *config,
                                           const struct target_table *table, struct error *err);

/* Whether the first partition has renamed this one's table. This one then stands at the snapshot that says
 * so. */
MUST_USE bool partition_states_find_rename(struct pg *pg, const struct subscription_config *config,
                                           const struct table_record *table, bool *is_renamed,
                                           struct error *err);
/* The listing of a partition other than the first, which has done the work: it takes over what that one has
 * recorded of the tables whose rows came with the snapshot. Load the target state again afterwards. */
MUST_USE bool partition_states_follow_snapshot(struct pg *pg, struct target_state *state,
                                               const struct snapshot *snapshot, struct error *err);

#endif
