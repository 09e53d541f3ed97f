#include "publisher/catalog/misspellings.h"

#include "core/base/nearest.h"
#include "publisher/catalog/catalog.h"
#include "publisher/history/columns.h"
#include "publisher/history/tables.h"
#include "publisher/rules.h"

static bool is_near(const char *written, const char *name)
{
    struct nearest nearest = {.word = written};
    nearest_offer(&nearest, name);
    return nearest.distance <= (strlen(written) >= 4 ? 2 : 1);
}

static bool check_table(const struct publication_config *config, json_t *catalog,
                        const struct pattern *pattern, struct error *err)
{
    if (history_knows_name(json_object_get(catalog, "history"), pattern))
        return true;
    const char *label;
    const char *oid;
    json_t *table;
    json_t *member;
    json_object_foreach (json_object_get(catalog, "tables"), label, table) {
        if (flag_field(table, "is_hidden"))
            continue;
        json_object_foreach (json_object_get(table, "members"), oid, member) {
            if (!pattern_matches(pattern, text_field(member, "schema"), text_field(member, "name")))
                continue;
            error_set(err, ERROR_BLOCKING, "exclude_tables names %s, which is published as a part of %s",
                      pattern->text, label);
            error_hint(err, "Exclude the whole table, or leave those rows out with \"where\".");
            return false;
        }
        if (!is_near(pattern->table, text_field(table, "name")) ||
            rules_name_exactly(config, text_field(table, "schema"), text_field(table, "name")))
            continue;
        error_set(err, ERROR_BLOCKING,
                  "exclude_tables names %s, which is not on the source, while %s would be published",
                  pattern->text, label);
        error_hint(err,
                   "Correct the name or take it out. If it is right, name %s in \"tables\". " CAPITALS_HINT,
                   label);
        return false;
    }
    return true;
}

/* An entry that names its table exactly is checked with the rest of its rule. */
static bool check_column(const struct publication_config *config, json_t *catalog,
                         const struct table_rule *entry, const char *excluded, struct error *err)
{
    bool is_sound = true;
    const char *oid;
    const char *number;
    json_t *table;
    json_t *name;
    json_object_foreach (json_object_get(json_object_get(catalog, "history"), "tables"), oid, table) {
        struct table_rule rule = rules_for(config, text_field(table, "schema"), text_field(table, "name"));
        if (rule.exclude_columns.items != entry->exclude_columns.items)
            continue;
        if (columns_know_name(table, excluded))
            return true;
        json_object_foreach (json_object_get(table, "column_names"), number, name) {
            if (!is_sound || !is_near(excluded, json_string_value(name)) ||
                !columns_publish(table, &rule, number) ||
                json_object_get(json_object_get(catalog, "tables"), member_label(table).text) == NULL)
                continue;
            is_sound = false;
            error_set(
                err, ERROR_BLOCKING,
                "exclude_columns names \"%s\", which none of its tables has, and so does not cover the column "
                "\"%s\" of %s",
                excluded, json_string_value(name), member_label(table).text);
            error_hint(
                err,
                "Correct the name or take it out. If it is right, give that table an entry with \"columns\". " CAPITALS_HINT);
        }
    }
    return is_sound;
}

/* Returns whether it is new. */
static bool note_exclusion(json_t *catalog, const json_t *known, const char *kind, const char *name)
{
    char key[3 * PATTERN_PART_SIZE];
    text_format(key, sizeof key, "%s %s", kind, name);
    json_object_set_new(json_object_get(catalog, "exclusions"), key, json_true());
    return !flag_field(json_object_get(known, "exclusions"), key);
}

void misspellings_find(const struct publication_config *config, json_t *catalog, const json_t *known)
{
    struct error err;
    bool ok = true;
    json_object_set_new(catalog, "exclusions", json_object());
    for (size_t i = 0; ok && i < config->exclude_tables.count; i++) {
        const struct pattern *pattern = &config->exclude_tables.items[i];
        ok = pattern->has_wildcard || pattern->is_derived ||
             !note_exclusion(catalog, known, "table", pattern->text) ||
             check_table(config, catalog, pattern, &err);
    }
    for (size_t n = 0; n < config->rules.count; n++) {
        const struct table_rule *entry = &config->rules.items[n];
        for (size_t i = 0; ok && entry->name.items[0].has_wildcard && i < entry->exclude_columns.count; i++)
            ok = !note_exclusion(catalog, known, "column", entry->exclude_columns.items[i]) ||
                 check_column(config, catalog, entry, entry->exclude_columns.items[i], &err);
    }
    if (!ok)
        json_object_set_new(catalog, "misspelling", error_to_json(&err));
}

bool misspellings_check(const json_t *catalog, struct error *err)
{
    const json_t *found = json_object_get(catalog, "misspelling");
    if (found != NULL)
        error_from_json(found, ERROR_BLOCKING, err);
    return found == NULL;
}
