#include "subscriber/sinks/postgres/sync/enlist.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "subscriber/sinks/postgres/create.h"
#include "subscriber/sinks/postgres/departures.h"
#include "subscriber/sinks/postgres/fit.h"
#include "subscriber/sinks/postgres/reuse.h"
#include "subscriber/sinks/postgres/schema/known.h"

/* Tables per transaction, each of which holds a few locks. */
#define TABLES_PER_COMMIT 100

/* A snapshot has a table only once the watch has announced it. A heartbeat from after the table's definition
 * comes after that notice. A topic's sender does not ask again, so its word holds. */
static bool may_be_unannounced(const struct enlisting *work, const struct table_record *table)
{
    int64_t defined_us = number_field(table->source, FACT_DEFINED_US);
    return defined_us != 0 && work->state->base.heard_us <= defined_us &&
           !feed_is_one_way(work->context->feed);
}

static bool let_go(const struct enlisting *work, struct error *err)
{
    EACH_LABEL (work->listing->tables, label) {
        struct table_record *table = target_state_table(work->state, label);
        if (table != NULL && schema_table(work->listing->snapshot->schema, table->base.label) == NULL &&
            !may_be_unannounced(work, table) &&
            !target_state_let_go(work->target->pg, work->state, table, err))
            return false;
    }
    return true;
}

static void note_source(const struct enlisting *work, struct table_record *table,
                        const struct table_definition *source)
{
    table_record_note_source(table, source);
    departures_take_snapshot(work->state, table, source);
}

static void announce_departures(const struct enlisting *work, const struct table_record *table)
{
    struct error note;
    departures_describe(work->state, table, &note);
    log_failure(LOG_LEVEL_INFO, &note);
}

bool enlist_is_new_on_source(const struct target_state *state, const struct table_definition *source)
{
    for (size_t i = 0; i < source->leaf_count; i++)
        if (source->leaves[i].oid <= state->first_oid)
            return false;
    return state->first_oid != 0;
}

static bool begin_without_history(const struct enlisting *work, const struct table_definition *source,
                                  struct table_record *table, struct error *err)
{
    table_mark_synced(&table->base);
    table->lacks_history = true;
    table->history_from_us = source->time[0] != '\0' ? work->listing->snapshot->time_us : 0;
    bool ok = !table->lacks_indexes ||
              create_indexes(work->target->pg, work->state->config, source, &table->placement, err);
    table->lacks_indexes = false;
    return ok;
}

/* Changes find their rows by the indexes. */
static bool begin_with_journal(const struct enlisting *work, const struct table_definition *source,
                               struct table_record *table, struct error *err)
{
    table_mark_synced(&table->base);
    table_record_mark_stale(table, "it is new, and has had only what the journal holds", STALE_AGREED);
    if (work->definition->has_all_rows && !source->has_partitions)
        table_record_set_fact(table, FACT_MAY_LACK_ROWS, NULL);
    bool ok = !table->lacks_indexes ||
              create_indexes(work->target->pg, work->state->config, source, &table->placement, err);
    table->lacks_indexes = false;
    return ok;
}

/* A one-way feed's snapshot may be old. Rows that the table has from later changes would then come a second
 * time.
 */
static bool may_fill(const struct enlisting *work, const struct table_definition *source, struct error *err)
{
    const struct subscription_config *config = work->state->config;
    if (!feed_is_one_way(work->context->feed) || config->own == OWN_ALWAYS)
        return true;
    error_set(err, ERROR_BLOCKING, "%s has rows on the target already, which the topic may bring again",
              source->label);
    error_table(err, source->label);
    error_identify(err, "filled before %llu", (unsigned long long)work->listing->snapshot->id);
    error_detail(err, "The topic's copy is of %s, and every change since is applied after it.",
                 clock_format(work->listing->snapshot->time_us).text);
    error_hint(
        err,
        "Empty the table, or set \"own: true\" to have it made equal to that copy first. If its rows are not from this source, run \"runnel resume %s --accept %s\".",
        config->name, err->id);
    return answers_has(work->context->answers, err->id, ANSWER_ACCEPT);
}

/* A copy may leave debris, which must then be deleted. So a table that has, or may get, rows of the target's
 * own is filled by a reconcile instead. */
static bool enlist(const struct enlisting *work, const struct table_definition *source,
                   const struct target_table *there, bool *is_back, struct error *err)
{
    struct pg *pg = work->target->pg;
    struct placement placement = target_state_placement(work->state, source);
    struct table_record *table;
    bool is_filled = false;
    if (!(there != NULL ? tables_has_rows(pg, there, &is_filled, err)
                        : create_table(pg, work->state->config, work->listing->snapshot->schema, source,
                                       &placement, err)) ||
        !target_state_recall(pg, work->state, source->label,
                             name_label(placement.schema, placement.name).text, &table, err))
        return false;
    if (table != NULL && is_filled && table_record_note_oid(work->state, table, there->oid)) {
        reuse_note_snapshot(work->state, table, work->listing->snapshot->schema);
        *is_back = known_is_of(json_object_get(table->source, "columns"), source);
        json_object_del(table->source, "columns");
        table_record_mark_stale(table, "it is published again",
                                (work->definition != NULL ? 0 : STALE_SUSPENDS) | STALE_AGREED);
        return true;
    }
    if (is_filled && !may_fill(work, source, err))
        return false;
    bool lacks_indexes = work->state->config->origin_column == NULL &&
                         (there == NULL || (table != NULL && table->lacks_indexes));
    if (table != NULL && !target_state_remove_table(pg, work->state, table, err))
        return false;
    table = target_state_add_table(work->state, source->schema, source->name);
    departures_enlist(work->state, table);
    note_source(work, table, source);
    table->lacks_indexes = lacks_indexes;
    table->rows = is_filled || work->state->config->own == OWN_NEVER ? ROWS_WERE_THERE : ROWS_ALL_SENT;
    if (source->has_partitions)
        announce_departures(work, table);
    if (placement.policy.copy == COPY_NOTHING && !enlist_is_new_on_source(work->state, source))
        return begin_without_history(work, source, table, err);
    if (work->definition != NULL && !is_filled)
        return begin_with_journal(work, source, table, err);
    if (table->rows == ROWS_ALL_SENT)
        return true;
    table_mark_synced(&table->base);
    table_record_mark_stale(table, is_filled ? "the target has rows in it already" : "it is yet to be filled",
                            STALE_SUSPENDS | STALE_AGREED | STALE_FILLS);
    return true;
}

/* Since the tables were loaded, another origin may have created the table, and anybody may have listed it. */
static bool enlist_in_turn(const struct enlisting *work, const struct table_definition *source, bool *is_back,
                           struct error *err)
{
    struct pg *pg = work->target->pg;
    const struct subscription_config *config = work->state->config;
    struct placement placement = target_state_placement(work->state, source);
    struct target_tables anew = {0};
    struct findings findings = {0};
    struct fit fit = {work->target, work->state, work->listing->snapshot->schema, work->tables,
                      .findings = &findings};
    bool ok = create_take_turn(pg, config, err);
    if (ok && config->origin_column != NULL && tables_find(work->tables, source->label) == NULL) {
        fit.tables = &anew;
        ok = tables_load(pg, config, json_pack("[o]", tables_name(source->label, &placement)), &anew, err) &&
             (anew.by_label == NULL || fit_table(&fit, source, err));
    } else {
        ok = ok && fit_owner(&fit, source, err);
    }
    ok = ok && findings_pass(&findings, err) &&
         enlist(work, source, tables_find(fit.tables, source->label), is_back, err);
    findings_free(&findings);
    tables_free(&anew);
    return ok;
}

static bool take_table(const struct enlisting *work, const struct table_definition *source, struct error *err)
{
    bool was_listed = target_state_table(work->state, source->label) != NULL;
    bool is_back = false; /* the same table was let go, and the target has its rows of that time */
    if (!was_listed && !enlist_in_turn(work, source, &is_back, err))
        return false;
    struct table_record *table = target_state_table(work->state, source->label);
    note_source(work, table, source);
    if (work->definition == NULL)
        return true;
    if (was_listed)
        table_record_mark_stale(table, reason_text(REASON_NEW_TABLE), 0);
    table_record_set_fact(table, FACT_DEFINED_US, json_integer(work->listing->snapshot->time_us));
    table_record_set_fact(table, FACT_FIRST_ROWS,
                          json_integer(is_back ? 0 : (json_int_t)work->listing->snapshot->lsn));
    return true;
}

bool enlist_tables(const struct enlisting *work, struct error *err)
{
    struct pg *pg = work->target->pg;
    if (work->state->first_oid == 0)
        work->state->first_oid = work->listing->snapshot->last_oid;
    if (!pg_exec(pg, err, "BEGIN") || !let_go(work, err))
        return false;
    for (size_t i = 0; i < work->listing->snapshot->schema->table_count; i++) {
        const struct table_definition *source = &work->listing->snapshot->schema->tables[i];
        if (!take_table(work, source, err))
            return false;
        if ((i + 1) % TABLES_PER_COMMIT == 0 &&
            !(target_state_save_and_commit(pg, work->state, err) && pg_exec(pg, err, "BEGIN")))
            return false;
    }
    if (work->definition == NULL && work->state->config->schema != SCHEMA_FULL) /* which has further steps */
        listing_settle_wanted(work->listing, &work->state->base);
    if (!target_state_save_and_commit(pg, work->state, err))
        return false;
    crash_point("tables_created");
    return true;
}
