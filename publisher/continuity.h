/* The continuity check: does the slot go on exactly where the journal ends?
 *
 * PostgreSQL does not say when it does not. A slot that was made anew, or the slot of a promoted standby or a
 * restored backup, streams from wherever it stands without an error. So only positions that are in the
 * journal are ever confirmed, and on every connect:
 *
 *   slot past the journal's end      a break: something else has consumed or recreated it
 *   WAL or timeline ends before it   a break: the source has lost commits that the journal has
 *   slot at the journal's end        continuous
 *   slot before the journal's end    continuous only if it repeats the journal's last commit, with the same
 *                                    LSNs, xid and time; the decoder sees to that before it accepts more
 */
#ifndef RUNNEL_CONTINUITY_H
#define RUNNEL_CONTINUITY_H

#include "checkpoint/marker.h"
#include "publisher/slot.h"

struct source_history {
    uint64_t source_id;
    uint32_t timeline;
    const char *forks; /* the text of TIMELINE_HISTORY; "" on timeline 1 */
};

/* Why the journal cannot go on from `head`, or NULL if it can. */
const char *continuity_break(const struct marker *head, const struct source_history *history,
                             const struct slot *slot);

/* Asks a replication connection. The caller frees `*forks`. */
MUST_USE bool continuity_read_timeline(struct pg *replication, uint32_t *timeline, char **forks,
                                       struct error *err);

#endif
