#include "subscriber/sinks/postgres/binary.h"

#include "core/base/datetime.h"
#include "core/base/text.h"

#include <errno.h>
#include <stdlib.h>

/* So many digits fit a double's mantissa, and so does ten to their power: their quotient is rounded once. */
#define EXACT_DIGITS 15
#define MAX_INTEGER_DIGITS 18
#define YEAR_2000_US 946684800000000LL

static inline bool add_number(struct buffer *out, uint64_t number, size_t width)
{
    const struct {
        uint32_t size;
        uint32_t high, low;
    } field = {htobe32((uint32_t)width), htobe32((uint32_t)(number << (64 - 8 * width) >> 32)),
               htobe32((uint32_t)number)};
    memcpy(buffer_room(out, sizeof field), &field, sizeof field);
    out->size += sizeof field.size + width;
    return true;
}

static inline bool skip(struct reader *in, char wanted)
{
    return in->left > 0 && *in->at == wanted && reader_u8(in) != 0;
}

/* Appends up to `most` digits to `number`, and returns how many there were. */
static inline size_t take_digits(struct reader *in, size_t most, int64_t *number)
{
    const char *at = in->at, *end = at + LESSER(most, in->left);
    int64_t sum = *number;
    for (; at < end && *at >= '0' && *at <= '9'; at++)
        sum = sum * 10 + (*at - '0');
    size_t count = (size_t)(at - in->at);
    *number = sum;
    in->at = at;
    in->left -= count;
    return count;
}

static bool encode_integer(struct buffer *out, struct bytes text, size_t width, int64_t most)
{
    struct reader in = reader_of(text);
    bool is_negative = skip(&in, '-');
    int64_t number = 0;
    return take_digits(&in, MAX_INTEGER_DIGITS, &number) > 0 && in.left == 0 && number <= most &&
           add_number(out, (uint64_t)(is_negative ? -number : number), width);
}

static bool encode_int2(struct buffer *out, struct bytes text)
{
    return encode_integer(out, text, 2, INT16_MAX);
}

static bool encode_int4(struct buffer *out, struct bytes text)
{
    return encode_integer(out, text, 4, INT32_MAX);
}

static bool encode_int8(struct buffer *out, struct bytes text)
{
    return encode_integer(out, text, 8, INT64_MAX);
}

static bool parse_long_float(struct bytes text, double *number)
{
    char copy[32] = {0};
    char *end;
    if (text.size == 0 || text.size >= sizeof copy)
        return false;
    memcpy(copy, text.data, text.size);
    errno = 0;
    *number = strtod(copy, &end);
    return strspn(copy, "0123456789+-.e") == text.size && *end == '\0' && errno == 0;
}

static bool encode_float8(struct buffer *out, struct bytes text)
{
    static const double powers[EXACT_DIGITS + 1] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                    1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    struct reader in = reader_of(text);
    bool is_negative = skip(&in, '-');
    int64_t digits = 0;
    size_t whole = take_digits(&in, EXACT_DIGITS, &digits);
    size_t decimals = skip(&in, '.') ? take_digits(&in, EXACT_DIGITS - whole, &digits) : 0;
    double number = (double)digits / (is_negative ? -powers[decimals] : powers[decimals]);
    if ((whole == 0 || in.left > 0) && !parse_long_float(text, &number))
        return false;
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return add_number(out, bits, 8);
}

/* The session's zone is UTC, so the two kinds of timestamp read the same texts alike. */
static bool encode_timestamp(struct buffer *out, struct bytes text)
{
    int64_t wall_us;
    return datetime_parse_utc(text, &wall_us) && add_number(out, (uint64_t)(wall_us - YEAR_2000_US), 8);
}

static bool encode_bool(struct buffer *out, struct bytes text)
{
    return text.size == 1 && (text.data[0] == 't' || text.data[0] == 'f') &&
           add_number(out, text.data[0] == 't', 1);
}

static bool encode_text(struct buffer *out, struct bytes text)
{
    buffer_add_integer(out, text.size, 4);
    buffer_add(out, text);
    return true;
}

static bool encode_jsonb(struct buffer *out, struct bytes text)
{
    buffer_add_integer(out, text.size + 1, 4);
    buffer_add_byte(out, 1); /* the version of its binary form */
    buffer_add(out, text);
    return true;
}

static int hex_digit(char digit)
{
    return digit >= '0' && digit <= '9' ? digit - '0' : digit >= 'a' && digit <= 'f' ? digit - 'a' + 10 : -1;
}

static bool add_hex(struct buffer *out, const char *digits, size_t count)
{
    char *room = buffer_room(out, count / 2);
    for (size_t i = 0; i + 1 < count; i += 2) {
        int high = hex_digit(digits[i]), low = hex_digit(digits[i + 1]);
        if (high < 0 || low < 0)
            return false;
        *room++ = (char)(high << 4 | low);
    }
    out->size += count / 2;
    return count % 2 == 0;
}

static bool encode_uuid(struct buffer *out, struct bytes text)
{
    static const size_t groups[] = {8, 4, 4, 4, 12};
    struct reader in = reader_of(text);
    buffer_add_integer(out, 16, 4);
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        bool is_separated = i == 0 || skip(&in, '-');
        struct bytes group = reader_bytes(&in, groups[i]);
        if (!is_separated || in.failed || !add_hex(out, group.data, group.size))
            return false;
    }
    return in.left == 0;
}

static bool encode_bytea(struct buffer *out, struct bytes text)
{
    struct reader in = reader_of(text);
    if (!skip(&in, '\\') || !skip(&in, 'x'))
        return false;
    buffer_add_integer(out, in.left / 2, 4);
    return add_hex(out, in.at, in.left);
}

binary_encoder *binary_encoder_for(const char *type)
{
    static const struct {
        const char *type;
        binary_encoder *encode;
    } encoders[] = {
        {"int2", encode_int2},     {"int4", encode_int4},           {"int8", encode_int8},
        {"float8", encode_float8}, {"timestamp", encode_timestamp}, {"timestamptz", encode_timestamp},
        {"bool", encode_bool},     {"text", encode_text},           {"varchar", encode_text},
        {"bpchar", encode_text},   {"json", encode_text},           {"jsonb", encode_jsonb},
        {"uuid", encode_uuid},     {"bytea", encode_bytea},
    };
    for (size_t i = 0; i < COUNT_OF(encoders); i++)
        if (text_equal(encoders[i].type, type))
            return encoders[i].encode;
    return NULL;
}
