/* What a batch means for the ledger, besides its rows. */
#ifndef RUNNEL_NOTES_H
#define RUNNEL_NOTES_H

#include "subscriber/sinks/postgres/ledger.h"
#include "subscriber/stream/batch.h"

/* Before the changes, so that one which fails because of what a doubt is about does not block. */
void notes_take_doubts(struct ledger *ledger, const struct batch *batch);
/* Once its shapes have their routes. */
void notes_take_event_times(const struct batch *batch);
/* A routine doubt about the series of a change's rows, or about its table if it does not name them. */
void notes_doubt_row(const struct change *change, const char *reason, unsigned traits);
/* After the changes. An update or a delete of one of several rows that have become one may leave another. */
void notes_take_repeats(const struct batch *batch);
/* After the changes. Routes must be forgotten afterwards. */
MUST_USE bool notes_let_go(struct pg *pg, struct ledger *ledger, const struct batch *batch,
                           struct error *err);

#endif
