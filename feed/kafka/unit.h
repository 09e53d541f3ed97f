/* Runnel's own messages in a topic. A unit is one message, or several in a row if it is large. No I/O.
 * docs/formats.md has the layout.
 *
 * A position counts the sender's transactions, on one scale for all partitions. The units of a partition are
 * numbered, and each names the position before and after it, so that a reader can prove that it has missed
 * none. Rows stand outside that chain: they mean nothing until a snapshot refers to them. */
#ifndef RUNNEL_KAFKA_UNIT_H
#define RUNNEL_KAFKA_UNIT_H

#include "core/base/buffer.h"
#include "core/base/error.h"

/* A unit has the lowest that reads it rightly, which is 1 unless it has one of the last two flags. */
#define UNIT_VERSION 2
#define UNIT_HEADER_SIZE 55
/* What the partitions after the first call their source. Only the first asks about a replaced one. */
#define UNIT_ANY_SOURCE 1
#define UNIT_EPOCH 1

enum unit_kind {
    UNIT_GAP = 'G',   /* the start, or changes are missing: the number of partitions, and the reason */
    UNIT_BLOCK = 'B', /* as in a journal */
    UNIT_WAIT = 'W',  /* a position: the first partition waits for the others to reach it, or they for it */
    UNIT_SNAPSHOT = 'C', /* zstd: see parcel.h */
    UNIT_ROWS =
        'R', /* zstd: whole rows. `previous` is the snapshot's id, and `number` counts within a span. */
};

enum unit_flag {
    UNIT_IN_TRANSACTION = 1, /* it goes on with one that an earlier unit began */
    UNIT_ENDS_SPAN = 2,
    UNIT_IS_PARTIAL = 4,       /* a snapshot whose schema lacks some of the published tables */
    UNIT_HAS_LATER_NOTICE = 8, /* a block with a NOTICE_DEFINED or NOTICE_BEHIND */
};

struct unit {
    enum unit_kind kind;
    unsigned flags;
    uint64_t number;
    uint64_t source_id;
    uint64_t previous;
    uint64_t end;
    struct bytes content;
    int64_t offset; /* of its first message, once it is read */
};

/* Replaces `out` with the message that has the content from `start` on, and at most `size` bytes of it. */
void unit_encode(struct buffer *out, const struct unit *unit, size_t start, size_t size);

/* Zeroed is empty, but for the limit. */
struct assembly {
    size_t max_size;
    struct unit unit;
    struct buffer content;
    uint32_t size;
    bool is_open;
};

enum assembly_result {
    ASSEMBLY_UNIT, /* in `unit`, until the next call and no longer than the message */
    ASSEMBLY_PART, /* also for the rest of a unit whose start it has not seen */
    ASSEMBLY_FOREIGN,
    ASSEMBLY_LATER_VERSION,
    ASSEMBLY_TOO_LARGE, /* `size` says how large */
};

enum assembly_result assembly_add(struct assembly *assembly, struct bytes message, int64_t offset);

/* Replaces `out` with one zstd frame. */
void unit_pack(struct buffer *out, struct bytes data);
/* Replaces `out`. Fails with ERROR_BLOCKING. */
MUST_USE bool unit_unpack(struct bytes packed, size_t max_size, struct buffer *out, struct error *err);
/* The error for a piece of that size. Returns false. */
bool unit_too_large(uint64_t size, size_t max_size, struct error *err);

#endif
