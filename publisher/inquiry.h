/* What the console may read of a source. */
#ifndef RUNNEL_PUBLISHER_INQUIRY_H
#define RUNNEL_PUBLISHER_INQUIRY_H

#include "core/pg/query.h"
#include "publisher/config.h"

/* The published tables that match: [{"label", "rows": SQL to follow FROM, "all_rows": the same without the
 * filter, "columns": {NAME: its type's oid}}]
 */
json_t *publisher_list_rows(struct pg *pg, const struct publication_config *config, const char *folder,
                            const struct patterns *wanted, struct error *err);

#endif
