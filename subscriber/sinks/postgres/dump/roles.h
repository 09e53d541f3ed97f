/* Gives the target's server the roles that the source's database needs. One that it had is never altered, but
 * for its place in a group that Runnel has created. */
#ifndef RUNNEL_DUMP_ROLES_H
#define RUNNEL_DUMP_ROLES_H

#include "core/base/findings.h"
#include "core/pg/query.h"
#include "subscriber/sinks/postgres/dump/script.h"

/* By name, whether each role that the source's objects mention owns any. `left_out` is as in a survey. */
json_t *roles_of_objects(struct pg *source, const json_t *left_out, struct error *err);
/* Adds the role that the entry mentions, if any. */
void roles_note(json_t *needed, const struct dump_entry *entry);

/* In the caller's transaction on the target, creates those that are missing, with their members and groups.
 * What is left for a person becomes a finding. They are recorded as the subscription's, unless that is NULL.
 */
MUST_USE bool roles_bring(struct pg *source, struct pg *target, const char *subscription,
                          const json_t *needed, struct findings *findings, struct error *err);

/* Likewise, makes those that the subscription has created as they are on the source now. One that is gone
 * there can no longer log in. The settings that would take one past the target's fence are appended to
 * `after_lift`, as statements. Of other roles that the database needs, it reports the differences. */
MUST_USE bool roles_renew(struct pg *source, struct pg *target, const char *subscription,
                          const json_t *left_out, json_t *after_lift, struct findings *findings,
                          struct error *err);

/* Those of a mirror's records that say which roles its subscription has created. */
json_t *roles_records(json_t *records);

#endif
