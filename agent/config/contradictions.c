#include "agent/config/contradictions.h"

#include "agent/config/value.h"

static bool is_same_table(const struct patterns *a, const struct patterns *b)
{
    return a->count == 1 && b->count == 1 && !a->items->has_wildcard && !b->items->has_wildcard &&
           pattern_matches(a->items, b->items->schema, b->items->table);
}

static bool check_lists(const struct table_rule *rule, struct error *err)
{
    if (rule->columns.count == 0 || rule->exclude_columns.count == 0)
        return true;
    error_set(err, ERROR_USAGE, "it does not go together with \"columns\"");
    error_hint(err, "List either the columns to publish or those to leave out.");
    return false;
}

static bool check_published(const struct table_rule *rule, const char *column, struct error *err)
{
    bool is_excluded = name_list_has(&rule->exclude_columns, column);
    if (!is_excluded && (rule->columns.count == 0 || name_list_has(&rule->columns, column)))
        return true;
    error_set(err, ERROR_USAGE, "the column %s is not published", value_quote(column).text);
    error_detail(err, "A subscriber needs the time and the primary tags to name a row.");
    error_hint(err, "%s", is_excluded ? "Take it out of \"exclude_columns\"." : "Add it to \"columns\".");
    return false;
}

static bool check_primary_tags(const struct table_rule *rule, struct error *err)
{
    for (size_t i = 0; i < rule->primary_tags.count; i++)
        if (!check_published(rule, rule->primary_tags.items[i], err))
            return false;
    if (rule->time == NULL || !name_list_has(&rule->primary_tags, rule->time))
        return true;
    error_set(err, ERROR_USAGE, "the column %s is the event time", value_quote(rule->time).text);
    error_hint(err, "List only the columns that name a series. Runnel adds the time to name a row.");
    return false;
}

static bool may_have_primary_tags(const struct table_rules *rules, const struct pattern *name)
{
    for (size_t i = 0; i < rules->count; i++)
        if (rules->items[i].primary_tags.count > 0 &&
            (name->has_wildcard || patterns_match(&rules->items[i].name, name->schema, name->table)))
            return true;
    return false;
}

static bool check_tag_table(const struct table_rules *rules, const struct table_rule *rule, struct error *err)
{
    size_t tag_count = rule->primary_tags.count;
    if (rule->tag_table.count == 0 && rule->tag_key.count == 0)
        return true;
    if (rule->tag_table.count == 0 || rule->tag_key.count == 0) {
        error_set(err, ERROR_USAGE, "it lacks the key \"%s\"", rule->tag_key.count == 0 ? "key" : "name");
        error_hint(err, "Write it as in {name: public.devices, key: [id]}.");
    } else if (is_same_table(&rule->name, &rule->tag_table)) {
        error_set(err, ERROR_USAGE, "a table cannot be its own tag table");
        error_hint(err, "Leave \"tag_table\" out: \"where\" can read the table's own columns.");
    } else if (!may_have_primary_tags(rules, rule->name.items)) {
        error_set(err, ERROR_USAGE, "it needs \"primary_tags\"");
        error_hint(err, "Add \"primary_tags\" with this table's columns that match the tag table's key.");
    } else if (tag_count > 0 && tag_count != rule->tag_key.count) {
        error_set(err, ERROR_USAGE, "its key has %zu column%s, but \"primary_tags\" has %zu",
                  rule->tag_key.count, text_plural((int64_t)rule->tag_key.count), tag_count);
        error_hint(err, "List one column of the tag table for each primary tag, in the same order.");
    } else {
        return true;
    }
    return false;
}

static bool check_time_unit(const struct table_rule *rule, struct error *err)
{
    if (rule->time_unit == EPOCH_NONE || rule->time != NULL)
        return true;
    error_set(err, ERROR_USAGE, "it needs \"time\"");
    error_hint(err, "Name the column with \"time\", in the same entry.");
    return false;
}

bool contradictions_check_rule(const struct table_rules *rules, const struct table_rule *rule,
                               const char **key, struct error *err)
{
    if (!check_lists(rule, err))
        *key = "exclude_columns";
    else if (rule->time != NULL && !check_published(rule, rule->time, err))
        *key = "time";
    else if (!check_time_unit(rule, err))
        *key = "time_unit";
    else if (!check_primary_tags(rule, err))
        *key = "primary_tags";
    else if (!check_tag_table(rules, rule, err))
        *key = "tag_table";
    else
        return true;
    return false;
}

bool contradictions_check_override(const struct overrides *overrides, const struct override *override,
                                   const char **key, struct error *err)
{
    *key = "into";
    if (override->into.count == 0 || override->into.items->has_wildcard)
        return true;
    if (override->name.items->has_wildcard) {
        error_set(err, ERROR_USAGE, "it is one table, but %s is a pattern",
                  value_quote(override->name.items->text).text);
        error_hint(err, "Write schema.* to keep each table's name, or give each table an entry of its own.");
        return false;
    }
    for (const struct override *earlier = overrides->items; earlier < override; earlier++) {
        if (is_same_table(&earlier->into, &override->into) &&
            !is_same_table(&earlier->name, &override->name)) {
            error_set(err, ERROR_USAGE, "%s already goes into that table",
                      value_quote(earlier->name.items->text).text);
            error_hint(err, "Give each table a target table of its own.");
            return false;
        }
    }
    return true;
}
