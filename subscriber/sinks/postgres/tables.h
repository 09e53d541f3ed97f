/* What the target's catalog says about the tables that a subscription writes. */
#ifndef RUNNEL_TABLES_H
#define RUNNEL_TABLES_H

#include "core/change/schema.h"
#include "core/pg/change_probe.h"
#include "core/pg/query.h"
#include "subscriber/policy.h"
#include "subscriber/sinks/postgres/share.h"

#include <uthash.h>

struct target_state;

struct target_column {
    const char *name;
    const char *quoted;
    int number;
    struct type_name declared;
    const char *collation; /* "" for the type's own */
    /* Of a domain, the next four describe the base type. */
    const char *loose_type; /* SQL, with no modifier: an explicit cast to varchar(3) would cut silently */
    const char *exact_type; /* SQL: with a modifier that rounds, but none that limits a length */
    const char *builtin;    /* its name in pg_catalog, or "" */
    int32_t exact_modifier; /* that, or the length of a varchar or char */
    const char *equals;     /* SQL for the operator; "" if only the catch-all ones might serve */
    const char *expression; /* of a generated column */
    bool is_domain;
    bool is_composite;
    bool has_followed_type; /* see type_records_mark() */
    bool prints_one_way;    /* its values are equal only if their texts are */
    bool is_inherited;
    bool is_generated;
    bool is_virtual;
    bool is_always_identity; /* takes a value in an INSERT, but not in an UPDATE */
    bool not_null;
    bool must_be_not_null; /* by a key, a replica identity or a parent */
    bool is_required;      /* NOT NULL, with nothing to fill it */
};

/* One that holds at all times, for all rows. */
struct unique_index {
    struct names columns;
    bool excludes_nulls;
};

/* Triggers and foreign keys count for a table if any partition has them. */
struct target_table {
    const char *source_label; /* by which it is found */
    const char *label;
    const char *quoted;
    const char
        *rows; /* the same where it is read, updated or deleted from: without heirs that are listed too */
    const char *path; /* that its functions need, or "": see core/pg/user_path.h */
    uint32_t oid;
    int64_t stamp; /* changes with its columns, indexes or triggers */
    bool is_table;
    bool is_partitioned;
    bool is_in_family; /* under `schema: full`: it inherits from a table, or has heirs */
    int generation;    /* and how many are above it */
    const struct target_column *chunk_column; /* the time of a hypertable, or NULL: see hypertables.h */
    struct target_column *columns;
    size_t column_count;
    struct share share;
    /* The indexes and the orders leave the origin column out. */
    struct unique_index *indexes; /* the primary key first */
    size_t index_count;
    struct names *orders; /* the columns of each of its B-trees, unique or not */
    size_t order_count;
    const char *unlogged;      /* SQL: itself or a partition that is, or "" */
    bool has_triggers;         /* that replica mode silences */
    bool has_replica_triggers; /* that it does not */
    bool needs_triggers;       /* one that replica mode must not silence */
    struct names references;   /* the oids of the tables that its foreign keys point at */
    bool is_referenced;
    bool has_cascades; /* a delete elsewhere may delete its rows */
    const char *lacking_privileges;
    bool may_use_schema;
    bool may_truncate;
    bool has_row_security;
    UT_hash_handle hh;
};

/* Zeroed is empty. */
struct target_tables {
    struct arena arena;
    struct target_table *by_label;
    size_t forgotten;          /* tables whose memory is still in the arena */
    struct change_probe probe; /* has a baseline only from when the stamp was found to hold */
};

/* Replaces the contents with those that exist of `names`, an array of tables_name(), which it takes over. */
MUST_USE bool tables_load(struct pg *pg, const struct subscription_config *config, json_t *names,
                          struct target_tables *tables, struct error *err);
/* The same, but it keeps the other tables. */
MUST_USE bool tables_load_more(struct pg *pg, const struct subscription_config *config, json_t *names,
                               struct target_tables *tables, struct error *err);
void tables_forget(struct target_tables *tables, const char *source_label);
/* Whether it is time to load all anew, for the memory of those that were replaced. */
bool tables_are_littered(const struct target_tables *tables);
json_t *tables_name(const char *source_label, const struct placement *placement);
json_t *tables_names_for(const struct target_state *state, const struct schema *schema);
MUST_USE bool tables_load_for(struct pg *pg, const struct target_state *state, const struct schema *schema,
                              struct target_tables *tables, struct error *err);
void tables_free(struct target_tables *tables);
/* Adds to `labels` those that were altered or dropped since they were loaded. */
MUST_USE bool tables_find_changed(struct pg *pg, struct target_tables *tables, json_t **labels,
                                  struct error *err);

/* It has one row as long as the table is as it was loaded. */
const char *tables_unaltered_query(struct arena *arena, const struct target_table *table);

/* Whether its share has any. */
MUST_USE bool tables_has_rows(struct pg *pg, const struct target_table *table, bool *answer,
                              struct error *err);

static inline const char *tables_equals(const struct target_column *column)
{
    return column->equals[0] != '\0' ? column->equals : "OPERATOR(pg_catalog.=)";
}

/* Each is NULL if there is none. */
const struct target_table *tables_find(const struct target_tables *tables, const char *source_label);
const struct target_column *tables_column(const struct target_table *table, const char *name);

/* How long a chain of foreign keys leads from it to others of these tables; -1 if it runs into a circle. */
int tables_depth(const struct target_tables *tables, const struct target_table *table);

#endif
