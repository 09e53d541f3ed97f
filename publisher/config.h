/* What a publication is told to do. The agent fills it in and owns it. */
#ifndef RUNNEL_PUBLISHER_CONFIG_H
#define RUNNEL_PUBLISHER_CONFIG_H

#include "core/change/name.h"

#include <stdint.h>

#define SIZE_UNLIMITED UINT64_MAX

enum publication_mode {
    MODE_STREAM,
    MODE_BATCH,
};

struct publication_config {
    char *name;
    char *source;
    char *slot; /* NULL: derived from the database and the name */
    enum publication_mode mode;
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
};

#endif
