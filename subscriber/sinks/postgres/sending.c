#include "subscriber/sinks/postgres/sending.h"

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/pg/quote.h"
#include "core/pg/user_path.h"

#include <stdlib.h>

#define COPY_CHUNK_BYTES (64 * KIB)
/* Of one statement. While the server works on it, the next is rendered. */
#define SET_PART_BYTES (512 * KIB)
/* Of one that scans its table. */
#define SCAN_PART_BYTES (8 * MIB)
#define PREFETCH_ROWS 8

void sending_decode(const struct route *route, struct bytes tuple, struct value *values)
{
    if (!tuple_decode(tuple, values, route->shape.column_count))
        abort();
}

bool sending_mask(const struct route *route, const bool *key, const struct value *keyed_row,
                  const struct value *new_row, char *mask)
{
    bool has_unchanged = false;
    for (size_t i = 0; i < route->shape.column_count; i++) {
        bool is_unchanged = new_row != NULL && new_row[i].state == VALUE_UNCHANGED;
        bool is_null = key != NULL && key[i] && keyed_row[i].state == VALUE_NULL;
        mask[i] = is_unchanged ? MASK_UNCHANGED : is_null ? MASK_NULL : MASK_PLAIN;
        has_unchanged |= is_unchanged;
    }
    return has_unchanged;
}

static void mask_for(const struct route *route, enum purpose purpose, const struct value *old_row,
                     const struct value *new_row, char *mask)
{
    bool is_update = purpose == FOR_UPDATE || purpose == FOR_MOVE;
    bool by_dedup_key = purpose == FOR_ADD || purpose == FOR_OVERWRITE || purpose == FOR_PROBE ||
                        purpose == FOR_LATEST || purpose == FOR_TWIN || purpose == FOR_REUSE;
    const bool *key = by_dedup_key                                     ? route->dedup_key
                      : purpose == FOR_INSERT || purpose == FOR_UPSERT ? NULL
                                                                       : route->finds_row;
    sending_mask(route, key, is_update || purpose == FOR_DELETE ? old_row : new_row,
                 is_update ? new_row : NULL, mask);
}

bool sending_one(const struct sending *sending, enum purpose purpose, const struct value *old_row,
                 const struct value *new_row, struct expectation expectation, struct error *err)
{
    struct value values[2 * MAX_COLUMNS + 1];
    char mask[MAX_COLUMNS];
    struct short_text time;
    mask_for(sending->route, purpose, old_row, new_row, mask);
    struct route_statement *statement = route_statement(sending->route, purpose, false, mask);
    for (size_t i = 0; i < statement->statement.param_count; i++) {
        const struct parameter *parameter = &statement->parameters[i];
        if (parameter->from == FROM_TIME) {
            time = clock_format(sending->time_us);
            values[i] = (struct value){VALUE_TEXT, bytes_of(time.text)};
        } else {
            values[i] = (parameter->from == FROM_OLD_ROW ? old_row : new_row)[parameter->column];
        }
    }
    return pipeline_send(sending->pipeline, &statement->statement, values, expectation, err);
}

static bool send_singly(const struct sending *sending, enum purpose purpose, struct tuples tuples,
                        bool is_counted, struct error *err)
{
    struct value row[MAX_COLUMNS];
    for (size_t i = 0; i < tuples.count; i++) {
        sending_decode(sending->route, tuples.items[i], row);
        if (!sending_one(sending, purpose, row, row, (struct expectation){is_counted ? 1 : ANY_COUNT, NULL},
                         err))
            return false;
    }
    return true;
}

/* Arrays */

/* One dimension, perhaps with NULLs, numbered from 1. */
static void begin_array(struct buffer *array, size_t length)
{
    const uint64_t header[] = {1, 1, TEXT_OID, length, 1};
    for (size_t i = 0; i < COUNT_OF(header); i++)
        buffer_add_integer(array, header[i], 4);
}

static void add_elements(struct buffer *arrays, const struct route *route,
                         const struct route_statement *statement, const struct value *old_row,
                         const struct value *row, struct bytes time)
{
    char mask[MAX_COLUMNS];
    for (size_t i = 0; i < statement->statement.param_count; i++) {
        const struct parameter *parameter = &statement->parameters[i];
        struct value value = parameter->from == FROM_TIME
                                 ? (struct value){VALUE_TEXT, time}
                                 : (parameter->from == FROM_OLD_ROW ? old_row : row)[parameter->column];
        if (parameter->from == FROM_MASK)
            value = sending_mask(route, NULL, NULL, row, mask)
                        ? (struct value){VALUE_TEXT, {mask, route->shape.column_count}}
                        : (struct value){VALUE_NULL, {"", 0}};
        buffer_add_integer(&arrays[i], value.state == VALUE_TEXT ? value.text.size : UINT32_MAX, 4);
        buffer_add(&arrays[i], value.text);
    }
}

static struct route_statement *set_statement(struct route *route, enum purpose purpose, struct tuples tuples)
{
    struct value row[MAX_COLUMNS];
    char mask[MAX_COLUMNS];
    sending_decode(route, tuples.items[0], row);
    mask_for(route, purpose, row, row, mask);
    for (size_t n = 1; purpose == FOR_UPDATE && n < tuples.count; n++) {
        sending_decode(route, tuples.items[n], row);
        for (size_t i = 0; i < route->shape.column_count; i++)
            if (row[i].state == VALUE_UNCHANGED)
                mask[i] = MASK_UNCHANGED;
    }
    return route_statement(route, purpose, true, mask);
}

static bool send_arrays(const struct sending *sending, enum purpose purpose, struct tuples tuples,
                        const struct bytes *old_tuples, uint64_t rows, struct error *err)
{
    struct route_statement *statement = set_statement(sending->route, purpose, tuples);
    size_t array_count = statement->statement.param_count;
    struct buffer *arrays = memory_new(array_count * sizeof *arrays);
    struct value values[2 * MAX_COLUMNS + 2];
    struct value *old_row = old_tuples != NULL ? values + MAX_COLUMNS : values;
    struct short_text time = clock_format(sending->time_us);
    for (size_t i = 0; i < array_count; i++)
        begin_array(&arrays[i], tuples.count);
    for (size_t i = 0; i < tuples.count; i++) {
        sending_decode(sending->route, tuples.items[i], values);
        if (old_tuples != NULL)
            sending_decode(sending->route, old_tuples[i], old_row);
        add_elements(arrays, sending->route, statement, old_row, values, bytes_of(time.text));
    }
    for (size_t i = 0; i < array_count; i++)
        values[i] = (struct value){VALUE_TEXT, buffer_bytes(&arrays[i])};
    bool ok = pipeline_send(sending->pipeline, &statement->statement, values,
                            (struct expectation){rows, NULL}, err);
    for (size_t i = 0; i < array_count; i++)
        buffer_free(&arrays[i]);
    free(arrays);
    return ok;
}

static bool send_in_parts(const struct sending *sending, enum purpose purpose, struct tuples tuples,
                          const struct bytes *old_tuples, bool is_counted, struct error *err)
{
    size_t part_bytes = old_tuples != NULL ? SCAN_PART_BYTES : SET_PART_BYTES;
    for (size_t first = 0, end = 0; first < tuples.count; first = end) {
        for (size_t size = 0; end < tuples.count && size < part_bytes; end++)
            size += tuples.items[end].size + (old_tuples != NULL ? old_tuples[end].size : 0);
        if (!send_arrays(sending, purpose, (struct tuples){tuples.items + first, end - first},
                         old_tuples != NULL ? old_tuples + first : NULL, is_counted ? end - first : ANY_COUNT,
                         err))
            return false;
    }
    return true;
}

bool sending_many(const struct sending *sending, enum purpose purpose, struct tuples tuples, bool is_counted,
                  struct error *err)
{
    bool joins_table = purpose == FOR_UPDATE || purpose == FOR_OVERWRITE || purpose == FOR_DELETE;
    return tuples.count < SMALLEST_SET || (joins_table && sending->route->table->chunk_column != NULL)
               ? send_singly(sending, purpose, tuples, is_counted, err)
               : send_in_parts(sending, purpose, tuples, NULL, is_counted, err);
}

bool sending_pairs(const struct sending *sending, enum purpose purpose, struct tuples tuples,
                   const struct bytes *old_tuples, struct error *err)
{
    return send_in_parts(sending, purpose, tuples, old_tuples, true, err);
}

PGresult *sending_ask(const struct sending *sending, enum purpose purpose, struct tuples tuples,
                      struct error *err)
{
    struct pipeline *pipeline = sending->pipeline;
    if (!send_arrays(sending, purpose, tuples, NULL, KEEP_RESULT, err) || !pipeline_drain(pipeline, err))
        return NULL;
    PGresult *result = pipeline->result;
    pipeline->result = NULL;
    return result;
}

/* COPY */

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
    if (route->table->share.column != NULL) {
        quote_copy_field(out, bytes_of(route->table->share.origin));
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
    if (route->binary_origin.size > 0) {
        buffer_add(out, route->binary_origin);
        fields++;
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
    struct arena arena = {0};
    bool ok = pg_exec(pg, err, "%s%s%s", user_path_enter(&arena, route->table->path), route->copy_statement,
                      is_binary ? " (FORMAT binary)" : "");
    arena_free(&arena);
    buffer_add(&chunk, (struct bytes){binary_header, is_binary ? sizeof binary_header : 0});
    for (; ok && *done < count; ++*done) {
        /* Sorted rows lie all over the batch. */
        __builtin_prefetch(tuples[LESSER(*done + PREFETCH_ROWS, count - 1)].data);
        sending_decode(route, tuples[*done], values);
        if (!(is_binary ? add_binary_row : add_text_row)(&chunk, route, values))
            break;
        if (chunk.size >= COPY_CHUNK_BYTES) {
            ok = pg_copy_put(pg, buffer_bytes(&chunk), err);
            chunk.size = 0;
        }
    }
    if (is_binary)
        buffer_add_integer(&chunk, UINT16_MAX, 2);
    ok = ok && pg_copy_put(pg, buffer_bytes(&chunk), err) && pg_copy_end(pg, &copied, err) &&
         user_path_leave(pg, route->table->path, err);
    buffer_free(&chunk);
    return ok;
}

bool sending_copy(const struct sending *sending, struct tuples tuples, struct error *err)
{
    const struct route *route = sending->route;
    struct pg *pg = sending->pipeline->pg;
    size_t done = 0;
    if (tuples.count < SMALLEST_SET || route->copy_statement == NULL)
        return send_singly(sending, route->may_upsert ? FOR_UPSERT : FOR_INSERT, tuples, false, err);
    /* Binary values for a column that has been retyped could be misread without an error. */
    return pipeline_drain(sending->pipeline, err) &&
           (!route->has_encoders || copy_as(pg, route, true, tuples.items, tuples.count, &done, err)) &&
           (done == tuples.count || copy_as(pg, route, false, tuples.items, tuples.count, &done, err)) &&
           (!route->has_encoders || pipeline_send(sending->pipeline, &sending->route->is_unaltered, NULL,
                                                  (struct expectation){1, NULL}, err));
}
