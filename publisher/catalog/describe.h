/* Reads the definitions of a catalog's tables. */
#ifndef RUNNEL_DESCRIBE_H
#define RUNNEL_DESCRIBE_H

#include "publisher/config.h"

/* As the connection's snapshot shows them and their rules publish them. A table that is hidden, or no longer
 * has its name, is left out. */
struct schema *describe_tables(struct pg *pg, const struct publication_config *config, json_t *catalog,
                               struct error *err);
/* In a transaction. A migration may keep a table locked for hours: it then lacks its rows, and the sizes of
 * those leaves. */
struct schema *describe_tables_around_locks(struct pg *pg, const struct publication_config *config,
                                            json_t *catalog, struct error *err);

#endif
