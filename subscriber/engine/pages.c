#include "subscriber/engine/pages.h"

#define PAGE_BYTES 8192

uint32_t pages_per_range(const struct leaf_definition *leaf, uint64_t pages)
{
    uint64_t page_bytes = GREATER(leaf->bytes / GREATER(leaf->pages, 1), PAGE_BYTES);
    return (uint32_t)GREATER(pages * PAGE_BYTES / page_bytes, 1);
}

uint64_t pages_range_bytes(const struct leaf_definition *leaf, uint32_t first_page, uint32_t end_page)
{
    return leaf->bytes / GREATER(leaf->pages, 1) * (end_page - first_page);
}

uint64_t pages_table_bytes(const struct table_definition *source)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < source->leaf_count; i++)
        bytes += pages_range_bytes(&source->leaves[i], 0, source->leaves[i].pages);
    return bytes;
}

bool pages_next_range(const struct table_definition *source, uint64_t pages, struct feed_range *range)
{
    for (; range->leaf < source->leaf_count; range->leaf++, range->end_page = 0) {
        const struct leaf_definition *leaf = &source->leaves[range->leaf];
        if (range->end_page < leaf->pages) {
            uint32_t step = pages_per_range(leaf, pages);
            range->first_page = range->end_page;
            range->end_page += LESSER(step, leaf->pages - range->first_page);
            return true;
        }
    }
    return false;
}

uint64_t pages_count_rows(struct bytes rows)
{
    uint64_t count = 0;
    for (const char *at = rows.data; (at = memchr(at, '\n', (size_t)(rows.data + rows.size - at))) != NULL;
         at++)
        count++;
    return count;
}
