/* What all parts of the simulation share: one schedule's settings, its random numbers, and its verdict.
 *
 * There is one thread, and all chance comes from the seed, so a seed repeats its schedule exactly. */
#ifndef RUNNEL_SIMULATION_WORLD_H
#define RUNNEL_SIMULATION_WORLD_H

#include "core/base/error.h"
#include "subscriber/config.h"

#define TABLES 4
#define EACH_NUMBER(table) for (size_t table = 0; (table) < TABLES; (table)++)

enum commit_style {
    COMMITS_EACH_BATCH,
    COMMITS_LAZILY,    /* a crash of the target takes the last ones back */
    COMMITS_IN_GROUPS, /* only when it is told to, so an abort takes back several batches */
    COMMIT_STYLES,
};

/* The calls that can fail. */
enum call {
    CALL_RECOVER,
    CALL_RESERVE,
    CALL_APPLY,
    CALL_COMMIT,
    CALL_ABORT,
    CALL_FOLLOW,
    CALL_REST,
    CALL_BRIDGE_GAP,
    CALL_INTRODUCE,
    CALL_INSPECT,
    CALL_PREPARE,
    CALL_OPEN_JOB,
    CALL_RUN_JOB,
    CALL_TAKE_RESULTS,
    CALL_BACKFILL,
    CALL_HEAD,
    CALL_NEXT_START,
    CALL_DESCRIBE,
    CALL_SEEK,
    CALL_READ,
    CALL_OPEN_SNAPSHOT,
    CALLS,
};

struct world {
    uint64_t seed;
    uint64_t random;
    bool is_traced;

    struct subscription_config config;
    enum commit_style commit_style;
    bool is_one_way;
    bool has_partners; /* the first two tables */
    bool lists_all_at_once;
    bool keeps_past; /* so new tables are listed by their definitions in the journal */
    bool alters_tables;
    bool changes_silently;
    bool loses_slots;
    size_t job_slowness;
    size_t snapshot_slowness;

    bool is_calm;           /* no more faults, and the source only sends heartbeats */
    bool are_jobs_frozen;   /* those that write get no further */
    size_t fails_in[CALLS]; /* the call of that number from now fails; zero for none */
    size_t faults;          /* so far, of any kind that may end a run or a request */
};

extern struct world world;

/* From zero to `bound` - 1. */
size_t world_pick(size_t bound);
bool world_one_in(size_t chances);
/* Counts the call, and fills in `err` if it is the one to fail. */
bool world_fails(enum call call, struct error *err);

const char *world_name(size_t table);
const char *world_label(size_t table);
size_t world_number(const char *label);

#define TRACE(...) (world.is_traced ? world_trace(__VA_ARGS__) : (void)0)
PRINTF_LIKE(1, 2) void world_trace(const char *format, ...);

/* Says what is wrong, and aborts as a failed assertion of the engine does. */
#define REQUIRE(condition, ...) ((condition) ? (void)0 : world_violation(__VA_ARGS__))
PRINTF_LIKE(1, 2) _Noreturn void world_violation(const char *format, ...);

#endif
