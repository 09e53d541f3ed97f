/* What a publisher's threads share: capture, the watch, and the callers of its feeds. Private to publisher/.
 */
#ifndef RUNNEL_PUBLISHER_SHARED_H
#define RUNNEL_PUBLISHER_SHARED_H

#include "checkpoint/journal.h"
#include "checkpoint/readers.h"
#include "core/base/findings.h"
#include "publisher/between_runs.h"
#include "publisher/binding.h"
#include "publisher/catalog/catalog.h"
#include "publisher/config.h"

#include <pthread.h>
#include <stdatomic.h>

struct heartbeats {
    uint64_t requested; /* counts requests */
    uint64_t tried;     /* the last request that a round of the watch was begun after */
    uint64_t served;    /* the same, for a round whose heartbeat had a time */
    int64_t time_us;    /* in that heartbeat */
};

struct publisher {
    const struct publication_config *config;
    char *folder;
    struct pg_address address;
    struct journal *journal;
    struct readers *readers;
    struct snapshots *snapshots;
    struct new_tables *new_tables;
    struct recent_commits *recent_commits;
    struct bell heartbeat_wanted;

    /* Of the thread in publisher_run(). */
    int last_lock_holder;
    int64_t no_bulk_decode_before_ms;
    struct standstill standstill;

    atomic_uint_fast64_t changes;
    atomic_uint_fast64_t bytes; /* of the source's messages */
    atomic_uint_fast64_t bulk_decodes;
    atomic_uint_fast64_t slots_lost;
    atomic_int snapshots_opening;
    atomic_uint_fast64_t snapshots_opened; /* or tried. It counts one before that stops counting as opening */
    atomic_bool owes_sequences;            /* a subscriber has begun, or has had a gap, and needs them all */
    atomic_bool is_loading_keys;           /* see filter/passed_keys.h */
    atomic_bool lacks_slot;                /* from the loss of one until there is another */
    atomic_uint_fast64_t retained_wal_bytes;
    atomic_uint_fast64_t unconfirmed_wal_bytes;
    atomic_bool wal_is_measured;  /* or else those two are from an earlier connection, or zero */
    _Atomic(const char *) gear;   /* NULL unless it is capturing */
    atomic_bool reads_standby;    /* see servers.h */
    atomic_bool waits_on_standby; /* for a new slot there */
    atomic_uint_fast64_t leaves_primary_at_lsn; /* once its slot there is confirmed so far; or zero */
    atomic_bool is_replay_paused;               /* on the standby that is read */
    atomic_int waiting_backend; /* one that is creating a slot, and so waits for open writers; or zero */

    pthread_mutex_t lock; /* over the rest */
    struct source_names names;
    struct pg_identity source; /* the server that capture last reached */
    struct pg_place place;     /* and where that is */
    uint64_t horizon_lsn;      /* the end of its WAL at that time; zero before the first */
    struct heartbeats heartbeats;
    json_t *catalog; /* the remembered one as the watch has it, which nobody may change; or NULL */
    struct catalog_stamp catalog_stamp;
    json_t *tables; /* for the status */
    struct findings warnings;
    bool has_unpublished; /* a table could not be published, so no heartbeat may vouch for it */
    struct error unpublished;
    char waiting_for[512];
    char question[ERROR_ID_SIZE]; /* the id under which it asks about a replaced source, or "" */
    char agreed[ERROR_ID_SIZE];
};

/* Has the watch look at once. Returns the number of the request. */
uint64_t publisher_request_heartbeat(struct publisher *publisher);

#endif
