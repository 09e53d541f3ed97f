#include "publisher/filter/validate.h"

#include "core/pg/quote.h"
#include "publisher/catalog/catalog.h"
#include "publisher/rules.h"

#include <strings.h>

const json_t *facts_column(const json_t *table, const char *name)
{
    return json_object_get(json_object_get(table, "columns"), name);
}

/* `other` is a second table that may have the columns, or NULL. */
static bool check_names(const char *key, struct names names, const json_t *table, const json_t *other,
                        bool must_be_sent, struct error *err)
{
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        const json_t *column = facts_column(facts_column(table, name) != NULL ? table : other, name);
        if (column == NULL) {
            error_set(err, ERROR_BLOCKING, "%s names the column \"%s\", which is not in %s%s%s", key, name,
                      member_label(table).text, other != NULL ? " or " : "",
                      other != NULL ? member_label(other).text : "");
            error_hint(err, "Correct %s in the configuration, or add the column. " CAPITALS_HINT, key);
            return false;
        }
        if (must_be_sent && !flag_field(column, "is_sent")) {
            error_set(err, ERROR_BLOCKING,
                      "%s names the generated column \"%s\", which the source does not send with changes",
                      key, name);
            error_hint(
                err,
                "Use the columns that it is computed from. PostgreSQL 18 sends stored generated columns.");
            return false;
        }
    }
    return true;
}

/* A pattern's table may lack an excluded column. But one that has it in other capitals was surely meant. */
static bool check_capitals(const struct rule_facts *facts, struct error *err)
{
    const struct name_list *excluded = &facts->rule->exclude_columns;
    for (size_t i = 0; i < excluded->count; i++) {
        const char *name;
        json_t *column;
        if (facts_column(facts->table, excluded->items[i]) != NULL)
            continue;
        json_object_foreach (json_object_get(facts->table, "columns"), name, column) {
            if (strcasecmp(name, excluded->items[i]) != 0 || name_list_has(excluded, name))
                continue;
            error_set(err, ERROR_BLOCKING,
                      "exclude_columns names \"%s\", which does not cover the column \"%s\"",
                      excluded->items[i], name);
            error_hint(err,
                       "Add it to the list, or give the table an entry with \"columns\". " CAPITALS_HINT);
            return false;
        }
    }
    return true;
}

static struct names time_of(const struct table_rule *rule)
{
    return (struct names){(const char **)&rule->time, rule->time != NULL};
}

static struct names peer_column_of(const struct table_rule *rule)
{
    return (struct names){(const char **)&rule->peer_column, rule->peer_column != NULL};
}

static bool check_all_names(const struct rule_facts *facts, struct error *err)
{
    const struct table_rule *rule = facts->rule;
    const json_t *table = facts->table;
    return check_names("columns", rules_names(&rule->columns), table, NULL, false, err) &&
           (facts->excludes_by_pattern ? check_capitals(facts, err)
                                       : check_names("exclude_columns", rules_names(&rule->exclude_columns),
                                                     table, NULL, false, err)) &&
           check_names("time", time_of(rule), table, NULL, true, err) &&
           check_names("peer_column", peer_column_of(rule), table, NULL, true, err) &&
           check_names("primary_tags", rules_names(&rule->primary_tags), table, NULL, true, err) &&
           check_names("tags", rules_names(&rule->tags), table, facts->tag_table, false, err) &&
           check_names("where", facts->filtered, table, facts->tag_table, true, err) &&
           (facts->tag_table == NULL || check_names("the key of tag_table", rules_names(&rule->tag_key),
                                                    facts->tag_table, NULL, true, err));
}

static bool check_time(const struct rule_facts *facts, struct error *err)
{
    if (facts->rule->time == NULL)
        return true;
    const json_t *column = facts_column(facts->table, facts->rule->time);
    const char *kind = text_field(column, "kind");
    const char *type = text_field(column, "type");
    bool is_number = text_equal(kind, "integer") || text_equal(type, "double precision") ||
                     (text_starts_with(type, "numeric") && strchr(type, '[') == NULL);
    bool is_time =
        text_equal(kind, "timestamptz") || text_equal(kind, "timestamp") || text_equal(kind, "date");
    if (facts->rule->time_unit != EPOCH_NONE ? is_number : is_time)
        return true;
    error_set(err, ERROR_BLOCKING, "time names the column \"%s\", which is of type %s", facts->rule->time,
              text_field(column, "type"));
    error_hint(
        err,
        is_time ? "Leave time_unit out, which is for numbers."
        : is_number
            ? "Say what it counts since 1970, with time_unit: s, ms, us or ns."
            : "Name a column of type timestamptz, timestamp or date, or a number with time_unit. Or leave time out.");
    return false;
}

/* A char(n) is padded, and would match no name. */
static bool check_peer_column(const struct rule_facts *facts, struct error *err)
{
    const char *name = facts->rule->peer_column;
    if (name == NULL || text_field(facts_column(facts->table, name), "kind")[0] != '\0')
        return true;
    error_set(err, ERROR_BLOCKING, "peer_column names the column \"%s\", which is of type %s", name,
              text_field(facts_column(facts->table, name), "type"));
    error_hint(
        err,
        "Its text is compared with a peer's name. Name one of type text, varchar, uuid, an enum or an integer.");
    return false;
}

/* Why rows cannot be named without this column, or NULL. */
static const char *key_role(const struct rule_facts *facts, const char *name)
{
    struct names time = time_of(facts->rule);
    struct names primary_tags = rules_names(&facts->rule->primary_tags);
    if (field_lists(facts->table, "keys", name))
        return "part of the primary key or the replica identity";
    if (names_contain(&time, name))
        return "the event time";
    if (text_same(facts->rule->peer_column, name))
        return "the peer column";
    return names_contain(&primary_tags, name) ? "a primary tag" : NULL;
}

/* The target computes a generated column that is not sent. */
static bool check_inputs(const struct table_rule *rule, const char *name, const json_t *column,
                         struct error *err)
{
    const json_t *inputs = json_object_get(column, "inputs");
    for (size_t i = 0; !flag_field(column, "is_sent") && i < json_array_size(inputs); i++) {
        const char *input = json_string_value(json_array_get(inputs, i));
        if (rules_publish_column(rule, input))
            continue;
        error_set(err, ERROR_BLOCKING,
                  "the generated column \"%s\" is computed from \"%s\", which is left out", name, input);
        error_hint(err, "Publish both columns, or leave both out.");
        return false;
    }
    return true;
}

static bool check_withheld(const struct rule_facts *facts, struct error *err)
{
    const struct table_rule *rule = facts->rule;
    bool sends_any = rule->columns.count + rule->exclude_columns.count == 0;
    const char *name;
    json_t *column;
    json_object_foreach (json_object_get(facts->table, "columns"), name, column) {
        if (rules_publish_column(rule, name)) {
            sends_any |= flag_field(column, "is_sent");
            if (!check_inputs(rule, name, column, err))
                return false;
        } else if (key_role(facts, name) != NULL) {
            error_set(err, ERROR_BLOCKING, "the key column \"%s\" cannot be left out: it is %s", name,
                      key_role(facts, name));
            error_hint(err,
                       rule->columns.count > 0 ? "Add it to columns." : "Take it out of exclude_columns.");
            return false;
        }
    }
    if (!sends_any) {
        error_set(err, ERROR_BLOCKING, "all its columns are left out");
        error_hint(err, "Publish a column, or put the table in exclude_tables.");
    }
    return sends_any;
}

static bool check_tag_table(const struct rule_facts *facts, struct error *err)
{
    const struct pattern *name = &facts->rule->tag_table.items[0];
    struct label label = name_label(name->schema, name->table);
    const json_t *tags = facts->tag_table;
    if (json_is_null(tags)) {
        error_set(err, ERROR_BLOCKING, "its tag table %s is not on the source", label.text);
        error_hint(err, "Create it, or correct the name in tag_table.");
    } else if (!flag_field(tags, "is_plain")) {
        error_set(err, ERROR_BLOCKING, "its tag table %s is not an ordinary table", label.text);
        error_hint(err,
                   "Name a logged table that is not a view, and has no part in partitioning or inheritance.");
    } else if (!flag_field(tags, "may_read")) {
        error_set(err, ERROR_BLOCKING, "the role %s may not read every row of its tag table %s",
                  text_field(tags, "role"), label.text);
        error_hint(
            err,
            "Run GRANT SELECT ON %s TO %s; on the source. The role also needs USAGE on the schema, and BYPASSRLS "
            "if the table has row-level security.",
            text_field(tags, "sql_name"), text_field(tags, "role"));
    } else {
        return true;
    }
    return false;
}

static bool check_key_types(const struct rule_facts *facts, struct error *err)
{
    const struct table_rule *rule = facts->rule;
    if (rule->tag_key.count != rule->primary_tags.count || rule->tag_key.count == 0) {
        error_set(err, ERROR_BLOCKING, "the key of tag_table and primary_tags differ in number: %zu and %zu",
                  rule->tag_key.count, rule->primary_tags.count);
        error_hint(err, "Give the key one column of the tag table for each primary tag, in the same order.");
        return false;
    }
    for (size_t i = 0; i < rule->tag_key.count; i++) {
        const json_t *ours = facts_column(facts->table, rule->primary_tags.items[i]);
        const json_t *theirs = facts_column(facts->tag_table, rule->tag_key.items[i]);
        int64_t left = number_field(ours, "collation");
        int64_t right = number_field(theirs, "collation");
        if (text_field(ours, "kind")[0] != '\0' &&
            text_equal(text_field(ours, "kind"), text_field(theirs, "kind")) &&
            (left == right || left == 0 || right == 0))
            continue;
        error_set(err, ERROR_BLOCKING,
                  "the primary tag \"%s\" (%s) cannot be matched with \"%s\" (%s) of its tag table",
                  rule->primary_tags.items[i], text_field(ours, "type"), rule->tag_key.items[i],
                  text_field(theirs, "type"));
        error_detail(err, "Runnel matches them by their text, so equal values must be spelled alike.");
        error_hint(
            err,
            "Make both integers, or both text or varchar in one deterministic collation, or both the same "
            "of uuid, an enum, boolean, bytea, inet, macaddr, date or a timestamp.");
        return false;
    }
    return true;
}

static bool key_is_unique(const struct rule_facts *facts)
{
    struct names key = rules_names(&facts->rule->tag_key);
    const json_t *indexes = json_object_get(facts->tag_table, "unique");
    for (size_t n = 0; n < json_array_size(indexes); n++) {
        const json_t *index = json_array_get(indexes, n);
        size_t i = 0;
        while (i < json_array_size(index) && names_contain(&key, json_string_value(json_array_get(index, i))))
            i++;
        if (i == json_array_size(index))
            return true;
    }
    return false;
}

static bool check_key_is_unique(const struct rule_facts *facts, struct error *err)
{
    if (key_is_unique(facts))
        return true;
    struct arena arena = {0};
    struct buffer key = {0};
    for (size_t i = 0; i < facts->rule->tag_key.count; i++) {
        buffer_separate(&key, ", ");
        buffer_add_text(&key, quote_name(&arena, facts->rule->tag_key.items[i]));
    }
    error_set(err, ERROR_BLOCKING, "the key of its tag table %s is not unique",
              member_label(facts->tag_table).text);
    error_detail(err, "A deferrable or partial index does not count.");
    error_hint(err, "Run CREATE UNIQUE INDEX ON %s (%s); on the source.",
               text_field(facts->tag_table, "sql_name"), buffer_text(&key));
    buffer_free(&key);
    arena_free(&arena);
    return false;
}

/* Else a change would not say which series has lost its tags. */
static bool check_key_is_identity(const struct rule_facts *facts, struct error *err)
{
    const json_t *tags = facts->tag_table;
    for (size_t i = 0; !flag_field(tags, "is_full") && i < facts->rule->tag_key.count; i++) {
        if (field_lists(tags, "identity", facts->rule->tag_key.items[i]))
            continue;
        error_set(err, ERROR_BLOCKING, "its tag table %s has no replica identity that includes \"%s\"",
                  member_label(tags).text, facts->rule->tag_key.items[i]);
        error_hint(err, "Run ALTER TABLE %s REPLICA IDENTITY FULL; on the source.",
                   text_field(tags, "sql_name"));
        return false;
    }
    return true;
}

bool validate_rule(const struct rule_facts *facts, struct error *err)
{
    bool has_tags = facts->tag_table != NULL;
    return (!has_tags || check_tag_table(facts, err)) && check_all_names(facts, err) &&
           check_time(facts, err) && check_peer_column(facts, err) && check_withheld(facts, err) &&
           (!has_tags || (check_key_types(facts, err) && check_key_is_unique(facts, err) &&
                          check_key_is_identity(facts, err)));
}
