/* A format in which a sender writes to Kafka. The sender owns the Kafka transactions, and keeps its state in
 * them. An *encoding* turns the stream into messages, on the engine's thread. A *table writer* does so with
 * the tables of one job, on that job's thread. After a failure either is only closed. */
#ifndef RUNNEL_ENCODING_H
#define RUNNEL_ENCODING_H

#include "core/base/findings.h"
#include "core/change/shape.h"
#include "feed/feed.h"
#include "feed/kafka/producer.h"
#include "subscriber/answers.h"
#include "subscriber/config.h"
#include "subscriber/sinks/kafka/topic_state.h"

#include <pthread.h>

/* The stream's producer. A format whose rows stand outside its stream lets jobs write through it too, so that
 * nothing comes between the messages of a unit, and no open transaction of theirs holds readers back. */
struct shared_producer {
    pthread_mutex_t lock; /* over all of this, and every use of the producer that a job may meet */
    struct producer *producer;
    uint64_t generation; /* it moves on when what was uncommitted is taken back */
    int64_t offset;      /* for a message to leave its own in */
};

/* All of it outlives the encoding or the writer. */
struct encoding_context {
    const struct subscription_config *config;
    const char *topic;              /* of the URL */
    const char *folder;             /* the subscription's */
    struct producer *producer;      /* for a format of events, where it is this thread's own */
    struct shared_producer *shared; /* for any other, */
    uint64_t generation;            /* as long as it is of this one */
    struct feed *feed;              /* see encoding_describe() */
    struct answers *answers;
    const struct stop *stop;
    /* An object of its own, saved with every commit and given back to the next run. A writer has a copy, to
     * which it may add keys. */
    json_t *notes;
    int64_t *skipped; /* counts what a person had it set aside */
};

/* The published tables as they are now, unless a remote publisher's are not to be trusted. */
struct schema *encoding_describe(const struct encoding_context *context, struct error *err);

/* Shapes with the same bytes are the same object for as long as the encoding lives. */
struct sent_shape {
    struct bytes encoded;
    struct shape shape;
    const char *label;
    const bool *is_late; /* of its table */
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

/* A table that is new or stale, for an encoding whose readers cannot compare it themselves. */
struct mending {
    struct sent_table table;
    const char *reason;
    unsigned needs; /* of enum need. It takes out NEEDS_ROWS if it has seen to them, and may add NEEDS_COPY */
    bool is_unchanged;    /* its digest is as it was */
    bool keeps_rows;      /* of a former source */
    json_t *former_names; /* see the topic state; or NULL */

    /* All its rows, as for `rows` below. */
    bool (*read_rows)(struct mending *mending, struct receiver receiver, struct error *err);
    /* The table stays stale. The second does nothing unless the Kafka transaction is about to run out. */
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

struct encoding {
    const struct encoding_operations *ask;
};

struct encoding_operations {
    /* Changes of all tables are missing here, or this is the start. Every table is then sent, unless `copy`
     * is false at the start. */
    bool (*gap)(struct encoding *encoding, const struct marker *start, const char *reason, struct error *err);
    /* The records of a source transaction from BEGIN to COMMIT, but for shapes, heartbeats and the changes of
     * tables that are not sent yet. `shape` is NULL unless it is an insert, update, delete or first row. Its
     * tuples are not checked. A transaction comes once more for tables that catch up, and then the `lsn` of
     * its BEGIN is where the one before it ends. Otherwise that is zero. */
    bool (*record)(struct encoding *encoding, const struct record *record, struct sent_shape *shape,
                   struct error *err);
    /* The rest come between source transactions. This one may be NULL: a heartbeat or a notice of the
     * sender's own. */
    bool (*announce)(struct encoding *encoding, const struct record *record, struct error *err);
    /* The stream stands exactly at a snapshot, whose schema has every table if `is_whole`. */
    bool (*redefine)(struct encoding *encoding, struct schema *schema, bool is_whole, struct error *err);
    /* May be NULL. Tells readers of tables that stand exactly at a snapshot. `rows` has, by label, what a
     * writer said of those that it has sent under that. */
    bool (*deliver)(struct encoding *encoding, const struct snapshot *snapshot, json_t *rows,
                    struct error *err);
    /* The sender is about to commit. */
    bool (*flush)(struct encoding *encoding, struct error *err);
    void (*close)(struct encoding *encoding);
};

struct table_writer {
    const struct table_writer_operations *ask;
};

struct table_writer_operations {
    /* May be NULL. It comes for every table before any begins, and those that need rows are then sent. */
    bool (*mend)(struct table_writer *writer, struct mending *mending, struct error *err);
    bool (*begin_table)(struct table_writer *writer, const struct sent_table *table, struct error *err);
    /* Whole rows in COPY's text format. */
    bool (*rows)(struct table_writer *writer, struct bytes rows, struct error *err);
    /* It may set `where`, for `deliver`. */
    bool (*end_table)(struct table_writer *writer, int64_t rows, json_t **where, struct error *err);
    /* May be NULL. The job is about to commit: between tables, between two calls of `rows`, or for the last
     * time. */
    bool (*flush)(struct table_writer *writer, bool is_last, struct error *err);
    void (*close)(struct table_writer *writer);
};

struct format {
    struct encoding *(*open)(const struct encoding_context *context, struct error *err);
    struct table_writer *(*open_writer)(const struct encoding_context *context,
                                        const struct snapshot *snapshot);
    void (*check)(const struct subscription_config *config, const struct schema *schema, bool has_begun,
                  const struct stop *stop, struct findings *findings);
    /* Its readers act on each message, rather than keep tables equal. So a table goes in one Kafka
     * transaction if it can, with its record, for a restart to repeat no row; it is not sent again for a
     * change of its columns; and the changes of one that is published later are sent from the first, before
     * its rows. */
    bool is_events;
};

#endif
