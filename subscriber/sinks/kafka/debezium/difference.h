/* The difference between what the consumers of a topic hold and what the source has, by hashes alone.
 *
 * Consumers hold a *key* if its last event is no delete. Rows without a key have only their values to go by,
 * and may have twins, so each such *row* is counted: up by an event's `after`, down by its `before`. A row
 * that was *left out* was in the source and is known not to have been sent, as under `copy: false`. */
#ifndef RUNNEL_DEBEZIUM_DIFFERENCE_H
#define RUNNEL_DEBEZIUM_DIFFERENCE_H

#include "subscriber/sinks/kafka/debezium/sorter.h"

/* Where an event is, and when it was written. */
struct event_place {
    int partition;
    int64_t offset;
    uint64_t time_us;
};

struct difference {
    struct sorter entries;
    /* Earlier events no longer count: the table was truncated then, or for rows sent whole again. */
    uint64_t keys_since_us, rows_since_us;

    /* The results. Each of `gone` is an event whose key or row the source lacks: its `id` is the partition,
     * its `place` the offset, and its `amount` the number of twins. Each of `unsent` is a row that only the
     * source has: its `place` is its number, and its `amount` its hash. `left_out` has the hash of each that
     * still is. */
    struct sorter gone, unsent, left_out;
    uint64_t event_count, held_count, gone_count, unsent_count, source_count;
};

void difference_open(struct difference *difference, const char *folder);
void difference_free(struct difference *difference);

/* In any order. `spelling` is a hash of the key's very bytes: equal keys that are spelled differently, or lie
 * in different partitions, have no order between them, so each needs its own delete. */
MUST_USE bool difference_add_key_event(struct difference *difference, uint64_t key, uint64_t spelling,
                                       bool is_delete, const struct event_place *place, struct error *err);
MUST_USE bool difference_add_row_event(struct difference *difference, uint64_t row, bool is_delete,
                                       const struct event_place *place, struct error *err);
MUST_USE bool difference_add_left_out(struct difference *difference, uint64_t row, struct error *err);
/* These number the source's rows from zero. */
MUST_USE bool difference_add_source_key(struct difference *difference, uint64_t key, struct error *err);
MUST_USE bool difference_add_source_row(struct difference *difference, uint64_t row, struct error *err);

MUST_USE bool difference_find(struct difference *difference, struct error *err);

#endif
