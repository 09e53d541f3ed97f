/* TimescaleDB's compression. A compressed chunk keeps most rows in a table of batches, a thousand to a row.
 *
 * Rows move between the two inside markers, and capture passes over that. But a batch may be inserted or
 * deleted whole, with no event for its rows. So the table of batches is published too, and any change of it
 * outside the markers has the chunk compared. Its deletes are sent only with a replica identity, so it gets
 * one if the chunk has.
 *
 * It joins its hypertable's "members", with the kind "b":
 *
 *   chunk         the oid of its chunk, whose "batches" is the way back
 *   bound         that chunk's time range
 *   wants_updates its deletes are needed
 *   is_untouched  only in the look that first sees it: it still has the batches that it was made with
 */
#ifndef RUNNEL_BATCHES_H
#define RUNNEL_BATCHES_H

#include "publisher/catalog/catalog.h"

bool member_is_batches(const json_t *member);

/* Adds them to a live catalog whose hypertables are marked. */
MUST_USE bool batches_read(struct pg *pg, const struct source_names *names, json_t *catalog,
                           struct error *err);
/* Once they are published: sets "is_untouched" of those that `known` lacks. */
MUST_USE bool batches_inspect_new(struct pg *pg, const json_t *known, json_t *catalog, struct error *err);
/* Whether a batch of that chunk may have come or gone unseen between two catalogs' entries of its table. */
bool batches_may_have_changed(const json_t *old, const json_t *table, const char *chunk);
/* A member for a table of batches that no catalog has seen, if that is the name of one of this table's. Else
 * NULL. */
json_t *batches_recognise(const json_t *table, const char *schema, const char *name);

/* For any leaf, as it is now. */
MUST_USE bool batches_exist(struct pg *pg, uint32_t oid, const char *name, bool *answer, struct error *err);

#endif
