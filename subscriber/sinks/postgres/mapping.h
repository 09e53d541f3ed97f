/* A source table under a cut, matched with its target table: the columns that are copied and compared. */
#ifndef RUNNEL_MAPPING_H
#define RUNNEL_MAPPING_H

#include "feed/feed.h"
#include "subscriber/sinks/postgres/tables.h"

struct mapping {
    const struct table_definition *source;
    const struct target_table *table;
    struct feed_column *columns;
    const struct target_column **targets; /* one for each of those */
    size_t column_count;
    const char *list;      /* SQL: all of them */
    const char *key_list;  /* SQL: those that name a row, or all */
    const char *key_names; /* the same for people */
    const char *kept;      /* SQL: true for the rows of retired partitions, else false */
};

/* `kept` is as in the ledger. Everything lives in the arena. */
struct mapping mapping_make(struct arena *arena, const struct table_definition *source,
                            const struct target_table *table, json_t *kept);

/* A request for all rows of the table's first leaf, to be narrowed by the caller. */
struct feed_range mapping_range(const struct mapping *mapping, uint64_t cut);

/* How many of the leaf's pages hold about as much as `pages` pages without TOAST would. */
uint32_t mapping_pages_per_range(const struct leaf_definition *leaf, uint64_t pages);
uint64_t mapping_range_bytes(const struct leaf_definition *leaf, uint32_t first_page, uint32_t end_page);
uint64_t mapping_table_bytes(const struct table_definition *source);

#endif
