#include "subscriber/sinks/postgres/common_type.h"

#include "core/base/text.h"

/* Each takes the text of those before it that have the same common type. Their oids are the same everywhere.
 */
static const struct known_type {
    uint32_t oid;
    const char *name;
    const char *common;
} known_types[] = {
    {21, "int2", "numeric"},
    {23, "int4", "numeric"},
    {20, "int8", "numeric"},
    {700, "float4", "numeric"},
    {701, "float8", "numeric"},
    {1700, "numeric", "numeric"},
    {1082, "date", "timestamptz"},
    {1114, "timestamp", "timestamptz"},
    {1184, "timestamptz", "timestamptz"},
    {16, "bool", "text"},
    {1043, "varchar", "text"},
    {25, "text", "text"},
};

static const struct known_type *find(uint32_t oid, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(known_types); i++)
        if (known_types[i].oid == oid || text_equal(known_types[i].name, name))
            return &known_types[i];
    return NULL;
}

static bool are_akin(const struct known_type *a, const struct known_type *b)
{
    return a != NULL && b != NULL && text_equal(a->common, b->common);
}

/* Through the text, as an origin's value comes. A cast would round a float, and spell a boolean otherwise. */
const char *common_type_statement(struct arena *arena, const struct target_table *table,
                                  const struct target_column *there, uint32_t source_type)
{
    const struct known_type *from = find(source_type, "");
    const char *type = are_akin(from, find(0, there->builtin)) ? from->common : "text";
    return arena_format(
        arena,
        "SET lock_timeout = '1s'; %sALTER TABLE %s ALTER %s TYPE %s USING CASE WHEN %s IS NOT NULL THEN concat(%s)::%s END;",
        text_equal(type, "numeric") ? "" : "SET TimeZone = 'UTC'; SET DateStyle = ISO; ", table->label,
        there->quoted, type, there->quoted, there->quoted, type);
}

void common_type_advise(const struct target_table *table, const char *column, uint32_t source_type,
                        struct error *refusal)
{
    if (table == NULL || table->share.origin == NULL || !error_is_sqlstate(refusal, "22"))
        return;
    const struct target_column *there = tables_column(table, column);
    const struct known_type *from = find(source_type, "");
    const struct known_type *to = there != NULL ? find(0, there->builtin) : NULL;
    if (to == NULL || text_equal(to->name, "text") || (are_akin(from, to) && from <= to))
        return;
    struct arena arena = {0};
    error_hint(refusal, "%s For a type that suits every origin, run on the target: %s",
               arena_string(&arena, refusal->hint), common_type_statement(&arena, table, there, source_type));
    arena_free(&arena);
}
