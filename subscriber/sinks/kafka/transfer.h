/* Reads one table under a run's snapshot: to check its digest, to have it mended, or to send it. Private to
 * this folder.
 */
#ifndef RUNNEL_SENDER_TRANSFER_H
#define RUNNEL_SENDER_TRANSFER_H

#include "subscriber/sinks/kafka/shared.h"

/* Takes its first digest from the source. */
MUST_USE bool transfer_trust(struct sender_run *run, const struct table_definition *table, struct error *err);
/* For a table that is due: compares its digest with the source's rows, which says whether they need mending.
 */
MUST_USE bool transfer_check(struct sender_run *run, const struct table_definition *table, struct error *err);
/* Does all that needs less than the whole table. It is still due afterwards if it needs that. */
MUST_USE bool transfer_mend(struct sender_run *run, const struct table_definition *table, struct error *err);
MUST_USE bool transfer_copy(struct sender_run *run, const struct table_definition *table, bool is_last,
                            struct error *err);

#endif
