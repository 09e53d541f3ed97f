#include "subscriber/engine/state.h"

#include "core/base/text.h"

#include <assert.h>

struct table_status *state_table(const struct subscription_state *state, const char *label)
{
    struct table_status *table;
    HASH_FIND_STR(state->tables, label, table);
    return table;
}

void state_add_table(struct subscription_state *state, struct table_status *table)
{
    assert(state_table(state, table->label) == NULL);
    HASH_ADD_KEYPTR(hh, state->tables, table->label, strlen(table->label), table);
}

void state_remove_table(struct subscription_state *state, struct table_status *table)
{
    /* The stream has passed over the notices of its name, and one may say that it is back. */
    if (table_has_position(table))
        state_want(state, table->label);
    json_object_del(state->replaced, table->label);
    HASH_DEL(state->tables, table);
}

struct subscription_state state_blank(const struct subscription_state *state)
{
    return (struct subscription_state){.is_one_way = state->is_one_way,
                                       .lacks_source = state->lacks_source,
                                       .heard_us = state->heard_us,
                                       .claimed = state->claimed};
}

void state_reset(struct subscription_state *state)
{
    assert(state->tables == NULL);
    json_decref(state->wanted);
    json_decref(state->behind);
    json_decref(state->replaced);
    *state = state_blank(state);
}

/* Listing */

void state_want(struct subscription_state *state, const char *label)
{
    const struct table_status *table = state->is_one_way ? state_table(state, label) : NULL;
    if (table == NULL || !table_has_position(table) || labels_have(state->replaced, label))
        labels_add(&state->wanted, label);
}

void state_want_only(struct subscription_state *state, json_t *labels)
{
    json_t *copy = json_copy(labels);
    json_decref(state->wanted);
    state->wanted = copy;
    state->wants_all = false;
}

bool state_wants(const struct subscription_state *state, const char *label)
{
    return state->wants_all || labels_have(state->wanted, label);
}

bool state_wants_any(const struct subscription_state *state)
{
    return state->wants_all || json_object_size(state->wanted) > 0;
}

uint32_t state_oid_of(const struct subscription_state *state, const struct table_status *table)
{
    return table->source_id == state->marker.source_id ? table->oid : 0;
}

void state_take_renames(struct subscription_state *state, const json_t *labels)
{
    if (json_object_size(labels) == 0)
        return;
    EACH_TABLE (state, table) {
        uint32_t oid = state_oid_of(state, table);
        const char *label = json_string_value(json_object_get(labels, text_number(oid).text));
        if (oid != 0 && label != NULL) {
            table_mark_renamed(table, label);
            state_want(state, table->label);
        }
    }
}

void state_find_renames(struct subscription_state *state, const struct schema *schema)
{
    json_t *labels = json_object();
    for (const struct table_definition *source = schema->tables;
         source < schema->tables + schema->table_count; source++) {
        const struct table_status *table = state_table(state, source->label);
        if (source->oid != 0 && (table == NULL || table->oid != source->oid || table->renamed_to != NULL))
            json_object_set_new(labels, text_number(source->oid).text, text_to_json(source->label));
    }
    state_take_renames(state, labels);
    json_decref(labels);
}

/* Batches */

static void take_notice(struct subscription_state *state, const struct batch *batch,
                        const struct notice *notice)
{
    struct table_status *table = state_table(state, notice->label);
    /* A snapshot leaves out a table that has just been replaced, and only the notice of that follows. */
    if (notice->kind == NOTICE_ADDED || notice->kind == NOTICE_LINEAGE ||
        /* Its record may move on with the former table, in a listing that must then have this one too. */
        notice->reason_code == REASON_NEW_TABLE || (table == NULL && notice->kind != NOTICE_GONE))
        state_want(state, notice->label);
    if (table == NULL)
        return;
    assert(!labels_have(state->claimed, table->label));
    const struct marker *start = table_has_position(table) ? &table->position : &state->marker;
    /* A batch that ends within its only transaction ends where the last did. */
    if (notice->kind == NOTICE_UNPROVEN)
        table_mark_unproven(table, notice->reason,
                            GREATER(batch->end.commit.end_lsn, start->commit.end_lsn + 1));
    table->is_written |= notice->kind == NOTICE_WRITTEN;
    if (notice->reason_code == REASON_NEW_TABLE)
        table->oid = 0;
}

static void add_labels(json_t **set, const json_t *array)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_is_string(json_array_get(array, i)))
            labels_add(set, json_string_value(json_array_get(array, i)));
}

void state_take_batch(struct subscription_state *state, const struct batch *batch)
{
    if (batch->behind != NULL) {
        json_t *labels = json_loads(batch->behind, 0, NULL);
        labels_clear(&state->behind);
        add_labels(&state->behind, labels);
        json_decref(labels);
    }
    for (size_t i = 0; i < batch->notice_count; i++)
        take_notice(state, batch, &batch->notices[i]);
    for (size_t i = 0; i < batch->rename_count; i++) {
        const struct rename *rename = &batch->renames[i];
        struct table_status *table = state_table(state, rename->label);
        state_want(state, rename->label);
        if (table != NULL && rename->now != NULL)
            table_mark_renamed(table, rename->now);
    }
    EACH_LABEL (state->is_one_way ? batch->replaced : NULL, label)
        labels_add(&state->replaced, label);
    if (batch->heartbeat_us != 0)
        state->heard_us = batch->heartbeat_us;
}

void state_advance(struct subscription_state *state, const struct batch *batch)
{
    assert(!batch->ends_in_transaction);
    if (batch->only_tables == NULL) {
        state->marker = batch->end;
        return;
    }
    assert(batch->end.commit.end_lsn <= state->marker.commit.end_lsn);
    EACH_LABEL (batch->only_tables, label) {
        struct table_status *table = state_table(state, label);
        assert(!labels_have(state->claimed, label)); /* its job writes as of the position that it has */
        if (table != NULL && table_has_position(table))
            table->position = batch->end;
    }
}

/* Positions */

static json_t *tables_at(json_t *positions, const struct marker *marker)
{
    for (size_t i = 0; i < json_array_size(positions); i++)
        if ((uint64_t)number_field(json_array_get(positions, i), "end_lsn") == marker->commit.end_lsn)
            return json_object_get(json_array_get(positions, i), "tables");
    json_t *position =
        json_pack("{s[] sI sI sI sI sI sI sI sI}", "tables", "source_id", (json_int_t)marker->source_id,
                  "epoch", (json_int_t)marker->epoch, "timeline", (json_int_t)marker->timeline, "commit_lsn",
                  (json_int_t)marker->commit.lsn, "end_lsn", (json_int_t)marker->commit.end_lsn, "xid",
                  (json_int_t)marker->commit.xid, "commit_time_us", (json_int_t)marker->commit.time_us,
                  "block", (json_int_t)marker->block);
    json_array_append_new(positions, position);
    return json_object_get(position, "tables");
}

static void add_set(json_t **positions, json_t *set, const char *flag)
{
    if (json_object_size(set) == 0)
        return;
    json_t *labels = json_array();
    EACH_LABEL (set, label)
        json_array_append_new(labels, text_to_json(label));
    *positions = *positions != NULL ? *positions : json_array();
    json_array_append_new(*positions, json_pack("{so sb}", "tables", labels, flag, true));
}

json_t *state_positions_to_json(const struct subscription_state *state, const struct batch *batch)
{
    json_t *positions = NULL;
    EACH_TABLE (state, table) {
        if (!table_has_position(table))
            continue;
        bool moves = batch != NULL && labels_have(batch->only_tables, table->label);
        positions = positions != NULL ? positions : json_array();
        json_array_append_new(tables_at(positions, moves ? &batch->end : &table->position),
                              text_to_json(table->label));
    }
    add_set(&positions, state->behind, "is_upstream");
    add_set(&positions, state->replaced, "is_replaced");
    return positions;
}

void state_positions_from_json(struct subscription_state *state, const json_t *positions)
{
    labels_clear(&state->behind);
    labels_clear(&state->replaced);
    for (size_t i = 0; i < json_array_size(positions); i++) {
        const json_t *at = json_array_get(positions, i);
        const json_t *labels = json_object_get(at, "tables");
        if (flag_field(at, "is_upstream") || flag_field(at, "is_replaced")) {
            add_labels(flag_field(at, "is_upstream") ? &state->behind : &state->replaced, labels);
            continue;
        }
        struct marker marker = {
            .source_id = (uint64_t)number_field(at, "source_id"),
            .epoch = (uint64_t)number_field(at, "epoch"),
            .timeline = (uint32_t)number_field(at, "timeline"),
            .commit = {(uint64_t)number_field(at, "commit_lsn"), (uint64_t)number_field(at, "end_lsn"),
                       (uint32_t)number_field(at, "xid"), number_field(at, "commit_time_us")},
            .block = (uint64_t)number_field(at, "block")};
        for (size_t n = 0; n < json_array_size(labels); n++) {
            const char *label = json_string_value(json_array_get(labels, n));
            struct table_status *table = label != NULL ? state_table(state, label) : NULL;
            if (table != NULL)
                table->position = marker;
        }
    }
}

void state_clear_position(struct subscription_state *state, struct table_status *table)
{
    table->position = (struct marker){0};
    json_object_del(state->replaced, table->label);
}

struct marker state_oldest_position(const struct subscription_state *state)
{
    const struct marker *oldest = &state->marker;
    EACH_TABLE (state, table)
        if (table_has_position(table) && table->position.commit.end_lsn < oldest->commit.end_lsn)
            oldest = &table->position;
    return *oldest;
}

/* Completeness */

bool state_is_current(const struct subscription_state *state, const struct table_status *table)
{
    return table->state == TABLE_LIVE && !table_has_position(table) && table->unproven_lsn == 0 &&
           !state_wants(state, table->label);
}

/* A table that is stale again as soon as it has caught up still brings this forward, to its last snapshot. */
int64_t state_completeness_us(const struct subscription_state *state)
{
    int64_t time_us = state->heard_us;
    if (time_us == 0 || state_wants_any(state))
        return state->complete_through_us;
    EACH_TABLE (state, table)
        if (!state_is_current(state, table))
            time_us = LESSER(time_us, GREATER(table->complete_us, state->complete_through_us));
    return time_us;
}
