/* Judges changes by their tables' filters: by what a message says, then by the map of tags, then by the keys
 * that have passed. Capture thread only. */
#ifndef RUNNEL_ROW_FILTER_H
#define RUNNEL_ROW_FILTER_H

#include "publisher/capture/relations.h"

/* It owns neither. */
struct row_filter {
    struct relations *relations;
    struct passed_keys *keys;
};

/* Fills in the verdicts. The relation must have a table filter. */
MUST_USE bool row_filter_judge(struct row_filter filter, const struct relation *relation,
                               const struct message *message, const struct commit *transaction,
                               bool is_repeat, struct judgement *judgement, struct error *err);
/* Takes note of a notice, as one that makes subscribers fetch rows makes their keys unknown here. */
MUST_USE bool row_filter_take_notice(struct row_filter filter, const struct record *notice,
                                     const struct commit *transaction, struct error *err);
/* Between transactions: loads keys for a moment, if there are any to load. */
MUST_USE bool row_filter_work(struct row_filter filter, const struct commit *last, struct error *err);

#endif
