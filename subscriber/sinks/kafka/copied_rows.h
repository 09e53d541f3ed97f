/* The rows that a snapshot hands over, which are in COPY's text format, as values. */
#ifndef RUNNEL_COPIED_ROWS_H
#define RUNNEL_COPIED_ROWS_H

#include "core/base/arena.h"
#include "core/base/error.h"
#include "core/change/schema.h"
#include "core/change/shape.h"
#include "core/change/tuple.h"

/* That of the table's copied rows. It borrows from the table. */
NEVER_NULL struct shape *copied_rows_shape(struct arena *arena, const struct table_definition *table);
/* Takes one row off the front, without its line's end. */
struct bytes copied_rows_next(struct reader *rows);
/* The values borrow from the row and from `texts`, until the next call. */
MUST_USE bool copied_rows_split(struct bytes row, const struct shape *shape, struct value *values,
                                struct buffer *texts, struct error *err);

#endif
