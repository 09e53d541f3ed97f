/* A verification, on its caller's thread and on a connection of its own. See gate.h for how it gets the
 * target to the snapshot. Unless it repairs, changes go on as soon as it has its snapshot. */
#include "subscriber/sinks/postgres/sync/verify.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/pg/bound.h"
#include "subscriber/distrust.h"
#include "subscriber/engine/pages.h"
#include "subscriber/sinks/postgres/departures.h"
#include "subscriber/sinks/postgres/fit.h"
#include "subscriber/sinks/postgres/kept.h"
#include "subscriber/sinks/postgres/lease.h"
#include "subscriber/sinks/postgres/sync/reconcile.h"
#include "subscriber/sinks/postgres/sync/round.h"
#include "subscriber/subscriber.h"

/* In a row, without finishing a table. */
#define MAX_LOST_SNAPSHOTS 5

struct verification {
    struct subscriber *subscriber;
    const struct verify_request *request;
    const struct stop *stop;
    json_t *reports; /* by label */
    uint64_t bytes_moved;
    struct proof_work *proof; /* which has verdicts in place of reports; or NULL */

    /* Of one snapshot. */
    struct snapshot snapshot;
    struct lease lease;
    struct target_state state;
    struct target_tables tables;
    struct comparison comparison;
};

static bool is_wanted(const struct verification *verification, const struct table_definition *table)
{
    const struct patterns *patterns = &verification->request->tables;
    if (verification->proof != NULL)
        return json_object_get(verification->proof->tables, table->label) != NULL &&
               json_object_get(verification->proof->verdicts, table->label) == NULL;
    return (patterns->count == 0 || patterns_match(patterns, table->schema, table->name)) &&
           json_object_get(verification->reports, table->label) == NULL;
}

static bool check_patterns(const struct verification *verification, struct error *err)
{
    const struct patterns *patterns = &verification->request->tables;
    const struct schema *schema = verification->snapshot.schema;
    if (patterns->count == 0 && schema->refused.count > 0) {
        error_set(err, ERROR_BLOCKING, "%s cannot be compared, because the publication refuses it",
                  schema->refused.items[0]);
        error_hint(err,
                   "The publication's status says why. To compare the other tables, name them with --table.");
        return false;
    }
    for (const struct pattern *pattern = patterns->items; pattern < patterns->items + patterns->count;
         pattern++) {
        bool matches = false;
        for (size_t i = 0; i < schema->table_count; i++)
            matches |= pattern_matches(pattern, schema->tables[i].schema, schema->tables[i].name);
        if (!matches) {
            error_set(err, ERROR_USAGE, "no table of the subscription matches %s", pattern->text);
            error_hint(err, "\"runnel status %s\" lists its tables.", verification->subscriber->config->name);
            return false;
        }
    }
    return true;
}

static bool outdated(const char *reason, struct error *err)
{
    error_set(err, ERROR_OUTDATED, "%s", reason);
    return false;
}

/* The connection comes last, because the applying thread may need it to get there. */
static bool reach_snapshot(struct verification *verification, struct error *err)
{
    struct subscriber *subscriber = verification->subscriber;
    struct gate *gate = &subscriber->gate;
    const struct stop *stop = verification->stop;
    struct snapshot *snapshot = &verification->snapshot;
    bool repairs = verification->request->repair;
    struct proof_work *proof = verification->proof;
    if (!gate_halt(gate, proof != NULL ? proof->halt_ms : GATE_NO_LAPSE, stop, err) ||
        !subscriber->feed->ask->open_snapshot(subscriber->feed, NULL, stop, snapshot, err) ||
        !distrust_check(subscriber->config, snapshot->schema, err) || !check_patterns(verification, err))
        return false;
    bool is_at_snapshot = gate_advance(gate, snapshot->lsn, snapshot->epoch, stop, err);
    if (proof != NULL) {
        proof->missed_snapshot = !is_at_snapshot;
        proof->snapshot_ms = is_at_snapshot ? clock_steady_ms() : 0;
    }
    if (!is_at_snapshot || !lease_take(&verification->lease, LEASE_SNAPSHOT, err))
        return false;
    struct pg *pg = verification->lease.target.pg;
    if (!(repairs ? target_state_join(pg, subscriber->config->name, err)
                  : pg_exec(pg, err, "BEGIN ISOLATION LEVEL REPEATABLE READ")) ||
        !target_state_load(pg, &verification->state, err))
        return false;
    if (verification->state.owner != gate->owner || gate->state != GATE_AT_SNAPSHOT)
        return outdated("the subscription started anew during the comparison", err);
    if (!repairs)
        gate_release(gate);
    crash_point("verify_at_snapshot");
    return tables_load_for(pg, &verification->state, snapshot->schema, &verification->tables, err) &&
           comparison_begin(&verification->comparison, subscriber->feed, snapshot,
                            &verification->lease.target, &subscriber->status.verification, err);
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
    if (work->table->stale_reason != NULL)
        return json_sprintf("it is in doubt, and about to be reconciled: %s", work->table->stale_reason);
    return json_null();
}

static json_t *report_on(const struct reconcile *work)
{
    bool is_equal = work->missing + work->extra + work->changed == 0;
    bool is_repaired = work->repairs && work->deleted == work->extra && work->left_out == 0;
    json_t *samples = work->samples != NULL ? json_incref(work->samples)
                                            : json_pack("{s[] s[] s[]}", "missing", "extra", "changed");
    return json_pack("{ss sb sI sI sI sI sI sb so? so}", "name", work->table->label, "equal", is_equal,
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
    struct fit fit = {&verification->lease.target, &verification->state, verification->snapshot.schema,
                      &verification->tables, .findings = &findings};
    bool ok = fit_table(&fit, source, err) && findings_pass(&findings, err);
    findings_free(&findings);
    return ok;
}

/* The applying thread loads the target state again after a repair. */
static bool note_repeats(struct verification *verification, const struct table_record *table,
                         struct error *err)
{
    return !table->has_repeats ||
           pg_run(verification->lease.target.pg,
                  "UPDATE runnel.tables SET has_repeats = true WHERE subscription = $1 AND name = $2",
                  PARAMS(verification->state.config->name, table->label), err);
}

/* Rows that no repair would write or delete are no sign of a missed change. */
static enum proof_verdict judge(const struct reconcile *work)
{
    if (work->changed > 0 || (work->extra > 0 && table_record_owns(work->state, work->table)) ||
        reconcile_has_new_extra(work))
        return PROOF_DIFFERS;
    /* Rows that were never to be copied are missing too. An update of one that was leaves its old self. */
    bool lacks_all_history = work->table->lacks_history && work->table->history_from_us == 0;
    if (work->missing == 0 || (lacks_all_history && work->extra + work->kept == 0))
        return PROOF_EQUAL;
    return work->missing <= (uint64_t)work->state->skipped ? PROOF_LACKS_SKIPPED : PROOF_DIFFERS;
}

/* Leaves out the other leaves of the source, and on the target the rows outside these leaves' bounds. */
static void narrow(struct arena *arena, struct mapping *mapping, const json_t *bounds)
{
    struct table_definition *source = arena_take(arena, sizeof *source);
    const char *within = "false";
    *source = *mapping->source;
    source->leaves = arena_take(arena, source->leaf_count * sizeof *source->leaves);
    for (size_t i = 0; i < source->leaf_count; i++) {
        source->leaves[i] = mapping->source->leaves[i];
        const char *bound = text_field(bounds, pg_number(source->leaves[i].oid).text);
        if (bound[0] != '\0' && bound_is_plain(bound))
            within = arena_format(arena, "%s OR (%s)", within, bound);
        else
            source->leaves[i].pages = 0;
    }
    mapping->source = source;
    mapping->rows = arena_format(arena, "(%s AND (%s))", mapping->rows, within);
    mapping->pairable = arena_format(arena, "(%s AND (%s))", mapping->pairable, within);
}

static bool prove_table(struct verification *verification, const struct table_definition *source,
                        const struct target_table *there, struct table_record *table, struct error *err)
{
    struct pg *pg = verification->lease.target.pg;
    const json_t *bounds = json_object_get(verification->proof->tables, source->label);
    if (table->stale_reason != NULL || verification->state.needs_tables ||
        json_object_get(table->source, "departed") != NULL)
        return outdated("the table has yet to follow the source", err);
    if (!round_look_at_target(pg, there, table, err))
        return false;
    struct arena arena = {0};
    struct mapping mapping =
        mapping_make(&arena, &verification->snapshot, source, there, &verification->state, NULL);
    if (json_object_size(bounds) > 0)
        narrow(&arena, &mapping, bounds);
    struct reconcile work = {&verification->comparison, &mapping, &verification->state, table,
                             .is_proof = true};
    bool ok = pg_exec(pg, err, "SAVEPOINT one") && reconcile_table(&work, err) &&
              pg_exec(pg, err, "ROLLBACK TO one; RELEASE one");
    if (ok) {
        json_object_set_new(verification->proof->verdicts, source->label, json_integer(judge(&work)));
        log_debug("compared %s: %llu rows", source->label, (unsigned long long)work.source_rows);
    }
    json_decref(work.samples);
    arena_free(&arena);
    return ok;
}

static bool verify_table(struct verification *verification, const struct table_definition *source,
                         struct error *err)
{
    struct pg *pg = verification->lease.target.pg;
    struct table_record *table = target_state_table(&verification->state, source->label);
    const struct target_table *there = tables_find(&verification->tables, source->label);
    if (verification->proof != NULL)
        verification->proof->table = name_label(source->schema, source->name);
    if (table == NULL || table->is_copying || there == NULL)
        return outdated("a table is yet to be copied", err);
    bool repairs = verification->request->repair;
    struct arena arena = {0};
    if (!check_fit(verification, source, err))
        return false;
    table_record_note_source(table, source);
    departures_take_snapshot(&verification->state, table, source);
    if (verification->proof != NULL)
        return prove_table(verification, source, there, table, err);
    json_array_clear(table->series);
    table->traits &= ~(unsigned)STALE_REACHES_BACK;
    if (!kept_check_bounds(pg, there, table, err))
        return false;
    struct mapping mapping =
        mapping_make(&arena, &verification->snapshot, source, there, &verification->state, NULL);
    struct reconcile work = {&verification->comparison,
                             &mapping,
                             &verification->state,
                             table,
                             repairs,
                             .accepted_id = verification->request->accept};
    /* Rolling back gives up the table's locks, and keeps the snapshot. */
    bool ok = pg_exec(pg, err, repairs ? "BEGIN" : "SAVEPOINT one") && reconcile_table(&work, err) &&
              (repairs ? note_repeats(verification, table, err) &&
                             target_state_commit(pg, &verification->state, err)
                       : pg_exec(pg, err, "ROLLBACK TO one; RELEASE one"));
    verification->bytes_moved += work.bytes_moved;
    if (ok)
        json_object_set_new(verification->reports, source->label, report_on(&work));
    if (ok && repairs && work.missing + work.changed + work.deleted > 0)
        log_info("repaired %s: %llu inserted, %llu updated, %llu deleted", table->label,
                 (unsigned long long)work.missing, (unsigned long long)work.changed,
                 (unsigned long long)work.deleted);
    json_decref(work.samples);
    arena_free(&arena);
    return ok;
}

static bool verify_tables(struct verification *verification, struct error *err)
{
    const struct schema *schema = verification->snapshot.schema;
    uint64_t bytes = 0;
    for (size_t i = 0; i < schema->table_count; i++)
        bytes += is_wanted(verification, &schema->tables[i]) ? pages_table_bytes(&schema->tables[i]) : 0;
    meter_start(verification->comparison.meter, "verifying", bytes);
    /* Outside replica mode, parents are repaired before their children. */
    bool has_more = true;
    for (int depth = 0; has_more; depth++) {
        has_more = false;
        for (size_t i = 0; i < schema->table_count; i++) {
            const struct target_table *there = tables_find(&verification->tables, schema->tables[i].label);
            if (!is_wanted(verification, &schema->tables[i]))
                continue;
            if (there != NULL && !verification->lease.target.is_replica &&
                tables_depth(&verification->tables, there) > depth)
                has_more = true;
            else if (!verify_table(verification, &schema->tables[i], err))
                return false;
        }
    }
    return true;
}

static bool verify_under_one_snapshot(struct verification *verification, struct error *err)
{
    struct subscriber *subscriber = verification->subscriber;
    lease_open(&verification->lease, subscriber->config, verification->stop);
    bool ok = reach_snapshot(verification, err) && verify_tables(verification, err);
    subscriber->status.verification.activity = NULL;
    lease_close(&verification->lease);
    subscriber->has_new_records |= verification->request->repair;
    gate_release(&subscriber->gate);
    tables_free(&verification->tables);
    target_state_free(&verification->state);
    if (verification->snapshot.id != 0)
        subscriber->feed->ask->close_snapshot(subscriber->feed, verification->snapshot.id);
    schema_free(verification->snapshot.schema);
    verification->snapshot = (struct snapshot){0};
    return ok;
}

static json_t *sum_up(const struct verification *verification, int64_t elapsed_ms)
{
    json_t *tables = json_array();
    bool is_equal = true;
    bool is_repaired = verification->request->repair;
    const char *label;
    json_t *report;
    json_object_foreach (verification->reports, label, report) {
        is_equal &= flag_field(report, "equal");
        is_repaired &= flag_field(report, "repaired");
        json_array_append(tables, report);
    }
    return json_pack("{sb sb sf sI so}", "equal", is_equal, "repaired", is_repaired, "seconds",
                     (double)elapsed_ms / 1000, "bytes_moved", (json_int_t)verification->bytes_moved,
                     "tables", tables);
}

json_t *subscriber_verify(struct subscriber *subscriber, const struct verify_request *request,
                          const struct stop *stop, struct error *err)
{
    if (!gate_enter(&subscriber->gate, stop, err))
        return NULL;
    struct verification verification = {subscriber, request, stop, json_object(),
                                        .state.config = subscriber->config};
    int64_t started_ms = clock_steady_ms();
    bool ok = false;
    for (int lost_snapshots = 0; lost_snapshots < MAX_LOST_SNAPSHOTS;) {
        size_t done = json_object_size(verification.reports);
        ok = verify_under_one_snapshot(&verification, err);
        if (!ok && error_is_sqlstate(err, "55P03")) /* it gave way to DDL, or waited too long for it */
            err->kind = ERROR_OUTDATED;
        if (ok || err->kind != ERROR_OUTDATED)
            break;
        lost_snapshots = json_object_size(verification.reports) > done ? 0 : lost_snapshots + 1;
    }
    gate_leave(&subscriber->gate);
    if (!ok && err->kind == ERROR_OUTDATED) {
        err->kind = ERROR_BLOCKING;
        error_context(err, "gave up after %d snapshots", MAX_LOST_SNAPSHOTS);
        error_hint(
            err,
            "Try again when the source's tables are not being locked or rewritten, or raise max_cut_age.");
    }
    json_t *report = ok ? sum_up(&verification, clock_steady_ms() - started_ms) : NULL;
    json_decref(verification.reports);
    return report;
}

bool verify_prove(struct subscriber *subscriber, struct proof_work *work, const struct stop *stop,
                  struct error *err)
{
    if (!gate_enter(&subscriber->gate, stop, err))
        return false;
    struct verification verification = {subscriber, &(struct verify_request){.repair = false}, stop,
                                        .proof = work, .state.config = subscriber->config};
    bool ok = verify_under_one_snapshot(&verification, err);
    gate_leave(&subscriber->gate);
    return ok && (json_object_size(work->verdicts) == json_object_size(work->tables) ||
                  outdated("a table was dropped or replaced on the source", err));
}
