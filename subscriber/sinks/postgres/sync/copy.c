#include "subscriber/sinks/postgres/sync/copy.h"

#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/thread.h"
#include "core/pg/user_path.h"
#include "subscriber/engine/pages.h"
#include "subscriber/sinks/postgres/collapse.h"
#include "subscriber/sinks/postgres/create.h"
#include "subscriber/sinks/postgres/guard.h"
#include "subscriber/sinks/postgres/intake.h"

#include <stdlib.h>

#define MAX_WORKERS 4

struct table_copy {
    const struct mapping *mapping;
    struct table_record *record;
    size_t ranges_left;
    bool is_imperfect;
};

/* A table with nothing left to copy has one range with no pages, so that a worker finishes it. */
struct range {
    struct table_copy *table;
    size_t leaf;
    uint32_t first_page;
    uint32_t end_page;
};

struct copy {
    struct sync_job *sync;
    struct target_state *state;
    struct stop *stop;
    struct range *ranges;
    size_t range_count;

    pthread_mutex_t lock; /* over the tables, and all below */
    size_t next_range;
    bool has_failed;
    struct error failure;
};

struct worker {
    struct copy *copy;
    struct target target;
    pthread_t thread;
};

static bool forget_ranges(struct pg *pg, const struct target_state *state, const struct table_record *table,
                          struct error *err)
{
    return pg_run(pg, "DELETE FROM runnel.ranges WHERE subscription = $1 AND table_name = $2",
                  PARAMS(state->config->name, table->base.label), err);
}

bool copy_note_newest(struct pg *pg, const struct mapping *mapping, struct table_record *table,
                      struct error *err)
{
    const struct target_column *time = tables_column(mapping->table, mapping->source->time);
    if (time == NULL)
        return true;
    if (!user_path_prime(pg, mapping->table->quoted, mapping->table->path, err))
        return false;
    struct arena arena = {0};
    enum epoch_unit unit = mapping->source->time_unit;
    const char *when = event_time_as_timestamp(&arena, unit, time->quoted);
    PGresult *result = pg_command(
        pg, err,
        "SELECT (extract(epoch FROM %s) * 1e6)::int8 FROM (SELECT max(%s) newest FROM %s WHERE %s AND %s < '10000-01-01' AND %s > 'epoch') t",
        event_time_as_timestamp(&arena, unit, "newest"), time->quoted, mapping->table->rows,
        mapping->table->share.condition, when, when);
    arena_free(&arena);
    if (result == NULL)
        return false;
    table->newest_time_us = GREATER(table->newest_time_us, pg_integer(result, 0, 0));
    PQclear(result);
    return true;
}

bool copy_finish(struct pg *pg, const struct target_state *state, const struct mapping *mapping,
                 struct table_record *table, struct error *err)
{
    bool lacks_keys = mapping->keys != NULL && mapping->keys[0] != '\0';
    /* A table cannot be indexed while rows of a repair await a deferred check. */
    const struct target_table *there = mapping->table;
    if (((table->lacks_indexes || lacks_keys) && !pg_exec(pg, err, "SET CONSTRAINTS ALL IMMEDIATE")) ||
        (table->lacks_indexes &&
         !create_indexes(pg, state->config, mapping->source, &table->placement, err)) ||
        (lacks_keys &&
         !pg_define(pg, err, "%s " CREATE_ANALYSIS, mapping->keys, there->quoted, mapping->key_list)) ||
        (table_record_is_filling(table) && !copy_note_newest(pg, mapping, table, err)))
        return false;
    table_record_settle(table);
    guard_note_statistics(table, mapping->source);
    return forget_ranges(pg, state, table, err) && target_state_save_table(pg, state, table, err);
}

/* Planning */

enum {
    DONE_LEAF,
    DONE_FILENODE,
    DONE_FIRST_PAGE,
    DONE_END_PAGE,
    DONE_SNAPSHOT,
    DONE_ROWS
};

static PGresult *read_done(struct copy *copy, struct pg *pg, const struct table_copy *table,
                           struct error *err)
{
    return pg_query(pg,
                    "SELECT leaf, filenode, first_page, end_page, cut, row_count FROM runnel.ranges"
                    " WHERE subscription = $1 AND table_name = $2 ORDER BY leaf, first_page",
                    PARAMS(copy->state->config->name, table->record->base.label), err);
}

/* A rewrite moves rows between pages, so that the finished ranges mean nothing. */
static bool was_rewritten(const struct table_definition *source, const PGresult *done)
{
    for (size_t i = 0; i < source->leaf_count; i++)
        for (int row = 0; row < PQntuples(done); row++)
            if (pg_integer(done, row, DONE_LEAF) == source->leaves[i].oid &&
                pg_integer(done, row, DONE_FILENODE) != source->leaves[i].filenode)
                return true;
    return false;
}

static bool start_over(struct copy *copy, struct pg *pg, const struct table_copy *table, struct error *err)
{
    const struct target_table *there = table->mapping->table;
    log_info("%s was rewritten on the source, so its copy starts over", there->label);
    bool is_quick = there->may_truncate && !there->is_referenced && there->share.origin == NULL;
    return user_path_prime(pg, there->quoted, there->path, err) &&
           (is_quick
                ? pg_exec(pg, err, "BEGIN; TRUNCATE %s", there->rows)
                : pg_exec(pg, err, "BEGIN; DELETE FROM %s WHERE %s", there->rows, there->share.condition)) &&
           forget_ranges(pg, copy->state, table->record, err) && target_state_commit(pg, copy->state, err);
}

static void add_ranges(struct copy *copy, struct table_copy *table, size_t leaf, uint32_t first_page,
                       uint32_t end_page)
{
    const struct leaf_definition *definition = &table->mapping->source->leaves[leaf];
    uint32_t step = pages_per_range(definition, test_size("RUNNEL_RANGE_PAGES", PAGES_PER_COPY));
    end_page = LESSER(end_page, definition->pages);
    while (first_page < end_page) {
        uint32_t next_page = first_page + LESSER(step, end_page - first_page);
        *ARRAY_PUSH(copy->ranges, copy->range_count) = (struct range){table, leaf, first_page, next_page};
        table->ranges_left++;
        first_page = next_page;
    }
}

static void plan_gaps(struct copy *copy, struct table_copy *table, const PGresult *done)
{
    const struct table_definition *source = table->mapping->source;
    table->record->rows_copied = 0;
    for (int row = 0; row < PQntuples(done); row++) {
        table->is_imperfect |= (uint64_t)pg_integer(done, row, DONE_SNAPSHOT) != copy->sync->snapshot->id;
        table->record->rows_copied += pg_integer(done, row, DONE_ROWS);
    }
    for (size_t leaf = 0; leaf < source->leaf_count; leaf++) {
        uint32_t page = 0;
        for (int row = 0; row < PQntuples(done); row++) {
            if (pg_integer(done, row, DONE_LEAF) == source->leaves[leaf].oid) {
                add_ranges(copy, table, leaf, page, (uint32_t)pg_integer(done, row, DONE_FIRST_PAGE));
                page = (uint32_t)pg_integer(done, row, DONE_END_PAGE);
            }
        }
        add_ranges(copy, table, leaf, page, UINT32_MAX);
    }
    if (table->ranges_left == 0) {
        ARRAY_PUSH(copy->ranges, copy->range_count)->table = table;
        table->ranges_left = 1;
    }
}

static bool plan_table(struct copy *copy, struct pg *pg, struct table_copy *table, struct error *err)
{
    PGresult *done = read_done(copy, pg, table, err);
    if (done != NULL && was_rewritten(table->mapping->source, done)) {
        PQclear(done);
        done = start_over(copy, pg, table, err) ? read_done(copy, pg, table, err) : NULL;
    }
    if (done == NULL)
        return false;
    if (PQntuples(done) > 0)
        log_info("going on with the copy of %s, of which %d ranges are done", table->record->base.label,
                 PQntuples(done));
    plan_gaps(copy, table, done);
    PQclear(done);
    return true;
}

static uint64_t bytes_of_range(const struct range *range)
{
    if (range->first_page == range->end_page)
        return 0;
    return pages_range_bytes(&range->table->mapping->source->leaves[range->leaf], range->first_page,
                             range->end_page);
}

/* Copying */

static bool record_range(struct copy *copy, struct pg *pg, const struct range *range, uint64_t rows,
                         struct error *err)
{
    const struct leaf_definition *leaf = &range->table->mapping->source->leaves[range->leaf];
    return pg_run(
        pg,
        "INSERT INTO runnel.ranges (subscription, table_name, leaf, filenode, first_page, end_page, cut,"
        " row_count) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
        PARAMS(copy->state->config->name, range->table->record->base.label, pg_number(leaf->oid).text,
               pg_number(leaf->filenode).text, pg_number(range->first_page).text,
               pg_number(range->end_page).text, pg_number((int64_t)copy->sync->snapshot->id).text,
               pg_number((int64_t)rows).text),
        err);
}

/* Sets `is_refused` instead of failing if the target objects to one of its rows. */
static bool copy_range(struct copy *copy, struct pg *pg, const struct range *range, uint64_t *rows,
                       bool *is_refused, struct error *err)
{
    const struct mapping *mapping = range->table->mapping;
    struct feed *feed = copy->sync->context->feed;
    struct feed_range request = mapping_range(mapping, copy->sync->snapshot->id);
    request.leaf = range->leaf;
    request.first_page = range->first_page;
    request.end_page = range->end_page;
    struct intake intake;
    bool ok = intake_begin(&intake, pg, mapping, !feed_is_one_way(feed), err);
    request.is_binary = intake.is_binary;
    ok =
        ok && feed->ask->read_range(feed, &request, (struct receiver){intake_take, &intake}, copy->stop, err);
    intake_free(&intake);
    if (!ok)
        return false;
    if (intake_end(&intake, rows, err) && record_range(copy, pg, range, *rows, err)) {
        crash_point("range_written");
        if (target_state_commit(pg, copy->state, err)) {
            crash_point("range_committed");
            return true;
        }
    }
    *rows = 0;
    *is_refused = target_refuses_row(err);
    if (*is_refused)
        log_debug("a range of %s is left to the reconcile: %s", mapping->table->label, err->message);
    return *is_refused && (PQtransactionStatus(pg->conn) == PQTRANS_IDLE || pg_exec(pg, err, "ROLLBACK"));
}

/* No other worker has anything to do with the table any more. */
static bool finish_table(struct copy *copy, struct pg *pg, struct table_copy *table, struct error *err)
{
    struct table_record *record = table->record;
    bool has_twins = false;
    if (table->mapping->collapses && !collapse_finds_twins(pg, table->mapping, &has_twins, err))
        return false;
    if (has_twins)
        return true;
    crash_point("before_index");
    if (!pg_exec(pg, err, "BEGIN") || !copy_finish(pg, copy->state, table->mapping, record, err) ||
        !target_state_commit(pg, copy->state, err))
        return false;
    sync_job_finish_table(copy->sync, record);
    log_info("copied %s: %lld row%s", record->base.label, (long long)record->rows_copied,
             text_plural((int64_t)record->rows_copied));
    return true;
}

static bool work_on(struct copy *copy, struct pg *pg, const struct range *range, struct error *err)
{
    struct job *job = copy->sync->job;
    struct table_copy *table = range->table;
    uint64_t rows = 0;
    bool is_refused = false;
    if (range->first_page < range->end_page && !copy_range(copy, pg, range, &rows, &is_refused, err))
        return false;
    job->meter->bytes_done += bytes_of_range(range);
    job->meter->rows += rows;
    if (rows > 0)
        job->has_progressed = true;
    pthread_mutex_lock(&copy->lock);
    table->record->rows_copied += (int64_t)rows;
    table->is_imperfect |= is_refused;
    bool is_done = --table->ranges_left == 0 && !table->is_imperfect;
    table_record_show(copy->state, table->record, copy->sync->context->status);
    pthread_mutex_unlock(&copy->lock);
    return !is_done || finish_table(copy, pg, table, err);
}

static const struct range *take_range(struct copy *copy)
{
    pthread_mutex_lock(&copy->lock);
    bool has_more = !copy->has_failed && copy->next_range < copy->range_count;
    const struct range *range = has_more ? &copy->ranges[copy->next_range++] : NULL;
    pthread_mutex_unlock(&copy->lock);
    return range;
}

static void explain(const struct range *range, struct error *err)
{
    if (err->kind == ERROR_BLOCKING && err->table[0] == '\0') {
        error_context(err, "cannot copy %s", range->table->record->base.label);
        error_table(err, range->table->record->base.label);
    }
}

/* A peer of a fleet copies on one connection, and queues for it again after each range. */
static bool work_in_turns(struct copy *copy, struct lease *lease, struct error *err)
{
    for (const struct range *range; (range = take_range(copy)) != NULL;) {
        if (!work_on(copy, lease->target.pg, range, err) || !lease_yield(lease, err)) {
            explain(range, err);
            return false;
        }
    }
    return true;
}

/* Of `max_connections`, the stream has one. Another job takes its first whether or not that is spare. */
static int64_t count_spare_connections(const struct copy *copy)
{
    return copy->state->config->max_connections - 1 - *copy->sync->connections;
}

/* Others finish the range in hand after a snapshot was lost, so that every snapshot brings the copy
 * forward. */
static void work(struct worker *worker, bool gives_way)
{
    struct copy *copy = worker->copy;
    struct error err;
    const struct range *range;
    while ((range = take_range(copy)) != NULL && work_on(copy, worker->target.pg, range, &err))
        if (gives_way && count_spare_connections(copy) < 0)
            return;
    if (range == NULL)
        return;
    explain(range, &err);
    pthread_mutex_lock(&copy->lock);
    if (!copy->has_failed)
        copy->failure = err;
    copy->has_failed = true;
    pthread_mutex_unlock(&copy->lock);
    if (err.kind != ERROR_OUTDATED)
        stop_request(copy->stop);
}

static void help(void *argument)
{
    struct worker *worker = argument;
    work(worker, true);
    target_close(&worker->target);
    --*worker->copy->sync->connections;
}

/* The job's own connection is the first worker's. It goes on with as many more as the target allows. */
static bool run_workers(struct copy *copy, const struct target *target, struct error *err)
{
    struct worker workers[MAX_WORKERS] = {{copy, *target, 0}};
    crash_point("tables_loaded_for_copy");
    size_t wanted = LESSER(MAX_WORKERS, copy->range_count);
    size_t count = 1;
    for (; count < wanted && count_spare_connections(copy) > 0; count++) {
        struct worker *worker = &workers[count];
        if (!target_open_beside(&worker->target, target, copy->stop, err) ||
            !target_state_join(worker->target.pg, copy->state->config->name, err)) {
            target_close(&worker->target);
            break;
        }
        worker->copy = copy;
        ++*copy->sync->connections;
        worker->thread = thread_start("copy", help, worker);
    }
    const struct stop *job_stop = target->pg->stop;
    target->pg->stop = copy->stop;
    work(&workers[0], false);
    target->pg->stop = job_stop;
    for (size_t i = 1; i < count; i++)
        thread_join(workers[i].thread);
    if (copy->has_failed)
        *err = copy->failure;
    return !copy->has_failed;
}

bool copy_tables(struct sync_job *sync, const struct mapping *mappings, size_t count, struct error *err)
{
    struct lease *lease = &sync->lease;
    struct target_state *state = &sync->state;
    struct copy copy = {.sync = sync, .state = state, .stop = stop_new(lease->stop)};
    struct table_copy *tables = memory_new(count * sizeof *tables);
    uint64_t total_bytes = 0;
    bool ok = true;
    pthread_mutex_init(&copy.lock, NULL);
    for (size_t i = 0; ok && i < count; i++) {
        tables[i] =
            (struct table_copy){&mappings[i], .record = target_state_table(state, mappings[i].source->label)};
        if (tables[i].record->base.state == TABLE_COPYING) {
            ok = plan_table(&copy, lease->target.pg, &tables[i], err);
            total_bytes += pages_table_bytes(mappings[i].source);
        }
    }
    if (ok && copy.range_count > 0) {
        uint64_t bytes_left = 0;
        for (size_t i = 0; i < copy.range_count; i++)
            bytes_left += bytes_of_range(&copy.ranges[i]);
        meter_start(sync->job->meter, "copying", total_bytes);
        sync->job->meter->bytes_done = total_bytes - bytes_left;
        ok = lease->pool != NULL ? work_in_turns(&copy, lease, err) : run_workers(&copy, &lease->target, err);
    }
    pthread_mutex_destroy(&copy.lock);
    stop_free(copy.stop);
    free(copy.ranges);
    free(tables);
    return ok;
}
