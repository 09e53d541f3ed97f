/* Reads the definitions of a catalog's tables. */
#ifndef RUNNEL_DESCRIBE_H
#define RUNNEL_DESCRIBE_H

#include "publisher/config.h"

/* As the connection's snapshot shows them and their rules publish them. A table that is hidden, or no longer
 * has its name, is left out. */
struct schema *describe_tables(struct pg *pg, const struct publication_config *config, json_t *catalog,
                               struct error *err);
/* `locked` is the text of an array of oids. A table with such a leaf lacks its rows and that leaf's size. */
struct schema *describe_tables_around(struct pg *pg, const struct publication_config *config, json_t *catalog,
                                      const char *locked, struct error *err);

#endif
