/* JSON's strings and integers, byte for byte as Kafka's JsonConverter writes them. A key's bytes choose its
 * partition, so equal JSON would not do. */
#ifndef RUNNEL_DEBEZIUM_JSON_WRITER_H
#define RUNNEL_DEBEZIUM_JSON_WRITER_H

#include "core/base/buffer.h"

/* Adds a string literal, whose length the compiler knows. */
#define JSON_WRITE_LITERAL(out, literal) buffer_add(out, (struct bytes){"" literal, sizeof(literal) - 1})

void json_write_string(struct buffer *out, struct bytes text);
void json_write_integer(struct buffer *out, int64_t number);
/* With zeros in front, up to `width` digits. */
void json_write_padded(struct buffer *out, uint64_t number, size_t width);
/* These are strings too. */
void json_write_base64(struct buffer *out, struct bytes bytes, bool is_url_safe);
void json_write_hex(struct buffer *out, struct bytes bytes);

#endif
