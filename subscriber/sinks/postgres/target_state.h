/* The target state: a subscription's records in the target's `runnel` schema, and their image in memory. They
 * are written in the same transactions as the rows, so they go wherever the rows go, in a failover or a
 * restore too. docs/formats.md has the layout.
 *
 * Whoever takes over a subscription writes a new owner token. Every transaction that writes rows checks the
 * token, so a former owner can commit nothing, whatever it still believes. */
#ifndef RUNNEL_TARGET_STATE_H
#define RUNNEL_TARGET_STATE_H

#include "checkpoint/marker.h"
#include "core/change/schema.h"
#include "core/pg/query.h"
#include "subscriber/engine/status.h"
#include "subscriber/policy.h"

#include <uthash.h>

/* The name of the advisory lock that a subscription's agent holds, before the subscription's; and its key for
 * $1. */
#define SUBSCRIPTION_LOCK "runnel subscription "
#define SQL_SUBSCRIPTION_LOCK "('x' || left(md5('" SUBSCRIPTION_LOCK "' || $1), 16))::bit(64)"

/* Facts under a table's `source` that no snapshot replaces. */
#define FACT_FORMER_NAMES "former_names" /* see policy_follow() */
#define FACT_OWN_ROWS "own_rows" /* how many rows of a keyless table are known to be the target's own */
#define FACT_MAY_LACK_ROWS "may_lack_rows" /* until its next reconcile: not every insert need have come */
#define FACT_GAP_AFTER "gap_after"         /* these four are of reuse.h */
#define FACT_BROKEN_AFTER "broken_after"
#define FACT_DISPLACES "displaces"
#define FACT_ONLY_INSERTS "only_inserts" /* until its next reconcile: see reuse_guard_gap() */
#define FACT_COUNTED "counted"
#define FACT_DELETES "deletes" /* these two are of guard.h */
#define FACT_IS_ALTERED "is_altered"
#define FACT_RENUMBERED "renumbered" /* until its next reconcile: a key may be another row's now */
#define FACT_REBUILD "rebuild"       /* its definition is yet to follow the source's: see sync/rebuild.h */
#define REBUILD_BY_JOB "job"
#define REBUILD_BY_DUMP "dump" /* under `schema: full`: it is dropped, and comes anew */
/* Until its next snapshot, for a table that was listed by its definition in the journal: the commit LSN of
 * its first rows, or zero if it is not to take those. */
#define FACT_FIRST_ROWS "first_rows"
#define FACT_DEFINED_US "defined_us" /* and the time of that commit */

/* Whose rows a table has on the target. Under `own: if_empty` that says whether the subscription owns it. */
enum row_origin {
    ROWS_WERE_THERE, /* some may be the target's own */
    ROWS_ALL_SENT,   /* it was empty at the start */
    ROWS_MIXED,      /* it was, but it has rows as in kept.h, and nothing tells them from the current ones */
};

struct table_record {
    struct table_status base;
    struct placement placement; /* as configured now */
    char *written_into;         /* the target's label, and the rule and mode, when it was last saved */
    char *written_as;
    char *origin_column; /* and which share of that table; see policy_origin() */
    char *origin;
    int64_t target_oid; /* of that table, */
    int64_t ledger_oid; /* and of runnel.tables at the time */

    bool lacks_indexes; /* Runnel created it, and builds those after the rows */
    enum row_origin rows;
    bool has_former_rows; /* of a former source, which a person chose to keep */
    bool has_repeats;     /* some rows of the source have become one here */
    bool lacks_history;
    int64_t history_from_us; /* the event time from which it has all rows despite that, or zero */
    int64_t rows_copied;
    int64_t newest_time_us;
    int64_t late_rows;

    json_t *series; /* the parts that are stale, as in struct scope; empty for the whole table */

    json_t *kept; /* by oid, the leaves that have left the source: null, or a bound as in kept.h */
    /* As of the last snapshot: "time", "tags", "key", "may_repeat" and "passes_over_tags" (see policy_key()),
     * "withheld" operations, "lineage", "is_one_leaf", a digest of its "leaves", and by name the "generated"
     * columns, which the target may lack. And "columns", as in schema/known.h, which a snapshot sets only if
     * they are missing. Its values are shared (core/base/json_pool.h): replace or unshare one to change it.
     */
    json_t *source;
    int64_t oldest_time_us; /* on the target, where a reconcile has looked; not stored */
    bool is_partitioned;    /* on the target; not stored */
    bool has_new_times;
};

struct target_state {
    struct subscription_state base;
    const struct subscription_config *config;
    bool exists;
    uint64_t owner;
    int64_t own_oid;    /* of runnel.tables */
    uint32_t first_oid; /* the last_oid of its first snapshot */
    int64_t skipped;
    char *saved_positions; /* their text as the target has it; NULL if that is not known */
    json_t *former_names;  /* by label, also of tables that are yet to be listed; may be NULL */
};

#define EACH_RECORD(state, table)                                                                            \
    for (struct table_record *table = (struct table_record *)(state)->base.tables; (table) != NULL;          \
         (table) = (table)->base.hh.next)

/* Sets `exists` if the schema is there. Refuses one of a later version. */
MUST_USE bool target_state_find_schema(struct pg *pg, bool *exists, struct error *err);
/* Takes the subscription's lock, or fails with ERROR_RETRY. See pg_try_lock(). */
MUST_USE bool target_state_lock(struct pg *pg, const char *name, int *last_holder, struct error *err);
/* The members of a group share it, which keeps out a `drop`. */
MUST_USE bool target_state_lock_shared(struct pg *pg, const char *name, struct error *err);
/* A further connection that writes rows joins. Whoever gets the lock ends those of earlier holders, which a
 * half-open link may have left in mid-transaction, with rows locked. */
MUST_USE bool target_state_join(struct pg *pg, const char *name, struct error *err);
MUST_USE bool target_state_end_helpers(struct pg *pg, const char *name, struct error *err);
/* Begins a transaction. Subscriptions that start, or are promoted or dropped, take turns at the schema. */
MUST_USE bool target_state_begin_alone(struct pg *pg, struct error *err);
/* Adds what the schema lacks, if an earlier release has made it. */
MUST_USE bool target_state_complete_schema(struct pg *pg, struct error *err);
/* Creates what is missing, and writes a new owner token. */
MUST_USE bool target_state_take_over(struct pg *pg, const char *name, const char *topic, uint64_t *owner,
                                     struct error *err);
/* Replaces all but `config`. With no schema or no such subscription, `exists` is false. */
MUST_USE bool target_state_load(struct pg *pg, struct target_state *state, struct error *err);
/* The same with only these tables, or given NULL all. */
MUST_USE bool target_state_load_some(struct pg *pg, struct target_state *state, json_t *labels,
                                     struct error *err);
/* The same, and fails as target_state_was_taken() unless the token is still `owner`. */
MUST_USE bool target_state_load_own(struct pg *pg, struct target_state *state, uint64_t owner, json_t *labels,
                                    struct error *err);
/* Reads what a job has stored of these tables, and leaves the rest as it is. */
MUST_USE bool target_state_refresh(struct pg *pg, struct target_state *state, json_t *labels,
                                   struct error *err);
/* Outside a transaction, before reading what an interrupted job has stored. The server may still be at a
 * target_state_commit() whose caller has given up. */
MUST_USE bool target_state_await_commits(struct pg *pg, const struct target_state *state, struct error *err);
void target_state_free(struct target_state *state);
/* Removes the subscription's records, and the schema with the last of them. */
MUST_USE bool target_state_drop(struct pg *pg, const char *name, struct error *err);

/* target_state_save() in a transaction of its own. */
MUST_USE bool target_state_save_alone(struct pg *pg, struct target_state *state, const struct marker *to,
                                      struct error *err);

/* The rest is for a transaction that the caller has open. After a rollback, load the target state again. */

/* The statement that moves the marker to `to` and saves the fields beside it. It must change one row. */
#define TARGET_STATE_MOVE_PARAMS 15
struct target_state_move {
    const char *sql;
    struct short_text texts[TARGET_STATE_MOVE_PARAMS];
    const char *values[TARGET_STATE_MOVE_PARAMS];
};
/* `batch` is NULL unless it is to be saved as it will be after that. If the statement is rolled back, call
 * the second. The move lasts until either is called again. */
void target_state_prepare_move(struct target_state *state, const struct marker *to, const struct batch *batch,
                               int64_t complete_through_us, struct target_state_move *move);
void target_state_undo_move(struct target_state *state);
/* Saves a table's event times: $1 the subscription, $2 the label, $3 the newest time, $4 the late rows. */
#define TARGET_STATE_SAVE_TIMES                                                                              \
    "UPDATE runnel.tables SET newest_time = $3::timestamptz, late_rows = $4::int8 WHERE subscription = $1 AND name = $2"
/* The error for when it changed none. Returns false. */
bool target_state_was_taken(const struct target_state *state, struct error *err);

/* Saves the dirty tables and moves the marker. */
MUST_USE bool target_state_save(struct pg *pg, struct target_state *state, const struct marker *to,
                                struct error *err);
/* The same with the marker where it is, and commits. */
MUST_USE bool target_state_save_and_commit(struct pg *pg, struct target_state *state, struct error *err);
MUST_USE bool target_state_save_tables(struct pg *pg, struct target_state *state, struct error *err);
MUST_USE bool target_state_save_table(struct pg *pg, const struct target_state *state,
                                      const struct table_record *table, struct error *err);
/* Removes it, with its ranges, and frees it. */
MUST_USE bool target_state_remove_table(struct pg *pg, struct target_state *state, struct table_record *table,
                                        struct error *err);
/* The same, but the target keeps a record that target_state_recall() can bring back, should the table return.
 */
MUST_USE bool target_state_let_go(struct pg *pg, struct target_state *state, struct table_record *table,
                                  struct error *err);
/* Sets `table` to the one that was let go, or NULL. Other subscriptions lose such a record of its rows. */
MUST_USE bool target_state_recall(struct pg *pg, struct target_state *state, const char *label,
                                  const char *into, struct table_record **table, struct error *err);
/* Checks the owner token, keeps it from changing until the commit, and commits. Any thread may call. */
MUST_USE bool target_state_commit(struct pg *pg, const struct target_state *state, struct error *err);

/* The rest is in memory only, in table_record.c. */

struct table_record *target_state_table(const struct target_state *state, const char *label);
struct table_record *target_state_add_table(struct target_state *state, const char *schema, const char *name);
void table_record_free(struct table_record *table);
struct label table_record_into(const struct table_record *table);
/* Takes over `value`. NULL removes the fact. */
void table_record_set_fact(struct table_record *table, const char *name, json_t *value);
/* `names` is borrowed, and may be NULL. */
void target_state_know_former_names(struct target_state *state, const char *label, json_t *names);
/* Of a table that is listed or not, by its name and those that it is known to have had. */
struct placement target_state_placement(const struct target_state *state,
                                        const struct table_definition *source);
/* Gives a record those names and that placement. */
void table_record_place(const struct target_state *state, struct table_record *table);
/* Notes the configured placement. Returns whether the dedup rule or the write mode was another. */
bool table_record_note_placement(struct table_record *table);
/* Notes the target table's oid. False if that is another table than before, rather than one that a dump has
 * brought back together with the target state. */
bool table_record_note_oid(const struct target_state *state, struct table_record *table, uint32_t oid);
/* Notes what a snapshot says about it. */
void table_record_note_source(struct table_record *table, const struct table_definition *source);

/* As table_mark_stale(), for the whole table. */
void table_record_mark_stale(struct table_record *table, const char *reason, unsigned traits);
/* As a routine, with further traits. It takes over `part`, which is as in struct scope, or NULL for all rows.
 */
void table_record_mark_part_stale(struct table_record *table, json_t *part, const char *reason,
                                  unsigned traits);
/* Narrows a table that has just become stale to some leaves, given by oid with their bounds. Each becomes a
 * part, as the text of a departure. */
void table_record_add_leaves(struct table_record *table, const json_t *bounds);
void table_record_note_repeat(struct table_record *table);
void table_record_settle(struct table_record *table);

void table_record_show(const struct target_state *state, const struct table_record *table,
                       struct status *status);
void target_state_show(const struct target_state *state, struct status *status);

bool table_record_owns(const struct target_state *state, const struct table_record *table);
/* Whether the target gets its new partitions, under `schema: tables`. */
bool table_record_follows_partitions(const struct target_state *state, const struct table_record *table);
bool table_record_withholds(const struct table_record *table, unsigned operations);
/* Whether rows that the source deletes stay. */
bool table_record_keeps_deleted(const struct table_record *table);
/* Zero if none is set, or the table has no time. */
int64_t table_record_retention_ms(const struct table_record *table);
/* Whether it has no current row that the source lacks. */
bool table_record_is_exact(const struct target_state *state, const struct table_record *table);
/* Whether a change that it misses may be lost for good, for a reconcile brings only the present. */
bool table_record_keeps_past(const struct table_record *table);
/* Whether the source has all that it has, so that its rows may be replaced by those of a snapshot. */
bool table_record_may_rebuild(const struct target_state *state, const struct table_record *table);
/* The same, and it can have such a snapshot whenever it needs one. */
bool table_record_may_wait(const struct target_state *state, const struct table_record *table);
bool table_record_awaits_rebuild(const struct table_record *table);
/* Whether it keeps the past, is stale, and takes changes although it may have missed some before them. */
bool table_record_is_tolerant(const struct table_record *table);
/* Whether the source may have several rows for one of its own. */
bool table_record_collapses(const struct table_record *table);
/* Whether it is yet to get the source's rows for the first time, by a copy or by a reconcile. */
bool table_record_is_filling(const struct table_record *table);

#endif
