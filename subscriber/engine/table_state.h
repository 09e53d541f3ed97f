/* What the engine knows of one table, whatever the sink. No I/O.
 *
 * Its state says what its rows need, and is stored with them:
 *
 *   COPYING ──▶ LIVE ◀──▶ STALE ──▶ SUSPENDED ──▶ LIVE
 *
 * Where its changes go is another matter: see `position`, and jobs.h. */
#ifndef RUNNEL_TABLE_STATE_H
#define RUNNEL_TABLE_STATE_H

#include "checkpoint/marker.h"

#include <jansson.h>
#include <uthash.h>

enum table_state {
    TABLE_COPYING,   /* it is yet to get its rows, and takes no changes */
    TABLE_LIVE,      /* it has every change up to its position */
    TABLE_STALE,     /* it may differ from the source, and takes changes until it is compared */
    TABLE_SUSPENDED, /* the same, but it takes none */
};

enum table_event {
    EVENT_MAY_DIFFER,
    EVENT_SUSPENDED,
    EVENT_SYNCED, /* it is as a snapshot has it, or is meant to start without those rows */
};

/* How a stale table is to be mended. */
enum stale_trait {
    STALE_SUSPENDS = 1,      /* only for table_mark_stale(): the state says it afterwards */
    STALE_AGREED = 2,        /* `on_gap: stop` need not ask */
    STALE_UNGUARDED = 4,     /* any number of rows may be deleted */
    STALE_ROUTINE = 8,       /* no change was missed, so it gives way to any reason that says one was */
    STALE_FILLS = 16,        /* the rows that the target has were there first */
    STALE_REDOES = 32,       /* its rows were written under another rule, or have twins */
    STALE_REACHES_BACK = 64, /* to rows of any age, which comparisons otherwise leave out */
};

/* A sink's record of a table begins with this. */
struct table_status {
    char *label; /* these three name it on the source */
    char *schema;
    char *name;
    /* Which table that is. The oid is zero if the sink does not keep it, or another has taken the name. */
    uint64_t source_id;
    uint32_t oid;
    char *renamed_to; /* its label on the source, until the sink has followed that; else NULL */
    enum table_state state;
    char *stale_reason; /* for people; NULL unless it is stale or suspended */
    unsigned traits;
    /* Outside the stream, the last commit that it has had. It holds the journal back. In the stream, where
     * the subscription's marker says that, the epoch is zero. */
    struct marker position;
    /* It may have changed without an event (NOTICE_UNPROVEN), and awaits a comparison. */
    uint64_t unproven_lsn;   /* at or after its last such notice; zero if it is proven */
    json_t *unproven_leaves; /* by oid, the bounds of those that are; NULL for the whole table */
    int64_t complete_us;     /* it is complete through this time. Stored only while it is unproven. */
    bool wants_backfill;
    bool is_dirty; /* the sink has yet to store it */
    /* Not stored. The times are of the steady clock. */
    bool is_written;       /* it has had a NOTICE_WRITTEN */
    int64_t paced_ms;      /* no repair before this, unless somebody waits */
    int64_t not_before_ms; /* and none at all before this */
    UT_hash_handle hh;
};

/* It starts as TABLE_COPYING. */
void table_status_init(struct table_status *table, const char *schema, const char *name);
void table_status_free(struct table_status *table);

/* Logs a new reason, and merges a further one. A table that is still being copied stays as it is. */
void table_mark_stale(struct table_status *table, const char *reason, unsigned traits);
void table_mark_synced(struct table_status *table);
/* `label` may be its own, or NULL for that. */
void table_mark_renamed(struct table_status *table, const char *label);
/* For a NOTICE_UNPROVEN with this text, at or before `lsn`. */
void table_mark_unproven(struct table_status *table, const char *text, uint64_t lsn);
/* It was equal under a snapshot that was asked for after `lsn`, and after the heartbeat of `heard_us`. */
void table_mark_proven(struct table_status *table, uint64_t lsn, int64_t heard_us);

/* Accepts NULL, for a table that is not listed. */
bool table_takes_changes(const struct table_status *table);

static inline bool table_is_stale(const struct table_status *table)
{
    return table->state == TABLE_STALE || table->state == TABLE_SUSPENDED;
}

static inline bool table_needs_rows(const struct table_status *table)
{
    return table->state != TABLE_LIVE || table->wants_backfill;
}

static inline bool table_has_position(const struct table_status *table)
{
    return table->position.epoch != 0;
}

#endif
