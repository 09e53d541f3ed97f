/* One partition's chain of units, and the block that is being gathered for it. */
#ifndef RUNNEL_LANE_H
#define RUNNEL_LANE_H

#include "checkpoint/block.h"
#include "checkpoint/builder.h"
#include "feed/kafka/unit.h"
#include "subscriber/sinks/kafka/encoding.h"

/* One thread's way to the topic. Zeroed but for the first. */
struct road {
    const struct encoding_context *context;
    struct block_codec codec;
    struct buffer block, message;
};

/* Zeroed but for the first five. */
struct lane {
    struct road *road;
    int partition;
    uint64_t source_id;
    uint64_t number;   /* of its next unit */
    uint64_t position; /* after its last unit */

    struct buffer records;
    uint32_t shape_count;
    bool has_later_notice;
    struct commit open; /* its lsn is zero between transactions */
    struct commit last; /* in the records, if its lsn is not zero */
    int64_t first_time_us;
    bool starts_in_transaction;
};

/* With the shared producer's lock. Creates the topic if it is missing. */
const struct outlet *road_outlet(const struct encoding_context *context, struct error *err);
/* Sends any unit, in as many messages as the topic's limit calls for. Given `offset`, it waits to learn that
 * of the first. */
MUST_USE bool road_send(struct road *road, int partition, const struct unit *unit, int64_t *offset,
                        struct error *err);
void road_free(struct road *road);

/* Begins `transaction` in the lane if it has none open. `record` may be NULL. `shape` is as for
 * builder_add(). */
MUST_USE bool lane_add(struct lane *lane, const struct commit *transaction, struct block_shape *shape,
                       const struct record *record, struct error *err);
/* Ends its transaction, if it has one. */
MUST_USE bool lane_commit(struct lane *lane, struct error *err);
/* These two are for the time between transactions. */
MUST_USE bool lane_seal(struct lane *lane, struct error *err);
MUST_USE bool lane_signal(struct lane *lane, enum unit_kind kind, unsigned flags, struct bytes content,
                          struct error *err);

#endif
