#include "subscriber/sinks/postgres/review.h"

#include "core/base/log.h"
#include "core/pg/replica_mode.h"
#include "subscriber/sinks/postgres/partition_states.h"
#include "subscriber/sinks/postgres/reuse.h"

#include <stdlib.h>

static bool forget_table(struct pg *pg, struct target_state *state, struct table_record *table,
                         struct error *err)
{
    state_want(&state->base, table->base.label);
    return pg_exec(pg, err, "BEGIN") && target_state_remove_table(pg, state, table, err) &&
           target_state_save_and_commit(pg, state, err);
}

/* The table may have gained a trigger since it was listed, or the role may have lost replica mode. */
static bool check_triggers(const struct target *target, const struct target_table *table, struct error *err)
{
    if (target->is_replica && table->needs_triggers) {
        error_set(err, ERROR_RETRY,
                  "%s has a continuous aggregate now, which needs a connection where triggers fire",
                  table->label);
        return false;
    }
    if (target->is_replica || !table->has_triggers)
        return true;
    char *grant = replica_mode_grant(target->pg, err);
    if (grant == NULL)
        return false;
    error_set(
        err, ERROR_BLOCKING,
        "%s has triggers that would fire again on the target, and the role %s may not set session_replication_role",
        table->label, PQuser(target->pg->conn));
    error_table(err, table->source_label);
    error_hint(err, "Run on the target, then resume: %s", grant);
    free(grant);
    return false;
}

/* The record says that rows go by their tags and time, and no rule is stated for that, or none any more. The
 * table goes on taking changes: a reconcile brings back the rows that were merged, but not those that came
 * and went in the journal. */
static void stop_merging(struct target_state *state, struct table_record *table)
{
    table_record_set_fact(table, "key", json_array());
    table_record_set_fact(table, "may_repeat", json_false());
    table_record_set_fact(table, "passes_over_tags", json_true());
    if (policy_topic(state->config)[0] == '\0') /* for the source's own key */
        state_want(&state->base, table->base.label);
    if (table->has_repeats)
        table_record_mark_stale(
            table, "rows with the same tags and time were merged, and no dedup rule is stated",
            STALE_AGREED | STALE_ROUTINE | (table->lacks_history ? 0 : STALE_REACHES_BACK));
}

static bool review_table(const struct target *target, struct target_state *state,
                         const struct target_tables *tables, struct table_record *table, struct error *err)
{
    if (!text_equal(table->written_into, table_record_into(table).text)) {
        log_info("%s goes into %s from now on, and will be copied anew", table->base.label,
                 table_record_into(table).text);
        return forget_table(target->pg, state, table, err);
    }
    const struct subscription_config *config = state->config;
    if (!text_equal(table->origin_column, policy_origin_column(config)) ||
        !text_equal(table->origin, policy_origin(config))) {
        log_info("%s has another origin or origin column from now on, and will be copied anew",
                 table->base.label);
        return forget_table(target->pg, state, table, err);
    }
    const struct target_table *there = tables_find(tables, table->base.label);
    bool is_renamed = false;
    if ((there == NULL || there->oid != table->target_oid) &&
        !partition_states_find_rename(target->pg, config, table, &is_renamed, err))
        return false;
    if (is_renamed)
        return true;
    if (there == NULL || !table_record_note_oid(state, table, there->oid)) {
        log_warning("%s was dropped on the target or lost its name there, and will be copied anew",
                    table->written_into);
        return forget_table(target->pg, state, table, err);
    }
    table->is_partitioned = there->is_partitioned;
    if (config->own == OWN_NEVER && table->rows != ROWS_WERE_THERE) {
        table->rows = ROWS_WERE_THERE;
        table->base.is_dirty = true;
    }
    if (table_record_note_placement(table))
        table_record_mark_stale(table, "its dedup rule or write mode has changed",
                                STALE_SUSPENDS | STALE_AGREED | STALE_REDOES);
    if (table->placement.policy.dedup.is_default && table_record_collapses(table))
        stop_merging(state, table);
    return (reuse_of(table) != REUSE_DISPLACES || reuse_prepare(target->pg, err)) &&
           share_check(there, err) && check_triggers(target, there, err) &&
           partition_states_check_table(target, config, there, err);
}

bool review_tables(const struct target *target, struct target_state *state,
                   const struct target_tables *tables, struct error *err)
{
    struct table_status *table;
    struct table_status *next;
    HASH_ITER (hh, state->base.tables, table, next)
        if (!labels_have(state->base.claimed, table->label) &&
            !review_table(target, state, tables, (struct table_record *)table, err))
            return false;
    return true;
}

void review_overrides(const struct target_state *state)
{
    const struct overrides *overrides = &state->config->overrides;
    for (size_t i = 0; i < overrides->count; i++) {
        bool is_used = false;
        EACH_RECORD (state, table)
            is_used |= policy_is_used(&overrides->items[i], json_object_get(table->source, FACT_FORMER_NAMES),
                                      table->base.schema, table->base.name);
        if (is_used)
            continue;
        struct error warning;
        policy_describe_idle(&overrides->items[i], &warning);
        log_failure(LOG_LEVEL_WARNING, &warning);
    }
}
