#include "subscriber/sinks/kafka/debezium/row_match.h"

#include "core/base/text.h"
#include "subscriber/sinks/kafka/debezium/past_event.h"

#include <xxhash.h>

struct matched_field {
    const struct field *field;
    struct bytes null;   /* the JSON of its NULL */
    struct bytes absent; /* and of its value in a row that is older than the column */
    struct bytes value;  /* in the row in hand, or empty */
};

struct matched_name {
    struct bytes json;
    struct matched_field *field;
};

struct row_match {
    struct matched_field *fields;
    size_t field_count;
    struct matched_name *names; /* the fields', in order, and then the former ones */
    size_t name_count;
};

static void add_name(struct arena *arena, struct row_match *match, const char *name,
                     struct matched_field *field)
{
    struct buffer json = {0};
    json_write_string(&json, bytes_of(name));
    match->names[match->name_count++] = (struct matched_name){arena_copy(arena, buffer_bytes(&json)), field};
    buffer_free(&json);
}

static struct bytes write_absent(struct arena *arena, const struct matched_field *matched, const char *fill)
{
    const struct field_type *type = &matched->field->type;
    struct buffer json = {0};
    struct scratch scratch = {0};
    struct bytes absent = fill != NULL && type->write(&json, type, bytes_of(fill), &scratch)
                              ? arena_copy(arena, buffer_bytes(&json))
                              : matched->null;
    scratch_free(&scratch);
    buffer_free(&json);
    return absent;
}

struct row_match *row_match_new(struct arena *arena, const struct debezium_settings *settings,
                                const struct blueprint *blueprint, const struct table_definition *table,
                                json_t *former_names)
{
    size_t count = blueprint->field_count;
    struct row_match *match = arena_take(arena, sizeof *match);
    *match = (struct row_match){
        arena_zeroed(arena, count * sizeof *match->fields), count,
        arena_take(arena, (count + json_object_size(former_names)) * sizeof *match->names), 0};
    for (size_t i = 0; i < count; i++) {
        struct matched_field *matched = &match->fields[i];
        matched->field = &blueprint->fields[i];
        matched->null = field_null(matched->field, &settings->value);
        matched->absent = write_absent(arena, matched, table_column(table, matched->field->name)->fill);
        add_name(arena, match, matched->field->name, matched);
    }
    const char *name;
    json_t *number;
    json_object_foreach (former_names, name, number) {
        size_t i = 0;
        while (i < count &&
               table_column(table, blueprint->fields[i].name)->number != json_integer_value(number))
            i++;
        if (i < count && table_column(table, name) == NULL)
            add_name(arena, match, name, &match->fields[i]);
    }
    return match;
}

static void take_values(struct row_match *match, struct bytes row)
{
    struct member member;
    size_t expected = 0;
    for (size_t i = 0; i < match->field_count; i++)
        match->fields[i].value.size = 0;
    for (struct reader in = reader_of(row); past_next_member(&in, &member);) {
        for (size_t tried = 0; tried < match->name_count; tried++) {
            const struct matched_name *name = &match->names[expected++ % match->name_count];
            if (bytes_equal(name->json, member.name)) {
                name->field->value = member.value;
                break;
            }
        }
    }
}

static struct bytes value_of(const struct matched_field *matched)
{
    if (matched->value.size == 0)
        return matched->absent;
    return bytes_equal(matched->value, bytes_of("null")) ? matched->null : matched->value;
}

static uint64_t hash(struct bytes bytes, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes.data, bytes.size, seed);
}

uint64_t row_match_hash(struct row_match *match, struct bytes row)
{
    uint64_t sum = 0;
    take_values(match, row);
    for (size_t i = 0; i < match->field_count; i++) {
        struct bytes value = value_of(&match->fields[i]);
        if (!bytes_equal(value, match->fields[i].absent))
            sum += hash(value, hash(match->names[i].json, 0));
    }
    return sum;
}

json_t *row_match_signature(const struct row_match *match)
{
    json_t *signature = json_object();
    for (size_t i = 0; i < match->field_count; i++) {
        const struct matched_field *matched = &match->fields[i];
        const struct field_type *type = &matched->field->type;
        const char *texts[] = {type->connect_type, type->name};
        uint64_t form = hash(matched->absent, (uint64_t)type->scale << 8 | type->binary);
        for (size_t n = 0; n < COUNT_OF(texts); n++)
            form = hash(bytes_of(texts[n] != NULL ? texts[n] : ""), form);
        json_object_set_new(signature, matched->field->name, json_integer((json_int_t)(form >> 1)));
    }
    return signature;
}

/* A string, an array, an object, a truth value or a number. */
static int kind_of(struct bytes json)
{
    int first = json.size > 0 ? json.data[0] : '0';
    return first == 'f' ? 't' : first == '"' || first == '[' || first == '{' || first == 't' ? first : '0';
}

static bool fits(const struct matched_field *matched, struct bytes value)
{
    return bytes_equal(value, matched->null) || kind_of(value) == kind_of(matched->field->zero);
}

static void add_member(struct buffer *out, const struct row_match *match, size_t index, struct bytes value)
{
    struct bytes member = match->fields[index].field->member;
    buffer_add(out, (struct bytes){member.data + (index == 0), member.size - (index == 0)});
    buffer_add(out, value);
}

void row_match_add_key(struct buffer *out, struct row_match *match, struct bytes key)
{
    take_values(match, key);
    buffer_add_byte(out, '{');
    for (size_t i = 0; i < match->field_count; i++) {
        const struct matched_field *matched = &match->fields[i];
        bool is_given = matched->value.size > 0 && fits(matched, value_of(matched));
        add_member(out, match, i, is_given ? value_of(matched) : matched->null);
    }
    buffer_add_byte(out, '}');
}

bool row_match_add_row(struct buffer *out, struct row_match *match, struct bytes row)
{
    bool all_fit = true;
    take_values(match, row);
    buffer_add_byte(out, '{');
    for (size_t i = 0; i < match->field_count; i++) {
        all_fit &= fits(&match->fields[i], value_of(&match->fields[i]));
        add_member(out, match, i, value_of(&match->fields[i]));
    }
    buffer_add_byte(out, '}');
    return all_fit;
}
