#include "subscriber/sinks/postgres/target_state.h"

#include "core/base/clock.h"
#include "core/base/json_pool.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/change/name.h"
#include "core/pg/lsn.h"

#include <assert.h>
#include <stddef.h>
#include <stdlib.h>

#define MICROSECONDS(column) "'" column "', (extract(epoch FROM " column ") * 1000000)::int8"
#define TABLE_JSON                                                                                           \
    "to_jsonb(t) || jsonb_build_object(" MICROSECONDS("history_from") ", " MICROSECONDS("newest_time") ")"

/* clang-format off */
/* The subscription's row, and then one for each table. It is one statement, so that they are of one moment. */
#define LOAD_QUERY(and_selected) \
    "SELECT to_jsonb(s) || jsonb_build_object(" MICROSECONDS("commit_time") ", " MICROSECONDS("complete_through") "," \
    " 'skipped', (SELECT count(*) FROM runnel.skipped WHERE subscription = s.name)," \
    " 'backfills', (SELECT jsonb_object_agg(table_name, true) FROM runnel.backfills WHERE subscription = s.name AND NOT is_done)," \
    " 'own_oid', 'runnel.tables'::regclass::int8), NULL AS label FROM runnel.subscriptions s WHERE name = $1" \
    " UNION ALL SELECT " TABLE_JSON ", t.name FROM runnel.tables t" \
    "  WHERE subscription = $1 AND NOT is_gone" and_selected " ORDER BY label NULLS FIRST"
/* clang-format on */

static const char move_statement[] =
    "UPDATE runnel.subscriptions SET source_id = $4::int8, epoch = $5::int8, timeline = $6::int8,"
    " commit_lsn = $7::pg_lsn, end_lsn = $8::pg_lsn, xid = $9::int8, commit_time = $10::timestamptz,"
    " complete_through = $11::timestamptz, needs_tables = $12::bool, first_oid = $13::int8, block = $14::int8,"
    " positions = CASE WHEN $15::jsonb IS NULL THEN positions ELSE nullif($15::jsonb, 'null') END"
    " WHERE name = $1 AND owner = $2::int8 AND end_lsn = $3::pg_lsn";

static const struct {
    const char *column;
    unsigned trait;
} trait_columns[] = {{"is_agreed", STALE_AGREED},   {"is_unguarded", STALE_UNGUARDED},
                     {"is_routine", STALE_ROUTINE}, {"is_filling", STALE_FILLS},
                     {"is_redoing", STALE_REDOES},  {"reaches_back", STALE_REACHES_BACK}};

void target_state_free(struct target_state *state)
{
    struct table_status *table = state->base.tables;
    HASH_CLEAR(hh, state->base.tables);
    while (table != NULL) {
        struct table_status *next = table->hh.next;
        table_record_free((struct table_record *)table);
        table = next;
    }
    state_reset(&state->base);
    json_decref(state->former_names);
    free(state->saved_positions);
    *state = (struct target_state){state->base, .config = state->config};
}

/* The columns of runnel.tables that are plain fields. */
#define FIELD(name) #name, offsetof(struct table_record, name)
static const struct field {
    const char *column;
    size_t offset;
} flags[] = {{FIELD(lacks_indexes)}, {FIELD(has_former_rows)}, {FIELD(has_repeats)}, {FIELD(lacks_history)}},
  numbers[] = {{FIELD(rows_copied)}, {FIELD(late_rows)}, {FIELD(target_oid)}, {FIELD(ledger_oid)}},
  texts[] = {{FIELD(written_into)},
             {FIELD(written_as)},
             {FIELD(origin_column)},
             {FIELD(origin)},
             {"doubt", offsetof(struct table_record, base.stale_reason)}},
  documents[] = {{FIELD(series)}, {FIELD(kept)}, {FIELD(source)}},
  times[] = {{"history_from", offsetof(struct table_record, history_from_us)},
             {"newest_time", offsetof(struct table_record, newest_time_us)}};
#define EACH_FIELD(field, fields)                                                                            \
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
#define AT(type, table, field) (*(type *)((char *)(table) + (field)->offset))

/* Of a topic's partitions, the first is the owner on record. */
static bool is_owner(const struct target_state *state, const struct table_record *table)
{
    return state->config->partition == 0 && table_record_owns(state, table);
}

static void read_unproven(struct table_record *table)
{
    const json_t *unproven = json_object_get(table->source, "unproven");
    json_t *leaves = json_object_get(unproven, "leaves");
    table->base.unproven_lsn = (uint64_t)number_field(unproven, "lsn");
    table->base.complete_us = GREATER(table->base.complete_us, number_field(unproven, "proven_us"));
    json_decref(table->base.unproven_leaves);
    table->base.unproven_leaves = json_object_size(leaves) > 0 ? json_incref(leaves) : NULL;
    json_object_del(table->source, "unproven");
}

static void write_unproven(const struct table_record *table, json_t *row)
{
    if (table->base.unproven_lsn == 0)
        return;
    json_t *source = json_copy(table->source);
    json_object_set_new(source, "unproven",
                        json_pack("{sI sI sO*}", "lsn", (json_int_t)table->base.unproven_lsn, "proven_us",
                                  (json_int_t)table->base.complete_us, "leaves",
                                  table->base.unproven_leaves));
    json_object_set_new(row, "source", source);
}

/* The first release kept the oid only with the columns. */
static void read_identity(struct table_record *table)
{
    const json_t *identity = json_object_get(table->source, "identity");
    identity = identity != NULL ? identity : json_object_get(table->source, "columns");
    table->base.source_id = (uint64_t)number_field(identity, "source_id");
    table->base.oid = (uint32_t)number_field(identity, "oid");
    table_mark_renamed(&table->base, json_string_value(json_object_get(identity, "renamed_to")));
    json_object_del(table->source, "identity");
}

static void write_identity(const struct table_record *table, json_t *row)
{
    json_t *source = json_copy(json_object_get(row, "source"));
    json_object_set_new(source, "identity",
                        json_pack("{sI sI ss*}", "source_id", (json_int_t)table->base.source_id, "oid",
                                  (json_int_t)table->base.oid, "renamed_to", table->base.renamed_to));
    json_object_set_new(row, "source", source);
}

static struct table_record *read_table(struct target_state *state, const json_t *row)
{
    struct table_record *table = target_state_table(state, text_field(row, "name"));
    if (table == NULL)
        table = target_state_add_table(state, text_field(row, "schema_name"), text_field(row, "table_name"));
    EACH_FIELD (field, flags)
        AT(bool, table, field) = flag_field(row, field->column);
    EACH_FIELD (field, numbers)
        AT(int64_t, table, field) = number_field(row, field->column);
    EACH_FIELD (field, times)
        AT(int64_t, table, field) = number_field(row, field->column);
    EACH_FIELD (field, texts) {
        const char *text = json_string_value(json_object_get(row, field->column));
        free(AT(char *, table, field));
        AT(char *, table, field) = text != NULL ? memory_string(text) : NULL;
    }
    EACH_FIELD (field, documents) {
        json_decref(AT(json_t *, table, field));
        AT(json_t *, table, field) = json_incref(json_object_get(row, field->column));
    }
    table->base.state = flag_field(row, "is_copying")      ? TABLE_COPYING
                        : table->base.stale_reason == NULL ? TABLE_LIVE
                        : flag_field(row, "is_suspended")  ? TABLE_SUSPENDED
                                                           : TABLE_STALE;
    table->rows = !flag_field(row, "was_empty")         ? ROWS_WERE_THERE
                  : flag_field(row, "has_foreign_rows") ? ROWS_MIXED
                                                        : ROWS_ALL_SENT;
    table->base.traits = 0;
    for (size_t i = 0; i < COUNT_OF(trait_columns); i++)
        table->base.traits |= flag_field(row, trait_columns[i].column) ? trait_columns[i].trait : 0;
    read_unproven(table);
    read_identity(table);
    json_share_values(table->source);
    table->base.is_dirty = flag_field(row, "is_owned") != is_owner(state, table);
    table_record_place(state, table);
    return table;
}

static json_t *write_table(const struct target_state *state, const struct table_record *table)
{
    json_t *row =
        json_pack("{ss ss ss ss sb}", "subscription", state->config->name, "name", table->base.label,
                  "schema_name", table->base.schema, "table_name", table->base.name, "is_gone", false);
    json_object_set_new(row, "was_empty", json_boolean(table->rows != ROWS_WERE_THERE));
    json_object_set_new(row, "has_foreign_rows", json_boolean(table->rows == ROWS_MIXED));
    json_object_set_new(row, "is_copying", json_boolean(table->base.state == TABLE_COPYING));
    json_object_set_new(row, "is_suspended", json_boolean(table->base.state == TABLE_SUSPENDED));
    json_object_set_new(row, "is_owned", json_boolean(is_owner(state, table)));
    EACH_FIELD (field, flags)
        json_object_set_new(row, field->column, json_boolean(AT(bool, table, field)));
    EACH_FIELD (field, numbers)
        json_object_set_new(row, field->column, json_integer(AT(int64_t, table, field)));
    EACH_FIELD (field, times)
        json_object_set_new(row, field->column, clock_to_json(AT(int64_t, table, field)));
    EACH_FIELD (field, texts)
        if (AT(char *, table, field) != NULL)
            json_object_set_new(row, field->column, text_to_json(AT(char *, table, field)));
    EACH_FIELD (field, documents)
        json_object_set(row, field->column, AT(json_t *, table, field));
    for (size_t i = 0; i < COUNT_OF(trait_columns); i++)
        json_object_set_new(row, trait_columns[i].column,
                            json_boolean(table->base.traits & trait_columns[i].trait));
    write_unproven(table, row);
    write_identity(table, row);
    return row;
}

struct loading {
    struct target_state *state;
    bool is_refresh;
    json_t *subscription; /* its row; NULL if the target has none */
};

static bool take_row(void *context, const PGresult *result, struct error *err)
{
    struct loading *loading = context;
    struct target_state *state = loading->state;
    json_t *row = pg_json(result, 0, 0, err);
    if (row == NULL)
        return false;
    if (PQgetisnull(result, 0, 1)) {
        loading->subscription = row;
        if (loading->is_refresh && (uint64_t)number_field(row, "owner") != state->owner)
            return target_state_was_taken(state, err);
        state->skipped = number_field(row, "skipped");
        return true;
    }
    if (loading->subscription != NULL) {
        const char *label = text_field(row, "name");
        target_state_know_former_names(state, label,
                                       json_object_get(json_object_get(row, "source"), FACT_FORMER_NAMES));
        read_table(state, row)->base.wants_backfill =
            labels_have(json_object_get(loading->subscription, "backfills"), label);
    }
    json_decref(row);
    return true;
}

static bool fetch(struct pg *pg, struct loading *loading, json_t *labels, struct error *err)
{
    const char *name = loading->state->config->name;
    struct row_receiver receiver = {take_row, loading};
    bool has_schema;
    if (!target_state_find_schema(pg, &has_schema, err))
        return false;
    if (!has_schema || labels == NULL)
        return !has_schema || pg_query_rows(pg, LOAD_QUERY(""), PARAMS(name), receiver, err);
    char *text = json_dumps(labels, JSON_COMPACT);
    bool ok = pg_query_rows(pg, LOAD_QUERY(" AND name = ANY (ARRAY(SELECT jsonb_object_keys($2::jsonb)))"),
                            PARAMS(name, text), receiver, err);
    free(text);
    return ok;
}

bool target_state_refresh(struct pg *pg, struct target_state *state, json_t *labels, struct error *err)
{
    struct loading loading = {state, .is_refresh = true};
    bool ok = fetch(pg, &loading, labels, err) &&
              (loading.subscription != NULL || target_state_was_taken(state, err));
    json_decref(loading.subscription);
    return ok;
}

bool target_state_load(struct pg *pg, struct target_state *state, struct error *err)
{
    return target_state_load_some(pg, state, NULL, err);
}

bool target_state_load_some(struct pg *pg, struct target_state *state, json_t *labels, struct error *err)
{
    struct target_state loaded = {state_blank(&state->base), .config = state->config};
    struct loading loading = {&loaded, .is_refresh = false};
    bool ok = fetch(pg, &loading, labels, err);
    json_t *row = loading.subscription;
    target_state_free(ok ? state : &loaded);
    if (!ok) {
        json_decref(row);
        return false;
    }
    *state = loaded;
    state->exists = json_is_object(row);
    state->owner = (uint64_t)number_field(row, "owner");
    state->base.marker = (struct marker){
        .source_id = (uint64_t)number_field(row, "source_id"),
        .epoch = (uint64_t)number_field(row, "epoch"),
        .timeline = (uint32_t)number_field(row, "timeline"),
        .block = (uint64_t)number_field(row, "block"),
        .commit = {lsn_parse(text_field(row, "commit_lsn")), lsn_parse(text_field(row, "end_lsn")),
                   (uint32_t)number_field(row, "xid"), number_field(row, "commit_time")}};
    state->base.complete_through_us = number_field(row, "complete_through");
    state->base.wants_all = flag_field(row, "needs_tables");
    state->own_oid = number_field(row, "own_oid");
    state->first_oid = (uint32_t)number_field(row, "first_oid");
    state_positions_from_json(&state->base, json_object_get(row, "positions"));
    json_decref(row);
    return true;
}

bool target_state_load_own(struct pg *pg, struct target_state *state, uint64_t owner, json_t *labels,
                           struct error *err)
{
    return target_state_load_some(pg, state, labels, err) &&
           (state->owner == owner || target_state_was_taken(state, err));
}

static struct short_text time_or_nothing(int64_t time_us)
{
    return time_us != 0 ? clock_format(time_us) : (struct short_text){""};
}

void target_state_undo_move(struct target_state *state)
{
    free(state->saved_positions);
    state->saved_positions = NULL;
}

/* NULL if the target has them as they are. They may name thousands of tables, and seldom change. */
static const char *new_positions(struct target_state *state, const struct batch *batch)
{
    json_t *positions = state_positions_to_json(&state->base, batch);
    char *text = positions != NULL ? json_dumps(positions, JSON_COMPACT) : memory_string("null");
    bool is_new = state->saved_positions == NULL || !text_equal(text, state->saved_positions);
    json_decref(positions);
    free(state->saved_positions);
    state->saved_positions = text;
    return is_new ? text : NULL;
}

void target_state_prepare_move(struct target_state *state, const struct marker *to, const struct batch *batch,
                               int64_t complete_through_us, struct target_state_move *move)
{
    *move = (struct target_state_move){.sql = move_statement,
                                       .texts = {{""},
                                                 pg_number((int64_t)state->owner),
                                                 lsn_format(state->base.marker.commit.end_lsn),
                                                 pg_number((int64_t)to->source_id),
                                                 pg_number((int64_t)to->epoch),
                                                 pg_number(to->timeline),
                                                 lsn_format(to->commit.lsn),
                                                 lsn_format(to->commit.end_lsn),
                                                 pg_number(to->commit.xid),
                                                 time_or_nothing(to->commit.time_us),
                                                 time_or_nothing(complete_through_us),
                                                 pg_number(state_wants_any(&state->base)),
                                                 pg_number(state->first_oid),
                                                 pg_number((int64_t)to->block)}};
    move->values[0] = state->config->name;
    for (size_t i = 1; i < TARGET_STATE_MOVE_PARAMS; i++)
        move->values[i] = move->texts[i].text[0] != '\0' ? move->texts[i].text : NULL;
    move->values[TARGET_STATE_MOVE_PARAMS - 1] = new_positions(state, batch);
}

bool target_state_was_taken(const struct target_state *state, struct error *err)
{
    error_set(err, ERROR_RETRY, "the subscription %s was taken over or removed on the target",
              state->config->name);
    return false;
}

static bool touch_own_row(struct pg *pg, const struct target_state *state, const char *sql,
                          struct params params, struct error *err)
{
    PGresult *result = pg_query(pg, sql, params, err);
    bool ok = result != NULL && (pg_rows_affected(result) == 1 || target_state_was_taken(state, err));
    PQclear(result);
    return ok;
}

bool target_state_commit(struct pg *pg, const struct target_state *state, struct error *err)
{
    return touch_own_row(pg, state,
                         "SELECT FROM runnel.subscriptions WHERE name = $1 AND owner = $2::int8 FOR SHARE",
                         PARAMS(state->config->name, pg_number((int64_t)state->owner).text), err) &&
           pg_exec(pg, err, "COMMIT");
}

bool target_state_await_commits(struct pg *pg, const struct target_state *state, struct error *err)
{
    return pg_run(pg, "SELECT FROM runnel.subscriptions WHERE name = $1 FOR NO KEY UPDATE",
                  PARAMS(state->config->name), err);
}

bool target_state_save_table(struct pg *pg, const struct target_state *state,
                             const struct table_record *table, struct error *err)
{
    assert(PQtransactionStatus(pg->conn) != PQTRANS_IDLE); /* or a crash could lose the record */
    json_t *row = write_table(state, table);
    char *text = json_dumps(row, JSON_COMPACT);
    bool ok =
        pg_run(pg, "DELETE FROM runnel.tables WHERE subscription = $1 AND name = $2",
               PARAMS(state->config->name, table->base.label), err) &&
        pg_run(pg, "INSERT INTO runnel.tables SELECT * FROM json_populate_record(NULL::runnel.tables, $1)",
               PARAMS(text), err);
    free(text);
    json_decref(row);
    return ok;
}

bool target_state_save_tables(struct pg *pg, struct target_state *state, struct error *err)
{
    EACH_RECORD (state, table) {
        if (table->base.is_dirty && !labels_have(state->base.claimed, table->base.label) &&
            !target_state_save_table(pg, state, table, err))
            return false;
        table->base.is_dirty = false;
    }
    return true;
}

bool target_state_save(struct pg *pg, struct target_state *state, const struct marker *to, struct error *err)
{
    struct target_state_move move;
    target_state_prepare_move(state, to, NULL, state->base.complete_through_us, &move);
    if (!touch_own_row(pg, state, move.sql, (struct params){move.values, TARGET_STATE_MOVE_PARAMS}, err))
        return false;
    state->base.marker = *to;
    return target_state_save_tables(pg, state, err);
}

bool target_state_save_and_commit(struct pg *pg, struct target_state *state, struct error *err)
{
    return target_state_save(pg, state, &state->base.marker, err) && pg_exec(pg, err, "COMMIT");
}

bool target_state_save_alone(struct pg *pg, struct target_state *state, const struct marker *to,
                             struct error *err)
{
    return pg_exec(pg, err, "BEGIN") && target_state_save(pg, state, to, err) && pg_exec(pg, err, "COMMIT");
}

bool target_state_remove_table(struct pg *pg, struct target_state *state, struct table_record *table,
                               struct error *err)
{
    bool ok =
        pg_run(pg,
               "WITH r AS (DELETE FROM runnel.ranges WHERE subscription = $1 AND table_name = $2),"
               " b AS (DELETE FROM runnel.backfills WHERE subscription = $1 AND table_name = $2 AND is_done)"
               " DELETE FROM runnel.tables WHERE subscription = $1 AND name = $2",
               PARAMS(state->config->name, table->base.label), err);
    state_remove_table(&state->base, &table->base);
    table_record_free(table);
    return ok;
}

bool target_state_let_go(struct pg *pg, struct target_state *state, struct table_record *table,
                         struct error *err)
{
    log_info("%s is no longer published; its rows stay on the target", table->base.label);
    /* Should it come back, its record says whose those are. */
    bool ok =
        (!table->base.is_dirty || target_state_save_table(pg, state, table, err)) &&
        pg_run(
            pg,
            "WITH r AS (DELETE FROM runnel.ranges WHERE subscription = $1 AND table_name = $2),"
            " b AS (DELETE FROM runnel.backfills WHERE subscription = $1 AND table_name = $2 AND NOT is_done)"
            " UPDATE runnel.tables SET is_gone = true, is_copying = false, doubt = NULL"
            " WHERE subscription = $1 AND name = $2",
            PARAMS(state->config->name, table->base.label), err);
    state_remove_table(&state->base, &table->base);
    table_record_free(table);
    return ok;
}

bool target_state_recall(struct pg *pg, struct target_state *state, const char *label, const char *into,
                         struct table_record **table, struct error *err)
{
    json_t *row = pg_query_json(pg,
                                "WITH t AS (DELETE FROM runnel.tables WHERE written_into = $3 AND is_gone"
                                " AND (origin = $5 OR origin_column <> $4) RETURNING *) SELECT " TABLE_JSON
                                " FROM t WHERE subscription = $1 AND name = $2 AND origin_column = $4",
                                PARAMS(state->config->name, label, into, policy_origin_column(state->config),
                                       policy_origin(state->config)),
                                err);
    if (row == NULL)
        return false;
    *table = json_is_object(row) ? read_table(state, row) : NULL;
    json_decref(row);
    return true;
}
