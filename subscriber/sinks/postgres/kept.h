/* Rows that Runnel's first release kept in a mirror when their partitions left the source. Its record of a
 * table has their bounds, and nothing that Runnel infers, nor a truncate, removes a row within those. No
 * bound is ever added. */
#ifndef RUNNEL_KEPT_H
#define RUNNEL_KEPT_H

#include "subscriber/sinks/postgres/tables.h"
#include "subscriber/sinks/postgres/target_state.h"

bool kept_has_bounds(const struct table_record *record);
/* SQL: true for those rows, and never NULL. */
const char *kept_condition(struct arena *arena, const struct table_record *record);

/* A bound may no longer fit the target's columns. Then nothing tells its rows from the others, and the
 * subscription no longer owns the table. */
MUST_USE bool kept_check_bounds(struct pg *pg, const struct target_table *table, struct table_record *record,
                                struct error *err);

#endif
