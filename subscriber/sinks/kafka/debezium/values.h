/* From PostgreSQL's text to the JSON of Debezium's values. The text may be a peer's, so each writer checks
 * it. One that returns false has no JSON for the value, and may have left a part of one. */
#ifndef RUNNEL_DEBEZIUM_VALUES_H
#define RUNNEL_DEBEZIUM_VALUES_H

#include "subscriber/sinks/kafka/debezium/json_writer.h"
#include "subscriber/sinks/kafka/debezium/settings.h"

/* Room that writers use again and again. Zeroed is empty. */
struct scratch {
    struct buffer bytes;
    struct buffer word;
    struct buffer element;
};

void scratch_free(struct scratch *scratch);

enum time_unit {
    UNIT_MILLISECONDS,
    UNIT_MICROSECONDS,
    UNIT_NANOSECONDS,
    UNIT_ISO_TEXT,
};

struct field_type;
typedef bool value_writer(struct buffer *out, const struct field_type *type, struct bytes text,
                          struct scratch *scratch);

/* A type of the source, as the settings have it written. */
struct field_type {
    value_writer *write;
    int scale; /* digits after the point, of a decimal or of seconds */
    enum time_unit unit;
    enum binary_mode binary;
    const struct field_type *element;
    bool has_no_null_elements; /* in arrays of it */

    /* Its schema. All but the first may be NULL. */
    const char *connect_type;
    const char *name;
    const char *doc;
    const char *parameters; /* the members of a JSON object */
    const char *parts;      /* the JSON members that describe a struct or a map */

    /* These two are PostgreSQL's text. */
    const char *zero;     /* stands for a NOT NULL column that an old row lacks */
    const char *computed; /* stands for a default that is a function; NULL if Debezium reads no default */

    const char *zero_json; /* in place of `zero`, where no value is written so */
    const char *limit;     /* a sentence on the values that it cannot hold, or NULL */
};

/* numbers.c */
value_writer write_integer, write_float;
value_writer write_decimal, write_variable_decimal, write_plain_decimal, write_decimal_as_double,
    write_decimal_as_string;
/* Its element says how. */
value_writer write_money;

/* times.c */
value_writer write_date, write_time, write_zoned_time, write_timestamp, write_zoned_timestamp, write_interval;

/* values.c */
value_writer write_boolean, write_string, write_bytea, write_binary, write_bits, write_point;
value_writer write_hstore_as_map, write_hstore_as_string, write_array;

/* What stands for a large value that an update left alone. */
MUST_USE bool write_placeholder(struct buffer *out, const struct field_type *type, const char *placeholder,
                                struct scratch *scratch);

/* For the writers: each takes what it names from the front, if it is there. */

static inline bool take_text(struct reader *in, const char *text)
{
    size_t size = strlen(text);
    if (in->left < size || memcmp(in->at, text, size) != 0)
        return false;
    reader_bytes(in, size);
    return true;
}

static inline struct bytes take_digits(struct reader *in)
{
    size_t count = 0;
    while (count < in->left && in->at[count] >= '0' && in->at[count] <= '9')
        count++;
    return reader_bytes(in, count);
}

/* Of 1 to `most` digits, which is at most 18. Anything else fails the reader. */
static inline int64_t take_number(struct reader *in, size_t most)
{
    struct bytes digits = take_digits(in);
    int64_t number = 0;
    in->failed |= digits.size == 0 || digits.size > most;
    for (size_t i = 0; i < digits.size && i < most; i++)
        number = number * 10 + (digits.data[i] - '0');
    return number;
}

static inline bool is_all_taken(const struct reader *in)
{
    return in->left == 0 && !in->failed;
}

#endif
