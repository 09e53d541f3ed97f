#include "subscriber/sinks/kafka/debezium/schemas.h"

#include "subscriber/sinks/kafka/debezium/types.h"

#include <ctype.h>

/* The texts have ' for ", which add_quoted() puts back. */
#define REQUIRED(type, name) "{'type':'" type "','optional':false,'field':'" name "'}"
#define OPTIONAL(type, name) "{'type':'" type "','optional':true,'field':'" name "'}"
#define STRUCT "{'type':'struct','fields':["
#define COMMON(name) "],'optional':false,'name':'io.debezium.connector.common." name "','version':1}"

/* clang-format off */
static const char envelope_rest[] =
    STRUCT
        REQUIRED("string", "version") ","
        REQUIRED("string", "connector") ","
        REQUIRED("string", "name") ","
        REQUIRED("int64", "ts_ms") ","
        "{'type':'string','optional':true,'name':'io.debezium.data.Enum','version':1,'parameters':{'allowed':"
        "'true,first,first_in_data_collection,last_in_data_collection,last,false,incremental'},"
        "'default':'false','field':'snapshot'},"
        REQUIRED("string", "db") ","
        OPTIONAL("string", "sequence") ","
        OPTIONAL("int64", "ts_us") ","
        OPTIONAL("int64", "ts_ns") ","
        REQUIRED("string", "schema") ","
        REQUIRED("string", "table") ","
        OPTIONAL("int64", "txId") ","
        OPTIONAL("int64", "lsn") ","
        OPTIONAL("int64", "xmin") ","
        OPTIONAL("string", "origin") ","
        OPTIONAL("int64", "origin_lsn")
    "],'optional':false,'name':'io.debezium.connector.postgresql.Source','version':1,'field':'source'},"
    STRUCT
        REQUIRED("string", "id") ","
        REQUIRED("int64", "total_order") ","
        REQUIRED("int64", "data_collection_order")
    "],'optional':true,'name':'event.block','version':1,'field':'transaction'},"
    REQUIRED("string", "op") ","
    OPTIONAL("int64", "ts_ms") ","
    OPTIONAL("int64", "ts_us") ","
    OPTIONAL("int64", "ts_ns");

static const char *const fixed_schemas[] = {
    [SCHEMA_HEARTBEAT_KEY] = STRUCT REQUIRED("string", "serverName") COMMON("ServerNameKey"),
    [SCHEMA_HEARTBEAT] = STRUCT REQUIRED("int64", "ts_ms") COMMON("Heartbeat"),
    [SCHEMA_TRANSACTION_KEY] = STRUCT REQUIRED("string", "id") COMMON("TransactionMetadataKey"),
    [SCHEMA_TRANSACTION] = STRUCT
        REQUIRED("string", "status") ","
        REQUIRED("string", "id") ","
        OPTIONAL("int64", "event_count") ","
        "{'type':'array','items':" STRUCT
            REQUIRED("string", "data_collection") ","
            REQUIRED("int64", "event_count")
        "],'optional':true,'name':'event.collection','version':1},'optional':true,'field':'data_collections'},"
        REQUIRED("int64", "ts_ms")
    COMMON("TransactionMetadataValue"),
};
/* clang-format on */

static void add_quoted(struct buffer *out, const char *text)
{
    for (; *text != '\0'; text++)
        buffer_add_byte(out, *text == '\'' ? '"' : *text);
}

static void add_field(struct buffer *out, const struct field *field, bool is_first)
{
    if (!is_first)
        buffer_add_byte(out, ',');
    types_open_schema(out, &field->type, field->is_optional);
    if (field->fallback.size > 0) {
        JSON_WRITE_LITERAL(out, ",\"default\":");
        buffer_add(out, field->fallback);
    }
    JSON_WRITE_LITERAL(out, ",\"field\":");
    json_write_string(out, bytes_of(field->name));
    buffer_add_byte(out, '}');
}

/* Ends a struct's fields, and adds its name. A topic's name needs no escapes. */
static void add_name(struct buffer *out, const struct debezium_settings *settings, const char *topic,
                     const char *suffix, bool is_optional)
{
    buffer_format(out, "],\"optional\":%s,\"name\":\"", is_optional ? "true" : "false");
    for (const char *at = topic; *at != '\0'; at++) {
        bool is_avro = *at != '-' && (at > topic || isalpha((unsigned char)*at));
        buffer_add_byte(out, is_avro || !settings->has_avro_names ? *at : '_');
    }
    buffer_format(out, ".%s\"", suffix);
}

void schemas_start_key(struct buffer *out, const struct debezium_settings *settings,
                       const struct blueprint *blueprint)
{
    if (!settings->key.has_schema)
        return;
    add_quoted(out, "{'schema':" STRUCT);
    for (size_t i = 0; i < blueprint->key_count; i++)
        add_field(out, blueprint->key[i], i == 0);
    add_name(out, settings, blueprint->topic, "Key", false);
    add_quoted(out, "},'payload':");
}

void schemas_start_envelope(struct buffer *out, const struct debezium_settings *settings,
                            const struct blueprint *blueprint)
{
    static const char *const rows[] = {"before", "after"};
    if (!settings->value.has_schema)
        return;
    add_quoted(out, "{'schema':" STRUCT);
    for (size_t row = 0; row < COUNT_OF(rows); row++) {
        add_quoted(out, STRUCT);
        for (size_t i = 0; i < blueprint->field_count; i++)
            add_field(out, &blueprint->fields[i], i == 0);
        add_name(out, settings, blueprint->topic, "Value", true);
        buffer_format(out, ",\"field\":\"%s\"},", rows[row]);
    }
    add_quoted(out, envelope_rest);
    add_name(out, settings, blueprint->topic, "Envelope", false);
    add_quoted(out, ",'version':2},'payload':");
}

void schemas_start_fixed(struct buffer *out, const struct converter *converter, enum fixed_schema schema)
{
    if (!converter->has_schema)
        return;
    add_quoted(out, "{'schema':");
    add_quoted(out, fixed_schemas[schema]);
    add_quoted(out, ",'payload':");
}
