#include "subscriber/sinks/postgres/sync/verify.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"

#include "subscriber/engine/pages.h"
#include "subscriber/sinks/postgres/departures.h"
#include "subscriber/sinks/postgres/fit.h"
#include "subscriber/sinks/postgres/kept.h"
#include "subscriber/sinks/postgres/lease.h"
#include "subscriber/sinks/postgres/sync/fill.h"
#include "subscriber/sinks/postgres/sync/reconcile.h"

enum proof_verdict {
    VERDICT_EQUAL = PROOF_EQUAL, /* a reconcile would write nothing */
    VERDICT_LACKS_SKIPPED,
    VERDICT_DIFFERS,
};

struct verification {
    struct sync_job *sync;
    struct job *job;
    struct comparison comparison;
    json_t *done;
};

static bool is_wanted(const struct verification *verification, const struct table_definition *table)
{
    return labels_have(verification->job->tables, table->label) &&
           !labels_have(verification->done, table->label);
}

static bool outdated(const char *reason, struct error *err)
{
    error_set(err, ERROR_OUTDATED, "%s", reason);
    return false;
}

static json_t *note_on(const struct reconcile *work)
{
    if (work->left_out > 0)
        return json_sprintf("the target refuses %llu rows that were skipped",
                            (unsigned long long)work->left_out);
    if (work->extra > 0 && !table_record_owns(work->state, work->table))
        return json_string("the subscription does not own this table, so a repair deletes no row");
    if (work->is_kept_unsure)
        return json_string(
            "a new partition overlaps a dropped one, so some kept rows may be rows that it has lost");
    if (work->table->lacks_history && work->mapping->scope.from_us == 0)
        return json_string("its history was not copied; \"runnel backfill\" brings that");
    if (work->mapping->scope.from_us != 0)
        return json_sprintf("rows from before %s are left out",
                            clock_format(work->mapping->scope.from_us).text);
    if (work->table->base.stale_reason != NULL)
        return json_sprintf("it is in doubt, and about to be reconciled: %s", work->table->base.stale_reason);
    return json_null();
}

static json_t *report_on(const struct reconcile *work)
{
    bool is_equal = work->missing + work->extra + work->changed == 0;
    bool is_repaired = work->repairs && work->deleted == work->extra && work->left_out == 0;
    json_t *samples = work->samples != NULL ? json_incref(work->samples)
                                            : json_pack("{s[] s[] s[]}", "missing", "extra", "changed");
    return json_pack("{ss sb sI sI sI sI sI sb so? so}", "name", work->table->base.label, "equal", is_equal,
                     "rows", (json_int_t)work->source_rows, "missing", (json_int_t)work->missing, "extra",
                     (json_int_t)work->extra, "changed", (json_int_t)work->changed, "kept",
                     (json_int_t)work->kept, "repaired", is_repaired, "note", note_on(work), "samples",
                     samples);
}

/* A column that the target lacks is a difference too, which no hash would show. */
static bool check_fit(struct verification *verification, const struct table_definition *source,
                      struct error *err)
{
    struct findings findings = {0};
    struct fit fit = {&verification->sync->lease.target, &verification->sync->state,
                      verification->sync->snapshot->schema, &verification->sync->tables,
                      .findings = &findings};
    bool ok = fit_table(&fit, source, err) && findings_pass(&findings, err);
    findings_free(&findings);
    return ok;
}

/* The stream reads the record again after a repair. */
static bool note_repeats(struct verification *verification, const struct table_record *table,
                         struct error *err)
{
    return !table->has_repeats ||
           pg_run(verification->sync->lease.target.pg,
                  "UPDATE runnel.tables SET has_repeats = true WHERE subscription = $1 AND name = $2",
                  PARAMS(verification->sync->state.config->name, table->base.label), err);
}

/* Rows that no repair would write or delete are no sign of a missed change. */
static enum proof_verdict judge(const struct reconcile *work)
{
    if (work->changed > 0 || (work->extra > 0 && table_record_owns(work->state, work->table)) ||
        reconcile_has_new_extra(work))
        return VERDICT_DIFFERS;
    /* Rows that were never to be copied are missing too. An update of one that was leaves its old self. */
    bool lacks_all_history = work->table->lacks_history && work->table->history_from_us == 0;
    if (work->missing == 0 || (lacks_all_history && work->extra + work->kept == 0))
        return VERDICT_EQUAL;
    return work->missing <= (uint64_t)work->state->skipped ? VERDICT_LACKS_SKIPPED : VERDICT_DIFFERS;
}

static bool prove_table(struct verification *verification, const struct table_definition *source,
                        const struct target_table *there, struct table_record *table, struct error *err)
{
    struct pg *pg = verification->sync->lease.target.pg;
    const json_t *bounds = json_object_get(verification->job->tables, source->label);
    if (json_object_get(table->source, "departed") != NULL)
        return outdated("the table has yet to follow the source", err);
    if (!fill_look_at_target(pg, there, table, err))
        return false;
    struct arena arena = {0};
    json_array_clear(table->series);
    table_record_add_leaves(table, bounds);
    struct mapping mapping =
        mapping_make(&arena, verification->sync->snapshot, source, there, &verification->sync->state, NULL);
    struct reconcile work = {&verification->comparison, &mapping, &verification->sync->state, table,
                             .is_proof = true};
    bool ok = pg_exec(pg, err, "SAVEPOINT one") && reconcile_table(&work, err) &&
              pg_exec(pg, err, "ROLLBACK TO one; RELEASE one");
    if (ok) {
        job_finish_table(verification->job, source->label, json_integer(judge(&work)));
        log_debug("compared %s: %llu rows", source->label, (unsigned long long)work.source_rows);
    }
    json_decref(work.samples);
    arena_free(&arena);
    return ok;
}

static bool verify_table(struct verification *verification, const struct table_definition *source,
                         struct error *err)
{
    struct pg *pg = verification->sync->lease.target.pg;
    struct table_record *table = target_state_table(&verification->sync->state, source->label);
    const struct target_table *there = tables_find(&verification->sync->tables, source->label);
    if (verification->job->kind == JOB_PROOF)
        verification->job->current = name_label(source->schema, source->name);
    if (table == NULL || table->base.state == TABLE_COPYING || there == NULL ||
        table_record_awaits_rebuild(table))
        return outdated("a table is yet to be copied", err);
    bool repairs = verification->job->kind == JOB_REPAIR;
    struct arena arena = {0};
    if (!check_fit(verification, source, err))
        return false;
    table_record_note_source(table, source);
    departures_take_snapshot(&verification->sync->state, table, source);
    if (verification->job->kind == JOB_PROOF)
        return prove_table(verification, source, there, table, err);
    json_array_clear(table->series);
    table->base.traits &= ~(unsigned)STALE_REACHES_BACK;
    if (!kept_check_bounds(pg, there, table, err))
        return false;
    struct mapping mapping =
        mapping_make(&arena, verification->sync->snapshot, source, there, &verification->sync->state, NULL);
    struct reconcile work = {&verification->comparison,
                             &mapping,
                             &verification->sync->state,
                             table,
                             repairs,
                             .accepted_id = verification->job->accepted_id};
    /* Rolling back gives up the table's locks, and keeps the snapshot. */
    bool ok = pg_exec(pg, err, repairs ? "BEGIN" : "SAVEPOINT one") && reconcile_table(&work, err) &&
              (repairs ? note_repeats(verification, table, err) &&
                             target_state_commit(pg, &verification->sync->state, err)
                       : pg_exec(pg, err, "ROLLBACK TO one; RELEASE one"));
    verification->job->bytes_moved += work.bytes_moved;
    if (ok)
        job_finish_table(verification->job, source->label, report_on(&work));
    if (ok && repairs && work.missing + work.changed + work.deleted > 0)
        log_info("repaired %s: %llu inserted, %llu updated, %llu deleted", table->base.label,
                 (unsigned long long)work.missing, (unsigned long long)work.changed,
                 (unsigned long long)work.deleted);
    json_decref(work.samples);
    arena_free(&arena);
    return ok;
}

static bool verify_by_depth(struct verification *verification, struct error *err)
{
    const struct schema *schema = verification->sync->snapshot->schema;
    uint64_t bytes = 0;
    for (size_t i = 0; i < schema->table_count; i++)
        bytes += is_wanted(verification, &schema->tables[i]) ? pages_table_bytes(&schema->tables[i]) : 0;
    meter_start(verification->comparison.meter, "verifying", bytes);
    /* Outside replica mode, parents are repaired before their children. */
    bool has_more = true;
    for (int depth = 0; has_more; depth++) {
        has_more = false;
        for (size_t i = 0; i < schema->table_count; i++) {
            const struct target_table *there =
                tables_find(&verification->sync->tables, schema->tables[i].label);
            if (!is_wanted(verification, &schema->tables[i]))
                continue;
            if (there != NULL && !verification->sync->lease.target.is_replica &&
                tables_depth(&verification->sync->tables, there) > depth)
                has_more = true;
            else if (verify_table(verification, &schema->tables[i], err))
                labels_add(&verification->done, schema->tables[i].label);
            else
                return false;
        }
    }
    return true;
}

/* Beside a job that reads, the stream goes on, and may rename or drop what the job's snapshot still shows. */
static bool is_of_lost_name(const struct error *err)
{
    return error_is_sqlstate(err, "42P01") || error_is_sqlstate(err, "42703") ||
           error_is_sqlstate(err, "3F000");
}

bool verify_tables(struct sync_job *sync, struct error *err)
{
    struct verification verification = {sync, .job = sync->job};
    crash_point("verify_at_snapshot");
    bool ok = comparison_begin(&verification.comparison, sync->context->feed, sync->snapshot,
                               &sync->lease.target, sync->job->meter, err) &&
              verify_by_depth(&verification, err);
    json_decref(verification.done);
    /* It gave way to DDL, or waited too long for it. */
    if (!ok && sync->job->kind != JOB_PROOF && error_is_sqlstate(err, "55P03"))
        err->kind = ERROR_OUTDATED;
    if (!ok && !job_writes(sync->job->kind) && is_of_lost_name(err))
        err->kind = ERROR_OUTDATED;
    return ok;
}

void verify_take_verdicts(struct target_state *state, json_t *results)
{
    EACH_LABEL (results, label) {
        struct table_record *table = target_state_table(state, label);
        json_int_t verdict = json_integer_value(json_object_get(results, label));
        /* A sync has dealt with it meanwhile, or is about to. */
        if (table == NULL || table->base.unproven_lsn == 0 || table->base.state != TABLE_LIVE ||
            labels_have(state->base.claimed, label))
            continue;
        if (verdict == VERDICT_LACKS_SKIPPED)
            table_record_mark_stale(table, "it lacks rows, which may be those that were skipped",
                                    STALE_ROUTINE | STALE_AGREED);
        else if (verdict == VERDICT_DIFFERS)
            table_record_mark_stale(table, reason_text(REASON_DIFFERENCE), STALE_ROUTINE);
        if (verdict != VERDICT_EQUAL)
            table_record_add_leaves(table, table->base.unproven_leaves);
    }
}
