/* A transaction that the target has refused. The session first applies all before it. Then the target follows
 * the source's schema, and the transaction gets another try, or else the subscription blocks. Applying thread
 * only. */
#ifndef RUNNEL_REFUSAL_H
#define RUNNEL_REFUSAL_H

#include "feed/feed.h"
#include "subscriber/sinks/postgres/lease.h"
#include "subscriber/sinks/postgres/writer.h"

/* Zeroed is none. */
struct refusal {
    uint64_t lsn;        /* of the transaction; zero if none waits */
    struct buffer shape; /* of its change that was refused */
    struct error error;  /* to block with */
};

/* Keeps what it needs of the change, which may then go with its batch. */
void refusal_note(struct refusal *refusal, const struct change *change);
void refusal_free(struct refusal *refusal);

/* Between transactions, once all before it are applied. It waits no more afterwards. Sets `may_pass` if it
 * deserves another try. It leaves the lease taken: load the target's tables again. */
MUST_USE bool refusal_follow(struct refusal *refusal, struct feed *feed, struct lease *lease,
                             struct writer *writer, bool *may_pass, struct error *err);

#endif
