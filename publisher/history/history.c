#include "publisher/history/history.h"

#include "checkpoint/state.h"
#include "core/base/file.h"
#include "core/base/json_pool.h"
#include "core/base/memory.h"
#include "core/pg/identity.h"
#include "core/pg/sql.h"
#include "publisher/catalog/catalog.h"
#include "publisher/catalog/timescale.h"

#include <stdlib.h>

#define FILE_NAME "history.json"
#define CONFIRMED_SETTING "runnel.confirmed_lsn"

/* $1 the slot, $2 some roots or NULL, $3 as SQL_MAKES_PART. The position is read after the snapshot is taken,
 * so it is past every commit that shows. */
static const char tables_query[] =
    "WITH RECURSIVE tree(root, oid) AS (SELECT c.oid, c.oid FROM pg_class c WHERE $2::oid[] IS NULL AND " SQL_IS_ROOT(
        "$3") " UNION ALL SELECT r, r FROM unnest($2::oid[]) r"
              " UNION ALL SELECT t.root, i.inhrelid FROM tree t JOIN pg_inherits i ON i.inhparent = t.oid AND i.inhseqno = 1 AND " SQL_MAKES_PART(
                  "$3") ")"
                        " SELECT json_build_object('lsn', CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END - '0/0',"
                        " 'confirmed_lsn', coalesce((SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = $1),"
                        "  current_setting('" CONFIRMED_SETTING "', true)::numeric),"
                        " 'parts', coalesce((SELECT json_object_agg(oid, root::int8) FROM tree WHERE oid <> root), '{}'),"
                        " 'tables', (SELECT json_object_agg(c.oid, json_build_object('schema', n.nspname, 'name', c.relname))"
                        "  FROM tree t JOIN pg_class c ON c.oid = t.oid JOIN pg_namespace n ON n.oid = c.relnamespace WHERE t.oid = t.root))";

/* Detaching a partition updates every one of its columns, which little else does. */
/* clang-format off */
static const char columns_query[] =
    "SELECT json_object_agg(t, json_build_object('names', coalesce(" SQL_COLUMN_NAMES("t") ", '{}'),"
    " 'was_part', NOT EXISTS (SELECT FROM pg_attribute a JOIN pg_attribute s ON s.attrelid = t AND s.attnum = -1"
    "  WHERE a.attrelid = t AND " SQL_IS_COLUMN("a") " AND a.xmin = s.xmin AND a.cmin = s.cmin)))"
    " FROM unnest($1::oid[]) t WHERE EXISTS (SELECT FROM pg_class WHERE oid = t)";

static const char leaf_query[] =
    "WITH RECURSIVE up(oid, depth) AS (SELECT $1::oid, 0 UNION ALL"
    " SELECT inhparent, depth + 1 FROM up JOIN pg_inherits ON inhrelid = up.oid AND inhseqno = 1)"
    " SELECT json_build_object('names', " SQL_COLUMN_NAMES("$2::oid") ", 'sent', (SELECT json_agg(a.attname ORDER BY a.attnum)"
    "  FROM pg_attribute a WHERE a.attrelid = $1::oid AND " SQL_IS_COLUMN("a") " AND a.attgenerated::text IN ('', $3)),"
    " 'root', (SELECT oid::int8 FROM up ORDER BY depth DESC LIMIT 1),"
    " 'ended_xid', pg_snapshot_xmin(pg_current_snapshot())::text::int8)";
/* clang-format on */

static json_t *read_columns(struct pg *pg, const struct publication_config *config, const json_t *known,
                            const struct live_tables *live, struct error *err)
{
    const char *oid;
    json_t *table;
    bool any_is_new = false;
    json_object_foreach (live->tables, oid, table)
        any_is_new |= history_is_new(known, live->source, oid);
    struct buffer oids = {0};
    buffer_add_text(&oids, "{0");
    json_object_foreach (live->tables, oid, table)
        if (any_is_new || history_needs_columns(config, known, live->source, oid, table))
            buffer_format(&oids, ",%s", oid);
    buffer_add_byte(&oids, '}');
    json_t *columns = pg_query_shared_json(pg, columns_query, PARAMS(buffer_text(&oids)), err);
    buffer_free(&oids);
    return columns;
}

static void copy_entry(json_t *tables, const json_t *known, const char *oid)
{
    json_object_set(tables, oid, json_object_get(json_object_get(known, "tables"), oid));
}

/* Keeps the tables that are among these roots and their parts, or that had one of those parts. */
static json_t *narrow(json_t *known, const struct live_tables *live)
{
    json_t *tables = json_object();
    const char *oid;
    json_t *value;
    json_object_foreach (live->tables, oid, value)
        copy_entry(tables, known, oid);
    json_object_foreach (live->parts, oid, value) {
        copy_entry(tables, known, oid);
        copy_entry(tables, known, pg_number(number_field(json_object_get(known, "parts"), oid)).text);
    }
    json_t *narrowed = json_copy(known);
    json_object_set_new(narrowed, "tables", tables);
    return narrowed;
}

json_t *history_read(struct pg *pg, const struct publication_config *config, const char *slot, json_t *known,
                     struct error *err)
{
    return history_read_roots(pg, config, slot, known, NULL, err);
}

json_t *history_read_roots(struct pg *pg, const struct publication_config *config, const char *slot,
                           json_t *known, const char *roots, struct error *err)
{
    if (config->rules.count + config->exclude_tables.count == 0)
        return json_null();
    struct pg_identity source;
    json_t *now =
        pg_identify(pg, &source, err)
            ? pg_query_shared_json(pg, tables_query, PARAMS(slot, roots, catalog_keeps_apart(config)), err)
            : NULL;
    if (now == NULL)
        return NULL;
    struct short_text source_id = pg_number((int64_t)pg_database_id(&source));
    struct live_tables live = {.source = source_id.text,
                               .lsn = (uint64_t)number_field(now, "lsn"),
                               .confirmed_lsn = (uint64_t)number_field(now, "confirmed_lsn"),
                               .parts = json_object_get(now, "parts"),
                               .tables = json_object_get(now, "tables")};
    known = roots != NULL ? narrow(known, &live) : json_incref(known);
    live.columns = read_columns(pg, config, known, &live, err);
    json_t *history = live.columns != NULL ? history_advance(config, known, &live) : NULL;
    json_decref(live.columns);
    json_decref(known);
    json_decref(now);
    return json_share(history);
}

bool history_tell_confirmed(struct pg *pg, uint64_t lsn, struct error *err)
{
    return pg_exec(pg, err, "SET " CONFIRMED_SETTING " = '%llu'", (unsigned long long)lsn);
}

json_t *history_read_leaf(struct pg *pg, uint32_t leaf, uint32_t root, struct error *err)
{
    return pg_query_json(pg, leaf_query,
                         PARAMS(pg_number(leaf).text, pg_number(root).text, catalog_sent_generated(pg)), err);
}

bool history_load(const char *folder, json_t **history, struct error *err)
{
    return state_load(folder, FILE_NAME, history, err);
}

bool history_save(const char *folder, json_t *history, struct error *err)
{
    json_t *file = json_copy(history);
    char *path = memory_format("%s/" FILE_NAME, folder);
    bool ok = json_is_object(file) ? state_save(folder, FILE_NAME, file, err) : file_remove(path, err);
    free(path);
    json_decref(file);
    return ok;
}
