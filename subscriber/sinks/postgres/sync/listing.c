#include "subscriber/sinks/postgres/sync/listing.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "subscriber/sinks/postgres/create.h"
#include "subscriber/sinks/postgres/departures.h"
#include "subscriber/sinks/postgres/fit.h"
#include "subscriber/sinks/postgres/reuse.h"

/* Tables per transaction, each of which holds a few locks. */
#define TABLES_PER_COMMIT 100

static bool is_full(const struct listing *listing)
{
    return listing->state->config->schema == SCHEMA_FULL;
}

static bool let_go(const struct listing *listing, struct error *err)
{
    struct table_record *table;
    struct table_record *next;
    HASH_ITER (hh, listing->state->tables, table, next) {
        if (schema_table(listing->schema, table->label) == NULL &&
            !target_state_let_go(listing->target->pg, listing->state, table, err))
            return false;
    }
    return true;
}

static void note_source(const struct listing *listing, struct table_record *table,
                        const struct table_definition *source)
{
    table_record_note_source(table, source);
    departures_take_snapshot(listing->state, table, source);
}

static void announce_departures(const struct listing *listing, const struct table_record *table)
{
    struct error note;
    departures_describe(listing->state, table, &note);
    log_failure(LOG_LEVEL_INFO, &note);
}

/* A table that was created after the subscription began has no history to leave out. */
static bool is_new_on_source(const struct listing *listing, const struct table_definition *source)
{
    for (size_t i = 0; i < source->leaf_count; i++)
        if (source->leaves[i].oid <= listing->state->first_oid)
            return false;
    return true;
}

static bool begin_without_history(const struct listing *listing, const struct table_definition *source,
                                  struct table_record *table, struct error *err)
{
    table->is_copying = false;
    table->lacks_history = true;
    table->history_from_us = source->time[0] != '\0' ? listing->subscriber->snapshot.time_us : 0;
    bool ok = !table->lacks_indexes ||
              create_indexes(listing->target->pg, listing->state->config, source, &table->placement, err);
    table->lacks_indexes = false;
    return ok;
}

/* A one-way feed's snapshot may be old. Rows that the table has from later changes would then come a second
 * time.
 */
static bool may_fill(const struct listing *listing, const struct table_definition *source, struct error *err)
{
    const struct subscription_config *config = listing->state->config;
    if (!feed_is_one_way(listing->subscriber->feed) || config->own == OWN_ALWAYS)
        return true;
    error_set(err, ERROR_BLOCKING, "%s has rows on the target already, which the topic may bring again",
              source->label);
    error_table(err, source->label);
    error_identify(err, "filled before %llu", (unsigned long long)listing->subscriber->snapshot.id);
    error_detail(err, "The topic's copy is of %s, and every change since is applied after it.",
                 clock_format(listing->subscriber->snapshot.time_us).text);
    error_hint(
        err,
        "Empty the table, or set \"own: true\" to have it made equal to that copy first. If its rows are not from this source, run \"runnel resume %s --accept %s\".",
        config->name, err->id);
    return answers_has(listing->subscriber->answers, err->id, ANSWER_ACCEPT);
}

/* A copy may leave debris, which must then be deleted. So a table that has, or may get, rows of the target's
 * own is filled by a reconcile instead. */
static bool enlist(const struct listing *listing, const struct table_definition *source,
                   const struct target_table *there, struct error *err)
{
    struct pg *pg = listing->target->pg;
    struct placement placement = target_state_placement(listing->state, source);
    struct table_record *table;
    bool is_filled = false;
    if (!(there != NULL
              ? tables_has_rows(pg, there, &is_filled, err)
              : create_table(pg, listing->state->config, listing->schema, source, &placement, err)) ||
        !target_state_recall(pg, listing->state, source->label,
                             name_label(placement.schema, placement.name).text, &table, err))
        return false;
    if (table != NULL && is_filled && table_record_note_oid(listing->state, table, there->oid)) {
        reuse_note_snapshot(listing->state, table, listing->schema);
        json_object_del(table->source, "columns");
        table_record_mark_stale(table, "it is published again", STALE_SUSPENDS | STALE_AGREED);
        return true;
    }
    if (is_filled && !may_fill(listing, source, err))
        return false;
    bool lacks_indexes = listing->state->config->origin_column == NULL &&
                         (there == NULL || (table != NULL && table->lacks_indexes));
    if (table != NULL && !target_state_remove_table(pg, listing->state, table, err))
        return false;
    table = target_state_add_table(listing->state, source->schema, source->name);
    table->is_copying = true;
    departures_enlist(listing->state, table);
    note_source(listing, table, source);
    table->lacks_indexes = lacks_indexes;
    table->is_copying = table->was_empty = !is_filled && listing->state->config->own != OWN_NEVER;
    if (source->has_partitions)
        announce_departures(listing, table);
    if (placement.policy.copy == COPY_NOTHING && !is_new_on_source(listing, source))
        return begin_without_history(listing, source, table, err);
    table_record_mark_stale(table, is_filled ? "the target has rows in it already" : "it is yet to be filled",
                            STALE_SUSPENDS | STALE_AGREED | STALE_FILLS);
    return true;
}

/* Since the round looked, another origin may have created the table, and anybody may have listed it. */
static bool enlist_in_turn(const struct listing *listing, const struct table_definition *source,
                           struct error *err)
{
    struct pg *pg = listing->target->pg;
    const struct subscription_config *config = listing->state->config;
    struct placement placement = target_state_placement(listing->state, source);
    struct target_tables anew = {0};
    struct findings findings = {0};
    struct fit fit = {listing->target, listing->state, listing->schema, listing->tables,
                      .findings = &findings};
    bool ok = create_take_turn(pg, config, err);
    if (ok && config->origin_column != NULL && tables_find(listing->tables, source->label) == NULL) {
        fit.tables = &anew;
        ok = tables_load(pg, config, json_pack("[o]", tables_name(source->label, &placement)), &anew, err) &&
             (anew.by_label == NULL || fit_table(&fit, source, err));
    } else {
        ok = ok && fit_owner(&fit, source, err);
    }
    ok = ok && findings_pass(&findings, err) &&
         enlist(listing, source, tables_find(fit.tables, source->label), err);
    findings_free(&findings);
    tables_free(&anew);
    return ok;
}

bool listing_run(const struct listing *listing, struct error *err)
{
    struct pg *pg = listing->target->pg;
    if (listing->state->first_oid == 0)
        listing->state->first_oid = listing->subscriber->snapshot.last_oid;
    if (!pg_exec(pg, err, "BEGIN") || !let_go(listing, err))
        return false;
    for (size_t i = 0; i < listing->schema->table_count; i++) {
        const struct table_definition *source = &listing->schema->tables[i];
        if (target_state_table(listing->state, source->label) == NULL &&
            !enlist_in_turn(listing, source, err))
            return false;
        note_source(listing, target_state_table(listing->state, source->label), source);
        if ((i + 1) % TABLES_PER_COMMIT == 0 &&
            !(target_state_save_and_commit(pg, listing->state, err) && pg_exec(pg, err, "BEGIN")))
            return false;
    }
    listing->state->needs_tables = is_full(listing); /* until its last step */
    if (!target_state_save_and_commit(pg, listing->state, err))
        return false;
    crash_point("tables_created");
    status_show_target_state(&listing->subscriber->status, listing->state);
    return tables_load_for(pg, listing->state, listing->schema, listing->tables, err);
}
