#include "core/base/standing.h"

#include "core/base/text.h"

static const char *const names[] = {
    [TASK_STARTING] = "starting",   [TASK_COPYING] = "copying",   [TASK_RECONCILING] = "reconciling",
    [TASK_STREAMING] = "streaming", [TASK_WAITING] = "waiting",   [TASK_OFFLINE] = "offline",
    [TASK_PAUSED] = "paused",       [TASK_RETRYING] = "retrying", [TASK_BLOCKED] = "blocked",
    [TASK_STOPPED] = "stopped",
};

const char *task_state_name(enum task_state state)
{
    return names[state];
}

enum task_state task_state_named(const char *name)
{
    enum task_state state = TASK_STARTING;
    while (state != TASK_STOPPED && !text_equal(names[state], name))
        state++;
    return state;
}
