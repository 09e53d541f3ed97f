/* Which target a subscription's folder is bound to. */
#ifndef RUNNEL_SUBSCRIBER_BINDING_H
#define RUNNEL_SUBSCRIBER_BINDING_H

#include "subscriber/sinks/postgres/target_state.h"

/* Fails if the folder is bound to another database than `pg` reaches, unless that has the subscription's
 * target state, as a restored dump would. `is_replaced` tells that failure from others. */
MUST_USE bool target_binding_check(const char *folder, struct pg *pg, const struct target_state *state,
                                   bool *is_replaced, struct error *err);
MUST_USE bool target_binding_save(const char *folder, struct pg *pg, const struct subscription_config *config,
                                  struct error *err);

/* A topic keeps its own records, so this only says that the subscription has run, and where. The id is
 * that of the source whose changes it has committed there, or zero. */
MUST_USE bool target_binding_save_topic(const char *folder, const struct subscription_config *config,
                                        uint64_t source_id, struct error *err);
MUST_USE bool target_binding_load_topic(const char *folder, bool *exists, uint64_t *source_id,
                                        struct error *err);

#endif
