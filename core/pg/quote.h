/* Text into SQL and into COPY's text format, so that it stays text. For connections of connection.h, which
 * pin UTF-8 and standard_conforming_strings. */
#ifndef RUNNEL_QUOTE_H
#define RUNNEL_QUOTE_H

#include "core/base/arena.h"
#include "core/base/buffer.h"

NEVER_NULL const char *quote_name(struct arena *arena, const char *name);
NEVER_NULL const char *quote_qualified(struct arena *arena, const char *schema, const char *name);
NEVER_NULL const char *quote_literal(struct arena *arena, const char *text);

/* Appends one field of a COPY row. */
void quote_copy_field(struct buffer *out, struct bytes text);
/* Appends the text of field number `index` of a COPY row. False if it is NULL or not there. */
bool unquote_copy_field(struct buffer *out, struct bytes row, size_t index);

#endif
