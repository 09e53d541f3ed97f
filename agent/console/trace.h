/* One row's story, told by queries of every backend. */
#ifndef RUNNEL_TRACE_H
#define RUNNEL_TRACE_H

#include "agent/console/console.h"

/* `key` maps columns to the texts of their values. The next two return NULL on failure.
 *
 *   {"table", "columns", "changes": [rows of the journal], "notes", "gaps": [as the console's],
 *    "source": "has it" | "lacks it" | "filtered out"}
 *
 * The source is null, and a note says why, if it cannot be asked. */
json_t *trace_story(const struct console_scope *scope, const char *table, const json_t *key,
                    const struct stop *stop, struct error *err);
/* For the scope's subscription: {"fates": [one for each change], "fate": for a story with none, "has_row"} */
json_t *trace_fates(const struct console_scope *scope, const json_t *story, const json_t *key,
                    const struct stop *stop, struct error *err);
/* The same with a "name" and no "has_row", for a reader in another agent, as readers_status() has it. */
json_t *trace_delivery(const json_t *story, const json_t *reader);

#endif
