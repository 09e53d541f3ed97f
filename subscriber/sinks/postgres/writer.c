#include "subscriber/sinks/postgres/writer.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/pg/user_path.h"
#include "subscriber/sinks/postgres/departures.h"
#include "subscriber/sinks/postgres/guard.h"
#include "subscriber/sinks/postgres/kept.h"
#include "subscriber/sinks/postgres/keyless.h"
#include "subscriber/sinks/postgres/notes.h"
#include "subscriber/sinks/postgres/refused.h"
#include "subscriber/sinks/postgres/rows.h"
#include "subscriber/sinks/postgres/sequences.h"
#include "subscriber/sinks/postgres/statements.h"

#include <stdlib.h>

#define MAX_PREPARED 2000
#define OBJECT_IN_USE "55006"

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
    for (size_t i = 0; i < COUNT_OF(writer->renamed); i++)
        json_decref(writer->renamed[i].by_table);
}

/* NULL for a table that takes no changes now. Some later snapshot has them. */
static struct route *find_route(struct writer *writer, const struct batch_shape *shape)
{
    struct table_record *record = target_state_table(writer->state, shape->table->label);
    const struct target_table *table = tables_find(writer->tables, shape->table->label);
    if (shape->table->is_left_out || record == NULL || !table_takes_changes(&record->base) || table == NULL)
        return NULL;
    struct route *route;
    HASH_FIND(hh, writer->routes, shape->encoded.data, shape->encoded.size, route);
    if (route == NULL) {
        route = route_new(
            shape->encoded, writer->state, record, table, writer->target->is_replica,
            json_object_get(writer->renamed[table_has_position(&record->base)].by_table, record->base.label));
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
        struct route *route = shape->route = find_route(writer, shape);
        if (route == NULL)
            continue;
        const struct target_table *table = route->table;
        if (route->has_strange_names && route->missing_column == NULL)
            table_record_mark_stale(route->record, reason_text(REASON_COLUMNS), 0);
        needs_order |= route->missing_column != NULL || route->awaits_alteration ||
                       table->has_replica_triggers ||
                       (!writer->target->is_replica && (table->references.count > 0 || table->is_referenced));
        shape->table->needs_order |=
            !route_may_fold(route, shape->table->operations & ~(unsigned)OPERATION_TRUNCATE);
    }
    return needs_order;
}

/* An update or a delete that did not find exactly its row. */
static void note_conflict(struct writer *writer, const struct change *change, uint64_t rows)
{
    const struct route *route = change->shape->route;
    /* The row may be one of several that became one earlier in this batch. */
    if (route->record->has_repeats)
        return;
    if (change->kind == RECORD_DELETE && rows == 0 && route->table->has_cascades &&
        !writer->target->is_replica)
        return;
    writer->conflicts++;
    struct arena arena = {0};
    struct skipped_row row = refused_describe(change, &arena);
    const char *reason = arena_format(&arena, "the %s of %.200s found %llu rows on the target", row.operation,
                                      row.key, (unsigned long long)rows);
    /* A row that moves in lacks its large values, and the rest of the table is sound. */
    if (route->is_partial)
        notes_mark_row_stale(change, reason, 0);
    else
        table_record_mark_stale(route->record, reason,
                                table_record_keeps_past(route->record) ? 0 : STALE_SUSPENDS);
    arena_free(&arena);
}

/* See rows_send_change() for what each count means. */
static void note_miscount(void *context, const struct expectation *expected, uint64_t rows)
{
    struct writer *writer = context;
    struct change *change = expected->subject;
    if (writer->has_miscounted || change == NULL) {
        writer->has_miscounted = true;
        return;
    }
    const struct route *route = change->shape->route;
    if (route->reuse == REUSE_ASKS && expected->rows == 0) {
        writer->has_miscounted = true;
        writer->reuser = change;
    } else if (change->kind == RECORD_INSERT && route->rule == DEDUP_REJECT) {
        writer->has_miscounted = true;
        writer->rejected = change;
    } else if (change->kind == RECORD_INSERT) {
        table_record_note_repeat(route->record);
    } else if (expected->rows == 0) {
        table_record_note_repeat(route->record);
        notes_mark_row_stale(change, "an update has given two rows one key", STALE_REDOES);
    } else {
        note_conflict(writer, change, rows);
    }
}

static bool remove_all(struct pg *pg, const struct change *truncate, struct error *err)
{
    struct arena arena = {0};
    const struct route *route = truncate->shape->route;
    bool ok = pg_exec(pg, err, "%s%s", user_path_enter(&arena, route->table->path),
                      statements_remove_all(route, truncate->time_us, &arena)) &&
              user_path_leave(pg, route->table->path, err);
    arena_free(&arena);
    return ok;
}

static bool truncate_table(struct writer *writer, struct change *change, struct error *err)
{
    const struct route *route = change->shape->route;
    const struct target_table *table = route->table;
    bool is_quick = route->shape.bound[0] == '\0' && route->write == WRITE_MIRROR &&
                    route->retention_ms == 0 && table->may_truncate && !table->is_referenced &&
                    !writer->has_readers && table->share.origin == NULL && !kept_has_bounds(route->record);
    struct pg *pg = writer->target->pg;
    if (!pipeline_drain(&writer->pipeline, err) || !kept_check_bounds(pg, table, route->record, err))
        return false;
    writer->pipeline.failed_subject = change;
    if (!refused_may_truncate(writer->state, writer->answers, change, err))
        return false;
    if (!is_quick)
        return remove_all(pg, change, err);
    /* TRUNCATE is refused while a row of the table awaits a deferred check, which may not pass yet. */
    return (user_path_prime(pg, table->quoted, table->path, err) &&
            pg_exec(pg, err, "SAVEPOINT quick; TRUNCATE %s; RELEASE quick", table->rows)) ||
           (error_is_sqlstate(err, OBJECT_IN_USE) && pg_exec(pg, err, "ROLLBACK TO quick; RELEASE quick") &&
            remove_all(pg, change, err));
}

static bool remove_departed(struct writer *writer, const struct change *change, struct error *err)
{
    const struct route *route = change->shape->route;
    struct pg *pg = writer->target->pg;
    if (!pipeline_drain(&writer->pipeline, err) || !kept_check_bounds(pg, route->table, route->record, err))
        return false;
    if (!departures_choose_removal(writer->state, route))
        return true;
    if (departures_permit(writer->state, route->record, writer->answers, err))
        return departures_remove(pg, writer->state, route, change->time_us, err);
    /* It cannot be skipped: a later reconcile would delete the rows after all. */
    writer->pipeline.failed_subject = NULL;
    writer->refused = change;
    return false;
}

static bool does_not_fit(struct writer *writer, const struct change *change, struct error *err)
{
    if (!pipeline_drain(&writer->pipeline, err))
        return false;
    writer->refused = change;
    refused_explain_misfit(writer->state->config, change->shape->route, err);
    return false;
}

static bool send_change(struct writer *writer, struct change *change, struct error *err)
{
    struct route *route = change->shape->route;
    if (route == NULL || change->is_skipped || (route->takes_only_inserts && change->kind != RECORD_INSERT))
        return true;
    if (route->missing_column != NULL || route->awaits_alteration)
        return does_not_fit(writer, change, err);
    if (change->is_departure)
        return remove_departed(writer, change, err);
    return change->kind == RECORD_TRUNCATE ? truncate_table(writer, change, err)
                                           : rows_send_change(&writer->pipeline, route, change, err);
}

/* Where foreign keys are in force, tables that were truncated together are emptied children first. */
static void order_truncates(const struct writer *writer, struct batch *batch)
{
    for (size_t i = 1; i < batch->change_count; i++) {
        for (struct change *later = &batch->changes[i]; later > batch->changes; later--) {
            struct change earlier = later[-1];
            const struct route *first = earlier.shape->route;
            const struct route *second = later->shape->route;
            if (earlier.kind != RECORD_TRUNCATE || later->kind != RECORD_TRUNCATE ||
                earlier.lsn != later->lsn || second == NULL ||
                (first != NULL &&
                 tables_depth(writer->tables, first->table) >= tables_depth(writer->tables, second->table)))
                break;
            later[-1] = *later;
            *later = earlier;
        }
    }
}

static bool send_step(struct writer *writer, struct batch *batch, const struct step *step, struct error *err)
{
    const struct batch_shape *shape =
        step->set != NULL ? step->set->shape : batch->changes[step->change].shape;
    struct sending sending = {&writer->pipeline, shape->route,
                              batch->changes[batch->change_count - 1].time_us};
    if (shape->route == NULL || shape->table->needs_order || shape->table->is_sent)
        return true;
    return step->set != NULL ? rows_send_set(&sending, step->set, err)
                             : send_change(writer, &batch->changes[step->change], err);
}

static bool send_keyless(struct writer *writer, struct batch *batch, struct error *err)
{
    for (struct batch_shape *shape = batch->shapes; shape != NULL; shape = shape->hh.next) {
        if (!keyless_pays(shape))
            continue;
        shape->table->is_sent = true;
        if (!keyless_send(&(struct sending){&writer->pipeline, shape->route, 0}, batch, shape, err))
            return false;
    }
    return true;
}

static bool send_changes(struct writer *writer, struct batch *batch, struct error *err)
{
    bool ok = writer->is_in_order || send_keyless(writer, batch, err);
    for (size_t i = 0; ok && !writer->is_in_order && i < batch->step_count && !writer->has_miscounted; i++)
        ok = send_step(writer, batch, &batch->steps[i], err);
    bool has_sent_singly = writer->is_in_order && batch->change_count > 0;
    for (const struct batch_table *table = batch->tables; table != NULL; table = table->hh.next)
        has_sent_singly |= table->needs_order;
    for (size_t i = 0; ok && has_sent_singly && i < batch->change_count && !writer->has_miscounted; i++) {
        if (writer->is_in_order || batch->changes[i].shape->table->needs_order)
            ok = send_change(writer, &batch->changes[i], err);
    }
    /* What they find may keep the marker from vouching for completeness. */
    return ok && (!has_sent_singly || pipeline_drain(&writer->pipeline, err));
}

static bool send_begin(struct writer *writer, struct error *err)
{
    struct pg *pg = writer->target->pg;
    if (writer->in_transaction)
        return pg_exec(pg, err, "SAVEPOINT batch");
    /* The source may have deferred a constraint that the target checks at once by default. */
    if (!writer->target->is_replica || !writer->defers)
        return pg_exec(pg, err, "BEGIN; SET CONSTRAINTS ALL %s", writer->defers ? "DEFERRED" : "IMMEDIATE");
    return pipeline_send(&writer->pipeline, &writer->begin, NULL, (struct expectation){ANY_COUNT, NULL}, err);
}

static bool send_texts(struct writer *writer, struct statement *statement, const char *sql,
                       struct params params, uint64_t rows, struct error *err)
{
    struct value values[TARGET_STATE_MOVE_PARAMS];
    for (int i = 0; i < params.count; i++)
        values[i] = params.values[i] != NULL ? (struct value){VALUE_TEXT, bytes_of(params.values[i])}
                                             : (struct value){VALUE_NULL, {"", 0}};
    statement->sql = sql;
    statement->param_count = (size_t)params.count;
    return pipeline_send(&writer->pipeline, statement, values, (struct expectation){rows, NULL}, err);
}

static bool send_marker(struct writer *writer, const struct batch *batch, struct error *err)
{
    struct target_state *state = writer->state;
    struct target_state_move move;
    EACH_RECORD (writer->state, table)
        if (table->has_new_times &&
            !send_texts(writer, &writer->save_times, TARGET_STATE_SAVE_TIMES,
                        PARAMS(state->config->name, table->base.label,
                               table->newest_time_us != 0 ? clock_format(table->newest_time_us).text : NULL,
                               pg_number(table->late_rows).text),
                        ANY_COUNT, err))
            return false;
    writer->sent_through_us = state_completeness_us(&state->base);
    target_state_prepare_move(state, batch->only_tables != NULL ? &state->base.marker : &batch->end, batch,
                              writer->sent_through_us, &move);
    return send_texts(writer, &writer->move, move.sql, (struct params){move.values, TARGET_STATE_MOVE_PARAMS},
                      1, err);
}

/* A failure of the commit itself names no change, and so no table that could be held. */
static bool checks_before_commit(const struct writer *writer, const struct batch *batch)
{
    bool has_triggers = false;
    for (const struct batch_shape *shape = batch->shapes; shape != NULL; shape = shape->hh.next)
        has_triggers |=
            shape->route != NULL && ((const struct route *)shape->route)->table->has_replica_triggers;
    return !writer->target->is_replica ||
           (has_triggers && writer->state->config->on_error == ON_ERROR_HOLD_TABLE);
}

/* Sets has_miscounted if a set, or the marker, did not change the rows that it should have. */
static bool attempt(struct writer *writer, struct batch *batch, struct error *err)
{
    writer->has_miscounted = false;
    writer->rejected = writer->reuser = writer->pipeline.failed_subject = NULL;
    if (!send_begin(writer, err) || !send_changes(writer, batch, err))
        return false;
    notes_take_repeats(batch);
    if (!(batch->ends_in_transaction || send_marker(writer, batch, err)) ||
        !pipeline_drain(&writer->pipeline, err))
        return false;
    if (checks_before_commit(writer, batch) && !batch->ends_in_transaction && !writer->has_miscounted &&
        !pg_exec(writer->target->pg, err, "SET CONSTRAINTS ALL IMMEDIATE")) {
        error_hint(err, "A deferred constraint of the target refuses a row. Relax it%s, then resume.",
                   writer->target->is_replica ? "" : ", or let the role set session_replication_role");
        return false;
    }
    notes_take_repeats(batch);
    /* A table that went stale only after the marker was sent must hold it back. */
    writer->has_miscounted |=
        !batch->ends_in_transaction && writer->sent_through_us != state_completeness_us(&writer->state->base);
    return true;
}

static bool undo_attempt(struct writer *writer, struct error *err)
{
    target_state_undo_move(writer->state);
    return pg_exec(writer->target->pg, err, "%s",
                   writer->in_transaction ? "ROLLBACK TO batch; RELEASE batch" : "ROLLBACK") &&
           pipeline_forget(&writer->pipeline, err);
}

/* After the batch has failed in source order. `failed` is NULL if no one change is to blame. */
static bool may_try_again(struct writer *writer, struct change *failed, struct skips *skips,
                          struct error *err)
{
    if (failed == NULL) {
        bool may_be_deferred = writer->defers && !writer->in_transaction && target_refuses_row(err);
        writer->defers = false; /* so that the row shows */
        return may_be_deferred;
    }
    writer->defers = true;
    if (refused_set_aside(writer->state, writer->answers, failed, failed == writer->rejected, skips, err))
        return true;
    writer->refused = failed;
    return false;
}

/* It cannot be skipped: later changes of its key would reach the target's row after all. */
static bool ask_to_displace(struct writer *writer, struct table_record *record, struct error *err)
{
    reuse_ask(writer->state, record, err);
    error_hint(err, "Run \"runnel resume %s --accept %s\" to " REUSE_ANSWER ".", writer->state->config->name,
               err->id);
    if (answers_has(writer->answers, err->id, ANSWER_ACCEPT))
        return undo_attempt(writer, err) && reuse_accept(writer->target->pg, record, err);
    writer->refused = writer->reuser;
    return false;
}

/* After a gap it is for the repair to ask, which knows whether the source still has such a row. */
static bool may_displace(struct writer *writer, struct batch *batch, struct error *err)
{
    struct table_record *record = ((struct route *)writer->reuser->shape->route)->record;
    if (flag_field(record->source, FACT_ONLY_INSERTS)) {
        table_record_mark_stale(record, record->base.stale_reason, STALE_SUSPENDS | record->base.traits);
        if (!undo_attempt(writer, err))
            return false;
    } else if (!ask_to_displace(writer, record, err)) {
        return false;
    }
    writer_forget_routes(writer);
    find_routes(writer, batch);
    return true;
}

static bool write_changes(struct writer *writer, struct batch *batch, struct skips *skips, struct error *err)
{
    writer->is_in_order = find_routes(writer, batch);
    if (writer->is_in_order && !writer->target->is_replica)
        order_truncates(writer, batch);
    writer->defers = true;
    notes_take_event_times(batch);
    for (;;) {
        bool ok = attempt(writer, batch, err);
        if (writer->reuser != NULL && (ok || err->kind == ERROR_BLOCKING)) {
            if (!may_displace(writer, batch, err))
                return false;
            continue;
        }
        struct change *failed = writer->pipeline.failed_subject;
        if (writer->is_in_order && writer->rejected != NULL && (ok || err->kind == ERROR_BLOCKING)) {
            skipped_reject(err);
            failed = writer->rejected;
            ok = false;
        }
        if (ok && !writer->has_miscounted)
            return true;
        if (ok && writer->is_in_order)
            return target_state_was_taken(writer->state, err);
        if (!ok && err->kind != ERROR_BLOCKING)
            return false;
        if (!writer->is_in_order) {
            log_debug("applying a batch in source order: %s", ok ? "a set found too few rows" : err->message);
            writer->is_in_order = true;
            writer->fallbacks++;
        } else if (!may_try_again(writer, failed, skips, err)) {
            return false;
        }
        if (!undo_attempt(writer, err))
            return false;
        find_routes(writer, batch);
    }
}

/* A crash of the target takes back the last lazy commits with their markers, and the journal still has them.
 * So only what is promised to somebody waits for the disk: a heartbeat, or the use of a person's answer. */
static bool may_be_lazy(const struct writer *writer, const struct batch *batch)
{
    return writer->is_lazy && writer->sent_through_us <= writer->state->base.complete_through_us &&
           !writer->has_changed_tables && batch->heartbeat_us == 0 &&
           (writer->lazy_since_ms == 0 || clock_steady_ms() - writer->lazy_since_ms < 2 * WRITER_LAZY_MS);
}

bool writer_sync(struct writer *writer, struct error *err)
{
    writer->lazy_since_ms = 0;
    return target_state_save_alone(writer->target->pg, writer->state, &writer->state->base.marker, err);
}

static bool commit(struct writer *writer, const struct batch *batch, struct error *err)
{
    struct target_state *state = writer->state;
    EACH_RECORD (state, table)
        writer->has_changed_tables |= table->base.is_dirty;
    if (!target_state_save_tables(writer->target->pg, state, err))
        return false;
    crash_point("apply_before_commit");
    bool is_lazy = may_be_lazy(writer, batch);
    if (!pg_exec(writer->target->pg, err, "%sCOMMIT", is_lazy ? "SET LOCAL synchronous_commit = off; " : ""))
        return false;
    if (!is_lazy || writer->lazy_since_ms == 0)
        writer->lazy_since_ms = is_lazy ? clock_steady_ms() : 0;
    crash_point("apply_committed");
    state_advance(&state->base, batch);
    state->base.complete_through_us = writer->sent_through_us;
    writer->in_transaction = false;
    struct renamed_columns *renamed = &writer->renamed[batch->only_tables != NULL];
    if (batch->end.commit.lsn >= renamed->lsn && json_object_size(renamed->by_table) > 0) {
        json_object_clear(renamed->by_table);
        writer_forget_routes(writer);
    }
    return true;
}

/* Each pattern of NULL and unchanged values has a statement of its own, here and on the target, and one
 * transaction may have any number of them. */
static bool limit_statements(struct writer *writer, struct error *err)
{
    if (pipeline_prepared_count(&writer->pipeline) < test_size("RUNNEL_MAX_PREPARED", MAX_PREPARED))
        return true;
    writer_forget_routes(writer);
    return pipeline_forget(&writer->pipeline, err);
}

static bool has_outdated_route(const struct writer *writer)
{
    for (const struct route *route = writer->routes; route != NULL; route = route->hh.next)
        if (route->is_tolerant != table_record_is_tolerant(route->record))
            return true;
    return false;
}

/* Nobody can promote a share of a table. */
static bool has_sequences(const struct writer *writer, const struct batch *batch)
{
    return batch->sequences.by_label != NULL && writer->state->config->origin_column == NULL;
}

static bool moves_only_the_marker(const struct writer *writer, const struct batch *batch)
{
    EACH_RECORD (writer->state, table)
        if (table->base.is_dirty)
            return false;
    return batch->change_count + batch->notice_count == 0 && batch->behind == NULL &&
           batch->replaced == NULL && !has_sequences(writer, batch) && !writer->in_transaction &&
           !batch->ends_in_transaction && batch->only_tables == NULL;
}

/* One statement with nothing prepared, because an idle fleet's heartbeats each come to another connection. */
static bool move_marker(struct writer *writer, const struct batch *batch, struct error *err)
{
    struct target_state *state = writer->state;
    state->base.complete_through_us = state_completeness_us(&state->base);
    return target_state_save(writer->target->pg, state, &batch->end, err);
}

bool writer_apply(struct writer *writer, struct batch *batch, struct error *err)
{
    struct skips skips = {0};
    writer->pipeline.on_miscount = note_miscount;
    writer->pipeline.context = writer;
    writer->begin.sql = "BEGIN";
    writer->refused = NULL;
    if (policy_is_of_fleet(writer->state->config) && moves_only_the_marker(writer, batch))
        return move_marker(writer, batch, err);
    if (!pipeline_attach(&writer->pipeline, writer->target->pg, err) || !limit_statements(writer, err))
        return false;
    notes_take_notices(writer->state, batch);
    if (batch->notice_count > 0 || has_outdated_route(writer))
        writer_forget_routes(writer);
    bool ok = write_changes(writer, batch, &skips, err) &&
              refused_record_skips(writer->target->pg, writer->state, &skips, err);
    free(skips.items);
    if (ok)
        guard_note_passed_over(writer->state, batch);
    if (!ok || !notes_let_go(writer->target->pg, writer->state, batch, err) ||
        (has_sequences(writer, batch) &&
         !sequences_store(writer->target->pg, writer->state->config->name, batch, err)))
        return false;
    if (batch->notice_count > 0)
        writer_forget_routes(writer);
    writer->changes += batch->change_count;
    writer->bytes += batch->tuple_bytes;
    writer->has_changed_tables |= batch->notice_count > 0 || batch->behind != NULL || skips.count > 0;
    if (!batch->ends_in_transaction)
        return commit(writer, batch, err);
    bool has_savepoint = writer->in_transaction;
    writer->in_transaction = true;
    return !has_savepoint || pg_exec(writer->target->pg, err, "RELEASE batch");
}

bool writer_roll_back(struct writer *writer, struct error *err)
{
    struct pg *pg = writer->pipeline.pg = writer->target->pg;
    writer->in_transaction = false;
    writer->changes = writer->bytes = 0;
    return (PQtransactionStatus(pg->conn) == PQTRANS_IDLE || pg_exec(pg, err, "ROLLBACK")) &&
           pipeline_forget(&writer->pipeline, err);
}
