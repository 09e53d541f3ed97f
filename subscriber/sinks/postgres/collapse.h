/* The dedup rules, for a copy or a repair. All of it runs in the caller's transaction. */
#ifndef RUNNEL_COLLAPSE_H
#define RUNNEL_COLLAPSE_H

#include "subscriber/sinks/postgres/repair.h"

/* Whether the target table has a key twice. */
MUST_USE bool collapse_finds_twins(struct pg *pg, const struct mapping *mapping, bool *found,
                                   struct error *err);
/* Leaves it one row of each key, whichever. */
MUST_USE bool collapse_twins(struct pg *pg, const struct mapping *mapping, struct error *err);

/* Before collapse_wanted(). The stream takes a key's repeats in commit order, which the source's table does
 * not show. So this lets the target's row win, where some order of the repeats would have left it. */
MUST_USE bool collapse_favour_present(const struct diff *diff, const struct dedup *dedup, struct error *err);
/* Makes one wanted row of those that share a key, taking them in the source's physical order. */
MUST_USE bool collapse_wanted(const struct diff *diff, const struct dedup *dedup, bool *had_repeats,
                              struct error *err);

/* The rest is for a diff that is paired, and not yet counted. */

/* Fails on a key that the source repeats, unless a person has set it aside. */
MUST_USE bool collapse_reject_repeats(struct repair *repair, struct error *err);

/* Which of the target's rows count as right although they differ from the wanted ones. */
enum sparing {
    SPARE_NONE,
    SPARE_REPEATED, /* those whose key the source repeats */
    SPARE_BY_RULE,  /* those that an insert of the wanted row would leave as they are */
    SPARE_ALL,
};

MUST_USE bool collapse_spare(struct repair *repair, const struct dedup *dedup, enum sparing sparing,
                             struct error *err);
/* Makes missing rows count as no difference: those from before this event time or, given zero, all. */
MUST_USE bool collapse_spare_missing(const struct diff *diff, int64_t before_us, struct error *err);

#endif
