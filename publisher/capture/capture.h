/* Capture: moves changes from the slot into the journal, in one of two gears, and confirms what is synced.
 *
 * The walsender makes a system call for every message. That gives the lowest latency, and a ceiling. The SQL
 * decoding functions are faster, but each call re-reads WAL from the slot's restart point and
 * is materialised on the source. So capture streams when it is close, and bulk decodes when it is behind. */
#ifndef RUNNEL_CAPTURE_H
#define RUNNEL_CAPTURE_H

#include "publisher/capture/decoder.h"
#include "publisher/shared.h"
#include "publisher/slot.h"

struct capture {
    struct publisher *publisher;
    struct pg *control; /* for short queries, on the server that has the slot */

    struct source_names names;
    struct decoder *decoder;
    struct slot slot;         /* as last read */
    uint64_t unflushed_bytes; /* of messages since the last flush */
    int64_t unflushed_since_ms;
    int64_t retention_ms;       /* when retention last ran */
    double bulk_decode_density; /* bytes of a bulk decode for each byte of its WAL, as last seen; or zero */
    bool is_paced;              /* see pace.h */
    bool prefers_stream;        /* for the next turn */
    bool journal_is_full;       /* a gear gives way when it sees this */
};

/* Goes on from the journal's head until the stop or a failure. `slot` has passed the continuity check. Fails
 * with ERROR_GAP if the history proves to be another all the same. */
/* The catalog and the filters' keys are read on `primary`, which is mostly `control` too. */
void capture_run(struct publisher *publisher, struct pg *primary, struct pg *control,
                 const struct source_names *names, const struct slot *slot, uint32_t timeline,
                 struct error *err);

/* ---- For the gears. Each runs until the other is due or the journal is full, and ends between transactions.
 * ---- */

MUST_USE bool stream_run(struct capture *capture, struct error *err);
/* Confirms what is journaled through a walsender, which reads no WAL for that. */
MUST_USE bool stream_confirm(struct capture *capture, struct error *err);
MUST_USE bool bulk_decode_run(struct capture *capture, struct error *err);
/* Whether a bulk decode pays, given a slot's restart point and the end of the WAL. */
bool bulk_decode_is_due(const struct capture *capture, const struct slot *slot, bool is_streaming);

/* Decodes a message, and at a commit flushes if that has been put off for `patience_ms`. */
MUST_USE bool capture_take(struct capture *capture, uint64_t lsn, struct bytes message, int64_t patience_ms,
                           struct error *err);
/* The source has sent every commit that starts before `lsn`. */
void capture_reach(struct capture *capture, uint64_t lsn);
/* Between transactions: seals, syncs, and runs retention. */
MUST_USE bool capture_flush(struct capture *capture, struct error *err);
/* Between transactions: works for a moment on the keys that have passed filters. A flush does it too. */
MUST_USE bool capture_load_keys(struct capture *capture, struct error *err);
/* How far the slot may be confirmed; zero for not at all. */
uint64_t capture_confirmable_lsn(const struct capture *capture);
/* Fails if the slot, or a copy of it, would skip commits that have not been decoded. */
MUST_USE bool capture_check_slot(const struct capture *capture, const struct slot *slot, struct error *err);
/* Adds to an error from the source's decoder what a person needs to get past it. */
void capture_explain(const struct capture *capture, struct error *err);

#endif
