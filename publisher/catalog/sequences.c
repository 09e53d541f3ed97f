#include "publisher/catalog/sequences.h"

#include "core/base/log.h"
#include "core/change/record.h"
#include "core/pg/quote.h"
#include "core/pg/sequence_sql.h"
#include "publisher/history/columns.h"
#include "publisher/history/tables.h"
#include "publisher/rules.h"

#include <stdlib.h>

/* Each takes a slot of the server's lock table until its statement ends. */
#define SEQUENCES_PER_QUERY 200
/* See `needs_place`. */
#define PLACE_EVERY_BYTES (64 * KIB)

/* clang-format off */
static const char list_query[] =
    "SELECT coalesce(json_object_agg(c.oid, json_build_object('schema', n.nspname, 'name', c.relname,"
    " 'increment', s.seqincrement, 'file', c.relfilenode::int8,"
    " 'is_readable', has_schema_privilege(n.oid, 'USAGE') AND has_sequence_privilege(c.oid, 'SELECT'),"
    " 'feeds', (SELECT json_agg(json_build_object('schema', tn.nspname, 'table', t.relname, 'column', attname,"
    "   'number', fed.attnum::text) ORDER BY t.oid, fed.attnum) FROM " SQL_FED_COLUMNS
    "  JOIN pg_attribute a ON (attrelid, a.attnum) = (relid, fed.attnum) JOIN pg_class t ON t.oid = relid"
    "  JOIN pg_namespace tn ON tn.oid = t.relnamespace))), '{}')" SQL_USERS_SEQUENCES("");

/* The value is NULL while a sequence has not been called since it was made or set. */
static const char values_query[] =
    "SELECT oid, pg_sequence_last_value(oid) FROM (SELECT oid FROM pg_class WHERE oid = ANY ($1::oid[])"
    " EXCEPT SELECT relation FROM pg_locks WHERE locktype = 'relation' AND mode NOT IN ('AccessShareLock', 'RowExclusiveLock')"
    "  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())) unlocked";
/* clang-format on */

static bool is_published(const struct publication_config *config, const json_t *catalog, const char *label,
                         const char *column_number)
{
    const json_t *table = json_object_get(json_object_get(catalog, "tables"), label);
    if (table == NULL || flag_field(table, "is_hidden") || flag_field(table, "is_filtered") ||
        json_object_get(table, "peer_column") != NULL)
        return false;
    if (text_field(table, "rules")[0] == '\0')
        return true;
    struct arena arena = {0};
    json_t *history = catalog_history_of(catalog, table);
    struct table_rule rule = history_rule(config, history, &arena);
    bool answer = columns_publish(history, &rule, column_number);
    json_decref(history);
    arena_free(&arena);
    return answer;
}

/* Of that schema. Or it has only readers that get every object by a dump. */
static bool publishes_all(const struct publication_config *config, const char *schema)
{
    bool answer = config->tables.count == 0;
    for (const struct pattern *pattern = config->tables.items;
         pattern != config->tables.items + config->tables.count; pattern++)
        answer |= pattern->has_wildcard && pattern_matches(pattern, schema, "");
    answer &= config->exclude_tables.count == 0;
    for (const struct table_rule *rule = config->rules.items;
         rule != config->rules.items + config->rules.count; rule++)
        answer &= !rules_filter_rows(rule) && rule->peer_column == NULL &&
                  rule->columns.count + rule->exclude_columns.count == 0;
    return answer || config->whole_readers == WHOLE_ALL;
}

/* NULL for one that does not travel. */
static json_t *describe(const struct publication_config *config, const json_t *catalog, const json_t *found)
{
    const json_t *feeds = json_object_get(found, "feeds");
    json_t *entry =
        json_pack("{ss ss sI}", "schema", text_field(found, "schema"), "name", text_field(found, "name"),
                  "increment", (json_int_t)number_field(found, "increment"));
    if (json_array_size(feeds) == 0 && publishes_all(config, text_field(found, "schema")))
        return entry;
    for (size_t i = 0; i < json_array_size(feeds); i++) {
        const json_t *fed = json_array_get(feeds, i);
        struct label table = name_label(text_field(fed, "schema"), text_field(fed, "table"));
        if (is_published(config, catalog, table.text, text_field(fed, "number"))) {
            json_object_update_new(
                entry, json_pack("{ss ss}", "table", table.text, "column", text_field(fed, "column")));
            return entry;
        }
    }
    json_decref(entry);
    return NULL;
}

bool sequences_list(struct pg *pg, struct sequences *sequences, const struct publication_config *config,
                    json_t *catalog, struct error *err)
{
    json_t *all = pg_query_json(pg, list_query, NO_PARAMS, err);
    if (all == NULL)
        return false;
    struct sequences now = {json_object(), json_object(),       json_object(),      json_object(),
                            json_object(), sequences->owes_all, sequences->sent_lsn};
    const char *oid;
    json_t *found;
    json_object_foreach (all, oid, found) {
        json_t *entry = describe(config, catalog, found);
        if (entry == NULL)
            continue;
        json_object_set_new(now.listed, oid, entry);
        if (flag_field(found, "is_readable"))
            json_object_set(now.files, oid, json_object_get(found, "file"));
        /* RESTART makes a new file. */
        if (json_equal(json_object_get(now.files, oid), json_object_get(sequences->files, oid)))
            json_object_set(now.values, oid, json_object_get(sequences->values, oid));
        if (!json_equal(entry, json_object_get(sequences->listed, oid)) ||
            json_object_get(sequences->moved, oid) != NULL)
            json_object_set_new(now.moved, oid, json_true());
    }
    json_object_foreach (sequences->listed, oid, found) {
        const json_t *entry = json_object_get(now.listed, oid);
        now.owes_all |= !json_equal(entry, found);
    }
    sequences_free(sequences);
    *sequences = now;
    json_decref(all);
    return true;
}

static void note_value(struct sequences *sequences, const char *oid, int64_t value)
{
    const json_t *last = json_object_get(sequences->values, oid);
    if (last != NULL && json_integer_value(last) == value)
        return;
    json_object_set_new(sequences->values, oid, json_integer(value));
    json_object_set_new(sequences->moved, oid, json_true());
}

/* Notes the values in a result. For one that it lacks, and did not lack the last time, it adds a SELECT to
 * `unasked`. */
static void take_values(struct sequences *sequences, const PGresult *result, struct buffer *unasked)
{
    struct arena arena = {0};
    for (int row = 0; row < PQntuples(result); row++) {
        const char *oid = PQgetvalue(result, row, 0);
        const json_t *entry = json_object_get(sequences->listed, oid);
        if (!PQgetisnull(result, row, 1)) {
            note_value(sequences, oid, pg_integer(result, row, 1));
            json_object_set_new(sequences->uncalled, oid, json_boolean(unasked == NULL));
        } else if (!flag_field(sequences->uncalled, oid) && unasked != NULL) {
            buffer_separate(unasked, " UNION ALL ");
            buffer_format(unasked, "SELECT %s, last_value FROM %s", oid,
                          quote_qualified(&arena, text_field(entry, "schema"), text_field(entry, "name")));
        }
    }
    arena_free(&arena);
}

static bool read_some(struct pg *pg, struct sequences *sequences, const char *oids, struct error *err)
{
    struct buffer unasked = {0};
    PGresult *result = pg_query(pg, values_query, PARAMS(oids), err);
    if (result != NULL)
        take_values(sequences, result, &unasked);
    if (result != NULL && unasked.size > 0) {
        PQclear(result);
        if ((result = pg_query(pg, buffer_text(&unasked), NO_PARAMS, err)) != NULL)
            take_values(sequences, result, NULL);
    }
    PQclear(result);
    buffer_free(&unasked);
    if (result == NULL && err->kind == ERROR_BLOCKING && !error_is_sqlstate(err, "42P01") &&
        !error_is_sqlstate(err, "XX000")) {
        error_context(err, "cannot read some sequences, so \"runnel promote\" would set them too low");
        log_failure(LOG_LEVEL_WARNING, err);
    }
    /* One was locked, dropped or renamed just now. The next look reads these again. */
    return result != NULL || err->kind == ERROR_BLOCKING || error_is_sqlstate(err, "55P03") ||
           error_is_sqlstate(err, "40P01");
}

bool sequences_follow(struct pg *pg, struct sequences *sequences, struct error *err)
{
    struct buffer oids = {0};
    bool ok = true;
    for (void *at = json_object_iter(sequences->files); ok && at != NULL;) {
        buffer_reset(&oids);
        for (int count = 0; at != NULL && count < SEQUENCES_PER_QUERY; count++) {
            buffer_format(&oids, "%c%s", count == 0 ? '{' : ',', json_object_iter_key(at));
            at = json_object_iter_next(sequences->files, at);
        }
        buffer_add_byte(&oids, '}');
        ok = read_some(pg, sequences, buffer_text(&oids), err);
    }
    buffer_free(&oids);
    return ok;
}

/* Rows need not show how far a sequence has come. A subscriber bounds that by the WAL since the last notice,
 * so one is due now and then although nothing has moved. */
static bool needs_place(const struct sequences *sequences, uint64_t lsn)
{
    return lsn - sequences->sent_lsn >= PLACE_EVERY_BYTES;
}

void sequences_announce(struct sequences *sequences, uint64_t lsn, struct buffer *records)
{
    json_t *news = json_array();
    const char *oid;
    json_t *entry;
    json_object_foreach (sequences->listed, oid, entry) {
        if (!sequences->owes_all && json_object_get(sequences->moved, oid) == NULL &&
            !needs_place(sequences, lsn))
            continue;
        json_t *item = json_copy(entry);
        json_object_set(item, "value", json_object_get(sequences->values, oid));
        json_array_append_new(news, item);
        sequences->sent_lsn = lsn;
    }
    if (json_array_size(news) > 0 || (sequences->owes_all && sequences->sent_lsn != 0)) {
        json_t *notice = json_pack("{sb sO}", "is_all", sequences->owes_all, "sequences", news);
        char *text = json_dumps(notice, JSON_COMPACT);
        record_encode(records, &(struct record){RECORD_NOTICE, .notice = NOTICE_SEQUENCES, .schema = "",
                                                .table = "", .text = text});
        free(text);
        json_decref(notice);
    }
    json_decref(news);
    json_object_clear(sequences->moved);
    sequences->owes_all = false;
}

void sequences_free(struct sequences *sequences)
{
    json_decref(sequences->listed);
    json_decref(sequences->files);
    json_decref(sequences->values);
    json_decref(sequences->moved);
    json_decref(sequences->uncalled);
}
