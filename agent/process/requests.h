/* What the agent does with each request on its control socket. Every request may have a "name".
 *
 *   command   other fields                                result
 *   status                                                as `runnel status --json`
 *   pause                                                 whether an agent is running
 *   resume                                                the same
 *   answer    answer, id, dry_run                         the error that was answered
 *   wait      through_us, timeout_ms                      {"timed_out": error | null}
 *   verify    tables, repair, accept                      the report of subscriber_verify()
 *   backfill  table, from_us, to_us                       the report of subscriber_backfill()
 *   cutover   keep_rollback, dry_run, timeout_ms          the result of cutover_run_in()
 *   rollback  dry_run, timeout_ms                         the same
 *   drop      publication, subscription, dry_run          the phrases of removal.h
 *   query     those of inquiry.h                          true, after the parts
 *   page                                                  {"url", "token"} of the status page
 *
 * "page_query" is a query that counts against the status page's limit.
 *
 * "publication" and "subscription" are the settings to log in with, as texts by option key. After a cutover,
 * a name stands for its way back. */
#ifndef RUNNEL_REQUESTS_H
#define RUNNEL_REQUESTS_H

#include "agent/control/server.h"
#include "agent/cutover/cutover.h"

/* For the agent that has these cutovers. */
struct responder requests_responder(struct cutovers *cutovers);

/* Does what can be done while no agent runs: status, pause, resume, drop and a part of cutover and rollback.
 * It takes the folder's lock where it needs it. For any other request it returns NULL and leaves `err` as it
 * is. */
json_t *requests_respond_alone(const char *state, const json_t *fields, struct error *err);

#endif
