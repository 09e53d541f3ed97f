#include "subscriber/sinks/postgres/ledger.h"

#include "core/base/clock.h"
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
static const char load_query[] =
    "SELECT to_jsonb(s) || jsonb_build_object(" MICROSECONDS("commit_time") ", " MICROSECONDS("complete_through") ","
    " 'skipped', (SELECT count(*) FROM runnel.skipped WHERE subscription = s.name),"
    " 'has_backfills', EXISTS (SELECT FROM runnel.backfills WHERE subscription = s.name AND NOT is_done),"
    " 'own_oid', 'runnel.tables'::regclass::int8,"
    " 'tables', (SELECT jsonb_agg(" TABLE_JSON " ORDER BY t.name) FROM runnel.tables t"
    "  WHERE subscription = s.name AND NOT is_gone))"
    " FROM runnel.subscriptions s WHERE name = $1";
/* clang-format on */

static const char move_statement[] =
    "UPDATE runnel.subscriptions SET source_id = $4::int8, epoch = $5::int8, timeline = $6::int8,"
    " commit_lsn = $7::pg_lsn, end_lsn = $8::pg_lsn, xid = $9::int8, commit_time = $10::timestamptz,"
    " complete_through = $11::timestamptz, needs_tables = $12::bool, first_oid = $13::int8, block = $14::int8"
    " WHERE name = $1 AND owner = $2::int8 AND end_lsn = $3::pg_lsn";

static const struct {
    const char *column;
    unsigned trait;
} trait_columns[] = {{"is_suspended", DOUBT_SUSPENDS},    {"is_agreed", DOUBT_AGREED},
                     {"is_unguarded", DOUBT_UNGUARDED},   {"is_routine", DOUBT_ROUTINE},
                     {"is_filling", DOUBT_FILLS},         {"is_redoing", DOUBT_REDOES},
                     {"reaches_back", DOUBT_REACHES_BACK}};

void ledger_free(struct ledger *ledger)
{
    struct ledger_table *table = ledger->tables;
    HASH_CLEAR(hh, ledger->tables);
    while (table != NULL) {
        struct ledger_table *next = table->hh.next;
        ledger_free_table(table);
        table = next;
    }
    json_decref(ledger->former_names);
    *ledger = (struct ledger){.config = ledger->config};
}

/* The columns of runnel.tables that are plain fields. */
#define FIELD(name) #name, offsetof(struct ledger_table, name)
static const struct field {
    const char *column;
    size_t offset;
} flags[] = {{FIELD(is_copying)},       {FIELD(lacks_indexes)},   {FIELD(was_empty)},
             {FIELD(has_foreign_rows)}, {FIELD(has_former_rows)}, {FIELD(has_repeats)},
             {FIELD(lacks_history)}},
  numbers[] = {{FIELD(rows_copied)}, {FIELD(late_rows)}, {FIELD(target_oid)}, {FIELD(ledger_oid)}},
  texts[] = {{FIELD(written_into)},
             {FIELD(written_as)},
             {FIELD(origin_column)},
             {FIELD(origin)},
             {FIELD(doubt)}},
  documents[] = {{FIELD(series)}, {FIELD(kept)}, {FIELD(source)}},
  times[] = {{"history_from", offsetof(struct ledger_table, history_from_us)},
             {"newest_time", offsetof(struct ledger_table, newest_time_us)}};
#define EACH_FIELD(field, fields)                                                                            \
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
#define AT(type, table, field) (*(type *)((char *)(table) + (field)->offset))

/* Of a topic's partitions, the first is the owner on record. */
static bool is_owner(const struct ledger *ledger, const struct ledger_table *table)
{
    return ledger->config->partition == 0 && ledger_owns(ledger, table);
}

static void read_unproven(struct ledger_table *table)
{
    const json_t *unproven = json_object_get(table->source, "unproven");
    table->unproven_lsn = (uint64_t)number_field(unproven, "lsn");
    table->proven_us = number_field(unproven, "proven_us");
    json_object_update(table->unproven_leaves, json_object_get(unproven, "leaves"));
    json_object_del(table->source, "unproven");
}

static void write_unproven(const struct ledger_table *table, json_t *row)
{
    if (table->unproven_lsn == 0)
        return;
    json_t *source = json_copy(table->source);
    json_object_set_new(source, "unproven",
                        json_pack("{sI sI sO}", "lsn", (json_int_t)table->unproven_lsn, "proven_us",
                                  (json_int_t)table->proven_us, "leaves", table->unproven_leaves));
    json_object_set_new(row, "source", source);
}

static struct ledger_table *read_table(struct ledger *ledger, const json_t *row)
{
    struct ledger_table *table =
        ledger_add_table(ledger, text_field(row, "schema_name"), text_field(row, "table_name"));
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
    for (size_t i = 0; i < COUNT_OF(trait_columns); i++)
        table->traits |= flag_field(row, trait_columns[i].column) ? trait_columns[i].trait : 0;
    read_unproven(table);
    table->is_dirty = flag_field(row, "is_owned") != is_owner(ledger, table);
    ledger_place(ledger, table);
    return table;
}

static json_t *write_table(const struct ledger *ledger, const struct ledger_table *table)
{
    json_t *row = json_pack("{ss ss ss ss sb}", "subscription", ledger->config->name, "name", table->label,
                            "schema_name", table->schema, "table_name", table->name, "is_gone", false);
    json_object_set_new(row, "is_owned", json_boolean(is_owner(ledger, table)));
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
                            json_boolean(table->traits & trait_columns[i].trait));
    write_unproven(table, row);
    return row;
}

bool ledger_load(struct pg *pg, struct ledger *ledger, struct error *err)
{
    bool has_schema;
    if (!ledger_find_schema(pg, &has_schema, err))
        return false;
    json_t *row = has_schema ? pg_query_json(pg, load_query, PARAMS(ledger->config->name), err) : json_null();
    if (row == NULL)
        return false;
    ledger_free(ledger);
    ledger->exists = json_is_object(row);
    ledger->owner = (uint64_t)number_field(row, "owner");
    ledger->marker = (struct marker){
        .source_id = (uint64_t)number_field(row, "source_id"),
        .epoch = (uint64_t)number_field(row, "epoch"),
        .timeline = (uint32_t)number_field(row, "timeline"),
        .block = (uint64_t)number_field(row, "block"),
        .commit = {lsn_parse(text_field(row, "commit_lsn")), lsn_parse(text_field(row, "end_lsn")),
                   (uint32_t)number_field(row, "xid"), number_field(row, "commit_time")}};
    ledger->complete_through_us = number_field(row, "complete_through");
    ledger->needs_tables = flag_field(row, "needs_tables");
    ledger->own_oid = number_field(row, "own_oid");
    ledger->first_oid = (uint32_t)number_field(row, "first_oid");
    ledger->has_backfills = flag_field(row, "has_backfills");
    ledger->skipped = number_field(row, "skipped");
    const json_t *tables = json_object_get(row, "tables");
    for (size_t i = 0; i < json_array_size(tables); i++) {
        const json_t *table = json_array_get(tables, i);
        ledger_know_former_names(ledger, text_field(table, "name"),
                                 json_object_get(json_object_get(table, "source"), FACT_FORMER_NAMES));
        read_table(ledger, table);
    }
    json_decref(row);
    return true;
}

bool ledger_load_own(struct pg *pg, struct ledger *ledger, uint64_t owner, struct error *err)
{
    return ledger_load(pg, ledger, err) && (ledger->owner == owner || ledger_was_taken(ledger, err));
}

static struct short_text time_or_nothing(int64_t time_us)
{
    return time_us != 0 ? clock_format(time_us) : (struct short_text){""};
}

void ledger_prepare_move(const struct ledger *ledger, const struct marker *to, struct ledger_move *move)
{
    *move = (struct ledger_move){.sql = move_statement,
                                 .texts = {{""},
                                           pg_number((int64_t)ledger->owner),
                                           lsn_format(ledger->marker.commit.end_lsn),
                                           pg_number((int64_t)to->source_id),
                                           pg_number((int64_t)to->epoch),
                                           pg_number(to->timeline),
                                           lsn_format(to->commit.lsn),
                                           lsn_format(to->commit.end_lsn),
                                           pg_number(to->commit.xid),
                                           time_or_nothing(to->commit.time_us),
                                           time_or_nothing(ledger->complete_through_us),
                                           pg_number(ledger->needs_tables),
                                           pg_number(ledger->first_oid),
                                           pg_number((int64_t)to->block)}};
    move->values[0] = ledger->config->name;
    for (size_t i = 1; i < LEDGER_MOVE_PARAMS; i++)
        move->values[i] = move->texts[i].text[0] != '\0' ? move->texts[i].text : NULL;
}

bool ledger_was_taken(const struct ledger *ledger, struct error *err)
{
    error_set(err, ERROR_RETRY, "the subscription %s was taken over or removed on the target",
              ledger->config->name);
    return false;
}

static bool touch_own_row(struct pg *pg, const struct ledger *ledger, const char *sql, struct params params,
                          struct error *err)
{
    PGresult *result = pg_query(pg, sql, params, err);
    bool ok = result != NULL && (pg_rows_affected(result) == 1 || ledger_was_taken(ledger, err));
    PQclear(result);
    return ok;
}

bool ledger_commit(struct pg *pg, const struct ledger *ledger, struct error *err)
{
    return touch_own_row(pg, ledger,
                         "SELECT FROM runnel.subscriptions WHERE name = $1 AND owner = $2::int8 FOR SHARE",
                         PARAMS(ledger->config->name, pg_number((int64_t)ledger->owner).text), err) &&
           pg_exec(pg, err, "COMMIT");
}

bool ledger_save_table(struct pg *pg, const struct ledger *ledger, const struct ledger_table *table,
                       struct error *err)
{
    assert(PQtransactionStatus(pg->conn) != PQTRANS_IDLE); /* or a crash could lose the record */
    json_t *row = write_table(ledger, table);
    char *text = json_dumps(row, JSON_COMPACT);
    bool ok =
        pg_run(pg, "DELETE FROM runnel.tables WHERE subscription = $1 AND name = $2",
               PARAMS(ledger->config->name, table->label), err) &&
        pg_run(pg, "INSERT INTO runnel.tables SELECT * FROM json_populate_record(NULL::runnel.tables, $1)",
               PARAMS(text), err);
    free(text);
    json_decref(row);
    return ok;
}

bool ledger_save_tables(struct pg *pg, struct ledger *ledger, struct error *err)
{
    LEDGER_EACH (ledger, table) {
        if (table->is_dirty && !ledger_save_table(pg, ledger, table, err))
            return false;
        table->is_dirty = false;
    }
    return true;
}

bool ledger_save(struct pg *pg, struct ledger *ledger, const struct marker *to, struct error *err)
{
    struct ledger_move move;
    ledger_prepare_move(ledger, to, &move);
    if (!touch_own_row(pg, ledger, move.sql, (struct params){move.values, LEDGER_MOVE_PARAMS}, err))
        return false;
    ledger->marker = *to;
    return ledger_save_tables(pg, ledger, err);
}

bool ledger_save_and_commit(struct pg *pg, struct ledger *ledger, struct error *err)
{
    return ledger_save(pg, ledger, &ledger->marker, err) && pg_exec(pg, err, "COMMIT");
}

bool ledger_save_alone(struct pg *pg, struct ledger *ledger, const struct marker *to, struct error *err)
{
    return pg_exec(pg, err, "BEGIN") && ledger_save(pg, ledger, to, err) && pg_exec(pg, err, "COMMIT");
}

bool ledger_remove_table(struct pg *pg, struct ledger *ledger, struct ledger_table *table, struct error *err)
{
    bool ok =
        pg_run(pg,
               "WITH r AS (DELETE FROM runnel.ranges WHERE subscription = $1 AND table_name = $2),"
               " b AS (DELETE FROM runnel.backfills WHERE subscription = $1 AND table_name = $2 AND is_done)"
               " DELETE FROM runnel.tables WHERE subscription = $1 AND name = $2",
               PARAMS(ledger->config->name, table->label), err);
    HASH_DEL(ledger->tables, table);
    ledger_free_table(table);
    return ok;
}

bool ledger_let_go(struct pg *pg, struct ledger *ledger, struct ledger_table *table, struct error *err)
{
    log_info("%s is no longer published; its rows stay on the target", table->label);
    bool ok = pg_run(pg,
                     "WITH r AS (DELETE FROM runnel.ranges WHERE subscription = $1 AND table_name = $2)"
                     " UPDATE runnel.tables SET is_gone = true, is_copying = false, doubt = NULL"
                     " WHERE subscription = $1 AND name = $2",
                     PARAMS(ledger->config->name, table->label), err);
    HASH_DEL(ledger->tables, table);
    ledger_free_table(table);
    return ok;
}

bool ledger_recall(struct pg *pg, struct ledger *ledger, const char *label, const char *into,
                   struct ledger_table **table, struct error *err)
{
    json_t *row = pg_query_json(pg,
                                "WITH t AS (DELETE FROM runnel.tables WHERE written_into = $3 AND is_gone"
                                " AND (origin = $5 OR origin_column <> $4) RETURNING *) SELECT " TABLE_JSON
                                " FROM t WHERE subscription = $1 AND name = $2 AND origin_column = $4",
                                PARAMS(ledger->config->name, label, into,
                                       policy_origin_column(ledger->config), policy_origin(ledger->config)),
                                err);
    if (row == NULL)
        return false;
    *table = json_is_object(row) ? read_table(ledger, row) : NULL;
    json_decref(row);
    return true;
}
