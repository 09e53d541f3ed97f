/* A format in which a sender writes to Kafka. The sender decides what is sent and when, owns the Kafka
 * transaction, and keeps the marker in it. An encoding turns that into messages. It lives for one run, on one
 * thread, and after a failure it is only closed: all that it sent since the last commit is taken back. */
#ifndef RUNNEL_ENCODING_H
#define RUNNEL_ENCODING_H

#include "core/change/shape.h"
#include "feed/feed.h"
#include "feed/kafka/producer.h"
#include "subscriber/answers.h"
#include "subscriber/config.h"
#include "subscriber/sinks/kafka/topic_state.h"

/* All of it outlives the encoding, but for the producer, which is closed just before. */
struct encoding_context {
    const struct subscription_config *config;
    const char *topic;  /* of the URL */
    const char *folder; /* the subscription's */
    struct producer *producer;
    struct feed *feed; /* for `describe` alone */
    struct answers *answers;
    const struct stop *stop;
    json_t *notes;    /* an object of its own, saved with every commit and given back to the next run */
    int64_t *skipped; /* counts what a person had it set aside */
};

/* Shapes with the same bytes are the same object for as long as the encoding lives. */
struct sent_shape {
    struct bytes encoded;
    struct shape shape;
    const char *label;
    json_t *const
        *definition; /* of its table at the last snapshot, for schema_add_table(); it may point to NULL */
    void *own;       /* the encoding's; NULL at first */
};

/* A table's rows under a snapshot. They are its columns that have `is_sent`, in order. */
struct sent_table {
    const struct snapshot *snapshot;
    const struct table_definition *table;
    bool is_again;        /* it was sent before */
    bool is_last;         /* of the tables that this snapshot sends */
    json_t *notes;        /* an object of the encoding's own, saved with the table */
    bool has_all_inserts; /* as in the topic state */
};

/* A table that is new or in doubt, for an encoding whose readers cannot compare it themselves. */
struct mending {
    struct sent_table table;
    const char *reason;
    unsigned needs; /* of enum need. It takes out NEEDS_ROWS if it has seen to them, and may add NEEDS_COPY */
    bool is_unchanged;    /* its digest is as it was */
    bool keeps_rows;      /* of a former source */
    json_t *former_names; /* see the topic state; or NULL */

    /* All its rows, as for `rows` below. */
    bool (*read_rows)(struct mending *mending, struct receiver receiver, struct error *err);
    /* The table stays in doubt. The second does nothing unless the Kafka transaction is about to run out. */
    bool (*commit)(struct mending *mending, struct error *err);
    bool (*commit_if_long)(struct mending *mending, struct error *err);
    /* With what it still needs. */
    bool (*commit_result)(struct mending *mending, struct error *err);
};

/* Unless it does, readers keep rows that the source lacks, so none may be taken from them. */
static inline bool publishes_removals(const struct table_definition *table)
{
    return (~table->operations & (OPERATION_DELETE | OPERATION_TRUNCATE)) == 0;
}

struct encoding;

struct encoding_operations {
    /* Changes are missing here, or this is the start. Every table is then sent, unless `copy` is false at the
     * start. */
    bool (*gap)(struct encoding *encoding, const struct marker *start, const char *reason, struct error *err);
    /* Every record of a source transaction but its shapes, from BEGIN to COMMIT, leaving out the changes of
     * tables that are not sent yet. `shape` is NULL unless it is an insert, update or delete. Its tuples are
     * not checked. */
    bool (*record)(struct encoding *encoding, const struct record *record, struct sent_shape *shape,
                   struct error *err);
    /* May be NULL. Between source transactions: a proof has shown that all is complete through an earlier
     * time. */
    bool (*vouch)(struct encoding *encoding, int64_t complete_through_us, struct error *err);
    /* The stream stands exactly at a snapshot. Between these two come the tables that it sends, which may be
     * none.
     */
    void (*begin_snapshot)(struct encoding *encoding, const struct snapshot *snapshot);
    bool (*end_snapshot)(struct encoding *encoding, int64_t complete_through_us, struct error *err);
    /* May be NULL. It comes for every such table before any begins, and those that need rows are then sent.
     */
    bool (*mend)(struct encoding *encoding, struct mending *mending, struct error *err);
    bool (*begin_table)(struct encoding *encoding, const struct sent_table *table, struct error *err);
    /* Whole rows in COPY's text format. */
    bool (*rows)(struct encoding *encoding, struct bytes rows, struct error *err);
    bool (*end_table)(struct encoding *encoding, int64_t rows, struct error *err);
    /* The sender is about to commit: between source transactions, between tables, or between two calls of
     * `rows`. */
    bool (*flush)(struct encoding *encoding, struct error *err);
    void (*close)(struct encoding *encoding);
};

struct encoding {
    const struct encoding_operations *ask;
    /* Its readers act on each message, rather than keep tables equal. So a table goes in one Kafka
     * transaction if it can, for a restart to repeat no row; it is not sent again for a change of its
     * columns; and the changes of one that is published later are sent from the first, before its rows. */
    bool is_events;
};

#endif
