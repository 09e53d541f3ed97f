/* Renames and moves the target's tables as the source's were, which it tells by their oids. Only a table that
 * has the source's name, and that the subscription owns or did own, goes along. The record of one that stays
 * where it is by its `into` moves in any case. */
#ifndef RUNNEL_RENAMES_H
#define RUNNEL_RENAMES_H

#include "subscriber/sinks/postgres/target_state.h"

/* In a transaction of its own. Pointers to the records that move become void. Their tables have had their
 * changes all along, by oid (subscriber/stream/table_ids.h), and one that has not is left stale. */
MUST_USE bool renames_follow(struct pg *pg, struct target_state *state, const struct schema *schema,
                             struct error *err);

/* The same with no snapshot, for the tables that are marked as renamed, where `table` is about to be listed.
 * Adds the labels that are concerned to `labels`. It does nothing while one of them is outside the stream. */
MUST_USE bool renames_make_room(struct pg *pg, struct target_state *state, const struct schema *table,
                                json_t **labels, struct error *err);

#endif
