/* A plan: a table's rule, checked against the source's catalog and bound to it. Nobody changes one, but only
 * one thread may test rows with its predicate. */
#ifndef RUNNEL_PLAN_H
#define RUNNEL_PLAN_H

#include "core/base/findings.h"
#include "filters/predicate.h"
#include "publisher/config.h"

/* The name under which plan_condition() expects the table. */
#define PLAN_ROW "runnel_row"

struct plan {
    struct label label;
    struct arena arena;
    json_t *history;        /* the table's entry, with its columns as of the binding */
    struct table_rule rule; /* with their names of that time */
    json_t *table;          /* facts, as validate.h describes them */
    json_t *tag_table;      /* likewise, or NULL */
    struct filter *filter;  /* both NULL without `where` */
    struct predicate *predicate;
    struct names columns; /* that the filter reads */
    bool *is_tag;         /* for each of those: it is the tag table's */
};

/* Binds the rule for an entry of the history to the table with this oid. Sets `*plan` to NULL if that table
 * has been dropped, or has another name now and no longer fits. Fails with ERROR_BLOCKING if the rule is
 * wrong. */
MUST_USE bool plan_bind(struct pg *pg, const struct publication_config *config, uint32_t oid, json_t *history,
                        struct plan **plan, struct error *err);
/* The same for a table of the catalog; NULL also if it has no rule. */
MUST_USE bool plan_bind_entry(struct pg *pg, const struct publication_config *config, const json_t *catalog,
                              const json_t *table, struct plan **plan, struct error *err);
void plan_free(struct plan *plan);

/* SQL that holds for the rows that are published. */
const char *plan_condition(const struct plan *plan, struct arena *arena);

/* The parts of the catalog on which a table's plan and its map of tags rest. The caller releases them. */
json_t *plan_basis(const json_t *catalog, const char *label);

/* Adds a problem for each table of the catalog whose rule is wrong. With `known`, an earlier catalog, it
 * skips the tables that have not changed since. Without, it also warns of an excluded column that no table
 * has. */
MUST_USE bool plan_check_all(struct pg *pg, const struct publication_config *config, json_t *catalog,
                             const json_t *known, struct findings *findings, struct error *err);
/* Whether the basis of a table with a rule differs between two catalogs. */
bool plan_any_outdated(json_t *catalog, const json_t *known);

#endif
