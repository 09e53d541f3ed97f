/* The two PostgreSQL publications. Every selected table is in the one for inserts and truncates. Only what
 * has a usable replica identity is in the one for updates and deletes, for on any other table PostgreSQL
 * would make the application's updates fail. Nor is a table there whose updates and deletes nobody needs. */
#ifndef RUNNEL_PUBLICATIONS_H
#define RUNNEL_PUBLICATIONS_H

#include "publisher/catalog/catalog.h"
#include "publisher/new_tables.h"

/* Whether this server has the fixes without which advancing a slot can corrupt rows, and publishing a table
 * during an open write can lose them. */
bool publications_server_is_fixed(int version);

/* Replaces both with empty ones. No slot may be reading them. */
MUST_USE bool publications_create(struct pg *pg, const struct source_names *names, struct error *err);
MUST_USE bool publications_drop(struct pg *pg, const struct source_names *names, struct error *err);

enum alignment_outcome {
    ALIGNMENT_NOT_NEEDED,
    ALIGNMENT_ALTERED,
    ALIGNMENT_OUTDATED, /* a table was dropped or renamed since the catalog was read; that is among the
                           failures */
};

/* Adds and removes tables, each in a transaction of its own, until the publications fit the catalog.
 * One that fails becomes a problem in `failures`, and the others go on. So does a
 * table that is refused. */
MUST_USE bool publications_align(struct pg *pg, const struct publishing *publishing,
                                 enum alignment_outcome *outcome, struct findings *failures,
                                 struct error *err);

/* For when no watch runs: takes out of the publication for updates each table that has no replica identity
 * any more, or such a partition. The next watch sees that as it would anybody's doing, and makes the table
 * stale. */
MUST_USE bool publications_drop_keyless(struct pg *pg, const struct source_names *names, struct error *err);

/* Warns of each leaf whose updates are needed and cannot be published. Returns whether the table has one. */
bool publications_warn_insert_only(json_t *table, struct findings *findings);

#endif
