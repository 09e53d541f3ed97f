/* A route: how the changes of one shape reach their target table, and the statements that take them there. */
#ifndef RUNNEL_ROUTE_H
#define RUNNEL_ROUTE_H

#include "core/change/shape.h"
#include "subscriber/sinks/postgres/binary.h"
#include "subscriber/sinks/postgres/pipeline.h"
#include "subscriber/sinks/postgres/reuse.h"
#include "subscriber/sinks/postgres/tables.h"
#include "subscriber/sinks/postgres/target_state.h"

#define NO_COLUMN SIZE_MAX

/* "Removes" means whatever the write mode does in place of a delete. Only current rows count as there. */
enum purpose {
    FOR_INSERT = 'I',
    FOR_UPSERT = 'P',    /* overrides a row with its dedup key, through a unique index */
    FOR_ADD = 'A',       /* inserts it unless its dedup key is there */
    FOR_OVERWRITE = 'O', /* applies the dedup rule to the row with its dedup key */
    FOR_PROBE = 'Q',     /* selects the numbers of the rows whose dedup key is there */
    FOR_LATEST = 'L',    /* selects each row's number, and the latest time of its series */
    FOR_TWIN = 'T',      /* selects a second row with its dedup key */
    FOR_REUSE = 'R',     /* counts or saves another row with its dedup key: see reuse_statement() */
    FOR_UPDATE = 'U',
    FOR_BRING = 'B', /* inserts the new row of an update unless it is there */
    FOR_MOVE = 'M',  /* an update that removes the old row and inserts the new one */
    FOR_PURGE = 'X', /* deletes a row that the source no longer has from the key that an update moves to */
    FOR_DELETE = 'D',
    FOR_UPDATE_ALIKE = 'u', /* these two are sets that find their rows by all their old values */
    FOR_DELETE_ALIKE = 'd',
};

/* A mask has a character for each column. */
#define MASK_PLAIN '-'
#define MASK_UNCHANGED 'u' /* in a set: in any of its rows */
#define MASK_NULL 'n'      /* a column of the key that the statement looks for; in a set, in all its rows */

/* Of a parameter's value. */
enum provenance {
    FROM_NEW_ROW,
    FROM_OLD_ROW, /* or from the new one, where an update sent no other */
    FROM_MASK,    /* of one row of a set */
    FROM_TIME,    /* of the commit */
};

struct parameter {
    enum provenance from;
    size_t column;
};

struct route_statement {
    struct statement statement;
    struct parameter *parameters;
    UT_hash_handle hh;
};

struct route {
    struct arena arena;
    struct shape shape;
    struct table_record *record;
    const struct target_table *table;
    const struct target_column **columns; /* for each of the shape's; NULL if the target lacks it */
    const char *missing_column;           /* one that the target must take and cannot, or NULL */
    bool awaits_alteration; /* for a new type or key, or the name of a column that only the target has */
    bool has_strange_names; /* its values may reach the wrong columns */
    bool may_delete_freely; /* no foreign key acts on that */

    bool *finds_row;         /* the columns by which a row is found, */
    bool has_key;            /* or else all of them */
    bool is_partial;         /* the target may lack rows that the source has */
    bool is_tolerant;        /* as its record was: see table_record_is_tolerant() */
    bool takes_only_inserts; /* see reuse_guard_gap() */
    bool *dedup_key;
    bool may_meet_key;  /* an insert may find its dedup key there */
    bool may_upsert;    /* FOR_UPSERT does what the rule says */
    bool has_plain_key; /* whose values are equal only if their texts are */
    bool *series_key;   /* the dedup key without the time, if an index has those columns and then the time */
    enum dedup_rule rule;
    enum key_reuse reuse;
    const char *subscription;
    enum write_mode write;
    size_t newest_column; /* this and the next may be NO_COLUMN */
    size_t time_column;
    enum epoch_unit time_unit;
    int64_t retention_ms;

    const char *copy_statement;
    binary_encoder **encoders;
    bool has_encoders;          /* for every column that it writes */
    struct bytes binary_origin; /* the last field of each row in a shared table; else empty */
    struct statement is_unaltered;
    struct route_statement *statements;
    UT_hash_handle hh;
};

/* It lasts as long as the record and the table do, and what they say. `renamed` has the new names of columns
 * under their former ones, or is NULL. */
struct route *route_new(struct bytes encoded_shape, const struct target_state *state,
                        struct table_record *record, const struct target_table *table, bool is_replica,
                        const json_t *renamed);
void route_free(struct route *route);

static inline bool route_writes(const struct route *route, size_t column)
{
    return route->columns[column] != NULL && !route->columns[column]->is_generated;
}

struct route_statement *route_statement(struct route *route, enum purpose purpose, bool is_set,
                                        const char *mask);

/* Whether its changes give the same result folded, given the operations among them. */
bool route_may_fold(const struct route *route, unsigned operations);

#endif
