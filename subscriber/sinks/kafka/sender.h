/* A sender's connection and commits, and what its parts share. Private to this folder, and for the engine's
 * thread but where a field says otherwise. */
#ifndef RUNNEL_SENDER_H
#define RUNNEL_SENDER_H

#include "subscriber/engine/sink.h"
#include "subscriber/sinks/kafka/encoding.h"

/* Jobs that send tables at once, so that a small table need not wait for a large one. */
#define MAX_TRANSFERS 2

struct sender {
    struct sink sink;
    const struct sink_context *context;
    const struct format *format;
    size_t batch_bytes[1 + MAX_TRANSFERS]; /* of each producer, by its number, and for its thread */
    struct shared_producer shared;
    struct transfer *transfers[MAX_TRANSFERS]; /* of the jobs that are open */
    /* A job holds this from its first record to its commit, for until then the state topic hides all that
     * comes later. */
    pthread_mutex_t state_topic_lock;
    atomic_bool has_unsure_commit; /* of a job's. Only a new `recover` can learn its outcome. */

    /* Of one connection. */
    const struct stop *stop;
    const struct outlet *state_topic;
    uint64_t bound_id;   /* as in the binding */
    bool has_met_source; /* the marker is of this feed's, and not of another sender's with the same name */
    struct topic_state state;
    struct encoding_context encoding_context;
    struct encoding *encoding;
    struct arena arena;
    struct known_shape *shapes;
    bool in_transaction;      /* of the source, */
    uint64_t transaction_lsn; /* which is this one */
    bool is_shown;            /* the status has the tables as they are, and all are in the stream */
    int64_t collected_ms;
    int64_t vouched_us; /* in the last heartbeat that readers got */
    json_t *behind;     /* in the last NOTICE_BEHIND */

    /* Since the last commit. */
    bool has_uncommitted;
    bool owes_heartbeat;
    uint64_t changes;
    uint64_t bytes; /* of their rows */
};

static inline struct sender *sender_of(struct sink *sink)
{
    return (struct sender *)sink;
}

/* As in struct sink_operations. */
MUST_USE bool sender_recover(struct sink *sink, const struct stop *stop, struct error *err);
void sender_disconnect(struct sink *sink);
MUST_USE bool sender_commit(struct sink *sink, struct error *err);
MUST_USE bool sender_abort(struct sink *sink, bool *has_changed, struct error *err);
MUST_USE bool sender_rest(struct sink *sink, bool is_long, struct error *err);

/* Fails with ERROR_OUTDATED if the state in memory may be behind the topic's. */
MUST_USE bool sender_is_sure(const struct sender *sender, struct error *err);
/* Tells readers of `tables`, which stand exactly at the snapshot. `rows` is as for an encoding's `deliver`.
 */
MUST_USE bool sender_deliver(struct sender *sender, const struct snapshot *snapshot, json_t *tables,
                             json_t *rows, struct error *err);
MUST_USE bool sender_load_binding(const char *folder, bool *exists, uint64_t *source_id, struct error *err);

#endif
