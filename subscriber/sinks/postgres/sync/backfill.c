#include "subscriber/sinks/postgres/sync/backfill.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "subscriber/engine/pages.h"
#include "subscriber/sinks/postgres/session.h"
#include "subscriber/sinks/postgres/sync/copy.h"
#include "subscriber/sinks/postgres/sync/reconcile.h"

#define TURN_MS 10000

/* Its parameters name a backfill. */
#define THE_BACKFILL " subscription = $1 AND table_name = $2 AND from_us = $3::int8 AND to_us = $4::int8"
#define NAMING(subscription, table, scope)                                                                   \
    subscription, table, pg_number((scope).from_us).text, pg_number((scope).to_us).text

struct backfill {
    struct sync_job *sync;
    struct target_state *state;
    struct table_record *table;
    struct comparison comparison;
    struct mapping mapping;
    uint32_t leaf; /* the oid of the one that it has come to */
    uint32_t next_page;
};

static struct reconcile new_work(struct backfill *backfill)
{
    return (struct reconcile){.comparison = &backfill->comparison,
                              .mapping = &backfill->mapping,
                              .state = backfill->state,
                              .table = backfill->table,
                              .repairs = true,
                              .is_backfill = true,
                              .answers = backfill->sync->context->answers};
}

static bool commit(struct backfill *backfill, const struct reconcile *work, bool is_done, struct error *err)
{
    struct pg *pg = backfill->comparison.target->pg;
    struct target_state *state = backfill->state;
    if (!pg_run(
            pg,
            "UPDATE runnel.backfills SET leaf = $5::int8, next_page = $6::int8, inserted = inserted + $7::int8,"
            " updated = updated + $8::int8, is_done = $9::bool WHERE" THE_BACKFILL,
            PARAMS(NAMING(state->config->name, backfill->table->base.label, backfill->mapping.scope),
                   pg_number(backfill->leaf).text, pg_number(backfill->next_page).text,
                   pg_number((int64_t)work->missing).text, pg_number((int64_t)work->changed).text,
                   is_done ? "t" : "f"),
            err) ||
        !target_state_save_table(pg, state, backfill->table, err) || !target_state_commit(pg, state, err))
        return false;
    crash_point("backfill_committed");
    backfill->sync->job->has_progressed = true;
    state->skipped += (int64_t)work->newly_skipped;
    backfill->comparison.meter->rows += work->missing;
    return true;
}

static bool fill_range(struct backfill *backfill, size_t leaf_number, struct error *err)
{
    const struct leaf_definition *leaf = &backfill->mapping.source->leaves[leaf_number];
    uint32_t step = pages_per_range(leaf, test_size("RUNNEL_RANGE_PAGES", PAGES_PER_COPY));
    struct feed_range range = mapping_range(&backfill->mapping, backfill->comparison.snapshot->id);
    struct reconcile work = new_work(backfill);
    range.leaf = leaf_number;
    range.first_page = backfill->next_page;
    range.end_page = backfill->next_page += LESSER(step, leaf->pages - range.first_page);
    backfill->comparison.meter->bytes_done += pages_range_bytes(leaf, range.first_page, range.end_page);
    return pg_exec(backfill->comparison.target->pg, err, "BEGIN") && reconcile_pages(&work, &range, err) &&
           commit(backfill, &work, false, err);
}

/* Leaves come in the order of their oids. Sets `is_through` unless its turn ends first. */
static bool fill_ranges(struct backfill *backfill, bool *is_through, struct error *err)
{
    const struct table_definition *source = backfill->mapping.source;
    int64_t deadline_ms = clock_steady_ms() + TURN_MS;
    /* With neither a key nor a time, each range would have to search the whole table. */
    *is_through = !backfill->mapping.has_key && source->time[0] == '\0';
    for (size_t i = 0; !*is_through && i < source->leaf_count; i++) {
        const struct leaf_definition *leaf = &source->leaves[i];
        if (leaf->oid > backfill->leaf) {
            backfill->leaf = leaf->oid;
            backfill->next_page = 0;
        }
        uint32_t done = leaf->oid < backfill->leaf ? leaf->pages : LESSER(backfill->next_page, leaf->pages);
        backfill->comparison.meter->bytes_done += pages_range_bytes(leaf, 0, done);
        while (leaf->oid == backfill->leaf && backfill->next_page < leaf->pages) {
            if (!fill_range(backfill, i, err))
                return false;
            if (clock_steady_ms() >= deadline_ms && backfill->next_page < leaf->pages)
                return true;
        }
    }
    *is_through = true;
    return true;
}

/* Its history reaches back as far as finished backfills, this one included, join up. */
static bool extend_history(struct backfill *backfill, struct error *err)
{
    struct table_record *table = backfill->table;
    PGresult *result = pg_query(
        backfill->comparison.target->pg,
        "WITH RECURSIVE reach(us) AS (SELECT $5::int8 UNION SELECT from_us FROM reach, runnel.backfills"
        " WHERE subscription = $1 AND table_name = $2 AND (is_done OR from_us = $3::int8 AND to_us = $4::int8)"
        " AND from_us < us AND (to_us = 0 OR to_us >= us)) SELECT min(us) FROM reach",
        PARAMS(NAMING(backfill->state->config->name, table->base.label, backfill->mapping.scope),
               pg_number(table->history_from_us != 0 ? table->history_from_us : INT64_MAX).text),
        err);
    if (result == NULL)
        return false;
    table->history_from_us = LESSER(table->history_from_us, pg_integer(result, 0, 0));
    table->lacks_history &= pg_integer(result, 0, 0) != 0;
    table->base.is_dirty = true;
    PQclear(result);
    return true;
}

static bool finish(struct backfill *backfill, struct error *err)
{
    struct pg *pg = backfill->comparison.target->pg;
    struct table_record *table = backfill->table;
    struct reconcile work = new_work(backfill);
    meter_start(backfill->comparison.meter, "reconciling", pages_table_bytes(backfill->mapping.source));
    bool ok = pg_exec(pg, err, "BEGIN") && reconcile_table(&work, err) &&
              copy_note_newest(pg, &backfill->mapping, table, err);
    json_decref(work.samples);
    if (!ok || !extend_history(backfill, err))
        return false;
    log_info("backfilled %s", table->base.label);
    return commit(backfill, &work, true, err);
}

static bool take_turn(struct backfill *backfill, const struct target *target,
                      const struct target_tables *tables, const PGresult *request, struct error *err)
{
    struct sync_job *sync = backfill->sync;
    const char *label = PQgetvalue(request, 0, 0);
    const struct table_definition *source = schema_table(sync->snapshot->schema, label);
    struct scope scope = {pg_integer(request, 0, 1), pg_integer(request, 0, 2), NULL};
    if (source == NULL || tables_find(tables, label) == NULL ||
        (source->time[0] == '\0' && (scope.from_us != 0 || scope.to_us != 0))) {
        log_warning("the backfill of %s is called off: the table, or its time, is no longer published",
                    label);
        return pg_run(target->pg, "DELETE FROM runnel.backfills WHERE" THE_BACKFILL,
                      PARAMS(NAMING(sync->context->config->name, label, scope)), err);
    }
    struct arena arena = {0};
    bool is_through;
    backfill->mapping =
        mapping_make(&arena, sync->snapshot, source, tables_find(tables, label), backfill->state, &scope);
    backfill->leaf = (uint32_t)pg_integer(request, 0, 3);
    backfill->next_page = (uint32_t)pg_integer(request, 0, 4);
    meter_start(sync->job->meter, "backfilling", pages_table_bytes(source));
    sync->job->meter->rows = (uint64_t)pg_integer(request, 0, 5);
    bool ok = comparison_begin(&backfill->comparison, sync->context->feed, sync->snapshot, target,
                               sync->job->meter, err) &&
              fill_ranges(backfill, &is_through, err) && (!is_through || finish(backfill, err));
    arena_free(&arena);
    return ok;
}

static bool backfill_table(struct sync_job *sync, struct table_record *table, struct error *err)
{
    struct backfill backfill = {sync, &sync->state, .table = table};
    PGresult *request =
        pg_query(sync->lease.target.pg,
                 "SELECT table_name, from_us, to_us, leaf, next_page, inserted FROM runnel.backfills"
                 " WHERE subscription = $1 AND table_name = $2 AND NOT is_done ORDER BY 2, 3 LIMIT 1",
                 PARAMS(sync->state.config->name, table->base.label), err);
    bool ok = request != NULL && (PQntuples(request) == 0 ||
                                  take_turn(&backfill, &sync->lease.target, &sync->tables, request, err));
    PQclear(request);
    return ok;
}

bool backfill_run(struct sync_job *sync, struct error *err)
{
    EACH_RECORD (&sync->state, table)
        if (table->base.wants_backfill && table->base.state == TABLE_LIVE &&
            labels_have(sync->job->tables, table->base.label) && !backfill_table(sync, table, err))
            return false;
    return true;
}

/* Requesting one */

static bool check_request(const struct target_state *state, const struct label *label,
                          const struct scope *scope, struct error *err)
{
    const struct table_record *table = target_state_table(state, label->text);
    if (table == NULL) {
        error_set(err, ERROR_USAGE, "the subscription has no table %s", label->text);
        error_hint(err, "\"runnel status %s\" lists its tables, by their names on the source.",
                   state->config->name);
        return false;
    }
    if (text_field(table->source, "time")[0] != '\0' || (scope->from_us == 0 && scope->to_us == 0))
        return true;
    error_set(err, ERROR_USAGE, "%s has no event time to bound a backfill by", label->text);
    error_hint(err, "Set \"time\" for it under the publication's \"tables\", or leave out --from and --to.");
    return false;
}

bool backfill_accepts(const struct sink *sink, const struct backfill_request *request, struct error *err)
{
    (void)sink;
    if (!request->table.items[0].has_wildcard)
        return true;
    error_set(err, ERROR_USAGE, "\"%s\" has a wildcard, which only a subscription that writes to Kafka takes",
              request->table.items[0].text);
    error_hint(err, "Name one table, as in public.devices.");
    return false;
}

static bool put_on_record(struct pg *pg, struct target_state *state, const struct label *label,
                          const struct scope *scope, struct error *err)
{
    if (!check_request(state, label, scope, err) ||
        !pg_run(
            pg,
            "INSERT INTO runnel.backfills AS b (subscription, table_name, from_us, to_us) VALUES ($1, $2, $3, $4)"
            " ON CONFLICT ON CONSTRAINT backfills_pkey DO UPDATE"
            " SET leaf = 0, next_page = 0, inserted = 0, updated = 0, is_done = false WHERE b.is_done",
            PARAMS(NAMING(state->config->name, label->text, *scope)), err))
        return false;
    state_table(&state->base, label->text)->wants_backfill = true;
    return true;
}

bool backfill_tend(struct sink *sink, const struct backfill_request *request, bool is_new, json_t **report,
                   struct error *err)
{
    struct session *session = session_of(sink);
    struct label label = name_label(request->table.items[0].schema, request->table.items[0].table);
    struct scope scope = {request->from_us, request->to_us, NULL};
    if (!lease_take(&session->lease, LEASE_BRIEF, err))
        return false;
    struct pg *pg = session->lease.target.pg;
    if (is_new)
        return put_on_record(pg, &session->state, &label, &scope, err);
    json_t *row =
        pg_query_json(pg, "SELECT to_json(b) FROM runnel.backfills b WHERE is_done AND" THE_BACKFILL,
                      PARAMS(NAMING(session->state.config->name, label.text, scope)), err);
    if (json_is_null(row))
        error_set(
            err, ERROR_BLOCKING,
            "the backfill of %s was called off, or goes on under the table's new name; the agent's log says which",
            label.text);
    else if (row != NULL)
        *report = json_pack("{so sO sO}", "table", text_to_json(label.text), "inserted",
                            json_object_get(row, "inserted"), "updated", json_object_get(row, "updated"));
    json_decref(row);
    return *report != NULL;
}
