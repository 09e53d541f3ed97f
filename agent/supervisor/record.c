#include "agent/supervisor/record.h"

#include "agent/control/folder.h"
#include "agent/supervisor/freshness.h"
#include "checkpoint/state.h"
#include "core/base/file.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "publisher/publisher.h"
#include "subscriber/binding.h"

#include <stdlib.h>

#define RECORD_FILE "task.json"

bool record_load(const char *folder, json_t **record, struct error *err)
{
    bool ok = state_load(folder, RECORD_FILE, record, err);
    json_object_del(*record, "version");
    return ok;
}

bool record_save(const char *folder, json_t *status, struct error *err)
{
    return state_save(folder, RECORD_FILE, status, err);
}

bool record_load_binding(const char *folder, enum task_kind kind, struct record_binding *binding,
                         struct error *err)
{
    *binding = (struct record_binding){0};
    if (kind == TASK_PUBLICATION)
        return publisher_stored_source(folder, &binding->url, err);
    struct target_binding target;
    bool ok = target_binding_load(folder, &target, err);
    binding->url = target.url;
    binding->from = target.from;
    return ok;
}

void record_free_binding(struct record_binding *binding)
{
    free(binding->url);
    free(binding->from);
    *binding = (struct record_binding){0};
}

bool record_complete_login(const char *state, struct task_config *login, struct error *err)
{
    char *folder = folder_of_task(state, TASK_SUBSCRIPTION, login->name);
    struct record_binding binding;
    bool ok = record_load_binding(folder, TASK_SUBSCRIPTION, &binding, err) &&
              (binding.from == NULL || address_add(binding.from, &login->section.from, err)) &&
              (binding.url == NULL || task_config_url(login) != NULL ||
               task_config_set_url(login, binding.url, err));
    if (ok && !(ok = task_config_url(login) != NULL)) {
        record_refuse_name(state, login->name, err);
        error_hint(err, RECORD_GIVE_URLS);
    }
    task_config_complete(login);
    record_free_binding(&binding);
    free(folder);
    return ok;
}

json_t *record_new_status(bool running)
{
    return json_pack("{sb s[] s[]}", "running", running, task_kind_plural(TASK_PUBLICATION),
                     task_kind_plural(TASK_SUBSCRIPTION));
}

void record_refuse_name(const char *state, const char *name, struct error *err)
{
    if (name != NULL)
        error_set(err, ERROR_BLOCKING, "there is no publication or subscription named \"%s\"", name);
    else
        error_set(err, ERROR_BLOCKING, "there is no publication or subscription");
    error_detail(err, "The state folder is \"%s\".", state);
    error_hint(err, "\"runnel status\" lists the names. For another folder, add --state.");
}

enum task_state record_state(const json_t *record)
{
    return task_state_named(text_field(record, "state"));
}

static void set_stopped(json_t *record)
{
    json_object_set_new(record, "state", json_string(task_state_name(TASK_STOPPED)));
    json_object_set_new(record, "error", json_null());
}

/* Takes out what holds only while the task runs. */
static void freeze(json_t *record)
{
    static const char *const live_keys[] = {"gear",     "offer",       "lag_seconds",
                                            "progress", "waiting_for", "wal_is_measured"};
    for (size_t i = 0; i < COUNT_OF(live_keys); i++)
        if (json_object_get(record, live_keys[i]) != NULL)
            json_object_set_new(record, live_keys[i], json_null());
    if (record_state(record) != TASK_PAUSED && record_state(record) != TASK_BLOCKED)
        set_stopped(record);
}

/* A task whose record is missing or damaged is still there, if its folder is bound. Otherwise NULL. */
static json_t *load_frozen(const char *state, enum task_kind kind, const char *name)
{
    char *folder = folder_of_task(state, kind, name);
    json_t *record = NULL;
    struct record_binding binding = {0};
    struct error err;
    if (!record_load(folder, &record, &err))
        log_failure(LOG_LEVEL_WARNING, &err);
    if (record == NULL && (!record_load_binding(folder, kind, &binding, &err) || binding.url != NULL))
        record = json_object();
    if (record != NULL) {
        json_object_set_new(record, "name", json_string(name));
        freeze(record);
        if (kind == TASK_SUBSCRIPTION)
            freshness_show_tables(record, record_state(record));
    }
    record_free_binding(&binding);
    free(folder);
    return record;
}

json_t *record_status(const char *state, const char *name, struct error *err)
{
    json_t *status = record_new_status(false);
    bool found = false;
    for (enum task_kind kind = TASK_PUBLICATION; kind <= TASK_SUBSCRIPTION; kind++) {
        json_t *names = folder_list(state, kind);
        for (size_t i = 0; i < json_array_size(names); i++) {
            const char *listed = json_string_value(json_array_get(names, i));
            json_t *record =
                name == NULL || task_name_covers(name, listed) ? load_frozen(state, kind, listed) : NULL;
            if (record != NULL)
                json_array_append_new(json_object_get(status, task_kind_plural(kind)), record);
            found |= record != NULL;
        }
        json_decref(names);
    }
    if (found || name == NULL)
        return status;
    json_decref(status);
    record_refuse_name(state, name, err);
    return NULL;
}

static char *fleet_pause_path(const char *state, const char *name)
{
    return memory_format("%s/%s/%s.paused", state, task_kind_plural(TASK_SUBSCRIPTION),
                         task_name_split(name).own);
}

bool record_set_fleet_paused(const char *state, const char *name, bool paused, struct error *err)
{
    char *path = fleet_pause_path(state, name);
    bool ok = paused ? file_replace(path, bytes_of(""), err) : file_remove(path, err);
    free(path);
    return ok;
}

bool record_is_fleet_paused(const char *state, const char *name)
{
    char *path = fleet_pause_path(state, name);
    bool is_paused = file_exists(path);
    free(path);
    return is_paused;
}

bool record_set_paused(const char *state, const char *name, bool paused, struct error *err)
{
    json_t *status = record_status(state, name, err);
    bool ok = status != NULL;
    for (enum task_kind kind = TASK_PUBLICATION; ok && kind <= TASK_SUBSCRIPTION; kind++) {
        const json_t *records = json_object_get(status, task_kind_plural(kind));
        for (size_t i = 0; ok && i < json_array_size(records); i++) {
            json_t *record = json_array_get(records, i);
            set_stopped(record);
            if (paused)
                json_object_set_new(record, "state", json_string(task_state_name(TASK_PAUSED)));
            char *folder = folder_of_task(state, kind, text_field(record, "name"));
            ok = record_save(folder, record, err) && (text_equal(text_field(record, "name"), name) ||
                                                      record_set_fleet_paused(state, name, paused, err));
            free(folder);
        }
    }
    json_decref(status);
    return ok;
}
