#include "publisher/filter/tag_map.h"

#include "core/base/memory.h"

#include <stdlib.h>
#include <xxhash.h>

#define FIRST_SLOT_COUNT 64

/* A set of byte strings, by open addressing. An entry is a counted string, with a 32-bit value before it. Its
 * place, the offset of that string, is therefore never SERIES_OUT or SERIES_IN. */
struct string_set {
    struct buffer entries;
    uint32_t *slots;   /* places; zero is free */
    size_t slot_count; /* a power of two */
    size_t count;
};

struct tag_map {
    struct string_set series;
    struct string_set tags;
};

static struct bytes string_at(const struct string_set *set, uint32_t place)
{
    struct reader in = {set->entries.data + place, set->entries.size - place, false};
    return reader_counted(&in);
}

static char *value_at(const struct string_set *set, uint32_t place)
{
    return set->entries.data + place - sizeof(uint32_t);
}

/* The slot that has the string, or the free one where it belongs. */
static uint32_t *slot_for(const struct string_set *set, struct bytes string)
{
    size_t mask = set->slot_count - 1;
    size_t at = (size_t)XXH3_64bits(string.data, string.size) & mask;
    while (set->slots[at] != 0 && !bytes_equal(string_at(set, set->slots[at]), string))
        at = (at + 1) & mask;
    return &set->slots[at];
}

static void resize(struct string_set *set, size_t slot_count)
{
    free(set->slots);
    set->slots = memory_new(slot_count * sizeof *set->slots);
    set->slot_count = slot_count;
    for (size_t place = sizeof(uint32_t); place < set->entries.size;) {
        struct bytes string = string_at(set, (uint32_t)place);
        *slot_for(set, string) = (uint32_t)place;
        place = (size_t)(string.data - set->entries.data) + string.size + sizeof(uint32_t);
    }
}

/* A new entry has the value zero. */
static uint32_t find_or_add(struct string_set *set, struct bytes string)
{
    uint32_t *slot = slot_for(set, string);
    if (*slot != 0)
        return *slot;
    buffer_add_integer(&set->entries, 0, sizeof(uint32_t));
    uint32_t place = *slot = (uint32_t)set->entries.size;
    buffer_add_counted(&set->entries, string);
    if (++set->count * 2 > set->slot_count)
        resize(set, set->slot_count * 2);
    return place;
}

struct tag_map *tag_map_new(void)
{
    struct tag_map *map = memory_new(sizeof *map);
    resize(&map->series, FIRST_SLOT_COUNT);
    resize(&map->tags, FIRST_SLOT_COUNT);
    return map;
}

void tag_map_free(struct tag_map *map)
{
    if (map == NULL)
        return;
    buffer_free(&map->series.entries);
    buffer_free(&map->tags.entries);
    free(map->series.slots);
    free(map->tags.slots);
    free(map);
}

size_t tag_map_bytes(const struct tag_map *map)
{
    return map->series.entries.size + map->tags.entries.size +
           (map->series.slot_count + map->tags.slot_count) * sizeof(uint32_t);
}

uint32_t tag_map_get(const struct tag_map *map, struct bytes key)
{
    uint32_t place = *slot_for(&map->series, key);
    uint32_t state = SERIES_OUT;
    if (place != 0)
        memcpy(&state, value_at(&map->series, place), sizeof state);
    return state;
}

bool tag_map_put(struct tag_map *map, struct bytes key, uint32_t state)
{
    if (tag_map_get(map, key) == state)
        return false;
    uint32_t place = find_or_add(&map->series, key);
    memcpy(value_at(&map->series, place), &state, sizeof state);
    return true;
}

uint32_t tag_map_number(struct tag_map *map, struct bytes tags)
{
    return find_or_add(&map->tags, tags);
}

struct bytes tag_map_tags(const struct tag_map *map, uint32_t number)
{
    return string_at(&map->tags, number);
}
