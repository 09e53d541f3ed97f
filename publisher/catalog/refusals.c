#include "publisher/catalog/refusals.h"
#include "publisher/catalog/timescale.h"

#include <stdlib.h>

/* Each query takes the roots as $1, and returns the oids of those that it refuses. */
static const struct refusal {
    const char *code;
    const char *needs; /* a relation that only its extension has, or NULL */
    const char *query;
    const char *cause;
    const char *detail;
    const char *hint;
} refusals[] = {
    /* The view says the same on every version, while the catalog behind it has changed. */
    {"compression", "timescaledb_information.hypertables",
     "SELECT c.oid FROM timescaledb_information.hypertables h JOIN pg_namespace n ON n.nspname = h.hypertable_schema"
     " JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = h.hypertable_name"
     " WHERE h.compression_enabled AND c.oid = ANY ($1::oid[]) AND (NOT " SQL_TIMESCALE_FROM(
         "2,19") " OR current_setting('timescaledb.enable_compression_wal_markers', true) = 'off'"
                 " OR current_setting('timescaledb.restoring', true) = 'on')",
     "its compression cannot be told from an application's changes",
     "Compressing a chunk moves its rows to another table. TimescaleDB marks that in the WAL, unless it is too old or told not to.",
     "Use TimescaleDB 2.19 or later, with timescaledb.enable_compression_wal_markers on and timescaledb.restoring off. Or exclude the table."},
    {"citus", "pg_catalog.pg_dist_partition",
     "SELECT logicalrelid::oid FROM pg_dist_partition WHERE logicalrelid::oid = ANY ($1::oid[])",
     "Citus manages it", "Its rows are in shards, which are other tables, and often on other servers.",
     "Exclude the table, or run undistribute_table on it."},
    {"access method", NULL,
     "WITH RECURSIVE above(oid) AS (SELECT c.oid FROM pg_am m JOIN pg_class c ON c.relam = m.oid"
     " WHERE m.amtype = 't' AND m.amhandler <> 'heap_tableam_handler'::regproc AND c.relkind = 'r'"
     " UNION SELECT inhparent FROM above JOIN pg_inherits ON inhrelid = oid AND inhseqno = 1)"
     " SELECT oid FROM above WHERE oid = ANY ($1::oid[])",
     "it or one of its partitions has another access method than heap",
     "Runnel reads a table by its pages and follows it through the WAL, and such a table may have its rows in "
     "neither.",
     "Exclude the table, or make it and all its partitions heap tables."},
};

/* Unlike to_regclass(), it needs no right on the schema. */
static const char exists_query[] =
    "SELECT true FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
    " WHERE n.nspname = split_part($1, '.', 1)::name AND c.relname = split_part($1, '.', 2)::name";

static bool add_codes(struct pg *pg, const struct refusal *refusal, const char *roots, json_t *codes,
                      struct error *err)
{
    bool applies = true;
    if (refusal->needs != NULL && !pg_query_bool(pg, exists_query, PARAMS(refusal->needs), &applies, err))
        return false;
    if (!applies)
        return true;
    PGresult *result = pg_query(pg, refusal->query, PARAMS(roots), err);
    if (result == NULL)
        return false;
    for (int row = 0; row < PQntuples(result); row++)
        if (json_object_get(codes, PQgetvalue(result, row, 0)) == NULL)
            json_object_set_new(codes, PQgetvalue(result, row, 0), json_string(refusal->code));
    PQclear(result);
    return true;
}

/* By label. */
static json_t *find_codes(struct pg *pg, const json_t *catalog, struct error *err)
{
    char *roots = catalog_root_oids(catalog);
    json_t *by_oid = json_object();
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(refusals); i++)
        ok = add_codes(pg, &refusals[i], roots, by_oid, err);
    json_t *codes = ok ? json_object() : NULL;
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(catalog, "tables"), label, table)
        json_object_set(codes, label, json_object_get(by_oid, pg_number(number_field(table, "oid")).text));
    json_decref(by_oid);
    free(roots);
    return codes;
}

static void describe(const char *label, const json_t *code, struct error *err)
{
    const struct refusal *refusal = refusals;
    while (refusal < refusals + COUNT_OF(refusals) - 1 && !text_same(refusal->code, json_string_value(code)))
        refusal++;
    error_set(err, ERROR_BLOCKING, "cannot replicate %s: %s", label, refusal->cause);
    error_detail(err, "%s", refusal->detail);
    error_hint(err, "%s", refusal->hint);
    error_table(err, label);
}

static void leave_out(json_t *catalog, const char *label)
{
    json_t *tables = json_object_get(catalog, "tables");
    const char *oid;
    json_t *member;
    json_object_foreach (json_object_get(json_object_get(tables, label), "members"), oid, member)
        json_object_del(json_object_get(catalog, "activity"), oid);
    json_object_del(tables, label);
    json_object_set_new(json_object_get(catalog, "refused"), label, json_null());
}

bool refusals_apply(struct pg *pg, json_t *catalog, struct error *err)
{
    json_t *codes = find_codes(pg, catalog, err);
    if (codes == NULL)
        return false;
    if (json_object_size(codes) > 0) {
        json_object_set(catalog, "refusals", codes);
        json_object_set_new(catalog, "refused", json_object());
    }
    const char *label;
    json_t *code;
    json_object_foreach (codes, label, code)
        leave_out(catalog, label);
    json_decref(codes);
    return true;
}

void refusals_report(const json_t *catalog, struct findings *findings)
{
    const char *label;
    json_t *code;
    json_object_foreach (json_object_get(catalog, "refusals"), label, code) {
        struct error err;
        describe(label, code, &err);
        size_t at = 0;
        while (at < findings->count && !text_equal(findings->items[at].error.id, err.id))
            at++;
        if (at < findings->count)
            findings->items[at].is_warning = false;
        else
            findings_add_problem(findings, "source", &err, NULL);
    }
}

struct names refusals_labels(const json_t *catalog, struct arena *arena)
{
    json_t *refused = json_object_get(catalog, "refused");
    struct names labels = {(const char **)arena_take(arena, json_object_size(refused) * sizeof(char *)), 0};
    const char *label;
    json_t *entry;
    json_object_foreach (refused, label, entry)
        labels.items[labels.count++] = arena_string(arena, label);
    return labels;
}

bool refusals_check(struct pg *pg, const json_t *catalog, struct error *err)
{
    json_t *codes = find_codes(pg, catalog, err);
    void *first = json_object_iter(codes);
    if (first != NULL) {
        describe(json_object_iter_key(first), json_object_iter_value(first), err);
        err->kind = ERROR_RETRY;
    }
    bool ok = codes != NULL && first == NULL;
    json_decref(codes);
    return ok;
}
