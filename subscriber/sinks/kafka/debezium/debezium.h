/* The format "debezium": the JSON events of Debezium's connector for PostgreSQL. docs/debezium.md lists where
 * they differ. The URL's topic is their prefix. */
#ifndef RUNNEL_DEBEZIUM_H
#define RUNNEL_DEBEZIUM_H

#include "core/base/findings.h"
#include "subscriber/sinks/kafka/encoding.h"

extern const struct format debezium_format;

/* What the events would lack or could not hold of these tables, and the topics that would refuse them. */
void debezium_check(const struct subscription_config *config, const struct schema *schema,
                    const struct stop *stop, struct findings *findings);

#endif
