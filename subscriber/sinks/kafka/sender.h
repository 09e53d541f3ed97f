/* A subscription that writes a feed to Kafka. Its marker and its list of tables commit in the same Kafka
 * transaction as its messages, so a reader of committed messages gets each change once. It answers a doubt by
 * sending that table again, unless the format can mend it with less. */
#ifndef RUNNEL_SENDER_H
#define RUNNEL_SENDER_H

#include "subscriber/subscription.h"

struct subscription *sender_open(const struct subscription_config *config, const char *folder,
                                 struct feed *feed);

/* As postgres_check() and postgres_drop(). The topics with the data stay. */
void sender_check(const struct subscription_config *config, const struct schema *schema,
                  const struct stop *stop, struct findings *findings);
MUST_USE bool sender_drop(const struct subscription_config *config, const char *folder, bool dry_run,
                          const struct stop *stop, json_t *removed, struct error *err);

#endif
