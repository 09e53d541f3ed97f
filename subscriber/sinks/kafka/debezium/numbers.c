/* Integers, floats, decimals and money, from PostgreSQL's text. */
#include "subscriber/sinks/kafka/debezium/values.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Java writes a float with an exponent outside of these. */
#define LEAST_PLAIN_EXPONENT (-3)
#define MOST_PLAIN_EXPONENT 6
#define DIGITS_AT_ONCE 16

struct number {
    bool is_negative;
    struct bytes whole, fraction;
    int64_t exponent;
};

static bool read_number(struct bytes text, struct number *number)
{
    struct reader in = reader_of(text);
    *number = (struct number){.is_negative = take_text(&in, "-")};
    number->whole = take_digits(&in);
    number->fraction = take_text(&in, ".") ? take_digits(&in) : bytes_of("");
    if (take_text(&in, "e-"))
        number->exponent = -take_number(&in, 3);
    else if (take_text(&in, "e+"))
        number->exponent = take_number(&in, 3);
    return number->whole.size > 0 && is_all_taken(&in);
}

/* Counting from the first that is written. Past the last come zeros. */
static char digit_at(const struct number *number, size_t place)
{
    if (place < number->whole.size)
        return number->whole.data[place];
    place -= number->whole.size;
    return (char)(place < number->fraction.size ? number->fraction.data[place] : '0');
}

static void add_digits(struct buffer *out, const struct number *number, size_t first, size_t end)
{
    for (size_t place = first; place < end; place++)
        buffer_add_byte(out, digit_at(number, place));
}

/* NaN and the infinities, as 0, 1 and 2; or -1. */
static int special_of(struct bytes text)
{
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (bytes_equal(text, bytes_of(words[i])))
            return (int)i;
    return -1;
}

bool write_integer(struct buffer *out, const struct field_type *type, struct bytes text,
                   struct scratch *scratch)
{
    (void)type, (void)scratch;
    struct reader in = reader_of(text);
    take_text(&in, "-");
    struct bytes digits = take_digits(&in);
    buffer_add(out, text);
    return in.left == 0 && (digits.size == 1 || (digits.size > 1 && digits.data[0] != '0'));
}

/* Floats */

/* PostgreSQL and Java both write the fewest digits that name the float, so only their places change. */
static void add_float(struct buffer *out, const struct number *number)
{
    size_t first = 0;
    size_t end = number->whole.size + number->fraction.size;
    while (first < end && digit_at(number, first) == '0')
        first++;
    while (end > first && digit_at(number, end - 1) == '0')
        end--;
    int64_t exponent = first == end ? 0 : number->exponent + (int64_t)number->whole.size - (int64_t)first - 1;
    bool is_plain = exponent >= LEAST_PLAIN_EXPONENT && exponent <= MOST_PLAIN_EXPONENT;
    if (number->is_negative)
        buffer_add_byte(out, '-');
    if (is_plain && exponent < 0) {
        buffer_add(out, (struct bytes){"0.00", (size_t)(1 - exponent)});
        add_digits(out, number, first, end);
        return;
    }
    size_t point = first + 1 + (is_plain ? (size_t)exponent : 0);
    add_digits(out, number, first, point);
    buffer_add_byte(out, '.');
    add_digits(out, number, point, GREATER(end, point + 1));
    if (!is_plain) {
        buffer_add_byte(out, 'E');
        json_write_integer(out, exponent);
    }
}

bool write_float(struct buffer *out, const struct field_type *type, struct bytes text,
                 struct scratch *scratch)
{
    (void)type, (void)scratch;
    struct number number;
    if (read_number(text, &number))
        add_float(out, &number);
    else if (special_of(text) >= 0)
        json_write_string(out, text);
    else
        return false;
    return true;
}

bool write_decimal_as_double(struct buffer *out, const struct field_type *type, struct bytes text,
                             struct scratch *scratch)
{
    struct number number;
    if (text.size <= DBL_DIG || !read_number(text, &number))
        return write_float(out, type, text, scratch);
    buffer_reset(&scratch->bytes);
    buffer_add(&scratch->bytes, text);
    double nearest = strtod(buffer_text(&scratch->bytes), NULL);
    char shortest[32];
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        (void)snprintf(shortest, sizeof shortest, "%.*e", digits - 1, nearest);
        if (strtod(shortest, NULL) == nearest)
            break;
    }
    return isfinite(nearest) && write_float(out, type, bytes_of(shortest), scratch);
}

/* Decimals */

/* `little` is an integer with its lowest byte first. */
static void multiply_and_add(struct buffer *little, uint64_t factor, uint64_t carry)
{
    for (size_t i = 0; i < little->size; i++, carry >>= 8) {
        carry += (unsigned char)little->data[i] * factor;
        little->data[i] = (char)carry;
    }
    for (; carry != 0; carry >>= 8)
        buffer_add_byte(little, (int)(carry & 0xFF));
}

/* The first `count` digits as an integer: in two's complement, highest byte first, in the fewest bytes. */
static void add_unscaled(struct buffer *out, const struct number *number, size_t count, struct buffer *little)
{
    buffer_reset(little);
    for (size_t place = 0; place < count;) {
        uint64_t factor = 1;
        uint64_t digits = 0;
        for (size_t end = LESSER(place + DIGITS_AT_ONCE, count); place < end; place++, factor *= 10)
            digits = digits * 10 + (uint64_t)(digit_at(number, place) - '0');
        multiply_and_add(little, factor, digits);
    }
    buffer_add_byte(little, 0);
    unsigned char *bytes = (unsigned char *)little->data;
    size_t size = little->size;
    for (size_t i = 0, carry = 1; number->is_negative && i < size; i++, carry >>= 8) {
        carry += (unsigned char)~bytes[i];
        bytes[i] = (unsigned char)carry;
    }
    while (size > 1 && bytes[size - 1] == (bytes[size - 2] < 0x80 ? 0 : 0xFF))
        size--;
    for (size_t i = 0; i < size / 2; i++) {
        unsigned char low = bytes[i];
        bytes[i] = bytes[size - 1 - i];
        bytes[size - 1 - i] = low;
    }
    json_write_base64(out, (struct bytes){little->data, size}, false);
}

static bool read_decimal(struct bytes text, struct number *number)
{
    /* PostgreSQL's own limits. The work grows with the square of the length. */
    return read_number(text, number) && number->exponent == 0 && number->whole.size <= 131072 &&
           number->fraction.size <= 16383;
}

bool write_decimal(struct buffer *out, const struct field_type *type, struct bytes text,
                   struct scratch *scratch)
{
    struct number number;
    if (!read_decimal(text, &number))
        return false;
    size_t count = (size_t)GREATER((int64_t)number.whole.size + type->scale, 0);
    for (size_t place = count; place < number.whole.size + number.fraction.size; place++)
        if (digit_at(&number, place) != '0')
            return false;
    add_unscaled(out, &number, count, &scratch->bytes);
    return true;
}

bool write_variable_decimal(struct buffer *out, const struct field_type *type, struct bytes text,
                            struct scratch *scratch)
{
    (void)type;
    struct number number;
    if (!read_decimal(text, &number))
        return false;
    while (number.fraction.size > 0 && number.fraction.data[number.fraction.size - 1] == '0')
        number.fraction.size--;
    JSON_WRITE_LITERAL(out, "{\"scale\":");
    json_write_integer(out, (int64_t)number.fraction.size);
    JSON_WRITE_LITERAL(out, ",\"value\":");
    add_unscaled(out, &number, number.whole.size + number.fraction.size, &scratch->bytes);
    buffer_add_byte(out, '}');
    return true;
}

bool write_plain_decimal(struct buffer *out, const struct field_type *type, struct bytes text,
                         struct scratch *scratch)
{
    (void)type, (void)scratch;
    struct number number;
    buffer_add(out, text);
    return read_decimal(text, &number);
}

bool write_decimal_as_string(struct buffer *out, const struct field_type *type, struct bytes text,
                             struct scratch *scratch)
{
    (void)scratch;
    static const char *const specials[] = {"\"NAN\"", "\"POSITIVE_INFINITY\"", "\"NEGATIVE_INFINITY\""};
    struct number number;
    if (!read_decimal(text, &number)) {
        int special = special_of(text);
        buffer_add_text(out, special >= 0 ? specials[special] : "");
        return special >= 0;
    }
    buffer_add_byte(out, '"');
    buffer_add(out, text);
    for (int64_t place = (int64_t)number.fraction.size; place < type->scale; place++)
        buffer_add_text(out, place == 0 ? ".0" : "0");
    buffer_add_byte(out, '"');
    return true;
}

/* As in -$1,234.56. */
bool write_money(struct buffer *out, const struct field_type *type, struct bytes text,
                 struct scratch *scratch)
{
    char plain[32];
    size_t size = 0;
    if (text.size > sizeof plain)
        return false;
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] != '$' && text.data[i] != ',')
            plain[size++] = text.data[i];
    return size > 0 && type->element->write(out, type->element, (struct bytes){plain, size}, scratch);
}
