/* The messages that every remote carrier passes. docs/protocol.md has the layout.
 *
 * Each call on a feed becomes a job at the publisher, whose output is a run of frames. The subscriber fetches
 * that in numbered parts. So every message is small and has a deadline however long the work takes, requests
 * can overlap, and any of them can be repeated. */
#ifndef RUNNEL_WIRE_H
#define RUNNEL_WIRE_H

#include "checkpoint/marker.h"
#include "core/base/error.h"

#define WIRE_MAX_MESSAGE (4 * MIB)
#define WIRE_MAX_PART MIB
#define WIRE_MAX_WINDOW 8 /* parts of one job that may be asked for at once */
#define WIRE_MAX_JOBS 16  /* of one session */
#define WIRE_MAX_WAIT_MS 10000

struct wire_request {
    uint64_t session;  /* random, for one life of a subscriber */
    uint64_t sequence; /* of the request. The greatest decides the next three fields. */
    struct marker applied;
    uint64_t live[WIRE_MAX_JOBS]; /* jobs that it still wants. A snapshot lasts as long as its job. */
    size_t live_count;
    const char *subscription;

    uint64_t job; /* zero: it asks for nothing */
    uint64_t part;
    uint64_t received; /* parts below this will not be asked for again */
    uint32_t max_size;
    uint32_t wait_ms;
    struct bytes call; /* with part 0: what the job is to do */
};

enum reply_kind {
    REPLY_PART = 'P',
    REPLY_LAST_PART = 'L',
    REPLY_PENDING = 'W',
    REPLY_ERROR = 'E',
};

struct wire_reply {
    enum reply_kind kind;
    bool has_more;     /* output is waiting behind this part */
    bool is_capturing; /* the publisher has its source */
    bool is_dry;       /* no new changes come, be it for lack of the source or of room */
    uint32_t maker;    /* random for each job, so that parts from two publishers are never joined */
    const char *waiting_for;
    struct bytes content;
};

enum frame_kind {
    FRAME_BLOCK = 'B', /* as stored */
    FRAME_DATA = 'Z',  /* one zstd frame */
    FRAME_ERROR = 'E',
};

/* The kind, and the size of what follows. */
#define FRAME_HEADER_SIZE 5

/* In dial-out, the publisher sends a poll and gets an order. */
struct wire_poll {
    uint64_t caller;     /* random, for one life of a publisher; zero only asks whether it would be let in */
    uint64_t generation; /* grows when the link has failed, and voids what was under way */
    bool is_capturing;
    uint32_t wait_ms;
    uint64_t answered; /* the number of the order that `reply` is for, or zero */
    struct bytes reply;
};

struct wire_order {
    uint64_t number; /* zero: there is no request */
    uint64_t queued; /* further requests that wait for a poll */
    struct bytes request;
};

/* What is decoded borrows the bytes. */
void wire_encode_request(struct buffer *out, const struct wire_request *request);
MUST_USE bool wire_decode_request(struct bytes bytes, struct wire_request *request);
void wire_encode_reply(struct buffer *out, const struct wire_reply *reply);
MUST_USE bool wire_decode_reply(struct bytes bytes, struct wire_reply *reply);

void wire_encode_poll(struct buffer *out, const struct wire_poll *poll);
MUST_USE bool wire_decode_poll(struct bytes bytes, struct wire_poll *poll);
void wire_encode_order(struct buffer *out, const struct wire_order *order);
MUST_USE bool wire_decode_order(struct bytes bytes, struct wire_order *order);

void wire_encode_error(struct buffer *out, const struct error *err);
/* Whatever the bytes say, the kind is ERROR_RETRY, ERROR_BLOCKING, ERROR_GAP or ERROR_OUTDATED. */
void wire_decode_error(struct bytes bytes, struct error *err);
/* The error for bytes that break the protocol. Returns false. */
bool wire_malformed(const char *what, struct error *err);

/* How long the other end may hold a request that it has no answer to. */
uint32_t wire_wait_ms(int64_t stall_timeout_ms);

#endif
