/* `replica_identity: full`: gives REPLICA IDENTITY FULL to the leaves that have no usable one. Tables of
 * batches get it under any setting (batches.h).
 *
 * What each had before is kept in the comment on the publication for updates: a JSON object with, by oid, the
 * words that follow REPLICA IDENTITY. It commits with the change, and outlives the state folder.
 *
 * The change needs a table's strongest lock, behind which the application would queue. So it is not asked for
 * while a long transaction has the table, and is waited for only a few milliseconds. */
#ifndef RUNNEL_IDENTITIES_H
#define RUNNEL_IDENTITIES_H

#include "publisher/catalog/catalog.h"

/* Sets `altered` if it changed any. A table that is busy is left for the next call, and one that it may not
 * alter becomes a warning. */
MUST_USE bool identities_set(struct pg *pg, const struct source_names *names, json_t *catalog, bool *altered,
                             struct findings *warnings, struct error *err);

/* Whether identities_set() has any leaf to try. */
bool identities_are_lacking(json_t *catalog);

/* Undoes that, and appends a phrase for each table to `removed`. With `dry_run` it only lists them. The
 * publication for updates is of no further use. A table whose updates another publication has stays as it is,
 * because they would fail. */
MUST_USE bool identities_restore(struct pg *pg, const struct source_names *names, bool dry_run,
                                 json_t *removed, struct error *err);

#endif
