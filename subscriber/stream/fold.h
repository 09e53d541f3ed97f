/* Turns a batch's changes into its steps.
 *
 * Where the key names one row of the whole table, all changes of a key become one row of a set. Elsewhere
 * only inserts gather in sets. Any other change is a step of its own, and a barrier for its table: a key
 * change, a truncate, an update that names its row by all its values. So is a change of shape. */
#ifndef RUNNEL_FOLD_H
#define RUNNEL_FOLD_H

#include "subscriber/stream/batch.h"

struct fold *fold_new(void);
void fold_free(struct fold *fold);

/* For the change that is about to become the batch's last. False if its tuples do not fit its shape. */
MUST_USE bool fold_add(struct fold *fold, struct batch *batch, const struct change *change);
void fold_sort(struct row_set *set);

/* Keys are equal only for equal texts. A number follows its length, so that 9 sorts before 10. */
void fold_add_to_key(struct buffer *key, struct bytes text);
/* For qsort() of pointers to rows: by key, and rows with one key in the order in which they came. */
int fold_compare_rows(const void *a, const void *b);

#endif
