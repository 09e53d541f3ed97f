#include "subscriber/sinks/kafka/scan.h"

#include "core/base/crash.h"
#include "subscriber/engine/pages.h"
#include "subscriber/sinks/kafka/copied_rows.h"

struct scanning {
    struct scan *scan;
    const struct shape *shape;
    struct value *values;
    struct buffer texts;
};

static bool take_rows(void *context, struct bytes rows, struct error *err)
{
    struct scanning *scanning = context;
    struct scan *scan = scanning->scan;
    for (struct reader in = reader_of(rows); scan->digest.is_known && in.left > 0;) {
        if (!copied_rows_split(copied_rows_next(&in), scanning->shape, scanning->values, &scanning->texts,
                               err))
            return false;
        digest_add_row(&scan->digest, scanning->shape, scanning->values);
    }
    uint64_t count = pages_count_rows(rows);
    scan->rows += (int64_t)count;
    if (scan->meter != NULL)
        scan->meter->rows += count;
    return scan->receiver.take == NULL || scan->receiver.take(scan->receiver.context, rows, err);
}

bool scan_table(struct scan *scan, const struct stop *stop, struct error *err)
{
    static const uint64_t only_bucket = 0;
    const struct table_definition *table = scan->table;
    struct arena arena = {0};
    struct scanning scanning = {scan, copied_rows_shape(&arena, table),
                                .values = arena_take(&arena, table->column_count * sizeof(struct value))};
    struct feed_column *columns = arena_zeroed(&arena, table->column_count * sizeof *columns);
    struct feed_range range = {.snapshot = scan->snapshot,
                               .table = table->label,
                               .columns = columns,
                               .buckets = {0, &only_bucket, 1}};
    for (; range.column_count < scanning.shape->column_count; range.column_count++)
        columns[range.column_count].name = scanning.shape->columns[range.column_count].name;
    scan->rows = 0;
    scan->digest = (struct digest){.is_known = digest_is_wanted(table) || scan->only_leaf != 0};
    bool ok = true;
    while (ok && pages_next_range(table, test_size("RUNNEL_RANGE_PAGES", PAGES_PER_COPY), &range)) {
        const struct leaf_definition *leaf = &table->leaves[range.leaf];
        if (scan->only_leaf != 0 && leaf->oid != scan->only_leaf)
            continue;
        ok = scan->feed->ask->read_range(scan->feed, &range, (struct receiver){take_rows, &scanning}, stop,
                                         err);
        if (scan->meter != NULL)
            scan->meter->bytes_done += pages_range_bytes(leaf, range.first_page, range.end_page);
    }
    buffer_free(&scanning.texts);
    arena_free(&arena);
    return ok;
}
