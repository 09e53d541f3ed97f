/* Sends a set's inserts where their keys may repeat, among themselves or on the target.
 *
 * It sorts them by key and asks the target which keys it has. The first row of each other key is copied in.
 * All the rest meet a row, and go in turns, each key once a turn, so the rule is applied in commit order. */
#ifndef RUNNEL_DEDUP_H
#define RUNNEL_DEDUP_H

#include "subscriber/sinks/postgres/sending.h"
#include "subscriber/stream/batch.h"

/* Whether the rule may change the row that is there. */
bool dedup_overwrites(enum dedup_rule rule);

/* Under `reject`, and where a key may have been reused, a repeat counts as a miscount, so that the batch goes
 * again change by change. */
MUST_USE bool dedup_send_inserts(const struct sending *sending, const struct row_set *set, struct error *err);

#endif
