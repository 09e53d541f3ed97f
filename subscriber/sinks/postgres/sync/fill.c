#include "subscriber/sinks/postgres/sync/fill.h"

#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/pg/user_path.h"
#include "subscriber/engine/pages.h"
#include "subscriber/sinks/postgres/dump/full.h"
#include "subscriber/sinks/postgres/kept.h"
#include "subscriber/sinks/postgres/sync/copy.h"
#include "subscriber/sinks/postgres/sync/reconcile.h"

#include <stdlib.h>

static bool needs_work(const struct table_record *table)
{
    return table == NULL || table->base.state != TABLE_LIVE;
}

static bool settle(struct sync_job *sync, const struct comparison *comparison, const struct mapping *mapping,
                   struct error *err)
{
    struct pg *pg = sync->lease.target.pg;
    struct table_record *table = target_state_table(&sync->state, mapping->source->label);
    struct reconcile work = {.comparison = comparison,
                             .mapping = mapping,
                             .state = &sync->state,
                             .table = table,
                             .repairs = true,
                             .answers = sync->context->answers};
    bool ok = pg_exec(pg, err, "BEGIN") && reconcile_table(&work, err);
    json_decref(work.samples);
    if (!ok)
        return false;
    if (table_record_is_filling(table))
        table->rows_copied = (int64_t)work.source_rows;
    if (mapping->scope.from_us == 0 && mapping->scope.parts == NULL) {
        table->lacks_history = false;
        table->history_from_us = 0;
    }
    if (!copy_finish(pg, &sync->state, mapping, table, err))
        return false;
    crash_point("repair_before_commit");
    if (!target_state_commit(pg, &sync->state, err))
        return false;
    answers_use_up(sync->context->answers, work.guard_id);
    if (work.corrections_id[0] != '\0')
        answers_use_up(sync->context->answers, work.corrections_id);
    sync->state.skipped += (int64_t)work.newly_skipped;
    sync->context->status->skipped += (int64_t)work.newly_skipped;
    sync->context->status->reconciles++;
    sync_job_finish_table(sync, table);
    log_info("reconciled %s: %llu inserted, %llu updated, %llu deleted", table->base.label,
             (unsigned long long)work.missing, (unsigned long long)work.changed,
             (unsigned long long)work.deleted);
    if (work.extra > work.deleted)
        log_warning("%s keeps %llu rows that the source lacks, because the subscription does not own it",
                    table->base.label, (unsigned long long)(work.extra - work.deleted));
    return true;
}

static bool reconcile_tables(struct sync_job *sync, const struct mapping *mappings, size_t count,
                             struct error *err)
{
    struct comparison comparison;
    uint64_t bytes = 0;
    bool has_work = false;
    for (size_t i = 0; i < count; i++) {
        if (needs_work(target_state_table(&sync->state, mappings[i].source->label))) {
            bytes += pages_table_bytes(mappings[i].source);
            has_work = true;
        }
    }
    if (!has_work)
        return true;
    meter_start(sync->job->meter, "reconciling", bytes);
    bool ok = comparison_begin(&comparison, sync->context->feed, sync->snapshot, &sync->lease.target,
                               sync->job->meter, err);
    for (size_t i = 0; ok && i < count; i++)
        if (needs_work(target_state_table(&sync->state, mappings[i].source->label)))
            ok = settle(sync, &comparison, &mappings[i], err) && lease_yield(&sync->lease, err);
    return ok;
}

bool fill_look_at_target(struct pg *pg, const struct target_table *there, struct table_record *table,
                         struct error *err)
{
    const struct target_column *time = tables_column(there, text_field(table->source, "time"));
    if (!user_path_prime(pg, there->quoted, there->path, err))
        return false;
    if (table->history_from_us != 0 && time != NULL) {
        struct arena arena = {0};
        const char *when = event_time_as_timestamp(&arena, event_time_unit(table->source), time->quoted);
        PGresult *result =
            pg_command(pg, err,
                       "SELECT (extract(epoch FROM min(greatest(%s, '1970-01-02'))) * 1e6)::int8"
                       " FROM %s WHERE %s AND %s < now()",
                       when, there->rows, there->share.condition, when);
        arena_free(&arena);
        if (result == NULL)
            return false;
        table->oldest_time_us = pg_integer(result, 0, 0);
        PQclear(result);
    }
    return kept_check_bounds(pg, there, table, err);
}

/* A one-way feed brings a snapshot's tables in several parts. */
static bool awaits_parent(const struct sync_job *sync, const struct target_table *there)
{
    for (size_t i = 0; !sync->lease.target.is_replica && there->references.count > 0 &&
                       i < sync->snapshot->schema->table_count;
         i++) {
        const struct table_definition *source = &sync->snapshot->schema->tables[i];
        const struct target_table *other = tables_find(&sync->tables, source->label);
        if (source->lacks_rows && other != NULL && other->is_referenced &&
            needs_work(target_state_table(&sync->state, source->label)) &&
            tables_depth(&sync->tables, other) < tables_depth(&sync->tables, there))
            return true;
    }
    return false;
}

struct mapping fill_map_table(struct sync_job *sync, struct arena *arena,
                              const struct table_definition *source)
{
    const struct target_table *there = tables_find(&sync->tables, source->label);
    struct mapping mapping = mapping_make(arena, sync->snapshot, source, there, &sync->state, NULL);
    mapping.keys = sync->mirror.target != NULL ? full_keys(&sync->mirror, source->label) : NULL;
    return mapping;
}

/* Outside replica mode, a table must be filled after those that its foreign keys point at. Sets `has_more`
 * if there is work at a greater depth. */
static bool work_at_depth(struct sync_job *sync, int depth, bool *has_more, struct error *err)
{
    struct arena arena = {0};
    struct mapping *mappings = NULL;
    size_t count = 0;
    bool ok = true;
    *has_more = false;
    for (size_t i = 0; ok && i < sync->snapshot->schema->table_count; i++) {
        const struct table_definition *source = &sync->snapshot->schema->tables[i];
        if (!labels_have(sync->job->tables, source->label))
            continue;
        struct table_record *table = target_state_table(&sync->state, source->label);
        const struct target_table *there = tables_find(&sync->tables, source->label);
        ok = there != NULL && table != NULL;
        if (!ok)
            error_set(err, ERROR_OUTDATED, "%s is gone from the target", source->label);
        else if (awaits_parent(sync, there))
            continue;
        else if (needs_work(table) && !sync->lease.target.is_replica &&
                 tables_depth(&sync->tables, there) > depth)
            *has_more = true;
        else if (needs_work(table) && (ok = fill_look_at_target(sync->lease.target.pg, there, table, err)))
            *ARRAY_PUSH(mappings, count) = fill_map_table(sync, &arena, source);
    }
    ok = ok && copy_tables(sync, mappings, count, err) && reconcile_tables(sync, mappings, count, err);
    free(mappings);
    arena_free(&arena);
    return ok;
}

bool fill_tables(struct sync_job *sync, struct error *err)
{
    bool ok = true;
    bool has_more = true;
    /* An earlier try has finished these. */
    EACH_RECORD (&sync->state, table)
        if (!needs_work(table) && labels_have(sync->job->tables, table->base.label) &&
            sync->mirror.target == NULL && !table->base.wants_backfill)
            job_finish_table(sync->job, table->base.label, json_true());
    for (int depth = 0; ok && has_more; depth++)
        ok = work_at_depth(sync, depth, &has_more, err);
    return ok;
}
