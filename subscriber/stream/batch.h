/* A batch: consecutive changes that go to the target together. It holds them twice over: in source order,
 * and as steps, in which each key's changes are folded into one. Steps keep the order within a table, but
 * not across tables. Nothing here knows the target. */
#ifndef RUNNEL_BATCH_H
#define RUNNEL_BATCH_H

#include "checkpoint/marker.h"
#include "core/change/schema.h"
#include "core/change/shape.h"
#include "core/change/tuple.h"

#include <jansson.h>
#include <uthash.h>

struct batch_table {
    const char *label;
    unsigned operations; /* that it has changes of */
    size_t change_count;
    bool is_left_out; /* it has only shapes */
    bool needs_order; /* this and the next are for the sink's own use */
    bool is_sent;
    struct row_set *open_set; /* that its next change may join */
    UT_hash_handle hh;
};

/* A truncate has a shape too: one without columns, whose bound says which rows go. */
struct batch_shape {
    struct bytes encoded;
    struct shape shape;
    struct batch_table *table;
    size_t *sort_columns; /* those of its key, or without one those of the target's index */
    size_t sort_count;
    size_t change_count;
    size_t insert_count;
    void *route; /* for the sink's own use */
    UT_hash_handle hh;
};

struct change {
    enum record_kind kind; /* an insert, update, delete or truncate */
    bool is_departure;     /* a truncate that stands for an exact departure: see departure.h */
    bool is_skipped;       /* set by the sink */
    uint64_t lsn;          /* of its transaction */
    int64_t time_us;       /* at which that committed */
    uint64_t ordinal;      /* within that, from 1 */
    struct batch_shape *shape;
    struct bytes old_tuple;
    struct bytes new_tuple;
};

enum row_action {
    ROW_DELETE = 1,
    ROW_UPDATE = 2,
    ROW_INSERT = 4,
};

/* What became of one key. A row that was deleted and inserted again has both actions. */
struct folded_row {
    struct bytes key; /* sorts much as the key's values do; none if its shape has no sort columns */
    struct bytes tuple;
    const struct row_set *set;
    uint32_t hash;
    uint32_t number; /* in its set, before sorting */
    unsigned actions;
};

/* Rows with no key stay in source order unless a set has this many: a sink may write a few as they come, each
 * over the last with the same value in some unique column. */
#define FEWEST_KEYLESS_TO_SORT 64

/* Rows of one shape. Write the deletes, then the updates, then the inserts. */
struct row_set {
    struct batch_shape *shape;
    struct folded_row **rows;
    size_t count;
    size_t indexed; /* these two are the fold's */
    bool has_more_than_inserts;
};

struct step {
    struct row_set *set; /* or NULL, and then */
    size_t change;
};

struct notice {
    enum notice_kind kind;
    const char *label;
    const char *reason;
    enum reason_code reason_code;
};

/* A NOTICE_DEFINED, and the transaction that it begins. */
struct batch_definition {
    uint64_t lsn;
    int64_t time_us;
    const char *label; /* NULL if there is none */
    const char *text;
};

/* Only a snapshot can say what is to become of the listed table with this label. */
struct rename {
    const char *label;
    const char *now; /* its label on the source; NULL if another table has come by its name */
};

/* A record for sequence_walk(). */
struct kept_record {
    struct bytes encoded;
    uint64_t lsn;
    struct batch_shape *shape; /* of a row */
    const struct record
        *named; /* in place of all that: a notice or a truncate, under its table's listed name */
};

/* Its NOTICE_SEQUENCES, taken together. */
struct batch_sequences {
    json_t *by_label; /* each as in the notice, and sound; NULL if there was none */
    bool is_all;      /* the source has no others */
    uint64_t lsn;     /* of the last */
};

struct batch {
    struct change *changes;
    size_t change_count;
    size_t tuple_bytes;
    struct step *steps;
    size_t step_count;
    struct notice *notices;
    size_t notice_count;
    struct rename *renames;
    size_t rename_count;
    struct batch_shape *shapes;
    json_t
        *replaced; /* the labels of tables that are left out, under which another may have been published */
    struct kept_record *kept; /* in place of changes and steps: see `keeps_records` in sequence.h */
    size_t kept_count;

    struct batch_sequences sequences;
    int64_t first_time_us; /* of its first transaction; zero while it has no part of any */
    const char *behind;    /* the text of its last NOTICE_BEHIND, or NULL */
    int64_t heartbeat_us;  /* of its last heartbeat, or zero */
    json_t *only_tables;   /* those that are catching up, which are borrowed; NULL in the stream */
    uint64_t start_lsn;    /* where the last transaction before it ends */
    struct marker end;
    bool starts_in_transaction;
    bool ends_in_transaction;
    bool is_at_limit;                   /* the next transaction is at or past the stream's limit, */
    uint64_t limit_epoch;               /* and of this epoch */
    struct batch_definition definition; /* which it is before, and which counts as its limit */

    struct arena arena;
    struct batch_table *tables;
    char **payloads;
    size_t payload_count;
    size_t payload_bytes;
    struct fold *fold;
};

struct batch *batch_new(void);
void batch_free(struct batch *batch);
size_t batch_memory(const struct batch *batch);

/* Takes over a block's records, which its changes point into. */
void batch_adopt(struct batch *batch, char *records, size_t size);
/* `key_orders` lists, by label, the columns of the index that a table's rows are best sorted for. NULL if
 * the bytes are not a shape. */
struct batch_shape *batch_shape(struct batch *batch, struct bytes encoded, const json_t *key_orders);
/* NULL unless it has that one. */
struct batch_shape *batch_find_shape(const struct batch *batch, struct bytes encoded);
/* False if the tuples do not fit the shape. */
MUST_USE bool batch_add_change(struct batch *batch, const struct change *change);
void batch_add_notice(struct batch *batch, const struct record *notice);
/* Whatever of the text is malformed is passed over: any role on the source can emit such a notice. */
void batch_add_sequences(struct batch *batch, const char *text, uint64_t lsn);
void batch_add_rename(struct batch *batch, const char *label, const char *now);
/* Sorts the sets. Nothing may be added afterwards. */
void batch_finish(struct batch *batch);

#endif
