/* What a publication is told to do. The agent fills it in and owns it. */
#ifndef RUNNEL_PUBLISHER_CONFIG_H
#define RUNNEL_PUBLISHER_CONFIG_H

#include "core/change/event_time.h"
#include "core/change/name.h"
#include "core/change/schema.h"

#include <stdint.h>

#define SIZE_UNLIMITED UINT64_MAX

enum publication_mode {
    MODE_STREAM,
    MODE_BATCH,
};

enum identity_policy {
    IDENTITY_POLICY_KEEP,
    IDENTITY_POLICY_FULL,
};

/* Which of its readers have `schema: full`. */
enum whole_readers {
    WHOLE_NONE,
    WHOLE_SOME, /* they are told of a change to any object */
    WHOLE_ALL,  /* and a table that inherits from another is published as one of its own */
};

enum inheritance {
    INHERITS_UNSET,
    INHERITS_RULES,
    INHERITS_NOTHING,
};

/* An entry of `tables` that has more than a name. What it does not set is zero. */
struct table_rule {
    struct patterns name; /* one */
    struct name_list columns;
    struct name_list exclude_columns;
    unsigned operations;
    char *where;
    char *time;
    enum epoch_unit time_unit;
    char *peer_column;
    struct name_list primary_tags;
    struct name_list tags;
    struct patterns tag_table; /* one, with no wildcard */
    struct name_list tag_key;
    enum inheritance inherits;
    bool is_excluded; /* no key: rules.h sets it from `exclude_tables` */
};

struct table_rules {
    struct table_rule *items;
    size_t count;
};

struct publication_config {
    char *name;
    char *source;
    struct name_list password_command;
    char *slot; /* NULL: derived from the database and the name */
    enum publication_mode mode;
    enum identity_policy replica_identity;
    int64_t interval_ms;
    int64_t heartbeat_ms;
    int64_t stall_timeout_ms;
    int64_t max_cut_age_ms;
    int64_t retain_ms;
    uint64_t max_size;
    bool durable;
    uint64_t max_source_wal;
    struct patterns tables; /* none: every user table */
    struct patterns exclude_tables;
    unsigned operations; /* of enum operation */
    struct table_rules rules;
    const char *offer_url;            /* no key: `offer_to.url`, or NULL */
    enum whole_readers whole_readers; /* no key */
    /* No key. Other agents read it, so it may be one of a sidecar on each server, which waits while its own
     * is a standby. */
    bool is_read_by_peers;
    /* No key. Its source is, or will be, a target too. Rows that an event trigger wrote there would collide
     * with replicated ones. */
    bool is_quiet;
};

#endif
