#include "subscriber/sinks/postgres/sink.h"

#include "core/base/json_pool.h"
#include "core/base/memory.h"
#include "core/pg/url.h"
#include "subscriber/sinks/postgres/loop.h"
#include "subscriber/sinks/postgres/promotion.h"
#include "subscriber/sinks/postgres/refusal.h"
#include "subscriber/sinks/postgres/reuse.h"
#include "subscriber/sinks/postgres/session.h"
#include "subscriber/sinks/postgres/sync/backfill.h"
#include "subscriber/sinks/postgres/sync/prepare.h"
#include "subscriber/sinks/postgres/sync/sync_job.h"

#include <stdlib.h>

/* The batches of all peers that have a connection. */
#define FLEET_BATCH_BYTES (24 * MIB)

/* Its life */

static bool recover(struct sink *sink, const struct stop *stop, struct error *err)
{
    struct session *session = session_of(sink);
    const struct sink_context *context = session->context;
    lease_open(&session->lease, context->config, stop);
    session->lease.queued = &context->status->queued;
    session->has_reviewed_overrides = false;
    session->writer = (struct writer){&session->lease.target, &session->state, &session->tables,
                                      .answers = context->answers,
                                      .is_lazy = !session->is_of_fleet && !feed_is_one_way(context->feed)};
    return session_take_over(session, err);
}

static void disconnect(struct sink *sink)
{
    struct session *session = session_of(sink);
    writer_free(&session->writer);
    tables_free(&session->tables);
    target_state_free(&session->state);
    lease_close(&session->lease);
    sink->commit_by_ms = 0;
}

static void close_sink(struct sink *sink)
{
    free(sink->target);
    free(sink);
}

/* Batches */

/* The columns of each table's first unique index, or else of its widest. */
static json_t *key_orders(const struct target_tables *tables)
{
    json_t *orders = json_object();
    for (const struct target_table *table = tables->by_label; table != NULL; table = table->hh.next) {
        const struct names *columns = table->index_count > 0 ? &table->indexes[0].columns : NULL;
        for (size_t i = 0; table->index_count == 0 && i < table->order_count; i++)
            if (columns == NULL || table->orders[i].count > columns->count)
                columns = &table->orders[i];
        json_t *order = json_array();
        for (size_t i = 0; columns != NULL && i < columns->count; i++)
            json_array_append_new(order, json_string(columns->items[i]));
        json_object_set_new(orders, table->source_label, json_share(order));
    }
    return orders;
}

static void choose_batches(struct sink *sink, struct sequence_options *options)
{
    const struct session *session = session_of(sink);
    options->drops_removals = session->context->config->policy.deletes == DELETES_IGNORE;
    options->key_orders = key_orders(&session->tables);
    options->first_rows = json_object();
    EACH_RECORD (&session->state, table) {
        if ((table->placement.policy.deletes == DELETES_IGNORE) != options->drops_removals)
            labels_add(&options->exceptions, table->base.label);
        if (table_record_keeps_past(table))
            json_object_set_new_nocheck(options->first_rows, table->base.label,
                                        json_integer(number_field(table->source, FACT_FIRST_ROWS)));
    }
}

static bool reserve(struct sink *sink, enum stream_offer offer, struct error *err)
{
    struct session *session = session_of(sink);
    return session->writer.in_transaction ||
           lease_take(&session->lease, offer == OFFER_PART ? LEASE_TRANSACTION : LEASE_BRIEF, err);
}

static void show_commit(struct session *session)
{
    struct status *status = session->context->status;
    struct writer *writer = &session->writer;
    status->changes += writer->changes;
    status->bytes += writer->bytes;
    writer->changes = writer->bytes = 0;
    if (writer->has_changed_tables)
        target_state_show(&session->state, status);
    writer->has_changed_tables = false;
    EACH_RECORD (&session->state, table) {
        if (table->has_new_times)
            table_record_show(&session->state, table, status);
        table->has_new_times = false;
    }
}

static bool apply(struct sink *sink, struct batch *batch, struct refusal *refusal, struct error *err)
{
    struct session *session = session_of(sink);
    struct status *status = session->context->status;
    struct writer *writer = &session->writer;
    if (!writer->in_transaction &&
        !(session_watch_catalog(session, batch, err) &&
          (session->lease.target.pg != NULL || lease_take(&session->lease, LEASE_BRIEF, err))))
        return false;
    writer->has_readers = sink->has_readers;
    bool ok = writer_apply(writer, batch, err);
    status->fallbacks += writer->fallbacks;
    status->conflicts += writer->conflicts;
    writer->fallbacks = writer->conflicts = 0;
    if (!ok && writer->refused != NULL)
        refusal_note(refusal, writer->refused);
    if (!ok || writer->in_transaction)
        return ok;
    sink->commit_by_ms = writer->lazy_since_ms != 0 ? writer->lazy_since_ms + WRITER_LAZY_MS : 0;
    show_commit(session);
    /* So that the peers of a fleet take turns. */
    lease_give_back(&session->lease);
    return true;
}

static bool commit(struct sink *sink, struct error *err)
{
    struct session *session = session_of(sink);
    if (!lease_take(&session->lease, LEASE_BRIEF, err) || !writer_sync(&session->writer, err))
        return false;
    sink->commit_by_ms = 0;
    target_state_show(&session->state, session->context->status);
    lease_give_back(&session->lease);
    return true;
}

static bool abort_batch(struct sink *sink, bool *has_changed, struct error *err)
{
    struct session *session = session_of(sink);
    return lease_take(&session->lease, LEASE_BRIEF, err) && writer_roll_back(&session->writer, err) &&
           session_reload(session, has_changed, err);
}

static bool follow(struct sink *sink, struct refusal *refusal, bool *may_pass, struct error *err)
{
    struct session *session = session_of(sink);
    bool has_changed;
    if (!refusal_follow(refusal, session->context->feed, &session->lease, &session->writer, may_pass, err) ||
        !session_load_tables(session, NULL, &has_changed, err))
        return false;
    /* Another origin, or the reader of another partition, may have altered it first. */
    *may_pass |= has_changed;
    return true;
}

/* The server ends a connection on which a transaction has stood still for too long. */
static bool rest(struct sink *sink, bool is_long, struct error *err)
{
    struct session *session = session_of(sink);
    if (session->writer.in_transaction)
        return !session->is_of_fleet || pg_is_alive(session->lease.target.pg, err);
    if (is_long || session->is_of_fleet)
        return lease_suspend(&session->lease, err);
    return session_watch_catalog(session, NULL, err);
}

/* Gaps */

static void replace_source(struct table_record *table, const struct gap *gap)
{
    /* A copy in progress cannot tell its debris from the former source's rows. */
    if (table->base.state == TABLE_COPYING)
        table_mark_synced(&table->base);
    table_record_mark_stale(table, gap->reason, STALE_SUSPENDS | STALE_AGREED);
    table->base.traits = STALE_AGREED | STALE_UNGUARDED | (table->base.traits & STALE_REDOES);
    table->has_former_rows |= gap->kind == GAP_KEEPS_ROWS;
}

/* After a delete that was missed, another rule would take the key's next insert for a repeat. */
static bool goes_on_after_gap(const struct table_record *table)
{
    enum dedup_rule rule = table->placement.policy.dedup.rule;
    return table_takes_changes(&table->base) && table_record_keeps_past(table) &&
           (rule == DEDUP_OVERRIDE || rule == DEDUP_KEEP || table_record_keeps_deleted(table));
}

static bool keeps_past(const struct sink *sink)
{
    EACH_TABLE (sink->state, table)
        if (goes_on_after_gap((const struct table_record *)table))
            return true;
    return false;
}

static void miss_changes(struct session *session, struct table_record *table, const struct gap *gap)
{
    bool goes_on =
        gap->kind == GAP_MISSED && goes_on_after_gap(table) && !feed_is_one_way(session->context->feed);
    table_record_mark_stale(table, gap->reason, goes_on ? 0 : STALE_SUSPENDS);
    (gap->kind == GAP_DIVERGED ? reuse_note_break : reuse_note_gap)(&session->state, table);
    if (goes_on)
        reuse_guard_gap(table, gap->schema);
}

static bool bridge_gap(struct sink *sink, const struct gap *gap, struct error *err)
{
    struct session *session = session_of(sink);
    struct target_state *state = &session->state;
    const char *name = state->config->name;
    bool is_new_source = gap->kind == GAP_NEW_SOURCE || gap->kind == GAP_KEEPS_ROWS;
    if (!lease_take(&session->lease, LEASE_BRIEF, err) ||
        (gap->head.source_id != state->base.marker.source_id &&
         !promotion_heed(session->lease.target.pg, state, gap->head.source_id, true,
                         session->context->answers, err)))
        return false;
    EACH_RECORD (state, table) {
        if (is_new_source)
            replace_source(table, gap);
        else if (gap->tables == NULL || labels_have(gap->tables, table->base.label))
            miss_changes(session, table, gap);
    }
    writer_forget_routes(&session->writer);
    struct pg *pg = session->lease.target.pg;
    if (!pg_exec(pg, err, "BEGIN") || !target_state_save(pg, state, &gap->head, err) ||
        (is_new_source &&
         !pg_run(pg, "DELETE FROM runnel.ranges WHERE subscription = $1", PARAMS(name), err)) ||
        (gap->kind == GAP_KEEPS_ROWS &&
         !pg_run(pg, "UPDATE runnel.tables SET has_former_rows = true WHERE subscription = $1 AND is_gone",
                 PARAMS(name), err)) ||
        !pg_exec(pg, err, "COMMIT"))
        return false;
    sink->commit_by_ms = session->writer.lazy_since_ms = 0;
    target_state_show(state, session->context->status);
    return true;
}

/* Snapshots */

static bool inspect(struct sink *sink, const struct schema *schema, struct error *err)
{
    struct session *session = session_of(sink);
    bool ok = lease_take(&session->lease, LEASE_BRIEF, err) &&
              loop_check(session->lease.target.pg, session->context->config, schema, err);
    lease_give_back(&session->lease);
    return ok;
}

/* Returns whether it has added any. */
static bool add_neighbours(const struct session *session, const json_t *by_oid, json_t *tables)
{
    size_t count = json_object_size(tables);
    EACH_RECORD (&session->state, child) {
        const struct target_table *there = tables_find(&session->tables, child->base.label);
        for (size_t i = 0; there != NULL && i < there->references.count; i++) {
            const char *parent = json_string_value(json_object_get(by_oid, there->references.items[i]));
            if (parent != NULL && labels_have(tables, parent) != labels_have(tables, child->base.label)) {
                labels_add(&tables, parent);
                labels_add(&tables, child->base.label);
            }
        }
    }
    return json_object_size(tables) > count;
}

/* Outside replica mode the target's foreign keys are in force. */
static void add_partners(struct sink *sink, json_t *tables)
{
    const struct session *session = session_of(sink);
    if (session->is_replica || json_object_size(tables) == 0)
        return;
    json_t *by_oid = json_object();
    EACH_RECORD (&session->state, table) {
        const struct target_table *there = tables_find(&session->tables, table->base.label);
        if (there != NULL && there->is_referenced)
            json_object_set_new(by_oid, pg_number(there->oid).text, text_to_json(table->base.label));
    }
    while (add_neighbours(session, by_oid, tables))
        continue;
    json_decref(by_oid);
}

static bool accepts_verify(const struct sink *sink, struct error *err)
{
    (void)sink, (void)err;
    return true;
}

struct sink *postgres_open(const struct sink_context *context)
{
    static const struct sink_operations operations = {
        .recover = recover,
        .disconnect = disconnect,
        .close = close_sink,
        .choose_batches = choose_batches,
        .reserve = reserve,
        .apply = apply,
        .commit = commit,
        .abort = abort_batch,
        .follow = follow,
        .rest = rest,
        .bridge_gap = bridge_gap,
        .keeps_past = keeps_past,
        .introduce = prepare_introduce,
        .inspect = inspect,
        .prepare = prepare_tables,
        .add_partners = add_partners,
        .open_job = sync_job_open,
        .run_job = sync_job_run,
        .take_results = sync_job_take_results,
        .close_job = sync_job_close,
        .accepts_verify = accepts_verify,
        .accepts_backfill = backfill_accepts,
        .backfill = backfill_tend,
    };
    const struct subscription_config *config = context->config;
    struct session *session = memory_new(sizeof *session);
    session->context = context;
    session->is_of_fleet = policy_is_of_fleet(config);
    session->state.config = config;
    session->sink = (struct sink){
        .ask = &operations,
        .state = &session->state.base,
        .target = url_label(config->target),
        .max_writers = (size_t)config->max_connections - 1,
        .lean_batch_bytes = session->is_of_fleet ? FLEET_BATCH_BYTES / (size_t)config->max_connections : 0,
        .lists_all_at_once = config->schema == SCHEMA_FULL,
        .leaves_rows = config->partition > 0};
    return &session->sink;
}
