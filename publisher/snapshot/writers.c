#include "publisher/snapshot/writers.h"

#include "publisher/catalog/catalog.h"

/* A transaction keeps the lock of a write until after it shows. Of its ids, the oldest is its own and the
 * others are its subtransactions'. */
static const char writers_query[] =
    "WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted),"
    " ids AS (SELECT DISTINCT ON (virtualtransaction) virtualtransaction, transactionid FROM locks"
    "  WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' ORDER BY virtualtransaction, age(transactionid) DESC)"
    " SELECT DISTINCT l.relation, ids.transactionid::text, pg_snapshot_xmax(pg_current_snapshot())::text"
    " FROM locks l JOIN ids USING (virtualtransaction)"
    " WHERE l.locktype = 'relation' AND l.mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND l.relation >= 16384"
    " AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    " AND ($1 OR NOT EXISTS (SELECT FROM pg_stat_activity"
    "  WHERE backend_xid = ids.transactionid AND state = 'idle in transaction'))";

static const char name_query[] =
    "SELECT coalesce((SELECT concat('pid ', pid, ' (user ', usename, ', application \"', application_name, '\"',"
    "   ', since ' || date_trunc('second', xact_start), ')') FROM pg_stat_activity WHERE backend_xid = $1::xid LIMIT 1),"
    "  (SELECT format('the prepared transaction %L', gid) FROM pg_prepared_xacts WHERE transaction = $1::xid),"
    "  'transaction ' || $1::xid)";

static uint64_t xid_at(const json_t *xids, size_t index)
{
    return (uint64_t)json_integer_value(json_array_get(xids, index));
}

static bool lists(const json_t *xids, uint64_t xid)
{
    for (size_t i = 0; i < json_array_size(xids); i++)
        if (xid_at(xids, i) == xid)
            return true;
    return false;
}

static void add(json_t *set, const char *oid, uint64_t xid)
{
    if (json_object_get(set, oid) == NULL)
        json_object_set_new(set, oid, json_array());
    if (!lists(json_object_get(set, oid), xid))
        json_array_append_new(json_object_get(set, oid), json_integer((json_int_t)xid));
}

json_t *writers_read(struct pg *pg, enum writers_kind kind, struct error *err)
{
    PGresult *rows = pg_query(pg, writers_query, PARAMS(kind == WRITERS_ALL ? "true" : "false"), err);
    if (rows == NULL)
        return NULL;
    json_t *writers = json_object();
    for (int row = 0; row < PQntuples(rows); row++)
        add(writers, PQgetvalue(rows, row, 0),
            xid_widen((uint32_t)pg_integer(rows, row, 1), (uint64_t)pg_integer(rows, row, 2)));
    PQclear(rows);
    return writers;
}

static bool same_number(const json_t *a, const json_t *b, const char *key)
{
    return number_field(a, key) == number_field(b, key);
}

/* The oids of the members whose changes the publications may have left out until now, as an object's keys. */
static json_t *find_newly_published(const json_t *known, const json_t *catalog)
{
    bool same_options = text_equal(text_field(known, "options"), text_field(catalog, "options"));
    json_t *oids = json_object();
    const char *label;
    const char *oid;
    json_t *table;
    json_t *member;
    json_object_foreach (json_object_get(catalog, "tables"), label, table) {
        const json_t *old_table = json_object_get(json_object_get(known, "tables"), label);
        json_object_foreach (json_object_get(table, "members"), oid, member) {
            const json_t *old = json_object_get(json_object_get(old_table, "members"), oid);
            if (old == NULL || !same_options || !same_number(old_table, table, "chunks_by") ||
                !same_number(old, member, "inserts_by") || !same_number(old, member, "updates_by"))
                json_object_set(oids, oid, json_true());
        }
    }
    return oids;
}

/* Those that have ended are dropped only along with other news, because a comment is DDL. */
bool writers_note_early(struct pg *pg, const json_t *known, json_t *catalog, struct error *err)
{
    json_t *before = json_object_get(known, EARLY_WRITERS);
    json_t *published = find_newly_published(known, catalog);
    if (json_object_size(published) == 0) {
        json_object_set(catalog, EARLY_WRITERS, before);
        json_decref(published);
        return true;
    }
    json_t *writers = writers_read(pg, WRITERS_ALL, err);
    json_t *early = json_object();
    const char *oid;
    json_t *xids;
    json_object_foreach (writers, oid, xids)
        for (size_t i = 0; i < json_array_size(xids); i++)
            if (json_object_get(published, oid) != NULL ||
                lists(json_object_get(before, oid), xid_at(xids, i)))
                add(early, oid, xid_at(xids, i));
    if (json_object_size(early) > 0)
        json_object_set(catalog, EARLY_WRITERS, early);
    bool ok = writers != NULL;
    json_decref(early);
    json_decref(writers);
    json_decref(published);
    return ok;
}

void writers_add_unseen(json_t *set, json_t *writers, const struct visibility *snapshot)
{
    const char *oid;
    json_t *xids;
    json_object_foreach (writers, oid, xids)
        for (size_t i = 0; i < json_array_size(xids); i++)
            if (!visibility_has_ended(snapshot, xid_at(xids, i)))
                add(set, oid, xid_at(xids, i));
}

void writers_add_one(json_t *set, json_t *writers, uint64_t xid)
{
    const char *oid;
    json_t *xids;
    json_object_foreach (writers, oid, xids)
        if (lists(xids, xid))
            add(set, oid, xid);
}

uint64_t writers_of_relation(const json_t *writers, const char *oid)
{
    return xid_at(json_object_get(writers, oid), 0);
}

uint64_t writers_of_table(const json_t *writers, const json_t *table)
{
    const char *oid;
    json_t *member;
    json_object_foreach (json_object_get(table, "members"), oid, member)
        if (writers_of_relation(writers, oid) != 0)
            return writers_of_relation(writers, oid);
    return 0;
}

char *writers_name(struct pg *pg, uint64_t xid, struct error *err)
{
    return pg_query_text(pg, name_query, PARAMS(pg_number((uint32_t)xid).text), err);
}
