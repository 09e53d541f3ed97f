/* Decides whether a departure that the watch has announced is exact: see core/change/departure.h. Then a
 * retention job costs no comparison. Capture thread only.
 *
 * The watch learns of a departure some time after it, and two things may have happened in between:
 *
 * - Another leaf got rows within the bound: one that was made in its place, or the default partition. So the
 *   source is asked for such a row, which only capture can do after the notice has committed.
 * - The leaf was changed while it was detached or in another table. Those changes still went out as this
 *   table's, and need not lie within the bound. So the leaf must have had none since it was last seen in
 * place.
 */
#ifndef RUNNEL_DEPARTED_H
#define RUNNEL_DEPARTED_H

#include "publisher/capture/relations.h"

/* Zeroed is that of a capture which has just begun. */
struct departed {
    uint64_t look_lsns[2]; /* the commits of the watch's last look, and of the one before */
    uint32_t writer_xid;   /* of the last transaction with a change */
    uint64_t given_up_lsn; /* the look in which the source could not say, and is not asked again */
    struct buffer text;
};

void departed_free(struct departed *departed);

/* At the heartbeat of a look that has read the catalog, which comes after its notices. */
void departed_note_look(struct departed *departed, const struct commit *transaction);

/* Replaces the text of a NOTICE_RETIRED, with one that lasts until the next call. */
MUST_USE bool departed_judge(struct departed *departed, struct relations *relations,
                             const struct commit *transaction, struct record *notice, struct error *err);

#endif
