/* What the journal gets for one change of a row, given the table's operations and what its filter says about
 * the row before and after. Nothing of a row that may be rejected is sent: a notice is, in its place. No I/O.
 */
#ifndef RUNNEL_OUTCOME_H
#define RUNNEL_OUTCOME_H

#include "core/change/shape.h"
#include "filters/predicate.h"

/* Without a filter, a row is in before and after. */
struct judgement {
    enum operation operation; /* not a truncate */
    enum verdict before;      /* of an update or a delete */
    enum verdict after;       /* of an insert or an update */
    bool stays_put;           /* an update changed nothing that the filter reads */
    bool may_be_absent;       /* the old row is in, but subscribers may not have got it yet */
    bool names_old_row;       /* an update has its old key, or its old row */
    bool is_partial;          /* the new row lacks a published value that the update left alone */
};

enum outcome_kind {
    OUTCOME_NOTHING,
    OUTCOME_INSERT,
    OUTCOME_UPDATE,
    OUTCOME_DELETE,
    OUTCOME_STALE,
};

struct outcome {
    enum outcome_kind kind;
    enum presence presence;
    bool hides_old_row; /* of an update */
};

/* The judgement's operation must be among `operations`. */
struct outcome outcome_decide(const struct judgement *judgement, unsigned operations);

#endif
