#include "publisher/catalog/hypertables.h"

#include "publisher/catalog/timescale.h"

#include <stdlib.h>

#define ROWS_PER_BATCH 1000

/* clang-format off */
/* By the oids in $1. A function of the user's own need not exist on a target. */
static const char dimensions_query[] =
    "SELECT coalesce(json_object_agg(c.oid, (SELECT json_agg(json_build_object('column', column_name, 'width', interval_length, 'slices', num_slices,"
    "  'is_plain', coalesce(partitioning_func = 'get_partition_hash', true)) ORDER BY id)"
    "  FROM _timescaledb_catalog.dimension WHERE hypertable_id = h.id)), '{}')"
    " FROM _timescaledb_catalog.hypertable h JOIN pg_namespace n ON n.nspname = h.schema_name"
    " JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = h.table_name WHERE c.oid = ANY ($1::oid[])";

/* By chunk. It takes no lock. */
static const char batches_query[] =
    "SELECT coalesce(json_object_agg(k.oid, json_build_object('batches', b.oid::int8, 'batches_file', b.relfilenode::int8,"
    " 'is_partial', c.status & 8 = 8, 'deletes', pg_stat_get_tuples_deleted(b.oid), 'bytes', greatest(uncompressed_heap_size"
    "  + uncompressed_toast_size, 8192), 'pages', 1)), '{}')"
    " FROM _timescaledb_catalog.compression_settings s JOIN pg_class k ON k.oid = s.relid JOIN pg_class b ON b.oid = s.compress_relid"
    " LEFT JOIN _timescaledb_catalog.chunk c ON c.id = " SQL_CHUNK_ID("k.relname")
    " LEFT JOIN _timescaledb_catalog.compression_chunk_size z ON z.chunk_id = c.id";

/* Older versions have a setting that hides the batches. */
static const char check_query[] =
    "SELECT pg_relation_filenode($2::oid) = $3::oid AND (NOT $4::bool OR _timescaledb_functions.chunk_status($1::oid) & 8 = 8),"
    " CASE WHEN current_setting('timescaledb.enable_transparent_decompression', true) = 'off'"
    "  THEN set_config('timescaledb.enable_transparent_decompression', 'on', true) END";
/* clang-format on */

json_t *hypertables_describe(struct pg *pg, const json_t *catalog, struct error *err)
{
    bool has_any = false, compresses = false;
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(catalog, "tables"), label, table)
        has_any |= table_is_hypertable(table);
    if (!has_any)
        return json_object();
    char *roots = catalog_root_oids(catalog);
    json_t *dimensions = pg_query_json(pg, dimensions_query, PARAMS(roots), err);
    free(roots);
    json_t *batches = dimensions == NULL || !timescale_compresses(pg, &compresses, err) ? NULL
                      : compresses ? pg_query_json(pg, batches_query, NO_PARAMS, err)
                                   : json_object();
    return json_pack("{so so}", "dimensions", dimensions, "batches", batches);
}

static bool has_column(const json_t *table, const char *name)
{
    const json_t *columns = json_object_get(table, "columns");
    for (size_t i = 0; i < json_array_size(columns); i++)
        if (text_equal(text_field(json_array_get(columns, i), "name"), name))
            return flag_field(json_array_get(columns, i), "is_sent");
    return false;
}

void hypertables_complete(json_t *table, const json_t *facts)
{
    const json_t *all =
        json_object_get(json_object_get(facts, "dimensions"), pg_number(number_field(table, "oid")).text);
    if (all == NULL)
        return;
    json_t *dimensions = json_array();
    size_t i;
    json_t *item;
    json_array_foreach (all, i, item)
        if (flag_field(item, "is_plain") && has_column(table, text_field(item, "column")) &&
            (i == 0 || json_array_size(dimensions) > 0))
            json_array_append(dimensions, item);
    json_object_set_new(table, "dimensions", dimensions);
    json_array_foreach (json_object_get(table, "leaves"), i, item) {
        json_t *batches =
            json_object_get(json_object_get(facts, "batches"), pg_number(number_field(item, "oid")).text);
        if (batches == NULL)
            continue;
        json_object_update(item, batches);
        json_object_set_new(table, "has_unsent_deletes", json_true());
        json_object_set_new(
            table, "deletes",
            json_integer(number_field(table, "deletes") + ROWS_PER_BATCH * number_field(batches, "deletes")));
    }
}

bool hypertables_check_batches(struct pg *pg, const struct leaf_definition *leaf, bool *is_same,
                               struct error *err)
{
    return pg_query_bool(pg, check_query,
                         PARAMS(pg_number(leaf->oid).text, pg_number(leaf->batches).text,
                                pg_number(leaf->batches_file).text, leaf->is_partial ? "t" : "f"),
                         is_same, err);
}
