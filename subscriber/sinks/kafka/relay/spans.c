#include "subscriber/sinks/kafka/relay/spans.h"

#include "core/base/crash.h"
#include "core/base/memory.h"
#include "subscriber/sinks/kafka/relay/lane.h"

#include <stdlib.h>

#define UNIT_BYTES (512 * KIB)
#define SPAN_BYTES (16 * MIB)

struct spans {
    struct table_writer writer;
    struct road road;
    uint64_t snapshot;
    int partition;
    struct sent_table table;
    json_t *list; /* of that table */
    uint64_t table_bytes;
    struct buffer rows, packed;
    uint64_t number; /* of the next unit in the open span */
    size_t span_bytes;
    int64_t offset; /* of that span */
};

static struct spans *spans_of(struct table_writer *writer)
{
    return (struct spans *)writer;
}

static bool begin_table(struct table_writer *writer, const struct sent_table *table, struct error *err)
{
    struct spans *spans = spans_of(writer);
    (void)err;
    spans->table = *table;
    spans->list = json_array();
    spans->table_bytes = 0;
    return true;
}

static bool send_rows(struct spans *spans, bool ends_span, struct error *err)
{
    unit_pack(&spans->packed, buffer_bytes(&spans->rows));
    struct unit unit = {UNIT_ROWS, ends_span ? UNIT_ENDS_SPAN : 0, spans->number, .previous = spans->snapshot,
                        .content = buffer_bytes(&spans->packed)};
    buffer_reset(&spans->rows);
    if (!road_send(&spans->road, spans->partition, &unit, spans->number++ == 0 ? &spans->offset : NULL, err))
        return false;
    if (!ends_span)
        return true;
    json_array_append_new(spans->list, json_pack("[iI]", spans->partition, (json_int_t)spans->offset));
    spans->partition = (spans->partition + 1) % (int)GREATER(spans->road.context->config->partitions, 1);
    spans->number = spans->span_bytes = 0;
    return true;
}

static bool add_rows(struct table_writer *writer, struct bytes rows, struct error *err)
{
    struct spans *spans = spans_of(writer);
    buffer_add(&spans->rows, rows);
    spans->table_bytes += rows.size;
    spans->span_bytes += rows.size;
    bool ends_span = spans->span_bytes >= test_size("RUNNEL_SPAN_BYTES", SPAN_BYTES);
    return (spans->rows.size < UNIT_BYTES && !ends_span) || send_rows(spans, ends_span, err);
}

static bool end_table(struct table_writer *writer, int64_t rows, json_t **where, struct error *err)
{
    struct spans *spans = spans_of(writer);
    (void)rows;
    if (spans->span_bytes > 0 && !send_rows(spans, true, err))
        return false;
    *where = json_pack("{sb sb sI so}", "is_again", spans->table.is_again, "has_all_inserts",
                       spans->table.has_all_inserts, "bytes", (json_int_t)spans->table_bytes, "spans",
                       spans->list);
    spans->list = NULL;
    return true;
}

static void close_spans(struct table_writer *writer)
{
    struct spans *spans = spans_of(writer);
    json_decref(spans->list);
    buffer_free(&spans->rows);
    buffer_free(&spans->packed);
    road_free(&spans->road);
    free(spans);
}

struct table_writer *spans_open(const struct encoding_context *context, const struct snapshot *snapshot)
{
    static const struct table_writer_operations operations = {
        .begin_table = begin_table, .rows = add_rows, .end_table = end_table, .close = close_spans};
    struct spans *spans = memory_new(sizeof *spans);
    *spans = (struct spans){.writer.ask = &operations, .road.context = context, .snapshot = snapshot->id};
    return &spans->writer;
}
