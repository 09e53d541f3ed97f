/* Tells which columns of the source a change's shape has. No I/O.
 *
 * A shape has names and types, but no numbers. The source's definition has numbers, but is of now, perhaps
 * many statements later. So it counts only where it agrees with the shape, and with what is known:
 *
 *   known    shape      now                   then
 *   1:a      a b        1:a 2:b               b was added
 *   1:a      b          1:b                   a was renamed
 *   1:a      b          2:b                   a was dropped, or became a b that was made again: stale
 *   1:a      a b        1:a                   b was added, and is gone again: stale
 *   1:a      b          1:c                   nothing tells */
#ifndef RUNNEL_EVIDENCE_H
#define RUNNEL_EVIDENCE_H

#include "core/change/schema.h"
#include "core/change/shape.h"

enum evidence {
    EVIDENCE_CERTAIN,
    EVIDENCE_DOUBTFUL, /* good enough to go on, if the table is reconciled */
    EVIDENCE_LACKING,
};

/* `source` is NULL where the feed cannot say. Sets one column for each of the shape's. Where only the shape
 * knows a column, it has no number and its type no name. Where the definition does not show it as the shape
 * does, its type has no name either. */
enum evidence evidence_weigh(const json_t *known, const struct shape *shape,
                             const struct table_definition *source, struct column_definition *columns);

#endif
