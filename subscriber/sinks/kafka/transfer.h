/* Reads one table under a run's cut: to prove it, to have it mended, or to send it. Private to this folder.
 */
#ifndef RUNNEL_SENDER_TRANSFER_H
#define RUNNEL_SENDER_TRANSFER_H

#include "subscriber/sinks/kafka/shared.h"

/* Compares its digest with the source's rows, and puts it in doubt unless they are equal. */
MUST_USE bool transfer_prove(struct sender_run *run, const struct table_definition *table, struct error *err);
/* Does all that needs less than the whole table. It is still due afterwards if it needs that. */
MUST_USE bool transfer_mend(struct sender_run *run, const struct table_definition *table, struct error *err);
MUST_USE bool transfer_copy(struct sender_run *run, const struct table_definition *table, bool is_last,
                            struct error *err);

#endif
