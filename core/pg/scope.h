/* A scope: the part of a table that a copy or a comparison is about. Both sides render it alike. */
#ifndef RUNNEL_SCOPE_H
#define RUNNEL_SCOPE_H

#include "core/change/schema.h"

/* Beyond either of these, the parts give way to the whole table. */
#define SCOPE_MAX_PARTS 1000
#define SCOPE_MAX_BYTES (128 * KIB)

/* Zeroed is the whole table. */
struct scope {
    int64_t from_us; /* event times from this one, and NULL times too unless there is an end; or zero */
    int64_t to_us;   /* and before this one, or zero */
    /* A JSON array, or NULL for all rows. A part is a series, as an array with the text of every primary tag,
     * a key, as an object with the text of each of its columns, or a plain bound. */
    const char *parts;
};

/* A condition on the table's unqualified columns. What the table has no columns for is left out of it. */
const char *scope_condition(struct arena *arena, const struct table_definition *table,
                            const struct scope *scope);
/* Whether it has parts, and each is a key with all of these columns. */
bool scope_has_only_keys(const struct scope *scope, struct names columns);

#endif
