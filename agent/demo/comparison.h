/* Compares a table on two quiet servers, row by row. It shares no code and no method with `runnel verify`,
 * so that the demo does not take the agent's word. Both tables are held in memory. */
#ifndef RUNNEL_DEMO_COMPARISON_H
#define RUNNEL_DEMO_COMPARISON_H

#include "core/pg/connection.h"

/* Rows that the other side lacks. A changed row counts on both sides. */
struct surplus {
    int64_t rows;
    char sample[120];
};

struct comparison {
    int64_t equal_rows;
    struct surplus on_source;
    struct surplus on_target;
};

/* `table` is SQL. */
MUST_USE bool comparison_run(struct comparison *comparison, struct pg *source, struct pg *target,
                             const char *table, struct error *err);

#endif
