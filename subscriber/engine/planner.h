/* Decides which tables need a job, and when. It takes the state and a time, and does no I/O. */
#ifndef RUNNEL_ENGINE_PLANNER_H
#define RUNNEL_ENGINE_PLANNER_H

#include "core/change/schema.h"
#include "subscriber/engine/pacing.h"
#include "subscriber/engine/state.h"

struct situation {
    const struct subscription_state *state;
    const json_t *held;     /* the tables that wait for a person */
    const json_t *put_off;  /* and those that wait for another table */
    bool lists_all_at_once; /* as in the sink */
    bool is_awaited;        /* somebody waits for the tables, so repairs are not paced */
    int64_t list_from_ms;   /* what is wanted waits until then */
    int64_t now_ms;
};

/* Whether a job may take the table, which may be one that is not listed. */
bool planner_is_free(const struct situation *situation, const char *label);

/* Whether a snapshot is due for JOB_SYNC. Sets `tables` to those that it is for, or NULL for all. */
bool planner_sync_is_due(const struct situation *situation, json_t **tables);

/* With the stream at a snapshot: the tables that it is to settle, and those that stay wanted after it. */
void planner_choose_listing(const struct situation *situation, const struct schema *schema, json_t **tables,
                            json_t **still_wanted);

/* Whether a comparison would answer the table's NOTICE_UNPROVEN. */
bool planner_can_prove(const struct situation *situation, const struct table_status *table);
/* Those of that scope, each as `tables` of a job has it. NULL if there are none. */
json_t *planner_proof_tables(const struct situation *situation, enum proof_scope scope);

#endif
