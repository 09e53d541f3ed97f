/* The sink that writes to Kafka: a *sender*. Its state commits in the same Kafka transaction as its messages,
 * so a reader of committed messages gets each change once. It mends a stale table by sending it again, unless
 * the format can do with less. */
#ifndef RUNNEL_KAFKA_SINK_H
#define RUNNEL_KAFKA_SINK_H

#include "core/base/findings.h"
#include "subscriber/engine/sink.h"

struct sink *sender_open(const struct sink_context *context);

/* As postgres_check() and postgres_drop(). The topics with the data stay. */
void sender_check(const struct subscription_config *config, const char *folder, const struct schema *schema,
                  const struct stop *stop, struct findings *findings);
MUST_USE bool sender_drop(const struct subscription_config *config, const char *folder, bool dry_run,
                          const struct stop *stop, json_t *removed, struct error *err);

#endif
