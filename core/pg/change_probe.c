#include "core/pg/change_probe.h"

#include "core/base/memory.h"

#include <stdlib.h>

/* age() wraps around after 2^31 transactions. */
#define MAX_BASELINE_AGE 1000000000

/* Unlike to_regclass(), it needs no right on a schema. */
static const char tables_query[] =
    "SELECT format('%I.%I', n.nspname, c.relname), pg_snapshot_xmin(pg_current_snapshot()),"
    " has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'), c.relkind = 'r'"
    " FROM unnest($1::text[]) t JOIN pg_namespace n ON n.nspname = split_part(t, '.', 1)::name"
    " JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = split_part(t, '.', 2)::name";

/* $1 the horizon. A frozen row keeps its xmin, which in time seems to lie in the future. The order of the
 * xmins is that of the scan, and another order can only raise a false alarm. */
#define TABLE_DIGEST                                                                                         \
    "(SELECT count(*) || ':' || md5(coalesce(string_agg(xmin::text, ' ')"                                    \
    " FILTER (WHERE age(xmin) <= (SELECT age($1::xid8::xid)) AND age(xmin) >= 0), '')) FROM ONLY %s)"
#define VIEW_DIGEST "(SELECT md5(coalesce(string_agg(v::text, ' '), '')) FROM %s v)"

/* A table has gone, is locked, or may no longer be read. */
static bool is_inconclusive(const struct error *err)
{
    return error_is_sqlstate(err, "42P01") || error_is_sqlstate(err, "3F000") ||
           error_is_sqlstate(err, "55P03") || error_is_sqlstate(err, "42501");
}

/* Sets `digest` to NULL if there is none to be had. */
static bool read_digest(struct pg *pg, const struct change_probe *probe, char **digest, struct error *err)
{
    PGresult *result = pg_query(pg, probe->query, PARAMS(pg_number(probe->horizon_xid).text), err);
    *digest = NULL;
    if (result == NULL)
        return is_inconclusive(err);
    int64_t age = pg_integer(result, 0, 0) - probe->horizon_xid;
    if (age >= 0 && age < MAX_BASELINE_AGE)
        *digest = memory_string(PQgetvalue(result, 0, 1));
    PQclear(result);
    return true;
}

bool change_probe_start(struct pg *pg, struct change_probe *probe, const char *tables, struct error *err)
{
    change_probe_free(probe);
    PGresult *found = pg_query(pg, tables_query, PARAMS(tables), err);
    if (found == NULL)
        return false;
    struct buffer query = {0};
    bool may_read = PQntuples(found) > 0;
    /* Rights come and go with the role's own attributes, which are in no catalog that it may read. */
    buffer_add_text(&query, "SELECT pg_snapshot_xmax(pg_current_snapshot()),"
                            " (SELECT r::text FROM pg_roles r WHERE rolname = current_user)");
    for (int row = 0; row < PQntuples(found); row++) {
        buffer_format(&query, pg_bool(found, row, 3) ? " || ' ' || " TABLE_DIGEST : " || ' ' || " VIEW_DIGEST,
                      PQgetvalue(found, row, 0));
        probe->horizon_xid = pg_integer(found, row, 1);
        may_read = may_read && pg_bool(found, row, 2);
    }
    probe->query = memory_string(buffer_text(&query));
    buffer_free(&query);
    PQclear(found);
    return !may_read || read_digest(pg, probe, &probe->digest, err);
}

bool change_probe_check(struct pg *pg, const struct change_probe *probe, bool *is_same, struct error *err)
{
    char *digest = NULL;
    bool ok = probe->digest == NULL || read_digest(pg, probe, &digest, err);
    *is_same = digest != NULL && text_equal(digest, probe->digest) && digest[0] != '\0';
    free(digest);
    return ok;
}

void change_probe_free(struct change_probe *probe)
{
    free(probe->query);
    free(probe->digest);
    *probe = (struct change_probe){0};
}
