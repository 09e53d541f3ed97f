/* Mends what consumers hold of a table that is stale. The topic is the record of what they were told, so
 * it is read back and compared with the source under the snapshot. Nothing is kept for this while changes
 * stream.
 *
 *                  Gone from the source      Only in the source, or changed
 *   With a key     a delete                  all rows come again, which does no harm
 *   Without one    a delete with the row     a create for each, since a repeat would count twice
 *
 * Where the topic does not show all that consumers may hold, it asks. */
#ifndef RUNNEL_DEBEZIUM_COMPARISON_H
#define RUNNEL_DEBEZIUM_COMPARISON_H

#include "subscriber/sinks/kafka/debezium/events.h"
#include "subscriber/sinks/kafka/debezium/questions.h"

/* For a sender that has no records yet. `notes` are the encoding's. */
void comparison_note_start(json_t *notes);
/* Before and after the table's rows are all sent. `notes` are the table's. */
MUST_USE bool comparison_note_copy(const struct encoding_context *context, const struct blueprint *blueprint,
                                   json_t *notes, struct error *err);
void comparison_note_copied(json_t *notes, int64_t rows);

/* What becomes of the rows of a partition that leaves the table, as a note for people. */
void comparison_describe_departures(const struct subscription_config *config,
                                    const struct debezium_settings *settings,
                                    const struct table_definition *table, struct error *note);

/* As a table writer's `mend`. */
MUST_USE bool comparison_mend(struct events *events, struct questions *questions, struct blueprint *blueprint,
                              struct mending *mending, struct error *err);

#endif
