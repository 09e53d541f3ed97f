/* The change model: the records that a block holds, and their bytes.
 *
 * A transaction is a BEGIN, its records and a COMMIT. A row change names a shape by its number in the block,
 * and its tuples have one value for each column of that shape. Decoded records borrow the block's bytes. */
#ifndef RUNNEL_RECORD_H
#define RUNNEL_RECORD_H

#include "core/base/buffer.h"
#include "core/change/reason.h"

/* A source transaction. Two histories that agree on all four fields of one agree on everything before it. */
struct commit {
    uint64_t lsn;     /* where its commit record starts: orders it against a snapshot */
    uint64_t end_lsn; /* where that record ends: what is confirmed to the slot */
    uint32_t xid;
    int64_t time_us;
};

enum record_kind {
    RECORD_BEGIN = 'B',
    RECORD_COMMIT = 'C',
    RECORD_SHAPE = 'S',
    RECORD_INSERT = 'I',
    RECORD_UPDATE = 'U',
    RECORD_DELETE = 'D',
    RECORD_TRUNCATE = 'T',
    /* A row that a table or chunk had when it was published, and that a repair would bring too if it stays.
     * After a NOTICE_DEFINED only a reader that has listed the table by that may take it as an insert.
     * Without one, it is a chunk's, and any may. */
    RECORD_FIRST_ROW = 'F',
    RECORD_NOTICE = 'N',
    RECORD_HEARTBEAT = 'H',
};

enum notice_kind {
    NOTICE_ADDED = 'a', /* the table is published from here on */
    NOTICE_GONE = 'g',  /* and no longer */
    NOTICE_STALE = 'd', /* it may have changed in a way that sent no event */
    /* One series is stale, for it may have crossed the filter. The text is a JSON array with the text of
     * each primary tag, or "" for any number of series. */
    NOTICE_SERIES = 's',
    NOTICE_LINEAGE = 'l',   /* the source gets the table's rows from elsewhere now, which leaves it live */
    NOTICE_ALTERED = 'x',   /* its definition changed in a way that leaves its rows as they are */
    NOTICE_RETIRED = 'r',   /* a leaf was dropped or detached. The text is as in departure.h. */
    NOTICE_TRUNCATED = 't', /* it is stale: a leaf was truncated, and its bound cannot say which rows went */
    /* It may have changed without an event. No later heartbeat counts for it until it has been compared under
     * a later snapshot, and only a difference makes it stale. The text is "", or for one leaf as for
     * NOTICE_RETIRED.
     */
    NOTICE_UNPROVEN = 'u',
    /* The first record of the transaction that published a table, so ahead of its changes and its
     * NOTICE_ADDED. The text is a schema with that one table, in JSON. If it has the name of a
     * table that was just renamed, "renamed" has by oid the new labels of all that were. */
    NOTICE_DEFINED = 'n',
    /* Only in a topic, and of no one table. The text is a JSON array with the labels of all tables whose
     * changes its sender passes on later than the others', from here on. */
    NOTICE_BEHIND = 'b',
    /* Of no one table: where sequences stand. The text is JSON, as docs/formats.md has it. */
    NOTICE_SEQUENCES = 'q',
    NOTICE_WRITTEN = 'w', /* a hint to compare it soon: there were writes without events */
};

struct record {
    enum record_kind kind;
    struct commit commit;   /* BEGIN: all but end_lsn. COMMIT: end_lsn. HEARTBEAT: time_us. */
    uint32_t shape;         /* INSERT, UPDATE, DELETE, FIRST_ROW */
    struct bytes old_tuple; /* DELETE; UPDATE if the key changed or the identity is FULL, else empty */
    struct bytes new_tuple; /* INSERT, UPDATE, FIRST_ROW. SHAPE: the encoded shape. */
    /* INSERT, UPDATE, DELETE, TRUNCATE: the change's own LSN, less that of the transaction's previous change,
     * or of its commit for the first. Steps repeat, so they compress. */
    int64_t lsn_step;
    uint64_t lsn; /* not encoded: sequence_next() adds up the steps */
    enum notice_kind notice;
    enum reason_code reason_code; /* NOTICE; not encoded: record_decode() finds it by the text */
    const char *schema;           /* TRUNCATE, NOTICE */
    const char *table;
    /* Of that table, or zero. With REASON_NEW_TABLE it is of the one that had the name, if that is gone. */
    uint32_t oid;
    const char *text; /* TRUNCATE: the leaf's bound, or "" for the whole table. NOTICE: the reason. */
};

void record_encode(struct buffer *out, const struct record *record);
/* False if the bytes are not a record. Tuples are checked by tuple_decode(). */
MUST_USE bool record_decode(struct reader *in, struct record *record);

bool commit_equal(const struct commit *a, const struct commit *b);
void commit_encode(struct buffer *out, const struct commit *commit);
struct commit commit_decode(struct reader *in);

#endif
