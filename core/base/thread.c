#include "core/base/thread.h"

#include "core/base/log.h"
#include "core/base/memory.h"

#include <stdio.h>
#include <stdlib.h>

struct launch {
    const char *name;
    char *task;
    void (*run)(void *argument);
    void *argument;
};

static void *enter(void *data)
{
    struct launch launch = *(struct launch *)data;
    free(data);
    pthread_setname_np(pthread_self(), launch.name);
    log_set_task(launch.task);
    free(launch.task);
    launch.run(launch.argument);
    return NULL;
}

pthread_t thread_start(const char *name, void (*run)(void *argument), void *argument)
{
    struct launch *launch = memory_new(sizeof *launch);
    *launch = (struct launch){name, memory_string(log_task()), run, argument};
    pthread_t thread;
    if (pthread_create(&thread, NULL, enter, launch) != 0) {
        (void)fputs("runnel: cannot start a thread (raise the limit on processes)\n", stderr);
        abort();
    }
    return thread;
}

void thread_join(pthread_t thread)
{
    pthread_join(thread, NULL);
}
