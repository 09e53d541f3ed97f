/* Sees to it that no other session waits for long behind a lock that Runnel has on a source.
 *
 * The owner of a session cannot: it may be waiting for a slow target, for a child program, or for a second
 * session that is queued behind the very statement which the first holds up. PostgreSQL sees no deadlock in
 * that, and where it does see one it may pick the application as the victim. So for each source a thread
 * looks at the locks, on a connection of its own, while any session there is at work. It cancels or ends a
 * session that another has waited for, well within deadlock_timeout. The owner's call then fails with
 * ERROR_RETRY and SQLSTATE 55P03, as after a lock timeout.
 *
 * A session is known by a shared advisory lock, and pg_dump by its application name. So what a vanished agent
 * has left behind is ended too.
 *
 * The connection's own thread calls these. They do nothing for an address without `gives_way`. */
#ifndef RUNNEL_GIVE_WAY_H
#define RUNNEL_GIVE_WAY_H

#include "core/pg/connection.h"

#define GIVE_WAY_DUMP_NAME PG_APPLICATION_NAME " pg_dump"

/* The first session of a source opens the connection that looks, and the last closes it. */
MUST_USE bool give_way_join(struct pg *pg, struct error *err);
void give_way_leave(struct pg *pg);

/* Whether the session, or a program that its owner waits for, may be holding locks. */
void give_way_set_busy(const struct pg *pg, bool is_busy);

/* Whether it was cancelled or ended since the last call. */
bool give_way_was_interrupted(const struct pg *pg);

#endif
