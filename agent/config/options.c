#include "agent/config/options.h"

#include "agent/config/value.h"
#include "core/base/memory.h"
#include "core/pg/url.h"
#include "publisher/config.h"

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
    return option->type == OPTION_PATH || option->type == OPTION_URL || option->type == OPTION_NAME ||
           option->type == OPTION_SLOT;
}

static size_t scalar_size(const struct option *option)
{
    if (option->type == OPTION_BOOLEAN)
        return sizeof(bool);
    return option->type == OPTION_CHOICE ? sizeof(unsigned) : sizeof(int64_t);
}

static int find_choice(const struct option *option, const char *text)
{
    for (int i = 0; option->choices[i] != NULL; i++)
        if (strcasecmp(option->choices[i], text) == 0)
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

bool option_is_switch(const struct option *option)
{
    return option->type == OPTION_BOOLEAN || find_choice(option, "true") >= 0;
}

void option_add_placeholder(struct buffer *out, const struct option *option)
{
    static const char *const placeholders[] = {
        [OPTION_PATH] = "DIR",          [OPTION_URL] = "URL", [OPTION_NAME] = "NAME",
        [OPTION_SLOT] = "NAME",         [OPTION_CHOICE] = "", [OPTION_BOOLEAN] = "true|false",
        [OPTION_DURATION] = "DURATION", [OPTION_COUNT] = "N", [OPTION_SIZE] = "SIZE",
        [OPTION_PATTERNS] = "PATTERN",
    };
    buffer_add_text(out, placeholders[option->type]);
    for (size_t i = 0; option->choices[i] != NULL; i++)
        buffer_format(out, "%s%s", i > 0 ? "|" : "", option->choices[i]);
}

static void add_amount(struct buffer *out, const struct option *option, int64_t amount)
{
    if (option->type == OPTION_DURATION && amount != 0)
        buffer_add_text(out, value_format_duration(amount).text);
    else if (option->type == OPTION_SIZE && amount == 0)
        buffer_add_text(out, "unlimited");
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

void options_refuse_unsupported(struct error *err, const char *what, const char *name)
{
    error_set(err, ERROR_USAGE, "the %s \"%s\" is not supported by this release of Runnel", what, name);
    error_hint(err, "\"runnel help reference\" lists all that is.");
}

static bool check_text(const struct option *option, const char *text, struct error *err)
{
    if (option->type == OPTION_URL && text_starts_with(text, "kafka://")) {
        options_refuse_unsupported(err, "kind of URL", "kafka://");
        return false;
    }
    if (option->type == OPTION_NAME && strstr(text, "://") != NULL) {
        error_set(err, ERROR_USAGE, "a URL is not supported here by this release of Runnel");
        error_hint(err, "Name a publication of the same file.");
        return false;
    }
    if (option->type == OPTION_URL)
        return url_check(text, err);
    if (option->type == OPTION_NAME)
        return value_task_name(text, err);
    return option->type != OPTION_SLOT || value_slot_name(text, err);
}

static bool set_text(const struct option *option, char **field, const char *text, struct error *err)
{
    if (!check_text(option, text, err))
        return false;
    free(*field);
    *field = memory_string(text);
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
    if (option->unsupported != NULL && strcasecmp(text, option->unsupported) == 0)
        options_refuse_unsupported(err, "value", option->unsupported);
    else
        error_set(err, ERROR_USAGE, "%s is not one of its values", value_quote(text).text);
    struct buffer choices = {0};
    option_add_placeholder(&choices, option);
    error_hint(err, "Write one of %s.", buffer_text(&choices));
    buffer_free(&choices);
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
    if (option->type == OPTION_CHOICE)
        return set_choice(option, field, text, err);
    if (option->type == OPTION_BOOLEAN)
        return value_boolean(text, field, err);
    if (option->type == OPTION_PATTERNS)
        return patterns_add(field, text, err);
    return set_amount(option, field, text, err);
}

const struct option *options_missing(enum option_scope scope, const void *section)
{
    for (const struct option *option = NULL; next_option(scope, &option);)
        if (option_is_required(option) && *(char **)field_of(option, section) == NULL)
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

static void copy_patterns(struct patterns *into, const struct patterns *patterns)
{
    for (size_t i = 0; i < patterns->count; i++)
        *ARRAY_PUSH(into->items, into->count) = patterns->items[i];
}

void options_copy(enum option_scope scope, void *into, const void *section)
{
    for (const struct option *option = NULL; next_option(scope, &option);) {
        void *to = field_of(option, into);
        void *from = field_of(option, section);
        if (option->type == OPTION_PATTERNS)
            copy_patterns(to, from);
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

static bool fields_equal(const struct option *option, const void *a, const void *b)
{
    if (option->type == OPTION_PATTERNS)
        return patterns_equal(a, b);
    if (!is_text(option))
        return memcmp(a, b, scalar_size(option)) == 0;
    const char *a_text = *(char *const *)a;
    const char *b_text = *(char *const *)b;
    return a_text == NULL || b_text == NULL ? a_text == b_text : text_equal(a_text, b_text);
}

bool options_equal(enum option_scope scope, const void *a, const void *b)
{
    for (const struct option *option = NULL; next_option(scope, &option);)
        if (!fields_equal(option, field_of(option, a), field_of(option, b)))
            return false;
    return true;
}

void options_free(enum option_scope scope, void *section)
{
    for (const struct option *option = NULL; next_option(scope, &option);) {
        if (option->type == OPTION_PATTERNS)
            patterns_free(field_of(option, section));
        else if (is_text(option))
            free(*(char **)field_of(option, section));
    }
}
