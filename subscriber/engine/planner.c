#include "subscriber/engine/planner.h"

static bool is_free(const struct situation *situation, const struct table_status *table)
{
    return !table_has_position(table) && !labels_have(situation->held, table->label);
}

bool planner_is_free(const struct situation *situation, const char *label)
{
    const struct table_status *table = state_table(situation->state, label);
    return table != NULL ? is_free(situation, table) : !labels_have(situation->held, label);
}

static bool are_all_free(const struct situation *situation)
{
    EACH_TABLE (situation->state, table)
        if (table_has_position(table))
            return false;
    return json_object_size(situation->held) == 0;
}

static bool needs_rows_now(const struct situation *situation, const struct table_status *table)
{
    bool is_paced = table_is_stale(table) && !table->wants_backfill && !situation->is_awaited &&
                    situation->now_ms < table->paced_ms;
    return table_needs_rows(table) && !is_paced && situation->now_ms >= table->not_before_ms &&
           is_free(situation, table);
}

static json_t *find_due(const struct situation *situation, bool with_wanted)
{
    json_t *tables = NULL;
    EACH_TABLE (situation->state, table)
        if (needs_rows_now(situation, table))
            labels_add(&tables, table->label);
    EACH_LABEL (situation->state->wanted, label)
        if (with_wanted && planner_is_free(situation, label))
            labels_add(&tables, label);
    return tables;
}

bool planner_sync_is_due(const struct situation *situation, json_t **tables)
{
    bool may_list = situation->now_ms >= situation->list_from_ms;
    *tables = find_due(situation, may_list);
    bool is_due = *tables != NULL || (may_list && situation->state->wants_all);
    if (situation->lists_all_at_once)
        is_due = is_due && are_all_free(situation);
    if (situation->lists_all_at_once || situation->state->wants_all)
        labels_clear(tables);
    return is_due;
}

void planner_choose_listing(const struct situation *situation, const struct schema *schema, json_t **tables,
                            json_t **still_wanted)
{
    const struct subscription_state *state = situation->state;
    *still_wanted = NULL;
    EACH_LABEL (state->wanted, label)
        if (!planner_is_free(situation, label))
            labels_add(still_wanted, label);
    *tables = find_due(situation, true);
    if (!state->wants_all && !situation->lists_all_at_once)
        return;
    EACH_TABLE (state, table)
        labels_add(is_free(situation, table) ? tables : still_wanted, table->label);
    for (size_t i = 0; i < schema->table_count; i++)
        labels_add(planner_is_free(situation, schema->tables[i].label) ? tables : still_wanted,
                   schema->tables[i].label);
}

bool planner_can_prove(const struct situation *situation, const struct table_status *table)
{
    return table != NULL && table->unproven_lsn != 0 && table->state == TABLE_LIVE &&
           is_free(situation, table) && !state_wants(situation->state, table->label);
}

json_t *planner_proof_tables(const struct situation *situation, enum proof_scope scope)
{
    json_t *tables = NULL;
    EACH_TABLE (situation->state, table) {
        if (!planner_can_prove(situation, table) || (scope == PROVE_WRITTEN && !table->is_written))
            continue;
        labels_add(&tables, table->label);
        if (table->unproven_leaves != NULL)
            json_object_set_new_nocheck(tables, table->label, json_deep_copy(table->unproven_leaves));
    }
    return tables;
}
