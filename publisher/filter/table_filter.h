/* A table filter: one table's filter as capture applies it, with the map of its series. No I/O. Capture
 * thread only.
 *
 * The map is loaded from the live tag table, which is ahead of the stream. Rows are judged by it all the
 * same:
 *
 *   stream   row r      device retagged      row s      | the load's snapshot |      retagged again
 *            r is judged by its later tags   s is right                              the map follows
 *
 * So a change of tags that the load has already seen always makes its series stale, which mends r, and
 * leaves the map alone. A later change goes into the map, and makes the series stale only if it changes that.
 */
#ifndef RUNNEL_TABLE_FILTER_H
#define RUNNEL_TABLE_FILTER_H

#include "publisher/filter/layout.h"
#include "publisher/filter/outcome.h"
#include "publisher/filter/tag_map.h"

/* The transactions that a snapshot has. */
struct load_point {
    uint64_t lsn; /* none that commits after this */
    uint32_t next_xid;
    uint32_t *open_xids;
    size_t open_count;
};

struct table_filter {
    struct plan *plan;
    struct tag_map *map; /* NULL until it is loaded, and once it has lost track */
    struct load_point loaded;
    size_t loaded_bytes;
    uint64_t stale_lsn; /* the transaction whose notices about series `stale_count` counts */
    size_t stale_count;

    struct value *values; /* one for each column of the filter */
    struct buffer old_key;
    struct buffer new_key;
    struct buffer tags;
};

/* Takes over the plan. */
struct table_filter *table_filter_new(struct plan *plan);
void table_filter_free(struct table_filter *table_filter);
void table_filter_drop_map(struct table_filter *table_filter);

static inline bool table_filter_needs_map(const struct table_filter *table_filter)
{
    return table_filter->map == NULL && table_filter->plan->tag_table != NULL;
}

/* Fills in the verdicts, `stays_put` and `may_be_absent` for a change of the table. It must not need its map.
 */
void table_filter_judge(struct table_filter *table_filter, const struct layout *layout,
                        const struct message *message, struct judgement *judgement);

/* While loading: `row` has the key's values, and then those of the tags that the filter reads. */
void table_filter_load_series(struct table_filter *table_filter, const struct value *row);

/* The texts of NOTICE_SERIES, which the caller frees. */
struct series_notices {
    char *texts[2];
    size_t count;
};

/* Follows a change of the tag table, or with no message its truncation. */
struct series_notices table_filter_follow(struct table_filter *table_filter, const struct layout *layout,
                                          const struct message *message, const struct commit *transaction);

#endif
