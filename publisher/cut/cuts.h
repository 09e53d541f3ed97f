/* The cuts that a publisher holds. Any thread may call.
 *
 * A temporary slot exports a snapshot that is exact as of one LSN. An ordinary connection takes it over, so
 * that the slot can go and pins no WAL. It keeps no lock, and the server ends it at the cut's maximum age.
 * Where the slot would wait for idle transactions, idle_writers.h does without it.
 * Cuts are taken one at a time, so that they use one slot and one walsender however many are waiting. */
#ifndef RUNNEL_CUTS_H
#define RUNNEL_CUTS_H

#include "feed/feed.h"
#include "publisher/filter/plan.h"
#include "publisher/shared.h"

/* The process id of the connection that will hold the snapshot follows, and then "_". */
#define CUT_SLOT_PREFIX "runnel_cut_"

struct cuts *cuts_new(void);
/* No cut may be in use. */
void cuts_free(struct cuts *cuts);

/* Waits for the source's open transactions. `owner` is for cuts_close(). */
MUST_USE bool cuts_open(struct publisher *publisher, const void *owner, const struct stop *stop,
                        struct cut *cut, struct error *err);
/* With an id of zero, all that the owner has. Reads that are under way finish. */
void cuts_close(struct cuts *cuts, const void *owner, uint64_t id);
void cuts_void_all(struct cuts *cuts);

/* A transaction that sees the source as of a cut. */
struct cut_view {
    struct held_cut *cut;
    const struct schema *schema;
    struct pg *pg;
};

/* Fails with ERROR_STALE if the cut is gone. Call cuts_leave() either way. */
MUST_USE bool cuts_enter(struct publisher *publisher, uint64_t id, const struct stop *stop,
                         struct cut_view *view, struct error *err);
/* NULL for a table of the cut that has no filter. It lasts until cuts_leave(). */
const struct plan *cuts_plan(const struct cut_view *view, const struct table_definition *table);
/* The connection serves the next reader if `is_sound`. */
void cuts_leave(struct cuts *cuts, struct cut_view *view, bool is_sound);

#endif
