/* Reads the definitions of a catalog's tables. */
#ifndef RUNNEL_DESCRIBE_H
#define RUNNEL_DESCRIBE_H

#include "core/change/schema.h"

/* As the connection's snapshot shows them. A table that no longer has its name is left out. */
struct schema *describe_tables(struct pg *pg, json_t *catalog, struct error *err);

#endif
