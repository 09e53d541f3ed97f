/* What the target state knows of a source table's columns, as the target has last followed them. No I/O.
 *
 *   {"source_id", "oid", "slots", "by_name": {NAME: ENTRY}}
 *   ENTRY: {"number", "type", "type_oid", "modifier", "not_null", "is_generated", "has_fill", "is_put_off"}
 *
 * A column keeps its `number` through a rename, and no other gets it; so numbers tell what a statement on the
 * source did. They hold only within one table of one database. `slots` is the greatest that was given out. A
 * column that is only on the target now, or whose number is not known, has zero. With `has_fill`, its default
 * on the target is the value of old rows, for the changes from before it was added.
 *
 * A record's is shared with others, so it takes json_unshare() before any of these may change it. */
#ifndef RUNNEL_KNOWN_H
#define RUNNEL_KNOWN_H

#include "core/change/schema.h"
#include "core/change/shape.h"

json_t *known_new(const struct table_definition *source);
/* Replaces what is known under that name, and returns the entry. */
json_t *known_set(json_t *known, const struct column_definition *column);

/* Each is NULL if there is none. */
json_t *known_column(const json_t *known, const char *name);
const char *known_name_of(const json_t *known, int number);

bool known_is_of(const json_t *known, const struct table_definition *source);
/* For another table under the same name: its columns are taken for those of the same names. */
void known_rebase(json_t *known, const struct table_definition *source);

/* Whether the source had a column of that name, after the one with `last_number`, which it then replaces. */
bool known_explains(const json_t *known, const char *name, int64_t *last_number);

bool known_has_other_type(const json_t *known, const struct shape_column *column);
/* Whether that holds for a column of the shape that is not left to the next snapshot. The other leaves those
 * to it, and returns whether there were any. */
bool known_awaits_type(const json_t *known, const struct shape *shape);
bool known_put_off_types(json_t *known, const struct shape *shape);
/* As an entry's "type". */
const char *known_type_text(struct arena *arena, const struct type_name *type);

#endif
