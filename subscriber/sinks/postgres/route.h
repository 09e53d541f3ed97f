/* A route: how the changes of one shape reach their target table, and the statements that take them there. */
#ifndef RUNNEL_ROUTE_H
#define RUNNEL_ROUTE_H

#include "core/change/shape.h"
#include "subscriber/sinks/postgres/binary.h"
#include "subscriber/sinks/postgres/pipeline.h"
#include "subscriber/sinks/postgres/tables.h"

/* What an insert does about a row that already has its key. */
enum insert_style {
    INSERT_PLAIN,        /* there is no key, or there can be no such row */
    INSERT_ON_CONFLICT,  /* overrides it through a unique index */
    INSERT_UPDATE_FIRST, /* overrides it without one */
};

enum purpose {
    FOR_INSERT = 'I',
    FOR_UPDATE = 'U',
    FOR_MOVE = 'M', /* an update as a delete and an insert, which may change an identity column */
    FOR_DELETE = 'D',
    FOR_SET_UPDATE = 'u',
    FOR_SET_DELETE = 'd',
};

enum origin {
    FROM_NEW_ROW,
    FROM_OLD_ROW, /* or from the new one, where an update sent no other */
    FROM_MASK,    /* one character for each column: 'u' where it is unchanged */
};

struct parameter {
    enum origin origin;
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
    const struct target_table *table;
    const struct target_column **columns; /* for each of the shape's; NULL if the target lacks it */
    const char *missing_column;           /* one that the target must have and lacks, or NULL */
    bool *finds_row;                      /* the columns by which a row is found; none: by all of them */
    bool has_key;
    bool has_always_identity;
    enum insert_style insert_style;
    const char *copy_statement;
    binary_encoder **encoders;
    bool has_encoders; /* for every column that it writes */
    struct route_statement *statements;
    UT_hash_handle hh;
};

/* `ignored` names the columns that the target may lack. `is_exact` says that it has only the source's rows.
 */
struct route *route_new(struct bytes encoded_shape, const struct target_table *table, const json_t *ignored,
                        bool is_exact);
void route_free(struct route *route);

static inline bool route_writes(const struct route *route, size_t column)
{
    return route->columns[column] != NULL && !route->columns[column]->is_generated;
}

/* `variant` is a purpose, and then for an update a mask. In a set's mask, 'u' marks the columns that are
 * unchanged in any row. */
struct route_statement *route_statement(struct route *route, struct bytes variant);

/* "(a,b)=(1,x)", from a tuple of the route's shape. */
const char *route_describe_key(const struct route *route, struct bytes tuple, struct arena *arena);
/* A JSON object of texts, without the unchanged values; NULL for no tuple. */
const char *route_describe_row(const struct route *route, struct bytes tuple, struct arena *arena);

#endif
