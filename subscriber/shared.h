/* What a subscription keeps from one run to the next, and shares between its threads. */
#ifndef RUNNEL_SUBSCRIBER_SHARED_H
#define RUNNEL_SUBSCRIBER_SHARED_H

#include "feed/feed.h"
#include "subscriber/answers.h"
#include "subscriber/engine/pacing.h"
#include "subscriber/gate.h"
#include "subscriber/status.h"

struct subscriber {
    const struct subscription_config *config;
    char *folder;
    struct feed *feed;
    struct answers *answers;
    struct status status;
    struct gate gate;
    struct bell wake;               /* of the applying thread */
    atomic_bool has_new_records;    /* another thread has written to the target state */
    atomic_bool is_queued;          /* for one of its fleet's connections */
    atomic_int fruitless_snapshots; /* that went stale in a row with nothing done */
    _Atomic int64_t awaited_us; /* until it is complete through this time, doubts and proofs are not paced */

    /* The applying thread's own. */
    struct snapshot
        snapshot; /* with an id of zero if there is none. It outlives a run, so that a copy can go on. */
    int last_lock_holder;
    int64_t next_round_ms;
    struct proof_pace proof_pace;
};

#endif
