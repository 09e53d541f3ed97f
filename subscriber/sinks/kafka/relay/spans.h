/* Sends a table's rows in spans, to the partitions in turn, and lists them for a parcel. Zeroed but for the
 * first two. */
#ifndef RUNNEL_SPANS_H
#define RUNNEL_SPANS_H

#include "subscriber/sinks/kafka/relay/lane.h"

struct spans {
    struct road *road;
    int partition_count;

    uint64_t snapshot;
    int partition;
    json_t *list; /* of the table in hand */
    uint64_t table_bytes;
    struct buffer rows, packed;
    uint64_t number; /* of the next unit in the open span */
    size_t span_bytes;
    int64_t offset; /* of that span. It must stay where it is until the producer is closed or flushed. */
};

void spans_begin_table(struct spans *spans, uint64_t snapshot);
MUST_USE bool spans_add(struct spans *spans, struct bytes rows, struct error *err);
/* The table's entry in a parcel. */
json_t *spans_end_table(struct spans *spans, bool is_again, bool has_all_inserts, struct error *err);
void spans_free(struct spans *spans);

#endif
