/* Checks that are written as queries. */
#ifndef RUNNEL_PG_INSPECT_H
#define RUNNEL_PG_INSPECT_H

#include "core/base/findings.h"
#include "core/pg/query.h"

/* Each row is a finding: whether it is a problem, the message, and a hint or else statements that fix it. */
MUST_USE bool inspect_by_query(struct pg *pg, const char *sql, struct params params,
                               struct findings *findings, struct error *err);

/* The hint for statements that lift row-level security from a role. Nothing tells whether an application logs
 * in as that role too, so they stay out of the script of fixes, and a person decides. */
void inspect_hint_own_role(const struct pg *pg, const char *sql, struct error *err);

#endif
