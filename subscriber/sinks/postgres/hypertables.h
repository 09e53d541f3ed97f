/* A target table that is a hypertable of TimescaleDB. Any of its chunks may be compressed at any time.
 *
 * A compressed row has no ctid. A statement that writes the table first decompresses every batch that its
 * conditions on constants leave, so none may find its rows by a join alone. */
#ifndef RUNNEL_SINK_HYPERTABLES_H
#define RUNNEL_SINK_HYPERTABLES_H

#include "subscriber/sinks/postgres/tables.h"

/* Before 2.23, TimescaleDB learns by this trigger what its continuous aggregates must refresh. */
#define HYPERTABLE_AGGREGATE_TRIGGER "ts_cagg_invalidation_trigger"

/* Makes one of a new, empty table, if the source's is one and the target has the extension. */
MUST_USE bool hypertables_create(struct pg *pg, const struct table_definition *table, struct error *err);
/* Sets the `chunk_column` of those that are. */
MUST_USE bool hypertables_mark(struct pg *pg, struct target_tables *tables, struct error *err);

struct thawed {
    const char *within; /* SQL on the table as `t`, with which a statement touches no other chunk */
    const char *rows;   /* SQL: those rows, with their tableoid and ctid */
};

/* Decompresses the rows of the table whose `chunk_column` has a value that the query `times` gives. */
MUST_USE bool hypertables_thaw(struct pg *pg, const struct target_table *table, const char *times,
                               struct arena *arena, struct thawed *thawed, struct error *err);

#endif
