/* A publication's journal: append-only segments of blocks.
 *
 * Readers see a block once it is synced and its transaction is whole. So a crash or a lost connection takes
 * back only what nobody has read, and the slot still has that. */
#ifndef RUNNEL_JOURNAL_H
#define RUNNEL_JOURNAL_H

#include "checkpoint/segment.h"
#include "core/base/stop.h"

struct journal;

/* Snapshots off a torn tail. The folder is created with the first epoch. A segment is closed once it has
 * reached `segment_bytes`. */
struct journal *journal_open(const char *folder, uint64_t segment_bytes, struct error *err);
void journal_close(struct journal *journal);

/* ---- The capture thread only. After a failure, call journal_roll_back(). ---- */

/* Syncs, and starts a new epoch at `start`, which needs no epoch id. `reason` says what broke the last. */
MUST_USE bool journal_begin_epoch(struct journal *journal, const struct marker *start, const char *reason,
                                  struct error *err);

/* Seals the records as the next block and writes it. It reads is_continued, has_peer_rows, first_time_us,
 * end.timeline and end.commit of `header`. */
MUST_USE bool journal_append(struct journal *journal, const struct block_header *header,
                             const struct table_counts *counts, size_t count_count, struct bytes records,
                             struct error *err);
/* After a true return a crash cannot lose any whole transaction that was appended, and readers see it. */
MUST_USE bool journal_sync(struct journal *journal, struct error *err);
/* Forgets all that was appended and is not yet visible to readers. */
void journal_roll_back(struct journal *journal);

/* Closes the open segment if it has had blocks for `age_us`, so that retention can reach them. */
MUST_USE bool journal_close_aged_segment(struct journal *journal, int64_t age_us, struct error *err);
/* Removes the oldest closed segments below number `held`, while they were written before `before_us` or the
 * journal is larger than `max_bytes`. */
MUST_USE bool journal_trim(struct journal *journal, uint64_t held, int64_t before_us, uint64_t max_bytes,
                           struct error *err);

/* ---- Any thread. ---- */

/* The end of what is synced; its epoch is zero in a journal that has none yet. */
struct marker journal_head(struct journal *journal);
uint64_t journal_bytes(struct journal *journal);
/* Of the segments whose number is at least this. */
uint64_t journal_bytes_from(struct journal *journal, uint64_t number);
const char *journal_folder(const struct journal *journal);

/* Each copies out a segment, or returns false if there is none such. */
bool journal_last_segment(struct journal *journal, struct segment *segment);
/* The first whose number is at least this. */
bool journal_segment_from(struct journal *journal, uint64_t number, struct segment *segment);
/* The last of that epoch to start at or before `lsn`. */
bool journal_segment_at(struct journal *journal, uint64_t epoch, uint64_t lsn, struct segment *segment);

/* The bell rings whenever readers have more to see. */
void journal_add_bell(struct journal *journal, const struct bell *bell);
void journal_remove_bell(struct journal *journal, const struct bell *bell);

#endif
