/* Proves that some tables, mostly catalogs, have had no row inserted, updated or deleted since it last asked.
 * That takes one plain scan of each, where reading what they say about every table takes many lookups.
 *
 * Every row that appears after a snapshot has an xmin at or above that snapshot's horizon, and the rows of a
 * transaction that has ended can only become fewer. So the rows are the same if their count is, and the xmins
 * at or above the horizon are. It does not see what VACUUM and ANALYZE write in place, such as relpages.
 * A view has no xmins, so its rows are compared. */
#ifndef RUNNEL_CHANGE_PROBE_H
#define RUNNEL_CHANGE_PROBE_H

#include "core/pg/query.h"

/* Zeroed, it has no baseline, and proves nothing. */
struct change_probe {
    char *query;
    char *digest;
    int64_t horizon_xid;
};

/* Takes the baseline, so call it before reading the tables. `tables` is an array's text, of names with their
 * schemas. One that does not exist is left out, so name pg_class too if it may appear. If the role may not
 * read one, there is no baseline. */
MUST_USE bool change_probe_start(struct pg *pg, struct change_probe *probe, const char *tables,
                                 struct error *err);
/* Sets `is_same` only if it can prove it. Call both outside a transaction. */
MUST_USE bool change_probe_check(struct pg *pg, const struct change_probe *probe, bool *is_same,
                                 struct error *err);
void change_probe_free(struct change_probe *probe);

#endif
