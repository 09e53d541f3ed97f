#include "core/change/schema_json.h"

#include "core/base/text.h"
#include "core/change/tuple.h"

#define PAGE_BYTES 8192

json_t *names_to_json(const struct names *names)
{
    json_t *array = json_array();
    for (size_t i = 0; i < names->count; i++)
        json_array_append_new(array, json_string(names->items[i]));
    return array;
}

static json_t *columns_to_json(const struct column_definition *columns, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++) {
        const struct column_definition *column = &columns[i];
        json_array_append_new(
            array,
            json_pack("{ss ss ss si sb ss ss sb ss ss sb sI ss* si ss* sO* ss* sO* ss*}", "name",
                      column->name, "type_schema", column->type.schema, "type", column->type.name, "modifier",
                      column->type.modifier, "is_array", column->type.is_array, "collation_schema",
                      column->collation_schema, "collation", column->collation, "not_null", column->not_null,
                      "generated", (char[]){column->generated, '\0'}, "expression", column->expression,
                      "is_sent", column->is_sent, "type_oid", (json_int_t)column->type.oid, "default",
                      column->default_text, "number", column->number, "fill", column->fill,
                      "may_have_own_values", column->may_have_own_values ? json_true() : NULL, "storage",
                      column->storage != 0 ? (char[]){column->storage, '\0'} : NULL, "has_lz4",
                      column->has_lz4 ? json_true() : NULL, "locale",
                      column->locale[0] != '\0' ? column->locale : NULL));
    }
    return array;
}

json_t *schema_table_to_json(const struct table_definition *table)
{
    json_t *leaves = json_array();
    json_t *retired = json_array();
    for (size_t i = 0; i < table->leaf_count; i++) {
        const struct leaf_definition *leaf = &table->leaves[i];
        json_array_append_new(
            leaves, json_pack("{sI sI ss ss sI sI ss*}", "oid", (json_int_t)leaf->oid, "filenode",
                              (json_int_t)leaf->filenode, "schema", leaf->schema, "name", leaf->name, "pages",
                              (json_int_t)leaf->pages, "bytes", (json_int_t)leaf->bytes, "bound",
                              leaf->bound != NULL && leaf->bound[0] != '\0' ? leaf->bound : NULL));
    }
    for (size_t i = 0; i < table->retired_count; i++)
        json_array_append_new(retired, json_pack("{sI ss}", "oid", (json_int_t)table->retired[i].oid, "bound",
                                                 table->retired[i].bound));
    json_t *dimensions = table->dimension_count > 0 ? json_array() : NULL;
    for (const struct dimension *each = table->dimensions; each != table->dimensions + table->dimension_count;
         each++)
        json_array_append_new(dimensions, json_pack("{ss sI si}", "column", each->column, "width",
                                                    (json_int_t)each->width, "slices", each->slices));
    return json_pack(
        "{so* so* sI si ss ss so so sb so sb so so si ss so so so sb sb so*}", "dimensions", dimensions,
        "time_unit", table->time_unit != EPOCH_NONE ? json_integer(table->time_unit) : NULL, "oid",
        (json_int_t)table->oid, "column_slots", table->column_slots, "schema", table->schema, "name",
        table->name, "columns", columns_to_json(table->columns, table->column_count), "primary_key",
        names_to_json(&table->primary_key), "key_is_deferrable", table->key_is_deferrable, "identity",
        names_to_json(&table->identity), "identity_is_unique", table->identity_is_unique, "leaves", leaves,
        "retired", retired, "withheld_operations", (int)(ALL_OPERATIONS & ~table->operations), "time",
        table->time, "primary_tags", names_to_json(&table->primary_tags), "lineage",
        names_to_json(&table->lineage), "first_unique", names_to_json(&table->first_unique),
        "has_several_keys", table->has_several_keys, "has_full_identity", table->has_full_identity,
        "has_partitions", table->has_partitions ? json_true() : NULL);
}

static json_t *type_to_json(const struct type_definition *type)
{
    return json_pack("{ss ss ss ss so so so sI sI so sO*}", "kind", (char[]){(char)type->kind, '\0'},
                     "schema", type->schema, "name", type->name, "extension", type->extension, "labels",
                     names_to_json(&type->labels), "checks", names_to_json(&type->checks), "members",
                     columns_to_json(type->members, type->member_count), "oid", (json_int_t)type->oid,
                     "array_oid", (json_int_t)type->array_oid, "label_oids", names_to_json(&type->label_oids),
                     "is_row_type", type->is_row_type ? json_true() : NULL);
}

json_t *schema_to_json(const struct schema *schema)
{
    json_t *tables = json_array();
    json_t *types = json_array();
    for (size_t i = 0; i < schema->table_count; i++) {
        json_t *table = schema_table_to_json(&schema->tables[i]);
        /* These are about this snapshot, and no part of the definition that a target stores. */
        if (schema->tables[i].lacks_rows)
            json_object_set_new(table, "lacks_rows", json_true());
        if (schema->tables[i].deletes > 0)
            json_object_set_new(table, "deletes", json_integer((json_int_t)schema->tables[i].deletes));
        if (schema->tables[i].has_unsent_deletes)
            json_object_set_new(table, "has_unsent_deletes", json_true());
        if (schema->tables[i].linked.count > 0)
            json_object_set_new(table, "linked", names_to_json(&schema->tables[i].linked));
        json_array_append_new(tables, table);
    }
    for (size_t i = 0; i < schema->type_count; i++)
        json_array_append_new(types, type_to_json(&schema->types[i]));
    const struct pg_identity *source = &schema->source;
    return json_pack("{sI sI sI so so so so*}", "system_id", (json_int_t)source->system_id, "started_us",
                     (json_int_t)source->started_us, "database_oid", (json_int_t)source->database_oid,
                     "database", text_to_json(source->database), "tables", tables, "types", types, "refused",
                     schema->refused.count > 0 ? names_to_json(&schema->refused) : NULL);
}

static const char *find_fault(const struct schema *schema)
{
    uint64_t bytes = 0;
    for (size_t n = 0; n < schema->table_count; n++) {
        const struct table_definition *table = &schema->tables[n];
        if (n > 0 && text_equal(table[-1].label, table->label))
            return "it has a table twice";
        if (table->column_count > MAX_COLUMNS)
            return "a table has more columns than PostgreSQL allows";
        for (size_t i = 0; i < table->leaf_count; i++) {
            uint64_t size = GREATER(table->leaves[i].bytes, (uint64_t)table->leaves[i].pages * PAGE_BYTES);
            if (size > SCHEMA_MAX_TABLE_BYTES - bytes)
                return "its tables take more than 64 TB";
            bytes += size;
        }
    }
    return NULL;
}

struct schema *schema_from_json(const json_t *object, struct error *err)
{
    struct schema *schema = schema_new();
    const json_t *tables = json_object_get(object, "tables");
    const json_t *types = json_object_get(object, "types");
    schema->source.system_id = (uint64_t)number_field(object, "system_id");
    schema->source.started_us = number_field(object, "started_us");
    schema->source.database_oid = (uint32_t)number_field(object, "database_oid");
    text_copy(schema->source.database, sizeof schema->source.database, text_field(object, "database"));
    for (size_t i = 0; i < json_array_size(tables); i++)
        schema_add_table(schema, json_array_get(tables, i));
    for (size_t i = 0; i < json_array_size(types); i++)
        schema_add_type(schema, json_array_get(types, i));
    schema->refused = names_from_json(&schema->arena, json_object_get(object, "refused"));
    schema_sort(schema);

    /* Read as empty, it would have the subscriber let go of every table. */
    const char *fault = json_is_array(tables) ? find_fault(schema) : "it has no list of tables";
    if (fault == NULL)
        return schema;
    error_set(err, ERROR_BLOCKING, "the publisher's description of its tables is refused: %s", fault);
    error_hint(err, "Check the publisher and what it publishes, then resume.");
    schema_free(schema);
    return NULL;
}
