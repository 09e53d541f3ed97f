/* A snapshot as it stands in a topic: the source's schema, and where the rows of the tables that come with it
 * are. Those lie before it, in spans. A span is a run of row units in one partition.
 *
 *   {"id", "time_us", "last_oid", "schema", "others": [LABEL],
 *    "tables": {LABEL: {"is_again", "has_all_inserts", "bytes", "spans": [[partition, offset]]}}} */
#ifndef RUNNEL_KAFKA_PARCEL_H
#define RUNNEL_KAFKA_PARCEL_H

#include "feed/feed.h"
#include "feed/kafka/reader.h"

#include <pthread.h>

/* Takes over `tables`. If the snapshot has `others`, its unit must have UNIT_IS_PARTIAL. */
void parcel_encode(struct buffer *out, const struct snapshot *snapshot, json_t *tables);

/* Zeroed is none. */
struct parcel {
    struct snapshot snapshot; /* a table has one leaf, whose pages are its spans */
    uint64_t rows_id;
    json_t *tables;
};

/* A table whose rows have expired counts as not sent. The reader is only asked about that. */
MUST_USE bool parcel_decode(struct bytes content, size_t max_size, struct partition_reader *reader,
                            struct parcel *parcel, struct error *err);
void parcel_free(struct parcel *parcel);

/* Where the rows of the open snapshots are. The parcels of one snapshot are taken together. Any thread may
 * call. */
struct parcel_index {
    pthread_mutex_t lock;
    json_t *by_id; /* {"count" of open ones, "tables": {LABEL: {"id", "columns", "spans"}}} */
};

void parcel_index_open(struct parcel_index *index);
void parcel_index_close(struct parcel_index *index);
void parcel_index_add(struct parcel_index *index, const struct parcel *parcel);
void parcel_index_remove(struct parcel_index *index, uint64_t snapshot);
/* As a feed's read_range(), but for all rows, whatever the range's scope and buckets. */
MUST_USE bool parcel_index_read(struct parcel_index *index, const struct kafka_settings *settings,
                                size_t max_size, const struct feed_range *range, struct receiver receiver,
                                const struct stop *stop, struct error *err);

#endif
