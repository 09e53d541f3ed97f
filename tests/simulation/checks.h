/* The engine's promises, each checked against the model of the source. A broken one ends the program. */
#ifndef RUNNEL_SIMULATION_CHECKS_H
#define RUNNEL_SIMULATION_CHECKS_H

#include "subscriber/engine/engine.h"
#include "tests/simulation/target.h"

/* At each commit: every table is exactly at its position, and `complete_through` is true. */
void checks_stored(const struct stored *stored);
/* No table needs that transaction any more, even after a crash. */
void checks_acknowledgement(size_t transaction);
/* What the subscription says of itself is true, even after a crash. With `of_tables`, also of each table. */
void checks_status(struct subscriber *engine, bool of_tables);
/* For a verification that was asked for after that transaction: of one table, or given TABLES of all. */
void checks_report(const json_t *report, size_t asked_after, size_t only_table);

/* These two return what is yet to happen, or NULL. */

/* Whatever jobs have and people must mend, the other tables have that transaction. */
const char *checks_others_go_on(const struct subscriber *engine, size_t transaction);
/* All tables are live and complete through that heartbeat, and nothing is held back. */
const char *checks_converged(const struct subscriber *engine, size_t heartbeat);

#endif
