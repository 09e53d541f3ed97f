/* Keeps max_source_wal for a publication that does not capture: one that is paused, blocked or retrying. Only
 * dropping the slot frees the WAL then. While it captures, retention.h keeps the limit. */
#ifndef RUNNEL_WAL_LIMIT_H
#define RUNNEL_WAL_LIMIT_H

#include "core/base/backoff.h"

/* What publisher_limit_wal() saw last. Zeroed is before the first look. */
struct standstill {
    bool is_known;
    uint64_t confirmed_lsn;
    uint64_t journaled_lsn;
    int64_t looked_ms;
    struct backoff complaints;
};

#endif
