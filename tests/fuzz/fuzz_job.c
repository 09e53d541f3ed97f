/* The first piece is a letter that names a call on a remote feed. The others are the publisher's replies to
 * the parts of that job, in which frames are cut at any place. */
#include "checkpoint/block.h"
#include "feed/remote.h"
#include "feed/wire.h"
#include "tests/fuzz/fuzz.h"

#include <assert.h>
#include <stdatomic.h>

#define MAX_BLOCK_SIZE (64 * KIB)
#define MAX_PARTS 64
#define PATIENCE_MS 60000

struct recording {
    struct carrier carrier;
    struct pieces pieces;
    atomic_bool is_played[MAX_PARTS]; /* or a reply that says "not yet" would be asked for without end */
};

static enum exchange_result play(struct carrier *carrier, struct bytes bytes, int64_t timeout_ms,
                                 const struct stop *stop, struct buffer *reply, struct error *err)
{
    struct recording *recording = (struct recording *)carrier;
    struct wire_request request;
    (void)timeout_ms, (void)stop;
    bool is_decoded = wire_decode_request(bytes, &request);
    assert(is_decoded && request.part - request.received < WIRE_MAX_WINDOW);
    if (request.part >= LESSER(recording->pieces.count - 1, MAX_PARTS) ||
        atomic_exchange(&recording->is_played[request.part], true)) {
        error_set(err, ERROR_RETRY, "the input has no more replies");
        return EXCHANGE_REFUSED;
    }
    buffer_reset(reply);
    buffer_add(reply, recording->pieces.items[request.part + 1]);
    return EXCHANGE_DONE;
}

static void ignore_request(struct carrier *carrier, struct bytes request)
{
    (void)carrier, (void)request;
}

static void keep_open(struct carrier *carrier)
{
    (void)carrier;
}

static bool take_rows(void *context, struct bytes rows, struct error *err)
{
    (void)context, (void)err;
    assert(rows.size <= MAX_BLOCK_SIZE);
    return true;
}

/* A stream has no end, so one that brings a block is accepted. */
static bool read_blocks(struct feed *feed, struct error *err)
{
    struct block_header header;
    struct bytes block;
    size_t count = 0;
    bool ok = feed->ask->seek(feed, &(struct marker){0}, NULL, err);
    for (; ok && feed->ask->read(feed, PATIENCE_MS, NULL, &block, err); count++)
        assert(block_verify(block, &header) && header.records_size <= MAX_BLOCK_SIZE);
    assert(err->kind != ERROR_OUTDATED);
    return count > 0;
}

static bool call(struct feed *feed, int letter, struct error *err)
{
    static const struct feed_range range = {.snapshot = 1, .table = "public.item"};
    struct marker head;
    struct snapshot snapshot;
    int64_t time_us;
    switch (letter) {
    case 'b':
        return read_blocks(feed, err);
    case 'y': {
        struct feed *reader = feed->ask->open_reader(feed);
        bool ok = read_blocks(reader, err);
        feed_close(reader);
        return ok;
    }
    case 'h':
        return feed->ask->head(feed, NULL, &head, err);
    case 't':
        return feed->ask->heartbeat(feed, 0, NULL, &time_us, err);
    case 'r':
        return feed->ask->read_range(feed, &range, (struct receiver){.take = take_rows}, NULL, err);
    case 'c':
        if (!feed->ask->open_snapshot(feed, NULL, NULL, &snapshot, err))
            return false;
        feed->ask->close_snapshot(feed, snapshot.id);
        schema_free(snapshot.schema);
        return true;
    default:
        return false;
    }
}

bool fuzz_take(struct bytes input)
{
    static const struct carrier_operations operations = {
        .exchange = play, .tell = ignore_request, .close = keep_open};
    static const struct remote_options options = {"main", PATIENCE_MS, MAX_BLOCK_SIZE};
    struct recording recording = {.carrier = {&operations}, .pieces = pieces_split(input)};
    struct feed *feed = remote_feed(&recording.carrier, &options);
    struct reader first = reader_of(recording.pieces.items[0]);
    struct error err;
    bool ok = call(feed, reader_u8(&first), &err);
    feed_close(feed);
    pieces_free(&recording.pieces);
    return ok;
}
