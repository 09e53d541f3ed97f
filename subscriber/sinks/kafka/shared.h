/* What a sender keeps from one run to the next, and what one run has. Private to this folder. */
#ifndef RUNNEL_SENDER_SHARED_H
#define RUNNEL_SENDER_SHARED_H

#include "subscriber/engine/status.h"
#include "subscriber/sinks/kafka/encoding.h"
#include "subscriber/sinks/kafka/proving.h"
#include "subscriber/sinks/kafka/topic_state.h"
#include "subscriber/stream/sequence.h"
#include "subscriber/subscription.h"

/* A person's wish to have tables sent again. It lives on the stack of the thread that waits for it. */
struct resending {
    const struct patterns *tables;
    enum {
        RESENDING_WANTED,
        RESENDING_UNDER_WAY,
        RESENDING_DONE,
    } stage;
    size_t table_count;
    int64_t rows;
};

struct sender {
    struct subscription subscription;
    const struct subscription_config *config;
    char *folder;
    struct feed *feed;
    struct answers *answers;
    struct status status;
    _Atomic int64_t awaited_us; /* until it is complete through this time, doubts are not paced */

    pthread_mutex_t lock; /* over the next */
    struct resending *resending;

    /* The running thread's own. */
    size_t batch_bytes;
    uint64_t refused_lsn; /* what comes before this transaction is committed first */
    struct error gap;     /* one that broke off a transaction, for the next run to bridge */
    int64_t next_round_ms;
    struct proof_pace proof_pace;
    int fruitless_snapshots;
};

struct sender_run {
    struct sender *sender;
    const struct stop *stop;
    struct producer *producer;
    const struct outlet *state_topic;
    uint64_t bound_id; /* see target_binding_save_topic() */
    struct topic_state state;
    struct encoding_context context;
    struct encoding *encoding;
    struct snapshot snapshot;
    struct proving proving;
    int64_t committed_ms;
    int64_t heard_us;   /* the last heartbeat */
    int64_t unsaved_ms; /* since when there is something to commit; or zero */
    uint64_t changes;   /* since the last commit */
    uint64_t bytes;     /* of their rows */
};

/* One connected life, up to its first failure. ERROR_OUTDATED asks for another at once. */
void sender_run_session(struct sender *sender, const struct stop *stop, struct error *err);
MUST_USE bool sender_load_binding(const char *folder, bool *exists, uint64_t *source_id, struct error *err);
MUST_USE bool sender_commit(struct sender_run *run, struct error *err);
/* Under `on_gap: stop`, asks about the tables that are in doubt. */
MUST_USE bool sender_check_policy(struct sender_run *run, struct error *err);
/* With the marker exactly at the run's snapshot: lists the tables, and sends those that need it. */
MUST_USE bool sender_run_round(struct sender_run *run, struct error *err);

#endif
