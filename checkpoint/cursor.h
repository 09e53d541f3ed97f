/* Reads a journal's blocks in order, within one epoch. It belongs to one thread at a time. */
#ifndef RUNNEL_CURSOR_H
#define RUNNEL_CURSOR_H

#include "checkpoint/journal.h"

struct cursor {
    struct journal *journal;
    struct bell bell;
    uint64_t segment;
    struct segment_reader reader;
    struct marker passed; /* the end of the last block that was read or stepped over */
};

void cursor_open(struct cursor *cursor, struct journal *journal);
void cursor_close(struct cursor *cursor);

/* Moves within `segment` to the block that holds the first commit to end after `lsn`, or to the segment's
 * end. That block may begin with earlier commits. */
MUST_USE bool cursor_seek(struct cursor *cursor, const struct segment *segment, uint64_t lsn,
                          struct error *err);

enum cursor_result {
    CURSOR_BLOCK,
    CURSOR_NOTHING_YET,
    CURSOR_EPOCH_ENDED,
    CURSOR_FAILED, /* ERROR_GAP where blocks are trimmed or damaged */
};

/* Waits up to `timeout_ms` for the next block, which is verified and lasts until the next call. */
enum cursor_result cursor_next(struct cursor *cursor, const struct stop *stop, int64_t timeout_ms,
                               struct bytes *block, struct error *err);

#endif
