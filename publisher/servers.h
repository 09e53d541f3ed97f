/* The servers of a source. The primary has the publications, takes the heartbeats and answers for the
 * catalog. The slot, and with it decoding and the snapshots, is on the *reader*: the standby if the URL means
 * one, and else the primary.
 *
 *   the primary has the slot   the standby has it   then
 *   no                         -                    the standby is read, with a new slot if need be
 *   yes                        no                   it gets one, and the primary is read up to where that
 * begins yes                        yes, far enough back the primary's is dropped, and the standby is read
 *
 * A standby that is promoted keeps its slot, and is both from the next connect on. */
#ifndef RUNNEL_SERVERS_H
#define RUNNEL_SERVERS_H

#include "core/base/findings.h"
#include "publisher/slot.h"

struct publisher;

/* Zeroed is closed. */
struct servers {
    struct pg *primary;
    struct pg *standby;   /* NULL unless one is meant, and reached */
    struct error absence; /* why one that is meant is not */
};

/* Fails only for the primary. */
MUST_USE bool servers_open(struct servers *servers, const struct pg_address *address, const struct stop *stop,
                           struct error *err);
void servers_close(struct servers *servers);

/* Sets `reader` to the one that has the slot, or is to get it. Fails if that is a standby which is not to be
 * had. */
MUST_USE bool servers_find_slot(const struct servers *servers, const char *name, struct pg **reader,
                                struct slot *slot, struct error *err);
/* On both. */
MUST_USE bool servers_drop_slot(const struct servers *servers, const char *name, struct error *err);

/* With the publication's lock, and a watch that runs: takes the steps of the table above, and sets `reader`.
 * A standby has by then replayed all that the journal has. */
MUST_USE bool servers_choose_reader(const struct servers *servers, struct publisher *publisher,
                                    const char *name, struct pg **reader, struct error *err);
/* Until the standby has replayed that much of the primary's WAL, or all that there is now. */
MUST_USE bool servers_await_replay(const struct servers *servers, uint64_t lsn, struct error *err);

/* Warns of settings under which the standby's slot will be invalidated. */
MUST_USE bool servers_check_standby(struct pg *standby, struct findings *findings, struct error *err);

#endif
