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
#include "subscriber/config.h"

#include <uthash.h>

#define LEDGER_VERSION 1

enum doubt_trait {
    DOUBT_SUSPENDS = 1,  /* the table takes no changes until it is reconciled */
    DOUBT_AGREED = 2,    /* `on_gap: stop` need not ask */
    DOUBT_UNGUARDED = 4, /* any number of rows may be deleted */
};

struct ledger_table {
    char *label;
    char *schema;
    char *name;
    bool is_copying;
    bool lacks_indexes; /* Runnel created it, and builds those after the rows */
    bool was_empty;
    bool has_foreign_rows; /* of a former source or partition, which nothing tells from the current ones */
    int64_t rows_copied;
    char *doubt; /* the reason, or NULL */
    unsigned traits;
    json_t *kept;    /* by a retired partition's oid, the bound of its rows; null if none of them came */
    json_t *ignored; /* by name, the source's generated columns that the target lacks */
    bool is_dirty;
    UT_hash_handle hh;
};

struct ledger {
    const struct subscription_config *config;
    bool exists;
    uint64_t owner;
    struct marker marker;
    int64_t complete_through_us;
    bool needs_tables; /* the source may have tables that are not listed here */
    int64_t skipped;
    struct ledger_table *tables;
};

#define LEDGER_EACH(ledger, table)                                                                           \
    for (struct ledger_table *table = (ledger)->tables; table != NULL; table = table->hh.next)

/* Sets `exists` if the schema is there. Refuses one of a later version. */
MUST_USE bool ledger_find_schema(struct pg *pg, bool *exists, struct error *err);
/* Takes the subscription's lock, or fails with ERROR_RETRY. See pg_try_lock(). */
MUST_USE bool ledger_lock(struct pg *pg, const char *name, int *last_holder, struct error *err);
/* A further connection that writes rows joins. Whoever gets the lock ends those of earlier holders, which a
 * half-open link may have left in mid-transaction, with rows locked. */
MUST_USE bool ledger_join(struct pg *pg, const char *name, struct error *err);
MUST_USE bool ledger_end_helpers(struct pg *pg, const char *name, struct error *err);
/* Creates what is missing, and writes a new owner token. */
MUST_USE bool ledger_take_over(struct pg *pg, const char *name, uint64_t *owner, struct error *err);
/* Replaces all but `config`. With no schema or no such subscription, `exists` is false. */
MUST_USE bool ledger_load(struct pg *pg, struct ledger *ledger, struct error *err);
void ledger_free(struct ledger *ledger);
/* Removes the subscription's records, and the schema with the last of them. */
MUST_USE bool ledger_drop(struct pg *pg, const char *name, struct error *err);

/* The rest is for a transaction that the caller has open. After a rollback, load the ledger again. */

/* The statement that moves the marker to `to` and saves the fields beside it. It must change one row. */
#define LEDGER_MOVE_PARAMS 12
struct ledger_move {
    const char *sql;
    struct short_text texts[LEDGER_MOVE_PARAMS];
    const char *values[LEDGER_MOVE_PARAMS];
};
void ledger_prepare_move(const struct ledger *ledger, const struct marker *to, struct ledger_move *move);
/* The error for when it changed none. Returns false. */
bool ledger_was_taken(const struct ledger *ledger, struct error *err);

/* Saves the dirty tables and moves the marker. */
MUST_USE bool ledger_save(struct pg *pg, struct ledger *ledger, const struct marker *to, struct error *err);
MUST_USE bool ledger_save_tables(struct pg *pg, struct ledger *ledger, struct error *err);
MUST_USE bool ledger_save_table(struct pg *pg, const struct ledger *ledger, const struct ledger_table *table,
                                struct error *err);
/* Removes it, with its ranges, and frees it. */
MUST_USE bool ledger_remove_table(struct pg *pg, struct ledger *ledger, struct ledger_table *table,
                                  struct error *err);
/* The same, but the target keeps a record that ledger_recall() can bring back, should the table return. */
MUST_USE bool ledger_let_go(struct pg *pg, struct ledger *ledger, struct ledger_table *table,
                            struct error *err);
/* Sets `table` to the one that was let go, or NULL. Other subscriptions lose such a record of it. */
MUST_USE bool ledger_recall(struct pg *pg, struct ledger *ledger, const char *label,
                            struct ledger_table **table, struct error *err);
/* Checks the owner token, keeps it from changing until the commit, and commits. Any thread may call. */
MUST_USE bool ledger_commit(struct pg *pg, const struct ledger *ledger, struct error *err);

/* In memory only. */

struct ledger_table *ledger_table(const struct ledger *ledger, const char *label);
struct ledger_table *ledger_add_table(struct ledger *ledger, const char *schema, const char *name);
/* Logs a new doubt, and merges a further one. A table that is still being copied has none. */
void ledger_doubt(struct ledger_table *table, const char *reason, unsigned traits);
void ledger_settle(struct ledger_table *table);
/* Follows the partitions that the source has retired. */
void ledger_note_retired(struct ledger_table *table, const struct table_definition *source);

bool ledger_owns(const struct ledger *ledger, const struct ledger_table *table);
bool ledger_takes_changes(const struct ledger_table *table);
/* Whether every table is listed, copied and beyond doubt. */
bool ledger_is_settled(const struct ledger *ledger);

#endif
