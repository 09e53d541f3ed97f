#include "subscriber/engine/runtime.h"

#include "core/base/clock.h"
#include "core/base/thread.h"

static int64_t now_ms(struct runtime *runtime)
{
    (void)runtime;
    return clock_steady_ms();
}

static void run(void *argument)
{
    struct background *work = argument;
    while (work->step(work->argument))
        continue;
    work->has_ended = true;
    bell_ring(work->ended);
}

static void start(struct runtime *runtime, struct background *work)
{
    (void)runtime;
    work->thread = thread_start("sync", run, work);
}

static void join(struct runtime *runtime, struct background *work)
{
    (void)runtime;
    thread_join(work->thread);
}

static void wait_for_bell(struct runtime *runtime, const struct bell *bell, const struct stop *stop,
                          int64_t timeout_ms)
{
    (void)runtime;
    bell_wait(bell, stop, timeout_ms);
}

struct runtime *runtime_of_threads(void)
{
    static struct runtime threads = {now_ms, start, join, wait_for_bell};
    return &threads;
}
