/* Reads from the live source which rows pass a filter. Each call is one short transaction, which waits only
 * briefly for its locks. A failure that has an SQLSTATE leaves the connection as it was, unless that is lost.
 */
#ifndef RUNNEL_KEY_LOAD_H
#define RUNNEL_KEY_LOAD_H

#include "publisher/filter/key_store.h"
#include "publisher/filter/plan.h"

/* The numbers and types of the key's columns as a text, or "" if the filter reads no others, or there is no
 * key. A change of type can spell the same keys differently, with no rewrite. */
NEVER_NULL const char *key_load_basis(const struct plan *plan, struct names key, const uint32_t *type_oids,
                                      struct arena *arena);

/* Gives each leaf of the plan's table a set that is not loaded. */
MUST_USE bool key_load_list(struct pg *pg, struct key_store *store, const struct plan *plan,
                            struct error *err);
/* Reads the next pages of a set that is not loaded. It may replace or discard the set. */
MUST_USE bool key_load_pages(struct pg *pg, struct key_store *store, const struct plan *plan,
                             struct key_set *set, struct error *err);
/* Brings one key of a set up to date. */
MUST_USE bool key_load_row(struct pg *pg, struct key_store *store, const struct plan *plan,
                           struct key_set *set, struct bytes key, struct error *err);

#endif
