#include "agent/config/section.h"

#include "agent/config/config.h"
#include "agent/config/contradictions.h"
#include "agent/config/expand.h"
#include "agent/config/value.h"
#include "core/base/memory.h"
#include "core/base/nearest.h"

#include <assert.h>
#include <stdlib.h>

/* A map whose keys are options. */
struct place {
    enum option_scope scope;
    void *section;
    const char *group; /* "journal" inside that map, else "" */
};

bool section_fail_at(size_t line, struct error *err)
{
    error_context(err, "line %zu", line);
    return false;
}

/* The option's key as it is written inside the group, or NULL if it is not in it. */
static const char *key_within(const struct option *option, const struct place *place)
{
    size_t length = strlen(place->group);
    if (option->scope != place->scope || !text_starts_with(option->key, place->group))
        return NULL;
    if (length == 0)
        return option->key;
    return option->key[length] == '.' ? option->key + length + 1 : NULL;
}

static bool is_group(const struct place *place, const char *key)
{
    struct place inner = {place->scope, place->section, key};
    for (const struct option *option = options; option->key != NULL; option++)
        if (place->group[0] == '\0' && key[0] != '\0' && key_within(option, &inner) != NULL)
            return true;
    return false;
}

static const struct option *find_within(const struct place *place, const char *key)
{
    for (const struct option *option = options; option->key != NULL; option++) {
        const char *inner = key_within(option, place);
        if (inner != NULL && text_equal(inner, key) && strchr(key, '.') == NULL)
            return option;
    }
    return NULL;
}

static void hint_at_key(const struct place *place, const char *key, struct error *err)
{
    static const char *const homes[] = {
        [SCOPE_FILE] = "at the top of the file",
        [SCOPE_PEER] = "in a peer",
        [SCOPE_PUBLICATION] = "in a publication",
        [SCOPE_SUBSCRIPTION] = "in a subscription",
        [SCOPE_TABLE] = "in an entry of a publication's \"tables\"",
        [SCOPE_OVERRIDE] = "in an entry of a subscription's \"overrides\"",
    };
    struct nearest nearest = {.word = key};
    if (place->scope == SCOPE_FILE && place->group[0] == '\0') {
        nearest_offer(&nearest, task_kind_plural(TASK_PUBLICATION));
        nearest_offer(&nearest, task_kind_plural(TASK_SUBSCRIPTION));
        nearest_offer(&nearest, "peers");
        nearest_offer(&nearest, "tls");
        nearest_offer(&nearest, "alerts");
    }
    if (place->scope == SCOPE_PUBLICATION && place->group[0] == '\0') {
        nearest_offer(&nearest, "journal");
        nearest_offer(&nearest, "offer_to");
    }
    if (place->scope == SCOPE_TABLE && place->group[0] == '\0')
        nearest_offer(&nearest, "tag_table");
    for (const struct option *option = options; option->key != NULL; option++) {
        if (key_within(option, place) != NULL)
            nearest_offer(&nearest, key_within(option, place));
        else if (text_equal(option->key, key) && err->detail[0] == '\0')
            error_detail(err, "That key belongs directly %s: check its indentation.", homes[option->scope]);
    }
    assert(nearest.best != NULL);
    const char *dot = strchr(nearest.best, '.');
    if (dot != NULL)
        error_hint(err, "The nearest known key is \"%s\", indented under \"%.*s:\".", dot + 1,
                   (int)(dot - nearest.best), nearest.best);
    else
        error_hint(err, "The nearest known key is \"%s\".", nearest.best);
}

static bool refuse_key(const struct place *place, const struct entry *entry, struct error *err)
{
    error_set(err, ERROR_USAGE, "unknown key %s", value_quote(entry->key).text);
    hint_at_key(place, entry->key, err);
    return section_fail_at(entry->line, err);
}

bool section_check_map(const struct node *node, const char *what, struct error *err)
{
    if (node->kind == NODE_MAP || node->kind == NODE_NULL)
        return true;
    error_set(err, ERROR_USAGE, "%s must be a map of keys and values, not %s", what,
              node->kind == NODE_LIST ? "a list" : "a text");
    error_hint(err, "Write \"key: value\" on each line, with a space after the colon and no dash before.");
    return section_fail_at(node->line, err);
}

/* YAML takes the quotes off "Orders", which would then stand for orders: an entry of `exclude_tables` would
 * silently exclude nothing. */
static bool check_quotes(const struct option *option, const struct node *node, struct error *err)
{
    bool is_name = option->type == OPTION_PATTERNS || option->type == OPTION_PATTERN ||
                   option->type == OPTION_TABLE || option->type == OPTION_DESTINATION ||
                   option->type == OPTION_COLUMN || option->type == OPTION_COLUMNS;
    if (!is_name || !node->has_double_quotes || strpbrk(node->text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == NULL ||
        strchr(node->text, '"') != NULL || strstr(node->text, "${") != NULL)
        return true;
    error_set(err, ERROR_USAGE, "the double quotes around %s are YAML's, and do not keep its capitals",
              value_quote(node->text).text);
    error_hint(err, "Put single quotes around them, as in '\"Orders\"' or '\"Sales\".\"Orders\"', or write "
                    "the name in lower case.");
    return false;
}

static bool read_value(const struct option *option, void *section, const struct entry *entry,
                       struct error *err)
{
    const struct node *node = entry->value;
    char *text = NULL;
    if (node->kind == NODE_LIST || node->kind == NODE_MAP)
        error_set(err, ERROR_USAGE, "it takes a single value, not a %s",
                  node->kind == NODE_LIST ? "list" : "map");
    else if (check_quotes(option, node, err))
        text = expand_variables(node->kind == NODE_NULL ? "" : node->text, node->file, err);
    bool ok = text != NULL && option_set(option, section, text, err);
    free(text);
    if (!ok)
        error_context(err, "%s", option->key);
    return ok || section_fail_at(entry->line, err);
}

/* Reads an entry of `tables` or `overrides`. */
static bool read_entry(enum option_scope scope, void *section, const struct entry *item, struct error *err)
{
    if (!section_read(scope, section, item->value, err))
        return false;
    const struct option *missing = options_missing(scope, section);
    if (missing == NULL)
        return true;
    error_set(err, ERROR_USAGE, "this entry lacks the key \"%s\"", missing->key);
    error_hint(err, "Add it, or take away the dash that sets these keys apart from the entry above.");
    return section_fail_at(item->line, err);
}

/* A map that has only a name stands for that name. */
static const struct entry *lone_name(const struct node *node)
{
    const struct entry *name = document_find(node, "name");
    return name != NULL && node->entries->next == NULL ? name : NULL;
}

static bool read_item(const struct option *option, void *section, const struct entry *item, struct error *err)
{
    if (item->value->kind != NODE_MAP)
        return read_value(option, section, item, err);
    if (option->type == OPTION_OVERRIDES) {
        struct overrides *overrides = &((struct subscription_config *)section)->overrides;
        return read_entry(SCOPE_OVERRIDE, ARRAY_PUSH(overrides->items, overrides->count), item, err);
    }
    if (option->type == OPTION_PATTERNS && lone_name(item->value) != NULL)
        return read_value(option, section, lone_name(item->value), err);
    if (!text_equal(option->key, "tables"))
        return read_value(option, section, item, err);
    struct table_rules *rules = &((struct publication_config *)section)->rules;
    return read_entry(SCOPE_TABLE, ARRAY_PUSH(rules->items, rules->count), item, err) &&
           read_value(option, section, document_find(item->value, "name"), err);
}

/* Checks the entries that read_item() has made of these items. */
static bool check_entries(const struct option *option, const void *section, const struct entry *items,
                          struct error *err)
{
    size_t index = 0;
    for (const struct entry *item = items; item != NULL; item = item->next) {
        const char *key = NULL;
        bool ok = true;
        if (option->type == OPTION_OVERRIDES) {
            const struct overrides *overrides = &((const struct subscription_config *)section)->overrides;
            ok = contradictions_check_override(overrides, &overrides->items[index++], &key, err);
        } else if (text_equal(option->key, "tables") && item->value->kind == NODE_MAP &&
                   lone_name(item->value) == NULL) {
            const struct table_rules *rules = &((const struct publication_config *)section)->rules;
            ok = contradictions_check_rule(rules, &rules->items[index++], &key, err);
        }
        if (!ok) {
            error_context(err, "%s", key);
            return section_fail_at(document_find(item->value, key)->line, err);
        }
    }
    return true;
}

/* A single value counts as a list of one. */
static bool read_list(const struct option *option, void *section, const struct entry *entry,
                      struct error *err)
{
    struct entry single = {.line = entry->line, .value = entry->value};
    bool is_single = entry->value->kind == NODE_TEXT || entry->value->kind == NODE_MAP;
    const struct entry *items = is_single ? &single : entry->value->entries;
    /* An empty list would stand for the default, which for most is not what it suggests. */
    if (items == NULL && option->type != OPTION_OVERRIDES && option->type != OPTION_NAMES &&
        !text_equal(option->key, "exclude_tables")) {
        error_set(err, ERROR_USAGE, "%s: the list is empty", option->key);
        if (option_is_required(option))
            error_hint(err, "Give it a value.");
        else
            error_hint(err, "List at least one, or leave the key out (default: %s).",
                       option->preset != NULL ? option->preset : option->unset);
        return section_fail_at(entry->line, err);
    }
    option_start_list(option, section);
    for (const struct entry *item = items; item != NULL; item = item->next)
        if (!read_item(option, section, item, err))
            return false;
    return check_entries(option, section, items, err);
}

static bool read_properties(const struct option *option, void *section, const struct entry *map,
                            struct error *err)
{
    bool ok = section_check_map(map->value, map->key, err);
    for (const struct entry *entry = map->value->entries; ok && entry != NULL; entry = entry->next) {
        char *text = NULL;
        if (entry->value->kind == NODE_LIST || entry->value->kind == NODE_MAP)
            error_set(err, ERROR_USAGE, "it takes a single value; write a name with dots as one key");
        else
            text = expand_variables(entry->value->text, entry->value->file, err);
        if (text == NULL || !option_add_property(option, section, entry->key, text, err)) {
            error_context(err, "%s: %s", option->key, value_quote(entry->key).text);
            ok = section_fail_at(entry->line, err);
        }
        free(text);
    }
    return ok;
}

static bool read_option(const struct place *place, const struct entry *entry, struct error *err)
{
    const struct option *option = find_within(place, entry->key);
    if (option == NULL)
        return refuse_key(place, entry, err);
    if (option->type == OPTION_PROPERTIES)
        return read_properties(option, place->section, entry, err);
    return option_is_list(option) ? read_list(option, place->section, entry, err)
                                  : read_value(option, place->section, entry, err);
}

static bool read_group(const struct place *outer, const struct entry *group, struct error *err)
{
    struct place place = {outer->scope, outer->section, group->key};
    if (place.scope == SCOPE_TABLE && (group->value->kind != NODE_MAP || group->value->entries == NULL)) {
        error_set(err, ERROR_USAGE, "%s: it takes the keys \"name\" and \"key\"", group->key);
        error_hint(err, "Write it as in {name: public.devices, key: [id]}.");
        return section_fail_at(group->line, err);
    }
    bool ok = section_check_map(group->value, group->key, err);
    for (const struct entry *entry = group->value->entries; ok && entry != NULL; entry = entry->next)
        ok = read_option(&place, entry, err);
    return ok;
}

bool section_read_key(enum option_scope scope, void *section, const struct entry *entry, struct error *err)
{
    struct place place = {scope, section, ""};
    return is_group(&place, entry->key) ? read_group(&place, entry, err) : read_option(&place, entry, err);
}

bool section_has_key(enum option_scope scope, const char *key)
{
    struct place place = {scope, NULL, ""};
    return is_group(&place, key) || find_within(&place, key) != NULL;
}

bool section_read(enum option_scope scope, void *section, const struct node *map, struct error *err)
{
    bool ok = true;
    for (const struct entry *entry = map->entries; ok && entry != NULL; entry = entry->next)
        ok = section_read_key(scope, section, entry, err);
    return ok;
}

static const struct entry *find_entry(const struct node *map, const char *key)
{
    char outer[32];
    const char *dot = strchr(key, '.');
    text_format(outer, sizeof outer, "%.*s", (int)strcspn(key, "."), key);
    const struct entry *entry = document_find(map, outer);
    return entry != NULL && dot != NULL ? document_find(entry->value, dot + 1) : entry;
}

bool section_fail_at_key(const struct node *map, const char *key, size_t line, struct error *err)
{
    const struct entry *entry = find_entry(map, key);
    error_context(err, "%s", key);
    return section_fail_at(entry != NULL ? entry->line : line, err);
}

bool section_load_files(enum option_scope scope, void *section, const struct node *map, const char *base,
                        struct error *err)
{
    for (const struct option *option = options; option->key != NULL; option++)
        if (option->scope == scope && find_entry(map, option->key) != NULL &&
            !option_load_file(option, section, base, err))
            return section_fail_at_key(map, option->key, map->line, err);
    return true;
}
