#include "subscriber/sinks/kafka/copied_rows.h"

#include "core/change/name.h"
#include "core/pg/quote.h"

struct shape *copied_rows_shape(struct arena *arena, const struct table_definition *table)
{
    struct shape *shape = arena_take(arena, sizeof *shape);
    *shape = (struct shape){
        .schema = table->schema,
        .table = table->name,
        .identity = table->identity.count > 0 && !table->has_full_identity ? IDENTITY_KEY : IDENTITY_NONE,
        .columns = arena_take(arena, table->column_count * sizeof *shape->columns)};
    for (size_t i = 0; i < table->column_count; i++) {
        const struct column_definition *column = &table->columns[i];
        if (column->is_sent)
            shape->columns[shape->column_count++] =
                (struct shape_column){.name = column->name,
                                      names_contain(&table->identity, column->name),
                                      column->type.oid,
                                      column->type.modifier};
    }
    return shape;
}

static struct bytes take_until(struct reader *in, char separator)
{
    const char *end = memchr(in->at, separator, in->left);
    return reader_bytes(in, end != NULL ? (size_t)(end - in->at) : in->left);
}

struct bytes copied_rows_next(struct reader *rows)
{
    struct bytes row = take_until(rows, '\n');
    reader_bytes(rows, LESSER(rows->left, 1));
    return row;
}

bool copied_rows_split(struct bytes row, const struct shape *shape, struct value *values,
                       struct buffer *texts, struct error *err)
{
    struct reader in = reader_of(row);
    buffer_reset(texts);
    buffer_room(texts, row.size + 1); /* so that the texts never move */
    for (size_t i = 0; i < shape->column_count; i++) {
        reader_bytes(&in, i > 0);
        struct value *value = &values[i];
        *value = (struct value){VALUE_TEXT, take_until(&in, '\t')};
        /* A field without a backslash is its own text. */
        if (memchr(value->text.data, '\\', value->text.size) == NULL)
            continue;
        size_t start = texts->size;
        value->state = unquote_copy_field(texts, value->text, 0) ? VALUE_TEXT : VALUE_NULL;
        value->text = (struct bytes){texts->data + start, texts->size - start};
    }
    if (in.left == 0 && !in.failed)
        return true;
    error_set(err, ERROR_RETRY, "a copied row of %s does not have the table's columns",
              name_label(shape->schema, shape->table).text);
    return false;
}
