/* A subscription of any kind: a subscriber with the
 * sink that its target calls for, or a member of the group that reads a topic (member/member.h). */
#ifndef RUNNEL_SUBSCRIPTION_H
#define RUNNEL_SUBSCRIPTION_H

#include "core/base/findings.h"
#include "core/change/schema.h"
#include "subscriber/operations.h"

/* Whether its target is a database that libpq can connect to. */
bool subscription_has_database(const struct subscription_config *config);

/* One that reads a topic takes no feed. */
struct subscription *subscription_open(const struct subscription_config *config, const char *folder,
                                       struct feed *feed, struct error *err);
/* Accepts NULL. */
void subscription_close(struct subscription *subscription);

void subscription_check(const struct subscription_config *config, const char *folder,
                        const struct schema *schema, const struct stop *stop, struct findings *findings);
MUST_USE bool subscription_drop(const struct subscription_config *config, const char *folder, bool dry_run,
                                const struct stop *stop, json_t *removed, struct error *err);

#endif
