/* Which of the source's tables each listed one is. The source names a change as its table was called at some
 * time, and the listing follows a rename only at a snapshot. So until then changes go by the table's oid. */
#ifndef RUNNEL_STREAM_TABLE_IDS_H
#define RUNNEL_STREAM_TABLE_IDS_H

#include "core/change/name.h"

#include <jansson.h>
#include <stdint.h>

/* Zeroed is empty, and then all goes by name. */
struct table_ids {
    json_t *by_oid;   /* [schema, name], as it is listed */
    json_t *by_label; /* the oid */
};

enum id_match {
    MATCH_BY_NAME, /* nothing speaks against that */
    MATCH_SAME,
    MATCH_RENAMED,
    MATCH_STRANGER, /* it is not listed, and has the name of a table that is */
};

void table_ids_add(struct table_ids *ids, const char *schema, const char *name, uint32_t oid);
void table_ids_free(struct table_ids *ids);

/* For MATCH_RENAMED it changes the names to the listed ones, which last until the table is forgotten. */
enum id_match table_ids_match(const struct table_ids *ids, uint32_t oid, const char **schema,
                              const char **name);
/* The table is no longer the listed one. With `frees_name`, whichever has its name is. */
void table_ids_forget(struct table_ids *ids, uint32_t oid, const char *label, bool frees_name);

#endif
