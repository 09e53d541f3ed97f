#include "subscriber/sinks/kafka/debezium/blueprint.h"

#include "core/base/text.h"
#include "core/change/name.h"
#include "feed/kafka/address.h"
#include "subscriber/sinks/kafka/debezium/defaults.h"
#include "subscriber/sinks/kafka/debezium/keys.h"
#include "subscriber/sinks/kafka/debezium/schemas.h"
#include "subscriber/sinks/kafka/debezium/types.h"

struct drawing {
    struct arena *arena;
    const struct blueprint_input *input;
    const struct table_definition *table;
    struct findings *findings;
    struct blueprint *blueprint;
    struct buffer text;
    struct scratch scratch;
};

/* PREFIX.SCHEMA.TABLE, in the characters and the length that Kafka allows. */
static const char *name_topic(struct arena *arena, const struct debezium_settings *settings,
                              const char *schema, const char *table)
{
    const char *name = arena_format(arena, "%s%s%s%s%s", settings->prefix, settings->delimiter, schema,
                                    settings->delimiter, table);
    char *topic = arena_zeroed(arena, strlen(name) + 1);
    size_t size = 0;
    /* One _ for each of Java's characters, of which the largest of UTF-8 make two. */
    for (const unsigned char *at = (const unsigned char *)name; *at != '\0' && size < KAFKA_TOPIC_SIZE - 1;
         at++) {
        bool is_second = at > (const unsigned char *)name && at[-1] >= 0xF0;
        if ((*at & 0xC0) != 0x80 || is_second)
            topic[size++] = (char)(strchr(KAFKA_NAME_CHARACTERS, *at) != NULL ? *at : '_');
    }
    return topic;
}

struct bytes field_null(const struct field *field, const struct converter *converter)
{
    if (field->fallback.size > 0 && (converter->replaces_null || !field->is_optional))
        return field->fallback;
    return field->is_optional ? bytes_of("null") : field->zero;
}

/* Moves the text to the arena. */
static struct bytes keep_text(struct drawing *drawing)
{
    struct bytes kept = arena_copy(drawing->arena, buffer_bytes(&drawing->text));
    buffer_reset(&drawing->text);
    return kept;
}

static void report(struct drawing *drawing, bool is_problem, const char *column, const char *what,
                   const char *fix)
{
    struct error err;
    error_set(&err, ERROR_BLOCKING, "the column %s of %s %s", column, drawing->blueprint->label, what);
    error_table(&err, drawing->blueprint->label);
    error_hint(&err, "%s", fix);
    (is_problem ? findings_add_problem : findings_add_warning)(drawing->findings, "source", &err, NULL);
}

/* Returns whether the events have the column. */
static bool judge_type(struct drawing *drawing, enum type_verdict verdict, const char *column, bool is_key)
{
    if (verdict == TYPE_UNSUPPORTED)
        report(drawing, true, column, "has a type that Runnel cannot write as Debezium does",
               "Put it in the table's \"exclude_columns\", or leave the table out.");
    else if (verdict == TYPE_LEFT_OUT)
        report(drawing, is_key, column,
               is_key ? "is in the key, but has a type that Debezium's events leave out"
                      : "has a type that Debezium's events leave out",
               "Set \"include.unknown.datatypes: true\" under \"debezium\" to send its text as bytes.");
    else if (verdict == TYPE_FORGOTTEN)
        report(drawing, false, column,
               "had a type that no published table has now, so it is sent as a string",
               "Let the subscription catch up before you drop or retype such a column.");
    return verdict == TYPE_WRITTEN || verdict == TYPE_FORGOTTEN;
}

static bool refuses_null(const struct schema *schema, const struct column_definition *column)
{
    const struct type_definition *type = column->type.is_array ? NULL : schema_type(schema, &column->type);
    return column->not_null || (type != NULL && type->kind == TYPE_DOMAIN && type->member_count == 1 &&
                                type->members[0].not_null);
}

static void add_field(struct drawing *drawing, size_t place, bool is_key)
{
    const struct blueprint_input *input = drawing->input;
    const struct shape_column *column = &input->shape->columns[place];
    struct field field = {.name = column->name, .column = place};
    enum type_verdict verdict = types_resolve(drawing->arena, input->settings, input->schema,
                                              column->type_oid, column->type_modifier, &field.type);
    const struct table_definition *published = schema_table(input->schema, drawing->blueprint->label);
    bool is_excluded_since = published != NULL && table_column(published, column->name) == NULL;
    /* The description has no type of an excluded column, and does not tell that from a dropped one. */
    if (((verdict == TYPE_UNSUPPORTED || verdict == TYPE_FORGOTTEN) && is_excluded_since && !is_key) ||
        !judge_type(drawing, verdict, column->name, is_key))
        return;
    const struct column_definition *now =
        drawing->table != NULL ? table_column(drawing->table, column->name) : NULL;
    bool has_null = input->has_null != NULL && input->has_null[place];
    field.is_optional = has_null || !(column->is_key || (now != NULL && refuses_null(input->schema, now)));
    buffer_add_byte(&drawing->text, ',');
    json_write_string(&drawing->text, bytes_of(column->name));
    buffer_add_byte(&drawing->text, ':');
    field.member = keep_text(drawing);
    if (now != NULL && now->type.oid == column->type_oid &&
        !defaults_write(&drawing->text, &field.type, now->default_text, &drawing->scratch))
        buffer_reset(&drawing->text);
    field.fallback = keep_text(drawing);
    if (field.type.zero_json != NULL)
        buffer_add_text(&drawing->text, field.type.zero_json);
    else
        field.type.write(&drawing->text, &field.type, bytes_of(field.type.zero), &drawing->scratch);
    field.zero = keep_text(drawing);
    drawing->blueprint->fields[drawing->blueprint->field_count++] = field;
}

static void add_key(struct drawing *drawing, const char *name)
{
    const struct shape *shape = drawing->input->shape;
    struct blueprint *blueprint = drawing->blueprint;
    size_t place = shape_find_column(shape, name);
    for (size_t i = 0; i < blueprint->field_count; i++)
        if (blueprint->fields[i].column == place)
            blueprint->key[blueprint->key_count++] = &blueprint->fields[i];
    if ((shape->identity == IDENTITY_KEY || shape->identity == IDENTITY_LEAF_KEY) &&
        !shape->columns[place].is_key)
        report(
            drawing, false, name, "is in the key of its events, but the source may leave it out of a delete",
            "Unless the table has REPLICA IDENTITY FULL, a delete's key has a null or a zero there. Set that.");
}

struct blueprint *blueprint_new(struct arena *arena, const struct blueprint_input *input,
                                struct findings *findings)
{
    const struct debezium_settings *settings = input->settings;
    const struct shape *shape = input->shape;
    struct blueprint *blueprint = arena_take(arena, sizeof *blueprint);
    *blueprint = (struct blueprint){
        .shape = shape,
        .label = arena_string(arena, name_label(shape->schema, shape->table).text),
        .topic = name_topic(arena, settings, shape->schema, shape->table),
        .fields = arena_take(arena, shape->column_count * sizeof *blueprint->fields),
        .key = (const struct field **)arena_take(arena, shape->column_count * sizeof *blueprint->key)};
    struct drawing drawing = {
        arena, input, input->former != NULL ? input->former : schema_table(input->schema, blueprint->label),
        findings, .blueprint = blueprint};
    struct names key = keys_choose(arena, settings->key_columns, shape, drawing.table, findings);
    for (size_t i = 0; i < shape->column_count; i++)
        add_field(&drawing, i, names_contain(&key, shape->columns[i].name));
    for (size_t i = 0; i < key.count; i++)
        add_key(&drawing, key.items[i]);

    schemas_start_key(&drawing.text, settings, blueprint);
    blueprint->key_start = keep_text(&drawing);
    schemas_start_envelope(&drawing.text, settings, blueprint);
    blueprint->value_start = keep_text(&drawing);
    JSON_WRITE_LITERAL(&drawing.text, ",\"schema\":");
    json_write_string(&drawing.text, bytes_of(shape->schema));
    JSON_WRITE_LITERAL(&drawing.text, ",\"table\":");
    json_write_string(&drawing.text, bytes_of(shape->table));
    blueprint->place = keep_text(&drawing);
    buffer_free(&drawing.text);
    scratch_free(&drawing.scratch);
    return blueprint;
}
