/* What a description says of hypertables, as of the connection's snapshot. */
#ifndef RUNNEL_HYPERTABLES_H
#define RUNNEL_HYPERTABLES_H

#include "core/change/schema.h"
#include "publisher/catalog/catalog.h"

/* The facts about those of the catalog, for the next. NULL on failure. */
json_t *hypertables_describe(struct pg *pg, const json_t *catalog, struct error *err);
/* Adds "dimensions" to a table's description, as far as it has their columns. A compressed chunk becomes a
 * leaf of one page, for only TimescaleDB can read its batches, and only all at once. */
void hypertables_complete(json_t *table, const json_t *facts);

/* Whether a compressed leaf that is locked reads as at the snapshot. TimescaleDB plans by the present, so it
 * must have the same batches, and still know of the rows beside them. */
MUST_USE bool hypertables_check_batches(struct pg *pg, const struct leaf_definition *leaf, bool *is_same,
                                        struct error *err);

#endif
