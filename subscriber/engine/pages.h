/* Dividing a table under a snapshot into ranges of pages. */
#ifndef RUNNEL_PAGES_H
#define RUNNEL_PAGES_H

#include "feed/feed.h"

/* In one range whose rows are read; a comparison takes more. */
#define PAGES_PER_COPY 2048

/* How many of the leaf's pages hold about as much as `pages` pages without TOAST would. */
uint32_t pages_per_range(const struct leaf_definition *leaf, uint64_t pages);
uint64_t pages_range_bytes(const struct leaf_definition *leaf, uint32_t first_page, uint32_t end_page);
uint64_t pages_table_bytes(const struct table_definition *source);

/* Steps to the next range of about that many, from a range whose leaf and pages are zero. False past the
 * last. */
bool pages_next_range(const struct table_definition *source, uint64_t pages, struct feed_range *range);

/* In what a range hands over. */
uint64_t pages_count_rows(struct bytes rows);

#endif
