/* Writes what a diff has found. */
#ifndef RUNNEL_REPAIR_H
#define RUNNEL_REPAIR_H

#include "subscriber/answers.h"
#include "subscriber/sinks/postgres/diff.h"

struct repair {
    const struct diff *diff;
    const char *subscription;
    bool is_replica;
    struct answers *answers; /* NULL if nobody can be asked to skip a row */

    uint64_t left_out;      /* refused rows that were set aside, now or earlier */
    uint64_t newly_skipped; /* of those */
};

MUST_USE bool repair_delete_extra(struct repair *repair, struct error *err);
/* Changed rows keep the target's own columns. A refused row fails it, unless it was set aside. */
MUST_USE bool repair_write_wanted(struct repair *repair, struct error *err);

#endif
