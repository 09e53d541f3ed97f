#include "core/pg/user_path.h"

#include "core/pg/quote.h"

#include <stdlib.h>

/* clang-format off */
/* The database's path, and the schemas that the statements $1 name. */
static const char path_query[] =
    "SELECT concat_ws(', ', 'pg_catalog', " SQL_DEFAULT_PATH ", (SELECT string_agg(quote_ident(nspname), ', ') FROM pg_namespace"
    " WHERE strpos($1, quote_ident(nspname) || '.') > 0 OR strpos($1, '\"' || nspname || '\".') > 0), 'pg_temp')";

/* Apart, because it is far quicker to plan than the next. */
static const char expressions_query[] =
    "SELECT true FROM pg_index WHERE indrelid = $1::regclass AND (indexprs IS NOT NULL OR indpred IS NOT NULL) LIMIT 1";
static const char leaf_path_query[] =
    "SELECT " SQL_USER_PATH("c", "ARRAY[c.oid]") " FROM pg_class c WHERE oid = $1::regclass";

/* Under the path $2, a function or an operator that could be taken for a built-in one in the statements $1. */
static const char rival_query[] =
    "SELECT min(identity) FROM (SELECT tableoid, oid, proname || '(', pronamespace, proowner FROM pg_proc"
    "  WHERE proname IN (SELECT proname FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace)"
    " UNION ALL SELECT tableoid, oid, CASE WHEN $1 ~ ' (IN|BETWEEN|LIKE|WHEN|DISTINCT|USING) |NULLIF' THEN '' ELSE oprname END,"
    "  oprnamespace, oprowner FROM pg_operator WHERE oprname IN (SELECT oprname FROM pg_operator WHERE oprnamespace = 'pg_catalog'::regnamespace)"
    " ) o(classid, oid, word, namespace, owner) JOIN pg_roles r ON r.oid = owner, pg_identify_object(classid, o.oid, 0)"
    " WHERE NOT r.rolsuper AND NOT pg_has_role(r.oid, current_user, 'MEMBER') AND strpos(lower($1), word) > 0"
    " AND (strpos($2, namespace::regnamespace::text) > 0 OR schema = current_user)";
/* clang-format on */

const char *user_path_enter(struct arena *arena, const char *path)
{
    return path[0] == '\0' ? ""
                           : arena_format(arena, "SELECT pg_catalog.set_config('search_path', %s, true); ",
                                          quote_literal(arena, path));
}

bool user_path_leave(struct pg *pg, const char *path, struct error *err)
{
    return path[0] == '\0' || pg_exec(pg, err, SET_OWN_PATH);
}

bool user_path_prime(struct pg *pg, const char *table, const char *path, struct error *err)
{
    struct arena arena = {0};
    bool ok = path[0] == '\0' || pg_exec(pg, err, "%sEXPLAIN SELECT FROM %s; " SET_OWN_PATH,
                                         user_path_enter(&arena, path), table);
    arena_free(&arena);
    return ok;
}

bool user_path_prime_leaf(struct pg *pg, const char *table, struct error *err)
{
    bool has_expressions;
    if (!pg_query_bool(pg, expressions_query, PARAMS(table), &has_expressions, err))
        return false;
    if (!has_expressions)
        return true;
    struct arena arena = {0};
    char *path = pg_query_text(pg, leaf_path_query, PARAMS(table), err);
    bool ok = path != NULL && user_path_prime(pg, arena_format(&arena, "ONLY %s", table), path, err);
    free(path);
    arena_free(&arena);
    return ok;
}

static const char *find_path(struct pg *pg, const char *sql, bool has_calls, struct arena *arena,
                             struct error *err)
{
    struct error cause = *err;
    if (!cause.is_of_lookup)
        return NULL;
    char *path = pg_query_text(pg, path_query, PARAMS(has_calls ? sql : ""), err);
    char *rival =
        path != NULL ? pg_query_text(pg, rival_query, PARAMS(has_calls ? sql : NULL, path), err) : NULL;
    const char *enter = rival != NULL && rival[0] == '\0' ? user_path_enter(arena, path) : NULL;
    if (rival != NULL && rival[0] != '\0') {
        *err = cause;
        error_detail(
            err,
            "A function needs the application's search_path, where %s could take the place of a "
            "built-in one. Drop that, or give the function its own: ALTER FUNCTION ... SET search_path.",
            rival);
    }
    free(rival);
    free(path);
    return enter;
}

/* TimescaleDB passes DDL on to a hypertable's chunks by event triggers, which replica mode would silence. */
#define SET_ROLE_FOR_TIMESCALE(role)                                                                         \
    "SELECT pg_catalog.set_config('session_replication_role', '" role                                        \
    "', true) FROM pg_catalog.pg_extension WHERE extname = 'timescaledb';"

static bool attempt(struct pg *pg, const char *enter, const char *sql, struct error *err)
{
    struct error later;
    const char *leave = enter[0] != '\0' ? "; " SET_OWN_PATH : "";
    bool wakes = pg->silences_timescale && strstr(sql, " TABLE runnel.") == NULL &&
                 strstr(sql, " EXISTS runnel.") == NULL;
    const char *before = wakes ? SET_ROLE_FOR_TIMESCALE("origin") : "";
    if (PQtransactionStatus(pg->conn) == PQTRANS_IDLE)
        return pg_exec(pg, err, "%s%s%s", before, enter, sql);
    if (pg_exec(pg, err, "SAVEPOINT define; %s%s%s%s; %s RELEASE define", before, enter, sql, leave,
                wakes ? SET_ROLE_FOR_TIMESCALE("replica") : ""))
        return true;
    /* After an error of syntax, not even the savepoint was made. */
    if (err->kind == ERROR_BLOCKING && !error_is_sqlstate(err, "42601") &&
        !pg_exec(pg, &later, "ROLLBACK TO define; RELEASE define"))
        *err = later;
    return false;
}

static PRINTF_LIKE(4, 0) bool define(struct pg *pg, bool has_calls, struct error *err, const char *format,
                                     va_list values)
{
    struct buffer text = {0};
    struct arena arena = {0};
    buffer_vformat(&text, format, values);
    const char *sql = buffer_text(&text);
    const char *enter;
    bool ok = attempt(pg, "", sql, err) ||
              ((enter = find_path(pg, sql, has_calls, &arena, err)) != NULL && attempt(pg, enter, sql, err));
    pg->definitions += ok;
    arena_free(&arena);
    buffer_free(&text);
    return ok;
}

bool pg_define(struct pg *pg, struct error *err, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    bool ok = define(pg, true, err, format, values);
    va_end(values);
    return ok;
}

bool pg_define_plainly(struct pg *pg, struct error *err, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    bool ok = define(pg, false, err, format, values);
    va_end(values);
    return ok;
}
