/* One thread's use of a connection to the target. A subscription on its own opens one and keeps it. A peer of
 * a fleet borrows one from the pool for each piece of work, and must count on nothing that it left in the
 * session the time before. */
#ifndef RUNNEL_LEASE_H
#define RUNNEL_LEASE_H

#include "subscriber/sinks/postgres/target.h"

#include <stdatomic.h>

enum lease_term {
    LEASE_BRIEF,       /* to apply or keep records. Its holder must not wait for the feed. */
    LEASE_TRANSACTION, /* to apply a transaction whose end is yet to come */
    LEASE_SNAPSHOT,    /* to copy, compare or repair */
};

struct lease {
    struct target target; /* its connection is NULL while none is held */
    const struct subscription_config *config;
    const struct stop *stop;
    struct pool *pool; /* NULL unless it is of a fleet */
    bool is_long;
    atomic_int *queued; /* if its owner sets this, it counts the waits for a long term */
};

/* It connects to nothing. */
void lease_open(struct lease *lease, const struct subscription_config *config, const struct stop *stop);
/* Whatever is uncommitted is rolled back. */
void lease_close(struct lease *lease);

/* Waits for a connection, or goes on with the one in hand, and sets it up for the term. */
MUST_USE bool lease_take(struct lease *lease, enum lease_term term, struct error *err);

/* The rest is for the time between transactions. */

void lease_give_back(struct lease *lease);
/* The same, before a wait of any length. */
MUST_USE bool lease_suspend(struct lease *lease, struct error *err);
/* Lets those who wait go first, and then goes on under LEASE_SNAPSHOT, perhaps with another connection. */
MUST_USE bool lease_yield(struct lease *lease, struct error *err);

#endif
