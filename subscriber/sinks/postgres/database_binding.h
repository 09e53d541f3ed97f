/* Which database a subscription's folder is bound to. */
#ifndef RUNNEL_DATABASE_BINDING_H
#define RUNNEL_DATABASE_BINDING_H

#include "subscriber/sinks/postgres/target_state.h"

/* Fails if the folder is bound to another database than `pg` reaches, unless that has the subscription's
 * state, as a restored dump would. `is_replaced` tells that failure from others. */
MUST_USE bool database_binding_check(const char *folder, struct pg *pg, const struct target_state *state,
                                     bool *is_replaced, struct error *err);
MUST_USE bool database_binding_save(const char *folder, struct pg *pg,
                                    const struct subscription_config *config, struct error *err);

#endif
