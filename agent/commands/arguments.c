#include "agent/commands/arguments.h"

#include "agent/config/kafka_keys.h"
#include "agent/config/load.h"
#include "agent/config/value.h"
#include "agent/config/whole.h"
#include "agent/control/folder.h"
#include "core/base/memory.h"
#include "core/base/nearest.h"
#include "core/pg/url.h"

#include <stdlib.h>

#define DEFAULT_NAME "main"

const struct flag_row flag_rows[FLAG_COUNT] = {
    [FLAG_NAME] = {"name", 0, "NAME",
                   "The name of the publication and the subscription. Default: " DEFAULT_NAME "."},
    [FLAG_ONCE] = {"once", 0, NULL, "Exit when all that was committed before the start is on the target."},
    [FLAG_SQL] = {"sql", 0, NULL, "Print the fixes as an SQL script."},
    [FLAG_SIDE] = {"side", 0, "source|target", "Only the statements for that server."},
    [FLAG_TABLE] = {"table", 0, "PATTERN", "Only these tables. May be repeated."},
    [FLAG_REPAIR] = {"repair", 0, NULL, "Mend the differences."},
    [FLAG_ACCEPT] = {"accept", 0, "ID", "Agree to what the error with this id asks."},
    [FLAG_NEW_SOURCE] = {"new-source", 0, NULL, "Go on with a replaced source, and keep the old rows."},
    [FLAG_THROUGH] = {"committed-through", 0, "TIME",
                      "An ISO 8601 time with a zone, by the source's clock. Default: now."},
    [FLAG_TIMEOUT] = {"timeout", 0, "DURATION", "How long to wait. Default: 60s."},
    [FLAG_FROM] = {"from", 0, "TIME",
                   "Only rows with this event time or a later one. ISO 8601, with a zone."},
    [FLAG_TO] = {"to", 0, "TIME", "Only rows with an earlier event time than this."},
    [FLAG_ON] = {"on", 0, "NAME",
                 "The publication, subscription or peer that is meant, where there are several."},
    [FLAG_EXPLAIN] = {"explain", 0, NULL, "Print the plan, and do not run it."},
    [FLAG_FOLLOW] =
        {"follow", 0, NULL,
         "Print changes as they come: from where a condition on `_lsn` or `_commit_time` starts, else from now on."},
    [FLAG_FORMAT] = {"format", 0, "FORMAT", "`table`, `json` or `csv`. Default: `table`."},
    [FLAG_RAW] = {"raw", 0, NULL,
                  "With `--format csv`: values exactly as stored, for programs and not for spreadsheets."},
    [FLAG_ALLOW_GAPS] = {"allow-gaps", 0, NULL,
                         "Only warn where the answer or the target is not complete: go on, and exit with 0."},
    [FLAG_MAX_COST] = {"max-cost", 0, "N",
                       "Refuse a query that would read more rows than this. Default: `max_query_cost`."},
    [FLAG_JSON] = {"json", 0, NULL, "Print JSON."},
    [FLAG_WATCH] = {"watch", 0, NULL, "Print it anew every second; with --json, one object a line."},
    [FLAG_WEB] = {"web", 0, NULL, "Print the address of the status page, with the admin token."},
    [FLAG_KEEP_ROLLBACK] = {"keep-rollback", 0, NULL, "Replicate back to the old database afterwards."},
    [FLAG_YES] = {"yes", 'y', NULL, "Do not ask. Needed where there is no terminal."},
    [FLAG_DRY_RUN] = {"dry-run", 0, NULL, "Say what would happen, and change nothing."},
    [FLAG_DURATION] = {"duration", 0, "DURATION",
                       "How long to write, from 1s to 10m. Default: " DEMO_DEFAULT_DURATION "."},
    [FLAG_POSTGRES] =
        {"postgres", 0, "DIR",
         "The folder with the programs postgres and initdb. Default: on the PATH, where pg_config "
         "points, or the newest in /usr/lib/postgresql."},
    [FLAG_CONFIG] = {"config", 'c', "FILE", "The configuration file, which may name the state folder."},
    [FLAG_STATE] = {"state", 0, "DIR", "The state folder. Default: the file's, or $XDG_STATE_HOME/runnel."},
    [FLAG_VERBOSE] = {"verbose", 'v', NULL, "Log the details too."},
    [FLAG_HELP] = {"help", 'h', NULL, "Print the command's help."},
};

/* Where the parser stands. */
struct cursor {
    char **words;   /* the next one */
    char name[64];  /* of the current flag, with its dashes */
    char *attached; /* what follows its "=", or NULL */
};

bool syntax_takes_flag(const struct syntax *syntax, enum flag flag)
{
    unsigned common = syntax->is_standalone ? 0 : TAKES(FLAG_STATE) | TAKES(FLAG_VERBOSE);
    return ((syntax->flags | common | TAKES(FLAG_HELP)) & TAKES(flag)) != 0;
}

bool syntax_takes_option(const struct syntax *syntax, const struct option *option)
{
    bool is_login =
        option->type == OPTION_URL || option->type == OPTION_TARGET || option->type == OPTION_SLOT;
    return option->flag != NULL &&
           (syntax->settings == SETTINGS_ALL || (syntax->settings == SETTINGS_LOGIN && is_login));
}

static bool is_flag(const char *word)
{
    return word[0] == '-' && word[1] != '\0';
}

static bool is_named(const struct cursor *cursor, const char *name)
{
    return text_starts_with(cursor->name, "--") && text_equal(cursor->name + 2, name);
}

static char *take_value(struct cursor *cursor, struct error *err)
{
    char *value = cursor->attached;
    if (value == NULL && *cursor->words != NULL && !text_starts_with(*cursor->words, "--"))
        value = *cursor->words++;
    if (value != NULL && value[0] != '\0')
        return value;
    error_set(err, ERROR_USAGE, "%s needs a value", cursor->name);
    return NULL;
}

static bool refuse_repeat(const struct cursor *cursor, struct error *err)
{
    error_set(err, ERROR_USAGE, "%s is given twice", cursor->name);
    return false;
}

static bool read_flag(struct arguments *arguments, enum flag flag, struct cursor *cursor, struct error *err)
{
    if (flag_rows[flag].placeholder == NULL) {
        arguments->flags[flag] = "";
        if (cursor->attached != NULL)
            error_set(err, ERROR_USAGE, "%s takes no value", cursor->name);
        return cursor->attached == NULL;
    }
    if (arguments->flags[flag] != NULL && flag != FLAG_TABLE)
        return refuse_repeat(cursor, err);
    arguments->flags[flag] = take_value(cursor, err);
    if (arguments->flags[flag] != NULL && flag == FLAG_TABLE)
        json_array_append_new(arguments->tables, text_to_json(arguments->flags[flag]));
    return arguments->flags[flag] != NULL;
}

static void hide_password(char *url)
{
    struct error ignored;
    if (url_check(url, &ignored) && !url_has_password(url) && strstr(url, "password") == NULL)
        return;
    size_t length = strlen(url);
    memset(url, 0, length);
    text_copy(url, length + 1, "(hidden)");
}

/* Adds a setting for `first`, and for each later row with the same flag. */
static bool read_setting(struct arguments *arguments, const struct option *first, struct cursor *cursor,
                         struct error *err)
{
    for (size_t i = 0; i < arguments->setting_count; i++)
        if (arguments->settings[i].option == first && first->type != OPTION_PATTERNS)
            return refuse_repeat(cursor, err);
    bool is_bare = option_is_switch(first) && cursor->attached == NULL &&
                   (*cursor->words == NULL || is_flag(*cursor->words));
    char *value = is_bare ? NULL : take_value(cursor, err);
    if (!is_bare && value == NULL)
        return false;
    for (const struct option *option = first; option->key != NULL; option++)
        if (option->flag != NULL && text_equal(option->flag, first->flag))
            *ARRAY_PUSH(arguments->settings, arguments->setting_count) =
                (struct setting){option, memory_string(is_bare ? "true" : value)};
    if (value != NULL && (first->type == OPTION_URL || first->type == OPTION_TARGET))
        hide_password(value);
    return true;
}

static bool read_any_flag(struct arguments *arguments, const struct syntax *syntax, struct cursor *cursor,
                          struct error *err)
{
    struct nearest nearest = {.word = cursor->name + strspn(cursor->name, "-")};
    for (enum flag flag = 0; flag < FLAG_COUNT; flag++) {
        const struct flag_row *row = &flag_rows[flag];
        if (!syntax_takes_flag(syntax, flag))
            continue;
        if (is_named(cursor, row->name) || (strlen(cursor->name) == 2 && cursor->name[1] == row->letter))
            return read_flag(arguments, flag, cursor, err);
        nearest_offer(&nearest, row->name);
    }
    for (const struct option *option = options; option->key != NULL; option++) {
        if (!syntax_takes_option(syntax, option))
            continue;
        if (is_named(cursor, option->flag))
            return read_setting(arguments, option, cursor, err);
        nearest_offer(&nearest, option->flag);
    }
    error_set(err, ERROR_USAGE, "unknown flag %s", value_quote(cursor->name).text);
    if (text_equal(cursor->name, "-c") || is_named(cursor, "config"))
        error_hint(err, "To run a configuration file, use \"runnel run -c FILE\".");
    else
        error_hint(err, "The nearest flag of this command is --%s.", nearest.best);
    return false;
}

static bool read_operand(struct arguments *arguments, const struct syntax *syntax, const char *word,
                         struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(syntax->operands) && syntax->operands[i] != NULL; i++) {
        if (arguments->operands[i] == NULL) {
            arguments->operands[i] = word;
            return !text_equal(syntax->operands[i], "NAME") || value_task_reference(word, err);
        }
    }
    if (syntax->takes_more && text_is_utf8(word))
        return json_array_append_new(arguments->rest, json_string(word)) == 0;
    error_set(err, ERROR_USAGE, "%s is not expected here", value_quote(word).text);
    error_hint(err, "Put a flag before each value, and quotes around one that has spaces or *.");
    return false;
}

bool arguments_parse(struct arguments *arguments, const struct syntax *syntax, char **words,
                     struct error *err)
{
    *arguments = (struct arguments){.tables = json_array(), .rest = json_array()};
    for (struct cursor cursor = {.words = words}; *cursor.words != NULL;) {
        char *word = *cursor.words++;
        size_t length = strcspn(word, "=");
        text_copy(cursor.name, LESSER(length + 1, sizeof cursor.name), word);
        cursor.attached = word[length] == '=' ? word + length + 1 : NULL;
        if (!(is_flag(word) ? read_any_flag(arguments, syntax, &cursor, err)
                            : read_operand(arguments, syntax, word, err)))
            return false;
    }
    for (size_t i = 0; i < syntax->required_operands && arguments->flags[FLAG_HELP] == NULL; i++) {
        if (arguments->operands[i] == NULL) {
            error_set(err, ERROR_USAGE, "%s is missing", syntax->operands[i]);
            error_hint(err,
                       "\"runnel status\" shows names, tables and error ids. \"runnel sync\" names its tasks "
                       "\"" DEFAULT_NAME "\".");
            return false;
        }
    }
    return true;
}

void arguments_free(struct arguments *arguments)
{
    for (size_t i = 0; i < arguments->setting_count; i++)
        free(arguments->settings[i].value);
    free(arguments->settings);
    json_decref(arguments->tables);
    json_decref(arguments->rest);
    *arguments = (struct arguments){0};
}

static bool add_task(const struct arguments *arguments, struct config *config, enum task_kind kind,
                     const char *name, struct error *err)
{
    struct task_config *task = config_add(config, kind, name);
    if (kind == TASK_SUBSCRIPTION)
        *ARRAY_PUSH(task->section.from.items, task->section.from.count) = memory_string(name);
    for (size_t i = 0; i < arguments->setting_count; i++) {
        const struct setting *setting = &arguments->settings[i];
        if (setting->option->scope == task_kind_scope(kind) &&
            !option_set(setting->option, &task->section, setting->value, err)) {
            error_context(err, "--%s", setting->option->flag);
            return false;
        }
    }
    const struct option *missing = options_missing(task_kind_scope(kind), &task->section);
    if (missing != NULL) {
        error_set(err, ERROR_USAGE, "--%s is missing", missing->flag);
        error_hint(err, "Add --%s postgresql://user@host:5432/database.", missing->flag);
    }
    task_config_complete(task);
    config_note_source(config, task);
    for (size_t i = 0; missing == NULL && kind == TASK_SUBSCRIPTION && i < arguments->setting_count; i++) {
        const struct option *option = arguments->settings[i].option;
        if (option->scope == SCOPE_SUBSCRIPTION &&
            !kafka_keys_check(&task->section.subscription, option->key, err)) {
            error_context(err, "--%s", option->flag);
            return false;
        }
    }
    if (missing == NULL && !whole_check(config, task, err)) {
        error_context(err, "--schema");
        return false;
    }
    return missing == NULL;
}

bool arguments_config(const struct arguments *arguments, struct config *config, struct error *err)
{
    const char *file = arguments->flags[FLAG_CONFIG];
    const char *name = arguments->flags[FLAG_NAME];
    if (file != NULL && (arguments->setting_count > 0 || name != NULL)) {
        error_set(err, ERROR_USAGE, "-c and --%s do not go together",
                  name != NULL ? "name" : arguments->settings[0].option->flag);
        error_hint(err, "Give the settings either in the file or as flags.");
        return false;
    }
    if (file != NULL)
        return config_load(config, file, CONFIG_WHOLE, err);
    if (name == NULL)
        name = DEFAULT_NAME;
    bool ok = value_task_name(name, err) && add_task(arguments, config, TASK_PUBLICATION, name, err) &&
              add_task(arguments, config, TASK_SUBSCRIPTION, name, err);
    if (ok)
        whole_note_readers(config);
    else
        config_free(config);
    return ok;
}

char *arguments_state(const struct arguments *arguments, const struct config *config, struct error *err)
{
    const char *file = arguments->flags[FLAG_CONFIG];
    if (arguments->flags[FLAG_STATE] != NULL || file == NULL)
        return folder_resolve(arguments->flags[FLAG_STATE], err);
    if (config != NULL)
        return folder_resolve(config->state, err);
    struct config loaded = {0};
    char *state =
        config_load(&loaded, file, CONFIG_STATE_ONLY, err) ? folder_resolve(loaded.state, err) : NULL;
    config_free(&loaded);
    return state;
}
