/* Keeps a publication that does not capture, being paused, blocked or retrying, from harming its source. Only
 * dropping the slot frees WAL then; while it captures, retention.h keeps max_source_wal. */
#ifndef RUNNEL_BETWEEN_RUNS_H
#define RUNNEL_BETWEEN_RUNS_H

#include "core/base/backoff.h"

/* What publisher_tend_source() saw last. Zeroed is before the first look. */
struct standstill {
    bool is_known;
    uint64_t confirmed_lsn;
    uint64_t journaled_lsn;
    int64_t looked_ms;
    struct backoff complaints;
};

#endif
