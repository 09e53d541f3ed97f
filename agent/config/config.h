/* What an agent is told to do: the tasks of a file, or the pair that flags describe. */
#ifndef RUNNEL_CONFIG_H
#define RUNNEL_CONFIG_H

#include "agent/config/options.h"
#include "publisher/config.h"
#include "subscriber/config.h"

enum task_kind {
    TASK_PUBLICATION,
    TASK_SUBSCRIPTION,
};

/* "publication" or "subscription". */
const char *task_kind_name(enum task_kind kind);
/* The plural: a key of the file and of the status, and a folder in the state folder. */
const char *task_kind_plural(enum task_kind kind);
enum option_scope task_kind_scope(enum task_kind kind);

/* One task's settings. Zeroed is empty. */
struct task_config {
    enum task_kind kind;
    char *name; /* the section's own name points here */
    union {
        struct publication_config publication;
        struct subscription_config subscription;
    } section;
};

/* With every default set. */
void task_config_init(struct task_config *task, enum task_kind kind, const char *name);
void task_config_copy(struct task_config *into, const struct task_config *task);
void task_config_free(struct task_config *task);
bool task_config_equal(const struct task_config *a, const struct task_config *b);
/* Its source or its target. */
const char *task_config_url(const struct task_config *task);
/* Whether it is a subscription of that publication. */
bool task_config_reads(const struct task_config *task, const char *publication);

/* Zeroed is empty. */
struct config {
    char *state;               /* NULL if the file names none */
    struct task_config *tasks; /* publications come first */
    size_t task_count;
};

void config_free(struct config *config);
/* The result is valid until the next addition or removal. */
struct task_config *config_add(struct config *config, enum task_kind kind, const char *name);
struct task_config *config_find(const struct config *config, enum task_kind kind, const char *name);
void config_remove(struct config *config, enum task_kind kind, const char *name);

#endif
