/* What a filter needs to know of each series in a tag table. No I/O.
 *
 * A series costs its key and 13 to 21 bytes, and nothing if it has always been out. Tags are kept only where
 * they do not decide alone, and then once for all the series that share them. Nothing is given back before
 * the map is freed. */
#ifndef RUNNEL_TAG_MAP_H
#define RUNNEL_TAG_MAP_H

#include "core/base/buffer.h"

/* A series has one of these states, or else the number of its tags. */
#define SERIES_OUT 0U /* none of its rows passes, as for one that the map has never seen */
#define SERIES_IN 1U  /* all do */

/* Add nothing to a map of this size, nor a key or tags that are larger. */
#define TAG_MAP_MAX_BYTES GIB

struct tag_map;

struct tag_map *tag_map_new(void);
void tag_map_free(struct tag_map *map);
size_t tag_map_bytes(const struct tag_map *map);

uint32_t tag_map_get(const struct tag_map *map, struct bytes key);
/* Returns whether that is a change. */
bool tag_map_put(struct tag_map *map, struct bytes key, uint32_t state);

/* The same number for the same bytes. */
uint32_t tag_map_number(struct tag_map *map, struct bytes tags);
/* They last until the next tag_map_number(). */
struct bytes tag_map_tags(const struct tag_map *map, uint32_t number);

#endif
