/* `schema: full` as `runnel check` and a cutover ask about it, apart from the subscription's own work. */
#ifndef RUNNEL_DUMP_MATCH_H
#define RUNNEL_DUMP_MATCH_H

#include "core/base/findings.h"
#include "subscriber/sinks/postgres/target.h"
#include "subscriber/sinks/postgres/target_state.h"

struct match {
    bool is_rehearsal; /* which leaves materialised views and roles as they are */
    const char *lift;  /* the statements that will lift the target's fence, or NULL */

    /* The results, which the caller frees. */
    json_t *reversed;   /* see mirror_reverse() */
    json_t *roles;      /* see roles_records() */
    json_t *after_lift; /* see access.h */
};

/* Carries over what the source has gained, as the subscription would, but for tables, which come with the
 * stream. Then it adds a finding for each difference. Any thread may call, beside the running subscription.
 * False means that it could not look. */
MUST_USE bool full_match(const struct subscription_config *config, struct match *match,
                         const struct stop *stop, struct findings *findings, struct error *err);

/* For `runnel check`. A way back that is yet to start has its schema already. */
MUST_USE bool full_check(const struct target *target, struct target_state *state, const struct schema *schema,
                         bool is_way_back, struct findings *findings, struct error *err);

/* The database's own owner, grants and settings, on which only a cutover insists. It changes nothing. */
MUST_USE bool full_check_database(const struct subscription_config *config, struct findings *findings,
                                  struct error *err);

#endif
