#include "subscriber/sinks/postgres/dump/database.h"

/* clang-format off */
/* The type, name, role, statement and undo of each. $1 is the target's database. A source that a person has made
 * read-only, as before a move, must not make the target so. */
static const char entries_query[] =
    "WITH d AS (SELECT oid, datdba, coalesce(datacl, acldefault('d', datdba)) acl FROM pg_database WHERE datname = current_database())"
    " SELECT 'ACCESS', 'owner', rolname::text, format('ALTER DATABASE %s OWNER TO %I;', $1::text, rolname), '', 0"
    "  FROM d JOIN pg_roles r ON r.oid = datdba WHERE NOT rolsuper"
    " UNION ALL SELECT CASE what WHEN 'CONNECT' THEN 'ACCESS' ELSE 'DATABASE' END, format('no %s for PUBLIC', what), '',"
    "  format('REVOKE %s ON DATABASE %s FROM PUBLIC;', what, $1), format('GRANT %s ON DATABASE %s TO PUBLIC;', what, $1), 2"
    "  FROM d, unnest('{CONNECT,TEMPORARY}'::text[]) what WHERE NOT EXISTS (SELECT FROM aclexplode(acl) WHERE grantee = 0 AND privilege_type = what)"
    " UNION ALL SELECT CASE privilege_type WHEN 'CONNECT' THEN 'ACCESS' ELSE 'DATABASE' END, format('%s for %s', privilege_type, who),"
    "  coalesce(rolname, ''), format('GRANT %s ON DATABASE %s TO %s%s;', privilege_type, $1, who, CASE WHEN bool_or(is_grantable) THEN ' WITH GRANT OPTION' END),"
    "  format('REVOKE %s ON DATABASE %s FROM %s CASCADE;', privilege_type, $1, who), 1"
    "  FROM d, aclexplode(acl) LEFT JOIN pg_roles r ON r.oid = grantee, coalesce(quote_ident(rolname), 'PUBLIC') who"
    "  WHERE grantee <> datdba AND rolsuper IS NOT TRUE AND (grantee <> 0 OR privilege_type = 'CREATE') GROUP BY privilege_type, who, rolname"
    " UNION ALL SELECT CASE WHEN name IN " SQL_FENCE_PARAMETERS " THEN 'ACCESS'"
    "   WHEN strpos(name, '.') > 0 OR name IN (SELECT lower(name) FROM pg_settings WHERE context <> 'user') THEN 'TUNING' ELSE 'DATABASE' END,"
    "  concat('setting ', name, ' of ' || quote_ident(rolname)), coalesce(rolname, ''), set, reset, 3"
    "  FROM d JOIN pg_db_role_setting ON setdatabase = d.oid LEFT JOIN pg_roles r ON r.oid = setrole,"
    "  concat('ALTER ', 'ROLE ' || quote_ident(rolname) || ' IN ', 'DATABASE ', $1) start, " SQL_PARAMETERS("setconfig", "start")
    "  WHERE (setrole, name) <> (0, 'default_transaction_read_only') ORDER BY 6, 2";
/* clang-format on */

bool database_add_entries(struct pg *pg, const char *target_name, struct script *script, struct error *err)
{
    PGresult *entries = pg_query(pg, entries_query, PARAMS(target_name), err);
    struct arena *arena = &script->arena;
    for (int row = 0; row < PQntuples(entries); row++)
        script_add(script, (struct dump_entry){.type = arena_string(arena, PQgetvalue(entries, row, 0)),
                                               .schema = "",
                                               .name = arena_string(arena, PQgetvalue(entries, row, 1)),
                                               .owner = arena_string(arena, PQgetvalue(entries, row, 2)),
                                               .subject = "",
                                               .settings = "",
                                               .sql = arena_string(arena, PQgetvalue(entries, row, 3)),
                                               .undo = arena_string(arena, PQgetvalue(entries, row, 4)),
                                               .identity = "",
                                               .is_late = true});
    PQclear(entries);
    return entries != NULL;
}
