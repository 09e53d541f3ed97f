/* Sends changes and sets down a pipeline, in whichever form suits their number. */
#ifndef RUNNEL_ROWS_H
#define RUNNEL_ROWS_H

#include "subscriber/sinks/postgres/route.h"
#include "subscriber/stream/batch.h"

/* An insert, update or delete. The change is the subject of its statement. */
MUST_USE bool rows_send_change(struct pipeline *pipeline, struct route *route, struct change *change,
                               struct error *err);
/* Its statements have no subject. */
MUST_USE bool rows_send_set(struct pipeline *pipeline, struct route *route, const struct row_set *set,
                            struct error *err);

#endif
