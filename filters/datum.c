#include "filters/datum.h"

#include "core/base/datetime.h"
#include "core/base/memory.h"
#include "core/pg/lsn.h"
#include "filters/jsonb.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

#define UUID_SIZE 36
#define SIGN_OF(a, b) (((a) > (b)) - ((a) < (b)))

static bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

static bool is_word(struct bytes text, const char *word)
{
    return bytes_equal(text, bytes_of(word));
}

static const char *after_digits(const char *at, const char *end)
{
    while (at < end && is_digit(*at))
        at++;
    return at;
}

/* Decimals have no exponent and no leading zeros. So they are ordered by sign, then by the number of digits
 * before the point, then as strings once the zeros that end a fraction are gone. NaN is above all. */
static bool read_decimal(struct bytes text, struct datum *datum)
{
    const char *end = text.data + text.size;
    bool is_negative = text.size > 0 && text.data[0] == '-';
    const char *start = text.data + is_negative;
    const char *point = after_digits(start, end);
    if (point == start) {
        datum->text = bytes_of("");
        datum->major = is_negative ? INT64_MIN : is_word(text, "NaN") ? INT64_MAX : INT64_MAX - 1;
        return is_word(text, "NaN") || is_word(text, "Infinity") || is_word(text, "-Infinity");
    }
    if (point < end) {
        if (*point != '.' || after_digits(point + 1, end) != end)
            return false;
        while (end[-1] == '0')
            end--;
        end -= end[-1] == '.';
    }
    datum->text = (struct bytes){start, (size_t)(end - start)};
    datum->major = is_negative ? start - point : point - start;
    return true;
}

static bool read_float_slowly(enum form form, struct bytes text, double *number)
{
    char small[64];
    char *copy = text.size < sizeof small ? small : memory_resize(NULL, text.size + 1);
    memcpy(copy, text.data, text.size);
    copy[text.size] = '\0';
    char *end;
    errno = 0;
    *number = form == FORM_REAL ? (double)strtof(copy, &end) : strtod(copy, &end);
    /* PostgreSQL takes subnormal numbers, and fails on what becomes zero or infinite. */
    bool ok = text.size > 0 && end == copy + text.size && (errno == 0 || (*number != 0 && !isinf(*number)));
    if (copy != small)
        free(copy);
    return ok;
}

#if LDBL_MANT_DIG == 64
typedef long double wide;
#define EXACT_DIGITS 19
#else
typedef double wide;
#define EXACT_DIGITS 15
#endif

static wide rounded(enum form form, wide number)
{
    return form == FORM_REAL ? (wide)(float)number : (wide)(double)number;
}

/* Several times as fast as strtod(). The digits and the power of ten are exact in the wide type, so their
 * quotient is correctly rounded. Rounding it again is right too, unless it lies just halfway. */
static bool read_float_quickly(enum form form, struct bytes text, double *number)
{
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,
                                    1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19};
    const char *end = text.data + text.size;
    bool is_negative = text.size > 0 && text.data[0] == '-';
    const char *start = text.data + is_negative;
    const char *at = start;
    uint64_t digits = 0;
    for (; at < end && is_digit(*at); at++)
        digits = digits * 10 + (uint64_t)(*at - '0');
    size_t whole = (size_t)(at - start);
    size_t scale = 0;
    if (at < end && *at == '.') {
        for (at++; at < end && is_digit(*at); at++, scale++)
            digits = digits * 10 + (uint64_t)(*at - '0');
    }
    if (at < end || whole == 0 || whole + scale > EXACT_DIGITS)
        return false;
    wide quotient = (wide)digits / (wide)powers[scale];
    wide nearest = rounded(form, quotient);
    wide opposite = quotient + (quotient - nearest);
    *number = (double)(is_negative ? -nearest : nearest);
    return quotient == nearest || rounded(form, opposite) != opposite;
}

/* All times are in UTC, so they are ordered by their fields: the day is YYYYMMDD, and the time of day
 * HHMMSSffffff. No calendar is needed. The journal's index stores hashes of these two numbers. */
static bool read_time(struct bytes text, struct datum *datum)
{
    struct datetime fields;
    if (!datetime_parse(text, &fields)) {
        datum->major = is_word(text, "infinity") ? INT64_MAX : INT64_MIN;
        datum->minor = 0;
        return is_word(text, "infinity") || is_word(text, "-infinity");
    }
    datum->major = (fields.is_bc ? -fields.year : fields.year) * 10000 + fields.month * 100 + fields.day;
    datum->minor = (fields.hour * 10000 + fields.minute * 100 + fields.second) * 1000000 + fields.fraction_us;
    return true;
}

static bool read_lsn(struct bytes text, struct datum *datum)
{
    char copy[sizeof "FFFFFFFF/FFFFFFFF"] = "";
    memcpy(copy, text.data, LESSER(text.size, sizeof copy - 1));
    uint64_t lsn = lsn_parse(copy);
    datum->major = (int64_t)(lsn >> 32);
    datum->minor = (int64_t)(lsn & UINT32_MAX);
    return text.size < sizeof copy && strchr(copy, '/') != NULL;
}

bool datum_read(enum form form, struct bytes text, struct datum *datum)
{
    datum->text = text;
    switch (form) {
    case FORM_DECIMAL:
        return read_decimal(text, datum);
    case FORM_REAL:
    case FORM_DOUBLE:
        return read_float_quickly(form, text, &datum->number) ||
               read_float_slowly(form, text, &datum->number);
    case FORM_TIME:
        return read_time(text, datum);
    case FORM_BOOLEAN:
        return text.size == 1 && (text.data[0] == 't' || text.data[0] == 'f');
    case FORM_UUID:
        return text.size == UUID_SIZE;
    case FORM_LSN:
        return read_lsn(text, datum);
    case FORM_PADDED:
        while (datum->text.size > 0 && text.data[datum->text.size - 1] == ' ')
            datum->text.size--;
        return true;
    case FORM_JSONB:
        return jsonb_is_value(text);
    case FORM_STRING:
        break;
    }
    return true;
}

static int compare_strings(struct bytes a, struct bytes b)
{
    size_t shared = LESSER(a.size, b.size);
    int order = shared > 0 ? memcmp(a.data, b.data, shared) : 0;
    return order != 0 ? SIGN_OF(order, 0) : SIGN_OF(a.size, b.size);
}

int datum_compare(enum form form, const struct datum *a, const struct datum *b)
{
    switch (form) {
    case FORM_DECIMAL:
        if (a->major != b->major)
            return SIGN_OF(a->major, b->major);
        return a->major < 0 ? compare_strings(b->text, a->text) : compare_strings(a->text, b->text);
    case FORM_REAL:
    case FORM_DOUBLE:
        /* NaN equals itself, and is above all else. */
        if (isnan(a->number) || isnan(b->number))
            return (isnan(a->number) != 0) - (isnan(b->number) != 0);
        return SIGN_OF(a->number, b->number);
    case FORM_TIME:
    case FORM_LSN:
        return a->major != b->major ? SIGN_OF(a->major, b->major) : SIGN_OF(a->minor, b->minor);
    case FORM_JSONB:
        return jsonb_compare(a->text, b->text);
    default:
        return compare_strings(a->text, b->text);
    }
}
