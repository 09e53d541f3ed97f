/* The PostgreSQL sink's own connection, and what it knows through that. Private to this folder, and for the
 * engine's thread. */
#ifndef RUNNEL_POSTGRES_SESSION_H
#define RUNNEL_POSTGRES_SESSION_H

#include "subscriber/engine/sink.h"
#include "subscriber/sinks/postgres/lease.h"
#include "subscriber/sinks/postgres/writer.h"

struct session {
    struct sink sink;
    const struct sink_context *context;
    bool is_of_fleet;
    int last_lock_holder;
    atomic_int job_connections; /* any thread may count */

    /* From `recover` to `disconnect`. */
    struct lease lease;
    bool is_replica; /* as in the lease's target, which a peer of a fleet seldom has */
    struct target_state state;
    struct target_tables tables;
    bool has_reviewed_overrides;
    int64_t catalog_checked_ms;
    struct writer writer;
};

static inline struct session *session_of(struct sink *sink)
{
    return (struct session *)sink;
}

/* All are for the time between transactions, and leave the lease taken. */

MUST_USE bool session_take_over(struct session *session, struct error *err);
/* Loads the state again, and then as the next. */
MUST_USE bool session_reload(struct session *session, bool *has_changed, struct error *err);
/* Reads the target's catalog for these tables, which may be NULL, and for any that it lacks. Unless
 * `has_changed` is NULL, it also looks for others that were altered. Then it brings the records in line. */
MUST_USE bool session_load_tables(struct session *session, json_t *labels, bool *has_changed,
                                  struct error *err);
/* The same if it is time for a look. `batch` is the next, or NULL. */
MUST_USE bool session_watch_catalog(struct session *session, const struct batch *batch, struct error *err);

#endif
