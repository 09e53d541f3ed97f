#include "publisher/filter/plan.h"

#include "core/base/memory.h"
#include "core/pg/quote.h"
#include "core/pg/sql.h"
#include "publisher/catalog/catalog.h"
#include "publisher/catalog/misspellings.h"
#include "publisher/filter/validate.h"
#include "publisher/history/columns.h"
#include "publisher/history/tables.h"
#include "publisher/rules.h"

#include <stdlib.h>

#define TAG_ROW "runnel_tags"

/* $1 the oid, or else $2 and $3 the name; $4 the generated columns that are sent. It locks no user's table.
 * What a generated column reads hangs on its default from PostgreSQL 15, and before that on the column. */
/* clang-format off */
static const char facts_query[] =
    "SELECT json_build_object('oid', c.oid::int8, 'filenode', c.relfilenode::int8, 'schema', n.nspname,"
    " 'name', c.relname, 'sql_name', format('%I.%I', n.nspname, c.relname), 'role', quote_ident(current_user),"
    " 'is_plain', c.relkind = 'r' AND c.relpersistence = 'p'"
    "   AND NOT EXISTS (SELECT FROM pg_inherits WHERE c.oid IN (inhrelid, inhparent)),"
    " 'may_read', has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')"
    "   AND NOT row_security_active(c.oid),"
    " 'is_full', c.relreplident = 'f', 'names', coalesce(" SQL_COLUMN_NAMES("c.oid") ", '{}'),"
    " 'identity', (SELECT " SQL_INDEX_COLUMNS("i") " FROM pg_index i WHERE i.indrelid = c.oid AND i.indisvalid"
    "   AND i.indimmediate AND CASE c.relreplident WHEN 'i' THEN i.indisreplident WHEN 'd' THEN i.indisprimary END),"
    " 'unique', (SELECT json_agg(" SQL_INDEX_COLUMNS("i") ") FROM pg_index i WHERE i.indrelid = c.oid"
    "   AND i.indisunique AND i.indisvalid AND i.indimmediate AND i.indpred IS NULL AND i.indexprs IS NULL),"
    " 'keys', (WITH RECURSIVE tree(oid) AS (SELECT c.oid UNION"
    "    SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid)"
    "   SELECT json_agg(DISTINCT a.attname) FROM tree JOIN pg_index i ON i.indrelid = tree.oid"
    "   JOIN pg_attribute a ON a.attrelid = tree.oid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])"
    "   WHERE i.indisprimary OR i.indisreplident),"
    " 'columns', (SELECT json_object_agg(a.attname, json_build_object('type', format_type(a.atttypid, a.atttypmod),"
    "   'is_sent', a.attgenerated::text IN ('', $4),"
    "   'collation', CASE WHEN l.collprovider <> 'd' THEN l.oid::int8 END,"
    "   'kind', CASE WHEN y.typtype = 'e' THEN y.oid::text"
    "     WHEN b.typnamespace <> 'pg_catalog'::regnamespace OR NOT l.collisdeterministic THEN NULL"
    "     WHEN b.typname IN ('int2', 'int4', 'int8') THEN 'integer' WHEN b.typname IN ('text', 'varchar') THEN 'text'"
    "     WHEN b.typname IN ('uuid', 'bool', 'bytea', 'inet', 'macaddr', 'macaddr8', 'date', 'timestamp', 'timestamptz')"
    "     THEN b.typname::text END,"
    "   'inputs', CASE WHEN a.attgenerated <> '' THEN (SELECT json_agg(r.attname) FROM pg_depend d"
    "     JOIN pg_attribute r ON r.attrelid = c.oid AND r.attnum = d.refobjsubid"
    "     WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = c.oid"
    "     AND (d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.objsubid = a.attnum"
    "      OR d.classid = 'pg_attrdef'::regclass"
    "       AND d.objid = (SELECT oid FROM pg_attrdef WHERE adrelid = c.oid AND adnum = a.attnum))) END)"
    "   ORDER BY a.attnum)"
    "  FROM pg_attribute a JOIN pg_type y ON y.oid = a.atttypid"
    "  JOIN pg_type b ON b.oid = coalesce(nullif(y.typbasetype, 0), y.oid)"
    "  LEFT JOIN pg_collation l ON l.oid = a.attcollation WHERE a.attrelid = c.oid AND " SQL_IS_COLUMN("a") "))"
    " FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
    " WHERE c.oid = coalesce($1::oid, (SELECT r.oid FROM pg_class r JOIN pg_namespace s ON s.oid = r.relnamespace"
    "  WHERE s.nspname = $2 AND r.relname = $3))";
/* clang-format on */

static bool read_facts(struct pg *pg, struct plan *plan, uint32_t oid, struct error *err)
{
    const char *sent = catalog_sent_generated(pg);
    plan->table = pg_query_json(pg, facts_query, PARAMS(pg_number(oid).text, NULL, NULL, sent), err);
    if (plan->table == NULL || plan->rule.tag_table.count == 0)
        return plan->table != NULL;
    const struct pattern *name = &plan->rule.tag_table.items[0];
    plan->tag_table = pg_query_json(pg, facts_query, PARAMS(NULL, name->schema, name->table, sent), err);
    return plan->tag_table != NULL;
}

static bool bind_filter(struct pg *pg, struct plan *plan, struct error *err)
{
    uint32_t *relations = memory_new(plan->columns.count * sizeof *relations);
    plan->is_tag = memory_new(plan->columns.count * sizeof *plan->is_tag);
    for (size_t i = 0; i < plan->columns.count; i++) {
        plan->is_tag[i] = facts_column(plan->table, plan->columns.items[i]) == NULL;
        relations[i] = (uint32_t)number_field(plan->is_tag[i] ? plan->tag_table : plan->table, "oid");
    }
    plan->predicate = predicate_bind(plan->filter, pg, relations, err);
    free(relations);
    if (plan->predicate == NULL && err->kind == ERROR_BLOCKING && err->hint[0] == '\0')
        error_hint(err, "Correct where in the configuration.");
    return plan->predicate != NULL;
}

static bool parse_filter(struct plan *plan, struct error *err)
{
    plan->filter = filter_parse(plan->rule.where, err);
    if (plan->filter == NULL)
        return false;
    plan->columns = filter_columns(plan->filter);
    for (size_t i = 0; i < plan->columns.count; i++) {
        const char *configured = plan->columns.items[i];
        if (!columns_check_filtered(plan->history, configured, err))
            return false;
        filter_rename_column(plan->filter, i, columns_present_name(plan->history, configured));
    }
    return true;
}

static bool bind_rule(struct pg *pg, const struct publication_config *config, struct plan *plan,
                      struct error *err)
{
    columns_advance(plan->history, &plan->rule, json_object_get(plan->table, "names"));
    if (!columns_check_displaced(plan->history, &plan->rule, err) ||
        (plan->rule.where != NULL && !parse_filter(plan, err)))
        return false;
    const char *schema = text_field(plan->history, "schema");
    const char *name = text_field(plan->history, "name");
    /* What another name excludes need not be there. */
    bool excludes_by_pattern =
        !rules_list_columns_of(config, schema, name) ||
        rules_for(config, schema, name).exclude_columns.count != plan->rule.exclude_columns.count;
    columns_rename_in_rule(plan->history, &plan->rule, &plan->arena);
    struct rule_facts facts = {&plan->rule, excludes_by_pattern, plan->columns, plan->table, plan->tag_table};
    return validate_rule(&facts, err) && (plan->filter == NULL || bind_filter(pg, plan, err));
}

bool plan_bind(struct pg *pg, const struct publication_config *config, uint32_t oid, json_t *history,
               struct plan **plan, struct error *err)
{
    struct plan *made = memory_new(sizeof *made);
    *plan = NULL;
    made->label = member_label(history);
    made->history = json_copy(history);
    made->rule = history_rule(config, history, &made->arena);
    bool ok = read_facts(pg, made, oid, err);
    if (ok && !json_is_null(made->table)) {
        if (bind_rule(pg, config, made, err)) {
            *plan = made;
            return true;
        }
        ok = err->kind == ERROR_BLOCKING && !text_equal(member_label(made->table).text, made->label.text);
        if (err->kind == ERROR_BLOCKING) {
            error_context(err, "cannot publish %s", made->label.text);
            error_table(err, made->label.text);
        }
    }
    plan_free(made);
    return ok;
}

static bool has_rule(const json_t *table)
{
    return text_field(table, "rules")[0] != '\0';
}

bool plan_bind_entry(struct pg *pg, const struct publication_config *config, const json_t *catalog,
                     const json_t *table, struct plan **plan, struct error *err)
{
    *plan = NULL;
    json_t *history = catalog_history_of(catalog, table);
    bool ok =
        !has_rule(table) || plan_bind(pg, config, (uint32_t)number_field(table, "oid"), history, plan, err);
    json_decref(history);
    return ok;
}

void plan_free(struct plan *plan)
{
    if (plan == NULL)
        return;
    predicate_free(plan->predicate);
    filter_free(plan->filter);
    json_decref(plan->tag_table);
    json_decref(plan->table);
    json_decref(plan->history);
    arena_free(&plan->arena);
    free(plan->is_tag);
    free(plan);
}

static const char *render_filter(const struct plan *plan, struct arena *arena)
{
    if (plan->predicate == NULL)
        return "true";
    const char **columns = (const char **)arena_take(arena, plan->columns.count * sizeof *columns);
    for (size_t i = 0; i < plan->columns.count; i++)
        columns[i] = quote_qualified(arena, plan->is_tag[i] ? TAG_ROW : PLAN_ROW, plan->columns.items[i]);
    return arena_format(arena, "(%s)", predicate_render(plan->predicate, columns, arena));
}

const char *plan_condition(const struct plan *plan, struct arena *arena)
{
    const char *condition = render_filter(plan, arena);
    if (plan->tag_table == NULL)
        return condition;
    for (size_t i = 0; i < plan->rule.tag_key.count; i++)
        condition = arena_format(
            arena, "%s = %s AND %s", quote_qualified(arena, TAG_ROW, plan->rule.tag_key.items[i]),
            quote_qualified(arena, PLAN_ROW, plan->rule.primary_tags.items[i]), condition);
    return arena_format(arena, "EXISTS (SELECT FROM ONLY %s " TAG_ROW " WHERE %s)",
                        text_field(plan->tag_table, "sql_name"), condition);
}

json_t *plan_basis(const json_t *catalog, const char *label)
{
    const json_t *tables = json_object_get(catalog, "tables");
    const json_t *table = json_object_get(tables, label);
    json_t *tags = json_object_get(tables, text_field(table, "tag_table"));
    json_t *activity =
        json_object_get(json_object_get(catalog, "activity"), pg_number(number_field(tags, "oid")).text);
    return json_pack("[O? O? O? O? O? O? O?]", json_object_get(table, "oid"),
                     json_object_get(table, "columns"), json_object_get(table, "rules"), tags, activity,
                     json_object_get(catalog, "options"), json_object_get(catalog, "types"));
}

static bool is_outdated(const json_t *catalog, const json_t *known, const char *label)
{
    json_t *before = plan_basis(known, label);
    json_t *now = plan_basis(catalog, label);
    bool differs = !json_equal(before, now);
    json_decref(now);
    json_decref(before);
    return differs;
}

bool plan_any_outdated(json_t *catalog, const json_t *known)
{
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(catalog, "tables"), label, table)
        if (has_rule(table) && is_outdated(catalog, known, label))
            return true;
    return false;
}

/* `found` says of each excluded column whether any table that excludes it has it. */
static void tally_exclusions(const struct plan *plan, json_t *found)
{
    for (size_t i = 0; plan != NULL && i < plan->rule.exclude_columns.count; i++) {
        const char *name = plan->rule.exclude_columns.items[i];
        json_object_set_new(found, name,
                            json_boolean(flag_field(found, name) || facts_column(plan->table, name) != NULL));
    }
}

static void report_idle_exclusions(json_t *found, struct findings *findings)
{
    const char *name;
    json_t *is_found;
    json_object_foreach (found, name, is_found) {
        if (json_is_true(is_found))
            continue;
        struct error err;
        error_set(&err, ERROR_BLOCKING,
                  "exclude_columns names the column \"%s\", which none of its tables has", name);
        error_hint(&err, "If it is misspelt, the column that you mean is published. Correct the name.");
        findings_add_warning(findings, "source", &err, NULL);
    }
}

bool plan_check_all(struct pg *pg, const struct publication_config *config, json_t *catalog,
                    const json_t *known, struct findings *findings, struct error *err)
{
    if (!history_check_all(json_object_get(catalog, "history"), err) || !misspellings_check(catalog, err))
        findings_add_problem(findings, "source", err, NULL);
    bool ok = true;
    json_t *found = json_object();
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(catalog, "tables"), label, table) {
        if (!ok || !has_rule(table) ||
            (json_equal(table, json_object_get(json_object_get(known, "tables"), label)) &&
             !is_outdated(catalog, known, label)))
            continue;
        struct plan *plan;
        if (plan_bind_entry(pg, config, catalog, table, &plan, err)) {
            tally_exclusions(plan, found);
            plan_free(plan);
        } else if (err->kind == ERROR_BLOCKING) {
            findings_add_problem(findings, "source", err, NULL);
        } else {
            ok = false;
        }
    }
    if (ok && known == NULL)
        report_idle_exclusions(found, findings);
    json_decref(found);
    return ok;
}
