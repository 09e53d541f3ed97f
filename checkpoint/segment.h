/* One file of the journal: a header and then blocks, all of one epoch. It ends between transactions. */
#ifndef RUNNEL_SEGMENT_H
#define RUNNEL_SEGMENT_H

#include "checkpoint/block.h"
#include "core/base/error.h"

/* The second may hold oids, and a new table's definition and first rows, which a reader of the first takes
 * for damage.
 */
#define SEGMENT_VERSION 2
#define SEGMENT_HEADER_SIZE 512
#define EPOCH_REASON_SIZE 400

struct segment {
    uint64_t number; /* in its file's name */
    uint64_t first_block;
    struct marker start;
    char reason[EPOCH_REASON_SIZE]; /* why its epoch began; "" for a journal's first */
    uint64_t size;                  /* what readers may read */
    int64_t written_us;             /* when it last grew */
    bool is_outdated;               /* of an earlier version, so nothing is added to it */
};

/* The caller frees it. */
char *segment_path(const char *folder, uint64_t number);
/* False if the name is not a segment's. */
bool segment_parse_name(const char *name, uint64_t *number);

/* Creates the file with its header, whole or not at all. */
MUST_USE bool segment_create(const char *folder, struct segment *segment, struct error *err);
/* Fails with ERROR_GAP if the header is damaged. */
MUST_USE bool segment_load(const char *folder, uint64_t number, struct segment *segment, struct error *err);

/* Reads blocks through a window, so that small ones do not cost a system call each. */
struct segment_reader {
    char *path;
    int fd;
    uint64_t offset; /* of the next block */
    struct buffer window;
    uint64_t window_offset;
};

/* All three fail with ERROR_GAP where the file is gone or damaged. `limit` is the segment's size. */
MUST_USE bool segment_reader_open(struct segment_reader *reader, const char *folder, uint64_t number,
                                  struct error *err);
/* Looks at the next block's header, which is not verified. */
MUST_USE bool segment_reader_peek(struct segment_reader *reader, uint64_t limit, struct block_header *header,
                                  struct error *err);
/* Verifies the next block and steps over it. The bytes last until the next call. */
MUST_USE bool segment_reader_next(struct segment_reader *reader, uint64_t limit, struct bytes *block,
                                  struct block_header *header, struct error *err);
/* Accepts a zeroed reader, and leaves one. */
void segment_reader_close(struct segment_reader *reader);

#endif
