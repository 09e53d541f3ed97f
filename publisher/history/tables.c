#include "publisher/history/tables.h"

#include "core/pg/query.h"
#include "publisher/history/columns.h"
#include "publisher/history/entry.h"

#define INHERIT_HINT                                                                                         \
    "To go by the rules of its present name alone, give it an entry with inherit_rules: false."

json_t *history_table(const json_t *history, uint32_t oid)
{
    return json_object_get(json_object_get(history, "tables"), pg_number(oid).text);
}

bool history_has_elsewhere(const json_t *history, const char *oid, uint32_t root)
{
    const json_t *parent = json_object_get(json_object_get(history, "parts"), oid);
    if (parent != NULL)
        return json_integer_value(parent) != root;
    const json_t *table = json_object_get(json_object_get(history, "tables"), oid);
    return table != NULL && table != history_table(history, root);
}

/* ---- Rules ---- */

const json_t *entry_find_rule(const struct publication_config *config, const json_t *table,
                              struct table_rule *rule, struct arena *arena)
{
    const json_t *strict = NULL;
    *rule = own_rule(config, table);
    for (size_t i = 0; rule->inherits != INHERITS_NOTHING && i < json_array_size(inherited(table)); i++) {
        struct table_rule other = own_rule(config, json_array_get(inherited(table), i));
        if (rules_tighten(rule, &other, arena) && strict == NULL)
            strict = json_array_get(inherited(table), i);
    }
    return strict;
}

struct table_rule history_rule(const struct publication_config *config, const json_t *table,
                               struct arena *arena)
{
    struct table_rule rule;
    entry_find_rule(config, table, &rule, arena);
    if (rule.operations == 0)
        rule.operations = config->operations != 0 ? config->operations : ALL_OPERATIONS;
    return rule;
}

bool history_publishes(const struct publication_config *config, const json_t *table)
{
    struct arena arena = {0};
    bool is_published = rules_select(config, schema_of(table), name_of(table)) &&
                        !history_rule(config, table, &arena).is_excluded;
    arena_free(&arena);
    return is_published;
}

bool history_withholds_more(const struct publication_config *config, const json_t *table, const json_t *than)
{
    struct arena arena = {0};
    struct table_rule rule = history_rule(config, than, &arena);
    struct table_rule other = history_rule(config, table, &arena);
    bool is_stricter = rules_tighten(&rule, &other, &arena);
    arena_free(&arena);
    return is_stricter;
}

bool entry_has_rules(const struct publication_config *config, const json_t *table)
{
    bool any = rules_cover(config, schema_of(table), name_of(table));
    for (size_t i = 0; !any && i < json_array_size(inherited(table)); i++)
        any = entry_has_rules(config, json_array_get(inherited(table), i));
    return any;
}

/* ---- Names ---- */

void entry_inherit_name(json_t *table, const json_t *named, const char *how)
{
    json_t *names = json_array();
    size_t i;
    json_t *other;
    json_array_foreach (inherited(table), i, other) {
        if (!is_called(other, schema_of(named), name_of(named)))
            json_array_append(names, other);
        else if (text_equal(text_field(other, "how"), RENAMED))
            how = RENAMED;
    }
    json_array_append_new(
        names, json_pack("{ss ss ss}", "schema", schema_of(named), "name", name_of(named), "how", how));
    json_object_set_new(table, "inherits", names);
}

size_t entry_find_former_name(const json_t *table, const char *schema, const char *name)
{
    size_t i;
    json_t *former;
    json_array_foreach (inherited(table), i, former)
        if (is_called(former, schema, name) && text_equal(text_field(former, "how"), RENAMED))
            return i;
    return SIZE_MAX;
}

json_t *entry_rename(json_t *table, const char *schema, const char *name)
{
    json_t *renamed = table != NULL ? json_copy(table) : json_object();
    if (table != NULL && !is_called(table, schema, name))
        entry_inherit_name(renamed, table, RENAMED);
    json_object_set_new(renamed, "schema", text_to_json(schema));
    json_object_set_new(renamed, "name", text_to_json(name));
    return renamed;
}

json_t *history_as_called(json_t *table, const char *schema, const char *name)
{
    size_t place = is_called(table, schema, name) ? SIZE_MAX : entry_find_former_name(table, schema, name);
    json_t *called = entry_rename(table, schema, name);
    if (place != SIZE_MAX) {
        json_t *earlier = json_array();
        for (size_t i = 0; i < place; i++)
            json_array_append(earlier, json_array_get(inherited(table), i));
        json_object_set_new(called, "inherits", earlier);
    }
    return called;
}

/* ---- For people ---- */

bool history_knows_name(const json_t *history, const struct pattern *pattern)
{
    const char *oid;
    json_t *table;
    size_t i;
    json_t *named;
    json_object_foreach (json_object_get(history, "tables"), oid, table) {
        if (pattern_matches(pattern, schema_of(table), name_of(table)))
            return true;
        json_array_foreach (inherited(table), i, named)
            if (pattern_matches(pattern, schema_of(named), name_of(named)))
                return true;
    }
    return false;
}

bool history_follows(const struct publication_config *config, const json_t *history,
                     const struct pattern *pattern)
{
    const char *oid;
    json_t *table;
    size_t i;
    json_t *named;
    json_object_foreach (json_object_get(history, "tables"), oid, table)
        json_array_foreach (inherited(table), i, named)
            if (!is_gone(table) && pattern_matches(pattern, schema_of(named), name_of(named)) &&
                entry_has_rules(config, named) && rules_select(config, schema_of(table), name_of(table)))
                return true;
    return false;
}

bool history_check_all(const json_t *history, struct error *err)
{
    const char *oid;
    json_t *table;
    json_object_foreach (json_object_get(history, "tables"), oid, table)
        if (!history_check(table, err))
            return false;
    return true;
}

bool history_check(const json_t *table, struct error *err)
{
    if (json_object_get(table, "conflict") == NULL)
        return true;
    error_set(err, ERROR_BLOCKING, "cannot publish %s: %s", label_of(table).text,
              text_field(table, "conflict"));
    error_table(err, label_of(table).text);
    if (json_object_get(table, "fix") != NULL)
        error_hint(err, "%s", text_field(table, "fix"));
    else
        error_hint(err,
                   "To keep those rows back, give it the same rules in the configuration. " INHERIT_HINT);
    return false;
}

static const char *relationship(const json_t *named)
{
    const char *how = text_field(named, "how");
    if (text_equal(how, RENAMED))
        return "which was its name";
    if (text_equal(how, DETACHED))
        return "of which it was a part";
    return text_equal(how, SWAPPED) ? "as did the table whose name it took"
                                    : "because it is new and has the same columns";
}

static void report_table(const struct publication_config *config, const json_t *table,
                         struct findings *findings)
{
    struct arena arena = {0};
    struct table_rule rule;
    struct error err;
    const json_t *strict = entry_find_rule(config, table, &rule, &arena);
    const char *former = NULL;
    const char *column = rule.is_excluded ? NULL : columns_find_inherited(table, &rule, &former);
    if (strict != NULL)
        error_set(&err, ERROR_BLOCKING, "%s %s %s, %s", label_of(table).text,
                  rule.is_excluded ? "is left out like" : "keeps the rules of", label_of(strict).text,
                  relationship(strict));
    else if (column != NULL)
        error_set(&err, ERROR_BLOCKING,
                  "the column \"%s\" of %s is left out, as it was under the name \"%s\"", column,
                  label_of(table).text, former);
    arena_free(&arena);
    if (strict == NULL && column == NULL)
        return;
    error_table(&err, label_of(table).text);
    error_hint(&err, "If that is right, say so in the configuration, under the present name. " INHERIT_HINT);
    findings_add_warning(findings, "source", &err, NULL);
}

void history_report(const struct publication_config *config, const json_t *history, struct findings *findings)
{
    const char *oid;
    json_t *table;
    json_object_foreach (json_object_get(history, "tables"), oid, table)
        if (!is_gone(table) && rules_select(config, schema_of(table), name_of(table)))
            report_table(config, table, findings);
}
