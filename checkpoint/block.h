/* A block: some records, compressed and checksummed, with statistics that can be read without opening it.
 * It is the unit of the journal and of the feed. It carries the shapes that it uses, and either ends on a
 * commit or is flagged as continued. docs/formats.md has the layout. */
#ifndef RUNNEL_BLOCK_H
#define RUNNEL_BLOCK_H

#include "checkpoint/marker.h"

#define BLOCK_VERSION 1
#define BLOCK_HEADER_SIZE 100
/* Bounds a block before and after compression, and so a row with its old image. */
#define BLOCK_MAX_SIZE (1536 * MIB)

struct block_header {
    uint64_t number;
    bool is_continued;     /* its last transaction goes on in the next block */
    bool has_peer_rows;    /* one of its shapes has a peer column */
    uint64_t start_lsn;    /* the end_lsn of the last commit before it */
    int64_t first_time_us; /* of its first commit */
    struct marker end;     /* after its last commit */
    uint32_t statistics_size;
    uint32_t payload_size;
    uint32_t records_size;
    bool is_compressed;
};

struct table_counts {
    const char *schema;
    const char *table;
    uint64_t inserts, updates, deletes, truncates;
};

/* Holds zstd's working memory, for one thread. Zeroed is ready. */
struct block_codec {
    struct ZSTD_CCtx_s *compressor;
    struct ZSTD_DCtx_s *decompressor;
};

void block_codec_free(struct block_codec *codec);

/* Replaces `out` with a block. The sizes in `header` are not read. */
void block_seal(struct block_codec *codec, const struct block_header *header,
                const struct table_counts *counts, size_t count_count, struct bytes records,
                struct buffer *out);

/* Reads the first BLOCK_HEADER_SIZE bytes. False if they are not a header; the checksum is not looked at. */
MUST_USE bool block_read_header(struct bytes block, struct block_header *header);
size_t block_size(const struct block_header *header);
/* Whether the bytes are one whole block with the right checksum. */
MUST_USE bool block_verify(struct bytes block, struct block_header *header);

/* These take a verified block. */

void block_renumber(struct buffer *block, uint64_t number);
/* Writes header->records_size bytes. */
MUST_USE bool block_decompress(struct block_codec *codec, struct bytes block,
                               const struct block_header *header, char *records);

#endif
