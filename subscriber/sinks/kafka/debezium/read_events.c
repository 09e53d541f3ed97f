#include "subscriber/sinks/kafka/debezium/read_events.h"

#include "subscriber/engine/pages.h"
#include "subscriber/sinks/kafka/copied_rows.h"

void read_events_free(struct read_events *read_events)
{
    buffer_free(&read_events->texts);
    buffer_free(&read_events->held);
}

void read_events_begin(struct read_events *read_events, const struct snapshot *snapshot)
{
    read_events->snapshot = snapshot;
    read_events->has_rows = false;
    events_begin(read_events->events, &(struct commit){.time_us = snapshot->time_us});
}

void read_events_begin_table(struct read_events *read_events, const struct sent_table *table,
                             struct blueprint *blueprint)
{
    const struct schema *schema = table->snapshot->schema;
    const struct table_definition *next = table->table + 1;
    while (!table->is_last && next < schema->tables + schema->table_count && pages_table_bytes(next) == 0)
        next++;
    read_events->is_last_table = table->is_last || next == schema->tables + schema->table_count;
    read_events->blueprint = blueprint;
    read_events->table_has_rows = false;
}

static bool send_held(struct read_events *read_events, bool ends_table, bool ends_cut, struct error *err)
{
    struct blueprint *blueprint = read_events->held_blueprint;
    if (blueprint == NULL)
        return true;
    read_events->held_blueprint = NULL;
    if (!copied_rows_split(buffer_bytes(&read_events->held), blueprint->shape, read_events->values,
                           &read_events->texts, err))
        return false;
    const char *mark = ends_cut                              ? "last"
                       : ends_table                          ? "last_in_data_collection"
                       : read_events->held_is_first          ? "first"
                       : read_events->held_is_first_of_table ? "first_in_data_collection"
                                                             : "true";
    struct event event = {blueprint,
                          read_events->snapshot->schema->source.database,
                          'r',
                          NULL,
                          read_events->values,
                          read_events->snapshot->lsn,
                          .read_events = mark};
    return events_send(read_events->events, &event, err);
}

bool read_events_add_rows(struct read_events *read_events, struct bytes rows, struct error *err)
{
    for (struct reader in = reader_of(rows); in.left > 0;) {
        if (!send_held(read_events, !read_events->table_has_rows, false, err))
            return false;
        buffer_reset(&read_events->held);
        buffer_add(&read_events->held, copied_rows_next(&in));
        read_events->held_blueprint = read_events->blueprint;
        read_events->held_is_first = !read_events->has_rows;
        read_events->held_is_first_of_table = !read_events->table_has_rows;
        read_events->has_rows = read_events->table_has_rows = true;
    }
    return true;
}

void read_events_end_table(struct read_events *read_events)
{
    read_events->blueprint = NULL;
}

bool read_events_flush(struct read_events *read_events, struct error *err)
{
    return read_events->held_blueprint == read_events->blueprint ||
           send_held(read_events, true, read_events->blueprint == NULL && read_events->is_last_table, err);
}

bool read_events_end(struct read_events *read_events, struct error *err)
{
    return send_held(read_events, true, true, err);
}
