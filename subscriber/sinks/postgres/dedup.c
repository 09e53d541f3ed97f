#include "subscriber/sinks/postgres/dedup.h"

#include "core/base/datetime.h"
#include "subscriber/stream/fold.h"

#include <stdlib.h>

#define LEAST_ROWS_PER_SERIES 3

/* Its key starts with its mask, so that rows with the same NULLs sort together. */
struct keyed_row {
    struct folded_row row; /* first, for fold_compare_rows() */
    size_t turn;           /* how many rows with its key come before it, on the target too */
    size_t series_size;    /* of the part of its key before the time */
    bool is_surely_new;
};

bool dedup_overwrites(enum dedup_rule rule)
{
    return rule == DEDUP_OVERRIDE || rule == DEDUP_MERGE || rule == DEDUP_NEWEST;
}

/* Tags before the time, as in the index. */
static struct bytes key_of(const struct route *route, struct bytes tuple, struct buffer *key,
                           size_t *series_size)
{
    struct value values[MAX_COLUMNS];
    size_t time = route->time_column;
    sending_decode(route, tuple, values);
    key->size = 0;
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (route->dedup_key[i])
            buffer_add_byte(key, values[i].state == VALUE_NULL ? MASK_NULL : MASK_PLAIN);
    buffer_add_byte(key, 0);
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (route->dedup_key[i] && i != time)
            fold_add_to_key(key, values[i].text);
    *series_size = key->size;
    if (time != NO_COLUMN && route->dedup_key[time])
        fold_add_to_key(key, values[time].text);
    return buffer_bytes(key);
}

static size_t sort_inserts(const struct route *route, const struct row_set *set, struct arena *arena,
                           struct keyed_row **rows)
{
    struct buffer key = {0};
    size_t count = 0;
    for (size_t i = 0; i < set->count; i++) {
        if ((set->rows[i]->actions & ROW_INSERT) == 0)
            continue;
        struct keyed_row *row = rows[count++] = arena_take(arena, sizeof **rows);
        *row = (struct keyed_row){.row = *set->rows[i]};
        row->row.key = arena_copy(arena, key_of(route, row->row.tuple, &key, &row->series_size));
    }
    buffer_free(&key);
    qsort((void *)rows, count, sizeof *rows, fold_compare_rows);
    return count;
}

static bool starts_series(struct keyed_row *const *rows, size_t i)
{
    return i == 0 || !bytes_equal((struct bytes){rows[i]->row.key.data, rows[i]->series_size},
                                  (struct bytes){rows[i - 1]->row.key.data, rows[i - 1]->series_size});
}

/* Most rows are later than all of their series on the target, and one look-up a series shows which. */
static bool find_new_rows(const struct sending *sending, struct keyed_row **rows, size_t count,
                          struct tuples room, struct arena *arena, struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (starts_series(rows, i))
            room.items[room.count++] = rows[i]->row.tuple;
    if (room.count == 0 || room.count * LEAST_ROWS_PER_SERIES > count)
        return true;
    PGresult *result = sending_ask(sending, FOR_LATEST, room, err);
    if (result == NULL)
        return false;
    int64_t *latest_us = arena_take(arena, room.count * sizeof *latest_us);
    for (size_t i = 0; i < room.count; i++)
        latest_us[i] = INT64_MAX;
    for (int row = 0; row < PQntuples(result); row++) {
        int64_t time_us = INT64_MIN;
        if (PQgetisnull(result, row, 1) || datetime_parse_utc(bytes_of(PQgetvalue(result, row, 1)), &time_us))
            latest_us[(size_t)pg_integer(result, row, 0) % room.count] = time_us;
    }
    PQclear(result);
    for (size_t i = 0, series = 0; i < count; i++) {
        int64_t time_us;
        series += starts_series(rows, i);
        rows[i]->is_surely_new =
            datetime_parse_utc(bytes_of(rows[i]->row.key.data + rows[i]->series_size + 1), &time_us) &&
            time_us > latest_us[series - 1];
    }
    return true;
}

static bool find_turns(const struct sending *sending, struct keyed_row **rows, size_t count,
                       struct tuples room, struct arena *arena, struct error *err)
{
    if (sending->route->series_key != NULL && !find_new_rows(sending, rows, count, room, arena, err))
        return false;
    struct keyed_row **asked = (struct keyed_row **)arena_take(arena, count * sizeof *asked);
    for (size_t i = 0; i < count; i++) {
        if (!rows[i]->is_surely_new && (i == 0 || !bytes_equal(rows[i]->row.key, rows[i - 1]->row.key))) {
            asked[room.count] = rows[i];
            room.items[room.count++] = rows[i]->row.tuple;
        }
    }
    PGresult *found = room.count > 0 ? sending_ask(sending, FOR_PROBE, room, err) : NULL;
    if (room.count > 0 && found == NULL)
        return false;
    for (int row = 0; room.count > 0 && row < PQntuples(found); row++)
        asked[(size_t)pg_integer(found, row, 0) % room.count]->turn = 1;
    PQclear(found);
    for (size_t i = 1; i < count; i++)
        if (bytes_equal(rows[i]->row.key, rows[i - 1]->row.key))
            rows[i]->turn = rows[i - 1]->turn + 1;
    return true;
}

static int compare_turns(const void *a, const void *b)
{
    const struct keyed_row *left = *(struct keyed_row *const *)a;
    const struct keyed_row *right = *(struct keyed_row *const *)b;
    return left->turn != right->turn ? (left->turn > right->turn) - (left->turn < right->turn)
                                     : fold_compare_rows(a, b);
}

static bool send_repeats(const struct sending *sending, struct keyed_row **rows, size_t count,
                         struct tuples room, struct error *err)
{
    struct route *route = sending->route;
    if (route->rule == DEDUP_REJECT || route->reuse != REUSE_HARMLESS)
        sending->pipeline->on_miscount(sending->pipeline->context, &(struct expectation){1, NULL}, 0);
    else
        table_record_note_repeat(route->record);
    qsort((void *)rows, count, sizeof *rows, compare_turns);
    for (size_t i = 0; dedup_overwrites(route->rule) && i < count; i++) {
        room.items[room.count++] = rows[i]->row.tuple;
        if (i + 1 < count && rows[i + 1]->turn == rows[i]->turn)
            continue;
        if (!sending_many(sending, FOR_OVERWRITE, room, false, err))
            return false;
        room.count = 0;
    }
    return true;
}

/* Of rows with the same NULLs. */
static bool send_group(const struct sending *sending, struct keyed_row **rows, size_t count,
                       struct arena *arena, struct error *err)
{
    struct tuples room = {arena_take(arena, count * sizeof(struct bytes)), 0};
    if (!find_turns(sending, rows, count, room, arena, err))
        return false;
    struct tuples fresh = room;
    size_t repeats = 0;
    for (size_t i = 0; i < count; i++) {
        if (rows[i]->turn == 0)
            fresh.items[fresh.count++] = rows[i]->row.tuple;
        else
            rows[repeats++] = rows[i];
    }
    return sending_copy(sending, fresh, err) &&
           (repeats == 0 || send_repeats(sending, rows, repeats, room, err));
}

bool dedup_send_inserts(const struct sending *sending, const struct row_set *set, struct error *err)
{
    struct arena arena = {0};
    struct keyed_row **rows = (struct keyed_row **)arena_take(&arena, set->count * sizeof *rows);
    size_t count = sort_inserts(sending->route, set, &arena, rows);
    bool ok = true;
    for (size_t first = 0, end = 0; ok && first < count; first = end) {
        while (end < count && text_equal(rows[end]->row.key.data, rows[first]->row.key.data))
            end++;
        ok = send_group(sending, rows + first, end - first, &arena, err);
    }
    arena_free(&arena);
    return ok;
}
