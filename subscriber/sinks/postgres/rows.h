/* Chooses the statements for a change, or for a set of folded rows, and sends them. */
#ifndef RUNNEL_ROWS_H
#define RUNNEL_ROWS_H

#include "subscriber/sinks/postgres/sending.h"
#include "subscriber/stream/batch.h"

/* An insert, update or delete. The change is the subject of its statements. An insert that counts no row has
 * met its dedup key. An update that counts one where it expects none has made a twin. But under
 * REUSE_ASKS, whatever counts one where it expects none has met a reused key. */
MUST_USE bool rows_send_change(struct pipeline *pipeline, struct route *route, struct change *change,
                               struct error *err);
/* Its statements have no subject. */
MUST_USE bool rows_send_set(const struct sending *sending, const struct row_set *set, struct error *err);

#endif
