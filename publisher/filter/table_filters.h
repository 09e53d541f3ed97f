/* The table filters of a publication's tables, each made when it is first needed. Capture thread only. */
#ifndef RUNNEL_TABLE_FILTERS_H
#define RUNNEL_TABLE_FILTERS_H

#include "publisher/filter/table_filter.h"

struct table_filters;

/* The connection stays the caller's. */
struct table_filters *table_filters_new(struct pg *pg, const struct publication_config *config);
void table_filters_free(struct table_filters *table_filters);

/* Notes the remembered catalog, and frees the table filters that it has outdated. */
void table_filters_renew(struct table_filters *table_filters, json_t *catalog);

/* Sets `*table_filter` to NULL where plan_bind() gives no plan. */
MUST_USE bool table_filters_find(struct table_filters *table_filters, uint32_t oid, json_t *history,
                                 struct table_filter **table_filter, struct error *err);

struct table_filter_list {
    struct table_filter **items;
    size_t count;
};

/* Those of the catalog's tables that have a tag table, or a filter and more than inserts. They last until
 * table_filters_renew(). */
MUST_USE bool table_filters_list(struct table_filters *table_filters, struct table_filter_list *list,
                                 struct error *err);

#endif
