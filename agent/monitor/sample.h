/* A sample: the part of a task's status that may leave the agent as metrics and alerts. It has names, states
 * and numbers, but no text of an error, which may quote a row. */
#ifndef RUNNEL_SAMPLE_H
#define RUNNEL_SAMPLE_H

#include "agent/config/config.h"

/* Every number and flag of a brief status under its own key, and
 * {"kind", "name", "peer", "state", "complete_through": seconds since 1970, "journal_is_full",
 * "offer_is_connected", "error": {"id", "sqlstate", "table"}},
 * where they apply. "retained_wal_bytes" is left out while it is not measured. */
json_t *sample_new(enum task_kind kind, json_t *status);

/* Of an agent's peers and certificates, which it takes over: [{"kind": "peer" or "certificate", "name",
 * "version", "backlog_bytes", and in seconds since 1970 "last_contact" and "expires"}], where they are known.
 */
json_t *sample_network(json_t *peers, json_t *certificates);

#endif
