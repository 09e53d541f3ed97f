/* How the memory sink writes a batch's changes. */
#ifndef RUNNEL_SIMULATION_MEMORY_ROWS_H
#define RUNNEL_SIMULATION_MEMORY_ROWS_H

#include "subscriber/engine/sink.h"
#include "tests/simulation/source.h"

/* What is yet to be committed. Zeroed is nothing. */
struct pending_rows {
    bool is_written[TABLES];
    struct content contents[TABLES];
};

/* Requires that each change is the very next of its table. The rows come from the folded steps. */
MUST_USE bool memory_rows_apply(struct pending_rows *rows, const struct subscription_state *state,
                                const struct batch *batch, struct refusal *refusal, struct error *err);

#endif
