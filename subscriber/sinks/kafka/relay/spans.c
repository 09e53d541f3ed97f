#include "subscriber/sinks/kafka/relay/spans.h"

#include "core/base/crash.h"

#define UNIT_BYTES (512 * KIB)
#define SPAN_BYTES (16 * MIB)

void spans_begin_table(struct spans *spans, uint64_t snapshot)
{
    spans->snapshot = snapshot;
    spans->list = json_array();
    spans->table_bytes = 0;
}

static bool send_rows(struct spans *spans, bool ends_span, struct error *err)
{
    unit_pack(&spans->packed, buffer_bytes(&spans->rows));
    struct unit unit = {UNIT_ROWS, ends_span ? UNIT_ENDS_SPAN : 0, spans->number, .previous = spans->snapshot,
                        .content = buffer_bytes(&spans->packed)};
    buffer_reset(&spans->rows);
    if (!road_send(spans->road, spans->partition, &unit, spans->number++ == 0 ? &spans->offset : NULL, err))
        return false;
    if (!ends_span)
        return true;
    if (!producer_flush(spans->road->producer, err))
        return false;
    json_array_append_new(spans->list, json_pack("[iI]", spans->partition, (json_int_t)spans->offset));
    spans->partition = (spans->partition + 1) % spans->partition_count;
    spans->number = spans->span_bytes = 0;
    return true;
}

bool spans_add(struct spans *spans, struct bytes rows, struct error *err)
{
    buffer_add(&spans->rows, rows);
    spans->table_bytes += rows.size;
    spans->span_bytes += rows.size;
    bool ends_span = spans->span_bytes >= test_size("RUNNEL_SPAN_BYTES", SPAN_BYTES);
    return (spans->rows.size < UNIT_BYTES && !ends_span) || send_rows(spans, ends_span, err);
}

json_t *spans_end_table(struct spans *spans, bool is_again, bool has_all_inserts, struct error *err)
{
    if (spans->span_bytes > 0 && !send_rows(spans, true, err))
        return NULL;
    json_t *entry = json_pack("{sb sb sI so}", "is_again", is_again, "has_all_inserts", has_all_inserts,
                              "bytes", (json_int_t)spans->table_bytes, "spans", spans->list);
    spans->list = NULL;
    return entry;
}

void spans_free(struct spans *spans)
{
    json_decref(spans->list);
    buffer_free(&spans->rows);
    buffer_free(&spans->packed);
}
