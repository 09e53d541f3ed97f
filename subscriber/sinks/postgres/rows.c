#include "subscriber/sinks/postgres/rows.h"

#include "core/base/memory.h"
#include "core/pg/quote.h"

#include <stdlib.h>

/* Fewer rows than this go one by one. */
#define SMALLEST_SET 16
#define COPY_CHUNK_BYTES (64 * KIB)
/* Of one statement. While the server works on it, the next is rendered. */
#define SET_PART_BYTES (512 * KIB)
#define TEXT_OID 25

/* The batch has checked every tuple. */
static void decode(const struct route *route, struct bytes tuple, struct value *values)
{
    if (!tuple_decode(tuple, values, route->shape.column_count))
        abort();
}

/* Marks the unchanged columns in the mask, and leaves the others as they are. */
static void mark_unchanged(const struct route *route, const struct value *values, char *mask)
{
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (values[i].state == VALUE_UNCHANGED)
            mask[i] = 'u';
}

static bool send_row(struct pipeline *pipeline, struct route *route, const struct change *change,
                     void *subject, struct error *err)
{
    struct value old_row[MAX_COLUMNS];
    struct value new_row[MAX_COLUMNS];
    struct value values[2 * MAX_COLUMNS];
    char variant[1 + MAX_COLUMNS] = {change->kind == RECORD_INSERT ? FOR_INSERT : FOR_DELETE};
    size_t variant_size = 1;
    bool has_old_row = change->old_tuple.size > 0;
    if (has_old_row)
        decode(route, change->old_tuple, old_row);
    if (change->kind != RECORD_DELETE)
        decode(route, change->new_tuple, new_row);
    if (change->kind == RECORD_UPDATE) {
        variant[0] = has_old_row && route->has_always_identity ? FOR_MOVE : FOR_UPDATE;
        memset(variant + 1, '-', route->shape.column_count);
        mark_unchanged(route, new_row, variant + 1);
        variant_size += route->shape.column_count;
    }
    struct route_statement *statement = route_statement(route, (struct bytes){variant, variant_size});
    for (size_t i = 0; i < statement->statement.param_count; i++) {
        const struct parameter *parameter = &statement->parameters[i];
        values[i] = (parameter->origin == FROM_OLD_ROW && has_old_row ? old_row : new_row)[parameter->column];
    }
    struct expectation expectation = {change->kind == RECORD_INSERT ? ANY_COUNT : 1, subject};
    return pipeline_send(pipeline, &statement->statement, values, expectation, err);
}

bool rows_send_change(struct pipeline *pipeline, struct route *route, struct change *change,
                      struct error *err)
{
    return send_row(pipeline, route, change, change, err);
}

static bool send_singly(struct pipeline *pipeline, struct route *route, enum row_action action,
                        const struct bytes *tuples, size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        struct change change = {.kind = action == ROW_INSERT ? RECORD_INSERT : RECORD_UPDATE,
                                .new_tuple = tuples[i]};
        if (action == ROW_DELETE)
            change = (struct change){.kind = RECORD_DELETE, .old_tuple = tuples[i]};
        if (!send_row(pipeline, route, &change, NULL, err))
            return false;
    }
    return true;
}

static bool add_text_row(struct buffer *out, const struct route *route, const struct value *values)
{
    for (size_t i = 0; i < route->shape.column_count; i++) {
        if (!route_writes(route, i))
            continue;
        if (values[i].state == VALUE_TEXT)
            quote_copy_field(out, values[i].text);
        else
            buffer_add_text(out, "\\N");
        buffer_add_byte(out, '\t');
    }
    out->data[out->size - 1] = '\n';
    return true;
}

static bool add_binary_row(struct buffer *out, const struct route *route, const struct value *values)
{
    size_t start = out->size;
    size_t fields = 0;
    buffer_add_integer(out, 0, 2);
    for (size_t i = 0; i < route->shape.column_count; i++) {
        if (!route_writes(route, i))
            continue;
        fields++;
        if (values[i].state != VALUE_TEXT) {
            buffer_add_integer(out, UINT32_MAX, 4);
        } else if (!route->encoders[i](out, values[i].text)) {
            out->size = start;
            return false;
        }
    }
    buffer_set_integer(out, start, fields, 2);
    return true;
}

/* Goes on from `*done`. In binary it stops before the first row that it cannot encode. */
static bool copy_as(struct pg *pg, const struct route *route, bool is_binary, const struct bytes *tuples,
                    size_t count, size_t *done, struct error *err)
{
    static const char binary_header[19] = "PGCOPY\n\377\r\n";
    struct value values[MAX_COLUMNS];
    struct buffer chunk = {0};
    uint64_t copied;
    bool ok = pg_exec(pg, err, "%s%s", route->copy_statement, is_binary ? " (FORMAT binary)" : "");
    buffer_add(&chunk, (struct bytes){binary_header, is_binary ? sizeof binary_header : 0});
    for (; ok && *done < count; ++*done) {
        decode(route, tuples[*done], values);
        if (!(is_binary ? add_binary_row : add_text_row)(&chunk, route, values))
            break;
        if (chunk.size >= COPY_CHUNK_BYTES) {
            ok = pg_copy_put(pg, buffer_bytes(&chunk), err);
            chunk.size = 0;
        }
    }
    if (is_binary)
        buffer_add_integer(&chunk, UINT16_MAX, 2);
    ok = ok && pg_copy_put(pg, buffer_bytes(&chunk), err) && pg_copy_end(pg, &copied, err);
    buffer_free(&chunk);
    return ok;
}

static bool copy_rows(struct pipeline *pipeline, const struct route *route, const struct bytes *tuples,
                      size_t count, struct error *err)
{
    size_t done = 0;
    return pipeline_drain(pipeline, err) &&
           (!route->has_encoders || copy_as(pipeline->pg, route, true, tuples, count, &done, err)) &&
           (done == count || copy_as(pipeline->pg, route, false, tuples, count, &done, err));
}

/* One dimension, perhaps with NULLs, numbered from 1. */
static void begin_array(struct buffer *array, size_t length)
{
    const uint64_t header[] = {1, 1, TEXT_OID, length, 1};
    for (size_t i = 0; i < COUNT_OF(header); i++)
        buffer_add_integer(array, header[i], 4);
}

static void add_elements(struct buffer *arrays, const struct route *route,
                         const struct route_statement *statement, const struct value *row)
{
    char mask[MAX_COLUMNS];
    for (size_t i = 0; i < statement->statement.param_count; i++) {
        struct value value = row[statement->parameters[i].column];
        if (statement->parameters[i].origin == FROM_MASK) {
            memset(mask, '-', route->shape.column_count);
            mark_unchanged(route, row, mask);
            value = (struct value){VALUE_TEXT, {mask, route->shape.column_count}};
        }
        buffer_add_integer(&arrays[i], value.state == VALUE_TEXT ? value.text.size : UINT32_MAX, 4);
        buffer_add(&arrays[i], value.text);
    }
}

static struct route_statement *set_statement(struct route *route, enum row_action action,
                                             const struct bytes *tuples, size_t count)
{
    struct value row[MAX_COLUMNS];
    char variant[1 + MAX_COLUMNS] = {action == ROW_DELETE ? FOR_SET_DELETE : FOR_SET_UPDATE};
    memset(variant + 1, '-', route->shape.column_count);
    for (size_t i = 0; action == ROW_UPDATE && i < count; i++) {
        decode(route, tuples[i], row);
        mark_unchanged(route, row, variant + 1);
    }
    return route_statement(route, (struct bytes){variant, 1 + route->shape.column_count});
}

static bool send_arrays(struct pipeline *pipeline, struct route *route, enum row_action action,
                        const struct bytes *tuples, size_t count, struct error *err)
{
    struct route_statement *statement = set_statement(route, action, tuples, count);
    size_t array_count = statement->statement.param_count;
    struct buffer *arrays = memory_new(array_count * sizeof *arrays);
    struct value values[MAX_COLUMNS + 1];
    for (size_t i = 0; i < array_count; i++)
        begin_array(&arrays[i], count);
    for (size_t i = 0; i < count; i++) {
        decode(route, tuples[i], values);
        add_elements(arrays, route, statement, values);
    }
    for (size_t i = 0; i < array_count; i++)
        values[i] = (struct value){VALUE_TEXT, buffer_bytes(&arrays[i])};
    bool ok = pipeline_send(pipeline, &statement->statement, values, (struct expectation){count, NULL}, err);
    for (size_t i = 0; i < array_count; i++)
        buffer_free(&arrays[i]);
    free(arrays);
    return ok;
}

static bool send_tuples(struct pipeline *pipeline, struct route *route, enum row_action action,
                        const struct bytes *tuples, size_t count, struct error *err)
{
    bool may_copy = route->copy_statement != NULL && route->insert_style != INSERT_UPDATE_FIRST;
    if (count < SMALLEST_SET || (action == ROW_INSERT && !may_copy))
        return send_singly(pipeline, route, action, tuples, count, err);
    if (action == ROW_INSERT)
        return copy_rows(pipeline, route, tuples, count, err);
    for (size_t first = 0, end = 0; first < count; first = end) {
        for (size_t size = 0; end < count && size < SET_PART_BYTES; end++)
            size += tuples[end].size;
        if (!send_arrays(pipeline, route, action, tuples + first, end - first, err))
            return false;
    }
    return true;
}

bool rows_send_set(struct pipeline *pipeline, struct route *route, const struct row_set *set,
                   struct error *err)
{
    static const enum row_action order[] = {ROW_DELETE, ROW_UPDATE, ROW_INSERT};
    struct bytes *tuples = memory_resize(NULL, set->count * sizeof *tuples);
    bool ok = true;
    for (size_t n = 0; ok && n < COUNT_OF(order); n++) {
        size_t count = 0;
        for (size_t i = 0; i < set->count; i++)
            if ((set->rows[i]->actions & order[n]) != 0)
                tuples[count++] = set->rows[i]->tuple;
        ok = send_tuples(pipeline, route, order[n], tuples, count, err);
    }
    free(tuples);
    return ok;
}
