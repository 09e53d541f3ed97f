/* The model of the target: what it has stored, and what it refuses. It outlasts the engine and its sink. */
#ifndef RUNNEL_SIMULATION_TARGET_H
#define RUNNEL_SIMULATION_TARGET_H

#include "subscriber/engine/table_state.h"
#include "tests/simulation/source.h"

struct stored_table {
    bool is_listed;
    enum table_state state;
    unsigned traits;
    struct marker position;
    bool is_replaced;
    uint64_t unproven_lsn;
    int64_t complete_us;
    bool wants_backfill;
    size_t defined_in; /* the transaction whose definition listed it, or zero */
    struct content content;
};

struct stored {
    struct marker marker;
    int64_t complete_through_us;
    bool wants_any;
    struct stored_table tables[TABLES];
};

enum obstacle {
    OBSTACLE_NONE,
    OBSTACLE_TO_CHANGES,
    OBSTACLE_TO_FOLLOW, /* the same, but the sink can remove it */
    OBSTACLE_TO_ROWS,   /* that a job writes */
    OBSTACLE_TO_LISTING,
    OBSTACLES,
};

struct target {
    struct stored committed;
    struct stored durable; /* what a crash leaves */
    struct stored backup;
    uint64_t crashes; /* each ends all connections */
    enum obstacle obstacles[TABLES];
    uint32_t refused_from[TABLES]; /* the first version that such an obstacle keeps out */
};

extern struct target target;

/* Once `committed` has changed: checks it. Unless `is_lazy`, all of it is durable. */
void target_commit(bool is_lazy);
void target_crash(void);
void target_back_up(void);
/* Fails as a person must mend it. */
bool target_refuse(size_t table, struct error *err);

/* The number of the last transaction that the table has had. */
size_t target_position(const struct stored *stored, size_t table);
bool target_takes_changes(const struct stored_table *table);

#endif
