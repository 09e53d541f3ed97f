/* Whether a table, or an origin's share of it, is this subscription's to write. */
#include "subscriber/sinks/postgres/create.h"
#include "subscriber/sinks/postgres/fit.h"

/* An owner would delete the other's rows at its next reconcile. One that goes by another origin column, or by
 * none, would take them for its own in every update. */
static const char rival_query[] =
    "SELECT subscription, origin_column, origin_column = $4 FROM runnel.tables"
    " WHERE written_into = $1 AND split_part(subscription, '#', 1) <> $2 AND NOT is_gone"
    " AND (origin_column <> $4 OR origin = $5 AND (is_owned OR $3::bool)) LIMIT 1";

static void object(const struct fit *fit, const char *label, struct error *problem)
{
    error_table(problem, label);
    findings_add_problem(fit->findings, "target", problem, NULL);
}

static void describe_rival(const struct subscription_config *config, const char *into, const PGresult *rival,
                           struct error *problem)
{
    const char *name = PQgetvalue(rival, 0, 0);
    const char *column = PQgetvalue(rival, 0, 1);
    if (pg_bool(rival, 0, 2)) {
        error_set(problem, ERROR_BLOCKING, "%s belongs to the subscription %s on the target", into, name);
        if (config->origin_column != NULL)
            error_detail(problem, "Both write the rows of the origin %s.", config->origin);
        error_hint(problem,
                   "Drop that subscription, or run both with \"own: false\" if both are to write the table.");
        return;
    }
    if (column[0] == '\0')
        error_set(problem, ERROR_BLOCKING, "%s is written as a whole by the subscription %s on the target",
                  into, name);
    else
        error_set(problem, ERROR_BLOCKING,
                  "%s is shared by the origin column %s with the subscription %s on the target", into, column,
                  name);
    error_hint(problem,
               "Give both the same \"origin_column\", or give one a table of its own under \"into\".");
}

bool fit_owner(const struct fit *fit, const struct table_definition *source, struct error *err)
{
    const struct subscription_config *config = fit->state->config;
    struct placement placement = target_state_placement(fit->state, source);
    struct label into = name_label(placement.schema, placement.name);
    bool has_schema = fit->state->exists;
    if (target_state_table(fit->state, source->label) != NULL)
        return true;
    if (!has_schema && !target_state_find_schema(fit->target->pg, &has_schema, err))
        return false;
    if (!has_schema)
        return true;
    PGresult *rival = pg_query(fit->target->pg, rival_query,
                               PARAMS(into.text, config->name, config->own != OWN_NEVER ? "t" : "f",
                                      policy_origin_column(config), policy_origin(config)),
                               err);
    if (rival == NULL)
        return false;
    if (PQntuples(rival) > 0) {
        struct error problem;
        describe_rival(config, into.text, rival, &problem);
        object(fit, source->label, &problem);
    }
    PQclear(rival);
    return true;
}

static const char blind_query[] =
    "SELECT true FROM pg_attribute a LEFT JOIN pg_collation c ON c.oid = a.attcollation"
    " WHERE a.attrelid = $1::oid AND a.attname = $2 AND (NOT c.collisdeterministic OR $3 ~ '(^|[.])citext$')";

/* A type that snapshots or respells names could make two origins one. */
static bool takes_name(struct pg *pg, const struct share *share, bool *answer, struct error *err)
{
    struct arena arena = {0};
    bool is_nested = PQtransactionStatus(pg->conn) != PQTRANS_IDLE;
    const char *type = create_spell_type(pg, &share->column->declared, &arena, err);
    bool ok = type != NULL && (!is_nested || pg_exec(pg, err, "SAVEPOINT origin"));
    *answer = false;
    ok = ok && (pg_query_bool(pg, arena_format(&arena, "SELECT $1::text::%s::text = $1", type),
                              PARAMS(share->origin), answer, err) ||
                err->kind == ERROR_BLOCKING);
    arena_free(&arena);
    return ok && (!is_nested || pg_exec(pg, err, "ROLLBACK TO origin; RELEASE origin"));
}

bool fit_share(const struct fit *fit, const struct target_table *table, struct error *err)
{
    const struct share *share = &table->share;
    bool fits = true;
    bool is_blind = false;
    share_inspect(table, fit->findings);
    if (share->column != NULL &&
        !(takes_name(fit->target->pg, share, &fits, err) &&
          pg_query_bool(fit->target->pg, blind_query,
                        PARAMS(pg_number(table->oid).text, share->column->name, share->column->loose_type),
                        &is_blind, err)))
        return false;
    struct error problem;
    if (is_blind) {
        error_set(&problem, ERROR_BLOCKING, "the origin column %s of %s takes different names for equal",
                  share->column->quoted, table->label);
        error_hint(&problem, "Make it text with a deterministic collation on the target.");
        object(fit, table->source_label, &problem);
    }
    if (!fits) {
        error_set(&problem, ERROR_BLOCKING, "the origin column %s of %s cannot hold the name %s as it is",
                  share->column->quoted, table->label, share->origin);
        error_hint(&problem, "Alter the column or its type on the target so that it takes the name.");
        object(fit, table->source_label, &problem);
    }
    return true;
}
