/* A scope: the part of a time-series table that a copy or a comparison is about. Both sides render it alike.
 */
#ifndef RUNNEL_SCOPE_H
#define RUNNEL_SCOPE_H

#include "core/change/schema.h"

/* Zeroed is the whole table. */
struct scope {
    int64_t from_us; /* event times from this one, and NULL times too unless there is an end; or zero */
    int64_t to_us;   /* and before this one, or zero */
    /* A JSON array of series, each an array with the text of every primary tag; or NULL for all. */
    const char *series;
};

/* A condition on the table's unqualified columns. What the table has no columns for is left out of it. */
const char *scope_condition(struct arena *arena, const struct table_definition *table,
                            const struct scope *scope);

#endif
