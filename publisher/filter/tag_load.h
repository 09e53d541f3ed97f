/* Loads a table filter's map from the live tag table. */
#ifndef RUNNEL_TAG_LOAD_H
#define RUNNEL_TAG_LOAD_H

#include "publisher/filter/table_filter.h"

/* Does nothing unless the table filter needs its map. After a failure, close the connection. */
MUST_USE bool tag_load(struct pg *pg, struct table_filter *table_filter, struct error *err);

/* Waits until the table's writers whose commits may have been decoded can be seen. */
MUST_USE bool tag_load_outlast_writers(struct pg *pg, uint32_t oid, const char *label, struct error *err);

#endif
