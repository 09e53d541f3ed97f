/* A feed: all that a subscriber may ask of a publisher. Requests hold only plain data, so that any carrier
 * can pass them.
 *
 * `seek` and `read` share a position, and belong to one thread at a time. Any thread may make the other
 * requests, several at once. A request waits for a publisher that is not ready, until its stop. */
#ifndef RUNNEL_FEED_H
#define RUNNEL_FEED_H

#include "checkpoint/marker.h"
#include "core/base/receiver.h"
#include "core/base/stop.h"
#include "core/base/text.h"
#include "core/change/schema.h"
#include "core/pg/buckets.h"
#include "core/pg/place.h"
#include "core/pg/scope.h"

/* The source exactly as of one LSN: it has the transactions whose commit starts before that, and no other. */
struct snapshot {
    uint64_t id;
    uint64_t epoch;
    uint64_t lsn;
    int64_t time_us;         /* just after it, by the source's clock */
    uint32_t last_oid;       /* a relation with a greater one was created later */
    uint64_t hash_signature; /* the source's buckets_native_signature() */
    bool is_one_way;         /* a range has all its rows, whatever the scope and the buckets */
    char export_name[48];    /* its name on the source; "" unless the feed is a local one */
    struct pg_place place;   /* of that server; likewise */
    struct schema *schema;   /* the receiver's to free */
    /* Of a one-way feed: the labels of further tables, of which it says only that they are published. They
     * last as long as the schema. */
    struct names others;
};

struct feed_column {
    const char *name;
    const char *as_type; /* hash it as this type of pg_catalog would print it; NULL: as it is */
    int32_t as_modifier;
    bool is_key;
};

/* As an `end_page` after a `first_page` of zero: the source may find the rows by an index. */
#define ALL_PAGES UINT32_MAX

/* Some pages of one leaf under a snapshot, and of their published rows those in `scope` and `buckets`. */
struct feed_range {
    uint64_t snapshot;
    const char *table; /* its label */
    size_t leaf;
    uint32_t first_page;
    uint32_t end_page;
    const struct feed_column *columns;
    size_t column_count;
    enum hash_method method;
    struct bucket_set buckets;
    struct scope scope;
    bool is_binary; /* not from a one-way feed */
};

/* Whether new changes of the source can arrive. */
enum feed_flow {
    FEED_FLOWING,
    FEED_DRY,     /* the publisher captures nothing, or has not been heard to */
    FEED_OFFLINE, /* there is no link to the publisher */
};

struct feed;

/* A request under a snapshot fails with ERROR_OUTDATED once that is lost, too old, or void for the table. */
struct feed_operations {
    /* The published tables as they are now, for checks. It leaves no trace. */
    struct schema *(*describe)(struct feed *feed, const struct stop *stop, struct error *err);
    /* Where a subscriber that has nothing may begin. */
    bool (*head)(struct feed *feed, const struct stop *stop, struct marker *head, struct error *err);
    /* Where the journal ends now. It waits for no capture, and the epoch is zero if there never was one. A
     * one-way feed lacks this. */
    bool (*end)(struct feed *feed, int64_t timeout_ms, const struct stop *stop, struct marker *end,
                struct error *err);
    /* The first place past a gap at `after` from which blocks can be read; at the latest, the head. A one-way
     * feed lacks this. */
    bool (*next_start)(struct feed *feed, const struct marker *after, const struct stop *stop,
                       struct marker *start, struct error *err);
    /* Fails with ERROR_GAP if what follows the marker is not to be had. The blocks may repeat commits before
     * the marker, and may be of another epoch: the reader checks that they pass through its marker. */
    bool (*seek)(struct feed *feed, const struct marker *marker, const struct stop *stop, struct error *err);
    /* The next block as it is stored, until the next call; empty if none came in time. ERROR_GAP as above. */
    bool (*read)(struct feed *feed, int64_t timeout_ms, const struct stop *stop, struct bytes *block,
                 struct error *err);
    /* No read follows before the next seek. */
    void (*end_reading)(struct feed *feed);
    /* A second position in the same blocks, for tables that catch up. Only `seek`, `read`, `end_reading` and
     * `close` may be asked of it, and a feed has one at a time. A one-way feed's also has `open_snapshot` and
     * `pass_snapshot`. */
    struct feed *(*open_reader)(struct feed *feed);
    /* All up to the marker is durable on the target, for every table. Nothing else releases blocks. */
    void (*acknowledge)(struct feed *feed, const struct marker *marker);
    /* Has a heartbeat sent at once, and returns the source's time in it. A timeout of zero does not wait. */
    bool (*heartbeat)(struct feed *feed, int64_t timeout_ms, const struct stop *stop, int64_t *time_us,
                      struct error *err);

    /* Its schema has at least those of the labels in `tables` that are published; given NULL, every table. A
     * transaction past its LSN follows in the blocks without delay. */
    bool (*open_snapshot)(struct feed *feed, const struct names *tables, const struct stop *stop,
                          struct snapshot *snapshot, struct error *err);
    void (*close_snapshot)(struct feed *feed, uint64_t snapshot);
    /* Only a one-way feed has this, and it lacks `describe`, `heartbeat` and `hash_range`. Its snapshots come
     * unasked: a read fails with ERROR_SNAPSHOT, and the same reader's `open_snapshot` then has that one.
     * Several that are open may share an id. This comes before a seek: reading goes past the snapshot after
     * the commit with that end, or past none given zero. */
    void (*pass_snapshot)(struct feed *feed, uint64_t end_lsn);
    /* Hands over the rows in COPY's text or binary format, whole ones at a time. */
    bool (*read_range)(struct feed *feed, const struct feed_range *range, struct receiver receiver,
                       const struct stop *stop, struct error *err);
    /* As buckets_add_rows(), with the range's buckets as the parents. */
    bool (*hash_range)(struct feed *feed, const struct feed_range *range, unsigned more_bits,
                       struct bucket *children, uint64_t *bytes_moved, const struct stop *stop,
                       struct error *err);

    /* Also says in words what the publisher or the carrier is waiting for; "" for nothing. */
    enum feed_flow (*waiting_for)(struct feed *feed, char *text, size_t size);
    void (*close)(struct feed *feed);
};

struct feed {
    const struct feed_operations *ask;
};

static inline bool feed_is_one_way(const struct feed *feed)
{
    return feed->ask->pass_snapshot != NULL;
}

/* Accepts NULL. It closes the snapshots that are still open. */
void feed_close(struct feed *feed);

/* The question that both ends of a feed ask about a replaced source. Its id is the same at both, so that one
 * answer serves. */
void feed_ask_about_new_source(struct error *err, const char *task, uint64_t source_id);

#endif
