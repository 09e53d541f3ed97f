/* Follows the source's schema changes on the target, in order with the rows. Engine's thread only.
 *
 * PostgreSQL sends no DDL. A change is followed at whichever comes first:
 *
 * - A row that does not fit. All transactions before it are applied. Then the table is altered as far as
 *   that row needs, by its shape and the source's definition of now.
 * - A snapshot, which the publisher's notice of the change calls for. There the definition is exactly in step
 * with the rows, and settles the rest.
 *
 * What a row cannot tell is left to the snapshot: the table takes no changes meanwhile, and is reconciled.
 * Where that would lose something, as a table's history, the subscription blocks with the statement to run.
 */
#ifndef RUNNEL_FOLLOW_H
#define RUNNEL_FOLLOW_H

#include "feed/feed.h"
#include "subscriber/sinks/postgres/lease.h"
#include "subscriber/sinks/postgres/target_state.h"

/* Both are for the time between transactions. After either, load the target's tables again. */

/* Sets `may_pass` if the change with that shape deserves another try. `renamed` learns, by table, the new
 * name of each column under its former one, which earlier changes of that transaction still use. */
MUST_USE bool follow_change(struct feed *feed, struct lease *lease, struct target_state *state,
                            struct bytes encoded_shape, json_t *renamed, bool *may_pass, struct error *err);
/* For the tables of `labels`, of which the schema has those that are published. */
MUST_USE bool follow_snapshot(struct pg *pg, struct target_state *state, const struct schema *schema,
                              const json_t *labels, struct error *err);

#endif
