/* Renamed tables, in Runnel's format. A topic goes by names, so a table's changes keep the name that it is
 * listed by (subscriber/stream/table_ids.h) until a snapshot tells readers of the new one. */
#ifndef RUNNEL_SENDER_RENAMES_H
#define RUNNEL_SENDER_RENAMES_H

#include "subscriber/sinks/kafka/sender.h"

/* Moves the records of the listing's renamed tables to their new names. Returns whether it has moved any, and
 * readers must then hear of the listing before any further change. */
bool sender_follow_renames(struct sender *sender, const struct listing *listing);
/* Notes which of the source's tables a listed one is. */
void sender_note_identity(struct sender *sender, struct topic_table *table,
                          const struct table_definition *source);
/* As a sink's `introduce`. */
MUST_USE bool sender_introduce(struct sink *sink, const struct definition *definition, struct error *err);

#endif
