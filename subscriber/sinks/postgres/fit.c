#include "subscriber/sinks/postgres/fit.h"

#include "core/change/name.h"
#include "core/pg/inspect.h"
#include "core/pg/quote.h"
#include "core/pg/replica_mode.h"
#include "subscriber/sinks/postgres/create.h"
#include "subscriber/sinks/postgres/partition_states.h"

#include <stdlib.h>

#define SIDE "target"

struct inspection {
    const struct fit *fit;
    const struct table_definition *source; /* NULL for the database as a whole */
    struct placement placement;
    struct label into;
    struct pg *pg;
    struct arena arena;
    const char *role;
};

/* Unless the same fix is listed already. */
static void report(struct inspection *inspection, struct error *problem, const char *sql)
{
    struct findings *findings = inspection->fit->findings;
    for (size_t i = 0; sql != NULL && i < findings->count; i++)
        if (findings->items[i].sql != NULL && text_equal(findings->items[i].sql, sql) &&
            text_equal(findings->items[i].side, SIDE))
            return;
    if (inspection->source != NULL)
        error_table(problem, inspection->source->label);
    findings_add_problem(findings, SIDE, problem, sql);
}

/* `sql` may be NULL if `hint` is not. */
static PRINTF_LIKE(4, 5) void complain(struct inspection *inspection, const char *sql, const char *hint,
                                       const char *format, ...)
{
    struct buffer message = {0};
    struct error problem;
    va_list values;
    va_start(values, format);
    buffer_vformat(&message, format, values);
    va_end(values);
    error_set(&problem, ERROR_BLOCKING, "%s", buffer_text(&message));
    if (hint != NULL)
        error_hint(&problem, "%s", hint);
    report(inspection, &problem, sql);
    buffer_free(&message);
}

static const char *ask(struct inspection *inspection, const char *sql, struct params params,
                       struct error *err)
{
    char *answer = pg_query_text(inspection->pg, sql, params, err);
    const char *copy = answer != NULL ? arena_string(&inspection->arena, answer) : NULL;
    free(answer);
    return copy;
}

static bool begin(struct inspection *inspection, const struct fit *fit, const struct table_definition *source,
                  struct error *err)
{
    *inspection = (struct inspection){.fit = fit, .source = source, .pg = fit->target->pg};
    if (source != NULL) {
        inspection->placement = target_state_placement(fit->state, source);
        inspection->into = name_label(inspection->placement.schema, inspection->placement.name);
    }
    inspection->role = ask(inspection, "SELECT quote_ident(current_user)", NO_PARAMS, err);
    return inspection->role != NULL;
}

static bool check_may_create(struct inspection *inspection, const char *schema, const char *what,
                             struct error *err)
{
    const char *grant =
        ask(inspection,
            "SELECT CASE WHEN n.oid IS NULL AND NOT has_database_privilege(current_database(), 'CREATE')"
            " THEN format('GRANT CREATE ON DATABASE %I TO %I;', current_database(), current_user)"
            " WHEN NOT (has_schema_privilege(n.oid, 'CREATE') AND has_schema_privilege(n.oid, 'USAGE'))"
            " THEN format('GRANT USAGE, CREATE ON SCHEMA %I TO %I;', n.nspname, current_user) END"
            " FROM (SELECT) one LEFT JOIN pg_namespace n ON n.nspname = $1",
            PARAMS(schema), err);
    if (grant != NULL && grant[0] != '\0')
        complain(inspection, grant, NULL, "the role %s may not create %s on the target", inspection->role,
                 what);
    return grant != NULL;
}

static bool check_not_source(struct inspection *inspection, struct error *err)
{
    const struct schema *schema = inspection->fit->schema;
    struct pg_identity target;
    if (!pg_identify(inspection->pg, &target, err))
        return false;
    if (schema != NULL && target_is_source(&target, &schema->source))
        complain(inspection, NULL, "Correct one of the two URLs.", "source and target are the same database");
    return true;
}

bool fit_database(const struct fit *fit, struct error *err)
{
    struct inspection inspection;
    bool has_schema;
    bool ok = begin(&inspection, fit, NULL, err) && check_not_source(&inspection, err) &&
              target_state_find_schema(inspection.pg, &has_schema, err) &&
              check_may_create(&inspection, "runnel", "its records, in the schema runnel,", err) &&
              (!fit->is_before_listing || replica_mode_check_default(inspection.pg, fit->findings, err));
    arena_free(&inspection.arena);
    return ok;
}

static bool check_collation(struct inspection *inspection, const struct column_definition *column,
                            struct error *err)
{
    const char *name = quote_qualified(&inspection->arena, column->collation_schema, column->collation);
    const char *found = column->collation[0] != '\0'
                            ? ask(inspection, "SELECT to_regcollation($1)", PARAMS(name), err)
                            : "any";
    if (found != NULL && found[0] == '\0' && column->locale[0] == '\0')
        complain(inspection, NULL, "Run CREATE COLLATION on the target, or create the table there yourself.",
                 "the target lacks the collation %s, which %s needs", name, inspection->source->label);
    return found != NULL;
}

static const char may_install_query[] =
    "SELECT current_setting('is_superuser')::bool OR trusted AND has_database_privilege(current_database(), 'CREATE')"
    " FROM pg_available_extensions e JOIN pg_available_extension_versions v USING (name)"
    " WHERE name = $1 AND version = default_version AND installed_version IS NULL";

static bool check_type(struct inspection *inspection, const struct column_definition *column, int depth,
                       struct error *err)
{
    const char *found = create_spell_type(inspection->pg, &column->type, &inspection->arena, err);
    if (found == NULL || !check_collation(inspection, column, err))
        return false;
    if (found[0] != '\0')
        return true;
    const struct type_definition *type = schema_type(inspection->fit->schema, &column->type);
    struct label label = name_label(column->type.schema, column->type.name);
    /* The origin column would become a field of the table's row type. */
    bool is_shared_table = inspection->fit->state->config->origin_column != NULL &&
                           schema_table(inspection->fit->schema, label.text) != NULL;
    const char *sql = NULL;
    if (type != NULL && type->extension[0] != '\0') {
        bool is_elsewhere, may_install;
        char *statements = create_installation(inspection->pg, type, &is_elsewhere, err);
        sql = statements != NULL ? arena_string(&inspection->arena, statements) : NULL;
        free(statements);
        if (sql == NULL ||
            !pg_query_bool(inspection->pg, may_install_query, PARAMS(type->extension), &may_install, err))
            return false;
        if (may_install && !is_elsewhere && !inspection->fit->state->config->is_remote)
            return true;
    }
    if (type == NULL || !create_can_make_type(type, depth) || is_shared_table) {
        complain(inspection, sql,
                 sql == NULL ? "Create the type, or the table, on the target yourself." : NULL,
                 "the target lacks the type %s, which %s needs", label.text, inspection->source->label);
        return true;
    }
    for (size_t i = 0; i < type->member_count; i++)
        if (!check_type(inspection, &type->members[i], depth + 1, err))
            return false;
    return check_may_create(inspection, type->schema, label.text, err);
}

static void check_left_out(struct inspection *inspection, const struct column_definition *column)
{
    const struct table_definition *source = inspection->source;
    const char *name = column->name;
    if (create_leaves_out(inspection->fit->state->config, column) &&
        (names_contain(&source->primary_key, name) || names_contain(&source->identity, name) ||
         names_contain(&source->primary_tags, name) || text_equal(source->time, name)))
        complain(inspection, NULL, "Create the table on the target yourself, with that column's expression.",
                 "%s goes by the generated column %s, and a peer's expression is never run", source->label,
                 quote_name(&inspection->arena, name));
}

static bool check_missing_table(struct inspection *inspection, struct error *err)
{
    const struct table_definition *source = inspection->source;
    if (inspection->fit->state->config->schema == SCHEMA_NONE) {
        complain(inspection, NULL, "Create it there, or let Runnel do so with \"schema: tables\".",
                 "the target has no table %s", inspection->into.text);
        return true;
    }
    for (size_t i = 0; inspection->fit->state->config->schema != SCHEMA_FULL && i < source->column_count;
         i++) {
        check_left_out(inspection, &source->columns[i]);
        if (!check_type(inspection, &source->columns[i], 0, err))
            return false;
    }
    return check_may_create(inspection, inspection->placement.schema, inspection->into.text, err);
}

static bool has_old_expression(const struct inspection *inspection, const struct column_definition *column,
                               const struct target_column *there)
{
    const struct table_record *record = target_state_table(inspection->fit->state, inspection->source->label);
    const json_t *before = record != NULL ? json_object_get(record->source, "generated") : NULL;
    return !text_equal(there->expression, column->expression) &&
           text_equal(there->expression, text_field(before, column->name));
}

/* A peer's expression is never run. */
static const char *new_expression_statement(struct inspection *inspection,
                                            const struct column_definition *column,
                                            const struct target_column *there)
{
    struct arena *arena = &inspection->arena;
    const char *table = inspection->into.text;
    if (inspection->fit->state->config->is_remote)
        return arena_format(arena, "ALTER TABLE %s DROP %s;", table, there->quoted);
    if (inspection->pg->version >= FIRST_WITH_SET_EXPRESSION)
        return arena_format(arena, "ALTER TABLE %s ALTER %s SET EXPRESSION AS (%s);", table, there->quoted,
                            column->expression);
    struct error ignored;
    const char *type = create_spell_type(inspection->pg, &there->declared, arena, &ignored);
    return arena_format(arena, "ALTER TABLE %s DROP %s, ADD %s %s GENERATED ALWAYS AS (%s) STORED;", table,
                        there->quoted, there->quoted, type != NULL ? type : there->exact_type,
                        column->expression);
}

/* Whether a listing would alter the table. */
static bool will_follow(const struct inspection *inspection)
{
    const struct target_state *state = inspection->fit->state;
    return inspection->fit->is_before_listing && state->config->schema != SCHEMA_NONE &&
           (state->config->origin_column != NULL ||
            target_state_table(state, inspection->source->label) != NULL);
}

static bool check_column(struct inspection *inspection, const struct column_definition *column,
                         const struct target_column *there, struct error *err)
{
    struct arena *arena = &inspection->arena;
    const char *table = inspection->into.text;
    const char *name = quote_name(arena, column->name);
    if (there == NULL && will_follow(inspection))
        return true;
    if (there == NULL && column->generated == 0) {
        const char *type = create_spell_type(inspection->pg, &column->type, arena, err);
        if (type == NULL)
            return false;
        type = type[0] != '\0' ? type : quote_qualified(arena, column->type.schema, column->type.name);
        complain(inspection, arena_format(arena, "ALTER TABLE %s ADD COLUMN %s %s;", table, name, type), NULL,
                 "%s has the column %s on the source, but not on the target", table, name);
    } else if (there != NULL && there->is_generated && column->generated == 0) {
        complain(inspection, arena_format(arena, "ALTER TABLE %s ALTER %s DROP EXPRESSION;", table, name),
                 NULL,
                 "the column %s of %s is generated on the target, so it cannot take the source's values",
                 name, table);
    } else if (there != NULL && there->is_generated && has_old_expression(inspection, column, there)) {
        complain(inspection, new_expression_statement(inspection, column, there), NULL,
                 "the column %s of %s is generated as %s on the source now, but still as %s on the target",
                 name, table, column->expression, there->expression);
    } else if (there != NULL && !there->is_generated && !column->is_sent) {
        complain(
            inspection, NULL,
            inspection->fit->state->config->origin_column != NULL
                ? "Other origins may fill it, so leave it out of this source's publication with \"exclude_columns\"."
                : "Make it a generated column on the target too, or drop it there.",
            "the column %s of %s is generated on the source, which does not send its values", name, table);
    }
    return true;
}

static bool check_columns(struct inspection *inspection, const struct target_table *table, struct error *err)
{
    const struct table_definition *source = inspection->source;
    for (size_t i = 0; i < source->column_count; i++)
        if (!check_column(inspection, &source->columns[i], tables_column(table, source->columns[i].name),
                          err))
            return false;
    for (const struct target_column *column = table->columns; column < table->columns + table->column_count;
         column++)
        if (column->is_required && column != table->share.column &&
            table_column(source, column->name) == NULL &&
            !(inspection->placement.policy.write == WRITE_HISTORY && text_equal(column->name, VALID_FROM)))
            complain(inspection,
                     arena_format(&inspection->arena, "ALTER TABLE %s ALTER %s DROP NOT NULL;", table->label,
                                  column->quoted),
                     NULL, "the column %s of %s needs a value on the target, and the source has none",
                     column->quoted, source->label);
    return true;
}

static void check_rights(struct inspection *inspection, const struct target_table *table)
{
    struct arena *arena = &inspection->arena;
    const char *role = inspection->role;
    if (!table->may_use_schema)
        complain(inspection,
                 arena_format(arena, "GRANT USAGE ON SCHEMA %s TO %s;",
                              quote_name(arena, inspection->placement.schema), role),
                 NULL, "the role %s may not use the schema of %s on the target", role, table->label);
    if (table->lacking_privileges[0] != '\0')
        complain(inspection,
                 arena_format(arena, "GRANT %s ON %s TO %s;", table->lacking_privileges, table->label, role),
                 NULL, "the role %s may not write %s on the target", role, table->label);
    if (table->unlogged[0] != '\0')
        complain(inspection, arena_format(arena, "ALTER TABLE %s SET LOGGED;", table->unlogged), NULL,
                 "%s is unlogged on the target, so a crash would empty it", table->unlogged);
    if (!table->has_row_security)
        return;
    struct error problem;
    error_set(&problem, ERROR_BLOCKING,
              "the role %s is subject to the row-level security of %s on the target", role, table->label);
    inspect_hint_own_role(inspection->pg, arena_format(arena, "ALTER ROLE %s BYPASSRLS;", role), &problem);
    report(inspection, &problem, NULL);
}

static bool check_replica_mode(struct inspection *inspection, const struct target_table *table,
                               struct error *err)
{
    if (inspection->fit->target->is_replica ||
        (!table->has_triggers && tables_depth(inspection->fit->tables, table) >= 0))
        return true;
    char *grant = replica_mode_grant(inspection->pg, err);
    if (grant == NULL)
        return false;
    complain(inspection, grant, NULL,
             "%s has %s on the target, and the role %s may not set session_replication_role", table->label,
             table->has_triggers ? "triggers that would fire again" : "foreign keys that run in a circle",
             inspection->role);
    free(grant);
    return true;
}

static void check_partitions(struct inspection *inspection, const struct target_table *table)
{
    const struct subscription_config *config = inspection->fit->state->config;
    struct error problem;
    if (!partition_states_check_table(inspection->fit->target, config, table, &problem))
        report(inspection, &problem, NULL);
    if (config->partitions <= 1 || table->index_count <= 1 || inspection->source->has_several_keys)
        return;
    error_set(&problem, ERROR_BLOCKING, "%s has a unique index on the target that it lacks on the source",
              table->label);
    error_hint(&problem,
               "Drop it. Rows that trade its values in different partitions would block each other.");
    findings_add_warning(inspection->fit->findings, SIDE, &problem, NULL);
}

static bool check_table(struct inspection *inspection, struct error *err)
{
    const struct target_table *table = tables_find(inspection->fit->tables, inspection->source->label);
    fit_policy(inspection->fit, inspection->source, table);
    if (table == NULL)
        return check_missing_table(inspection, err);
    if (!table->is_table) {
        complain(inspection, NULL, "Rename or drop it there, or leave the table out of the publication.",
                 "%s exists on the target, but is not a table", table->label);
        return true;
    }
    check_rights(inspection, table);
    check_partitions(inspection, table);
    const struct table_record *record = target_state_table(inspection->fit->state, inspection->source->label);
    bool will_be_altered = record != NULL && (table_record_awaits_rebuild(record) || will_follow(inspection));
    return check_replica_mode(inspection, table, err) &&
           fit_owner(inspection->fit, inspection->source, err) && fit_share(inspection->fit, table, err) &&
           ((will_be_altered && table_record_may_rebuild(inspection->fit->state, record)) ||
            (check_columns(inspection, table, err) &&
             fit_types(inspection->fit, inspection->source, table, err)));
}

bool fit_table(const struct fit *fit, const struct table_definition *source, struct error *err)
{
    struct inspection inspection;
    bool ok = begin(&inspection, fit, source, err) && check_table(&inspection, err);
    arena_free(&inspection.arena);
    return ok;
}
