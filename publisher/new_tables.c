#include "publisher/new_tables.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/change/schema_json.h"
#include "core/change/shape.h"
#include "core/change/tuple.h"
#include "core/pg/quote.h"
#include "core/pg/user_path.h"
#include "publisher/catalog/catalog.h"
#include "publisher/catalog/describe.h"
#include "publisher/catalog/misspellings.h"
#include "publisher/catalog/notices.h"
#include "publisher/catalog/publications.h"
#include "publisher/catalog/timescale.h"
#include "publisher/filter/plan.h"
#include "publisher/history/tables.h"
#include "publisher/new_table_files.h"
#include "publisher/watch.h"

#include <stdlib.h>

/* More at once come of a restore or a new configuration, and describing each would hold up the heartbeats. */
#define MAX_PER_LOOK 200
#define MAX_ROW_BYTES (8 * MIB) /* of one table, on the source's disk and as text */
#define MAX_WAITING_BYTES (32 * MIB)
#define NO_LOCKS_MS 3600000
#define LOCK_NOT_AVAILABLE "55P03"

struct new_tables {
    pthread_mutex_t lock;
    struct new_table *first;

    /* The watch's own. */
    size_t row_bytes;
    /* Writers that wait too long, as for a far source, have the watch's session ended. So would every retry.
     */
    int64_t no_locks_until_ms;
};

struct new_tables *new_tables_new(const struct publisher *publisher)
{
    struct new_tables *tables = memory_new(sizeof *tables);
    pthread_mutex_init(&tables->lock, NULL);
    tables->first = new_table_load_all(publisher);
    for (const struct new_table *table = tables->first; table != NULL; table = table->next)
        tables->row_bytes += table->rows.size;
    return tables;
}

void new_tables_free(struct new_tables *tables)
{
    for (struct new_table *table = tables->first, *next; table != NULL; table = next) {
        next = table->next;
        new_table_free(table);
    }
    pthread_mutex_destroy(&tables->lock);
    free(tables);
}

/* Choosing */

uint64_t new_tables_snapshot_mark(const struct publisher *publisher)
{
    return publisher->snapshots_opening > 0 ? 0 : publisher->snapshots_opened + 1;
}

static void choose(json_t *chosen, const char *label, const char *oid, const json_t *member)
{
    json_object_set_new_nocheck(chosen, member_label(member).text,
                                json_pack("{ss ss}", "label", label, "oid", oid));
}

static void choose_chunks(json_t *chosen, const struct publishing *publishing, const char *label,
                          json_t *table)
{
    const json_t *known = json_object_get(json_object_get(publishing->known, "tables"), label);
    const char *oid;
    json_t *member;
    if (publishing->snapshot_mark == 0 || !table_is_hypertable(table) || flag_field(table, "wants_schema") ||
        number_field(known, "oid") != number_field(table, "oid"))
        return;
    json_object_foreach (json_object_get(table, "members"), oid, member)
        if (json_object_get(json_object_get(known, "members"), oid) == NULL && member_is_leaf(member) &&
            number_field(member, "inserts") == 0)
            choose(chosen, label, oid, member);
}

json_t *new_tables_choose(const struct publishing *publishing)
{
    /* The slot is yet to be made, or the watch is about to refuse the rules. */
    struct error refusal;
    if (json_is_null(publishing->known) || !misspellings_check(publishing->catalog, &refusal) ||
        !history_check_all(json_object_get(publishing->catalog, "history"), &refusal))
        return NULL;
    json_t *chosen = json_object();
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(publishing->catalog, "tables"), label, table) {
        if (flag_field(table, "is_hidden") || flag_field(table, "is_held_back"))
            continue;
        if (number_field(table_root(table), "inserts") != 0)
            choose_chunks(chosen, publishing, label, table);
        else
            choose(chosen, label, pg_number(number_field(table, "oid")).text, table_root(table));
    }
    if (json_object_size(chosen) > MAX_PER_LOOK)
        json_object_clear(chosen);
    return chosen;
}

/* Publishing */

struct reading {
    struct pg *pg;
    const struct publishing *publishing;
    const char *label;
    json_t *entry;     /* of the catalog */
    const char *chunk; /* its oid; NULL for the whole table */
    struct schema *schema;
    struct new_table *table;
    struct arena arena;
    bool is_small;
    bool may_lock;
    bool is_locked;
};

static bool is_answered(const struct pg *pg, const struct error *err)
{
    return err->sqlstate[0] != '\0' && PQstatus(pg->conn) == CONNECTION_OK;
}

static const char *quote_member(struct reading *reading, const json_t *member)
{
    return quote_qualified(&reading->arena, text_field(member, "schema"), text_field(member, "name"));
}

static bool measure(struct reading *reading, struct error *err)
{
    struct buffer oids = {0};
    const char *oid;
    json_t *member;
    buffer_add_text(&oids, "{0");
    json_object_foreach (json_object_get(reading->entry, "members"), oid, member)
        if (reading->chunk == NULL || text_equal(oid, reading->chunk))
            buffer_format(&oids, ",%s", oid);
    buffer_add_byte(&oids, '}');
    bool ok =
        pg_query_bool(reading->pg, "SELECT sum(pg_table_size(leaf)) <= $2::int8 FROM unnest($1::oid[]) leaf",
                      PARAMS(buffer_text(&oids), pg_number(MAX_ROW_BYTES).text), &reading->is_small, err);
    reading->is_small &= reading->publishing->publisher->new_tables->row_bytes < MAX_WAITING_BYTES;
    buffer_free(&oids);
    return ok;
}

/* Writers queue behind the request, so it gives up soon. The rows of one that is in the way are then left to
 * the subscribers' repair. */
static bool keep_writers_out(struct reading *reading, struct error *err)
{
    struct pg *pg = reading->pg;
    char *timeout = pg_query_text(pg, "SHOW lock_timeout", NO_PARAMS, err);
    if (timeout == NULL)
        return false;
    reading->is_locked = pg_exec(
        pg, err,
        "SAVEPOINT locking; SET LOCAL lock_timeout = 50; LOCK TABLE %s IN SHARE MODE; SET LOCAL lock_timeout = %s",
        quote_member(reading,
                     reading->chunk != NULL
                         ? json_object_get(json_object_get(reading->entry, "members"), reading->chunk)
                         : reading->entry),
        quote_literal(&reading->arena, timeout));
    free(timeout);
    return reading->is_locked || (is_answered(pg, err) && pg_exec(pg, err, "ROLLBACK TO locking"));
}

static bool describe(struct reading *reading, struct error *err)
{
    json_t *catalog = json_copy(reading->publishing->catalog);
    json_object_set_new(catalog, "tables", json_pack("{sO}", reading->label, reading->entry));
    json_object_del(catalog, "refused");
    reading->schema = describe_tables(reading->pg, reading->publishing->publisher->config, catalog, err);
    json_decref(catalog);
    return reading->schema != NULL;
}

/* Returns the list of its columns for a query. */
static const char *make_shape(struct reading *reading, const struct table_definition *source)
{
    struct shape shape = {
        source->schema,
        source->name,
        IDENTITY_NONE,
        "",
        .oid = source->oid,
        .columns = arena_take(&reading->arena, source->column_count * sizeof *shape.columns)};
    struct buffer list = {0};
    for (const struct column_definition *column = source->columns;
         column < source->columns + source->column_count; column++) {
        if (!column->is_sent)
            continue;
        shape.columns[shape.column_count++] =
            (struct shape_column){column->name, false, column->type.oid, column->type.modifier,
                                  text_equal(column->name, source->peer_column)};
        buffer_separate(&list, ", ");
        buffer_add_text(&list, quote_name(&reading->arena, column->name));
    }
    shape_encode(&reading->table->shape, &shape);
    return arena_move_text(&reading->arena, &list);
}

/* Values that were stored compressed may turn out too large. */
static bool take_row(void *context, const PGresult *row, struct error *err)
{
    struct reading *reading = context;
    struct buffer tuple = {0};
    (void)err;
    for (int i = 0; reading->is_small && i < PQnfields(row); i++) {
        struct value value = {PQgetisnull(row, 0, i) ? VALUE_NULL : VALUE_TEXT,
                              {PQgetvalue(row, 0, i), (size_t)PQgetlength(row, 0, i)}};
        reading->is_small = reading->table->rows.size + tuple.size + value.text.size <= MAX_ROW_BYTES;
        if (reading->is_small)
            tuple_add(&tuple, &value);
    }
    if (reading->is_small)
        buffer_add_counted(&reading->table->rows, buffer_bytes(&tuple));
    buffer_free(&tuple);
    return true;
}

/* The same rows and columns as a copy gets. Even without rows a wrong rule fails, for the definition rests on
 * it. */
static bool read_rows(struct reading *reading, const struct table_definition *source, struct error *err)
{
    const char *columns = make_shape(reading, source);
    json_t *history = catalog_history_of(reading->publishing->catalog, reading->entry);
    struct plan *plan;
    bool ok =
        plan_bind(reading->pg, reading->publishing->publisher->config, source->oid, history, &plan, err);
    reading->is_small &= plan != NULL;
    for (size_t i = 0; ok && reading->is_small && i < source->leaf_count; i++) {
        struct arena *arena = &reading->arena;
        if (reading->chunk != NULL && !text_equal(reading->chunk, pg_number(source->leaves[i].oid).text))
            continue;
        if (!(reading->is_small = source->leaves[i].batches == 0))
            break;
        const char *leaf = quote_qualified(arena, source->leaves[i].schema, source->leaves[i].name);
        const char *sql = arena_format(arena, "SELECT %s FROM ONLY %s " PLAN_ROW " WHERE %s", columns, leaf,
                                       plan_condition(plan, arena));
        ok = user_path_prime_leaf(reading->pg, leaf, err) &&
             pg_query_rows(reading->pg, sql, NO_PARAMS, (struct row_receiver){take_row, reading}, err);
    }
    plan_free(plan);
    json_decref(history);
    return ok;
}

static void make_notice(struct reading *reading, const struct table_definition *source)
{
    json_t *definition = schema_to_json(reading->schema);
    json_object_set_new(definition, "has_all_rows", json_boolean(reading->is_small && reading->is_locked));
    /* A subscriber must hear of those before it lists this table, and their notices come later. */
    if (json_object_get(json_object_get(reading->publishing->known, "tables"), source->label) != NULL)
        json_object_set_new(definition, "renamed",
                            notices_list_renames(reading->publishing->known, reading->publishing->catalog));
    char *text = json_dumps(definition, JSON_COMPACT);
    record_encode(&reading->table->notice, &(struct record){.kind = RECORD_NOTICE,
                                                            .notice = NOTICE_DEFINED,
                                                            .schema = source->schema,
                                                            .table = source->name,
                                                            .text = text});
    free(text);
    json_decref(definition);
}

/* The message has no records, and only brings the transaction to capture. It precedes whatever an event
 * trigger writes. */
static bool emit(struct reading *reading, struct error *err)
{
    PGresult *result = pg_command(reading->pg, err,
                                  "SELECT pg_current_xact_id(), pg_logical_emit_message(true, '" WATCH_PREFIX
                                  "%s', '\\x%02x00'::bytea) - '0/0'",
                                  reading->publishing->names->slot, WATCH_VERSION);
    if (result == NULL)
        return false;
    reading->table->xid = (uint32_t)pg_integer(result, 0, 0);
    reading->table->message_lsn = (uint64_t)pg_integer(result, 0, 1);
    PQclear(result);
    return true;
}

static void hand_over(struct reading *reading)
{
    struct new_tables *tables = reading->publishing->publisher->new_tables;
    pthread_mutex_lock(&tables->lock);
    reading->table->next = tables->first;
    tables->first = reading->table;
    tables->row_bytes += reading->table->rows.size;
    pthread_mutex_unlock(&tables->lock);
    reading->table = NULL;
}

/* Describing a hypertable takes longer than the writers of its newest chunk should wait, so that comes first.
 */
static bool lock_and_publish(struct reading *reading, const char *statement, struct error *err)
{
    struct pg *pg = reading->pg;
    return (reading->chunk == NULL || (pg_exec(pg, err, "LOCK TABLE ONLY %s IN ACCESS SHARE MODE",
                                               quote_member(reading, reading->entry)) &&
                                       describe(reading, err))) &&
           measure(reading, err) &&
           (!reading->is_small || !reading->may_lock || keep_writers_out(reading, err)) &&
           emit(reading, err) && pg_define_plainly(pg, err, "%s", statement) &&
           (reading->chunk != NULL || describe(reading, err));
}

static bool publish(struct reading *reading, const char *statement, struct error *err)
{
    if (!pg_exec(reading->pg, err, "BEGIN ISOLATION LEVEL READ COMMITTED") ||
        !lock_and_publish(reading, statement, err))
        return false;
    /* It is not there if another table has got its name meanwhile. */
    const struct table_definition *source = schema_table(reading->schema, reading->label);
    const struct publisher *publisher = reading->publishing->publisher;
    const struct new_table *saved = NULL;
    if (source != NULL) {
        reading->is_small &= (source->operations & OPERATION_INSERT) != 0;
        if (!read_rows(reading, source, err))
            return false;
        if (reading->chunk == NULL) {
            make_notice(reading, source);
            saved = reading->table;
            new_table_write(publisher, saved);
        } else {
            reading->table->snapshot_mark = reading->publishing->snapshot_mark;
        }
        hand_over(reading);
    }
    crash_point("new_table_read");
    bool ok = pg_exec(reading->pg, err, "COMMIT");
    if (saved != NULL)
        new_table_sync(publisher, saved);
    crash_point("new_table_published");
    return ok;
}

bool new_tables_publish(struct pg *pg, const struct publishing *publishing, const json_t *chosen,
                        const char *statement, struct error *err)
{
    struct new_tables *tables = publishing->publisher->new_tables;
    bool may_lock = clock_steady_ms() >= tables->no_locks_until_ms;
    /* There the statement itself keeps writers out until the commit. */
    if (!may_lock && !publications_server_is_fixed(pg->version))
        return pg_define_plainly(pg, err, "%s", statement);
    const char *label = text_field(chosen, "label");
    json_t *entry = json_object_get(json_object_get(publishing->catalog, "tables"), label);
    bool is_root = text_equal(text_field(chosen, "oid"), pg_number(number_field(entry, "oid")).text);
    struct reading reading = {pg,
                              publishing,
                              label,
                              entry,
                              is_root ? NULL : text_field(chosen, "oid"),
                              .table = memory_new(sizeof *reading.table),
                              .may_lock = may_lock};
    crash_point("new_table_chosen");
    bool ok = publish(&reading, statement, err);
    if (!ok && PQstatus(pg->conn) != CONNECTION_OK && error_is_sqlstate(err, LOCK_NOT_AVAILABLE))
        tables->no_locks_until_ms = clock_steady_ms() + NO_LOCKS_MS;
    if (reading.table != NULL)
        new_table_free(reading.table);
    schema_free(reading.schema);
    arena_free(&reading.arena);
    PGTransactionStatusType status = PQtransactionStatus(pg->conn);
    if (ok || (status != PQTRANS_INTRANS && status != PQTRANS_INERROR))
        return ok;
    struct error cause = *err;
    if (!pg_exec(pg, err, "ROLLBACK") || error_is_sqlstate(&cause, LOCK_NOT_AVAILABLE))
        return false;
    /* A table that cannot be read or has a wrong rule is reported by those who need it. */
    log_debug("%s is published without its first rows: %s", label, cause.message);
    return pg_define_plainly(pg, err, "%s", statement);
}

void new_tables_tidy(struct publisher *publisher, uint64_t wal_lsn)
{
    struct new_tables *tables = publisher->new_tables;
    uint64_t synced_lsn = journal_head(publisher->journal).commit.end_lsn;
    pthread_mutex_lock(&tables->lock);
    for (struct new_table **place = &tables->first; *place != NULL;) {
        struct new_table *table = *place;
        table->before_lsn = table->before_lsn != 0 ? table->before_lsn : wal_lsn;
        if (table->before_lsn > synced_lsn) {
            place = &table->next;
            continue;
        }
        *place = table->next;
        tables->row_bytes -= table->rows.size;
        new_table_remove(publisher, table);
        new_table_free(table);
    }
    pthread_mutex_unlock(&tables->lock);
}

/* Journaling */

static bool add_records(const struct new_table *table, struct builder *builder, struct error *err)
{
    struct reader notice = reader_of(buffer_bytes(&table->notice));
    struct block_shape shape = {.encoded = buffer_bytes(&table->shape)};
    struct record record;
    bool ok = !record_decode(&notice, &record) || builder_add(builder, NULL, &record, err);
    for (struct reader rows = reader_of(buffer_bytes(&table->rows)); ok && rows.left > 0;)
        ok = builder_add(builder, &shape,
                         &(struct record){.kind = RECORD_FIRST_ROW, .new_tuple = reader_counted(&rows)}, err);
    return ok;
}

bool new_tables_journal(struct publisher *publisher, uint32_t xid, uint64_t message_lsn,
                        struct builder *builder, struct error *err)
{
    struct new_tables *tables = publisher->new_tables;
    pthread_mutex_lock(&tables->lock);
    const struct new_table *table = tables->first;
    while (table != NULL && (table->xid != xid || table->message_lsn != message_lsn))
        table = table->next;
    /* The transaction has committed, so a snapshot that opens from now on is past it. */
    bool ok = table == NULL ||
              (table->notice.size == 0 && table->snapshot_mark != new_tables_snapshot_mark(publisher)) ||
              add_records(table, builder, err);
    pthread_mutex_unlock(&tables->lock);
    return ok;
}
