/* Proves a sender's unproven tables beside the stream, since a proof comes again and again and mostly finds
 * nothing. Private to this folder, and for the run's thread.
 *
 *   OPENING    Another thread opens a snapshot, which waits for the source's open transactions. The stream
 * holds still for a moment only, so it may pass the snapshot: then the proof is tried again. ARRIVING   The
 * stream runs up to the snapshot, where the digests are noted. SCANNING   Another thread reads the tables
 * under the snapshot, and the stream goes on. */
#ifndef RUNNEL_SENDER_PROVING_H
#define RUNNEL_SENDER_PROVING_H

#include "feed/feed.h"
#include "subscriber/engine/pacing.h"

#include <pthread.h>

struct sender_run;

/* Zeroed is idle. */
struct proving {
    enum {
        PROVING_IDLE,
        PROVING_OPENING,
        PROVING_ARRIVING,
        PROVING_SCANNING,
    } stage;
    enum proof_scope scope;
    int64_t heard_us; /* before it began, which is what it vouches for */
    int64_t halts_until_ms, scan_began_ms;
    struct feed *feed;
    struct snapshot snapshot; /* while ARRIVING, it is the run's instead */
    struct proof_check *checks;
    size_t check_count;

    /* The other thread has all of the above until it has ended. */
    struct stop *stop; /* NULL while there is none */
    pthread_t thread;
    atomic_bool has_ended;
    bool ok;
    struct error err;
};

/* Between source transactions: begins a proof that is due, or takes one a stage further. */
MUST_USE bool proving_tend(struct sender_run *run, struct error *err);
/* The stream has come to the snapshot of an ARRIVING proof, or past it. */
void proving_arrive(struct sender_run *run, bool is_exact);
/* Ends it in any stage. Its tables stay unproven. */
void proving_abandon(struct sender_run *run);

#endif
