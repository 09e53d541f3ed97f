/* Runs the engine through seeded schedules: see docs/development.md.
 *
 *     simulation [SCHEDULES [FIRST_SEED]]
 *
 * A single schedule is traced, with the engine's log. */
#include "core/base/log.h"
#include "core/base/text.h"
#include "tests/simulation/schedule.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define USUAL_SCHEDULES 1000
#else
#define USUAL_SCHEDULES 10000
#endif

static char advice[128];

static void advise(int signal_number)
{
    (void)signal_number;
    (void)!write(STDERR_FILENO, advice, strlen(advice));
    _exit(EXIT_FAILURE);
}

/* The sanitizers end the program in their own way, and call this first. */
void __sanitizer_set_death_callback(void (*callback)(void)) __attribute__((weak)); /* NOLINT */

static void advise_at_death(void)
{
    advise(0);
}

int main(int count, char **arguments)
{
    uint64_t schedules = count > 1 ? strtoull(arguments[1], NULL, 10) : USUAL_SCHEDULES;
    uint64_t first = count > 2 ? strtoull(arguments[2], NULL, 10) : 1;
    if (schedules == 0 || count > 3) {
        (void)fputs("usage: simulation [SCHEDULES [FIRST_SEED]]\n", stderr);
        return 2;
    }
    /* A test build takes sizes and crash points from there, and a seed must mean the same everywhere. */
    clearenv();
    log_set_level(schedules == 1 ? LOG_LEVEL_DEBUG : (enum log_level)(LOG_LEVEL_ERROR + 1));
    (void)signal(SIGABRT, advise);
    if (__sanitizer_set_death_callback != NULL)
        __sanitizer_set_death_callback(advise_at_death);
    else
        (void)signal(SIGSEGV, advise);
    for (uint64_t seed = first; seed < first + schedules; seed++) {
        text_format(advice, sizeof advice, "Repeat with: make simulation SCHEDULES=1 SEED=%" PRIu64 "\n",
                    seed);
        schedule_run(seed, schedules == 1);
    }
    advice[0] = '\0';
    printf("simulation: %" PRIu64 " schedules passed\n", schedules);
    return EXIT_SUCCESS;
}
