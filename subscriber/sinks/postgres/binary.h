/* Turns the text of common types into PostgreSQL's binary form, which the target reads faster than we write
 * it. An encoder takes only spellings whose meaning is beyond doubt, and leaves the rest to the server. */
#ifndef RUNNEL_BINARY_H
#define RUNNEL_BINARY_H

#include "core/base/buffer.h"

/* Appends the value's length and bytes, or returns false. */
typedef bool binary_encoder(struct buffer *out, struct bytes text);

/* By the type's name in pg_catalog; NULL if there is none. */
binary_encoder *binary_encoder_for(const char *type);

#endif
