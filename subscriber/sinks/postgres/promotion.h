/* A promotion ends a subscription whose source is gone for good, and readies the target for writes. Its
 * record is in runnel.promotions on the target, which outlasts the state folder and a `drop`. From then on
 * that subscription, and any new one of the same source, applies nothing until a person agrees. */
#ifndef RUNNEL_PROMOTION_H
#define RUNNEL_PROMOTION_H

#include "core/base/findings.h"
#include "subscriber/answers.h"
#include "subscriber/sinks/postgres/target_state.h"

/* How a subscription stands on its target. */
struct promotion_look {
    bool exists;
    bool is_shared; /* its tables have other origins' rows too */
    bool is_promoted;
    uint64_t source_id;
    uint64_t end_lsn;      /* of the last commit that the stream has had */
    bool has_positions;    /* some table has not come that far */
    bool has_agent;        /* a session holds its lock, */
    bool is_being_written; /* and is in a transaction */
};

MUST_USE bool promotion_look(struct pg *pg, const char *name, struct promotion_look *look, struct error *err);

/* Adds what the target lacks. It is a problem only if it never had all tables, unless `allows_gaps`. */
MUST_USE bool promotion_check(struct pg *pg, const char *name, bool allows_gaps, struct findings *findings,
                              struct error *err);

/* Sets the sequences and puts the promotion on record, unless `dry_run` or `findings` has or gets a problem.
 * No agent can commit anything for the subscription afterwards. Returns {"time", "complete_through",
 * "last_commit_time", "sequences": their number, "sequence_values"}. */
json_t *promotion_run(struct pg *pg, const char *name, bool dry_run, struct findings *findings,
                      struct error *err);

/* For the sink, between transactions: after it has taken the subscription over, and with `is_new` before it
 * begins with a source. Fails with the question, unless that has been answered. Then the tables are stale. */
MUST_USE bool promotion_heed(struct pg *pg, struct target_state *state, uint64_t source_id, bool is_new,
                             struct answers *answers, struct error *err);

#endif
