#include "subscriber/sinks/postgres/inquiry.h"

#include "core/base/text.h"
#include "core/pg/lsn.h"
#include "core/pg/sql.h"
#include "subscriber/sinks/postgres/target_state.h"

/* clang-format off */
static const char tables_query[] =
    "WITH own AS (SELECT name, schema_name, table_name,"
    "   CASE WHEN $2::bool THEN 'runnel.skipped'::regclass ELSE to_regclass(written_into) END relation,"
    "   CASE WHEN $2::bool THEN format('table_name = %L AND split_part(subscription, ''#'', 1) = ANY (%L)', name, array_agg(subscription))"
    "    WHEN origin_column <> '' THEN format('%I = ANY (%L)', origin_column, array_agg(origin)) ELSE 'true' END share"
    "  FROM runnel.tables WHERE $1 IN (subscription, split_part(subscription, '/', 1)) AND ($2::bool OR NOT is_gone)"
    "  GROUP BY name, schema_name, table_name, written_into, origin_column)"
    " SELECT coalesce(json_agg(json_build_object('label', name, 'schema', schema_name, 'name', table_name,"
    "  'rows', format('%s WHERE %s', relation, share), 'columns', (SELECT json_object_agg(a.attname, a.atttypid::int8 ORDER BY a.attnum)"
    "   FROM pg_attribute a WHERE a.attrelid = relation AND " SQL_IS_COLUMN("a") ")) ORDER BY name), '[]')"
    " FROM own WHERE relation IS NOT NULL";
/* clang-format on */

json_t *target_list_rows(struct pg *pg, const char *subscription, const struct patterns *wanted,
                         bool of_skipped, struct error *err)
{
    bool exists;
    if (!target_state_find_schema(pg, &exists, err))
        return NULL;
    json_t *list = exists ? pg_query_json(pg, tables_query, PARAMS(subscription, of_skipped ? "t" : "f"), err)
                          : json_array();
    for (size_t i = json_array_size(list); i-- > 0;)
        if (!patterns_match(wanted, text_field(json_array_get(list, i), "schema"),
                            text_field(json_array_get(list, i), "name")))
            json_array_remove(list, i);
    return list;
}

bool target_find_end(struct pg *pg, const char *subscription, uint64_t *lsn, struct error *err)
{
    bool exists = false;
    if (!target_state_find_schema(pg, &exists, err))
        return false;
    PGresult *result = exists ? pg_query(pg, "SELECT end_lsn FROM runnel.subscriptions WHERE name = $1",
                                         PARAMS(subscription), err)
                              : NULL;
    *lsn = PQntuples(result) > 0 ? lsn_parse(PQgetvalue(result, 0, 0)) : 0;
    PQclear(result);
    return !exists || result != NULL;
}
