/* Rows that the target refuses, and the record of those that a person has set aside. */
#ifndef RUNNEL_SKIPPED_H
#define RUNNEL_SKIPPED_H

#include "core/pg/query.h"

struct skipped_row {
    const char *key;       /* as "(id)=(5)" */
    const char *operation; /* "insert", "update", "delete", "truncate" or "copy" */
    const char *lsn;       /* each of these three may be NULL */
    const char *old_row;   /* JSON */
    const char *new_row;
};

/* The error that `reject` stands in for the target with. */
void skipped_reject(struct error *err);
/* Turns the target's error into one that names the row and the fix. `place` tells this refusal from others.
 */
void skipped_explain(struct error *err, const char *subscription, const char *table,
                     const struct skipped_row *row, const char *place);
/* In the caller's transaction. */
MUST_USE bool skipped_add(struct pg *pg, const char *subscription, const struct skipped_row *row,
                          const struct error *refusal, struct error *err);
/* Whether these very values were set aside before; under `reject`, this key. */
MUST_USE bool skipped_has_row(struct pg *pg, const char *subscription, const char *table,
                              const struct skipped_row *row, const struct error *refusal, bool *found,
                              struct error *err);

#endif
