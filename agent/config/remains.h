/* What a file that cannot be loaded still allows of a running configuration.
 *
 * Whoever edits the file to take a right away must not depend on the rest of it being free of mistakes. So a
 * right stays only where the file can be seen to grant it still, and a file that is no YAML at all leaves
 * none. That loses nothing: the changes wait in the journals. A task, in contrast, stops only where the file
 * can be seen to lack it, because a stopped publication leaves WAL to gather on its source. Nothing is ever
 * added. */
#ifndef RUNNEL_REMAINS_H
#define RUNNEL_REMAINS_H

#include "agent/config/config.h"

struct remains {
    /* The keys of the top level that can be read; the peers, with the rights that both give them; and the
     * file's tasks, with nothing but their names and `offer_to`. */
    struct config config;
    bool lists_all_tasks;
};

/* The caller frees `config`. */
struct remains remains_load(const char *path, const struct config *running);

/* `name` may be that of a fleet's peer. */
bool remains_lack_task(const struct remains *remains, enum task_kind kind, const char *name);

#endif
