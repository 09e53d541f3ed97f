/* The ledger: a subscription's records in the target's `runnel` schema, and their image in memory. They are
 * written in the same transactions as the rows, so they go wherever the rows go, in a failover or a restore
 * too. docs/formats.md has the layout.
 *
 * Whoever takes over a subscription writes a new owner token. Every transaction that writes rows checks the
 * token, so a former owner can commit nothing, whatever it still believes. */
#ifndef RUNNEL_LEDGER_H
#define RUNNEL_LEDGER_H

#include "checkpoint/marker.h"
#include "core/change/schema.h"
#include "core/pg/query.h"
#include "subscriber/policy.h"

#include <uthash.h>

enum doubt_trait {
    DOUBT_SUSPENDS = 1,      /* the table takes no changes until it is reconciled */
    DOUBT_AGREED = 2,        /* `on_gap: stop` need not ask */
    DOUBT_UNGUARDED = 4,     /* any number of rows may be deleted */
    DOUBT_ROUTINE = 8,       /* no change was missed, so it gives way to any doubt that says one was */
    DOUBT_FILLS = 16,        /* the rows that the target has were there first */
    DOUBT_REDOES = 32,       /* its rows were written under another rule, or have twins */
    DOUBT_REACHES_BACK = 64, /* to rows of any age, which comparisons otherwise leave out */
};

/* Facts under a table's `source` that no cut replaces. */
#define FACT_FORMER_NAMES "former_names" /* see policy_follow() */
#define FACT_OWN_ROWS "own_rows" /* how many rows of a keyless table are known to be the target's own */
#define FACT_MAY_LACK_ROWS "may_lack_rows" /* until its next reconcile: not every insert need have come */
#define FACT_GAP_AFTER "gap_after"         /* these three are of reuse.h */
#define FACT_BROKEN_AFTER "broken_after"
#define FACT_DISPLACES "displaces"

struct ledger_table {
    char *label; /* these three name it on the source */
    char *schema;
    char *name;
    struct placement placement; /* as configured now */
    char *written_into;         /* the target's label, and the rule and mode, when it was last saved */
    char *written_as;
    char *origin_column; /* and which share of that table; see policy_origin() */
    char *origin;
    int64_t target_oid; /* of that table, */
    int64_t ledger_oid; /* and of runnel.tables at the time */

    bool is_copying;
    bool lacks_indexes; /* Runnel created it, and builds those after the rows */
    bool was_empty;
    bool has_foreign_rows; /* as in kept.h, but nothing tells them from the current ones */
    bool has_former_rows;  /* of a former source, which a person chose to keep */
    bool has_repeats;      /* some rows of the source have become one here */
    bool lacks_history;
    int64_t history_from_us; /* the event time from which it has all rows despite that, or zero */
    int64_t rows_copied;
    int64_t newest_time_us;
    int64_t late_rows;

    char *doubt; /* the reason, or NULL */
    unsigned traits;
    json_t *series; /* that the doubt is about, as in struct scope; empty for the whole table */

    /* See proof.h. The first three are stored under `source`, as "unproven". */
    uint64_t unproven_lsn;   /* at or after its last NOTICE_UNPROVEN; zero if it is proven */
    int64_t proven_us;       /* until then, the time through which it is complete */
    json_t *unproven_leaves; /* by oid, the bounds of those that are; empty for the whole table */
    bool is_written;         /* it has had a NOTICE_WRITTEN */

    json_t *kept; /* by oid, the leaves that have left the source: null, or a bound as in kept.h */
    /* As of the last cut: "time", "tags", "key", "may_repeat" and "passes_over_tags" (see policy_key()),
     * "withheld" operations, "lineage", "is_one_leaf", a digest of its "leaves", and by name the "generated"
     * columns, which the target may lack. And "columns", as in schema/known.h, which a cut sets only if they
     * are missing. */
    json_t *source;
    int64_t oldest_time_us; /* on the target, where a reconcile has looked; not stored */
    bool is_partitioned;    /* on the target; not stored */
    bool is_dirty;
    bool has_new_times;
    UT_hash_handle hh;
};

struct ledger {
    const struct subscription_config *config;
    bool exists;
    uint64_t owner;
    struct marker marker;
    int64_t complete_through_us;
    bool needs_tables;  /* the source may have tables that are not listed here */
    int64_t own_oid;    /* of runnel.tables */
    uint32_t first_oid; /* the last_oid of its first cut */
    bool has_backfills;
    int64_t skipped;
    struct ledger_table *tables;
    json_t *former_names; /* by label, also of tables that are yet to be listed; may be NULL */
};

#define LEDGER_EACH(ledger, table)                                                                           \
    for (struct ledger_table *table = (ledger)->tables; table != NULL; table = table->hh.next)

/* Sets `exists` if the schema is there. Refuses one of a later version. */
MUST_USE bool ledger_find_schema(struct pg *pg, bool *exists, struct error *err);
/* Takes the subscription's lock, or fails with ERROR_RETRY. See pg_try_lock(). */
MUST_USE bool ledger_lock(struct pg *pg, const char *name, int *last_holder, struct error *err);
/* The members of a group share it, which keeps out a `drop`. */
MUST_USE bool ledger_lock_shared(struct pg *pg, const char *name, struct error *err);
/* A further connection that writes rows joins. Whoever gets the lock ends those of earlier holders, which a
 * half-open link may have left in mid-transaction, with rows locked. */
MUST_USE bool ledger_join(struct pg *pg, const char *name, struct error *err);
MUST_USE bool ledger_end_helpers(struct pg *pg, const char *name, struct error *err);
/* Creates what is missing, and writes a new owner token. */
MUST_USE bool ledger_take_over(struct pg *pg, const char *name, const char *topic, uint64_t *owner,
                               struct error *err);
/* Replaces all but `config`. With no schema or no such subscription, `exists` is false. */
MUST_USE bool ledger_load(struct pg *pg, struct ledger *ledger, struct error *err);
/* The same, and fails as ledger_was_taken() unless the token is still `owner`. */
MUST_USE bool ledger_load_own(struct pg *pg, struct ledger *ledger, uint64_t owner, struct error *err);
void ledger_free(struct ledger *ledger);
/* Removes the subscription's records, and the schema with the last of them. */
MUST_USE bool ledger_drop(struct pg *pg, const char *name, struct error *err);

/* ledger_save() in a transaction of its own. */
MUST_USE bool ledger_save_alone(struct pg *pg, struct ledger *ledger, const struct marker *to,
                                struct error *err);

/* The rest is for a transaction that the caller has open. After a rollback, load the ledger again. */

/* The statement that moves the marker to `to` and saves the fields beside it. It must change one row. */
#define LEDGER_MOVE_PARAMS 14
struct ledger_move {
    const char *sql;
    struct short_text texts[LEDGER_MOVE_PARAMS];
    const char *values[LEDGER_MOVE_PARAMS];
};
void ledger_prepare_move(const struct ledger *ledger, const struct marker *to, struct ledger_move *move);
/* Saves a table's event times: $1 the subscription, $2 the label, $3 the newest time, $4 the late rows. */
#define LEDGER_SAVE_TIMES                                                                                    \
    "UPDATE runnel.tables SET newest_time = $3::timestamptz, late_rows = $4::int8 WHERE subscription = $1 AND name = $2"
/* The error for when it changed none. Returns false. */
bool ledger_was_taken(const struct ledger *ledger, struct error *err);

/* Saves the dirty tables and moves the marker. */
MUST_USE bool ledger_save(struct pg *pg, struct ledger *ledger, const struct marker *to, struct error *err);
/* The same with the marker where it is, and commits. */
MUST_USE bool ledger_save_and_commit(struct pg *pg, struct ledger *ledger, struct error *err);
MUST_USE bool ledger_save_tables(struct pg *pg, struct ledger *ledger, struct error *err);
MUST_USE bool ledger_save_table(struct pg *pg, const struct ledger *ledger, const struct ledger_table *table,
                                struct error *err);
/* Removes it, with its ranges, and frees it. */
MUST_USE bool ledger_remove_table(struct pg *pg, struct ledger *ledger, struct ledger_table *table,
                                  struct error *err);
/* The same, but the target keeps a record that ledger_recall() can bring back, should the table return. */
MUST_USE bool ledger_let_go(struct pg *pg, struct ledger *ledger, struct ledger_table *table,
                            struct error *err);
/* Sets `table` to the one that was let go, or NULL. Other subscriptions lose such a record of its rows. */
MUST_USE bool ledger_recall(struct pg *pg, struct ledger *ledger, const char *label, const char *into,
                            struct ledger_table **table, struct error *err);
/* Checks the owner token, keeps it from changing until the commit, and commits. Any thread may call. */
MUST_USE bool ledger_commit(struct pg *pg, const struct ledger *ledger, struct error *err);

/* The rest is in memory only, in ledger_table.c. */

struct ledger_table *ledger_table(const struct ledger *ledger, const char *label);
struct ledger_table *ledger_add_table(struct ledger *ledger, const char *schema, const char *name);
void ledger_free_table(struct ledger_table *table);
struct label ledger_into(const struct ledger_table *table);
/* Takes over `value`. NULL removes the fact. */
void ledger_set_fact(struct ledger_table *table, const char *name, json_t *value);
/* `names` is borrowed, and may be NULL. */
void ledger_know_former_names(struct ledger *ledger, const char *label, json_t *names);
/* Of a table that is listed or not, by its name and those that it is known to have had. */
struct placement ledger_placement(const struct ledger *ledger, const struct table_definition *source);
/* Gives a record those names and that placement. */
void ledger_place(const struct ledger *ledger, struct ledger_table *table);
/* Notes the configured placement. Returns whether the dedup rule or the write mode was another. */
bool ledger_note_placement(struct ledger_table *table);
/* Notes the target table's oid. False if that is another table than before, rather than one that a dump has
 * brought back together with the ledger. */
bool ledger_note_oid(const struct ledger *ledger, struct ledger_table *table, uint32_t oid);
/* Notes what a cut says about it. */
void ledger_note_source(struct ledger_table *table, const struct table_definition *source);

/* Logs a new doubt, and merges a further one. A table that is still being copied has none. */
void ledger_doubt(struct ledger_table *table, const char *reason, unsigned traits);
/* A routine doubt, with further traits. It takes over `tags`: an array with the text of each primary tag, or
 * NULL for any series. */
void ledger_doubt_series(struct ledger_table *table, json_t *tags, const char *reason, unsigned traits);
void ledger_note_repeat(struct ledger_table *table);
void ledger_settle(struct ledger_table *table);
/* For a NOTICE_UNPROVEN with this text, at or before `lsn`. */
void ledger_note_unproven(const struct ledger *ledger, struct ledger_table *table, const char *text,
                          uint64_t lsn);
/* It was equal under a cut that was asked for after `lsn`, and after the heartbeat of `heard_us`. */
void ledger_note_proven(struct ledger_table *table, uint64_t lsn, int64_t heard_us);

bool ledger_owns(const struct ledger *ledger, const struct ledger_table *table);
/* Whether the target gets its new partitions, under `schema: tables`. */
bool ledger_follows_partitions(const struct ledger *ledger, const struct ledger_table *table);
bool ledger_withholds(const struct ledger_table *table, unsigned operations);
/* Whether rows that the source deletes stay. */
bool ledger_keeps_deleted(const struct ledger_table *table);
/* Zero if none is set, or the table has no time. */
int64_t ledger_retention_ms(const struct ledger_table *table);
/* Whether it has no current row that the source lacks. */
bool ledger_is_exact(const struct ledger *ledger, const struct ledger_table *table);
/* Whether a change that it misses may be lost for good, for a reconcile brings only the present. */
bool ledger_keeps_past(const struct ledger_table *table);
/* Whether the source may have several rows for one of its own. */
bool ledger_collapses(const struct ledger_table *table);
/* Whether it is yet to get the source's rows for the first time, by a copy or by a reconcile. */
bool ledger_is_filling(const struct ledger_table *table);
bool ledger_takes_changes(const struct ledger_table *table);
/* Whether every table is listed, copied and beyond doubt. */
bool ledger_is_settled(const struct ledger *ledger);
/* What `complete_through` may be, given the last heartbeat that was applied, or zero. */
int64_t ledger_completeness_us(const struct ledger *ledger, int64_t heard_us);

#endif
