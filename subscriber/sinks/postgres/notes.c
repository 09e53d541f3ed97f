#include "subscriber/sinks/postgres/notes.h"

#include "subscriber/sinks/postgres/departures.h"
#include "subscriber/sinks/postgres/guard.h"
#include "subscriber/sinks/postgres/reuse.h"
#include "subscriber/sinks/postgres/route.h"

static void take_notice(struct target_state *state, struct table_record *record, const struct notice *notice)
{
    if (notice->kind == NOTICE_GONE || notice->kind == NOTICE_LINEAGE ||
        notice->reason_code == REASON_ALTERED_OBJECTS ||
        (notice->kind == NOTICE_TRUNCATED && table_record_keeps_deleted(record)))
        return;
    /* It has been stale since its definition, and has had every change since. */
    if (notice->kind == NOTICE_ADDED && table_is_stale(&record->base) &&
        json_object_get(record->source, FACT_FIRST_ROWS) != NULL)
        return;
    /* A snapshot has the definition, in step with the rows. Whoever follows that decides what is stale. */
    bool is_followed = state->config->schema != SCHEMA_NONE;
    if (notice->kind == NOTICE_ALTERED || (is_followed && notice->reason_code == REASON_COLUMNS)) {
        if (is_followed && (notice->reason_code != REASON_ALTERED_PARTITIONS ||
                            table_record_follows_partitions(state, record)))
            state_want(&state->base, record->base.label);
        if (notice->reason_code == REASON_COLUMNS)
            departures_note_new_columns(record);
    } else if (notice->kind == NOTICE_RETIRED) {
        struct departure departure = departure_parse(notice->reason);
        departures_take_notice(state, record, &departure);
    } else if (notice->kind == NOTICE_SERIES) {
        table_record_mark_part_stale(record, json_loads(notice->reason, 0, NULL),
                                     "the tags of a series have changed", STALE_UNGUARDED);
    } else {
        if (notice->reason_code == REASON_NEW_TABLE || notice->reason_code == REASON_NEW_KEY)
            reuse_note_new_keys(state, record);
        table_record_mark_stale(record, notice->reason, 0);
        if (notice->kind == NOTICE_TRUNCATED)
            guard_note_all_gone(record);
        else if (notice->kind == NOTICE_STALE && notice->reason_code != REASON_RULES)
            guard_note_alteration(record);
    }
}

void notes_take_notices(struct target_state *state, const struct batch *batch)
{
    for (size_t i = 0; i < batch->notice_count; i++) {
        const struct notice *notice = &batch->notices[i];
        enum notice_kind kind = notice->kind;
        struct table_record *record = target_state_table(state, notice->label);
        if (record != NULL && kind == NOTICE_ALTERED && notice->reason_code == REASON_ALTERED_SEQUENCES) {
            reuse_note_break(state, record);
            continue;
        }
        if (state->config->schema == SCHEMA_FULL &&
            (kind == NOTICE_GONE || kind == NOTICE_RETIRED || kind == NOTICE_ALTERED))
            state_want(&state->base, notice->label);
        if (record != NULL && notice->reason_code == REASON_UNSENT_INSERTS)
            table_record_set_fact(record, FACT_MAY_LACK_ROWS, json_true());
        if (record != NULL && kind != NOTICE_UNPROVEN && kind != NOTICE_WRITTEN)
            take_notice(state, record, notice);
    }
}

static bool any_route(const struct batch *batch, bool (*holds)(const struct route *route))
{
    for (const struct batch_shape *shape = batch->shapes; shape != NULL; shape = shape->hh.next)
        if (shape->route != NULL && holds(shape->route))
            return true;
    return false;
}

static bool has_time(const struct route *route)
{
    return route->time_column != NO_COLUMN;
}

static bool has_repeats(const struct route *route)
{
    return route->record->has_repeats && table_record_collapses(route->record);
}

void notes_take_event_times(const struct batch *batch)
{
    struct value values[MAX_COLUMNS];
    if (!any_route(batch, has_time))
        return;
    for (size_t i = 0; i < batch->change_count; i++) {
        const struct change *change = &batch->changes[i];
        const struct route *route = change->shape->route;
        int64_t time_us;
        if (change->kind != RECORD_INSERT || route == NULL || route->time_column == NO_COLUMN)
            continue;
        (void)!tuple_decode(change->new_tuple, values, route->time_column + 1);
        if (!event_time_parse(route->time_unit, values[route->time_column].text, &time_us))
            continue;
        struct table_record *record = route->record;
        record->late_rows += record->newest_time_us != 0 && time_us < record->newest_time_us;
        record->newest_time_us = GREATER(record->newest_time_us, time_us);
        record->has_new_times = true;
    }
}

/* By name, the texts of these columns. NULL unless the tuple has them all. */
static json_t *values_of(const struct route *route, struct bytes tuple, const json_t *names)
{
    struct value values[MAX_COLUMNS];
    json_t *found = json_object();
    bool is_whole = tuple_decode(tuple, values, route->shape.column_count);
    for (size_t n = 0; is_whole && n < json_array_size(names); n++) {
        const char *name = json_string_value(json_array_get(names, n));
        size_t i = shape_find_column(&route->shape, name);
        if (i < route->shape.column_count && values[i].state == VALUE_TEXT)
            json_object_set_new(found, name, json_stringn(values[i].text.data, values[i].text.size));
    }
    if (json_object_size(found) > 0 && json_object_size(found) == json_array_size(names))
        return found;
    json_decref(found);
    return NULL;
}

/* Otherwise an update may have changed the key, and not say what it was. */
static bool sends_old_key(const struct route *route)
{
    for (size_t i = 0; route->shape.identity != IDENTITY_FULL && i < route->shape.column_count; i++)
        if (route->dedup_key[i] && !route->shape.columns[i].is_key)
            return false;
    return true;
}

/* Its key, or else its series. NULL if the tuple says neither. */
static json_t *part_of(const struct route *route, struct bytes tuple)
{
    const json_t *facts = route->record->source;
    json_t *key = sends_old_key(route) ? values_of(route, tuple, json_object_get(facts, "key")) : NULL;
    json_t *tags = key == NULL ? values_of(route, tuple, json_object_get(facts, "tags")) : NULL;
    if (tags == NULL)
        return key;
    json_t *series = json_array();
    const char *name;
    json_t *text;
    json_object_foreach (tags, name, text)
        json_array_append(series, text);
    json_decref(tags);
    return series;
}

void notes_mark_row_stale(const struct change *change, const char *reason, unsigned traits)
{
    const struct route *route = change->shape->route;
    if (change->kind == RECORD_DELETE || change->old_tuple.size > 0)
        table_record_mark_part_stale(route->record, part_of(route, change->old_tuple), reason, traits);
    if (change->kind != RECORD_DELETE)
        table_record_mark_part_stale(route->record, part_of(route, change->new_tuple), reason, traits);
}

/* Its updates are not counted, so one may take a row that the target lacks out of the stale parts. */
static bool may_move_unseen(const struct route *route)
{
    return route->shape.presence == PRESENCE_DOUBTFUL && json_array_size(route->record->series) > 0;
}

void notes_take_repeats(const struct batch *batch)
{
    if (!any_route(batch, has_repeats) && !any_route(batch, may_move_unseen))
        return;
    for (size_t i = 0; i < batch->change_count; i++) {
        const struct change *change = &batch->changes[i];
        const struct route *route = change->shape->route;
        if (route == NULL || (change->kind != RECORD_UPDATE && change->kind != RECORD_DELETE))
            continue;
        if (has_repeats(route))
            notes_mark_row_stale(change, "it has repeated keys, and was updated or deleted from", 0);
        else if (change->kind == RECORD_UPDATE && change->old_tuple.size > 0 && may_move_unseen(route))
            notes_mark_row_stale(change, "a row that it may lack has a new key", 0);
    }
}

bool notes_let_go(struct pg *pg, struct target_state *state, const struct batch *batch, struct error *err)
{
    for (size_t i = 0; i < batch->notice_count; i++) {
        struct table_record *record = target_state_table(state, batch->notices[i].label);
        if (batch->notices[i].kind == NOTICE_GONE && record != NULL &&
            !target_state_let_go(pg, state, record, err))
            return false;
    }
    return true;
}
