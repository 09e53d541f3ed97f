/* The database's own owner, grants and settings, which pg_dump prints only for a database of the same name.
 *
 *   DATABASE   what decides results or rights
 *   ACCESS     the same, but a cutover's fence depends on it. So it rests while either side is fenced.
 *   TUNING     a parameter that only a superuser may set, as any of an application's own
 */
#ifndef RUNNEL_DUMP_DATABASE_H
#define RUNNEL_DUMP_DATABASE_H

#include "core/pg/query.h"
#include "core/pg/user_path.h"
#include "subscriber/sinks/postgres/dump/script.h"

#define DATABASE_TYPES "DATABASE,ACCESS,TUNING"
#define SQL_FENCE_PARAMETERS                                                                                 \
    "('default_transaction_read_only', 'role', 'row_security', 'client_min_messages')"
#define DATABASE_OWNER_KEY "ACCESS owner"

/* Adds them as entries whose statements are for the target's database, given as SQL. An entry's `owner` is
 * the role that it needs, if any. */
MUST_USE bool database_add_entries(struct pg *pg, const char *target_name, struct script *script,
                                   struct error *err);

/* clang-format off */
/* For the FROM clause: the parameters `p` in the array `config` that may be carried over, each with its `name`, and
 * the statements that `set` and `reset` it, which start with `alter`. A list in one literal would be taken for a
 * single name. A library or a tablespace that is missing would shut everybody out. */
#define SQL_PARAMETERS(config, alter) \
    "LATERAL (SELECT name, CASE name WHEN 'search_path' THEN format('SELECT pg_catalog.set_config(''search_path'', %L, true);" \
    "  %s SET search_path FROM CURRENT; " SET_OWN_PATH ";', value, " alter ")" \
    "  ELSE format('%s SET %I = %L;', " alter ", name, value) END set, format('%s RESET %I;', " alter ", name) reset" \
    " FROM unnest(" config ") c, lower(split_part(c, '=', 1)) name, substr(c, strpos(c, '=') + 1) value" \
    " WHERE name !~ '_preload_libraries$|_tablespaces?$|^session_replication_role$') p"
/* clang-format on */

#endif
