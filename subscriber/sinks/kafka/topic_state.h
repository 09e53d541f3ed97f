/* What a sender has sent: its records in the state topic, and their image in memory. */
#ifndef RUNNEL_TOPIC_STATE_H
#define RUNNEL_TOPIC_STATE_H

#include "checkpoint/marker.h"
#include "core/change/schema.h"
#include "feed/kafka/state_topic.h"
#include "subscriber/config.h"
#include "subscriber/engine/state.h"
#include "subscriber/policy.h"
#include "subscriber/sinks/kafka/recent.h"

static inline struct kafka_settings sender_kafka(const struct subscription_config *config)
{
    return policy_kafka(config, config->target);
}

/* What a table that was sent is due for. They add up, and are stored. */
enum need {
    NEEDS_ROWS = 1,      /* some may be missing or have changed */
    NEEDS_DELETES = 2,   /* some may have left */
    NEEDS_GUARD = 4,     /* and it would be suspicious if many had */
    NEEDS_COPY = 8,      /* all of them are wanted, whatever readers have */
    NEEDS_BASELINE = 16, /* none are wanted, but later changes must be told from them */
    NEEDS_OFFER = 32,    /* all are sent, but only for the readers that lack the table */
    NEEDS_MENDING = NEEDS_ROWS | NEEDS_DELETES | NEEDS_GUARD,
};

struct topic_table {
    struct table_status base; /* it is among the state's tables while it is listed */
    bool is_listed;
    bool is_late; /* it came after the first snapshot and is not sent yet, but its changes are */
    unsigned needs;
    bool has_all_inserts; /* only its digest has made it stale, so a row that was not sent is an update */
    int64_t rows;
    json_t *definition;   /* as of the last snapshot, for a format that wants it; or NULL */
    json_t *former_names; /* of its renamed columns, each with the column's number; or NULL */
    json_t *notes;        /* the encoding's */
    json_t *links;        /* the oids of its definition's `linked`; or NULL */
    bool keeps_rows;      /* readers have some of a former source, so no delete may be inferred */

    struct recent recent;
    struct digest digest;
    bool is_digest_dirty;
    /* The first release kept no digest, and went by the statistics. So the first is taken on trust, in place
     * of a new copy, until those say otherwise. */
    bool is_trusted;
    UT_hash_handle hh;
};

/* Zeroed but for the configuration. A table stays in memory once it is there, listed or not. */
struct topic_state {
    struct subscription_state base;
    const struct subscription_config *config;
    bool exists;
    bool has_had_snapshot;
    int64_t skipped;
    json_t *notes; /* the encoding's */
    struct topic_table *tables;
};

#define EACH_TOPIC_TABLE(state, table)                                                                       \
    for (struct topic_table *table = (state)->tables; table != NULL; table = table->hh.next)

/* Refuses the records of another subscription, format or number of partitions. */
MUST_USE bool topic_state_load(struct topic_state *state, const struct stop *stop, struct error *err);
/* Those that have changed. */
MUST_USE bool topic_state_save_tables(struct topic_state *state, struct producer *producer,
                                      const struct outlet *state_topic, struct error *err);
MUST_USE bool topic_state_save_marker(const struct topic_state *state, struct producer *producer,
                                      const struct outlet *state_topic, struct error *err);
/* It keeps what is the engine's. */
void topic_state_free(struct topic_state *state);

/* One that is new to it is not listed. */
struct topic_table *topic_state_table(struct topic_state *state, const char *schema, const char *name);
/* NULL unless it is listed. */
struct topic_table *topic_state_find(const struct topic_state *state, const char *label);
void topic_state_list(struct topic_state *state, struct topic_table *table);
void topic_state_let_go(struct topic_state *state, struct topic_table *table);
/* Gives the state's table of that name all that a job may read or change of this one, and lists it. */
struct topic_table *topic_state_copy_table(struct topic_state *state, const struct topic_table *from);
/* Lists it in `to` under that name, in place of any other, and lets it go in `from`. For Runnel's format. */
struct topic_table *topic_state_move_table(struct topic_state *from, struct topic_table *table,
                                           struct topic_state *to, const char *schema, const char *name);

void topic_table_define(struct topic_table *table, const struct table_definition *definition);
/* It is as if it had never been sent. */
void topic_table_reset(struct topic_table *table);
/* Whether readers have its rows, or are meant to go without. */
bool topic_table_is_sent(const struct topic_table *table);
/* A table that is yet to be sent stays as it is. */
void topic_table_mark_stale(struct topic_table *table, const char *reason, unsigned needs, bool is_agreed);
/* Its digest differs from the source's, or else is unknown. */
void topic_table_mark_digest_stale(struct topic_table *table, bool differs);
void topic_table_settle(struct topic_table *table);
/* It ends the trust. */
void topic_table_set_digest(struct topic_table *table, struct digest digest);
/* It is as the source was at a snapshot that was asked for after `lsn`. */
void topic_table_prove(struct topic_table *table, uint64_t lsn);

#endif
