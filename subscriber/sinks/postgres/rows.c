#include "subscriber/sinks/postgres/rows.h"

#include "core/base/memory.h"
#include "subscriber/sinks/postgres/dedup.h"

#include <stdlib.h>

static bool may_miss(const struct route *route)
{
    return route->is_partial || route->record->has_repeats;
}

/* Whether an update inserts its row if that is not there. Under `newest`, a count cannot tell that from a row
 * that is newer. */
static bool brings_row(const struct route *route)
{
    return route->shape.presence != PRESENCE_DOUBTFUL &&
           (route->is_partial || route->newest_column != NO_COLUMN);
}

static bool counts_updates(const struct route *route)
{
    return route->shape.presence != PRESENCE_DOUBTFUL && route->newest_column == NO_COLUMN &&
           !route->record->has_repeats;
}

/* Before the row takes its key. */
static bool meet_reuse(const struct sending *sending, const struct value *row, struct change *change,
                       struct error *err)
{
    enum key_reuse reuse = sending->route->reuse;
    return reuse == REUSE_HARMLESS ||
           sending_one(sending, FOR_REUSE, row, row,
                       (struct expectation){reuse == REUSE_ASKS ? 0 : ANY_COUNT, change}, err);
}

static bool send_insert(const struct sending *sending, const struct value *row, struct change *change,
                        struct error *err)
{
    const struct route *route = sending->route;
    struct expectation any = {ANY_COUNT, change};
    if (route->may_upsert || !route->may_meet_key)
        return sending_one(sending, route->may_upsert ? FOR_UPSERT : FOR_INSERT, row, row, any, err);
    return meet_reuse(sending, row, change, err) &&
           (!dedup_overwrites(route->rule) || sending_one(sending, FOR_OVERWRITE, row, row, any, err)) &&
           sending_one(sending, FOR_ADD, row, row, (struct expectation){1, change}, err);
}

static bool changes_key(const struct route *route, const struct value *old_row, const struct value *new_row)
{
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (route->finds_row[i] && !value_equal(&old_row[i], &new_row[i]))
            return true;
    return false;
}

static bool changes_identity_column(const struct route *route, const struct value *old_row,
                                    const struct value *new_row)
{
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (route_writes(route, i) && route->columns[i]->is_always_identity &&
            old_row[i].state == VALUE_TEXT && !value_equal(&old_row[i], &new_row[i]))
            return true;
    return false;
}

static bool send_update(const struct sending *sending, const struct value *old_row,
                        const struct value *new_row, struct change *change, struct error *err)
{
    const struct route *route = sending->route;
    char mask[MAX_COLUMNS];
    struct expectation any = {ANY_COUNT, change};
    bool brings = brings_row(route) && !sending_mask(route, NULL, NULL, new_row, mask);
    bool has_new_key = changes_key(route, old_row, new_row);
    bool may_make_twin =
        route->may_meet_key && table_record_collapses(route->record) &&
        (has_new_key || memcmp(route->finds_row, route->dedup_key, route->shape.column_count) != 0);
    bool leaves_a_mark = has_new_key && route->write == WRITE_SOFT_DELETE;
    bool needs_move = (has_new_key && route->newest_column != NO_COLUMN) ||
                      changes_identity_column(route, old_row, new_row) ||
                      (old_row != new_row &&
                       route->table->chunk_column != NULL); /* no update may move it to another chunk */
    bool moves = leaves_a_mark || (needs_move && route->may_delete_freely);
    bool purges = leaves_a_mark ||
                  (has_new_key && route->may_meet_key && route->may_upsert && route->may_delete_freely);
    return (!purges || (meet_reuse(sending, new_row, change, err) &&
                        sending_one(sending, FOR_PURGE, old_row, new_row, any, err))) &&
           sending_one(sending, moves ? FOR_MOVE : FOR_UPDATE, old_row, new_row,
                       !brings && counts_updates(route) ? (struct expectation){1, change} : any, err) &&
           (!brings || sending_one(sending, FOR_BRING, old_row, new_row, any, err)) &&
           (!may_make_twin ||
            sending_one(sending, FOR_TWIN, new_row, new_row, (struct expectation){0, change}, err));
}

bool rows_send_change(struct pipeline *pipeline, struct route *route, struct change *change,
                      struct error *err)
{
    struct sending sending = {pipeline, route, change->time_us};
    struct value old_row[MAX_COLUMNS];
    struct value new_row[MAX_COLUMNS];
    bool has_old_row = change->kind == RECORD_DELETE || change->old_tuple.size > 0;
    if (has_old_row)
        sending_decode(route, change->old_tuple, old_row);
    if (change->kind == RECORD_DELETE)
        return sending_one(&sending, FOR_DELETE, old_row, old_row,
                           (struct expectation){may_miss(route) ? ANY_COUNT : 1, change}, err);
    sending_decode(route, change->new_tuple, new_row);
    return change->kind == RECORD_INSERT
               ? send_insert(&sending, new_row, change, err)
               : send_update(&sending, has_old_row ? old_row : new_row, new_row, change, err);
}

static struct tuples gather(const struct row_set *set, enum row_action action, struct bytes *room)
{
    struct tuples tuples = {room, 0};
    for (size_t i = 0; i < set->count; i++)
        if ((set->rows[i]->actions & action) != 0)
            room[tuples.count++] = set->rows[i]->tuple;
    return tuples;
}

/* Moves those that have every value to the front, and returns their number. */
static size_t put_whole_first(const struct route *route, struct tuples tuples)
{
    struct value row[MAX_COLUMNS];
    char mask[MAX_COLUMNS];
    size_t whole = 0;
    for (size_t i = 0; i < tuples.count; i++) {
        struct bytes tuple = tuples.items[i];
        sending_decode(route, tuple, row);
        if (!sending_mask(route, NULL, NULL, row, mask)) {
            tuples.items[i] = tuples.items[whole];
            tuples.items[whole++] = tuple;
        }
    }
    return whole;
}

static bool send_updates(const struct sending *sending, struct tuples tuples, struct error *err)
{
    const struct route *route = sending->route;
    struct tuples brought = {tuples.items, brings_row(route) ? put_whole_first(route, tuples) : 0};
    struct tuples others = {tuples.items + brought.count, tuples.count - brought.count};
    return sending_many(sending, FOR_UPDATE, brought, false, err) &&
           sending_many(sending, FOR_BRING, brought, false, err) &&
           sending_many(sending, FOR_UPDATE, others, counts_updates(route), err);
}

bool rows_send_set(const struct sending *sending, const struct row_set *set, struct error *err)
{
    const struct route *route = sending->route;
    struct bytes *room = memory_resize(NULL, set->count * sizeof *room);
    bool ok = sending_many(sending, FOR_DELETE, gather(set, ROW_DELETE, room), !may_miss(route), err) &&
              send_updates(sending, gather(set, ROW_UPDATE, room), err);
    struct tuples inserts = gather(set, ROW_INSERT, room);
    if (!route->may_meet_key || (route->may_upsert && inserts.count < SMALLEST_SET))
        ok = ok && sending_copy(sending, inserts, err);
    else
        ok = ok && dedup_send_inserts(sending, set, err);
    free(room);
    return ok;
}
