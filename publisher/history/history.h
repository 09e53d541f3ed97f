/* Reads the source's tables into their history, and keeps a copy of that in the state folder.
 *
 * The history is a part of the remembered catalog, so it outlives the state folder. The copy is for when the
 * publication that holds the catalog is dropped. */
#ifndef RUNNEL_HISTORY_H
#define RUNNEL_HISTORY_H

#include "core/pg/query.h"
#include "publisher/history/tables.h"

/* The history after `known`, which may be NULL. It is JSON's null if the configuration has no rule that a
 * table could keep. It takes no lock on a user's table. */
json_t *history_read(struct pg *pg, const struct publication_config *config, const char *slot, json_t *known,
                     struct error *err);
/* The same, but right only for the tables in `roots`, the text of an array of oids; NULL for all. They must
 * be roots in `known` and have no tag table. */
json_t *history_read_roots(struct pg *pg, const struct publication_config *config, const char *slot,
                           json_t *known, const char *roots, struct error *err);

/* What a leaf is now, as an object:
 *
 *   sent        an array with the names of the columns that it sends; null if it is gone
 *   names       those of the table `root` by number; null if that is gone
 *   root        the table that it is a part of now
 *   ended_xid   every transaction before this one shows in the answer */
json_t *history_read_leaf(struct pg *pg, uint32_t leaf, uint32_t root, struct error *err);

/* Sets `*history` to NULL if the folder has none. */
MUST_USE bool history_load(const char *folder, json_t **history, struct error *err);
MUST_USE bool history_save(const char *folder, json_t *history, struct error *err);

/* For the readings on this connection, whose server does not have the slot: how far that is confirmed. */
MUST_USE bool history_tell_confirmed(struct pg *pg, uint64_t lsn, struct error *err);

#endif
