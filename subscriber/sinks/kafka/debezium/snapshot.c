#include "subscriber/sinks/kafka/debezium/snapshot.h"

#include "subscriber/cut/pages.h"
#include "subscriber/sinks/kafka/copied_rows.h"

void snapshot_free(struct snapshot *snapshot)
{
    buffer_free(&snapshot->texts);
    buffer_free(&snapshot->held);
}

void snapshot_begin(struct snapshot *snapshot, const struct cut *cut)
{
    snapshot->cut = cut;
    snapshot->has_rows = false;
    events_begin(snapshot->events, &(struct commit){.time_us = cut->time_us});
}

void snapshot_begin_table(struct snapshot *snapshot, const struct sent_table *table,
                          struct blueprint *blueprint)
{
    const struct schema *schema = table->cut->schema;
    const struct table_definition *next = table->table + 1;
    while (!table->is_last && next < schema->tables + schema->table_count && pages_table_bytes(next) == 0)
        next++;
    snapshot->is_last_table = table->is_last || next == schema->tables + schema->table_count;
    snapshot->blueprint = blueprint;
    snapshot->table_has_rows = false;
}

static bool send_held(struct snapshot *snapshot, bool ends_table, bool ends_cut, struct error *err)
{
    struct blueprint *blueprint = snapshot->held_blueprint;
    if (blueprint == NULL)
        return true;
    snapshot->held_blueprint = NULL;
    if (!copied_rows_split(buffer_bytes(&snapshot->held), blueprint->shape, snapshot->values,
                           &snapshot->texts, err))
        return false;
    const char *mark = ends_cut                           ? "last"
                       : ends_table                       ? "last_in_data_collection"
                       : snapshot->held_is_first          ? "first"
                       : snapshot->held_is_first_of_table ? "first_in_data_collection"
                                                          : "true";
    struct event event = {blueprint,
                          snapshot->cut->schema->source.database,
                          'r',
                          NULL,
                          snapshot->values,
                          snapshot->cut->lsn,
                          .snapshot = mark};
    return events_send(snapshot->events, &event, err);
}

bool snapshot_add_rows(struct snapshot *snapshot, struct bytes rows, struct error *err)
{
    for (struct reader in = reader_of(rows); in.left > 0;) {
        if (!send_held(snapshot, !snapshot->table_has_rows, false, err))
            return false;
        buffer_reset(&snapshot->held);
        buffer_add(&snapshot->held, copied_rows_next(&in));
        snapshot->held_blueprint = snapshot->blueprint;
        snapshot->held_is_first = !snapshot->has_rows;
        snapshot->held_is_first_of_table = !snapshot->table_has_rows;
        snapshot->has_rows = snapshot->table_has_rows = true;
    }
    return true;
}

void snapshot_end_table(struct snapshot *snapshot)
{
    snapshot->blueprint = NULL;
}

bool snapshot_flush(struct snapshot *snapshot, struct error *err)
{
    return snapshot->held_blueprint == snapshot->blueprint ||
           send_held(snapshot, true, snapshot->blueprint == NULL && snapshot->is_last_table, err);
}

bool snapshot_end(struct snapshot *snapshot, struct error *err)
{
    return send_held(snapshot, true, true, err);
}
