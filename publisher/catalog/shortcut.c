#include "publisher/catalog/shortcut.h"

#include "core/base/memory.h"

#include <stdlib.h>

/* All that a look reads, also through functions and views. */
#define LOOKED_AT                                                                                            \
    "pg_catalog.pg_class, pg_catalog.pg_attribute, pg_catalog.pg_namespace, pg_catalog.pg_inherits,"         \
    "pg_catalog.pg_partitioned_table, pg_catalog.pg_index, pg_catalog.pg_type, pg_catalog.pg_enum,"          \
    "pg_catalog.pg_depend, pg_catalog.pg_am, pg_catalog.pg_extension, pg_catalog.pg_auth_members,"           \
    "pg_catalog.pg_constraint, pg_catalog.pg_sequence,"                                                      \
    "pg_catalog.pg_publication, pg_catalog.pg_publication_rel, pg_catalog.pg_publication_namespace,"         \
    "pg_catalog.pg_dist_partition, _timescaledb_catalog.hypertable, _timescaledb_catalog.dimension,"         \
    "_timescaledb_catalog.dimension_slice, _timescaledb_catalog.chunk,"                                      \
    "_timescaledb_catalog.chunk_constraint, _timescaledb_catalog.compression_settings"
/* And for the catalog's "objects". */
#define OBJECTS                                                                                              \
    ", pg_catalog.pg_attrdef, pg_catalog.pg_trigger, pg_catalog.pg_rewrite, pg_catalog.pg_policy,"           \
    "pg_catalog.pg_proc, pg_catalog.pg_statistic_ext, pg_catalog.pg_collation,"                              \
    "pg_catalog.pg_operator, pg_catalog.pg_cast, pg_catalog.pg_default_acl, pg_catalog.pg_event_trigger,"    \
    "pg_catalog.pg_description, _timescaledb_catalog.bgw_job, _timescaledb_config.bgw_job"

static const char writes_query[] =
    "SELECT place - 1, writes FROM unnest($1::oid[]) WITH ORDINALITY t(oid, place),"
    " LATERAL (SELECT " SQL_WRITES("t.oid") " writes) w WHERE writes > 0";

bool shortcut_is_idle(const struct shortcut *shortcut, int64_t ended)
{
    return shortcut->is_open && ended == shortcut->ended_if_idle;
}

bool shortcut_try(struct pg *pg, struct shortcut *shortcut, const json_t *known, int64_t ended, bool *is_same,
                  struct error *err)
{
    *is_same = shortcut_is_idle(shortcut, ended);
    if (!*is_same && shortcut->is_open && !shortcut->needs_idle_server &&
        !change_probe_check(pg, &shortcut->probe, is_same, err))
        return false;
    shortcut->ended_if_idle = ended;
    if (*is_same)
        return true;
    shortcut->is_open = false;
    shortcut->probes_upstream = flag_field(known, "has_upstream");
    shortcut->probes_objects = json_object_get(known, "objects") != NULL;
    char *tables = memory_format("{" LOOKED_AT "%s%s}", shortcut->probes_upstream ? ", runnel.lineage" : "",
                                 shortcut->probes_objects ? OBJECTS : "");
    bool ok = change_probe_start(pg, &shortcut->probe, tables, err);
    free(tables);
    return ok;
}

static void forget_leaves(struct shortcut *shortcut)
{
    free(shortcut->counted_leaves);
    json_decref(shortcut->counted_labels);
    shortcut->counted_leaves = NULL;
    shortcut->counted_labels = NULL;
}

void shortcut_open(struct shortcut *shortcut, json_t *catalog, bool needs_idle_server)
{
    struct buffer oids = {0};
    forget_leaves(shortcut);
    shortcut->is_open = shortcut->probes_upstream == flag_field(catalog, "has_upstream") &&
                        shortcut->probes_objects == (json_object_get(catalog, "objects") != NULL);
    shortcut->needs_idle_server = needs_idle_server;
    shortcut->counted_labels = json_array();
    const char *label;
    const char *oid;
    json_t *table;
    json_t *member;
    json_object_foreach (json_object_get(catalog, "tables"), label, table)
        json_object_foreach (json_object_get(table, "members"), oid, member) {
            if (!member_has_unsent_writes(table, member))
                continue;
            buffer_separate(&oids, ",");
            buffer_add_text(&oids, oid);
            json_array_append_new(shortcut->counted_labels, json_string(label));
        }
    if (oids.size > 0)
        shortcut->counted_leaves = memory_format("{%s}", buffer_text(&oids));
    buffer_free(&oids);
}

json_t *shortcut_catalog(struct pg *pg, const struct shortcut *shortcut, json_t *known, struct error *err)
{
    if (shortcut->counted_leaves == NULL)
        return json_incref(known);
    PGresult *counts = pg_query(pg, writes_query, PARAMS(shortcut->counted_leaves), err);
    if (counts == NULL)
        return NULL;
    json_t *catalog = json_copy(known);
    json_object_set_new(catalog, "writes", json_object());
    size_t i;
    json_t *label;
    json_array_foreach (shortcut->counted_labels, i, label)
        catalog_add_writes(catalog, json_string_value(label), 0);
    for (int row = 0; row < PQntuples(counts); row++) {
        label = json_array_get(shortcut->counted_labels, (size_t)pg_integer(counts, row, 0));
        catalog_add_writes(catalog, json_string_value(label), pg_integer(counts, row, 1));
    }
    PQclear(counts);
    return catalog;
}

void shortcut_excuse_heartbeat(struct shortcut *shortcut)
{
    shortcut->ended_if_idle++;
}

void shortcut_free(struct shortcut *shortcut)
{
    change_probe_free(&shortcut->probe);
    forget_leaves(shortcut);
}
