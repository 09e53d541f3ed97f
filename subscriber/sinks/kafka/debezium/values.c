#include "subscriber/sinks/kafka/debezium/values.h"

#include "core/base/text.h"

#include <gnutls/crypto.h>
#include <stdlib.h>

void scratch_free(struct scratch *scratch)
{
    buffer_free(&scratch->bytes);
    buffer_free(&scratch->word);
    buffer_free(&scratch->element);
}

bool write_boolean(struct buffer *out, const struct field_type *type, struct bytes text,
                   struct scratch *scratch)
{
    (void)type, (void)scratch;
    /* A column has t or 1, and a default true. */
    struct reader in = reader_of(text);
    bool is_true = take_text(&in, "true") || take_text(&in, "t") || take_text(&in, "1");
    buffer_add_text(out, is_true ? "true" : "false");
    return (is_true || take_text(&in, "false") || take_text(&in, "f") || take_text(&in, "0")) && in.left == 0;
}

bool write_string(struct buffer *out, const struct field_type *type, struct bytes text,
                  struct scratch *scratch)
{
    (void)type, (void)scratch;
    json_write_string(out, text);
    return true;
}

/* Bytes */

bool write_binary(struct buffer *out, const struct field_type *type, struct bytes text,
                  struct scratch *scratch)
{
    (void)scratch;
    if (type->binary == BINARY_HEX)
        json_write_hex(out, text);
    else
        json_write_base64(out, text, type->binary == BINARY_BASE64_URL);
    return true;
}

static int hex_value(char digit)
{
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    return digit >= 'a' && digit <= 'f' ? digit - 'a' + 10 : -1;
}

bool write_bytea(struct buffer *out, const struct field_type *type, struct bytes text,
                 struct scratch *scratch)
{
    struct reader in = reader_of(text);
    if (!take_text(&in, "\\x") || in.left % 2 != 0)
        return false;
    buffer_reset(&scratch->bytes);
    for (size_t i = 0; i < in.left; i += 2) {
        int high = hex_value(in.at[i]);
        int low = hex_value(in.at[i + 1]);
        if (high < 0 || low < 0)
            return false;
        buffer_add_byte(&scratch->bytes, high << 4 | low);
    }
    return write_binary(out, type, buffer_bytes(&scratch->bytes), scratch);
}

/* The bits as a number, lowest byte first, without the zeros at its high end. */
bool write_bits(struct buffer *out, const struct field_type *type, struct bytes text, struct scratch *scratch)
{
    (void)type;
    struct buffer *bytes = &scratch->bytes;
    buffer_reset(bytes);
    for (size_t i = 0; i < text.size; i++) {
        char bit = text.data[text.size - 1 - i];
        if (bit != '0' && bit != '1')
            return false;
        if (i % 8 == 0)
            buffer_add_byte(bytes, 0);
        bytes->data[i / 8] = (char)(bytes->data[i / 8] | (bit - '0') << i % 8);
    }
    while (bytes->size > 0 && bytes->data[bytes->size - 1] == 0)
        bytes->size--;
    json_write_base64(out, buffer_bytes(bytes), false);
    return true;
}

/* Points */

static bool add_coordinate(struct buffer *out, struct reader *in, char end, struct scratch *scratch)
{
    const char *found = memchr(in->at, end, in->left);
    if (found == NULL)
        return false;
    struct bytes text = reader_bytes(in, (size_t)(found - in->at));
    reader_bytes(in, 1);
    buffer_reset(&scratch->word);
    buffer_add(&scratch->word, text);
    double number = strtod(buffer_text(&scratch->word), NULL);
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    buffer_add_integer(&scratch->bytes, __builtin_bswap64(bits), sizeof bits);
    return write_float(out, NULL, text, scratch);
}

bool write_point(struct buffer *out, const struct field_type *type, struct bytes text,
                 struct scratch *scratch)
{
    (void)type;
    struct reader in = reader_of(text);
    /* Well-known binary: lowest byte first, and a point. */
    buffer_reset(&scratch->bytes);
    JSON_WRITE_LITERAL(&scratch->bytes, "\1\1\0\0\0");
    JSON_WRITE_LITERAL(out, "{\"x\":");
    if (!take_text(&in, "(") || !add_coordinate(out, &in, ',', scratch))
        return false;
    JSON_WRITE_LITERAL(out, ",\"y\":");
    if (!add_coordinate(out, &in, ')', scratch))
        return false;
    JSON_WRITE_LITERAL(out, ",\"wkb\":");
    json_write_base64(out, buffer_bytes(&scratch->bytes), false);
    JSON_WRITE_LITERAL(out, ",\"srid\":null}");
    return in.left == 0;
}

/* Maps and arrays */

/* Text in double quotes, with a backslash before each of its own. */
static bool take_quoted(struct reader *in, struct buffer *word)
{
    buffer_reset(word);
    if (!take_text(in, "\""))
        return false;
    while (in->left > 0 && *in->at != '"') {
        take_text(in, "\\");
        buffer_add_byte(word, reader_u8(in));
    }
    return take_text(in, "\"");
}

static bool pass_quoted(struct buffer *out, struct reader *in, struct buffer *word)
{
    bool ok = take_quoted(in, word);
    json_write_string(out, buffer_bytes(word));
    return ok;
}

bool write_hstore_as_map(struct buffer *out, const struct field_type *type, struct bytes text,
                         struct scratch *scratch)
{
    (void)type;
    struct reader in = reader_of(text);
    buffer_add_byte(out, '{');
    while (in.left > 0) {
        if (!pass_quoted(out, &in, &scratch->word) || !take_text(&in, "=>"))
            return false;
        buffer_add_byte(out, ':');
        if (take_text(&in, "NULL"))
            JSON_WRITE_LITERAL(out, "null");
        else if (!pass_quoted(out, &in, &scratch->word))
            return false;
        if (in.left == 0)
            break;
        if (!take_text(&in, ", ") || in.left == 0)
            return false;
        buffer_add_byte(out, ',');
    }
    buffer_add_byte(out, '}');
    return true;
}

bool write_hstore_as_string(struct buffer *out, const struct field_type *type, struct bytes text,
                            struct scratch *scratch)
{
    buffer_reset(&scratch->bytes);
    return write_hstore_as_map(&scratch->bytes, type, text, scratch) &&
           write_string(out, type, buffer_bytes(&scratch->bytes), scratch);
}

static bool add_element(struct buffer *out, const struct field_type *element, struct reader *in,
                        struct scratch *scratch)
{
    if (in->left > 0 && *in->at == '"')
        return take_quoted(in, &scratch->element) &&
               element->write(out, element, buffer_bytes(&scratch->element), scratch);
    size_t size = 0;
    while (size < in->left && in->at[size] != ',' && in->at[size] != '}' && in->at[size] != '{')
        size++;
    struct bytes text = reader_bytes(in, size);
    if (!bytes_equal(text, bytes_of("NULL")))
        return size > 0 && element->write(out, element, text, scratch);
    JSON_WRITE_LITERAL(out, "null");
    return !element->has_no_null_elements;
}

/* Of one dimension, which is all that its schema allows. The lower bound, as in [0:1]={4,5}, is lost. */
bool write_array(struct buffer *out, const struct field_type *type, struct bytes text,
                 struct scratch *scratch)
{
    struct reader in = reader_of(text);
    if (take_text(&in, "["))
        while (in.left > 0 && reader_u8(&in) != '=')
            continue;
    if (!take_text(&in, "{"))
        return false;
    buffer_add_byte(out, '[');
    for (bool is_first = true; !take_text(&in, "}"); is_first = false) {
        if (!is_first && !take_text(&in, ","))
            return false;
        if (!is_first)
            buffer_add_byte(out, ',');
        if (!add_element(out, type->element, &in, scratch))
            return false;
    }
    buffer_add_byte(out, ']');
    return in.left == 0;
}

/* Placeholders */

static bool add_name_based_uuid(struct buffer *out, struct bytes name)
{
    unsigned char digest[16];
    if (gnutls_hash_fast(GNUTLS_DIG_MD5, name.data, name.size, digest) != 0)
        return false;
    digest[6] = (digest[6] & 0x0F) | 0x30;
    digest[8] = (digest[8] & 0x3F) | 0x80;
    buffer_add_byte(out, '"');
    for (size_t i = 0; i < sizeof digest; i++)
        buffer_format(out, "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", digest[i]);
    buffer_add_byte(out, '"');
    return true;
}

static bool is_number(const struct field_type *type)
{
    return text_starts_with(type->connect_type, "int") || text_equal(type->connect_type, "float") ||
           text_equal(type->connect_type, "double");
}

static bool add_array_placeholder(struct buffer *out, const struct field_type *element,
                                  const char *placeholder, struct scratch *scratch)
{
    bool ok = true;
    buffer_add_byte(out, '[');
    if (is_number(element))
        for (const char *at = placeholder; *at != '\0'; at++)
            buffer_format(out, "%s%d", at > placeholder ? "," : "", (signed char)*at);
    else if (text_same(element->name, "io.debezium.data.Uuid"))
        ok = add_name_based_uuid(out, bytes_of(placeholder));
    else
        ok = write_placeholder(out, element, placeholder, scratch);
    buffer_add_byte(out, ']');
    return ok;
}

bool write_placeholder(struct buffer *out, const struct field_type *type, const char *placeholder,
                       struct scratch *scratch)
{
    struct bytes text = bytes_of(placeholder);
    if (type->write == write_array)
        return add_array_placeholder(out, type->element, placeholder, scratch);
    if (text_equal(type->connect_type, "bytes") && type->write != write_decimal && type->write != write_money)
        return write_binary(out, type, text, scratch);
    if (type->write != write_hstore_as_map && type->write != write_hstore_as_string)
        return text_equal(type->connect_type, "string") && write_string(out, type, text, scratch);
    struct buffer *map = type->write == write_hstore_as_map ? out : &scratch->bytes;
    buffer_reset(&scratch->bytes);
    buffer_add_byte(map, '{');
    json_write_string(map, text);
    buffer_add_byte(map, ':');
    json_write_string(map, text);
    buffer_add_byte(map, '}');
    return map == out || write_string(out, type, buffer_bytes(map), scratch);
}
