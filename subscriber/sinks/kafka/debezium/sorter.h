/* Sorts any number of entries in a few megabytes of memory, with a nameless file for the rest. */
#ifndef RUNNEL_DEBEZIUM_SORTER_H
#define RUNNEL_DEBEZIUM_SORTER_H

#include "core/base/error.h"

#include <stdint.h>

/* They sort by the first four, in this order. */
struct entry {
    uint64_t id;
    uint64_t rank;
    uint64_t place;
    uint32_t kind;
    uint32_t partition;
    uint64_t amount;
};

/* Zeroed but for the folder. Add all entries, and then take them. */
struct sorter {
    const char *folder;
    struct entry *entries;
    size_t count, taken;
    bool is_sorted;

    int file; /* open if there are runs */
    uint64_t written;
    struct sorted_run *runs; /* a heap, once it is sorted */
    size_t run_count;
    struct entry last;
};

void sorter_free(struct sorter *sorter);
MUST_USE bool sorter_add(struct sorter *sorter, struct entry entry, struct error *err);
/* The entry lasts until the next call, and is NULL after the last. */
MUST_USE bool sorter_next(struct sorter *sorter, const struct entry **entry, struct error *err);

#endif
