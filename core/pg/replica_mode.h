/* Replica mode silences the target's triggers and foreign keys, which have acted on the source already.
 *
 * From PostgreSQL 15 on a role can be granted the setting. On 14 only a superuser may change it, so a
 * superuser makes a function that does so for the session that calls it, and only if that has logged in as
 * Runnel's role. A default on the role would also silence them for every other session of that role. */
#ifndef RUNNEL_REPLICA_MODE_H
#define RUNNEL_REPLICA_MODE_H

#include "core/base/findings.h"
#include "core/pg/query.h"

/* The function is in the schema runnel, and the role's name follows this. */
#define REPLICA_MODE_FUNCTION "replica_mode_of_"

/* For the rest of the session, if the role may. Call it outside a transaction. */
MUST_USE bool replica_mode_enter(struct pg *pg, bool *is_replica, struct error *err);
/* The statements with which a superuser lets this role enter it. The caller frees them. NULL on failure. */
char *replica_mode_grant(struct pg *pg, struct error *err);
/* Adds a warning, with the way out, if the role has it as a default. */
MUST_USE bool replica_mode_check_default(struct pg *pg, struct findings *findings, struct error *err);

#endif
