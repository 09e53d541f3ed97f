/* A journal's segments as the console reads them: beside the agent or without it, and never changing them. */
#ifndef RUNNEL_SHELF_H
#define RUNNEL_SHELF_H

#include "checkpoint/journal.h"
#include "core/change/shape.h"
#include "publisher/sieve.h"

/* Each segment's size ends after a whole transaction. All but the last are closed. */
struct shelf {
    char *journal_folder;
    char *index_folder;
    struct segment *segments;
    size_t count;
};

/* `folder` is the publication's. `journal` is NULL while no agent has it open. Close it either way. */
MUST_USE bool shelf_open(struct shelf *shelf, const char *folder, struct journal *journal, struct error *err);
void shelf_close(struct shelf *shelf);

/* The header of the block at that offset, which is not verified. False if there is none. */
bool shelf_peek(const struct shelf *shelf, const struct segment *segment, uint64_t offset,
                struct block_header *header);

/* A run of blocks in one segment. */
struct stretch {
    uint64_t segment;
    uint64_t from, to;
    struct commit open; /* the transaction that it may begin in */
};

/* A row change, a truncate or a notice. The last two get a shape with no columns, so that the index has them
 * by table as it has the rows. */
struct visitor {
    /* What it returns, unless that is NULL, comes back with each change of that shape. */
    void *(*meet_shape)(void *context, struct bytes encoded);
    bool (*take)(void *context, void *shape, const struct record *change, const struct commit *transaction,
                 struct error *err);
    void *context;
};

bool shelf_is_notice(const struct shape *shape);
enum notice_kind shelf_notice_kind(const struct shape *shape);
/* Only NOTICE_STALE keeps its text. */
const char *shelf_notice_text(const struct shape *shape);

/* Zeroed is ready. */
struct shelf_reader {
    struct segment_reader file;
    uint64_t segment;
    struct block_codec codec;
    struct sieve sieve;
    struct buffer records;
    struct commit open;
    uint64_t last_block_at;
    struct marker passed;  /* the end of that block */
    uint64_t records_size; /* of the last visit */
};

/* Stops early after a block that makes `enough` bytes of records. `file.offset` is where it has come to. */
MUST_USE bool shelf_visit(const struct shelf *shelf, struct shelf_reader *reader,
                          const struct stretch *stretch, uint64_t enough, struct visitor visitor,
                          struct error *err);
void shelf_reader_free(struct shelf_reader *reader);

#endif
