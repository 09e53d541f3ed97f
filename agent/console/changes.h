/* A journal's changes as the rows of a query. */
#ifndef RUNNEL_CONSOLE_CHANGES_H
#define RUNNEL_CONSOLE_CHANGES_H

#include "agent/console/index.h"
#include "agent/console/query.h"

#include <uthash.h>

/* These come first in a row. */
enum change_column {
    COLUMN_OP,
    COLUMN_TABLE,
    COLUMN_COMMIT_TIME,
    COLUMN_LSN,
    COLUMN_XID,
    COLUMN_OLD,
    CHANGE_COLUMNS,
};

extern const char *const CHANGE_NAMES[CHANGE_KINDS];

struct query_shape {
    struct shape shape;
    const char *label;
    bool is_wanted;
    uint64_t last_lsn; /* of its last commit, like the next */
    int64_t last_us;
    size_t *places; /* of its columns in a row; NULL until they are known */
    UT_hash_handle hh;
};

struct changes {
    struct query *query;
    struct shelf shelf;
    struct marker *ends; /* of each segment's last block */
    struct shelf_reader reader;
    struct query_shape *shapes; /* by the age of their last change, the newest last */
    struct value *row;
    struct value *tuple;
    uint64_t filled_lsn;
    struct short_text time, lsn, xid;
    struct buffer old;
    bool wants_old;
    bool reads_all; /* as asked, or for a peer where the statistics are of other peers' rows too */
};

/* For a notice that a scan meets. One that a peer's sieve has made is in no index. */
void changes_note_notice(struct query_shape *shape, const struct commit *transaction);

/* Finds the tables and their columns, and binds the query. Close it either way. */
MUST_USE bool changes_open(struct changes *changes, struct query *query, struct error *err);
void changes_close(struct changes *changes);

/* The place of a table's column in a row, or NO_PLACE. */
size_t changes_find_column(struct query *query, const char *name);
/* NULL unless the query is about its table. */
struct query_shape *changes_shape(struct changes *changes, struct bytes encoded);
/* Fills in `row`, from the old tuple if `is_former`. */
MUST_USE bool changes_fill(struct changes *changes, const struct query_shape *shape,
                           const struct record *change, const struct commit *transaction, bool is_former,
                           struct error *err);
/* As PostgreSQL prints a timestamptz. */
struct short_text changes_time(int64_t time_us);
/* A column whose values lie from one text to the other, which it borrows. */
struct zone changes_span(enum form form, const char *least, const char *most);

#endif
