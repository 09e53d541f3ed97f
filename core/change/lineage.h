/* A table's lineage lists the hops that its rows have made. A hop is a table and the slot that publishes it.
 */
#ifndef RUNNEL_LINEAGE_H
#define RUNNEL_LINEAGE_H

#include "core/change/name.h"
#include "core/pg/identity.h"

struct hop {
    char text[sizeof(struct label) + 96];
};

struct hop lineage_hop(const struct pg_identity *database, const char *slot, const char *table_label);

/* Rows that a subscription has pulled from this URL have that agent's address as a hop. */
struct hop lineage_agent_hop(const char *url);

#endif
