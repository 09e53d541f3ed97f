#include "core/pg/inspect.h"

bool inspect_by_query(struct pg *pg, const char *sql, struct params params, struct findings *findings,
                      struct error *err)
{
    PGresult *result = pg_query(pg, sql, params, err);
    if (result == NULL)
        return false;
    for (int row = 0; row < PQntuples(result); row++) {
        struct error found;
        error_set(&found, ERROR_BLOCKING, "%s", PQgetvalue(result, row, 1));
        error_hint(&found, "%s", PQgetvalue(result, row, 2));
        (pg_bool(result, row, 0) ? findings_add_problem : findings_add_warning)(
            findings, pg->address.side, &found,
            PQgetisnull(result, row, 3) ? NULL : PQgetvalue(result, row, 3));
    }
    PQclear(result);
    return true;
}

void inspect_hint_own_role(const struct pg *pg, const char *sql, struct error *err)
{
    error_hint(
        err,
        "If only Runnel logs in as %s, run on the %s: %s That lifts row-level security for every session of "
        "the role, so otherwise give Runnel a role of its own first.",
        PQuser(pg->conn), pg->address.side, sql);
}
