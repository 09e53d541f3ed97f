/* A subscription that writes a Kafka topic to PostgreSQL, perhaps beside others on other machines. Their
 * consumer group shares out the partitions, and a member runs a subscriber for each of its own.
 *
 * Each partition has its own records on the target. Those of the first have the subscription's name, and it
 * alone creates, copies, truncates and reconciles tables, while the others wait. Theirs are named
 * NAME#PARTITION. */
#ifndef RUNNEL_MEMBER_H
#define RUNNEL_MEMBER_H

#include "subscriber/operations.h"

struct subscription *member_open(const struct subscription_config *config, const char *folder);

#endif
