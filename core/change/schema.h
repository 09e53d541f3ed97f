/* The definitions of a source's published tables, and of the types they need, at one moment. They are read
 * from JSON, which is how the source's catalog describes them. */
#ifndef RUNNEL_SCHEMA_H
#define RUNNEL_SCHEMA_H

#include "core/base/arena.h"
#include "core/change/event_time.h"
#include "core/pg/identity.h"

#include <stdatomic.h>

struct names {
    const char **items;
    size_t count;
};

struct type_name {
    const char *schema;
    const char *name; /* of the element, for an array */
    int32_t modifier; /* as atttypmod */
    bool is_array;
    uint32_t oid; /* on the source; of the array, for an array */
};

struct column_definition {
    const char *name;
    struct type_name type;
    const char *collation_schema; /* both "" for the type's own */
    const char *collation;
    const char *locale; /* of a user's collation: its provider's letter, "=" if it is deterministic or else
                           "~", and the name */
    bool not_null;
    char storage; /* as attstorage, or 0 for the type's own */
    bool has_lz4;
    char generated;           /* 's' stored, 'v' virtual, or 0 */
    const char *expression;   /* SQL, of a generated column */
    const char *default_text; /* as the source prints it, or "". It is only read, and never run. */
    bool is_sent;             /* in changes and in copies */
    int number;               /* as attnum */
    const char *fill;         /* the value of rows older than the column, until they are rewritten; or NULL */
    bool may_have_own_values; /* in an inheritance child, which may have had the column before its parent */
};

enum type_kind {
    TYPE_BASE = 'b', /* written in C: only its extension can create it */
    TYPE_COMPOSITE = 'c',
    TYPE_DOMAIN = 'd',
    TYPE_ENUM = 'e',
    TYPE_MULTIRANGE = 'm',
    TYPE_RANGE = 'r',
};

struct extension_rows {
    const char *schema;
    const char *table;
    const char *rows; /* those that users have added, as a JSON array */
};

struct type_definition {
    enum type_kind kind;
    uint32_t oid, array_oid; /* on the source */
    const char *schema;
    const char *name;
    const char *extension;       /* that it belongs to, or "" */
    struct names labels;         /* of an enum */
    struct names label_oids;     /* in the same order; an older publisher sends none */
    bool is_row_type;            /* of a table or a view */
    struct extension_rows *rows; /* of its extension's configuration tables, which it may read */
    size_t rows_count;
    struct names checks; /* SQL, of a domain */
    struct column_definition
        *members; /* a composite's fields; the one base of a domain, range or multirange */
    size_t member_count;
};

struct leaf_definition {
    uint32_t oid;
    uint32_t filenode;
    const char *schema;
    const char *name;
    uint32_t pages;
    uint64_t bytes;    /* with its TOAST table */
    const char *bound; /* that its rows meet, and no leaf's with another; "" if that is not known */
    /* Only at the publisher, and of a compressed chunk: its table of batches, and whether it has rows beside
     * those. */
    uint32_t batches, batches_file;
    bool is_partial;
};

/* One of the columns that choose a hypertable's chunk. */
struct dimension {
    const char *column;
    int64_t width; /* of a chunk, in microseconds for a time; or zero */
    int slices;    /* if it is hashed */
};

/* A partition that the source has dropped or detached. */
struct retired_leaf {
    uint32_t oid;
    const char *bound; /* "" if it has no usable one */
};

enum operation {
    OPERATION_INSERT = 1,
    OPERATION_UPDATE = 2,
    OPERATION_DELETE = 4,
    OPERATION_TRUNCATE = 8,
    ALL_OPERATIONS = 15,
};

/* As it is published: columns that are left out do not appear. */
struct table_definition {
    const char *label;
    const char *schema;
    const char *name;
    uint64_t source_id;
    uint32_t oid;
    struct column_definition *columns;
    size_t column_count;
    int column_slots;         /* the greatest number that a column has ever had */
    struct names primary_key; /* empty unless it holds across all leaves */
    bool key_is_deferrable;
    struct names identity;   /* the columns by which changes name their rows, unless that is the whole row */
    bool identity_is_unique; /* across all leaves */
    struct names first_unique; /* the columns of the first unique index by name, INCLUDE too */
    bool has_full_identity;
    bool has_several_keys; /* unique indexes or exclusion constraints */
    struct names linked;   /* the oids of the tables at the other end of a foreign key, either way */
    struct leaf_definition *leaves;
    size_t leaf_count;
    bool has_partitions;          /* or chunks or children, or may get them */
    struct dimension *dimensions; /* of a hypertable, the time first */
    size_t dimension_count;
    struct retired_leaf *retired;
    size_t retired_count;
    unsigned operations;
    uint64_t deletes;        /* that the statistics have counted */
    bool has_unsent_deletes; /* some leaf publishes none */
    bool lacks_rows;         /* the snapshot does not have them, and a later one will */
    bool is_sent_again;      /* it did, and not for the first time */
    bool has_all_inserts;    /* and only for updates or deletes that had no event */
    const char *time;        /* the column with the event time, or "" */
    enum epoch_unit time_unit;
    const char *peer_column;   /* only at the publisher; "" if every peer gets every row */
    struct names primary_tags; /* name a series; with `time`, they name a row */
    struct names lineage;      /* see lineage.h; it ends with this table */
};

struct schema {
    atomic_size_t other_owners;
    struct schema *whole; /* that it was selected from, and borrows all but its list of tables of; or NULL */
    struct arena arena;
    struct pg_identity source;
    struct table_definition *tables; /* by label */
    size_t table_count;
    struct type_definition *types;
    size_t type_count;
    struct names refused; /* the labels of selected tables that are left out, for they cannot be read whole */
};

struct schema *schema_new(void);
/* For a finished schema, which nobody changes. Each owner calls schema_free(), from any thread. */
struct schema *schema_share(struct schema *schema);
void schema_free(struct schema *schema);
/* One with only the tables whose labels are keys of the object. It takes over the caller's share. */
struct schema *schema_select(struct schema *whole, const json_t *labels);

/* Set `source` first. Adding moves the earlier ones. Call schema_sort() after the last table. */
void schema_add_table(struct schema *schema, const json_t *table);
void schema_add_type(struct schema *schema, const json_t *type);
void schema_sort(struct schema *schema);

/* Each is NULL if there is none. */
const struct table_definition *schema_table(const struct schema *schema, const char *label);
const struct type_definition *schema_type(const struct schema *schema, const struct type_name *name);
const struct column_definition *table_column(const struct table_definition *table, const char *name);

/* The columns that name one row at a commit; empty for a keyless table. */
struct names table_key(const struct table_definition *table);

struct names names_from_json(struct arena *arena, const json_t *array);
bool names_contain(const struct names *names, const char *name);

/* In any order. */
bool names_are_same(const struct names *a, const struct names *b);
bool type_name_equal(const struct type_name *a, const struct type_name *b);

#endif
