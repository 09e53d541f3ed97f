#include "subscriber/sinks/postgres/sync/backfill.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "subscriber/engine/pages.h"
#include "subscriber/sinks/postgres/sync/copy.h"
#include "subscriber/sinks/postgres/sync/reconcile.h"
#include "subscriber/subscriber.h"

#define TURN_MS 10000
#define POLL_MS 50

/* Its parameters name a backfill. */
#define THE_BACKFILL " subscription = $1 AND table_name = $2 AND from_us = $3::int8 AND to_us = $4::int8"
#define NAMING(subscription, table, scope)                                                                   \
    subscription, table, pg_number((scope).from_us).text, pg_number((scope).to_us).text

struct backfill {
    struct subscriber *subscriber;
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
                              .answers = backfill->subscriber->answers};
}

static bool commit(struct backfill *backfill, const struct reconcile *work, bool is_done, struct error *err)
{
    struct pg *pg = backfill->comparison.target->pg;
    struct target_state *state = backfill->state;
    if (!pg_run(
            pg,
            "UPDATE runnel.backfills SET leaf = $5::int8, next_page = $6::int8, inserted = inserted + $7::int8,"
            " updated = updated + $8::int8, is_done = $9::bool WHERE" THE_BACKFILL,
            PARAMS(NAMING(state->config->name, backfill->table->label, backfill->mapping.scope),
                   pg_number(backfill->leaf).text, pg_number(backfill->next_page).text,
                   pg_number((int64_t)work->missing).text, pg_number((int64_t)work->changed).text,
                   is_done ? "t" : "f"),
            err) ||
        !target_state_save_tables(pg, state, err) || !target_state_commit(pg, state, err))
        return false;
    crash_point("backfill_committed");
    backfill->subscriber->fruitless_snapshots = 0;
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
        PARAMS(NAMING(backfill->state->config->name, table->label, backfill->mapping.scope),
               pg_number(table->history_from_us != 0 ? table->history_from_us : INT64_MAX).text),
        err);
    if (result == NULL)
        return false;
    table->history_from_us = LESSER(table->history_from_us, pg_integer(result, 0, 0));
    table->lacks_history &= pg_integer(result, 0, 0) != 0;
    table->is_dirty = true;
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
    /* Before the commit, which is what a waiting command looks for. */
    status_show_table(&backfill->subscriber->status, backfill->state, table);
    log_info("backfilled %s", table->label);
    return commit(backfill, &work, true, err);
}

static bool take_turn(struct backfill *backfill, const struct target *target,
                      const struct target_tables *tables, const PGresult *request, struct error *err)
{
    struct subscriber *subscriber = backfill->subscriber;
    const char *label = PQgetvalue(request, 0, 0);
    const struct table_definition *source = schema_table(subscriber->snapshot.schema, label);
    struct scope scope = {pg_integer(request, 0, 1), pg_integer(request, 0, 2), NULL};
    if (source == NULL || tables_find(tables, label) == NULL ||
        (source->time[0] == '\0' && (scope.from_us != 0 || scope.to_us != 0))) {
        log_warning("the backfill of %s is called off: the table, or its time, is no longer published",
                    label);
        return pg_run(target->pg, "DELETE FROM runnel.backfills WHERE" THE_BACKFILL,
                      PARAMS(NAMING(subscriber->config->name, label, scope)), err);
    }
    struct arena arena = {0};
    bool is_through;
    backfill->table = target_state_table(backfill->state, label);
    backfill->mapping = mapping_make(&arena, &subscriber->snapshot, source, tables_find(tables, label),
                                     backfill->state, &scope);
    backfill->leaf = (uint32_t)pg_integer(request, 0, 3);
    backfill->next_page = (uint32_t)pg_integer(request, 0, 4);
    meter_start(&subscriber->status.work, "backfilling", pages_table_bytes(source));
    subscriber->status.work.rows = (uint64_t)pg_integer(request, 0, 5);
    bool ok = comparison_begin(&backfill->comparison, subscriber->feed, &subscriber->snapshot, target,
                               &subscriber->status.work, err) &&
              fill_ranges(backfill, &is_through, err) && (!is_through || finish(backfill, err));
    arena_free(&arena);
    return ok;
}

bool backfill_run(struct subscriber *subscriber, const struct target *target, struct target_state *state,
                  const struct target_tables *tables, struct error *err)
{
    struct backfill backfill = {subscriber, .state = state};
    PGresult *request =
        pg_query(target->pg,
                 "SELECT table_name, from_us, to_us, leaf, next_page, inserted FROM runnel.backfills"
                 " WHERE subscription = $1 AND NOT is_done ORDER BY 1, 2, 3 LIMIT 1",
                 PARAMS(state->config->name), err);
    bool ok =
        request != NULL && (PQntuples(request) == 0 || take_turn(&backfill, target, tables, request, err));
    PQclear(request);
    return ok && pg_query_bool(target->pg,
                               "SELECT true FROM runnel.backfills WHERE subscription = $1 AND NOT is_done",
                               PARAMS(state->config->name), &state->has_backfills, err);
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

static bool pause_briefly(struct lease *lease, struct error *err)
{
    lease_give_back(lease);
    return (stop_sleep(lease->stop, POLL_MS) || stop_check(lease->stop, err)) &&
           lease_take(lease, LEASE_BRIEF, err);
}

static bool put_on_record(struct subscriber *subscriber, struct lease *lease, const struct label *label,
                          const struct scope *scope, struct error *err)
{
    struct target_state state = {.config = subscriber->config};
    bool ok = target_state_load(lease->target.pg, &state, err);
    while (ok && (!state.exists || state.needs_tables))
        ok = pause_briefly(lease, err) && target_state_load(lease->target.pg, &state, err);
    ok =
        ok && check_request(&state, label, scope, err) &&
        pg_run(
            lease->target.pg,
            "INSERT INTO runnel.backfills AS b (subscription, table_name, from_us, to_us) VALUES ($1, $2, $3, $4)"
            " ON CONFLICT ON CONSTRAINT backfills_pkey DO UPDATE"
            " SET leaf = 0, next_page = 0, inserted = 0, updated = 0, is_done = false WHERE b.is_done",
            PARAMS(NAMING(subscriber->config->name, label->text, *scope)), err);
    target_state_free(&state);
    subscriber->has_new_records = true;
    bell_ring(&subscriber->wake);
    return ok;
}

static json_t *wait_until_done(struct subscriber *subscriber, struct lease *lease, const struct label *label,
                               const struct scope *scope, struct error *err)
{
    for (;;) {
        json_t *row =
            pg_query_json(lease->target.pg, "SELECT to_json(b) FROM runnel.backfills b WHERE" THE_BACKFILL,
                          PARAMS(NAMING(subscriber->config->name, label->text, *scope)), err);
        if (row == NULL || flag_field(row, "is_done"))
            return row;
        bool is_called_off = json_is_null(row);
        json_decref(row);
        if (is_called_off)
            error_set(err, ERROR_BLOCKING, "the backfill of %s was called off; the agent's log says why",
                      label->text);
        if (is_called_off || !pause_briefly(lease, err))
            return NULL;
    }
}

json_t *subscriber_backfill(struct subscriber *subscriber, const struct backfill_request *request,
                            const struct stop *stop, struct error *err)
{
    struct label label = name_label(request->table.items[0].schema, request->table.items[0].table);
    struct scope scope = {request->from_us, request->to_us, NULL};
    struct lease lease;
    int64_t started_ms = clock_steady_ms();
    json_t *row = NULL;
    lease_open(&lease, subscriber->config, stop);
    if (lease_take(&lease, LEASE_BRIEF, err) && put_on_record(subscriber, &lease, &label, &scope, err))
        row = wait_until_done(subscriber, &lease, &label, &scope, err);
    lease_close(&lease);
    json_t *report =
        row == NULL ? NULL
                    : json_pack("{ss sO sO sf}", "table", label.text, "inserted",
                                json_object_get(row, "inserted"), "updated", json_object_get(row, "updated"),
                                "seconds", (double)(clock_steady_ms() - started_ms) / 1000);
    json_decref(row);
    return report;
}
