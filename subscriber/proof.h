/* Proofs: comparisons of the tables that may have changed without an event (NOTICE_UNPROVEN).
 *
 * Such a table is not in doubt, but `complete_through` stays at the time through which it was last proven.
 *
 *   applying thread                                  proving thread
 *   notes its marker and the last heartbeat     ->   takes a snapshot through the gate, as `verify` does
 *   goes on applying                                 compares, and writes nothing
 *   equal: proven through that heartbeat        <-
 *   different: in doubt, so a round mends it
 *
 * Only the notices before that marker are answered. A later one may be about a transaction that the snapshot
 * did not wait for. All calls are for the applying thread. */
#ifndef RUNNEL_PROOF_H
#define RUNNEL_PROOF_H

#include "subscriber/sinks/postgres/lease.h"
#include "subscriber/sinks/postgres/sync/verify.h"

/* It starts zeroed. */
struct proof {
    struct subscriber *subscriber;
    struct stop *stop; /* NULL unless one is under way */
    pthread_t thread;
    atomic_bool has_ended;
    enum proof_scope scope;
    struct marker marker;
    int64_t heard_us;
    struct proof_work work;
    bool ok;
    struct error err;
};

/* Between transactions: records a proof that has ended, and starts one that is due. `heard_us` is the last
 * heartbeat that was applied, or zero. */
MUST_USE bool proof_tend(struct proof *proof, struct subscriber *subscriber, struct lease *lease,
                         struct target_state *state, int64_t heard_us, struct error *err);
/* Abandons one that is under way. */
void proof_close(struct proof *proof);

#endif
