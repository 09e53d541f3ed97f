/* The publication's logical replication slot. */
#ifndef RUNNEL_SLOT_H
#define RUNNEL_SLOT_H

#include "core/pg/connection.h"

struct slot {
    bool exists;
    bool is_invalid; /* the server has removed WAL or catalog rows that it needs */
    bool is_synced;  /* a standby's copy of its primary's, which nobody can read or drop */
    int active_pid;
    uint64_t restart_lsn;
    uint64_t confirmed_lsn;
    uint64_t flushed_lsn;  /* the end of the server's WAL; on a standby, of what it has replayed */
    uint64_t readable_lsn; /* the same, less what the synchronized standbys still lack */
};

/* Fails if a slot of this name is not a pgoutput slot of this database. */
MUST_USE bool slot_read(struct pg *pg, const char *name, struct slot *slot, struct error *err);
/* Waits for the transactions that are open. It is a failover slot where the server has those.
 * A standby also waits until its primary logs which are open. */
MUST_USE bool slot_create(struct pg *pg, const char *name, struct error *err);
/* Ends an agent's connection that still has the slot; fails if anything else has. Hold the publication's
 * lock. */
MUST_USE bool slot_release(struct pg *pg, const char *name, struct error *err);
MUST_USE bool slot_drop(struct pg *pg, const char *name, struct error *err);

/* Takes the advisory lock that marks the slot's owner, as pg_try_lock(). Fails if another agent has it. */
MUST_USE bool slot_lock(struct pg *pg, const char *name, int *last_holder, struct error *err);

#endif
