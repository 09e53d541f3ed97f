/* Open transactions, by the relations that they have written to. A set of writers is a JSON object that has
 * an array of full transaction ids under each relation's oid.
 *
 * A table lacks its rows in a snapshot that does not see one of these, because the stream may not bring that
 * transaction's changes after the snapshot's LSN either:
 *
 *   early     it wrote before the table was published as it is now. The catalog has these, as "early_writers"
 *   earlier   it was at work when capture began, so its commit may lie before all that capture has decoded
 *   overdue   its commit is in the stream before that LSN, but it waits for a synchronous standby
 */
#ifndef RUNNEL_WRITERS_H
#define RUNNEL_WRITERS_H

#include "core/pg/query.h"
#include "publisher/snapshot/visibility.h"

#define EARLY_WRITERS "early_writers"

enum writers_kind {
    WRITERS_ALL,
    WRITERS_MAYBE_COMMITTING, /* all but those that the role can see to be idle */
};

/* Of the connection's database. */
json_t *writers_read(struct pg *pg, enum writers_kind kind, struct error *err);

/* Sets "early_writers" of a live catalog, which was read after the publications were altered. */
MUST_USE bool writers_note_early(struct pg *pg, const json_t *known, json_t *catalog, struct error *err);

/* Adds to `set` those of `writers` that the snapshot does not see. */
void writers_add_unseen(json_t *set, json_t *writers, const struct visibility *snapshot);
/* Adds to `set` what `writers` has of one transaction. */
void writers_add_one(json_t *set, json_t *writers, uint64_t xid);
/* One that has written to that relation, or to any member of that table of the catalog; or zero. */
uint64_t writers_of_relation(const json_t *writers, const char *oid);
uint64_t writers_of_table(const json_t *writers, const json_t *table);

/* For people: its session, if it still has one. The caller frees it. */
char *writers_name(struct pg *pg, uint64_t xid, struct error *err);

#endif
