/* The tables of a mirror: which the target has, and where each hangs in its tree of partitions. */
#ifndef RUNNEL_TREES_H
#define RUNNEL_TREES_H

#include "subscriber/sinks/postgres/dump/mirror.h"

/* At a snapshot. Drops the tables that the source has dropped, and those that it has attached or detached,
 * which then come anew. Only a table that the subscription owns, or an empty one, goes. Rows reach a
 * partition through its root, so a dropped one may hold those of its successor: then the root is put stale.
 */
MUST_USE bool trees_prune(struct mirror *mirror, struct error *err);
/* Attaches the partitions that the target has as plain tables, of that table or, given NULL, of all. Those of
 * a table that is filled get their indexes first, which would else be made under other names. */
MUST_USE bool trees_attach(struct mirror *mirror, const char *label, struct error *err);

#endif
