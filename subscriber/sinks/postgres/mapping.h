/* A source table under a snapshot, matched with its target table: the columns that are copied and compared.
 */
#ifndef RUNNEL_MAPPING_H
#define RUNNEL_MAPPING_H

#include "feed/feed.h"
#include "subscriber/sinks/postgres/tables.h"
#include "subscriber/sinks/postgres/target_state.h"

struct mapping {
    const struct table_definition *source;
    const struct target_table *table;
    struct feed_column *columns;
    const struct target_column **targets; /* one for each of those */
    size_t column_count;
    const char *list;      /* SQL: all of them */
    const char *key_list;  /* SQL: those that name a row, or all */
    const char *key_names; /* the same for people */
    const char *retired;   /* SQL: true for the rows of kept.h */
    const char *kept;      /* SQL: true for those, and for rows from before `expiry_us` */
    int64_t expiry_us;     /* older rows are past `source_retention`; or zero */
    const char *keys;      /* SQL that builds its keys after the rows, under `schema: full`; or NULL */
    bool has_key;
    bool collapses; /* the source may repeat the key, and the target has it once */

    struct scope scope;
    bool is_of_leaves;    /* the scope has only some bounds, and `source` no pages outside them */
    bool is_of_keys;      /* the scope has only some keys, */
    bool is_indexed;      /* by which the source has an index */
    const char *rows;     /* SQL: true for the share's current rows within the scope */
    const char *pairable; /* SQL: true for those, and for any that a row within it may pair with */
    /* A row that is not yet published to readers leaves no trace, so during a copy this is WRITE_MIRROR. */
    enum write_mode write;
    bool has_valid_from;
    const char *now; /* the text of the snapshot's time */
};

/* Everything lives in the arena. `scope` is NULL for the one that the target state implies. */
struct mapping mapping_make(struct arena *arena, const struct snapshot *snapshot,
                            const struct table_definition *source, const struct target_table *table,
                            const struct target_state *state, const struct scope *scope);

/* SQL: true for the rows within the scope that are not retired, from an event time on, or with zero all. */
const char *mapping_rows_from(struct arena *arena, const struct mapping *mapping, int64_t from_us);

/* A statement that takes rows `t` out as the write mode does. `others` is a FROM list or "". */
const char *mapping_removal(struct arena *arena, const struct mapping *mapping, const char *others,
                            const char *condition);

/* A request for all rows of the table's first leaf, to be narrowed by the caller. */
struct feed_range mapping_range(const struct mapping *mapping, uint64_t snapshot);

#endif
