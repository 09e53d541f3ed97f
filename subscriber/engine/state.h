/* What the engine knows of a subscription. Its sink stores this in the same commits as the rows, and reads it
 * back after a rollback, so no pointer to a table may be kept across a call of the sink. No I/O. */
#ifndef RUNNEL_ENGINE_STATE_H
#define RUNNEL_ENGINE_STATE_H

#include "subscriber/engine/labels.h"
#include "subscriber/engine/table_state.h"
#include "subscriber/stream/batch.h"

struct subscription_state {
    struct marker marker; /* of every table that has no position of its own */
    int64_t complete_through_us;
    struct table_status *tables; /* by label, in the order of their listing */
    /* What only a snapshot can settle: which tables there are, and how they are defined. A sink stores
     * whether anything is wanted, and reads that back as all. */
    bool wants_all;
    json_t *wanted;
    json_t *behind; /* the tables that the feed itself brings late, as its last NOTICE_BEHIND said */
    /* Of a one-way feed: tables outside the stream, which has passed the notice that another has the name. */
    json_t *replaced;
    /* The rest is the engine's, and outlasts a rollback. */
    bool is_one_way;
    bool lacks_source; /* no description and no snapshot will come, so changes are all there is to go by */
    int64_t heard_us;  /* the time of the stream's last heartbeat, or zero */
    const json_t *claimed; /* the tables that a job has. Nobody else may change or store their records. */
};

#define EACH_TABLE(state, table)                                                                             \
    for (struct table_status *table = (state)->tables; (table) != NULL; (table) = (table)->hh.next)

/* NULL if it is not listed. */
struct table_status *state_table(const struct subscription_state *state, const char *label);
/* The sink owns the table's memory. */
void state_add_table(struct subscription_state *state, struct table_status *table);
void state_remove_table(struct subscription_state *state, struct table_status *table);

/* One that has only what is the engine's. */
struct subscription_state state_blank(const struct subscription_state *state);
/* Frees all but the tables, and leaves it blank. */
void state_reset(struct subscription_state *state);

/* A one-way feed has a snapshot after each such cause. So nothing is wanted of a table that is outside the
 * stream: it comes to that snapshot by itself, and the stream may have passed it. */
void state_want(struct subscription_state *state, const char *label);
/* Replaces what is wanted. `labels` is borrowed. */
void state_want_only(struct subscription_state *state, json_t *labels);
bool state_wants(const struct subscription_state *state, const char *label);
bool state_wants_any(const struct subscription_state *state);

/* Zero unless it is of the marker's source. */
uint32_t state_oid_of(const struct subscription_state *state, const struct table_status *table);
/* Marks and wants the listed tables that were renamed. `labels` has the new ones, by oid. */
void state_take_renames(struct subscription_state *state, const json_t *labels);
/* The same for those that the schema has under other names. */
void state_find_renames(struct subscription_state *state, const struct schema *schema);

/* What a batch's notices and heartbeat mean for any sink. */
void state_take_batch(struct subscription_state *state, const struct batch *batch);
/* Once a batch that ends between transactions is written: moves the marker, or its tables' positions. */
void state_advance(struct subscription_state *state, const struct batch *batch);

/* As they are stored: [{"tables": [label], the fields of a marker}], or NULL if no table has one. Given a
 * batch, as they will be after it. Those that are `behind` have an entry with "is_upstream" for a marker, and
 * those that are `replaced` one with "is_replaced". */
json_t *state_positions_to_json(const struct subscription_state *state, const struct batch *batch);
void state_positions_from_json(struct subscription_state *state, const json_t *positions);
void state_clear_position(struct subscription_state *state, struct table_status *table);
/* The marker before which no table needs the journal. */
struct marker state_oldest_position(const struct subscription_state *state);

/* Whether the stream's heartbeats speak for the table. */
bool state_is_current(const struct subscription_state *state, const struct table_status *table);
/* What `complete_through` may be. */
int64_t state_completeness_us(const struct subscription_state *state);

#endif
