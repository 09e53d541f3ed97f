#include "subscriber/sinks/kafka/debezium/json_writer.h"

#define FOUR_BYTE_LEAD 0xF0

static void add_code_unit(struct buffer *out, unsigned unit)
{
    JSON_WRITE_LITERAL(out, "\\u");
    for (int shift = 12; shift >= 0; shift -= 4)
        buffer_add_byte(out, "0123456789ABCDEF"[unit >> shift & 15]);
}

/* Returns how many bytes it took. */
static size_t add_escape(struct buffer *out, const unsigned char *at, size_t left)
{
    static const char letters[] = {
        ['"'] = '"', ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'};
    if (*at >= FOUR_BYTE_LEAD && left >= 4) {
        unsigned beyond =
            ((at[0] & 7U) << 18 | (at[1] & 63U) << 12 | (at[2] & 63U) << 6 | (at[3] & 63U)) - 0x10000;
        add_code_unit(out, 0xD800 | (beyond >> 10 & 0x3FF));
        add_code_unit(out, 0xDC00 | (beyond & 0x3FF));
        return 4;
    }
    if (*at < sizeof letters && letters[*at] != 0)
        buffer_add(out, (struct bytes){(char[]){'\\', letters[*at]}, 2});
    else
        add_code_unit(out, *at);
    return 1;
}

void json_write_string(struct buffer *out, struct bytes text)
{
    const unsigned char *bytes = (const unsigned char *)text.data;
    size_t start = 0;
    buffer_add_byte(out, '"');
    for (size_t at = 0; at < text.size;) {
        if (bytes[at] >= ' ' && bytes[at] < FOUR_BYTE_LEAD && bytes[at] != '"' && bytes[at] != '\\') {
            at++;
            continue;
        }
        buffer_add(out, (struct bytes){text.data + start, at - start});
        start = at += add_escape(out, bytes + at, text.size - at);
    }
    buffer_add(out, (struct bytes){text.data + start, text.size - start});
    buffer_add_byte(out, '"');
}

void json_write_padded(struct buffer *out, uint64_t number, size_t width)
{
    char digits[20];
    size_t start = sizeof digits;
    do
        digits[--start] = (char)('0' + number % 10);
    while ((number /= 10) != 0 || sizeof digits - start < width);
    buffer_add(out, (struct bytes){digits + start, sizeof digits - start});
}

void json_write_integer(struct buffer *out, int64_t number)
{
    if (number < 0)
        buffer_add_byte(out, '-');
    json_write_padded(out, number < 0 ? -(uint64_t)number : (uint64_t)number, 1);
}

void json_write_base64(struct buffer *out, struct bytes bytes, bool is_url_safe)
{
    const char *digits = is_url_safe ? "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
                                     : "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t size = (bytes.size + 2) / 3 * 4 + 2;
    char *at = buffer_room(out, size);
    *at++ = '"';
    for (size_t start = 0; start < bytes.size; start += 3) {
        size_t count = LESSER(bytes.size - start, 3);
        unsigned group = 0;
        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (i < count ? (unsigned char)bytes.data[start + i] : 0U);
        for (size_t i = 0; i < 4; i++)
            *at++ = (char)(i <= count ? digits[group >> (18 - 6 * i) & 63] : '=');
    }
    *at = '"';
    out->size += size;
}

void json_write_hex(struct buffer *out, struct bytes bytes)
{
    buffer_add_byte(out, '"');
    for (size_t i = 0; i < bytes.size; i++) {
        buffer_add_byte(out, "0123456789abcdef"[(unsigned char)bytes.data[i] >> 4]);
        buffer_add_byte(out, "0123456789abcdef"[bytes.data[i] & 15]);
    }
    buffer_add_byte(out, '"');
}
