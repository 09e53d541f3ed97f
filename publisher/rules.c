#include "publisher/rules.h"

#include "core/base/buffer.h"
#include "filters/filter.h"

#include <xxhash.h>

static void overlay_list(struct name_list *list, const struct name_list *given)
{
    if (given->count > 0)
        *list = *given;
}

static void overlay(struct table_rule *rule, const struct table_rule *entry)
{
    if (entry->columns.count + entry->exclude_columns.count > 0) {
        rule->columns = entry->columns;
        rule->exclude_columns = entry->exclude_columns;
    }
    if (entry->tag_table.count > 0) {
        rule->tag_table = entry->tag_table;
        rule->tag_key = entry->tag_key;
    }
    overlay_list(&rule->primary_tags, &entry->primary_tags);
    overlay_list(&rule->tags, &entry->tags);
    rule->operations = entry->operations != 0 ? entry->operations : rule->operations;
    rule->where = entry->where != NULL ? entry->where : rule->where;
    rule->peer_column = entry->peer_column != NULL ? entry->peer_column : rule->peer_column;
    if (entry->time != NULL) {
        rule->time = entry->time;
        rule->time_unit = entry->time_unit;
    }
    rule->inherits = entry->inherits != INHERITS_UNSET ? entry->inherits : rule->inherits;
}

struct table_rule rules_for(const struct publication_config *config, const char *schema, const char *table)
{
    struct table_rule rule = {.is_excluded = patterns_match(&config->exclude_tables, schema, table)};
    for (int exact = 0; exact <= 1; exact++) {
        for (size_t i = 0; i < config->rules.count; i++) {
            const struct table_rule *entry = &config->rules.items[i];
            if (entry->name.items[0].has_wildcard != exact && patterns_match(&entry->name, schema, table))
                overlay(&rule, entry);
        }
    }
    return rule;
}

bool rules_select(const struct publication_config *config, const char *schema, const char *table)
{
    return config->tables.count == 0 || patterns_match(&config->tables, schema, table);
}

bool rules_name_exactly(const struct publication_config *config, const char *schema, const char *table)
{
    for (size_t i = 0; i < config->tables.count; i++)
        if (!config->tables.items[i].has_wildcard && pattern_matches(&config->tables.items[i], schema, table))
            return true;
    return false;
}

bool rules_cover(const struct publication_config *config, const char *schema, const char *table)
{
    for (size_t i = 0; i < config->rules.count; i++)
        if (patterns_match(&config->rules.items[i].name, schema, table))
            return true;
    return patterns_match(&config->exclude_tables, schema, table);
}

bool rules_need_tags_of(const struct publication_config *config, const char *schema, const char *table)
{
    for (size_t i = 0; i < config->rules.count; i++)
        if (patterns_match(&config->rules.items[i].tag_table, schema, table))
            return true;
    return false;
}

bool rules_list_columns_of(const struct publication_config *config, const char *schema, const char *table)
{
    for (size_t i = 0; i < config->rules.count; i++) {
        const struct table_rule *entry = &config->rules.items[i];
        if (entry->columns.count + entry->exclude_columns.count > 0 && !entry->name.items[0].has_wildcard &&
            patterns_match(&entry->name, schema, table))
            return true;
    }
    return false;
}

void rules_add_name(struct name_list *list, const char *name, struct arena *arena)
{
    if (name_list_has(list, name))
        return;
    char **items = (char **)arena_take(arena, (list->count + 1) * sizeof *items);
    for (size_t i = 0; i < list->count; i++)
        items[i] = list->items[i];
    items[list->count] = (char *)name;
    *list = (struct name_list){items, list->count + 1};
}

static bool tighten_columns(struct table_rule *rule, const struct table_rule *other, struct arena *arena)
{
    struct table_rule was = *rule;
    if (was.columns.count == 0)
        rule->columns = other->columns;
    for (size_t i = 0; i < other->exclude_columns.count; i++)
        if (rules_publish_column(&was, other->exclude_columns.items[i]))
            rules_add_name(&rule->exclude_columns, other->exclude_columns.items[i], arena);
    for (size_t i = 0; i < was.columns.count; i++)
        if (!rules_publish_column(other, was.columns.items[i]))
            rules_add_name(&rule->exclude_columns, was.columns.items[i], arena);
    return rule->columns.count != was.columns.count ||
           rule->exclude_columns.count != was.exclude_columns.count;
}

static bool tighten_where(struct table_rule *rule, const struct table_rule *other, struct arena *arena)
{
    if (other->where == NULL || text_same(rule->where, other->where))
        return false;
    /* A condition may end in a comment, which lasts to the end of its line. */
    rule->where = rule->where == NULL
                      ? other->where
                      : (char *)arena_format(arena, "(%s\n) AND (%s\n)", rule->where, other->where);
    return true;
}

/* A table has one tag table at most. So where the two differ, it can obey both only by sending nothing. */
static bool tighten_tags(struct table_rule *rule, const struct table_rule *other)
{
    if (other->tag_table.count == 0)
        return false;
    if (rule->tag_table.count == 0) {
        rule->tag_table = other->tag_table;
        rule->tag_key = other->tag_key;
        rule->primary_tags = other->primary_tags;
        return true;
    }
    const struct pattern *name = &other->tag_table.items[0];
    bool differ = !patterns_match(&rule->tag_table, name->schema, name->table);
    rule->is_excluded |= differ;
    return differ;
}

/* Likewise with its peer column. */
static bool tighten_peers(struct table_rule *rule, const struct table_rule *other)
{
    if (other->peer_column == NULL || text_same(rule->peer_column, other->peer_column))
        return false;
    rule->is_excluded |= rule->peer_column != NULL;
    rule->peer_column = other->peer_column;
    return true;
}

bool rules_tighten(struct table_rule *rule, const struct table_rule *other, struct arena *arena)
{
    bool was_excluded = rule->is_excluded;
    bool withholds_more = other->is_excluded;
    rule->is_excluded |= other->is_excluded;
    withholds_more |= tighten_columns(rule, other, arena);
    withholds_more |= tighten_where(rule, other, arena);
    withholds_more |= tighten_tags(rule, other);
    withholds_more |= tighten_peers(rule, other);
    if (rule->operations == 0)
        rule->operations = other->operations;
    else if ((rule->operations & other->operations) != 0)
        rule->operations &= other->operations;
    if (rule->time == NULL) {
        rule->time = other->time;
        rule->time_unit = other->time_unit;
    }
    rule->primary_tags = rule->primary_tags.count > 0 ? rule->primary_tags : other->primary_tags;
    rule->tags = rule->tags.count > 0 ? rule->tags : other->tags;
    return withholds_more && !was_excluded;
}

bool rules_filter_rows(const struct table_rule *rule)
{
    return rule->where != NULL || rule->tag_table.count > 0;
}

bool rules_part_peers(const struct publication_config *config)
{
    for (size_t i = 0; i < config->rules.count; i++)
        if (config->rules.items[i].peer_column != NULL)
            return true;
    return false;
}

struct names rules_names(const struct name_list *list)
{
    return (struct names){(const char **)list->items, list->count};
}

bool rules_publish_column(const struct table_rule *rule, const char *column)
{
    return (rule->columns.count == 0 || name_list_has(&rule->columns, column)) &&
           !name_list_has(&rule->exclude_columns, column);
}

struct names rules_filtered_columns(const struct table_rule *rule, struct arena *arena)
{
    struct error ignored; /* a filter that cannot be read stops the publication where it is bound */
    struct filter *filter = rule->where != NULL ? filter_parse(rule->where, &ignored) : NULL;
    struct names filtered = filter != NULL ? filter_columns(filter) : (struct names){0};
    struct name_list copy = {0};
    for (size_t i = 0; i < filtered.count; i++)
        rules_add_name(&copy, arena_string(arena, filtered.items[i]), arena);
    filter_free(filter);
    return rules_names(&copy);
}

bool rules_use_column(const struct table_rule *rule, const char *column)
{
    struct arena arena = {0};
    struct names filtered = rules_filtered_columns(rule, &arena);
    bool is_used = names_contain(&filtered, column) || text_same(rule->time, column) ||
                   text_same(rule->peer_column, column) || name_list_has(&rule->columns, column) ||
                   name_list_has(&rule->primary_tags, column) || name_list_has(&rule->tags, column);
    arena_free(&arena);
    return is_used;
}

struct short_text rules_digest(const struct table_rule *rule)
{
    const struct name_list *lists[] = {&rule->columns, &rule->exclude_columns, &rule->primary_tags,
                                       &rule->tags, &rule->tag_key};
    const char *texts[] = {rule->where, rule->time,
                           rule->tag_table.count > 0 ? rule->tag_table.items[0].text : NULL,
                           rule->peer_column};
    struct buffer all = {0};
    for (size_t n = 0; n < COUNT_OF(lists); n++)
        for (size_t i = 0; i < lists[n]->count; i++)
            buffer_format(&all, "%zu:%zu:%s", n, strlen(lists[n]->items[i]), lists[n]->items[i]);
    for (size_t n = 0; n < COUNT_OF(texts); n++)
        if (texts[n] != NULL)
            buffer_format(&all, "t%zu:%zu:%s", n, strlen(texts[n]), texts[n]);
    if (rule->operations != ALL_OPERATIONS)
        buffer_format(&all, "o%u", rule->operations);
    if (rule->time_unit != EPOCH_NONE)
        buffer_format(&all, "u%d", (int)rule->time_unit);
    if (rule->inherits == INHERITS_NOTHING)
        buffer_add_text(&all, "i");
    struct short_text digest = {""};
    if (all.size > 0)
        text_format(digest.text, sizeof digest.text, "%016llx",
                    (unsigned long long)XXH3_64bits(all.data, all.size));
    buffer_free(&all);
    return digest;
}
