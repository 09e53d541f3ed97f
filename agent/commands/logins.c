#include "agent/commands/logins.h"

#include "agent/commands/commands.h"
#include "agent/config/load.h"
#include "agent/config/value.h"
#include "agent/cutover/ways.h"
#include "core/base/log.h"

#include <stdlib.h>

static void add_login(json_t *request, enum task_kind kind, const char *key, const char *value)
{
    if (value != NULL)
        json_object_set_new(json_object_get(request, task_kind_name(kind)), key, text_to_json(value));
}

static void add_properties(json_t *request, const struct properties *kafka)
{
    json_t *object = json_object();
    for (size_t i = 0; i < kafka->count; i++)
        json_object_set_new(object, kafka->items[i].key, text_to_json(kafka->items[i].value));
    json_object_set_new(json_object_get(request, task_kind_name(TASK_SUBSCRIPTION)), "properties", object);
}

static void add_words(json_t *request, enum task_kind kind, const char *key, const struct name_list *words)
{
    json_t *array = json_array();
    for (size_t i = 0; i < words->count; i++)
        json_array_append_new(array, text_to_json(words->items[i]));
    if (words->count > 0)
        json_object_set(json_object_get(request, task_kind_name(kind)), key, array);
    json_decref(array);
}

static void add_task_login(json_t *request, const struct task_config *task)
{
    const struct task_section *section = &task->section;
    bool publishes = task->kind == TASK_PUBLICATION;
    int64_t stall_timeout_ms =
        publishes ? section->publication.stall_timeout_ms : section->subscription.stall_timeout_ms;
    add_login(request, task->kind, task_kind_url_key(task->kind), task_config_url(task));
    add_login(request, task->kind, "stall_timeout", value_format_duration(stall_timeout_ms).text);
    add_words(request, task->kind, "password_command",
              publishes ? &section->publication.password_command : &section->subscription.password_command);
    if (publishes)
        add_login(request, task->kind, "slot", section->publication.slot);
    else
        add_properties(request, &section->subscription.kafka);
}

/* A running agent has its own logins, so a file that cannot be read here need not stop the command. */
static void add_logins_from_file(json_t *request, const char *file, const char *name,
                                 const struct migration *migration)
{
    struct config config = {0};
    struct pair ways[2] = {0};
    struct error err;
    if (!config_load(&config, file, CONFIG_WHOLE, &err))
        log_warning("going on without the file's URLs: %s", err.message);
    if (migration->active != WAY_BACK) {
        for (size_t i = 0; i < config.task_count; i++)
            if (task_name_covers(name, config.tasks[i].name))
                add_task_login(request, &config.tasks[i]);
    } else if (ways_find(ways, migration, &config, &config)) {
        add_task_login(request, &ways[WAY_BACK].publication);
        add_task_login(request, &ways[WAY_BACK].subscription);
    }
    ways_free(ways);
    config_free(&config);
}

/* Under the name that was cut over, the way back reads what is given as the target, and writes to the source.
 */
static void add_logins_from_flags(json_t *request, const struct arguments *arguments, bool is_reversed)
{
    for (size_t i = 0; i < arguments->setting_count; i++) {
        const struct setting *setting = &arguments->settings[i];
        enum task_kind kind =
            setting->option->scope == SCOPE_PUBLICATION ? TASK_PUBLICATION : TASK_SUBSCRIPTION;
        enum task_kind other = task_kind_opposite(kind);
        if (!is_reversed)
            add_login(request, kind, setting->option->key, setting->value);
        else if (text_equal(setting->option->key, task_kind_url_key(kind)))
            add_login(request, other, task_kind_url_key(other), setting->value);
    }
}

json_t *logins_new_request(const char *command, const struct arguments *arguments, struct error *err)
{
    const char *name = arguments->operands[0];
    char *state = arguments_state(arguments, NULL, err);
    struct migration migration = {0};
    json_t *request = NULL;
    if (state != NULL) {
        /* The answer reports a record that cannot be read, or a folder that is another user's. */
        if (!migration_load(&migration, state, migration_of(state, name).text, err))
            migration_free(&migration);
        request = command_request(command, arguments);
        json_object_set_new(request, task_kind_name(TASK_PUBLICATION), json_object());
        json_object_set_new(request, task_kind_name(TASK_SUBSCRIPTION), json_object());
        if (arguments->flags[FLAG_CONFIG] != NULL)
            add_logins_from_file(request, arguments->flags[FLAG_CONFIG], name, &migration);
        add_logins_from_flags(request, arguments, migration_is_reversed(state, name));
    }
    migration_free(&migration);
    free(state);
    return request;
}
