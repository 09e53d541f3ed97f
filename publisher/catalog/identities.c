#include "publisher/catalog/identities.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/pg/quote.h"
#include "core/pg/user_path.h"
#include "publisher/catalog/timescale.h"

#include <stdlib.h>

#define LOCK_WAIT_MS 20
/* So that many busy tables do not hold up the heartbeat. */
#define SET_FOR_MS 1000
#define RESTORE_FOR_MS 10000
#define RESTORE_PAUSE_MS 200

/* FULL is of no use with a virtual generated column, which cannot be published. */
static const char candidates_query[] =
    "SELECT c.oid, n.nspname, c.relname, CASE WHEN c.relreplident = 'd' THEN 'DEFAULT' ELSE coalesce("
    "  (SELECT 'USING INDEX ' || indexrelid FROM pg_index WHERE indrelid = c.oid AND indisreplident), 'NOTHING') END"
    " FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = ANY ($1::oid[]) AND c.relreplident <> 'f'"
    " AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped)"
    " ORDER BY random()";

/* Of the publication $1, without the tables that were dropped. */
#define REMEMBERED                                                                                                       \
    "pg_publication p, jsonb_each_text(CASE WHEN p.pubname = $1 AND obj_description(p.oid, 'pg_publication') LIKE '{%}'" \
    " THEN obj_description(p.oid, 'pg_publication')::jsonb END) e JOIN pg_class c ON c.oid::text = e.key"

static const char remembered_query[] =
    "SELECT coalesce(json_object_agg(e.key, e.value), '{}') FROM " REMEMBERED;

/* The comment's words are only looked at, never run. A hypertable is published chunk by chunk. */
static const char restorable_query[] =
    "SELECT c.oid, n.nspname, c.relname, coalesce((SELECT format('USING INDEX %I', x.relname) FROM pg_index i"
    "   JOIN pg_class x ON x.oid = i.indexrelid WHERE i.indrelid = c.oid AND e.value = 'USING INDEX ' || x.oid),"
    "  CASE e.value WHEN 'DEFAULT' THEN 'DEFAULT' ELSE 'NOTHING' END),"
    " (SELECT min(o.pubname) FROM pg_publication o, pg_get_publication_tables(o.pubname::text) t"
    "  WHERE o.oid <> p.oid AND (o.pubupdate OR o.pubdelete) AND t.relid IN (SELECT c.oid"
    "   UNION SELECT relid FROM pg_partition_ancestors(c.oid) UNION SELECT inhrelid FROM pg_inherits WHERE inhparent = c.oid))"
    " FROM " REMEMBERED
    " JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.relreplident = 'f' ORDER BY 2, 3";

/* Each of the tables $1 with each transaction that has it locked, or one of its children. */
static const char holders_query[] =
    "SELECT coalesce(json_object_agg(t || ' ' || l.virtualtransaction, t::text), '{}') FROM pg_locks l"
    " LEFT JOIN pg_inherits i ON i.inhrelid = l.relation, unnest(ARRAY[l.relation, i.inhparent]) t"
    " WHERE l.locktype = 'relation' AND l.mode <> 'SIReadLock' AND t = ANY ($1::oid[])"
    " AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())";

enum {
    COLUMN_OID,
    COLUMN_SCHEMA,
    COLUMN_NAME,
    COLUMN_FORMER,
    COLUMN_NEEDED_BY,
};

static struct label label_at(const PGresult *tables, int row)
{
    return name_label(PQgetvalue(tables, row, COLUMN_SCHEMA), PQgetvalue(tables, row, COLUMN_NAME));
}

/* By oid, the tables that one transaction has had locked for longer than alter() would wait. */
static json_t *find_busy(struct pg *pg, const PGresult *tables, struct error *err)
{
    struct buffer oids = {0};
    buffer_add_text(&oids, "{0");
    for (int row = 0; row < PQntuples(tables); row++)
        buffer_format(&oids, ",%s", PQgetvalue(tables, row, COLUMN_OID));
    buffer_add_byte(&oids, '}');
    json_t *first = pg_query_json(pg, holders_query, PARAMS(buffer_text(&oids)), err);
    json_t *second = json_incref(first);
    if (json_object_size(first) > 0) {
        stop_sleep(pg->stop, LOCK_WAIT_MS);
        json_decref(second);
        second = pg_query_json(pg, holders_query, PARAMS(buffer_text(&oids)), err);
    }
    json_t *busy = second != NULL ? json_object() : NULL;
    const char *holder;
    json_t *oid;
    json_object_foreach (second, holder, oid)
        if (json_object_get(first, holder) != NULL)
            json_object_set_new(busy, json_string_value(oid), json_true());
    json_decref(second);
    json_decref(first);
    buffer_free(&oids);
    return busy;
}

/* With `also` in the same transaction. Without ONLY, which TimescaleDB refuses: it passes the change on to a
 * hypertable's chunks, and PostgreSQL to no child. The name may have gone to another table meanwhile. */
static bool alter(struct pg *pg, const PGresult *tables, int row, const char *identity, const char *also,
                  struct error *err)
{
    struct arena arena = {0};
    const char *name =
        quote_qualified(&arena, PQgetvalue(tables, row, COLUMN_SCHEMA), PQgetvalue(tables, row, COLUMN_NAME));
    bool ok = pg_define_plainly(
        pg, err,
        "SET LOCAL lock_timeout = %d; ALTER TABLE %s REPLICA IDENTITY %s; %s; " SET_OWN_PATH ";"
        " SELECT 1 / (%s::regclass = '%s'::oid)::int",
        LOCK_WAIT_MS, name, identity, also, quote_literal(&arena, name), PQgetvalue(tables, row, COLUMN_OID));
    arena_free(&arena);
    return ok;
}

/* It was locked, renamed or dropped. */
static bool may_work_later(const struct pg *pg, const struct error *err)
{
    return PQstatus(pg->conn) == CONNECTION_OK &&
           (error_is_sqlstate(err, "55P03") || error_is_sqlstate(err, "42P01") ||
            error_is_sqlstate(err, "22012"));
}

static bool needs_full(const json_t *member, bool table_wants_identity)
{
    bool is_keyless = !flag_field(member, "has_identity");
    if (is_keyless && flag_field(member, "wants_updates"))
        return true;
    return member_is_leaf(member) && !member_is_chunk(member) &&
           ((is_keyless && table_wants_identity) || flag_field(member, "hides_peer"));
}

/* Writes their oids as an array's text. */
static bool list_candidates(json_t *catalog, struct buffer *oids)
{
    const char *label;
    const char *oid;
    json_t *table;
    json_t *member;
    json_object_foreach (json_object_get(catalog, "tables"), label, table) {
        bool wants = flag_field(table, "wants_identity") && !flag_field(table, "is_held_back");
        bool may_need = wants || table_is_hypertable(table);
        json_object_foreach (may_need ? json_object_get(table, "members") : NULL, oid, member)
            if (needs_full(member, wants))
                buffer_format(oids, "%c%s", oids->size == 0 ? '{' : ',', oid);
    }
    buffer_add_byte(oids, '}');
    return oids->size > 1;
}

bool identities_are_lacking(json_t *catalog)
{
    struct buffer oids = {0};
    bool any = list_candidates(catalog, &oids);
    buffer_free(&oids);
    return any;
}

static bool set_one(struct pg *pg, const struct source_names *names, const PGresult *tables, int row,
                    json_t *remembered, struct error *err)
{
    const char *oid = PQgetvalue(tables, row, COLUMN_OID);
    struct arena arena = {0};
    json_object_set_new(remembered, oid, json_string(PQgetvalue(tables, row, COLUMN_FORMER)));
    char *text = json_dumps(remembered, JSON_COMPACT);
    bool ok = alter(pg, tables, row, "FULL",
                    arena_format(&arena, "COMMENT ON PUBLICATION \"%s\" IS %s", names->updates,
                                 quote_literal(&arena, text)),
                    err);
    if (ok)
        log_info("set REPLICA IDENTITY FULL on %s", label_at(tables, row).text);
    else
        json_object_del(remembered, oid);
    free(text);
    arena_free(&arena);
    return ok;
}

static bool set_all(struct pg *pg, const struct source_names *names, const PGresult *tables, bool *altered,
                    struct findings *warnings, struct error *err)
{
    int64_t deadline_ms = clock_steady_ms() + SET_FOR_MS;
    json_t *remembered = pg_query_json(pg, remembered_query, PARAMS(names->updates), err);
    json_t *busy = remembered != NULL ? find_busy(pg, tables, err) : NULL;
    bool ok = busy != NULL;
    for (int row = 0; ok && row < PQntuples(tables); row++) {
        if (json_object_get(busy, PQgetvalue(tables, row, COLUMN_OID)) != NULL)
            continue;
        if (set_one(pg, names, tables, row, remembered, err)) {
            *altered = true;
        } else if (may_work_later(pg, err)) {
            if (clock_steady_ms() >= deadline_ms)
                break;
        } else if ((ok = err->sqlstate[0] != '\0' && PQstatus(pg->conn) == CONNECTION_OK)) {
            error_context(err, "cannot set REPLICA IDENTITY FULL on %s", label_at(tables, row).text);
            error_table(err, label_at(tables, row).text);
            if (error_is_sqlstate(err, "42501"))
                error_hint(err, "Make %s a member of the role that owns the table.", PQuser(pg->conn));
            findings_add_warning(warnings, "source", err, NULL);
        }
    }
    json_decref(busy);
    json_decref(remembered);
    return ok;
}

bool identities_set(struct pg *pg, const struct source_names *names, json_t *catalog, bool *altered,
                    struct findings *warnings, struct error *err)
{
    struct buffer oids = {0};
    bool ok = true;
    if (list_candidates(catalog, &oids)) {
        PGresult *tables = pg_query(pg, candidates_query, PARAMS(buffer_text(&oids)), err);
        ok = tables != NULL && (PQntuples(tables) == 0 || set_all(pg, names, tables, altered, warnings, err));
        PQclear(tables);
    }
    buffer_free(&oids);
    return ok;
}

/* Sets `left` to the row of a table that was busy, or to -1. */
static bool restore_all(struct pg *pg, const PGresult *tables, int *left, struct error *err)
{
    json_t *busy = find_busy(pg, tables, err);
    bool ok = busy != NULL;
    *left = -1;
    for (int row = 0; ok && row < PQntuples(tables); row++) {
        if (!PQgetisnull(tables, row, COLUMN_NEEDED_BY))
            continue;
        bool is_busy = json_object_get(busy, PQgetvalue(tables, row, COLUMN_OID)) != NULL;
        if (!is_busy && alter(pg, tables, row, PQgetvalue(tables, row, COLUMN_FORMER), "", err))
            continue;
        *left = row;
        ok = is_busy || may_work_later(pg, err);
        if (!ok)
            error_context(err, "cannot restore the replica identity of %s", label_at(tables, row).text);
    }
    json_decref(busy);
    return ok;
}

static bool restore_patiently(struct pg *pg, const struct source_names *names, struct error *err)
{
    int64_t deadline_ms = clock_steady_ms() + (int64_t)test_size("RUNNEL_RESTORE_FOR_MS", RESTORE_FOR_MS);
    /* First, or the application's updates would fail on a table that has lost its identity. */
    bool ok = pg_define_plainly(pg, err, "ALTER PUBLICATION \"%s\" SET (publish = '')", names->updates);
    for (int left = 0; ok && left >= 0;) {
        PGresult *tables = pg_query(pg, restorable_query, PARAMS(names->updates), err);
        ok = tables != NULL && restore_all(pg, tables, &left, err);
        if (ok && left >= 0 && clock_steady_ms() >= deadline_ms) {
            error_set(err, ERROR_RETRY, "cannot restore the replica identity of %s, which is in use",
                      label_at(tables, left).text);
            error_hint(err,
                       "Run the same command again once the transactions that use the table have ended.");
            ok = false;
        }
        PQclear(tables);
        ok = ok && (left < 0 || stop_sleep(pg->stop, RESTORE_PAUSE_MS) || stop_check(pg->stop, err));
    }
    return ok;
}

bool identities_restore(struct pg *pg, const struct source_names *names, bool dry_run, json_t *removed,
                        struct error *err)
{
    PGresult *tables = pg_query(pg, restorable_query, PARAMS(names->updates), err);
    if (tables == NULL)
        return false;
    int count = PQntuples(tables);
    for (int row = 0; row < count; row++) {
        if (PQgetisnull(tables, row, COLUMN_NEEDED_BY))
            json_array_append_new(removed, json_sprintf("the REPLICA IDENTITY FULL that Runnel set on %s",
                                                        label_at(tables, row).text));
        else if (!dry_run)
            log_warning("%s keeps REPLICA IDENTITY FULL, because the publication \"%s\" has its updates",
                        label_at(tables, row).text, PQgetvalue(tables, row, COLUMN_NEEDED_BY));
    }
    PQclear(tables);
    return dry_run || count == 0 || restore_patiently(pg, names, err);
}
