#include "subscriber/sinks/kafka/debezium/types.h"

#include "core/base/text.h"

#define DEBEZIUM "io.debezium."
#define CONNECT "org.apache.kafka.connect.data."
#define FIRST_USER_OID 16384
#define MODIFIER_OFFSET 4
#define MAX_DOMAIN_DEPTH 32
#define MONEY_SCALE 2
#define EPOCH "1970-01-01 00:00:00"

#define PART(type, optional, name) "{\"type\":\"" type "\",\"optional\":" optional ",\"field\":\"" name "\"}"

struct request {
    struct arena *arena;
    const struct debezium_settings *settings;
    const struct schema *schema;
    int32_t modifier;
};

/* Types that depend on a modifier or a setting */

static struct field_type numeric_type(const struct request *request, int precision, int scale)
{
    struct field_type type = {.scale = scale, .zero = "0", .computed = "0.0"};
    if (request->settings->decimals == DECIMAL_DOUBLE) {
        type.write = write_decimal_as_double;
        type.connect_type = "double";
        type.limit = "A double cannot hold it, but \"decimal.handling.mode: string\" can.";
        return type;
    }
    if (request->settings->decimals == DECIMAL_STRING) {
        type.write = write_decimal_as_string;
        type.connect_type = "string";
        return type;
    }
    type.limit = "A decimal is never NaN or infinite, unless decimal.handling.mode is string or double.";
    if (precision < 0) {
        type.write = write_variable_decimal;
        type.computed = NULL;
        type.connect_type = "struct";
        type.name = DEBEZIUM "data.VariableScaleDecimal";
        type.doc = "Variable scaled decimal";
        type.parts = "\"fields\":[" PART("int32", "false", "scale") "," PART("bytes", "false", "value") "]";
        return type;
    }
    type.write = write_decimal;
    type.connect_type = "bytes";
    type.name = CONNECT "Decimal";
    type.parameters = arena_format(request->arena, "\"scale\":\"%d\"", scale);
    if (precision > 0)
        type.parameters = arena_format(request->arena, "%s,\"connect.decimal.precision\":\"%d\"",
                                       type.parameters, precision);
    return type;
}

static struct field_type numeric(const struct request *request)
{
    if (request->modifier < MODIFIER_OFFSET)
        return numeric_type(request, -1, 0);
    /* The scale is the low 11 bits, with a sign. */
    int32_t bits = request->modifier - MODIFIER_OFFSET;
    return numeric_type(request, bits >> 16, ((bits & 0x7FF) ^ 0x400) - 0x400);
}

static const struct field_type *keep(const struct request *request, struct field_type type)
{
    struct field_type *kept = arena_take(request->arena, sizeof *kept);
    *kept = type;
    return kept;
}

static struct field_type money(const struct request *request)
{
    struct field_type type = numeric_type(request, 0, MONEY_SCALE);
    type.element = keep(request, type);
    type.write = write_money;
    type.computed = NULL;
    return type;
}

static int second_digits(const struct request *request)
{
    return request->modifier >= 0 && request->modifier < 6 ? request->modifier : 6;
}

static struct field_type date(const struct request *request)
{
    int mode = request->settings->times;
    return (struct field_type){write_date,
                               .unit = mode == TIME_ISO ? UNIT_ISO_TEXT : UNIT_MILLISECONDS,
                               .connect_type = mode == TIME_ISO ? "string" : "int32",
                               .name = mode == TIME_ISO       ? DEBEZIUM "time.IsoDate"
                                       : mode == TIME_CONNECT ? CONNECT "Date"
                                                              : DEBEZIUM "time.Date",
                               .zero = "1970-01-01",
                               .computed = "1970-01-01"};
}

static struct field_type clock_type(const struct request *request, const char *noun, bool adapts)
{
    static const char *const prefixes[] = {"", "Micro", "Nano", "Iso"};
    int mode = request->settings->times;
    bool is_coarse = mode == TIME_CONNECT || (adapts && second_digits(request) <= 3);
    enum time_unit unit = mode == TIME_ISO           ? UNIT_ISO_TEXT
                          : mode == TIME_NANOSECONDS ? UNIT_NANOSECONDS
                          : is_coarse                ? UNIT_MILLISECONDS
                                                     : UNIT_MICROSECONDS;
    return (struct field_type){.unit = unit,
                               .connect_type = unit == UNIT_ISO_TEXT ? "string" : "int64",
                               .name = arena_format(request->arena, "%s%s%s",
                                                    mode == TIME_CONNECT ? CONNECT : DEBEZIUM "time.",
                                                    prefixes[unit], noun)};
}

static struct field_type time_of_day(const struct request *request)
{
    struct field_type type = clock_type(request, "Time", request->settings->times == TIME_ADAPTIVE);
    type.write = write_time;
    type.connect_type = type.unit == UNIT_MILLISECONDS ? "int32" : type.connect_type;
    type.zero = type.computed = "00:00:00";
    return type;
}

static struct field_type timestamp(const struct request *request)
{
    struct field_type type = clock_type(request, "Timestamp", request->settings->times != TIME_MICROSECONDS);
    type.write = write_timestamp;
    type.zero = type.computed = EPOCH;
    type.limit = "It does not fit 64 bits in the unit that time.precision.mode chooses.";
    return type;
}

static struct field_type zoned_timestamp(const struct request *request)
{
    return (struct field_type){write_zoned_timestamp,
                               second_digits(request),
                               .connect_type = "string",
                               .name = DEBEZIUM "time.ZonedTimestamp",
                               .zero_json = "\"1970-01-01T00:00:00Z\"",
                               .computed = EPOCH};
}

static struct field_type interval(const struct request *request)
{
    bool is_text = request->settings->has_interval_strings;
    return (struct field_type){
        write_interval,
        .unit = is_text ? UNIT_ISO_TEXT : UNIT_MICROSECONDS,
        .connect_type = is_text ? "string" : "int64",
        .name = is_text ? DEBEZIUM "time.Interval" : DEBEZIUM "time.MicroDuration",
        .zero = "00:00:00",
        .computed = "00:00:00",
        .limit = "An interval is never infinite, and as a number it has at most 64 bits of microseconds."};
}

static struct field_type bytea(const struct request *request)
{
    enum binary_mode mode = (enum binary_mode)request->settings->binaries;
    return (struct field_type){write_bytea, .binary = mode,
                               .connect_type = mode == BINARY_BYTES ? "bytes" : "string", .zero = "\\x"};
}

static struct field_type bits(const struct request *request)
{
    if (request->modifier == 1)
        return (struct field_type){write_boolean, .connect_type = "boolean", .zero = "0", .computed = "0"};
    return (struct field_type){write_bits,
                               .connect_type = "bytes",
                               .name = DEBEZIUM "data.Bits",
                               .parameters =
                                   arena_format(request->arena, "\"length\":\"%d\"",
                                                request->modifier > 0 ? request->modifier : INT32_MAX),
                               .zero = "",
                               .computed = "0"};
}

static struct field_type hstore(const struct request *request)
{
    if (!request->settings->has_hstore_maps)
        return (struct field_type){write_hstore_as_string, .connect_type = "string",
                                   .name = DEBEZIUM "data.Json", .zero = ""};
    return (struct field_type){write_hstore_as_map, .connect_type = "map", .zero = "",
                               .parts = "\"keys\":{\"type\":\"string\",\"optional\":false},"
                                        "\"values\":{\"type\":\"string\",\"optional\":true}"};
}

static struct field_type enumeration(const struct request *request, const struct names *labels)
{
    struct buffer list = {0};
    struct buffer quoted = {0};
    for (size_t i = 0; i < labels->count; i++)
        buffer_format(&list, "%s%s", i > 0 ? "," : "", labels->items[i]);
    json_write_string(&quoted, buffer_bytes(&list));
    const char *parameters = arena_format(request->arena, "\"allowed\":%s", buffer_text(&quoted));
    buffer_free(&quoted);
    buffer_free(&list);
    return (struct field_type){write_string,
                               .connect_type = "string",
                               .name = DEBEZIUM "data.Enum",
                               .parameters = parameters,
                               .has_no_null_elements = true,
                               .limit = "One of an enum has no NULL in it.",
                               .zero = "",
                               .computed = ""};
}

/* The types */

struct known_type {
    const char *name;
    uint32_t oid;       /* zero for an extension's */
    uint32_t array_oid; /* zero if Debezium does not know its arrays */
    struct field_type (*make)(const struct request *request);
    struct field_type fixed; /* without `make`; with no writer, it is not supported */
};

#define NUMBER(writer, type) .fixed = {writer, .connect_type = (type), .zero = "0", .computed = "0"}
#define STRING(schema_name, function)                                                                        \
    .fixed = {write_string, .connect_type = "string", .name = (schema_name), .zero = "",                     \
              .computed = (function)}

/* clang-format off */
static const struct known_type known_types[] = {
    {"bool", 16, 1000, NUMBER(write_boolean, "boolean")},
    {"int2", 21, 1005, NUMBER(write_integer, "int16")},
    {"int4", 23, 1007, NUMBER(write_integer, "int32")},
    {"int8", 20, 1016, NUMBER(write_integer, "int64")},
    {"oid", 26, 1028, .fixed = {write_integer, .connect_type = "int64", .zero = "0"}},
    {"float4", 700, 1021, NUMBER(write_float, "float")},
    {"float8", 701, 1022, NUMBER(write_float, "double")},
    {"numeric", 1700, 1231, .make = numeric},
    {"money", 790, 0, .make = money},
    {"text", 25, 1009, STRING(NULL, "")},
    {"varchar", 1043, 1015, STRING(NULL, "")},
    {"bpchar", 1042, 1014, STRING(NULL, "")},
    {"char", 18, 1002, STRING(NULL, NULL)},
    {"name", 19, 0, STRING(NULL, NULL)},
    {"bytea", 17, 1001, .make = bytea},
    {"bit", 1560, 0, .make = bits},
    {"varbit", 1562, 0, .make = bits},
    {"date", 1082, 1182, .make = date},
    {"time", 1083, 1183, .make = time_of_day},
    {"timetz", 1266, 1270, .fixed = {write_zoned_time, .connect_type = "string", .name = DEBEZIUM "time.ZonedTime",
                                     .zero = "00:00:00+00"}},
    {"timestamp", 1114, 1115, .make = timestamp},
    {"timestamptz", 1184, 1185, .make = zoned_timestamp},
    {"interval", 1186, 0, .make = interval},
    {"json", 114, 199, STRING(DEBEZIUM "data.Json", "{}")},
    {"jsonb", 3802, 3807, STRING(DEBEZIUM "data.Json", "{}")},
    {"xml", 142, 0, STRING(DEBEZIUM "data.Xml", "")},
    {"uuid", 2950, 2951, STRING(DEBEZIUM "data.Uuid", "00000000-0000-0000-0000-000000000000")},
    {"tsvector", 3614, 0, STRING(DEBEZIUM "data.Tsvector", NULL)},
    {"inet", 869, 1041, STRING(NULL, NULL)},
    {"cidr", 650, 651, STRING(NULL, NULL)},
    {"macaddr", 829, 1040, STRING(NULL, NULL)},
    {"macaddr8", 774, 775, STRING(NULL, NULL)},
    {"int4range", 3904, 3905, STRING(NULL, NULL)},
    {"int8range", 3926, 3927, STRING(NULL, NULL)},
    {"numrange", 3906, 3907, STRING(NULL, NULL)},
    {"daterange", 3912, 3913, STRING(NULL, NULL)},
    {"tsrange", 3908, 3909, STRING(NULL, NULL)},
    {"tstzrange", 3910, 3911, STRING(NULL, NULL)},
    {"point", 600, 0, .fixed = {write_point, .connect_type = "struct", .name = DEBEZIUM "data.geometry.Point",
                                .doc = "Geometry (POINT)", .zero = "(0,0)",
                                .parts = "\"fields\":[" PART("double", "false", "x") "," PART("double", "false", "y")
                                         "," PART("bytes", "true", "wkb") "," PART("int32", "true", "srid") "]"}},
    {"citext", STRING(NULL, NULL)},
    {"ltree", STRING(DEBEZIUM "data.Ltree", NULL)},
    {"hstore", .make = hstore},
    {.name = "geometry"}, {.name = "geography"}, {.name = "vector"}, {.name = "halfvec"}, {.name = "sparsevec"},
};
/* clang-format on */

static enum type_verdict use_known(const struct request *request, const struct known_type *known,
                                   struct field_type *type)
{
    *type = known->make != NULL ? known->make(request) : known->fixed;
    return type->write != NULL ? TYPE_WRITTEN : TYPE_UNSUPPORTED;
}

static enum type_verdict make_array(const struct request *request, enum type_verdict verdict,
                                    struct field_type *type)
{
    if (verdict == TYPE_WRITTEN)
        *type = (struct field_type){write_array, .element = keep(request, *type), .connect_type = "array",
                                    .zero = "{}",
                                    .limit = arena_format(request->arena, "An array has one dimension. %s",
                                                          type->limit != NULL ? type->limit : "")};
    return verdict;
}

static enum type_verdict resolve_builtin(const struct request *request, uint32_t oid, struct field_type *type)
{
    for (const struct known_type *known = known_types; known->oid != 0; known++) {
        if (oid == known->oid)
            return use_known(request, known, type);
        if (oid == known->array_oid && oid != 0)
            return make_array(request, use_known(request, known, type), type);
    }
    return TYPE_LEFT_OUT;
}

static enum type_verdict resolve_own(const struct request *request, const struct type_definition *own,
                                     struct field_type *type)
{
    if (own->kind == TYPE_ENUM) {
        *type = enumeration(request, &own->labels);
        return TYPE_WRITTEN;
    }
    for (size_t i = 0; own->kind == TYPE_BASE && i < COUNT_OF(known_types); i++)
        if (known_types[i].oid == 0 && text_equal(known_types[i].name, own->name))
            return use_known(request, &known_types[i], type);
    return TYPE_LEFT_OUT;
}

static const struct type_definition *find_own(const struct schema *schema, uint32_t oid)
{
    for (size_t i = 0; i < schema->type_count; i++)
        if (schema->types[i].oid == oid || schema->types[i].array_oid == oid)
            return &schema->types[i];
    return NULL;
}

static enum type_verdict resolve(struct request *request, uint32_t oid, struct field_type *type)
{
    for (int depth = 0; oid >= FIRST_USER_OID && depth < MAX_DOMAIN_DEPTH; depth++) {
        const struct type_definition *own = find_own(request->schema, oid);
        if (own == NULL)
            return TYPE_FORGOTTEN;
        if (own->array_oid == oid)
            return make_array(request, resolve_own(request, own, type), type);
        if (own->kind != TYPE_DOMAIN || own->member_count != 1)
            return resolve_own(request, own, type);
        oid = own->members[0].type.oid;
        request->modifier = own->members[0].type.modifier;
    }
    return resolve_builtin(request, oid, type);
}

enum type_verdict types_resolve(struct arena *arena, const struct debezium_settings *settings,
                                const struct schema *schema, uint32_t oid, int32_t modifier,
                                struct field_type *type)
{
    struct request request = {arena, settings, schema, modifier};
    enum type_verdict verdict = resolve(&request, oid, type);
    const struct type_definition *own = find_own(schema, oid);
    if (own != NULL && own->kind == TYPE_DOMAIN)
        type->computed = NULL;
    if (verdict == TYPE_FORGOTTEN)
        *type = (struct field_type){write_string, .connect_type = "string", .zero = ""};
    if (verdict == TYPE_WRITTEN || verdict == TYPE_FORGOTTEN)
        return verdict;
    /* The bytes of its text. */
    *type = bytea(&request);
    type->write = write_binary;
    type->zero = "";
    return verdict == TYPE_LEFT_OUT && settings->has_unknown_types ? TYPE_WRITTEN : verdict;
}

static void add_traits(struct buffer *out, const struct field_type *type, bool is_optional)
{
    if (type->parts != NULL)
        buffer_format(out, ",%s", type->parts);
    buffer_format(out, ",\"optional\":%s", is_optional ? "true" : "false");
    if (type->name != NULL)
        buffer_format(out, ",\"name\":\"%s\",\"version\":1", type->name);
    if (type->doc != NULL)
        buffer_format(out, ",\"doc\":\"%s\"", type->doc);
    if (type->parameters != NULL)
        buffer_format(out, ",\"parameters\":{%s}", type->parameters);
}

void types_open_schema(struct buffer *out, const struct field_type *type, bool is_optional)
{
    buffer_format(out, "{\"type\":\"%s\"", type->connect_type);
    if (type->write == write_array) {
        buffer_format(out, ",\"items\":{\"type\":\"%s\"", type->element->connect_type);
        add_traits(out, type->element, !type->element->has_no_null_elements);
        buffer_add_byte(out, '}');
    }
    add_traits(out, type, is_optional);
}
