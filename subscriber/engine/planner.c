#include "subscriber/engine/planner.h"

static bool waits(const struct situation *situation, const char *label)
{
    return labels_have(situation->held, label) || labels_have(situation->put_off, label);
}

static bool is_free(const struct situation *situation, const struct table_status *table)
{
    return !table_has_position(table) && !waits(situation, table->label);
}

bool planner_is_free(const struct situation *situation, const char *label)
{
    const struct table_status *table = state_table(situation->state, label);
    return table != NULL ? is_free(situation, table) : !waits(situation, label);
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

/* Both names of a renamed table are listed together, and so on where names have gone round. */
static void add_other_names(const struct subscription_state *state, json_t **labels)
{
    for (size_t count = 0; count < json_object_size(*labels);) {
        count = json_object_size(*labels);
        EACH_TABLE (state, table) {
            if (table->renamed_to != NULL &&
                labels_have(*labels, table->label) != labels_have(*labels, table->renamed_to)) {
                labels_add(labels, table->label);
                labels_add(labels, table->renamed_to);
            }
        }
    }
}

/* Those of the tables that must wait for another are added to `put_off`. */
static void follow_renames(const struct situation *situation, json_t **tables, json_t **put_off)
{
    json_t *waiting = NULL;
    add_other_names(situation->state, tables);
    EACH_TABLE (situation->state, table)
        if (table->renamed_to != NULL &&
            !(is_free(situation, table) && planner_is_free(situation, table->renamed_to)))
            labels_add(&waiting, table->label);
    add_other_names(situation->state, &waiting);
    EACH_LABEL (waiting, label)
        if (json_object_del(*tables, label) == 0)
            labels_add(put_off, label);
    json_decref(waiting);
    if (json_object_size(*tables) == 0)
        labels_clear(tables);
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
    json_t *put_off = NULL;
    *tables = find_due(situation, may_list);
    follow_renames(situation, tables, &put_off);
    json_decref(put_off);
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
    if (state->wants_all || situation->lists_all_at_once) {
        EACH_TABLE (state, table)
            labels_add(is_free(situation, table) ? tables : still_wanted, table->label);
        for (size_t i = 0; i < schema->table_count; i++)
            labels_add(planner_is_free(situation, schema->tables[i].label) ? tables : still_wanted,
                       schema->tables[i].label);
    }
    follow_renames(situation, tables, still_wanted);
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
