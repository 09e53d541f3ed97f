/* The fence keeps applications from writing to a database. It is one transaction on the catalog, so it
 * outlasts the agent and the server, and its cost does not depend on the tables.
 *
 *   who connects                     meets
 *   an ordinary role                 no CONNECT privilege
 *   a superuser, or Runnel's role    read-only transactions, and a current role that may write nothing
 *
 * Runnel's own connections undo both settings. Sessions read them as they start, so the older ones are ended.
 */
#ifndef RUNNEL_FENCE_H
#define RUNNEL_FENCE_H

#include "core/base/findings.h"
#include "core/pg/connection.h"
#include "publisher/config.h"

/* For a cutover's own work on a source, which gives way to nobody. */
struct pg_address fence_address(const struct publication_config *config);

/* Adds whatever would keep this role from fencing the database. */
MUST_USE bool fence_check(struct pg *pg, struct findings *findings, struct error *err);
/* Raises it in a transaction that is rolled back, and adds what the server refuses. */
MUST_USE bool fence_rehearse(struct pg *pg, struct findings *findings, struct error *err);
MUST_USE bool fence_is_up(struct pg *pg, bool *answer, struct error *err);

/* {"raise", "lift"}: the statements for the database as it is now. Either may be run again. */
json_t *fence_plan(struct pg *pg, struct error *err);

/* Returns once no session is left that began without it. */
MUST_USE bool fence_raise(struct pg *pg, const json_t *fence, int64_t deadline_ms, struct error *err);
/* Fails if a transaction that has written is open or prepared. */
MUST_USE bool fence_check_quiet(struct pg *pg, struct error *err);
/* Also ends the sessions that began behind it, which would stay read-only. It heeds no stop request. */
MUST_USE bool fence_lift(const struct pg_address *address, const json_t *fence, struct error *err);
/* Tells how to lift it by hand, after `purpose`, such as "To do it by hand". */
void fence_hint_lift(const json_t *fence, const char *purpose, struct error *err);

/* Waits for the transactions that are writing now. One that outlasts the deadline becomes a problem, as does
 * a prepared one. */
MUST_USE bool fence_await_writers(struct pg *pg, int64_t deadline_ms, struct findings *findings,
                                  struct error *err);

/* A subscription's first start must not copy a database that a cutover has left behind. */
void fence_check_first_start(const struct publication_config *config, const struct stop *stop,
                             struct findings *findings);

#endif
