#include "agent/config/config.h"

#include "core/base/memory.h"
#include "core/base/text.h"

#include <stdlib.h>

const char *task_kind_name(enum task_kind kind)
{
    return kind == TASK_PUBLICATION ? "publication" : "subscription";
}

const char *task_kind_plural(enum task_kind kind)
{
    return kind == TASK_PUBLICATION ? "publications" : "subscriptions";
}

enum option_scope task_kind_scope(enum task_kind kind)
{
    return kind == TASK_PUBLICATION ? SCOPE_PUBLICATION : SCOPE_SUBSCRIPTION;
}

static void start_empty(struct task_config *task, enum task_kind kind, const char *name)
{
    memset(task, 0, sizeof *task);
    task->kind = kind;
    task->name = memory_string(name);
    if (kind == TASK_PUBLICATION)
        task->section.publication.name = task->name;
    else
        task->section.subscription.name = task->section.subscription.origin = task->name;
}

void task_config_init(struct task_config *task, enum task_kind kind, const char *name)
{
    start_empty(task, kind, name);
    options_preset(task_kind_scope(kind), &task->section);
}

void task_config_copy(struct task_config *into, const struct task_config *task)
{
    start_empty(into, task->kind, task->name);
    options_copy(task_kind_scope(task->kind), &into->section, &task->section);
}

void task_config_free(struct task_config *task)
{
    options_free(task_kind_scope(task->kind), &task->section);
    free(task->name);
    memset(task, 0, sizeof *task);
}

bool task_config_equal(const struct task_config *a, const struct task_config *b)
{
    return a->kind == b->kind && text_equal(a->name, b->name) &&
           options_equal(task_kind_scope(a->kind), &a->section, &b->section);
}

const char *task_config_url(const struct task_config *task)
{
    return task->kind == TASK_PUBLICATION ? task->section.publication.source
                                          : task->section.subscription.target;
}

bool task_config_reads(const struct task_config *task, const char *publication)
{
    return task->kind == TASK_SUBSCRIPTION && text_equal(task->section.subscription.from, publication);
}

void config_free(struct config *config)
{
    for (size_t i = 0; i < config->task_count; i++)
        task_config_free(&config->tasks[i]);
    free(config->tasks);
    options_free(SCOPE_FILE, config);
    *config = (struct config){0};
}

struct task_config *config_add(struct config *config, enum task_kind kind, const char *name)
{
    struct task_config *task = ARRAY_PUSH(config->tasks, config->task_count);
    task_config_init(task, kind, name);
    return task;
}

struct task_config *config_find(const struct config *config, enum task_kind kind, const char *name)
{
    for (size_t i = 0; i < config->task_count; i++)
        if (config->tasks[i].kind == kind && text_equal(config->tasks[i].name, name))
            return &config->tasks[i];
    return NULL;
}

void config_remove(struct config *config, enum task_kind kind, const char *name)
{
    struct task_config *task = config_find(config, kind, name);
    if (task == NULL)
        return;
    task_config_free(task);
    config->task_count--;
    memmove(task, task + 1, (size_t)(config->tasks + config->task_count - task) * sizeof *task);
}
