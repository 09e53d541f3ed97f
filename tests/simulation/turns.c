#include "tests/simulation/turns.h"

#include "subscriber/engine/engine.h"
#include "tests/simulation/source.h"

#include <assert.h>

/* No schedule comes near this, unless the engine goes round in circles. */
#define MAX_TURNS 100000
#define LONGEST_DELAY_MS 4000

struct work {
    struct background *background; /* NULL for a free place */
    bool has_returned;             /* from its last step, though the engine may not know yet */
};

static struct turns {
    int64_t now_ms;
    size_t count;
    bool is_in_background;
    struct work works[MAX_JOBS];
} turns;

int64_t turns_now_ms(void)
{
    return turns.now_ms;
}

static void advance(struct work *work)
{
    turns.is_in_background = true;
    if (work->has_returned)
        work->background->has_ended = true;
    else
        work->has_returned = !work->background->step(work->background->argument);
    turns.is_in_background = false;
}

static bool has_turn(const struct work *work)
{
    const struct job_slot *slot = work->background->argument;
    bool is_opening = slot->stage == STAGE_OPENING;
    if (world.are_jobs_frozen && !is_opening && job_writes(slot->job.kind))
        return false;
    return world.is_calm || world_one_in(is_opening ? world.snapshot_slowness : world.job_slowness);
}

static void pass(int64_t time_ms, size_t source_slowness)
{
    if (turns.is_in_background)
        return;
    REQUIRE(++turns.count < MAX_TURNS, "the engine goes round in circles");
    turns.now_ms += time_ms;
    if (world_one_in(source_slowness))
        source_act();
    for (struct work *work = turns.works; work < turns.works + MAX_JOBS; work++)
        while (work->background != NULL && !work->background->has_ended && has_turn(work))
            advance(work);
}

void turns_give(void)
{
    pass((int64_t)world_pick(world_one_in(16) ? 300 : 4), 8);
}

void turns_wait(int64_t timeout_ms)
{
    if (timeout_ms > 0)
        pass(world_one_in(world.is_calm ? 2 : 6) ? (int64_t)world_pick(LONGEST_DELAY_MS) : timeout_ms, 1);
}

static int64_t now_ms(struct runtime *runtime)
{
    (void)runtime;
    return turns.now_ms;
}

static struct work *find(const struct background *background)
{
    struct work *work = turns.works;
    while (work->background != background) {
        work++;
        assert(work < turns.works + MAX_JOBS);
    }
    return work;
}

static void start(struct runtime *runtime, struct background *background)
{
    (void)runtime;
    *find(NULL) = (struct work){.background = background};
}

static void join(struct runtime *runtime, struct background *background)
{
    (void)runtime;
    struct work *work = find(background);
    while (!background->has_ended)
        advance(work);
    work->background = NULL;
}

static void wait_for_bell(struct runtime *runtime, const struct bell *bell, const struct stop *stop,
                          int64_t timeout_ms)
{
    (void)runtime, (void)bell, (void)stop;
    turns_wait(timeout_ms);
}

struct runtime *turns_open(void)
{
    static struct runtime runtime = {now_ms, start, join, wait_for_bell};
    turns = (struct turns){.now_ms = 1};
    return &runtime;
}
