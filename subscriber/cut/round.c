#include "subscriber/cut/round.h"

#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "subscriber/cut/copy.h"
#include "subscriber/cut/reconcile.h"
#include "subscriber/sinks/postgres/create.h"
#include "subscriber/sinks/postgres/fit.h"

#include <stdlib.h>

/* Tables per transaction, each of which holds a few locks. */
#define TABLES_PER_COMMIT 100

struct round {
    struct subscriber *subscriber;
    const struct target *target;
    struct ledger *ledger;
    const struct schema *schema;
    struct target_tables tables;
};

const char *round_state(const struct ledger *ledger)
{
    LEDGER_EACH (ledger, table)
        if (table->doubt != NULL)
            return "reconciling";
    return "copying";
}

static bool needs_work(const struct ledger_table *table)
{
    return table == NULL || table->is_copying || table->doubt != NULL;
}

static bool check_fit(struct round *round, struct error *err)
{
    struct findings findings = {0};
    struct fit fit = {round->target, round->ledger, round->schema, &round->tables, &findings};
    bool ok =
        tables_load_for(round->target->pg, round->schema, &round->tables, err) && fit_database(&fit, err);
    for (size_t i = 0; ok && i < round->schema->table_count; i++)
        if (needs_work(ledger_table(round->ledger, round->schema->tables[i].label)))
            ok = fit_table(&fit, &round->schema->tables[i], err);
    ok = ok && findings_pass(&findings, err);
    findings_free(&findings);
    return ok;
}

static bool let_go(struct round *round, struct error *err)
{
    struct ledger_table *table;
    struct ledger_table *next;
    HASH_ITER (hh, round->ledger->tables, table, next) {
        if (schema_table(round->schema, table->label) == NULL &&
            !ledger_let_go(round->target->pg, round->ledger, table, err))
            return false;
    }
    return true;
}

static bool has_rows(struct pg *pg, const struct target_table *table, bool *answer, struct error *err)
{
    char *sql = memory_format("SELECT true FROM %s LIMIT 1", table->quoted);
    bool ok = pg_query_bool(pg, sql, NO_PARAMS, answer, err);
    free(sql);
    return ok;
}

/* A copy may leave debris, which must then be deleted. So a table that has, or may get, rows of the target's
 * own is filled by a reconcile instead. */
static bool enlist(struct round *round, const struct table_definition *source, struct error *err)
{
    struct pg *pg = round->target->pg;
    const struct target_table *there = tables_find(&round->tables, source->label);
    bool is_filled = false;
    if (there != NULL ? !has_rows(pg, there, &is_filled, err) : !create_table(pg, round->schema, source, err))
        return false;
    struct ledger_table *table;
    if (!ledger_recall(pg, round->ledger, source->label, &table, err))
        return false;
    if (table != NULL && is_filled) {
        ledger_doubt(table, "it is published again", DOUBT_SUSPENDS | DOUBT_AGREED);
        return true;
    }
    if (table == NULL)
        table = ledger_add_table(round->ledger, source->schema, source->name);
    table->is_copying = table->is_dirty = true;
    table->has_foreign_rows = false;
    table->traits = 0;
    ledger_note_retired(table, source);
    table->lacks_indexes |= there == NULL;
    table->is_copying = table->was_empty = !is_filled && round->ledger->config->own != OWN_NEVER;
    ledger_doubt(table, is_filled ? "the target has rows in it already" : "it is yet to be filled",
                 DOUBT_SUSPENDS | DOUBT_AGREED);
    return true;
}

static void note_ignored(struct ledger_table *table, const struct table_definition *source)
{
    json_t *ignored = json_object();
    for (size_t i = 0; i < source->column_count; i++)
        if (source->columns[i].generated != 0)
            json_object_set_new(ignored, source->columns[i].name, json_true());
    table->is_dirty |= !json_equal(ignored, table->ignored);
    json_decref(table->ignored);
    table->ignored = ignored;
}

static bool commit_list(struct round *round, struct error *err)
{
    struct pg *pg = round->target->pg;
    return ledger_save(pg, round->ledger, &round->ledger->marker, err) && pg_exec(pg, err, "COMMIT");
}

static bool list_tables(struct round *round, struct error *err)
{
    struct pg *pg = round->target->pg;
    if (!pg_exec(pg, err, "BEGIN") || !let_go(round, err))
        return false;
    for (size_t i = 0; i < round->schema->table_count; i++) {
        const struct table_definition *source = &round->schema->tables[i];
        if (ledger_table(round->ledger, source->label) == NULL && !enlist(round, source, err))
            return false;
        struct ledger_table *table = ledger_table(round->ledger, source->label);
        ledger_note_retired(table, source);
        note_ignored(table, source);
        if ((i + 1) % TABLES_PER_COMMIT == 0 && !(commit_list(round, err) && pg_exec(pg, err, "BEGIN")))
            return false;
    }
    round->ledger->needs_tables = false;
    if (!commit_list(round, err))
        return false;
    crash_point("tables_created");
    status_show_ledger(&round->subscriber->status, round->ledger);
    return tables_load_for(pg, round->schema, &round->tables, err);
}

static bool settle(struct round *round, const struct comparison *comparison, const struct mapping *mapping,
                   struct error *err)
{
    struct subscriber *subscriber = round->subscriber;
    struct pg *pg = round->target->pg;
    struct ledger_table *table = ledger_table(round->ledger, mapping->source->label);
    bool is_first = table->is_copying || (table->rows_copied == 0 && (table->traits & DOUBT_AGREED) != 0);
    struct reconcile work = {.comparison = comparison,
                             .mapping = mapping,
                             .ledger = round->ledger,
                             .table = table,
                             .repairs = true,
                             .answers = subscriber->answers};
    bool ok = pg_exec(pg, err, "BEGIN") && reconcile_table(&work, err) &&
              (!table->lacks_indexes || create_indexes(pg, mapping->source, err));
    json_decref(work.samples);
    if (!ok)
        return false;
    table->rows_copied = is_first ? (int64_t)work.source_rows : table->rows_copied;
    ledger_settle(table);
    if (!copy_forget_ranges(pg, round->ledger, table, err) ||
        !ledger_save_table(pg, round->ledger, table, err))
        return false;
    crash_point("repair_before_commit");
    if (!ledger_commit(pg, round->ledger, err))
        return false;
    answers_use_up(subscriber->answers, work.guard_id);
    round->ledger->skipped += (int64_t)work.newly_skipped;
    subscriber->status.skipped = round->ledger->skipped;
    subscriber->status.reconciles++;
    status_show_table(&subscriber->status, round->ledger, table);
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
        if (needs_work(ledger_table(round->ledger, mappings[i].source->label))) {
            bytes += mapping_table_bytes(mappings[i].source);
            has_work = true;
        }
    }
    if (!has_work)
        return true;
    subscriber->status.state = "reconciling";
    meter_start(&subscriber->status.work, "reconciling", bytes);
    bool ok = comparison_begin(&comparison, subscriber->feed, &subscriber->cut, round->target,
                               &subscriber->status.work, err);
    for (size_t i = 0; ok && i < count; i++)
        if (needs_work(ledger_table(round->ledger, mappings[i].source->label)))
            ok = settle(round, &comparison, &mappings[i], err);
    return ok;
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
        const struct ledger_table *table = ledger_table(round->ledger, source->label);
        const struct target_table *there = tables_find(&round->tables, source->label);
        ok = there != NULL;
        if (!ok)
            error_set(err, ERROR_RETRY, "%s is gone from the target", source->label);
        else if (needs_work(table) && !round->target->is_replica &&
                 tables_depth(&round->tables, there) > depth)
            *has_more = true;
        else if (needs_work(table))
            *ARRAY_PUSH(mappings, count) = mapping_make(&arena, source, there, table->kept);
    }
    ok = ok && copy_tables(round->subscriber, round->target, round->ledger, mappings, count, err) &&
         reconcile_tables(round, mappings, count, err);
    free(mappings);
    arena_free(&arena);
    return ok;
}

bool round_run(struct subscriber *subscriber, const struct target *target, struct ledger *ledger,
               int64_t heard_us, struct error *err)
{
    struct round round = {subscriber, target, ledger, .schema = subscriber->cut.schema};
    subscriber->status.state = round_state(ledger);
    bool ok = check_fit(&round, err) && list_tables(&round, err);
    bool has_more = true;
    for (int depth = 0; ok && has_more; depth++)
        ok = work_at_depth(&round, depth, &has_more, err);
    subscriber->status.work.activity = NULL;
    tables_free(&round.tables);
    if (ok && heard_us != 0)
        ledger->complete_through_us = heard_us;
    return ok && ledger_save(target->pg, ledger, &ledger->marker, err);
}
