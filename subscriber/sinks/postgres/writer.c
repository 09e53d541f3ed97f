#include "subscriber/sinks/postgres/writer.h"

#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/pg/lsn.h"
#include "core/pg/quote.h"
#include "subscriber/sinks/postgres/rows.h"
#include "subscriber/sinks/postgres/skipped.h"

#include <stdlib.h>

#define MAX_PREPARED 2000

/* The refusals that a person has chosen to skip in the batch in hand. */
struct skips {
    struct skip {
        const struct change *change;
        struct error refusal;
    } * items;
    size_t count;
};

void writer_forget_routes(struct writer *writer)
{
    struct route *route = writer->routes;
    HASH_CLEAR(hh, writer->routes);
    while (route != NULL) {
        struct route *next = route->hh.next;
        route_free(route);
        route = next;
    }
}

void writer_free(struct writer *writer)
{
    writer_forget_routes(writer);
    pipeline_free(&writer->pipeline);
}

static struct ledger_table *record_of(const struct writer *writer, const struct change *change)
{
    return ledger_table(writer->ledger, change->shape->table->label);
}

/* NULL for a table that takes no changes now. Some later cut has them. */
static struct route *find_route(struct writer *writer, const struct batch_shape *shape)
{
    const struct ledger_table *record = ledger_table(writer->ledger, shape->table->label);
    const struct target_table *table = tables_find(writer->tables, shape->table->label);
    if (!ledger_takes_changes(record) || table == NULL)
        return NULL;
    struct route *route;
    HASH_FIND(hh, writer->routes, shape->encoded.data, shape->encoded.size, route);
    if (route == NULL) {
        bool is_exact =
            ledger_owns(writer->ledger, record) && writer->ledger->config->deletes == DELETES_APPLY;
        route = route_new(shape->encoded, table, record->ignored, is_exact);
        HASH_ADD_KEYPTR(hh, writer->routes, arena_copy(&route->arena, shape->encoded).data,
                        shape->encoded.size, route);
    }
    return route;
}

/* Returns whether the target must see each change. */
static bool find_routes(struct writer *writer, struct batch *batch)
{
    bool needs_order = false;
    for (struct batch_shape *shape = batch->shapes; shape != NULL; shape = shape->hh.next) {
        const struct route *route = shape->route = find_route(writer, shape);
        if (route == NULL)
            continue;
        const struct target_table *table = route->table;
        needs_order |= route->missing_column != NULL || table->has_replica_triggers ||
                       (!writer->target->is_replica && (table->references.count > 0 || table->is_referenced));
    }
    return needs_order;
}

static struct skipped_row describe(const struct change *change, struct arena *arena)
{
    const struct route *route = change->shape->route;
    bool has_old_row = change->old_tuple.size > 0;
    return (struct skipped_row){
        .key = change->kind == RECORD_TRUNCATE
                   ? route->shape.bound
                   : route_describe_key(route, has_old_row ? change->old_tuple : change->new_tuple, arena),
        .operation = change->kind == RECORD_INSERT   ? "insert"
                     : change->kind == RECORD_UPDATE ? "update"
                     : change->kind == RECORD_DELETE ? "delete"
                                                     : "truncate",
        .lsn = arena_string(arena, lsn_format(change->lsn).text),
        .old_row = route_describe_row(route, change->old_tuple, arena),
        .new_row = route_describe_row(route, change->new_tuple, arena)};
}

static void note_miscount(void *context, void *subject, uint64_t rows)
{
    struct writer *writer = context;
    const struct change *change = subject;
    if (!writer->is_in_order || change == NULL) {
        writer->has_miscounted = true;
        return;
    }
    const struct route *route = change->shape->route;
    if (change->kind == RECORD_DELETE && rows == 0 && route->table->has_cascades &&
        !writer->target->is_replica)
        return;
    struct arena arena = {0};
    struct skipped_row row = describe(change, &arena);
    ledger_doubt(record_of(writer, change),
                 arena_format(&arena, "the %s of %.200s found %llu rows on the target", row.operation,
                              row.key, (unsigned long long)rows),
                 DOUBT_SUSPENDS);
    arena_free(&arena);
}

static bool may_truncate(struct writer *writer, const struct change *change, struct error *err)
{
    const char *name = writer->ledger->config->name;
    struct ledger_table *record = record_of(writer, change);
    if (ledger_owns(writer->ledger, record))
        return true;
    error_set(err, ERROR_BLOCKING, "the source truncated %s, where the target may have rows of its own",
              record->label);
    error_table(err, record->label);
    error_identify(err, "truncate %s at %s", record->label, lsn_format(change->lsn).text);
    error_hint(
        err,
        "Run \"runnel resume %s --accept %s\" to delete those too, or \"runnel skip %s %s\" to keep all "
        "rows.",
        name, err->id, name, err->id);
    return answers_has(writer->answers, err->id, ANSWER_ACCEPT);
}

static bool truncate_table(struct writer *writer, struct change *change, struct error *err)
{
    const struct route *route = change->shape->route;
    const struct target_table *table = route->table;
    const char *bound = route->shape.bound;
    bool is_quick = bound[0] == '\0' && table->may_truncate && !table->is_referenced && !writer->has_readers;
    if (!pipeline_drain(&writer->pipeline, err))
        return false;
    writer->pipeline.failed_subject = change;
    if (!may_truncate(writer, change, err))
        return false;
    return is_quick ? pg_exec(writer->target->pg, err, "TRUNCATE %s", table->quoted)
                    : pg_exec(writer->target->pg, err, "DELETE FROM %s WHERE %s", table->quoted,
                              bound[0] != '\0' ? bound : "true");
}

static bool lacks_column(struct writer *writer, struct change *change, struct error *err)
{
    const struct route *route = change->shape->route;
    if (!pipeline_drain(&writer->pipeline, err))
        return false;
    struct arena arena = {0};
    const char *column = quote_name(&arena, route->missing_column);
    error_set(err, ERROR_BLOCKING, "%s has the column %s on the source, but not on the target",
              route->table->label, column);
    error_table(err, route->table->label);
    error_hint(
        err,
        "Run on the target: ALTER TABLE %s ADD COLUMN %s with the source's type, or RENAME COLUMN if it was "
        "renamed. Then run \"runnel resume %s\".",
        route->table->label, column, writer->ledger->config->name);
    arena_free(&arena);
    writer->refused_lsn = change->lsn;
    return false;
}

static bool send_change(struct writer *writer, struct change *change, struct error *err)
{
    struct route *route = change->shape->route;
    if (route == NULL || change->is_skipped)
        return true;
    if (route->missing_column != NULL)
        return lacks_column(writer, change, err);
    return change->kind == RECORD_TRUNCATE ? truncate_table(writer, change, err)
                                           : rows_send_change(&writer->pipeline, route, change, err);
}

static bool send_steps(struct writer *writer, struct batch *batch, struct error *err)
{
    bool ok = true;
    for (size_t i = 0; ok && i < batch->step_count && !writer->has_miscounted; i++) {
        const struct row_set *set = batch->steps[i].set;
        if (set == NULL)
            ok = send_change(writer, &batch->changes[batch->steps[i].change], err);
        else if (set->shape->route != NULL)
            ok = rows_send_set(&writer->pipeline, set->shape->route, set, err);
    }
    return ok;
}

static bool send_in_order(struct writer *writer, struct batch *batch, struct error *err)
{
    for (size_t i = 0; i < batch->change_count; i++)
        if (!send_change(writer, &batch->changes[i], err))
            return false;
    return pipeline_drain(&writer->pipeline, err);
}

static bool send_begin(struct writer *writer, struct error *err)
{
    struct pg *pg = writer->target->pg;
    if (writer->in_transaction)
        return pg_exec(pg, err, "SAVEPOINT batch");
    /* The source may have deferred a constraint that the target checks at once by default. */
    if (!writer->target->is_replica)
        return pg_exec(pg, err, "BEGIN; SET CONSTRAINTS ALL DEFERRED");
    return pipeline_send(&writer->pipeline, &writer->begin, NULL, (struct expectation){ANY_COUNT, NULL}, err);
}

static bool send_marker(struct writer *writer, const struct batch *batch, struct error *err)
{
    struct ledger ahead = *writer->ledger;
    struct ledger_move move;
    struct value values[LEDGER_MOVE_PARAMS];
    if (writer->heard_us != 0 && ledger_is_settled(&ahead))
        ahead.complete_through_us = writer->heard_us;
    ledger_prepare_move(&ahead, &batch->end, &move);
    for (size_t i = 0; i < LEDGER_MOVE_PARAMS; i++)
        values[i] = move.values[i] != NULL ? (struct value){VALUE_TEXT, bytes_of(move.values[i])}
                                           : (struct value){VALUE_NULL, {"", 0}};
    writer->move.sql = move.sql;
    writer->move.param_count = LEDGER_MOVE_PARAMS;
    return pipeline_send(&writer->pipeline, &writer->move, values, (struct expectation){1, NULL}, err);
}

/* Sets has_miscounted if a set, or the marker, did not change the rows that it should have. */
static bool attempt(struct writer *writer, struct batch *batch, struct error *err)
{
    writer->has_miscounted = false;
    writer->pipeline.failed_subject = NULL;
    return send_begin(writer, err) &&
           (writer->is_in_order ? send_in_order(writer, batch, err) : send_steps(writer, batch, err)) &&
           (batch->ends_in_transaction || send_marker(writer, batch, err)) &&
           pipeline_drain(&writer->pipeline, err);
}

static bool undo_attempt(struct writer *writer, struct error *err)
{
    return pg_exec(writer->target->pg, err, "%s",
                   writer->in_transaction ? "ROLLBACK TO batch; RELEASE batch" : "ROLLBACK") &&
           pipeline_forget(&writer->pipeline, err);
}

/* Decides about the change that failed in source order. True if the batch may be tried without it. */
static bool set_aside(struct writer *writer, struct change *change, struct skips *skips, struct error *err)
{
    struct ledger_table *record = record_of(writer, change);
    if (record->doubt != NULL && err->sqlstate[0] != '\0') {
        /* The table is known to differ, which may be the cause. Its reconcile has this change too. */
        ledger_doubt(record, record->doubt, DOUBT_SUSPENDS | record->traits);
        return true;
    }
    if (err->sqlstate[0] != '\0') {
        struct arena arena = {0};
        struct skipped_row row = describe(change, &arena);
        skipped_explain(err, writer->ledger->config->name, record->label, &row,
                        arena_format(&arena, "%s %llu", row.lsn, (unsigned long long)change->ordinal));
        arena_free(&arena);
    }
    change->is_skipped = answers_has(writer->answers, err->id, ANSWER_SKIP);
    if (change->is_skipped)
        *ARRAY_PUSH(skips->items, skips->count) = (struct skip){change, *err};
    else
        writer->refused_lsn = change->lsn;
    return change->is_skipped;
}

static bool write_changes(struct writer *writer, struct batch *batch, struct skips *skips, struct error *err)
{
    writer->is_in_order = find_routes(writer, batch);
    for (;;) {
        bool ok = attempt(writer, batch, err);
        struct change *failed = writer->pipeline.failed_subject;
        if (ok && !writer->has_miscounted)
            return true;
        if (ok && writer->is_in_order)
            return ledger_was_taken(writer->ledger, err);
        if (!ok && err->kind != ERROR_BLOCKING)
            return false;
        if (!writer->is_in_order) {
            log_debug("applying a batch in source order: %s", ok ? "a set found too few rows" : err->message);
            writer->is_in_order = true;
            writer->fallbacks++;
        } else if (failed == NULL || !set_aside(writer, failed, skips, err)) {
            return false;
        }
        if (!undo_attempt(writer, err))
            return false;
        find_routes(writer, batch);
    }
}

static bool record_skips(struct writer *writer, const struct skips *skips, struct error *err)
{
    bool ok = true;
    for (size_t i = 0; ok && i < skips->count; i++) {
        if (skips->items[i].change->shape->route == NULL)
            continue;
        struct arena arena = {0};
        struct skipped_row row = describe(skips->items[i].change, &arena);
        ok = skipped_add(writer->target->pg, writer->ledger->config->name, &row, &skips->items[i].refusal,
                         err);
        writer->ledger->skipped++;
        arena_free(&arena);
    }
    return ok;
}

/* Before the changes, so that one which fails because of what a doubt is about does not block. */
static void note_doubts(struct ledger *ledger, const struct batch *batch)
{
    for (size_t i = 0; i < batch->notice_count; i++) {
        const struct notice *notice = &batch->notices[i];
        struct ledger_table *record = ledger_table(ledger, notice->label);
        ledger->needs_tables |= notice->kind == NOTICE_ADDED;
        if (record == NULL || notice->kind == NOTICE_GONE ||
            (notice->kind == NOTICE_TRUNCATED && ledger->config->deletes == DELETES_IGNORE))
            continue;
        ledger_doubt(record, notice->reason, notice->kind == NOTICE_TRUNCATED ? DOUBT_UNGUARDED : 0);
    }
}

static bool let_go(struct writer *writer, const struct batch *batch, struct error *err)
{
    for (size_t i = 0; i < batch->notice_count; i++) {
        const struct notice *notice = &batch->notices[i];
        struct ledger_table *record = ledger_table(writer->ledger, notice->label);
        if (notice->kind != NOTICE_GONE || record == NULL)
            continue;
        if (!ledger_let_go(writer->target->pg, writer->ledger, record, err))
            return false;
    }
    return true;
}

static bool commit(struct writer *writer, const struct batch *batch, bool is_settled, struct error *err)
{
    struct ledger *ledger = writer->ledger;
    if (!ledger_save_tables(writer->target->pg, ledger, err))
        return false;
    crash_point("apply_before_commit");
    if (!pg_exec(writer->target->pg, err, "COMMIT"))
        return false;
    crash_point("apply_committed");
    ledger->marker = batch->end;
    if (writer->heard_us != 0 && is_settled)
        ledger->complete_through_us = writer->heard_us;
    writer->in_transaction = false;
    return pipeline_prepared_count(&writer->pipeline) < MAX_PREPARED ||
           pipeline_forget(&writer->pipeline, err);
}

bool writer_apply(struct writer *writer, struct batch *batch, struct error *err)
{
    struct skips skips = {0};
    writer->pipeline.pg = writer->target->pg;
    writer->pipeline.on_miscount = note_miscount;
    writer->pipeline.context = writer;
    writer->begin.sql = "BEGIN";
    writer->refused_lsn = 0;
    writer->heard_us = batch->heartbeat_us != 0 ? batch->heartbeat_us : writer->heard_us;
    note_doubts(writer->ledger, batch);
    bool ok = write_changes(writer, batch, &skips, err) && record_skips(writer, &skips, err);
    bool is_settled = ledger_is_settled(writer->ledger);
    free(skips.items);
    if (!ok || !let_go(writer, batch, err))
        return false;
    writer->changes += batch->change_count;
    writer->has_changed_tables |= batch->notice_count > 0 || writer->is_in_order;
    if (!batch->ends_in_transaction)
        return commit(writer, batch, is_settled, err);
    bool has_savepoint = writer->in_transaction;
    writer->in_transaction = true;
    return !has_savepoint || pg_exec(writer->target->pg, err, "RELEASE batch");
}

bool writer_roll_back(struct writer *writer, struct error *err)
{
    struct pg *pg = writer->pipeline.pg = writer->target->pg;
    writer->in_transaction = false;
    writer->heard_us = 0;
    writer->changes = 0;
    return (PQtransactionStatus(pg->conn) == PQTRANS_IDLE || pg_exec(pg, err, "ROLLBACK")) &&
           pipeline_forget(&writer->pipeline, err);
}
