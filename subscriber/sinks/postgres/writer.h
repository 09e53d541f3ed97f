/* Writes batches to the target, each in one transaction with the marker. A source transaction that spans
 * batches keeps that transaction open.
 *
 * A batch goes as its steps. If a statement fails or finds too few rows, it is rolled back and goes again
 * change by change, in source order. Only what fails then is an error, and only what finds no row then is a
 * doubt. */
#ifndef RUNNEL_WRITER_H
#define RUNNEL_WRITER_H

#include "subscriber/answers.h"
#include "subscriber/sinks/postgres/route.h"
#include "subscriber/sinks/postgres/target.h"
#include "subscriber/sinks/postgres/target_state.h"
#include "subscriber/stream/batch.h"

/* For so long at most should a commit stay lazy while there is nothing to write. */
#define WRITER_LAZY_MS 500

struct writer {
    /* Set by its owner. The rest starts zeroed. */
    const struct target *target;
    struct target_state *state;
    const struct target_tables *tables;
    struct answers *answers;
    bool has_readers; /* that hold a snapshot, which TRUNCATE would not respect */
    bool is_lazy;     /* most commits need not wait for the target's disk */

    int64_t lazy_since_ms; /* zero if all commits are on the disk */
    bool in_transaction;
    int64_t heard_us; /* the last heartbeat that was written */
    /* After a failure: the batch's change that the target will not take, or NULL. */
    const struct change *refused;
    /* Its owner's to fill, as for follow_change(). It holds up to the transaction at `renamed_lsn`. */
    json_t *renamed;
    uint64_t renamed_lsn;
    /* These five are for the owner to read and clear. */
    uint64_t changes;
    uint64_t bytes;
    uint64_t conflicts; /* updates and deletes that did not find exactly their row */
    uint64_t fallbacks;
    bool has_changed_tables; /* of the target state */

    struct pipeline pipeline;
    struct route *routes;
    struct statement begin, move, save_times;
    bool is_in_order;
    bool defers;             /* the constraints that can be, outside replica mode */
    bool was_settled;        /* when the marker was sent */
    int64_t sent_through_us; /* the `complete_through` that went with it */
    bool has_miscounted;
    struct change *rejected; /* the first insert that met its key under `reject` */
    struct change *reuser;   /* or the first change that met a reused key under REUSE_ASKS */
};

/* After a failure, call writer_roll_back() or close the connection. */
MUST_USE bool writer_apply(struct writer *writer, struct batch *batch, struct error *err);
/* Between transactions: returns once all commits are on the disk. It makes one for that. */
MUST_USE bool writer_sync(struct writer *writer, struct error *err);
/* The target state in memory may then be ahead of the target's. */
MUST_USE bool writer_roll_back(struct writer *writer, struct error *err);
/* Call it whenever the tables were loaded anew. */
void writer_forget_routes(struct writer *writer);
void writer_free(struct writer *writer);

#endif
