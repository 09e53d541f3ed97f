#include "core/change/schema.h"

#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/change/name.h"

#include <stdlib.h>

struct schema *schema_new(void)
{
    return memory_new(sizeof(struct schema));
}

struct schema *schema_share(struct schema *schema)
{
    schema->other_owners++;
    return schema;
}

void schema_free(struct schema *schema)
{
    if (schema == NULL || atomic_fetch_sub(&schema->other_owners, 1) > 0)
        return;
    arena_free(&schema->arena);
    free(schema->tables);
    if (schema->whole == NULL)
        free(schema->types);
    schema_free(schema->whole);
    free(schema);
}

struct schema *schema_select(struct schema *whole, const json_t *labels)
{
    size_t count = 0;
    for (size_t i = 0; i < whole->table_count; i++)
        count += json_object_get(labels, whole->tables[i].label) != NULL;
    if (count == whole->table_count)
        return whole;
    struct schema *schema = schema_new();
    schema->whole = whole;
    schema->source = whole->source;
    schema->types = whole->types;
    schema->type_count = whole->type_count;
    schema->refused = whole->refused;
    for (size_t i = 0; i < whole->table_count; i++)
        if (json_object_get(labels, whole->tables[i].label) != NULL)
            *ARRAY_PUSH(schema->tables, schema->table_count) = whole->tables[i];
    return schema;
}

static const char *text_of(struct arena *arena, const json_t *object, const char *key)
{
    return arena_string(arena, text_field(object, key));
}

struct names names_from_json(struct arena *arena, const json_t *array)
{
    struct names names = {.count = json_array_size(array)};
    names.items = arena_take(arena, names.count * sizeof *names.items);
    for (size_t i = 0; i < names.count; i++) {
        const char *name = json_string_value(json_array_get(array, i));
        names.items[i] = arena_string(arena, name != NULL ? name : "");
    }
    return names;
}

bool names_contain(const struct names *names, const char *name)
{
    for (size_t i = 0; i < names->count; i++)
        if (text_equal(names->items[i], name))
            return true;
    return false;
}

static struct column_definition *columns_of(struct arena *arena, const json_t *array, size_t *count)
{
    *count = json_array_size(array);
    struct column_definition *columns = arena_take(arena, *count * sizeof *columns);
    for (size_t i = 0; i < *count; i++) {
        const json_t *column = json_array_get(array, i);
        columns[i] = (struct column_definition){
            .name = text_of(arena, column, "name"),
            .type = {text_of(arena, column, "type_schema"), text_of(arena, column, "type"),
                     (int32_t)number_field(column, "modifier"), flag_field(column, "is_array"),
                     (uint32_t)number_field(column, "type_oid")},
            .collation_schema = text_of(arena, column, "collation_schema"),
            .collation = text_of(arena, column, "collation"),
            .locale =
                json_is_string(json_object_get(column, "locale")) ? text_of(arena, column, "locale") : "",
            .storage = text_field(column, "storage")[0],
            .has_lz4 = flag_field(column, "has_lz4"),
            .not_null = flag_field(column, "not_null"),
            .generated = text_field(column, "generated")[0],
            .expression = text_of(arena, column, "expression"),
            .default_text = text_of(arena, column, "default"),
            .is_sent = flag_field(column, "is_sent"),
            .number = (int)number_field(column, "number"),
            .fill = json_is_string(json_object_get(column, "fill")) ? text_of(arena, column, "fill") : NULL,
            .may_have_own_values = flag_field(column, "may_have_own_values"),
        };
    }
    return columns;
}

static struct dimension *dimensions_of(struct arena *arena, const json_t *array, size_t *count)
{
    *count = json_array_size(array);
    struct dimension *dimensions = arena_take(arena, *count * sizeof *dimensions);
    for (size_t i = 0; i < *count; i++) {
        const json_t *item = json_array_get(array, i);
        dimensions[i] = (struct dimension){text_of(arena, item, "column"), number_field(item, "width"),
                                           (int16_t)number_field(item, "slices")};
    }
    return dimensions;
}

static struct leaf_definition *leaves_of(struct arena *arena, const json_t *array, size_t *count)
{
    *count = json_array_size(array);
    struct leaf_definition *leaves = arena_take(arena, *count * sizeof *leaves);
    for (size_t i = 0; i < *count; i++) {
        const json_t *leaf = json_array_get(array, i);
        leaves[i] = (struct leaf_definition){
            .oid = (uint32_t)number_field(leaf, "oid"),
            .filenode = (uint32_t)number_field(leaf, "filenode"),
            .schema = text_of(arena, leaf, "schema"),
            .name = text_of(arena, leaf, "name"),
            .pages = (uint32_t)number_field(leaf, "pages"),
            .bytes = (uint64_t)number_field(leaf, "bytes"),
            .bound = text_of(arena, leaf, "bound"),
            .batches = (uint32_t)number_field(leaf, "batches"),
            .batches_file = (uint32_t)number_field(leaf, "batches_file"),
            .is_partial = flag_field(leaf, "is_partial"),
        };
    }
    return leaves;
}

static struct retired_leaf *retired_of(struct arena *arena, const json_t *array, size_t *count)
{
    *count = json_array_size(array);
    struct retired_leaf *retired = arena_take(arena, *count * sizeof *retired);
    for (size_t i = 0; i < *count; i++) {
        const json_t *leaf = json_array_get(array, i);
        retired[i] =
            (struct retired_leaf){(uint32_t)number_field(leaf, "oid"), text_of(arena, leaf, "bound")};
    }
    return retired;
}

void schema_add_table(struct schema *schema, const json_t *table)
{
    struct arena *arena = &schema->arena;
    struct table_definition *added = ARRAY_PUSH(schema->tables, schema->table_count);
    added->schema = text_of(arena, table, "schema");
    added->name = text_of(arena, table, "name");
    added->label = arena_string(arena, name_label(added->schema, added->name).text);
    added->source_id = pg_database_id(&schema->source);
    added->oid = (uint32_t)number_field(table, "oid");
    added->column_slots = (int)number_field(table, "column_slots");
    added->columns = columns_of(arena, json_object_get(table, "columns"), &added->column_count);
    added->primary_key = names_from_json(arena, json_object_get(table, "primary_key"));
    added->key_is_deferrable = flag_field(table, "key_is_deferrable");
    added->identity = names_from_json(arena, json_object_get(table, "identity"));
    added->identity_is_unique = flag_field(table, "identity_is_unique");
    added->has_full_identity = flag_field(table, "has_full_identity");
    added->has_several_keys = flag_field(table, "has_several_keys");
    added->linked = names_from_json(arena, json_object_get(table, "linked"));
    added->first_unique = names_from_json(arena, json_object_get(table, "first_unique"));
    added->leaves = leaves_of(arena, json_object_get(table, "leaves"), &added->leaf_count);
    added->operations = ALL_OPERATIONS & ~(unsigned)number_field(table, "withheld_operations");
    added->deletes = (uint64_t)GREATER(number_field(table, "deletes"), 0);
    added->has_unsent_deletes = flag_field(table, "has_unsent_deletes");
    added->lacks_rows = flag_field(table, "lacks_rows");
    added->time = text_of(arena, table, "time");
    added->time_unit = event_time_unit(table);
    added->peer_column = text_of(arena, table, "peer_column");
    added->primary_tags = names_from_json(arena, json_object_get(table, "primary_tags"));
    added->lineage = names_from_json(arena, json_object_get(table, "lineage"));
    added->has_partitions = flag_field(table, "has_partitions");
    added->dimensions = dimensions_of(arena, json_object_get(table, "dimensions"), &added->dimension_count);
    added->retired = retired_of(arena, json_object_get(table, "retired"), &added->retired_count);
}

void schema_add_type(struct schema *schema, const json_t *type)
{
    struct arena *arena = &schema->arena;
    struct type_definition *added = ARRAY_PUSH(schema->types, schema->type_count);
    added->kind = (enum type_kind)text_field(type, "kind")[0];
    added->oid = (uint32_t)number_field(type, "oid");
    added->array_oid = (uint32_t)number_field(type, "array_oid");
    added->schema = text_of(arena, type, "schema");
    added->name = text_of(arena, type, "name");
    added->extension = text_of(arena, type, "extension");
    added->labels = names_from_json(arena, json_object_get(type, "labels"));
    added->label_oids = names_from_json(arena, json_object_get(type, "label_oids"));
    added->is_row_type = flag_field(type, "is_row_type");
    added->checks = names_from_json(arena, json_object_get(type, "checks"));
    added->members = columns_of(arena, json_object_get(type, "members"), &added->member_count);
}

static int compare_tables(const void *a, const void *b)
{
    return strcmp(((const struct table_definition *)a)->label, ((const struct table_definition *)b)->label);
}

void schema_sort(struct schema *schema)
{
    if (schema->table_count > 0)
        qsort(schema->tables, schema->table_count, sizeof *schema->tables, compare_tables);
}

const struct table_definition *schema_table(const struct schema *schema, const char *label)
{
    struct table_definition wanted = {.label = label};
    if (schema->table_count == 0)
        return NULL;
    return bsearch(&wanted, schema->tables, schema->table_count, sizeof wanted, compare_tables);
}

const struct type_definition *schema_type(const struct schema *schema, const struct type_name *name)
{
    for (size_t i = 0; i < schema->type_count; i++)
        if (text_equal(schema->types[i].name, name->name) &&
            text_equal(schema->types[i].schema, name->schema))
            return &schema->types[i];
    return NULL;
}

const struct column_definition *table_column(const struct table_definition *table, const char *name)
{
    for (size_t i = 0; i < table->column_count; i++)
        if (text_equal(table->columns[i].name, name))
            return &table->columns[i];
    return NULL;
}

struct names table_key(const struct table_definition *table)
{
    if (table->primary_key.count > 0)
        return table->primary_key;
    return table->identity_is_unique ? table->identity : (struct names){0};
}

bool names_are_same(const struct names *a, const struct names *b)
{
    bool are = a->count == b->count;
    for (size_t i = 0; are && i < a->count; i++)
        are = names_contain(b, a->items[i]);
    return are;
}

bool type_name_equal(const struct type_name *a, const struct type_name *b)
{
    return text_equal(a->name, b->name) && text_equal(a->schema, b->schema) && a->modifier == b->modifier &&
           a->is_array == b->is_array;
}
