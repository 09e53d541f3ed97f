#include "publisher/inquiry.h"

#include "core/pg/quote.h"
#include "publisher/catalog/catalog.h"
#include "publisher/catalog/describe.h"
#include "publisher/filter/plan.h"
#include "publisher/history/tables.h"

static bool add_table(struct pg *pg, const struct publication_config *config, const json_t *catalog,
                      const json_t *entry, const struct table_definition *table, json_t *list,
                      struct error *err)
{
    struct plan *plan = NULL;
    if (!plan_bind_entry(pg, config, catalog, entry, &plan, err))
        return false;
    struct arena arena = {0};
    json_t *columns = json_object();
    for (size_t i = 0; i < table->column_count; i++)
        if (table->columns[i].is_sent)
            json_object_set_new(columns, table->columns[i].name, json_integer(table->columns[i].type.oid));
    const char *rows =
        arena_format(&arena, "%s " PLAN_ROW " WHERE %s", quote_qualified(&arena, table->schema, table->name),
                     plan != NULL ? plan_condition(plan, &arena) : "true");
    json_array_append_new(list, json_pack("{ss ss ss so}", "label", table->label, "all_rows",
                                          quote_qualified(&arena, table->schema, table->name), "rows", rows,
                                          "columns", columns));
    arena_free(&arena);
    plan_free(plan);
    return true;
}

static json_t *read_catalog(struct pg *pg, const struct publication_config *config, const char *folder,
                            struct error *err)
{
    struct binding binding = {0};
    struct source_names names;
    bool ok =
        binding_load(folder, &binding, err) && binding_names(&binding, config, PQdb(pg->conn), &names, err);
    binding_free(&binding);
    json_t *catalog = ok ? catalog_read_after_recall(pg, config, &names, NULL, err) : NULL;
    if (catalog == NULL || history_check_all(json_object_get(catalog, "history"), err))
        return catalog;
    json_decref(catalog);
    return NULL;
}

json_t *publisher_list_rows(struct pg *pg, const struct publication_config *config, const char *folder,
                            const struct patterns *wanted, struct error *err)
{
    json_t *catalog = read_catalog(pg, config, folder, err);
    json_t *tables = json_object_get(catalog, "tables");
    const char *label;
    json_t *entry;
    void *next;
    json_object_foreach_safe (tables, next, label, entry)
        if (!patterns_match(wanted, text_field(entry, "schema"), text_field(entry, "name")))
            json_object_del(tables, label);
    struct schema *schema = catalog != NULL ? describe_tables(pg, config, catalog, err) : NULL;
    json_t *list = schema != NULL ? json_array() : NULL;
    for (size_t i = 0; list != NULL && i < schema->table_count; i++) {
        if (!add_table(pg, config, catalog, json_object_get(tables, schema->tables[i].label),
                       &schema->tables[i], list, err)) {
            json_decref(list);
            list = NULL;
        }
    }
    schema_free(schema);
    json_decref(catalog);
    return list;
}
