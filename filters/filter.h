/* A filter: the text of a WHERE clause, parsed by PostgreSQL's own grammar and checked node by node against
 * what Runnel can evaluate exactly as PostgreSQL would. It needs no server. */
#ifndef RUNNEL_FILTER_H
#define RUNNEL_FILTER_H

#include "core/base/error.h"
#include "core/change/schema.h"

struct filter;

/* Fails with ERROR_USAGE, naming what it refuses and its position. */
struct filter *filter_parse(const char *text, struct error *err);
void filter_free(struct filter *filter);

/* The columns that it reads, each once. They live as long as the filter. */
struct names filter_columns(const struct filter *filter);
/* Before it is bound: that one of those columns has another name now. */
void filter_rename_column(struct filter *filter, size_t column, const char *name);

#endif
