/* The engine's clock, threads and waits. A simulation brings its own, and so decides every interleaving. */
#ifndef RUNNEL_ENGINE_RUNTIME_H
#define RUNNEL_ENGINE_RUNTIME_H

#include "core/base/stop.h"

#include <pthread.h>
#include <stdatomic.h>

/* Work beside the engine's thread. */
struct background {
    bool (*step)(void *argument); /* it is called until it returns false */
    void *argument;
    const struct bell *ended;
    atomic_bool has_ended;
    pthread_t thread;
};

struct runtime {
    int64_t (*now_ms)(struct runtime *runtime);
    void (*start)(struct runtime *runtime, struct background *work);
    /* Returns once it has ended. */
    void (*join)(struct runtime *runtime, struct background *work);
    void (*wait)(struct runtime *runtime, const struct bell *bell, const struct stop *stop,
                 int64_t timeout_ms);
};

/* With real threads and the steady clock. */
struct runtime *runtime_of_threads(void);

#endif
