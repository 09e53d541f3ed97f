#include "subscriber/sinks/postgres/ledger.h"

#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/change/name.h"
#include "core/pg/bound.h"
#include "core/pg/lsn.h"

#include <stdlib.h>

static const char load_query[] =
    "SELECT to_jsonb(s) || jsonb_build_object("
    " 'commit_time', (extract(epoch FROM commit_time) * 1000000)::int8,"
    " 'complete_through', (extract(epoch FROM complete_through) * 1000000)::int8,"
    " 'skipped', (SELECT count(*) FROM runnel.skipped WHERE subscription = s.name),"
    " 'tables', (SELECT jsonb_agg(t ORDER BY t.name) FROM runnel.tables t"
    "  WHERE subscription = s.name AND NOT is_gone))"
    " FROM runnel.subscriptions s WHERE name = $1";

static const char move_statement[] =
    "UPDATE runnel.subscriptions SET source_id = $4::int8, epoch = $5::int8, timeline = $6::int8,"
    " commit_lsn = $7::pg_lsn, end_lsn = $8::pg_lsn, xid = $9::int8, commit_time = $10::timestamptz,"
    " complete_through = $11::timestamptz, needs_tables = $12::bool"
    " WHERE name = $1 AND owner = $2::int8 AND end_lsn = $3::pg_lsn";

static const struct {
    const char *column;
    unsigned trait;
} trait_columns[] = {
    {"is_suspended", DOUBT_SUSPENDS}, {"is_agreed", DOUBT_AGREED}, {"is_unguarded", DOUBT_UNGUARDED}};

static void free_table(struct ledger_table *table)
{
    json_decref(table->ignored);
    json_decref(table->kept);
    free(table->doubt);
    free(table->name);
    free(table->schema);
    free(table->label);
    free(table);
}

void ledger_free(struct ledger *ledger)
{
    struct ledger_table *table = ledger->tables;
    HASH_CLEAR(hh, ledger->tables);
    while (table != NULL) {
        struct ledger_table *next = table->hh.next;
        free_table(table);
        table = next;
    }
    *ledger = (struct ledger){.config = ledger->config};
}

struct ledger_table *ledger_table(const struct ledger *ledger, const char *label)
{
    struct ledger_table *table;
    HASH_FIND_STR(ledger->tables, label, table);
    return table;
}

struct ledger_table *ledger_add_table(struct ledger *ledger, const char *schema, const char *name)
{
    struct ledger_table *table = memory_new(sizeof *table);
    *table = (struct ledger_table){.label = memory_string(name_label(schema, name).text),
                                   .schema = memory_string(schema),
                                   .name = memory_string(name),
                                   .kept = json_object(),
                                   .ignored = json_object(),
                                   .is_dirty = true};
    HASH_ADD_KEYPTR(hh, ledger->tables, table->label, strlen(table->label), table);
    return table;
}

static struct ledger_table *read_table(struct ledger *ledger, const json_t *row)
{
    struct ledger_table *table =
        ledger_add_table(ledger, text_field(row, "schema_name"), text_field(row, "table_name"));
    table->is_copying = flag_field(row, "is_copying");
    table->lacks_indexes = flag_field(row, "lacks_indexes");
    table->was_empty = flag_field(row, "was_empty");
    table->has_foreign_rows = flag_field(row, "has_foreign_rows");
    table->rows_copied = number_field(row, "rows_copied");
    table->doubt = text_field(row, "doubt")[0] != '\0' ? memory_string(text_field(row, "doubt")) : NULL;
    for (size_t i = 0; i < COUNT_OF(trait_columns); i++)
        table->traits |= flag_field(row, trait_columns[i].column) ? trait_columns[i].trait : 0;
    json_object_update(table->kept, json_object_get(row, "kept"));
    json_object_update(table->ignored, json_object_get(row, "ignored"));
    table->is_dirty = false;
    return table;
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
        .commit = {lsn_parse(text_field(row, "commit_lsn")), lsn_parse(text_field(row, "end_lsn")),
                   (uint32_t)number_field(row, "xid"), number_field(row, "commit_time")}};
    ledger->complete_through_us = number_field(row, "complete_through");
    ledger->needs_tables = flag_field(row, "needs_tables");
    ledger->skipped = number_field(row, "skipped");
    const json_t *tables = json_object_get(row, "tables");
    for (size_t i = 0; i < json_array_size(tables); i++)
        read_table(ledger, json_array_get(tables, i));
    json_decref(row);
    return true;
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
                                           pg_number(ledger->needs_tables)}};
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
    json_t *row =
        json_pack("{ss ss ss ss sb sb sb sb sI so sO sO}", "subscription", ledger->config->name, "name",
                  table->label, "schema_name", table->schema, "table_name", table->name, "is_copying",
                  table->is_copying, "lacks_indexes", table->lacks_indexes, "was_empty", table->was_empty,
                  "has_foreign_rows", table->has_foreign_rows, "rows_copied", (json_int_t)table->rows_copied,
                  "doubt", table->doubt != NULL ? text_to_json(table->doubt) : json_null(), "kept",
                  table->kept, "ignored", table->ignored);
    for (size_t i = 0; i < COUNT_OF(trait_columns); i++)
        json_object_set_new(row, trait_columns[i].column,
                            json_boolean(table->traits & trait_columns[i].trait));
    json_object_set_new(row, "is_gone", json_false());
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

bool ledger_remove_table(struct pg *pg, struct ledger *ledger, struct ledger_table *table, struct error *err)
{
    bool ok = pg_run(pg,
                     "WITH r AS (DELETE FROM runnel.ranges WHERE subscription = $1 AND table_name = $2)"
                     " DELETE FROM runnel.tables WHERE subscription = $1 AND name = $2",
                     PARAMS(ledger->config->name, table->label), err);
    HASH_DEL(ledger->tables, table);
    free_table(table);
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
    free_table(table);
    return ok;
}

bool ledger_recall(struct pg *pg, struct ledger *ledger, const char *label, struct ledger_table **table,
                   struct error *err)
{
    json_t *row =
        pg_query_json(pg,
                      "WITH t AS (DELETE FROM runnel.tables WHERE name = $2 AND is_gone RETURNING *)"
                      " SELECT to_json(t) FROM t WHERE subscription = $1",
                      PARAMS(ledger->config->name, label), err);
    if (row == NULL)
        return false;
    *table = json_is_object(row) ? read_table(ledger, row) : NULL;
    json_decref(row);
    return true;
}

void ledger_doubt(struct ledger_table *table, const char *reason, unsigned traits)
{
    if (table->is_copying)
        return;
    if (table->doubt == NULL) {
        log_write((traits & DOUBT_AGREED) != 0 ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, "%s is in doubt: %s",
                  table->label, reason);
        table->doubt = memory_string(reason);
        table->traits = traits;
    } else {
        /* What a person agreed to covers the further doubts that the same reconcile answers. */
        table->traits |= traits & DOUBT_SUSPENDS;
        if ((traits & DOUBT_UNGUARDED) == 0 && (table->traits & DOUBT_AGREED) == 0)
            table->traits &= ~(unsigned)DOUBT_UNGUARDED;
    }
    table->is_dirty = true;
}

void ledger_settle(struct ledger_table *table)
{
    free(table->doubt);
    table->doubt = NULL;
    table->traits = 0;
    table->is_copying = table->lacks_indexes = false;
}

void ledger_note_retired(struct ledger_table *table, const struct table_definition *source)
{
    for (size_t i = 0; i < source->leaf_count; i++)
        table->is_dirty |= json_object_del(table->kept, pg_number(source->leaves[i].oid).text) == 0;
    for (size_t i = 0; i < source->retired_count; i++) {
        const struct retired_leaf *leaf = &source->retired[i];
        if (json_object_get(table->kept, pg_number(leaf->oid).text) != NULL)
            continue;
        bool has_bound = !table->is_copying && bound_is_plain(leaf->bound);
        json_object_set_new(table->kept, pg_number(leaf->oid).text,
                            has_bound ? json_string(leaf->bound) : json_null());
        table->has_foreign_rows |= !table->is_copying && !has_bound;
        table->is_dirty = true;
    }
}

bool ledger_owns(const struct ledger *ledger, const struct ledger_table *table)
{
    enum ownership own = ledger->config->own;
    return !table->has_foreign_rows && (own == OWN_ALWAYS || (own == OWN_IF_EMPTY && table->was_empty));
}

bool ledger_takes_changes(const struct ledger_table *table)
{
    return table != NULL && !table->is_copying && (table->traits & DOUBT_SUSPENDS) == 0;
}

bool ledger_is_settled(const struct ledger *ledger)
{
    LEDGER_EACH (ledger, table)
        if (table->is_copying || table->doubt != NULL)
            return false;
    return !ledger->needs_tables;
}
