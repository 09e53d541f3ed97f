#include "agent/supervisor/retirement.h"

#include "agent/control/folder.h"
#include "feed/service.h"
#include "publisher/publisher.h"

#include <stdlib.h>

#define CENTURY_MS (36500 * 86400000LL)

static bool forget(const struct retirement *retirement, struct publisher *publisher, json_t *removed,
                   struct error *err)
{
    if (retirement->peer == NULL)
        return retirement->dry_run || publisher_forget(publisher, retirement->reader, err);
    json_t *names = publisher_readers(publisher, retirement->peer);
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (strchr(name, '/') != NULL && task_name_covers(retirement->peer, name) &&
            (ok = retirement->dry_run || publisher_forget(publisher, name, err)))
            json_array_append_new(
                removed, json_sprintf("the hold of %s on the journal of %s", name, retirement->publication));
    }
    json_decref(names);
    return ok;
}

/* Its real limits are not known here, so it is opened with none: no block may go for their sake. */
static bool forget_in_closed(const struct retirement *retirement, json_t *removed, struct error *err)
{
    char *folder = folder_of_task(retirement->state, TASK_PUBLICATION, retirement->publication);
    struct task_config config;
    task_config_init(&config, TASK_PUBLICATION, retirement->publication);
    struct publication_config *section = &config.section.publication;
    section->retain_ms = CENTURY_MS;
    section->max_size = (uint64_t)option_find(SCOPE_PUBLICATION, "journal.max_size")->most;
    bool ok = publisher_stored_source(folder, &section->source, err);
    if (ok && section->source != NULL) {
        struct publisher *publisher = publisher_open(section, folder, err);
        ok = publisher != NULL && forget(retirement, publisher, removed, err);
        publisher_close(publisher);
    }
    task_config_free(&config);
    free(folder);
    return ok;
}

bool retirement_run(const struct retirement *retirement, json_t *removed, struct error *err)
{
    struct task *task = NULL;
    if (retirement->agent != NULL)
        task = agent_hold_task(retirement->agent, TASK_PUBLICATION, retirement->publication);
    bool ok = task != NULL ? forget(retirement, task->runner.publisher, removed, err)
                           : forget_in_closed(retirement, removed, err);
    /* Afterwards, so that a peer that is still there comes back as a new reader, and is held again. */
    if (task != NULL && retirement->peer != NULL && !retirement->dry_run)
        service_dismiss(task->runner.service, task_name_split(retirement->peer).own);
    task_release(task);
    return ok;
}
