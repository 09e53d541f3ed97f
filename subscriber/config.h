/* What a subscription is told to do. The agent fills it in and owns it. */
#ifndef RUNNEL_SUBSCRIBER_CONFIG_H
#define RUNNEL_SUBSCRIBER_CONFIG_H

#include "core/base/properties.h"
#include "core/change/name.h"

#include <stdint.h>

enum schema_mode {
    SCHEMA_TABLES,
    SCHEMA_NONE,
    SCHEMA_FULL,
};

enum gap_policy {
    GAP_RECONCILE,
    GAP_STOP,
};

enum error_policy {
    ON_ERROR_STOP,
    ON_ERROR_HOLD_TABLE,
};

enum delete_policy {
    DELETES_UNSET,
    DELETES_APPLY,
    DELETES_IGNORE,
};

enum ownership {
    OWN_IF_EMPTY,
    OWN_ALWAYS,
    OWN_NEVER,
};

enum dedup_rule {
    DEDUP_UNSET,
    DEDUP_OVERRIDE,
    DEDUP_MERGE,
    DEDUP_DISCARD,
    DEDUP_NEWEST,
    DEDUP_REJECT,
    DEDUP_KEEP,
};

struct dedup {
    enum dedup_rule rule;
    char column[PATTERN_PART_SIZE]; /* of DEDUP_NEWEST, as the catalog spells it */
    bool is_default;
};

/* Each keeps more than the one before. */
enum write_mode {
    WRITE_UNSET,
    WRITE_MIRROR,
    WRITE_SOFT_DELETE,
    WRITE_HISTORY,
};

enum copy_policy {
    COPY_UNSET,
    COPY_HISTORY, /* true */
    COPY_NOTHING, /* false */
};

/* How a table is written. Only in an override is anything unset. */
struct table_policy {
    enum copy_policy copy;
    struct dedup dedup;
    enum write_mode write;
    int64_t source_retention_ms; /* zero for none, or unset */
    enum delete_policy deletes;
};

struct override {
    struct patterns name; /* one */
    struct patterns into; /* none, or one whose only wildcard may be a table of "*": the source's own name */
    struct table_policy policy;
};

struct overrides {
    struct override *items;
    size_t count;
};

enum kafka_format {
    FORMAT_RUNNEL,
    FORMAT_DEBEZIUM,
};

struct subscription_config {
    char *name;
    char *from;
    char *target;
    struct name_list password_command;
    char *source; /* the URL of its publication, if that is in the same agent; else NULL */
    struct name_list source_password_command; /* that publication's */
    enum schema_mode schema;
    enum gap_policy on_gap;
    enum error_policy on_error;
    enum ownership own;
    char *origin_column;     /* NULL unless its tables are shared with other origins */
    char *origin;            /* what that column holds: the peer's name, or else the subscription's */
    bool is_pulled;          /* `from` is the URL of another agent */
    bool is_remote;          /* its feed comes from another process, and is not trusted */
    bool is_of_fleet;        /* one of several peers, which share `max_connections` */
    int64_t max_connections; /* at least 2 */
    int64_t stall_timeout_ms;
    struct table_policy policy;
    struct overrides overrides;
    uint64_t max_block_size; /* of a feed from elsewhere, uncompressed */

    enum kafka_format format;
    int64_t partitions;         /* of the topics that it writes; zero if it is not set */
    int64_t replication_factor; /* likewise */
    int partition;              /* that it reads. See member.h. */
    struct properties kafka;
    struct properties debezium;
};

#endif
