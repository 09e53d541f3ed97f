/* Matches the rows of past events with the columns that their table has now. A column that has been dropped
 * or excluded since does not count, one that was renamed is the same, and one that was added has the value
 * that the source's older rows got. So a change of columns alone makes no row differ. */
#ifndef RUNNEL_DEBEZIUM_ROW_MATCH_H
#define RUNNEL_DEBEZIUM_ROW_MATCH_H

#include "subscriber/sinks/kafka/debezium/blueprint.h"

struct row_match;

/* In the arena. `former_names` has the number of the column that had each. */
NEVER_NULL struct row_match *row_match_new(struct arena *arena, const struct debezium_settings *settings,
                                           const struct blueprint *blueprint,
                                           const struct table_definition *table, json_t *former_names);

/* Of a row's JSON object. It is stored, so it must never change. */
uint64_t row_match_hash(struct row_match *match, struct bytes row);
/* Hashes that were taken under one signature hold under another that has all of its members. */
json_t *row_match_signature(const struct row_match *match);

/* Each adds an object with today's columns. Of a key: the other columns are as in a streamed delete. Of a
 * row: false if a value does not fit its column's type any more. */
void row_match_add_key(struct buffer *out, struct row_match *match, struct bytes key);
bool row_match_add_row(struct buffer *out, struct row_match *match, struct bytes row);

#endif
