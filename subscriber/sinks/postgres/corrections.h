/* A table without a key tells its rows by all their values. So to a comparison an updated row is one that the
 * target lacks, and its old form is one that the source lacks. A mirror deletes that. But an archive would
 * keep it among the rows that have expired, and so have the row twice. */
#ifndef RUNNEL_CORRECTIONS_H
#define RUNNEL_CORRECTIONS_H

#include "subscriber/sinks/postgres/diff.h"

/* Two rows are alike if they have the same time and primary tags. Without a `time`, another column stands in.
 */
struct correction_evidence {
    bool has_all_inserts; /* so that only an update can have made a missing row */
    bool may_replace;     /* an old form, by the table's rules */
    bool keeps_extra;     /* rows that the source lacks stay current */

    /* corrections_weigh() finds the rest. */
    uint64_t missing;
    uint64_t removed;    /* rows that the source lacks, and that go */
    bool has_staying;    /* rows that the source lacks, and that stay */
    uint64_t alike;      /* missing rows that are like one of those */
    bool is_one_for_one; /* from the oldest missing row on, each side has as many of each kind as the other */
};

enum correction_verdict {
    CORRECTION_NONE, /* no missing row has an old form that would stay */
    CORRECTION_CERTAIN,
    CORRECTION_UNCLEAR,
};

enum correction_verdict corrections_judge(const struct correction_evidence *evidence);

/* For the counted diff of a table without a key. If it is certain, each missing row is paired with its old
 * form, as a changed one, and the diff is counted anew. */
MUST_USE bool corrections_weigh(struct diff *diff, struct correction_evidence *evidence,
                                enum correction_verdict *verdict, struct error *err);

/* The question for an unclear verdict, without the command that answers it. */
void corrections_ask(const char *label, uint64_t epoch, const struct correction_evidence *evidence,
                     struct error *question);

#endif
