/* A call on a feed and its result, as bytes. What is decoded is input, and is checked. No I/O. */
#ifndef RUNNEL_CALL_H
#define RUNNEL_CALL_H

#include "feed/feed.h"

/* Of any result but rows and blocks, uncompressed. */
#define CALL_MAX_RESULT (32 * MIB)
/* Of the labels in a call, with their ends. A longer list is sent as one for all tables. */
#define CALL_MAX_LABEL_BYTES (256 * KIB)

enum call_kind {
    CALL_DESCRIBE = 'D',
    CALL_HEAD = 'H',
    CALL_END = 'E',
    CALL_NEXT_START = 'N',
    CALL_BLOCKS = 'B', /* a seek, and reads without end */
    CALL_REPLAY = 'Y', /* the same at a second position */
    CALL_HEARTBEAT = 'T',
    CALL_SNAPSHOT = 'C',
    CALL_ROWS = 'R',
    CALL_HASHES = 'S',
    CALL_QUERY = 'Q', /* of the console; a layer above gives its question and answer their meaning */
};

struct call {
    enum call_kind kind;
    struct marker marker;       /* CALL_BLOCKS, CALL_REPLAY, CALL_NEXT_START */
    const struct names *tables; /* CALL_SNAPSHOT; NULL for all */
    int64_t timeout_ms;         /* CALL_HEARTBEAT */
    struct feed_range range;    /* CALL_ROWS, CALL_HASHES */
    unsigned more_bits;         /* CALL_HASHES */
    const char *question;       /* CALL_QUERY */
};

static inline bool call_reads_blocks(const struct call *call)
{
    return call->kind == CALL_BLOCKS || call->kind == CALL_REPLAY;
}

/* Answers a CALL_QUERY, on the job's thread. */
struct answerer {
    bool (*answer)(void *context, const char *peer, const char *question, struct receiver receiver,
                   const struct stop *stop, struct error *err);
    void *context;
};

void call_encode(struct buffer *out, const struct call *call);
/* The call lives in the arena. */
MUST_USE bool call_decode(struct bytes bytes, struct arena *arena, struct call *call);

void call_encode_schema(struct buffer *out, const struct schema *schema);
struct schema *call_decode_schema(struct bytes bytes, struct error *err);
void call_encode_snapshot(struct buffer *out, const struct snapshot *snapshot);
MUST_USE bool call_decode_snapshot(struct bytes bytes, struct snapshot *snapshot, struct error *err);
/* Only those that have rows travel. Decoding adds to `buckets`. */
void call_encode_buckets(struct buffer *out, const struct bucket *buckets, size_t count);
MUST_USE bool call_add_buckets(struct bytes bytes, struct bucket *buckets, size_t count, struct error *err);

#endif
