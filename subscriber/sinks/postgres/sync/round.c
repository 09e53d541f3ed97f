#include "subscriber/sinks/postgres/sync/round.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "subscriber/doubts.h"
#include "subscriber/engine/pages.h"
#include "subscriber/sinks/postgres/dump/full.h"
#include "subscriber/sinks/postgres/dump/partitions.h"
#include "subscriber/sinks/postgres/fit.h"
#include "subscriber/sinks/postgres/kept.h"
#include "subscriber/sinks/postgres/loop.h"
#include "subscriber/sinks/postgres/nesting.h"
#include "subscriber/sinks/postgres/schema/follow.h"
#include "subscriber/sinks/postgres/sync/backfill.h"
#include "subscriber/sinks/postgres/sync/copy.h"
#include "subscriber/sinks/postgres/sync/listing.h"
#include "subscriber/sinks/postgres/sync/reconcile.h"

#include <stdlib.h>

struct round {
    struct subscriber *subscriber;
    struct lease *lease;
    const struct target *target; /* the lease's */
    struct target_state *state;
    const struct schema *schema;
    struct target_tables tables;
    bool is_full;
    struct mirror mirror;
};

const char *round_state(const struct target_state *state)
{
    EACH_RECORD(state, table)
    if (table->stale_reason != NULL)
        return "reconciling";
    return "copying";
}

static bool needs_work(const struct table_record *table)
{
    return table == NULL || table->is_copying || table->stale_reason != NULL;
}

static bool check_fit(struct round *round, struct error *err)
{
    struct findings findings = {0};
    struct fit fit = {round->target, round->state, round->schema, &round->tables, .findings = &findings};
    bool ok = tables_load_for(round->target->pg, round->state, round->schema, &round->tables, err) &&
              fit_database(&fit, err);
    for (size_t i = 0; ok && i < round->schema->table_count; i++)
        if (needs_work(target_state_table(round->state, round->schema->tables[i].label)))
            ok = fit_table(&fit, &round->schema->tables[i], err);
    ok = ok && findings_pass(&findings, err);
    for (size_t i = 0; ok && i < findings.count; i++)
        log_failure(LOG_LEVEL_WARNING, &findings.items[i].error);
    findings_free(&findings);
    return ok;
}

/* The two links of a loop may both have taken their cuts before either had listed its tables. Each looks
 * again after it has, so at least one sees the other before a row is written. */
static bool check_loop_again(struct round *round, struct error *err)
{
    struct feed *feed = round->subscriber->feed;
    struct pg *pg = round->target->pg;
    bool is_possible = false;
    if (!feed_is_one_way(feed) && !loop_is_possible(pg, &is_possible, err))
        return false;
    if (!is_possible)
        return true;
    struct schema *now = feed->ask->describe(feed, pg->stop, err);
    bool ok = now != NULL && loop_check(pg, round->state->config, now, err);
    schema_free(now);
    return ok;
}

static bool settle(struct round *round, const struct comparison *comparison, const struct mapping *mapping,
                   struct error *err)
{
    struct subscriber *subscriber = round->subscriber;
    struct pg *pg = round->target->pg;
    struct table_record *table = target_state_table(round->state, mapping->source->label);
    struct reconcile work = {.comparison = comparison,
                             .mapping = mapping,
                             .state = round->state,
                             .table = table,
                             .repairs = true,
                             .answers = subscriber->answers};
    bool ok = pg_exec(pg, err, "BEGIN") && reconcile_table(&work, err);
    json_decref(work.samples);
    if (!ok)
        return false;
    if (table_record_is_filling(table))
        table->rows_copied = (int64_t)work.source_rows;
    if (mapping->scope.from_us == 0 && mapping->scope.series == NULL) {
        table->lacks_history = false;
        table->history_from_us = 0;
    }
    if (!copy_finish(pg, round->state, mapping, table, err))
        return false;
    crash_point("repair_before_commit");
    if (!target_state_commit(pg, round->state, err))
        return false;
    answers_use_up(subscriber->answers, work.guard_id);
    if (work.corrections_id[0] != '\0')
        answers_use_up(subscriber->answers, work.corrections_id);
    round->state->skipped += (int64_t)work.newly_skipped;
    subscriber->status.skipped = round->state->skipped;
    subscriber->status.reconciles++;
    subscriber->fruitless_snapshots = 0;
    status_show_table(&subscriber->status, round->state, table);
    log_info("reconciled %s: %llu inserted, %llu updated, %llu deleted", table->label,
             (unsigned long long)work.missing, (unsigned long long)work.changed,
             (unsigned long long)work.deleted);
    if (work.extra > work.deleted)
        log_warning("%s keeps %llu rows that the source lacks, because the subscription does not own it",
                    table->label, (unsigned long long)(work.extra - work.deleted));
    return true;
}

static bool reconcile_tables(struct round *round, const struct mapping *mappings, size_t count,
                             struct error *err)
{
    struct subscriber *subscriber = round->subscriber;
    struct comparison comparison;
    uint64_t bytes = 0;
    bool has_work = false;
    for (size_t i = 0; i < count; i++) {
        if (needs_work(target_state_table(round->state, mappings[i].source->label))) {
            bytes += pages_table_bytes(mappings[i].source);
            has_work = true;
        }
    }
    if (!has_work)
        return true;
    subscriber->status.state = "reconciling";
    meter_start(&subscriber->status.work, "reconciling", bytes);
    bool ok = comparison_begin(&comparison, subscriber->feed, &subscriber->snapshot, round->target,
                               &subscriber->status.work, err);
    for (size_t i = 0; ok && i < count; i++)
        if (needs_work(target_state_table(round->state, mappings[i].source->label)))
            ok = settle(round, &comparison, &mappings[i], err) && lease_yield(round->lease, err);
    return ok;
}

bool round_look_at_target(struct pg *pg, const struct target_table *there, struct table_record *table,
                          struct error *err)
{
    const struct target_column *time = tables_column(there, text_field(table->source, "time"));
    if (table->history_from_us != 0 && time != NULL) {
        PGresult *result =
            pg_command(pg, err,
                       "SELECT (extract(epoch FROM min(greatest(%s::timestamptz, '1970-01-02'))) * 1e6)::int8"
                       " FROM %s WHERE %s AND %s::timestamptz < now()",
                       time->quoted, there->quoted, there->share.condition, time->quoted);
        if (result == NULL)
            return false;
        table->oldest_time_us = pg_integer(result, 0, 0);
        PQclear(result);
    }
    return kept_check_bounds(pg, there, table, err);
}

/* A one-way feed brings a snapshot's tables in several parts. */
static bool awaits_parent(const struct round *round, const struct target_table *there)
{
    for (size_t i = 0;
         !round->target->is_replica && there->references.count > 0 && i < round->schema->table_count; i++) {
        const struct table_definition *source = &round->schema->tables[i];
        const struct target_table *other = tables_find(&round->tables, source->label);
        if (source->lacks_rows && other != NULL && other->is_referenced &&
            needs_work(target_state_table(round->state, source->label)) &&
            tables_depth(&round->tables, other) < tables_depth(&round->tables, there))
            return true;
    }
    return false;
}

static struct mapping map_table(struct round *round, struct arena *arena,
                                const struct table_definition *source, const struct target_table *there)
{
    struct mapping mapping =
        mapping_make(arena, &round->subscriber->snapshot, source, there, round->state, NULL);
    mapping.keys = round->is_full ? full_keys(&round->mirror, source->label) : NULL;
    return mapping;
}

/* Outside replica mode, a table must be filled after those that its foreign keys point at. Sets `has_more`
 * if there is work at a greater depth. */
static bool work_at_depth(struct round *round, int depth, bool *has_more, struct error *err)
{
    struct arena arena = {0};
    struct mapping *mappings = NULL;
    size_t count = 0;
    bool ok = true;
    *has_more = false;
    for (size_t i = 0; ok && i < round->schema->table_count; i++) {
        const struct table_definition *source = &round->schema->tables[i];
        struct table_record *table = target_state_table(round->state, source->label);
        const struct target_table *there = tables_find(&round->tables, source->label);
        ok = there != NULL;
        if (!ok)
            error_set(err, ERROR_RETRY, "%s is gone from the target", source->label);
        else if (source->lacks_rows || awaits_parent(round, there))
            continue;
        else if (needs_work(table) && !round->target->is_replica &&
                 tables_depth(&round->tables, there) > depth)
            *has_more = true;
        else if (needs_work(table) && (ok = round_look_at_target(round->target->pg, there, table, err)))
            *ARRAY_PUSH(mappings, count) = map_table(round, &arena, source, there);
        if (ok && table->target_oid == 0)
            table_record_note_oid(round->state, table, there->oid);
    }
    ok = ok && copy_tables(round->subscriber, round->lease, round->state, mappings, count, err) &&
         reconcile_tables(round, mappings, count, err);
    free(mappings);
    arena_free(&arena);
    return ok;
}

static bool follow_schema(struct round *round, struct error *err)
{
    struct target_state *state = round->state;
    if ((round->is_full &&
         !full_begin(&round->mirror, round->target, state, &round->subscriber->snapshot, err)) ||
        !follow_snapshot(round->target->pg, state, round->schema, err))
        return false;
    /* Under `schema: full` such a partition is dropped, and comes anew. */
    if ((round->is_full && !full_prepare(&round->mirror, err)) ||
        !nesting_resolve(round->target->pg, state, round->schema, round->subscriber->answers, err))
        return false;
    bool has_added;
    EACH_RECORD(state, table)
    if (!partitions_add_new(round->target, state, table, &has_added, err))
        return false;
    return true;
}

bool round_run(struct subscriber *subscriber, struct lease *lease, struct target_state *state,
               int64_t heard_us, struct error *err)
{
    const struct target *target = &lease->target;
    struct round round = {subscriber,
                          lease,
                          target,
                          state,
                          .schema = subscriber->snapshot.schema,
                          .is_full = state->config->schema == SCHEMA_FULL};
    struct listing listing = {subscriber, target, state, round.schema, &round.tables};
    subscriber->status.state = round_state(state);
    bool lists_anew = state->needs_tables;
    bool ok = follow_schema(&round, err) && doubts_check_policy(subscriber, lease, state, err) &&
              check_fit(&round, err) && listing_run(&listing, err) &&
              (!lists_anew || check_loop_again(&round, err));
    bool has_more = true;
    for (int depth = 0; ok && has_more; depth++)
        ok = work_at_depth(&round, depth, &has_more, err);
    ok = ok && (!state->has_backfills || backfill_run(subscriber, target, state, &round.tables, err));
    ok = ok && (!round.is_full || full_finish(&round.mirror, &subscriber->status.work, err));
    if (!ok)
        full_excuse(&round.mirror, &subscriber->snapshot, err);
    mirror_close(&round.mirror);
    subscriber->status.work.activity = NULL;
    tables_free(&round.tables);
    if (ok)
        state->complete_through_us = target_state_completeness_us(state, heard_us);
    return ok && target_state_save_alone(target->pg, state, &state->marker, err);
}
