/* Copied rows as snapshot events. The last of a table, and of the snapshot, is marked as such, so each row is
 * held back until it is known what follows it. */
#ifndef RUNNEL_DEBEZIUM_READ_EVENTS_H
#define RUNNEL_DEBEZIUM_READ_EVENTS_H

#include "subscriber/sinks/kafka/debezium/events.h"

/* Zeroed but for the first two. */
struct read_events {
    struct events *events;
    struct value *values; /* room for MAX_COLUMNS */
    const struct snapshot *snapshot;
    struct blueprint *blueprint; /* of the table under way, or NULL */
    bool is_last_table;
    bool has_rows, table_has_rows;
    struct buffer texts;

    struct buffer held;
    struct blueprint *held_blueprint; /* NULL if no row is held */
    bool held_is_first, held_is_first_of_table;
};

void read_events_free(struct read_events *read_events);
void read_events_begin(struct read_events *read_events, const struct snapshot *snapshot);
void read_events_begin_table(struct read_events *read_events, const struct sent_table *table,
                             struct blueprint *blueprint);
MUST_USE bool read_events_add_rows(struct read_events *read_events, struct bytes rows, struct error *err);
void read_events_end_table(struct read_events *read_events);
/* Before a commit: sends the row that is held, if its table has ended. */
MUST_USE bool read_events_flush(struct read_events *read_events, struct error *err);
MUST_USE bool read_events_end(struct read_events *read_events, struct error *err);

#endif
