/* Where a source that is itself a target gets its rows, as the view runnel.lineage there says. */
#ifndef RUNNEL_UPSTREAM_H
#define RUNNEL_UPSTREAM_H

#include "core/pg/query.h"

/* SQL: whether there is such a view, and the role may read it. */
#define SQL_HAS_UPSTREAM                                                                                      \
    "EXISTS (SELECT FROM pg_class v JOIN pg_namespace s ON s.oid = v.relnamespace WHERE s.nspname = 'runnel'" \
    " AND v.relname = 'lineage' AND has_schema_privilege(s.oid, 'USAGE') AND has_table_privilege(v.oid, 'SELECT'))"

/* By label, an array of hops; or, with `as_digests`, a text that changes when that does. */
json_t *upstream_read(struct pg *pg, bool as_digests, struct error *err);

/* An object whose keys are the labels of the tables that get their rows from the agent at that URL. */
json_t *upstream_pulled_from(struct pg *pg, const char *url, struct error *err);

#endif
