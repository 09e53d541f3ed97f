/* Connections to the target, set up for writing replicated rows. */
#ifndef RUNNEL_TARGET_H
#define RUNNEL_TARGET_H

#include "core/pg/identity.h"
#include "core/pg/query.h"
#include "subscriber/config.h"

struct target {
    struct pg *pg;
    bool is_replica;   /* ordinary triggers and foreign keys are silent; not every role may ask for that */
    bool is_streaming; /* for lease.c */
};

struct pg_address target_address(const struct subscription_config *config);
MUST_USE bool target_open(struct target *target, const struct subscription_config *config,
                          const struct stop *stop, struct error *err);
/* Another connection to the same server. */
MUST_USE bool target_open_beside(struct target *target, const struct target *first, const struct stop *stop,
                                 struct error *err);
/* Makes a connection that another task has opened the caller's. */
void target_adopt(struct target *target, const struct subscription_config *config, const struct stop *stop);
void target_close(struct target *target);

/* Whether both are the very same database, and not one a standby or a restored backup of the other. */
bool target_is_source(const struct pg_identity *target, const struct pg_identity *source);

/* Whether the target objects to a row, rather than to the statement or the role. */
bool target_refuses_row(const struct error *err);

#endif
