#include "agent/cutover/readiness.h"

#include "agent/cutover/fence.h"
#include "agent/cutover/sequences.h"
#include "core/base/monitor.h"
#include "core/pg/inspect.h"
#include "core/pg/replica_mode.h"
#include "publisher/check.h"
#include "subscriber/sinks/postgres/dump/contents.h"
#include "subscriber/sinks/postgres/dump/match.h"

#include <stdlib.h>

#define FOR_A_WAY_BACK "for a way back after a cutover"

/* Whoever is not connected now may be by then. */
static const char signal_query[] =
    "SELECT true, format('the role %I may not end the sessions of %I, as a cutover must', current_user, min(rolname)), '',"
    " format('GRANT pg_signal_backend TO %I;', current_user) FROM pg_roles WHERE rolcanlogin AND NOT rolsuper"
    " AND has_database_privilege(oid, current_database(), 'CONNECT') AND NOT pg_has_role(oid, 'USAGE')"
    " AND NOT pg_has_role('pg_signal_backend', 'USAGE') HAVING count(*) > 0";

static bool check_replica_mode(struct pg *source, struct findings *findings, struct error *err)
{
    bool is_replica, is_needed;
    if (!pg_query_bool(source, "SELECT EXISTS (TABLE pg_trigger)", NO_PARAMS, &is_needed, err) ||
        !replica_mode_enter(source, &is_replica, err))
        return false;
    if (is_replica || !is_needed)
        return true;
    char *grant = replica_mode_grant(source, err);
    if (grant == NULL)
        return false;
    error_set(err, ERROR_BLOCKING, "the role %s may not set session_replication_role on the source",
              PQuser(source->conn));
    findings_add_problem(findings, "source", err, grant);
    free(grant);
    return true;
}

static bool check_way_back(struct pg *source, struct pg *target, struct findings *findings, struct error *err)
{
    struct findings found = {0};
    bool ok = check_capture(target, &found, err) && check_replica_mode(source, &found, err);
    for (struct finding *finding = found.items; finding < found.items + found.count; finding++) {
        error_context(&finding->error, FOR_A_WAY_BACK);
        findings_add_warning(findings, finding->side, &finding->error, finding->sql);
    }
    findings_free(&found);
    return ok;
}

void readiness_check(const struct task_config *publication, const struct task_config *subscription,
                     const char *folder, const json_t *unlogged, struct findings *findings)
{
    const struct publication_config *from = &publication->section.publication;
    const struct subscription_config *to = &subscription->section.subscription;
    struct pg_address addresses[] = {fence_address(from), target_address(to)};
    struct contents_request contents = {to, folder, unlogged, &from->exclude_tables,
                                        .deadline_ms = NO_DEADLINE};
    struct error err;
    /* The other checks have said so if either cannot be reached. */
    struct pg *source = pg_open(&addresses[0], PG_SQL, NULL, &err);
    struct pg *target = source != NULL ? pg_open(&addresses[1], PG_SQL, NULL, &err) : NULL;
    if (target != NULL &&
        !(fence_check(source, findings, &err) &&
          inspect_by_query(source, signal_query, NO_PARAMS, findings, &err) &&
          sequences_check_reading(source, findings, &err) && contents_carry(&contents, findings, &err) &&
          full_check_database(to, findings, &err) && check_way_back(source, target, findings, &err)))
        findings_add_problem(findings, "source", &err, NULL);
    pg_close(target);
    pg_close(source);
}
