/* Whether the target's columns keep the source's values whole. Most types refuse what they cannot hold. These
 * round or cut it without a word, and a verify, which compares what the target would store, sees nothing. */
#include "core/pg/quote.h"
#include "subscriber/sinks/postgres/common_type.h"
#include "subscriber/sinks/postgres/create.h"
#include "subscriber/sinks/postgres/fit.h"

#define MAX_DOMAIN_DEPTH 64
#define MOST_FRACTION_DIGITS 6
#define TEXTS " text varchar bpchar "

/* A built-in type, or the element of an array of one. Any other has the name "". */
struct plain_type {
    const char *name;
    int32_t modifier;
};

static const struct {
    const char *name;
    const char *holds; /* other types, each between spaces */
} rounding_types[] = {
    {"float4", " int2 "},
    {"float8", " int2 int4 float4 "},
    {"numeric", " int2 int4 int8 "},
    {"timestamptz", " date timestamp "},
    {"timestamp", " date "},
    {"timetz", " time "},
    {"time", ""},
    {"date", ""},
    {"interval", ""},
    {"money", ""},
    {"bool", ""},
    {"name", ""},
    {"char", ""},
    {"tsrange", " daterange "},
    {"daterange", ""},
    {"jsonb", ""},
};

static struct plain_type of_source(const struct schema *schema, struct type_name type)
{
    for (int depth = 0; depth < MAX_DOMAIN_DEPTH; depth++) {
        if (text_equal(type.schema, "pg_catalog"))
            return (struct plain_type){type.name, type.modifier};
        const struct type_definition *domain = schema_type(schema, &type);
        if (domain == NULL || domain->kind != TYPE_DOMAIN || domain->member_count != 1)
            break;
        type = domain->members[0].type;
    }
    return (struct plain_type){"", -1};
}

/* How many digits it keeps after the point. A numeric's scale has eleven bits and a sign. */
static int32_t fraction_digits(struct plain_type type)
{
    if (text_equal(type.name, "numeric"))
        return type.modifier < 0 ? INT32_MAX : (((type.modifier - 4) & 0x7ff) ^ 0x400) - 0x400;
    if (strncmp(type.name, "time", strlen("time")) == 0)
        return type.modifier < 0 ? MOST_FRACTION_DIGITS : type.modifier;
    return 0;
}

static bool is_among(const char *name, const char *list)
{
    const char *at = name[0] != '\0' ? strstr(list, name) : NULL;
    while (at != NULL && (at[-1] != ' ' || at[strlen(name)] != ' '))
        at = strstr(at + 1, name);
    return at != NULL;
}

static bool may_round(struct plain_type from, struct plain_type to)
{
    if (is_among(from.name, TEXTS) && to.name[0] != '\0' && !is_among(to.name, TEXTS))
        return true; /* as '007' becomes 7 */
    if (text_equal(to.name, "numeric") && to.modifier < 0)
        return false;
    if (text_equal(to.name, "interval") && to.modifier >= 0 && to.modifier != from.modifier)
        return true;
    for (size_t i = 0; i < COUNT_OF(rounding_types); i++)
        if (text_equal(to.name, rounding_types[i].name))
            return !(text_equal(from.name, to.name) || is_among(from.name, rounding_types[i].holds)) ||
                   fraction_digits(from) > fraction_digits(to);
    return false;
}

bool fit_holds(const struct schema *schema, const struct column_definition *column,
               const struct target_column *there)
{
    struct plain_type from = of_source(schema, column->type);
    struct plain_type to = {there->builtin + (there->builtin[0] == '_'), there->exact_modifier};
    return (type_name_equal(&there->declared, &column->type) || text_equal(there->builtin, "text") ||
            (to.name[0] != '\0' && column->type.is_array == (there->builtin[0] == '_') &&
             (text_equal(from.name, to.name)
                  ? to.modifier < 0 || (from.modifier >= 0 && to.modifier >= from.modifier)
                  : is_among(from.name, " int2 int4 ") && is_among(to.name, " int8 numeric ")))) &&
           !may_round(from, to);
}

/* A shared table may have its types from another origin, so there nobody has chosen the loss. */
static bool report(const struct fit *fit, const struct target_table *table,
                   const struct column_definition *column, const struct target_column *there,
                   struct error *err)
{
    struct arena arena = {0};
    const char *type = create_spell_type(fit->target->pg, &column->type, &arena, err);
    if (type != NULL) {
        struct error problem;
        error_set(&problem, ERROR_BLOCKING, "the column %s of %s is %s on the target, which would round %s",
                  there->quoted, table->label, there->exact_type,
                  type[0] != '\0' ? type : quote_qualified(&arena, column->type.schema, column->type.name));
        error_table(&problem, table->source_label);
        if (table->share.origin != NULL) {
            error_hint(&problem,
                       "Alter the column on the target to a type that holds the values of every origin: %s",
                       common_type_statement(&arena, table, there, column->type.oid));
            findings_add_problem(fit->findings, "target", &problem, NULL);
        } else {
            error_hint(
                &problem,
                "Alter the column on the target to a type that holds the source's values, then run \"runnel verify --repair\".");
            findings_add_warning(fit->findings, "target", &problem, NULL);
        }
    }
    arena_free(&arena);
    return type != NULL;
}

static const char element_query[] =
    "WITH RECURSIVE chain(oid, modifier) AS (SELECT $1::regtype::oid, -1 UNION ALL"
    " SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END"
    " FROM chain JOIN pg_type USING (oid) WHERE typtype = 'd' OR typcategory = 'A')"
    " SELECT typname, modifier FROM chain JOIN pg_type USING (oid)"
    " WHERE typnamespace = 'pg_catalog'::regnamespace AND typcategory <> 'A'";

/* Only the server knows what is beneath an array of a domain. */
static bool of_target(struct pg *pg, const struct target_column *column, struct arena *arena,
                      struct plain_type *type, struct error *err)
{
    *type = (struct plain_type){column->builtin + (column->builtin[0] == '_'), column->exact_modifier};
    if (column->builtin[0] != '\0' || strchr(column->loose_type, '[') == NULL)
        return true;
    PGresult *result = pg_query(pg, element_query, PARAMS(column->loose_type), err);
    if (result != NULL && PQntuples(result) > 0)
        *type = (struct plain_type){arena_string(arena, PQgetvalue(result, 0, 0)),
                                    (int32_t)pg_integer(result, 0, 1)};
    PQclear(result);
    return result != NULL;
}

bool fit_types(const struct fit *fit, const struct table_definition *source, const struct target_table *table,
               struct error *err)
{
    struct arena arena = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < source->column_count; i++) {
        const struct column_definition *column = &source->columns[i];
        const struct target_column *there = tables_column(table, column->name);
        struct plain_type to;
        if (there != NULL && !there->is_generated)
            ok = of_target(fit->target->pg, there, &arena, &to, err) &&
                 (!may_round(of_source(fit->schema, column->type), to) ||
                  report(fit, table, column, there, err));
    }
    arena_free(&arena);
    return ok;
}
