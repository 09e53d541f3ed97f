/* Managed services, whose administrator is no superuser. Each is known by a role that only it has. */
#ifndef RUNNEL_SERVICE_H
#define RUNNEL_SERVICE_H

#include "core/base/arena.h"
#include "core/base/findings.h"

/* That role's name on this server, or NULL. */
#define SQL_SERVICE                                                                                                \
    "(SELECT min(rolname) FROM pg_roles WHERE rolname IN ('rds_superuser', 'cloudsqlsuperuser', 'azure_pg_admin'," \
    " 'neon_superuser', 'supabase_admin') AND NOT current_setting('is_superuser')::bool"                           \
    " AND shobj_description(oid, 'pg_authid') IS DISTINCT FROM '" ROLE_IS_A_COPY "')"
/* The comment on a service's role that Runnel has carried to another server. */
#define ROLE_IS_A_COPY "Carried over from a managed service by Runnel."
/* Whether the role with that name is one that a service keeps for itself. */
#define SQL_IS_SERVICE_ROLE(name)                                                                            \
    "(" SQL_SERVICE " IS NOT NULL AND " name                                                                 \
    " ~ '^(rds_|rdsadmin$|rdsrepladmin$|rdstopmgr$|cloudsql|azure_pg_admin$|azure_superuser$|azuresu$|neon_superuser$|neon_service$|cloud_admin$|supabase_)')"

/* Gives the problem its fix, and adds it: the parameter needs that value, and a restart. `service` is from
 * SQL_SERVICE, or "". */
void service_add_parameter_problem(const char *service, const char *parameter, const char *value,
                                   const char *side, struct error *problem, struct findings *findings);
/* The statement that lets the role, given as SQL, replicate. */
const char *service_replication_grant(const char *service, const char *role, struct arena *arena);

#endif
