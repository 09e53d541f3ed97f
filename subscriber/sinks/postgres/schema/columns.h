/* Alters a target table's columns as the source's were altered. It runs in the caller's transaction, and
 * updates the record, which the caller saves. Where it cannot prove that the old rows are right afterwards,
 * it makes the table stale. docs/schema-changes.md has the rules. */
#ifndef RUNNEL_COLUMNS_H
#define RUNNEL_COLUMNS_H

#include "subscriber/sinks/postgres/tables.h"
#include "subscriber/sinks/postgres/target_state.h"

struct alteration {
    struct pg *pg;
    const struct target_state *state;
    struct table_record *record;
    const struct target_table *table; /* as it was before */
    const struct schema *schema;      /* for the types that the columns need */

    /* In the order of their numbers, if the source's table has that order. */
    const struct column_definition *columns;
    size_t column_count;
    /* Given only at a snapshot, where the columns are all that it has. Else they are those of one change. */
    const struct table_definition *whole;

    json_t *renamed; /* if given, it learns each column's new name under its former one */
    bool has_altered;
};

MUST_USE bool columns_follow(struct alteration *alteration, struct error *err);

#endif
