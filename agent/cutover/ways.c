#include "agent/cutover/ways.h"

#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/pg/url.h"

#include <stdlib.h>

void ways_exclude_foreign(struct pair ways[2], const struct migration *migration)
{
    struct patterns *excluded = &ways[WAY_BACK].publication.section.publication.exclude_tables;
    patterns_free(excluded);
    patterns_add_all(excluded, &ways[WAY_FORWARD].publication.section.publication.exclude_tables);
    for (size_t i = 0; i < json_array_size(migration->foreign); i++) {
        struct error err;
        if (!patterns_add(excluded, json_string_value(json_array_get(migration->foreign, i)), &err))
            log_failure(LOG_LEVEL_WARNING, &err);
    }
    for (size_t i = 0; i < excluded->count; i++)
        excluded->items[i].is_derived = true;
}

static void reverse_publication(struct pair ways[2], const struct migration *migration, const char *name)
{
    const struct publication_config *forward = &ways[WAY_FORWARD].publication.section.publication;
    struct publication_config *back = &ways[WAY_BACK].publication.section.publication;
    task_config_init(&ways[WAY_BACK].publication, TASK_PUBLICATION, name);
    back->source = memory_string(task_config_url(&ways[WAY_FORWARD].subscription));
    name_list_add_all(&back->password_command,
                      &ways[WAY_FORWARD].subscription.section.subscription.password_command);
    back->heartbeat_ms = forward->heartbeat_ms;
    back->stall_timeout_ms = ways[WAY_FORWARD].subscription.section.subscription.stall_timeout_ms;
    back->max_cut_age_ms = forward->max_cut_age_ms;
    back->replica_identity = forward->replica_identity;
    back->retain_ms = forward->retain_ms;
    back->max_size = forward->max_size;
    back->max_source_wal = forward->max_source_wal;
    back->whole_readers = forward->whole_readers; /* so that both ways have the same tables */
    back->is_quiet = true;
    patterns_add_all(&back->tables, &forward->tables);
    ways_exclude_foreign(ways, migration);
}

static void reverse_subscription(struct pair ways[2], const char *name)
{
    const struct subscription_config *forward = &ways[WAY_FORWARD].subscription.section.subscription;
    struct task_config *task = &ways[WAY_BACK].subscription;
    struct subscription_config *back = &task->section.subscription;
    task_config_init(task, TASK_SUBSCRIPTION, name);
    *ARRAY_PUSH(task->section.from.items, task->section.from.count) = memory_string(name);
    back->target = memory_string(task_config_url(&ways[WAY_FORWARD].publication));
    name_list_add_all(&back->password_command, &forward->source_password_command);
    back->schema = forward->schema;
    back->on_gap = forward->on_gap;
    back->max_connections = forward->max_connections;
    back->stall_timeout_ms = ways[WAY_FORWARD].publication.section.publication.stall_timeout_ms;
    task_config_complete(task);
    task_config_set_source(task, forward->target, &forward->password_command);
}

bool ways_find(struct pair ways[2], const struct migration *migration, const struct config *config,
               const struct config *shelf)
{
    const struct config *home =
        config_find(shelf, TASK_SUBSCRIPTION, migration->name) != NULL ? shelf : config;
    const struct task_config *subscription = config_find(home, TASK_SUBSCRIPTION, migration->name);
    const struct task_config *publication =
        subscription != NULL ? config_find_source(home, subscription) : NULL;
    if (publication == NULL)
        return false;
    struct back_name name = migration_back_name(migration->name);
    name.text[TASK_NAME_LIMIT] = '\0'; /* the checks refuse a name that this snapshots */
    task_config_copy(&ways[WAY_FORWARD].publication, publication);
    task_config_copy(&ways[WAY_FORWARD].subscription, subscription);
    ways[WAY_FORWARD].publication.section.publication.is_quiet = json_is_object(migration->report);
    reverse_publication(ways, migration, name.text);
    reverse_subscription(ways, name.text);
    return true;
}

void ways_free(struct pair ways[2])
{
    for (enum way way = WAY_FORWARD; way <= WAY_BACK; way++) {
        task_config_free(&ways[way].publication);
        task_config_free(&ways[way].subscription);
    }
}

static void set_task(struct config *config, const struct task_config *task, bool is_wanted)
{
    config_remove(config, task->kind, task->name);
    if (!is_wanted)
        return;
    struct task_config *place = ARRAY_PUSH(config->tasks, config->task_count);
    for (; place > config->tasks && place[-1].kind > task->kind; place--)
        *place = place[-1];
    task_config_copy(place, task);
}

bool ways_arrange(const struct migration *migration, struct config *config, struct config *shelf)
{
    struct pair ways[2] = {0};
    if (!ways_find(ways, migration, config, shelf))
        return false;
    bool is_moving = migration->step != STEP_SETTLED;
    bool is_as_configured = migration->active == WAY_FORWARD && !is_moving;
    set_task(shelf, &ways[WAY_FORWARD].publication, !is_as_configured);
    set_task(shelf, &ways[WAY_FORWARD].subscription, !is_as_configured);
    for (enum way way = WAY_FORWARD; way <= WAY_BACK; way++) {
        bool runs = way == migration->active && migration->step != STEP_SWITCHED;
        set_task(config, &ways[way].publication,
                 runs || (way != migration->active && is_moving && migration->keeps));
        set_task(config, &ways[way].subscription, runs);
    }
    ways_free(ways);
    return true;
}

static bool is_recorded(const struct task_config *task, const char *recorded)
{
    char *url = url_without_password(task_config_url(task));
    bool is_same = text_equal(url, recorded);
    free(url);
    return is_same;
}

/* Nothing is bound any more after a final cutover, so only the URLs can tell a new migration from that one.
 */
static bool explain_end(const struct migration *migration, const struct config *shelf, struct error *err)
{
    struct pair ways[2] = {0};
    bool is_same = ways_find(ways, migration, shelf, shelf) &&
                   is_recorded(&ways[WAY_FORWARD].publication, migration_url(migration, WAY_FORWARD)) &&
                   is_recorded(&ways[WAY_FORWARD].subscription, migration_url(migration, WAY_BACK));
    ways_free(ways);
    error_set(err, ERROR_BLOCKING, "%s was cut over from %s to %s at %s, and replicates no more",
              migration->name, text_field(migration->report, "from"), text_field(migration->report, "to"),
              text_field(migration->report, "time"));
    error_hint(err, "To use the name for something else, run \"runnel drop %s\" first.", migration->name);
    return is_same;
}

static bool arrange_recorded(const struct migration *migration, struct config *config, struct config *shelf,
                             struct error *err)
{
    const char *name = migration->name;
    if (!ways_arrange(migration, config, shelf)) {
        if (migration->active == WAY_BACK || migration->step != STEP_SETTLED)
            log_warning("%s is not configured any more, so what its cutover began stands still", name);
    } else if (migration->active == WAY_NONE) {
        if (!explain_end(migration, shelf, err) && config->task_count == 0)
            return false;
        log_failure(LOG_LEVEL_WARNING, err);
    } else if (migration->step == STEP_FENCING) {
        log_warning("%s: a %s was interrupted, and writes may be stopped. Run \"runnel %s %s\" to go on, or "
                    "\"runnel %s %s\" to undo it. At its time limit it is undone",
                    name, way_command(migration->active), way_command(migration->active), name,
                    way_command(way_opposite(migration->active)), name);
    } else if (migration->active == WAY_BACK) {
        log_info("%s was cut over; replicating back to the old database, as %s", name,
                 migration_back_name(name).text);
    }
    return true;
}

bool ways_arrange_all(const char *state, struct config *config, struct config *shelf, bool *is_over,
                      struct error *err)
{
    json_t *names = migration_list(state);
    bool ok = true;
    bool are_settled = true;
    for (size_t i = 0; ok && i < json_array_size(names); i++) {
        struct migration migration;
        ok = migration_load(&migration, state, json_string_value(json_array_get(names, i)), err) &&
             arrange_recorded(&migration, config, shelf, err);
        are_settled &= migration.step == STEP_SETTLED;
        migration_free(&migration);
    }
    json_decref(names);
    for (const struct task_config *task = config->tasks; task < config->tasks + config->task_count; task++)
        if (task->kind == TASK_SUBSCRIPTION && config_find_source(shelf, task) != NULL &&
            config_find_source(config, task) == NULL)
            log_warning("subscription %s does not run: a cutover has ended its publication", task->name);
    *is_over =
        are_settled && shelf->task_count > 0 && config->task_count == 0 && config->listener.address == NULL;
    return ok;
}

bool ways_heed(const char *state, struct config *config, struct error *err)
{
    struct config shelf = {0};
    bool is_over;
    bool ok = ways_arrange_all(state, config, &shelf, &is_over, err);
    config_free(&shelf);
    return ok;
}
