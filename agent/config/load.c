#include "agent/config/load.h"

#include "agent/config/contradictions.h"
#include "agent/config/document.h"
#include "agent/config/expand.h"
#include "agent/config/value.h"
#include "core/base/memory.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

static const char *const unsupported_keys[][9] = {
    [SCOPE_FILE] = {"listen", "metrics_listen", "tls", "peers", "alerts"},
    [SCOPE_PUBLICATION] = {"offer_to", "max_rate"},
    [SCOPE_SUBSCRIPTION] = {"token", "token_file", "ca", "cert", "key", "format", "kafka"},
    [SCOPE_TABLE] = {NULL},
    [SCOPE_OVERRIDE] = {NULL},
};

/* A map whose keys are options. */
struct place {
    enum option_scope scope;
    void *section;
    const char *group; /* "journal" inside that map, else "" */
};

static bool read_section(enum option_scope scope, void *section, const struct node *map, struct error *err);

static bool fail_at(size_t line, struct error *err)
{
    error_context(err, "line %zu", line);
    return false;
}

static bool is_listed(const char *const *keys, const char *key)
{
    while (*keys != NULL && !text_equal(*keys, key))
        keys++;
    return *keys != NULL;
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
        [SCOPE_PUBLICATION] = "in a publication",
        [SCOPE_SUBSCRIPTION] = "in a subscription",
        [SCOPE_TABLE] = "in an entry of a publication's \"tables\"",
        [SCOPE_OVERRIDE] = "in an entry of a subscription's \"overrides\"",
    };
    struct nearest nearest = {.word = key};
    if (place->scope == SCOPE_FILE) {
        nearest_offer(&nearest, task_kind_plural(TASK_PUBLICATION));
        nearest_offer(&nearest, task_kind_plural(TASK_SUBSCRIPTION));
    }
    if (place->scope == SCOPE_PUBLICATION && place->group[0] == '\0')
        nearest_offer(&nearest, "journal");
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
    if (is_listed(unsupported_keys[place->scope], entry->key)) {
        options_refuse_unsupported(err, "key", entry->key);
    } else {
        error_set(err, ERROR_USAGE, "unknown key %s", value_quote(entry->key).text);
        hint_at_key(place, entry->key, err);
    }
    return fail_at(entry->line, err);
}

/* A key with nothing under it counts as an empty map. */
static bool check_map(const struct node *node, const char *what, struct error *err)
{
    if (node->kind == NODE_MAP || node->kind == NODE_NULL)
        return true;
    error_set(err, ERROR_USAGE, "%s must be a map of keys and values, not %s", what,
              node->kind == NODE_LIST ? "a list" : "a text");
    error_hint(err, "Write \"key: value\" on each line, with a space after the colon and no dash before.");
    return fail_at(node->line, err);
}

static bool read_value(const struct option *option, void *section, const struct entry *entry,
                       struct error *err)
{
    const struct node *node = entry->value;
    char *text = NULL;
    if (node->kind == NODE_LIST || node->kind == NODE_MAP)
        error_set(err, ERROR_USAGE, "it takes a single value, not a %s",
                  node->kind == NODE_LIST ? "list" : "map");
    else
        text = expand_variables(node->kind == NODE_NULL ? "" : node->text, err);
    bool ok = text != NULL && option_set(option, section, text, err);
    free(text);
    if (!ok)
        error_context(err, "%s", option->key);
    return ok || fail_at(entry->line, err);
}

/* Reads an entry of `tables` or `overrides`. */
static bool read_entry(enum option_scope scope, void *section, const struct entry *item, struct error *err)
{
    if (!read_section(scope, section, item->value, err))
        return false;
    const struct option *missing = options_missing(scope, section);
    if (missing == NULL)
        return true;
    error_set(err, ERROR_USAGE, "this entry lacks the key \"%s\"", missing->key);
    error_hint(err, "Add it, or take away the dash that sets these keys apart from the entry above.");
    return fail_at(item->line, err);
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
        } else if (item->value->kind == NODE_MAP && lone_name(item->value) == NULL) {
            const struct table_rules *rules = &((const struct publication_config *)section)->rules;
            ok = contradictions_check_rule(rules, &rules->items[index++], &key, err);
        }
        if (!ok) {
            error_context(err, "%s", key);
            return fail_at(document_find(item->value, key)->line, err);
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
    if (items == NULL && option->type != OPTION_OVERRIDES && !text_equal(option->key, "exclude_tables")) {
        error_set(err, ERROR_USAGE, "%s: the list is empty", option->key);
        error_hint(err, "List at least one, or leave the key out (default: %s).",
                   option->preset != NULL ? option->preset : option->unset);
        return fail_at(entry->line, err);
    }
    option_start_list(option, section);
    for (const struct entry *item = items; item != NULL; item = item->next)
        if (!read_item(option, section, item, err))
            return false;
    return check_entries(option, section, items, err);
}

static bool read_option(const struct place *place, const struct entry *entry, struct error *err)
{
    const struct option *option = find_within(place, entry->key);
    if (option == NULL)
        return refuse_key(place, entry, err);
    return option_is_list(option) ? read_list(option, place->section, entry, err)
                                  : read_value(option, place->section, entry, err);
}

static bool read_group(const struct place *outer, const struct entry *group, struct error *err)
{
    struct place place = {outer->scope, outer->section, group->key};
    if (place.scope == SCOPE_TABLE && (group->value->kind != NODE_MAP || group->value->entries == NULL)) {
        error_set(err, ERROR_USAGE, "%s: it takes the keys \"name\" and \"key\"", group->key);
        error_hint(err, "Write it as in {name: public.devices, key: [id]}.");
        return fail_at(group->line, err);
    }
    bool ok = check_map(group->value, group->key, err);
    for (const struct entry *entry = group->value->entries; ok && entry != NULL; entry = entry->next)
        ok = read_option(&place, entry, err);
    return ok;
}

static bool read_section(enum option_scope scope, void *section, const struct node *map, struct error *err)
{
    struct place place = {scope, section, ""};
    bool ok = true;
    for (const struct entry *entry = map->entries; ok && entry != NULL; entry = entry->next)
        ok = is_group(&place, entry->key) ? read_group(&place, entry, err) : read_option(&place, entry, err);
    return ok;
}

static bool check_from(const struct config *config, const char *from, struct error *err)
{
    if (config_find(config, TASK_PUBLICATION, from) != NULL)
        return true;
    struct nearest nearest = {.word = from};
    for (size_t i = 0; i < config->task_count; i++)
        if (config->tasks[i].kind == TASK_PUBLICATION)
            nearest_offer(&nearest, config->tasks[i].name);
    error_set(err, ERROR_USAGE, "from: this file has no publication named \"%s\"", from);
    if (nearest.best != NULL)
        error_hint(err, "The nearest name is \"%s\".", nearest.best);
    else
        error_hint(err, "Add it under \"publications:\".");
    return false;
}

static bool check_slot(const struct config *config, const struct task_config *task, struct error *err)
{
    const struct publication_config *mine = &task->section.publication;
    for (const struct task_config *earlier = config->tasks; earlier < task; earlier++) {
        const struct publication_config *other = &earlier->section.publication;
        if (other->slot != NULL && text_equal(other->slot, mine->slot) &&
            text_equal(other->source, mine->source)) {
            error_set(err, ERROR_USAGE, "slot: publication \"%s\" already uses \"%s\" on the same source",
                      other->name, mine->slot);
            error_hint(err, "Give each publication a slot of its own.");
            return false;
        }
    }
    return true;
}

static bool check_task(const struct config *config, const struct task_config *task, const struct entry *named,
                       struct error *err)
{
    const struct option *missing = options_missing(task_kind_scope(task->kind), &task->section);
    if (missing != NULL) {
        error_set(err, ERROR_USAGE, "%s \"%s\" lacks the key \"%s\"", task_kind_name(task->kind), task->name,
                  missing->key);
        error_hint(err, "Add it, indented under \"%s:\". %s", task->name, missing->help);
        return fail_at(named->line, err);
    }
    if (task->kind == TASK_SUBSCRIPTION)
        return check_from(config, task->section.subscription.from, err) ||
               fail_at(document_find(named->value, "from")->line, err);
    const struct entry *slot = document_find(named->value, "slot");
    return slot == NULL || check_slot(config, task, err) || fail_at(slot->line, err);
}

static bool read_task(struct config *config, enum task_kind kind, const struct entry *named,
                      struct error *err)
{
    if (!value_task_name(named->key, err))
        return fail_at(named->line, err);
    char what[96];
    text_format(what, sizeof what, "%s \"%s\"", task_kind_name(kind), named->key);
    if (!check_map(named->value, what, err)) {
        if (option_find(task_kind_scope(kind), named->key) != NULL)
            error_hint(err, "Put a name of your choice under \"%s:\", and indent \"%s\" under that name.",
                       task_kind_plural(kind), named->key);
        return false;
    }
    struct task_config *task = config_add(config, kind, named->key);
    return read_section(task_kind_scope(kind), &task->section, named->value, err) &&
           check_task(config, task, named, err);
}

static bool read_tasks(struct config *config, enum task_kind kind, const struct node *root, struct error *err)
{
    const struct entry *tasks = document_find(root, task_kind_plural(kind));
    if (tasks == NULL)
        return true;
    bool ok = check_map(tasks->value, tasks->key, err);
    for (const struct entry *named = tasks->value->entries; ok && named != NULL; named = named->next)
        ok = read_task(config, kind, named, err);
    return ok;
}

static bool read_root(struct config *config, const struct node *root, enum config_extent extent,
                      struct error *err)
{
    struct place place = {SCOPE_FILE, config, ""};
    bool ok = check_map(root, "the file", err);
    for (const struct entry *entry = root->entries; ok && entry != NULL; entry = entry->next)
        if (!text_equal(entry->key, task_kind_plural(TASK_PUBLICATION)) &&
            !text_equal(entry->key, task_kind_plural(TASK_SUBSCRIPTION)))
            ok = read_option(&place, entry, err);
    if (!ok || extent == CONFIG_STATE_ONLY)
        return ok;
    if (!read_tasks(config, TASK_PUBLICATION, root, err) || !read_tasks(config, TASK_SUBSCRIPTION, root, err))
        return false;
    if (config->task_count == 0) {
        error_set(err, ERROR_USAGE, "it has no publications");
        error_hint(err, "\"runnel help reference\" shows an example.");
    }
    return config->task_count > 0;
}

bool config_parse(struct config *config, struct bytes text, enum config_extent extent, struct error *err)
{
    struct arena arena = {0};
    const struct node *root = document_parse(text, &arena, err);
    bool ok = root != NULL && read_root(config, root, extent, err);
    arena_free(&arena);
    if (!ok)
        config_free(config);
    return ok;
}

/* Reads one byte more than is allowed, so that the parser sees the excess. */
static bool read_file(const char *path, struct buffer *text, struct error *err)
{
    FILE *file = fopen(path, "re");
    if (file != NULL)
        text->size = fread(buffer_room(text, DOCUMENT_MAX_BYTES + 1), 1, DOCUMENT_MAX_BYTES + 1, file);
    bool ok = file != NULL && !ferror(file);
    if (!ok)
        error_set_errno(err, ERROR_USAGE, "cannot read the configuration file %s", value_quote(path).text);
    if (file != NULL)
        (void)fclose(file);
    return ok;
}

static void anchor_state(struct config *config, const char *path)
{
    char *written = config->state;
    const char *slash = strrchr(path, '/');
    const char *home = getenv("HOME");
    if (written == NULL || written[0] == '/')
        return;
    if (text_starts_with(written, "~/") && home != NULL)
        config->state = memory_format("%s%s", home, written + 1);
    else
        config->state = memory_format("%.*s%s", slash != NULL ? (int)(slash + 1 - path) : 0, path, written);
    free(written);
}

bool config_load(struct config *config, const char *path, enum config_extent extent, struct error *err)
{
    struct buffer text = {0};
    bool ok = read_file(path, &text, err);
    if (ok && !config_parse(config, buffer_bytes(&text), extent, err)) {
        error_context(err, "%s", path);
        ok = false;
    }
    buffer_free(&text);
    anchor_state(config, path);
    return ok;
}
