#include "publisher/filter/table_filters.h"

#include "core/base/memory.h"
#include "publisher/catalog/catalog.h"

#include <stdlib.h>

struct known_table_filter {
    uint32_t oid;
    char *label;
    json_t *basis;
    struct table_filter *table_filter;
};

struct table_filters {
    struct pg *pg;
    const struct publication_config *config;
    json_t *catalog;
    struct known_table_filter *known;
    size_t count;
    struct table_filter_list listed;
    bool has_listed;
};

struct table_filters *table_filters_new(struct pg *pg, const struct publication_config *config)
{
    struct table_filters *table_filters = memory_new(sizeof *table_filters);
    *table_filters = (struct table_filters){.pg = pg, .config = config};
    return table_filters;
}

void table_filters_free(struct table_filters *table_filters)
{
    if (table_filters == NULL)
        return;
    table_filters_renew(table_filters, NULL);
    free(table_filters->known);
    free((void *)table_filters->listed.items);
    free(table_filters);
}

static bool is_current(const struct known_table_filter *known, const json_t *catalog)
{
    const json_t *table = json_object_get(json_object_get(catalog, "tables"), known->label);
    json_t *basis = plan_basis(catalog, known->label);
    bool is_same = known->table_filter != NULL && number_field(table, "oid") == known->oid &&
                   json_equal(basis, known->basis);
    json_decref(basis);
    return is_same;
}

void table_filters_renew(struct table_filters *table_filters, json_t *catalog)
{
    size_t kept = 0;
    for (size_t i = 0; i < table_filters->count; i++) {
        struct known_table_filter *known = &table_filters->known[i];
        if (is_current(known, catalog)) {
            table_filters->known[kept++] = *known;
            continue;
        }
        table_filter_free(known->table_filter);
        json_decref(known->basis);
        free(known->label);
    }
    table_filters->count = kept;
    table_filters->listed.count = 0;
    table_filters->has_listed = false;
    json_decref(table_filters->catalog);
    table_filters->catalog = json_incref(catalog);
}

bool table_filters_find(struct table_filters *table_filters, uint32_t oid, json_t *history,
                        struct table_filter **table_filter, struct error *err)
{
    struct label label = member_label(history);
    for (size_t i = 0; i < table_filters->count; i++) {
        *table_filter = table_filters->known[i].table_filter;
        if (table_filters->known[i].oid == oid && text_equal(table_filters->known[i].label, label.text))
            return true;
    }
    struct plan *plan;
    if (!plan_bind(table_filters->pg, table_filters->config, oid, history, &plan, err))
        return false;
    *table_filter = plan != NULL ? table_filter_new(plan) : NULL;
    *ARRAY_PUSH(table_filters->known, table_filters->count) = (struct known_table_filter){
        oid, memory_string(label.text), plan_basis(table_filters->catalog, label.text), *table_filter};
    return true;
}

static bool make_list(struct table_filters *table_filters, struct error *err)
{
    struct table_filter_list *list = &table_filters->listed;
    const char *label;
    json_t *table;
    list->count = 0;
    json_object_foreach (json_object_get(table_filters->catalog, "tables"), label, table) {
        if (json_object_get(table, "tag_table") == NULL &&
            (!flag_field(table, "is_filtered") || flag_field(table, "only_grows")))
            continue;
        struct table_filter *table_filter = NULL;
        json_t *history = catalog_history_of(table_filters->catalog, table);
        bool ok = table_filters_find(table_filters, (uint32_t)number_field(table, "oid"), history,
                                     &table_filter, err);
        json_decref(history);
        if (!ok)
            return false;
        if (table_filter == NULL)
            continue;
        list->items = (struct table_filter **)memory_grow((void *)list->items, list->count,
                                                          sizeof(struct table_filter *));
        list->items[list->count++] = table_filter;
    }
    return true;
}

bool table_filters_list(struct table_filters *table_filters, struct table_filter_list *list,
                        struct error *err)
{
    table_filters->has_listed = table_filters->has_listed || make_list(table_filters, err);
    *list = table_filters->listed;
    return table_filters->has_listed;
}
