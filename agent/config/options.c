#include "agent/config/options.h"

#include "agent/config/address.h"
#include "agent/config/files.h"
#include "agent/config/terms.h"
#include "agent/config/value.h"
#include "core/base/memory.h"
#include "core/pg/url.h"
#include "feed/http/client.h"
#include "feed/http/port.h"
#include "feed/kafka/address.h"
#include "publisher/config.h"
#include "subscriber/config.h"

#include <stdlib.h>
#include <strings.h>

/* Steps to the scope's next row, or from NULL to its first. */
static bool next_option(enum option_scope scope, const struct option **option)
{
    *option = *option == NULL ? options : *option + 1;
    while ((*option)->key != NULL && (*option)->scope != scope)
        (*option)++;
    return (*option)->key != NULL;
}

static void *field_of(const struct option *option, const void *section)
{
    return (char *)section + option->offset;
}

static bool is_text(const struct option *option)
{
    return option->type == OPTION_PATH || option->type == OPTION_URL || option->type == OPTION_TARGET ||
           option->type == OPTION_LISTEN || option->type == OPTION_AGENT || option->type == OPTION_PROXY ||
           option->type == OPTION_TOKEN || option->type == OPTION_SLOT || option->type == OPTION_COLUMN ||
           option->type == OPTION_FILTER || option->type == OPTION_WEBHOOK;
}

static bool is_names(const struct option *option)
{
    return option->type == OPTION_COLUMNS || option->type == OPTION_NAMES || option->type == OPTION_FEEDS ||
           option->type == OPTION_WORDS;
}

static bool is_patterns(const struct option *option)
{
    return option->type == OPTION_PATTERNS || option->type == OPTION_PATTERN ||
           option->type == OPTION_TABLE || option->type == OPTION_DESTINATION;
}

static size_t scalar_size(const struct option *option)
{
    if (option->type == OPTION_BOOLEAN)
        return sizeof(bool);
    if (option->type == OPTION_DEDUP)
        return sizeof(struct dedup);
    return option->type == OPTION_CHOICE || option->type == OPTION_OPERATIONS ? sizeof(unsigned)
                                                                              : sizeof(int64_t);
}

static int find_choice(const struct option *option, const char *text)
{
    for (int i = 0; i < (int)COUNT_OF(option->choices); i++)
        if (option->choices[i] != NULL && strcasecmp(option->choices[i], text) == 0)
            return i;
    return -1;
}

const struct option *option_find(enum option_scope scope, const char *key)
{
    for (const struct option *option = NULL; next_option(scope, &option);)
        if (text_equal(option->key, key))
            return option;
    return NULL;
}

bool option_is_required(const struct option *option)
{
    return option->preset == NULL && option->unset == NULL;
}

bool option_is_list(const struct option *option)
{
    return option->type == OPTION_PATTERNS || is_names(option) || option->type == OPTION_OPERATIONS ||
           option->type == OPTION_RULES || option->type == OPTION_OVERRIDES || option->type == OPTION_FILES;
}

bool option_is_switch(const struct option *option)
{
    return option->type == OPTION_BOOLEAN || find_choice(option, "true") >= 0;
}

void option_add_placeholder(struct buffer *out, const struct option *option)
{
    static const char *const placeholders[] = {
        [OPTION_PATH] = "DIR",          [OPTION_URL] = "URL",
        [OPTION_TARGET] = "URL",        [OPTION_PROPERTIES] = "MAP",
        [OPTION_LISTEN] = "IP:PORT",    [OPTION_AGENT] = "URL",
        [OPTION_PROXY] = "URL",         [OPTION_WEBHOOK] = "URL",
        [OPTION_TOKEN] = "TOKEN",       [OPTION_FILE] = "FILE",
        [OPTION_NAMES] = "NAME",        [OPTION_FEEDS] = "FEED",
        [OPTION_RATE] = "RATE",         [OPTION_SLOT] = "NAME",
        [OPTION_CHOICE] = "",           [OPTION_BOOLEAN] = "true|false",
        [OPTION_DURATION] = "DURATION", [OPTION_COUNT] = "N",
        [OPTION_SIZE] = "SIZE",         [OPTION_PATTERNS] = "PATTERN",
        [OPTION_PATTERN] = "PATTERN",   [OPTION_TABLE] = "TABLE",
        [OPTION_DESTINATION] = "TABLE", [OPTION_COLUMN] = "COLUMN",
        [OPTION_COLUMNS] = "COLUMN",    [OPTION_OPERATIONS] = "OPERATION",
        [OPTION_FILTER] = "SQL",        [OPTION_DEDUP] = "",
        [OPTION_RULES] = "MAP",         [OPTION_OVERRIDES] = "MAP",
        [OPTION_WORDS] = "WORD",        [OPTION_FILES] = "FILE",
    };
    buffer_add_text(out, placeholders[option->type]);
    size_t start = out->size;
    for (size_t i = 0; i < COUNT_OF(option->choices); i++)
        if (option->choices[i] != NULL)
            buffer_format(out, "%s%s", out->size > start ? "|" : "", option->choices[i]);
}

static void add_amount(struct buffer *out, const struct option *option, int64_t amount)
{
    if (option->type == OPTION_DURATION && amount != 0)
        buffer_add_text(out, value_format_duration(amount).text);
    else if (option->type != OPTION_DURATION && option->type != OPTION_COUNT && amount == 0)
        buffer_add_text(out, "unlimited");
    else if (option->type == OPTION_RATE)
        buffer_format(out, "%llukB/s", (uint64_t)amount / KIB);
    else if (option->type == OPTION_SIZE && amount >= (int64_t)(1024 * GIB))
        buffer_format(out, "%lluTB", (uint64_t)amount / (1024 * GIB));
    else if (option->type == OPTION_SIZE)
        buffer_format(out, "%lluMB", (uint64_t)amount / MIB);
    else
        buffer_format(out, "%lld", (long long)amount);
}

void option_add_range(struct buffer *out, const struct option *option)
{
    if (option->least == 0 && option->most == 0)
        return;
    add_amount(out, option, option->least);
    buffer_add_text(out, " to ");
    add_amount(out, option, option->most);
}

static bool check_text(const struct option *option, const char *text, struct error *err)
{
    if (option->type == OPTION_TARGET && kafka_is_url(text))
        return kafka_parse_url(text, &(struct kafka_address){0}, err);
    static bool (*const checks[])(const char *, struct error *) = {
        [OPTION_URL] = url_check,
        [OPTION_TARGET] = url_check,
        [OPTION_LISTEN] = port_check,
        [OPTION_AGENT] = http_check_url,
        [OPTION_PROXY] = http_check_proxy,
        [OPTION_TOKEN] = value_token,
        [OPTION_SLOT] = value_slot_name,
        [OPTION_WEBHOOK] = value_webhook_url,
        [OPTION_FILTER] = term_check_filter,
    };
    return option->type >= COUNT_OF(checks) || checks[option->type] == NULL ||
           checks[option->type](text, err);
}

static bool set_text(const struct option *option, char **field, const char *text, struct error *err)
{
    char column[PATTERN_PART_SIZE];
    bool is_column = option->type == OPTION_COLUMN;
    if (!(is_column ? term_column(text, column, err) : check_text(option, text, err)))
        return false;
    free(*field);
    *field = memory_string(is_column ? column : text);
    return true;
}

static bool set_choice(const struct option *option, unsigned *field, const char *text, struct error *err)
{
    bool truth;
    if (option_is_switch(option) && value_boolean(text, &truth, err))
        text = truth ? "true" : "false";
    int choice = find_choice(option, text);
    if (choice >= 0) {
        *field = (unsigned)choice;
        return true;
    }
    error_set(err, ERROR_USAGE, "%s is not one of its values", value_quote(text).text);
    struct buffer choices = {0};
    option_add_placeholder(&choices, option);
    error_hint(err, "Write one of %s.", buffer_text(&choices));
    buffer_free(&choices);
    return false;
}

static bool set_dedup(const struct option *option, struct dedup *field, const char *text, struct error *err)
{
    /* Sections are compared byte by byte, so nothing of an earlier column may stay. */
    memset(field, 0, sizeof *field);
    const char *column = term_newest_column(text);
    if (column == NULL)
        return set_choice(option, &field->rule, text, err);
    field->rule = DEDUP_NEWEST;
    if (column[0] != '\0')
        return term_column(column, field->column, err);
    error_set(err, ERROR_USAGE, "\"newest\" needs a column");
    error_hint(err, "Name the column whose greater value wins, with no space, as in newest:updated_at.");
    return false;
}

static bool set_amount(const struct option *option, void *field, const char *text, struct error *err)
{
    if (option->most == 0 && strcasecmp(text, "unlimited") == 0) {
        *(uint64_t *)field = SIZE_UNLIMITED;
        return true;
    }
    int64_t amount;
    bool ok = option->type == OPTION_DURATION ? value_duration(text, &amount, err)
              : option->type == OPTION_SIZE   ? value_size(text, &amount, err)
              : option->type == OPTION_RATE   ? value_rate(text, &amount, err)
                                              : value_count(text, &amount, err);
    if (!ok)
        return false;
    if (amount >= option->least && (option->most == 0 || amount <= option->most)) {
        *(int64_t *)field = amount;
        return true;
    }
    struct buffer range = {0};
    option_add_range(&range, option);
    error_set(err, ERROR_USAGE, "%s is too %s", value_quote(text).text,
              amount < option->least ? "small" : "large");
    error_hint(err, "Choose a value from %s.", buffer_text(&range));
    buffer_free(&range);
    return false;
}

bool option_set(const struct option *option, void *section, const char *text, struct error *err)
{
    void *field = field_of(option, section);
    if (text[0] == '\0') {
        error_set(err, ERROR_USAGE, "its value is empty");
        error_hint(err, "Give it a value%s.", option_is_required(option) ? "" : ", or leave it out");
        return false;
    }
    if (is_text(option))
        return set_text(option, field, text, err);
    switch (option->type) {
    case OPTION_CHOICE:
        return set_choice(option, field, text, err);
    case OPTION_BOOLEAN:
        return value_boolean(text, field, err);
    case OPTION_PATTERNS:
    case OPTION_PATTERN:
        return patterns_add(field, text, err);
    case OPTION_TABLE:
        return term_add_table(text, field, err);
    case OPTION_DESTINATION:
        return term_add_destination(text, field, err);
    case OPTION_COLUMNS:
        return term_add_column(text, field, err);
    case OPTION_NAMES:
        return term_add_name(text, field, err);
    case OPTION_FEEDS:
        return address_add(text, field, err);
    case OPTION_WORDS: {
        struct name_list *words = field;
        *ARRAY_PUSH(words->items, words->count) = memory_string(text);
        return true;
    }
    case OPTION_FILE:
        ((struct named_file *)field)->path = memory_string(text);
        return true;
    case OPTION_FILES: {
        struct named_files *files = field;
        ARRAY_PUSH(files->items, files->count)->path = memory_string(text);
        return true;
    }
    case OPTION_OPERATIONS:
        return term_add_operations(text, field, err);
    case OPTION_DEDUP:
        return set_dedup(option, field, text, err);
    case OPTION_PROPERTIES:
    case OPTION_RULES:
    case OPTION_OVERRIDES:
        error_set(err, ERROR_USAGE, "an entry must be a map of keys and values, not a text");
        error_hint(err, "Write it as in {name: public.readings, dedup: merge}.");
        return false;
    default:
        return set_amount(option, field, text, err);
    }
}

bool option_add_property(const struct option *option, void *section, const char *key, const char *value,
                         struct error *err)
{
    if (!option->check_property(key, value, err))
        return false;
    properties_add(field_of(option, section), key, value);
    return true;
}

/* None for an option that names no file. */
static struct named_files files_of(const struct option *option, const void *field)
{
    if (option->type == OPTION_FILES)
        return *(const struct named_files *)field;
    return (struct named_files){(struct named_file *)field, option->type == OPTION_FILE};
}

bool option_load_file(const struct option *option, void *section, const char *base, struct error *err)
{
    struct named_files files = files_of(option, field_of(option, section));
    for (size_t i = 0; i < files.count; i++)
        if (!files_load(&files.items[i], base, err))
            return false;
    return true;
}

void option_start_list(const struct option *option, void *section)
{
    if (option->type == OPTION_OPERATIONS)
        *(unsigned *)field_of(option, section) = 0;
}

static bool has_value(const struct option *option, const void *field)
{
    if (is_names(option))
        return ((const struct name_list *)field)->count > 0;
    return is_patterns(option) ? ((const struct patterns *)field)->count > 0 : *(char *const *)field != NULL;
}

const struct option *options_missing(enum option_scope scope, const void *section)
{
    for (const struct option *option = NULL; next_option(scope, &option);)
        if (option_is_required(option) && !has_value(option, field_of(option, section)))
            return option;
    return NULL;
}

void options_preset(enum option_scope scope, void *section)
{
    struct error err;
    for (const struct option *option = NULL; next_option(scope, &option);)
        if (option->preset != NULL && !option_set(option, section, option->preset, &err))
            abort();
}

static void copy_file(struct named_file *into, const struct named_file *file)
{
    if (file->path != NULL)
        *into = (struct named_file){memory_string(file->path), memory_string(file->text)};
}

static void copy_files(struct named_files *into, const struct named_files *files)
{
    for (size_t i = 0; i < files->count; i++)
        copy_file(ARRAY_PUSH(into->items, into->count), &files->items[i]);
}

static void copy_properties(struct properties *into, const struct properties *properties)
{
    for (size_t i = 0; i < properties->count; i++)
        properties_add(into, properties->items[i].key, properties->items[i].value);
}

static void copy_rules(struct table_rules *into, const struct table_rules *rules)
{
    for (size_t i = 0; i < rules->count; i++)
        options_copy(SCOPE_TABLE, ARRAY_PUSH(into->items, into->count), &rules->items[i]);
}

static void copy_overrides(struct overrides *into, const struct overrides *overrides)
{
    for (size_t i = 0; i < overrides->count; i++)
        options_copy(SCOPE_OVERRIDE, ARRAY_PUSH(into->items, into->count), &overrides->items[i]);
}

void options_copy(enum option_scope scope, void *into, const void *section)
{
    for (const struct option *option = NULL; next_option(scope, &option);) {
        void *to = field_of(option, into);
        void *from = field_of(option, section);
        if (is_patterns(option))
            patterns_add_all(to, from);
        else if (is_names(option))
            name_list_add_all(to, from);
        else if (option->type == OPTION_PROPERTIES)
            copy_properties(to, from);
        else if (option->type == OPTION_FILE)
            copy_file(to, from);
        else if (option->type == OPTION_FILES)
            copy_files(to, from);
        else if (option->type == OPTION_RULES)
            copy_rules(to, from);
        else if (option->type == OPTION_OVERRIDES)
            copy_overrides(to, from);
        else if (!is_text(option))
            memcpy(to, from, scalar_size(option));
        else if (*(char **)from != NULL)
            *(char **)to = memory_string(*(char **)from);
    }
}

static bool patterns_equal(const struct patterns *a, const struct patterns *b)
{
    bool equal = a->count == b->count;
    for (size_t i = 0; equal && i < a->count; i++)
        equal = text_equal(a->items[i].schema, b->items[i].schema) &&
                text_equal(a->items[i].table, b->items[i].table);
    return equal;
}

static bool files_equal(struct named_files a, struct named_files b)
{
    bool equal = a.count == b.count;
    for (size_t i = 0; equal && i < a.count; i++)
        equal = text_same(a.items[i].path, b.items[i].path) && text_same(a.items[i].text, b.items[i].text);
    return equal;
}

static bool rules_equal(const struct table_rules *a, const struct table_rules *b)
{
    bool equal = a->count == b->count;
    for (size_t i = 0; equal && i < a->count; i++)
        equal = options_equal(SCOPE_TABLE, &a->items[i], &b->items[i]);
    return equal;
}

static bool overrides_equal(const struct overrides *a, const struct overrides *b)
{
    bool equal = a->count == b->count;
    for (size_t i = 0; equal && i < a->count; i++)
        equal = options_equal(SCOPE_OVERRIDE, &a->items[i], &b->items[i]);
    return equal;
}

static bool fields_equal(const struct option *option, const void *a, const void *b)
{
    if (is_patterns(option))
        return patterns_equal(a, b);
    if (is_names(option))
        return name_list_equal(a, b);
    if (option->type == OPTION_PROPERTIES)
        return properties_equal(a, b);
    if (option->type == OPTION_FILE || option->type == OPTION_FILES)
        return files_equal(files_of(option, a), files_of(option, b));
    if (option->type == OPTION_RULES)
        return rules_equal(a, b);
    if (option->type == OPTION_OVERRIDES)
        return overrides_equal(a, b);
    if (!is_text(option))
        return memcmp(a, b, scalar_size(option)) == 0;
    return text_same(*(char *const *)a, *(char *const *)b);
}

bool options_equal(enum option_scope scope, const void *a, const void *b)
{
    for (const struct option *option = NULL; next_option(scope, &option);)
        if (!fields_equal(option, field_of(option, a), field_of(option, b)))
            return false;
    return true;
}

static void free_file(struct named_file *file)
{
    free(file->path);
    free(file->text);
}

static void free_files(struct named_files *files)
{
    for (size_t i = 0; i < files->count; i++)
        free_file(&files->items[i]);
    free(files->items);
}

static void free_rules(struct table_rules *rules)
{
    for (size_t i = 0; i < rules->count; i++)
        options_free(SCOPE_TABLE, &rules->items[i]);
    free(rules->items);
}

static void free_overrides(struct overrides *overrides)
{
    for (size_t i = 0; i < overrides->count; i++)
        options_free(SCOPE_OVERRIDE, &overrides->items[i]);
    free(overrides->items);
}

void options_free(enum option_scope scope, void *section)
{
    for (const struct option *option = NULL; next_option(scope, &option);) {
        if (is_patterns(option))
            patterns_free(field_of(option, section));
        else if (is_names(option))
            name_list_free(field_of(option, section));
        else if (option->type == OPTION_PROPERTIES)
            properties_free(field_of(option, section));
        else if (option->type == OPTION_FILE)
            free_file(field_of(option, section));
        else if (option->type == OPTION_FILES)
            free_files(field_of(option, section));
        else if (option->type == OPTION_RULES)
            free_rules(field_of(option, section));
        else if (option->type == OPTION_OVERRIDES)
            free_overrides(field_of(option, section));
        else if (is_text(option))
            free(*(char **)field_of(option, section));
    }
}
