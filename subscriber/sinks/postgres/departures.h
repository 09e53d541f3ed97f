/* What becomes of the rows of a partition that leaves the source. They go as by a DELETE, with no question.
 *
 * An exact departure is one statement, at its place among the changes. Any other makes the table stale, and
 * the guard of that reconcile does not count the rows within the partition's bound.
 *
 * A table's record has these facts under `source`:
 *
 *   follows_departures  missing in the records of the first release, which kept such rows. So it asks, once
 *   departed            a bound around the rows that have left and await a reconcile, or "true" for any row
 *   has_new_columns     the source's columns have changed since the last snapshot, so a bound may name the
 * wrong one
 */
#ifndef RUNNEL_DEPARTURES_H
#define RUNNEL_DEPARTURES_H

#include "core/change/departure.h"
#include "subscriber/answers.h"
#include "subscriber/sinks/postgres/diff.h"
#include "subscriber/sinks/postgres/route.h"

enum departure_fate {
    FATE_DELETED,
    FATE_DELETED_UNLESS_EXPIRED, /* source_retention */
    FATE_MARKED,                 /* soft_delete and history */
    FATE_KEPT,                   /* as all deleted rows are */
    FATE_KEPT_UNOWNED,           /* the target's own rows may be among them */
};

enum departure_fate departures_fate(const struct target_state *state, const struct table_record *record);
/* The same in words, for `check` and the first start. */
void departures_describe(const struct target_state *state, const struct table_record *record,
                         struct error *note);

/* For a record that was just added. It asks only if the subscription's other tables have yet to. */
void departures_enlist(const struct target_state *state, struct table_record *record);
/* Before the changes of the notice's batch. */
void departures_take_notice(const struct target_state *state, struct table_record *record,
                            const struct departure *departure);
/* A snapshot may know of a departure before its notice comes, or in place of one that a gap has swallowed. */
void departures_take_snapshot(const struct target_state *state, struct table_record *record,
                              const struct table_definition *source);
void departures_note_new_columns(struct table_record *record);

/* Before rows are deleted for a departure. Fails with the question if that is due. `answers` may be NULL. */
MUST_USE bool departures_permit(const struct target_state *state, const struct table_record *record,
                                struct answers *answers, struct error *err);

/* Whether the rows of an exact departure are to be removed by its bound now. If that would not be exact here,
 * it makes the table stale instead. */
bool departures_choose_removal(const struct target_state *state, const struct route *route);
/* In the caller's transaction. Where the target refuses that, it makes the table stale. */
MUST_USE bool departures_remove(struct pg *pg, const struct target_state *state, const struct route *route,
                                int64_t time_us, struct error *err);

/* How many of a reconcile's extra rows have left with a partition. */
MUST_USE bool departures_count(const struct diff *diff, const struct table_record *record, uint64_t *count,
                               struct error *err);

#endif
