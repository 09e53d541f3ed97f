/* The hashes of a keyless table's rows that the source has and that were never sent, as under `copy: false`.
 * Nothing else tells them from rows that an update has made since. They are in a file of the state folder,
 * which the table's notes name. docs/formats.md has the layout. */
#ifndef RUNNEL_DEBEZIUM_LEFT_OUT_H
#define RUNNEL_DEBEZIUM_LEFT_OUT_H

#include "subscriber/sinks/kafka/debezium/difference.h"

struct left_out {
    const char *folder;
    const char *label;
    json_t *notes;     /* the table's */
    json_t *signature; /* of the hashes that are taken now */
};

/* Adds them to the difference. `*is_usable` is false if the notes name a file that is lost or damaged, or
 * whose hashes are of other columns. */
MUST_USE bool left_out_load(const struct left_out *left_out, struct difference *difference, bool *is_usable,
                            struct error *err);
/* Writes the difference's rows that were left out, and with `has_unsent` those that it found unsent. The file
 * that the committed notes name is not touched. */
MUST_USE bool left_out_save(const struct left_out *left_out, struct difference *difference, bool has_unsent,
                            struct error *err);
/* In the notes. */
void left_out_forget(json_t *notes);
/* Once the notes are committed: removes the files that they do not name. */
MUST_USE bool left_out_tidy(const struct left_out *left_out, struct error *err);

#endif
