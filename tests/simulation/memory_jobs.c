#include "tests/simulation/memory_jobs.h"

#include "core/base/memory.h"
#include "tests/simulation/memory_sink.h"
#include "tests/simulation/scripted_feed.h"
#include "tests/simulation/target.h"

#include <stdlib.h>

#define PROOF_DIFFERS 1

struct memory_job {
    struct status *status;
    uint64_t crashes; /* of the target, when it connected */
    size_t snapshot;  /* its last transaction */
    unsigned left;    /* a bit for each table that it has yet to finish */
    struct content seen[TABLES];
};

static size_t readers, writers;

size_t memory_jobs_count(void)
{
    return readers + writers;
}

void memory_jobs_open(struct job *job, struct status *status, size_t max_writers)
{
    struct memory_job *own = job->own = memory_new(sizeof *own);
    *own = (struct memory_job){status, target.crashes,
                               .snapshot = scripted_feed_snapshot_number(&job->snapshot)};
    ++*(job_writes(job->kind) ? &writers : &readers);
    REQUIRE(writers <= max_writers, "more jobs write than the sink has room for");
    REQUIRE(json_object_size(job->tables) > 0, "a job has no tables");
    EACH_LABEL (job->tables, label) {
        size_t table = world_number(label);
        const struct table_definition *source = schema_table(job->snapshot.schema, label);
        TRACE("job of kind %d at %zu: opens for %s", job->kind, own->snapshot, label);
        REQUIRE(source != NULL && !source->lacks_rows, "a job has %s, whose rows its snapshot lacks", label);
        REQUIRE(job_writes(job->kind) || (target_takes_changes(&target.committed.tables[table]) &&
                                          target_position(&target.committed, table) == own->snapshot),
                "%s is compared while it is not at the snapshot", label);
        own->seen[table] = target.committed.tables[table].content;
        own->left |= 1U << table;
    }
}

void memory_jobs_close(struct job *job)
{
    --*(job_writes(job->kind) ? &writers : &readers);
    free(job->own);
}

static void show_table(const struct memory_job *own, size_t number)
{
    const struct stored_table *stored = &target.committed.tables[number];
    struct table_status table;
    table_status_init(&table, "s", world_name(number));
    table.state = stored->state;
    table.position = stored->position;
    table.unproven_lsn = stored->unproven_lsn;
    table.complete_us = stored->complete_us;
    status_show_table(own->status, &(struct subscription_state){0}, &table, memory_sink_describe);
    table_status_free(&table);
}

static bool write_table(struct job *job, size_t number, struct error *err)
{
    const struct memory_job *own = job->own;
    struct stored_table *table = &target.committed.tables[number];
    const char *label = world_label(number);
    bool is_stale = table->state == TABLE_STALE || table->state == TABLE_SUSPENDED;
    REQUIRE(table->is_listed && table->position.epoch != 0 &&
                target_position(&target.committed, number) == own->snapshot,
            "a job at %zu writes %s, which is not there", own->snapshot, label);
    REQUIRE(job->kind != JOB_SYNC || !is_stale || world.config.on_gap != GAP_STOP ||
                (table->traits & STALE_AGREED) != 0,
            "%s is repaired though nobody has agreed", label);
    if (target.obstacles[number] == OBSTACLE_TO_ROWS)
        return target_refuse(number, err);
    TRACE("job of kind %d at %zu: writes %s", job->kind, own->snapshot, label);
    /* A backfill adds only history, so it mends nothing. */
    if (job->kind == JOB_REPAIR || table->state != TABLE_LIVE)
        table->content = source_table(own->snapshot, number)->content;
    if (job->kind == JOB_SYNC) {
        table->state = TABLE_LIVE;
        table->traits = 0;
        table->wants_backfill = false;
    }
    target_commit(false);
    job->has_progressed = true;
    show_table(own, number);
    return true;
}

static json_t *result_of(const struct job *job, size_t table)
{
    const struct memory_job *own = job->own;
    bool is_equal =
        memcmp(&own->seen[table], &source_table(own->snapshot, table)->content, sizeof(struct content)) == 0;
    if (job->kind == JOB_SYNC)
        return json_true();
    if (job->kind == JOB_PROOF)
        return json_integer(is_equal ? PROOF_EQUAL : PROOF_DIFFERS);
    return json_pack("{ss sb sb sI}", "name", world_label(table), "equal", is_equal, "repaired",
                     job->kind == JOB_REPAIR, "snapshot", (json_int_t)own->snapshot);
}

bool memory_jobs_run(struct job *job, bool *has_more, struct error *err)
{
    struct memory_job *own = job->own;
    size_t table = world_pick(TABLES);
    while ((own->left >> table & 1) == 0)
        table = (table + 1) % TABLES;
    if (own->crashes != target.crashes) {
        world.faults++;
        error_set(err, ERROR_RETRY, "the job's connection is lost");
        return false;
    }
    /* A commit that is under way does not heed the stop. */
    if ((!world_one_in(3) && !stop_check(job->stop, err)) || world_fails(CALL_RUN_JOB, err) ||
        !scripted_feed_use_snapshot(&job->snapshot, err))
        return false;
    if (job->kind == JOB_PROOF)
        job->current = name_label("s", world_name(table));
    if (job_writes(job->kind) && (!write_table(job, table, err) || world_fails(CALL_RUN_JOB, err)))
        return false;
    job_finish_table(job, world_label(table), result_of(job, table));
    own->left &= ~(1U << table);
    *has_more = own->left != 0;
    /* As the sink for PostgreSQL does. */
    EACH_LABEL (job->tables, label)
        if (!*has_more && job->kind == JOB_SYNC)
            job_finish_table(job, label, json_true());
    return true;
}
