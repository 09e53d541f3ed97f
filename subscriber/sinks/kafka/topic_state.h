/* What a sender has sent: its records in the state topic, and their image in memory. */
#ifndef RUNNEL_TOPIC_STATE_H
#define RUNNEL_TOPIC_STATE_H

#include "checkpoint/marker.h"
#include "core/change/schema.h"
#include "feed/kafka/state_topic.h"
#include "subscriber/config.h"
#include "subscriber/sinks/kafka/recent.h"

/* What a table that was sent is due for. They add up, and are stored. */
enum need {
    NEEDS_ROWS = 1,      /* some may be missing or have changed */
    NEEDS_DELETES = 2,   /* some may have left */
    NEEDS_GUARD = 4,     /* and it would be suspicious if many had */
    NEEDS_COPY = 8,      /* all of them are wanted, whatever readers have */
    NEEDS_BASELINE = 16, /* none are wanted, but later changes must be told from them */
    NEEDS_MENDING = NEEDS_ROWS | NEEDS_DELETES | NEEDS_GUARD,
};

struct topic_table {
    char *label;
    char *schema;
    char *name;
    bool is_listed; /* it is published */
    bool is_sent;   /* so its changes are sent too */
    bool is_late;   /* it came after the first snapshot and is not sent yet, but its events are */
    unsigned needs;
    char *stale_reason;   /* why, or NULL */
    bool is_agreed;       /* `on_gap: stop` need not ask */
    bool has_all_inserts; /* only its digest has put it in doubt, so a row that was not sent is an update */
    int64_t rows;
    json_t *definition;   /* as of the last snapshot, for a format that wants it; or NULL */
    json_t *former_names; /* of its renamed columns, each with the column's number; or NULL */
    json_t *notes;        /* the encoding's */
    bool keeps_rows;      /* readers have some of a former source, so no delete may be inferred */
    bool is_dirty;

    struct recent recent;
    struct digest digest;
    bool is_digest_dirty;
    /* The first release kept no digest, and went by the statistics. So the first is taken on trust, in place
     * of a new copy, until those say otherwise. */
    bool is_trusted;
    bool is_unproven;                /* see NOTICE_UNPROVEN */
    bool is_unproven_after_snapshot; /* the notice came once the snapshot was open, so the next may not come
                                        again */
    bool is_written;                 /* see NOTICE_WRITTEN */
    bool is_unchanged;               /* by its digest, under the snapshot that is open */
    UT_hash_handle hh;
};

/* Zeroed but for the configuration. A table stays in memory once it is there. */
struct topic_state {
    const struct subscription_config *config;
    bool exists;
    struct marker marker;
    int64_t complete_through_us;
    bool needs_tables;
    bool has_had_snapshot;
    int64_t skipped;
    json_t *notes; /* the encoding's */
    struct topic_table *tables;
};

#define EACH_TOPIC_TABLE(state, table)                                                                       \
    for (struct topic_table *table = (state)->tables; table != NULL; table = table->hh.next)

/* Refuses the records of another subscription, format or number of partitions. */
MUST_USE bool topic_state_load(struct topic_state *state, const struct stop *stop, struct error *err);
MUST_USE bool topic_state_save(struct topic_state *state, struct producer *producer,
                               const struct outlet *state_topic, struct error *err);
void topic_state_free(struct topic_state *state);

/* One that is new to it is not listed. */
struct topic_table *topic_state_table(struct topic_state *state, const char *schema, const char *name);
void topic_state_define(struct topic_table *table, const struct table_definition *definition);
void topic_state_let_go(struct topic_table *table);
/* A table that is yet to be sent has none. */
void topic_state_mark_stale(const struct topic_state *state, struct topic_table *table, const char *reason,
                            unsigned needs, bool is_agreed);
/* Its digest differs from the source's, or else is unknown. */
void topic_state_mark_digest_stale(const struct topic_state *state, struct topic_table *table, bool differs);
void topic_state_settle(struct topic_table *table);
/* It ends the trust. */
void topic_state_set_digest(struct topic_table *table, struct digest digest);
/* It is as the source was at the snapshot that is open. */
void topic_state_prove(struct topic_table *table);
void topic_state_leave_snapshot(struct topic_state *state);

bool topic_state_is_due(const struct topic_table *table);
bool topic_state_is_settled(const struct topic_state *state);
/* Unless it is, a heartbeat says nothing of the tables. */
bool topic_state_is_proven(const struct topic_state *state);

#endif
