/* A verification in the service of a proof (proof.h). subscriber.h has the one that a person asks for. */
#ifndef RUNNEL_VERIFY_H
#define RUNNEL_VERIFY_H

#include "subscriber/shared.h"

enum proof_verdict {
    PROOF_EQUAL, /* a reconcile would write nothing */
    PROOF_LACKS_SKIPPED,
    PROOF_DIFFERS,
};

struct proof_work {
    json_t *tables;  /* by label, each as the target state's `unproven_leaves` */
    int64_t halt_ms; /* as for gate_halt() */

    json_t *verdicts;            /* by label, for those that it got through, also if it then failed */
    struct label table;          /* the last that it began */
    bool missed_snapshot;        /* changes went on past it */
    _Atomic int64_t snapshot_ms; /* when it got its snapshot, or zero. Any thread may read this. */
};

/* One attempt, under one snapshot. It writes nothing, and changes go on meanwhile. */
MUST_USE bool verify_prove(struct subscriber *subscriber, struct proof_work *work, const struct stop *stop,
                           struct error *err);

#endif
