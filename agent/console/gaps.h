/* Tells a query where the journal lacks changes that it could match.
 *
 *   a break between segments     a new epoch, or a segment that is gone or short: every query that may match
 *   a notice about a table       its rows changed with no event: likewise
 *   before the journal's start   a query whose range of _commit_time or _lsn opens there, or lies there whole
 *   after the journal's end      a query whose range closes there
 *
 * A range that is open at one end asks for what is retained, so that end of the journal is only noted. */
#ifndef RUNNEL_CONSOLE_GAPS_H
#define RUNNEL_CONSOLE_GAPS_H

#include "agent/console/changes.h"

/* Whether its condition names _commit_time or _lsn. */
bool gaps_is_positioned(const struct query *query);

/* Of the whole shelf. */
void gaps_tell_all(const struct changes *changes);

/* For a follower, as it comes to them. `passed` is the end of the last block that it has read. */
void gaps_tell_break(const struct changes *changes, const struct marker *passed, const struct segment *next);
void gaps_tell_notice(const struct changes *changes, const struct query_shape *notice,
                      const struct commit *transaction);

#endif
