#include "subscriber/stream/stream.h"

#include "core/base/crash.h"
#include "core/base/memory.h"
#include "core/base/thread.h"

#include <assert.h>
#include <stdlib.h>

#define BATCH_BYTES (28 * MIB)
#define WAIT_MS 1000

struct stream {
    struct feed *feed;
    struct stop *stop;
    const struct bell *ready;
    struct bell taken;
    pthread_t thread;
    struct sequence sequence;
    struct block_codec codec;
    size_t batch_bytes;

    bool is_lean;
    bool has_sought;
    struct bytes next_block; /* the feed's, or empty */

    pthread_mutex_t lock;
    struct batch *batch;
    bool has_failed;
    struct error failure;
};

static bool has_content(const struct batch *batch)
{
    return batch->first_time_us != 0 || batch->is_at_limit;
}

/* The end of a transaction that began in an earlier batch is committed at once. */
static bool is_full(const struct stream *stream, const struct batch *batch)
{
    return batch_memory(batch) >= stream->batch_bytes ||
           (batch->starts_in_transaction && !batch->ends_in_transaction);
}

static bool wait_for_room(struct stream *stream, struct error *err)
{
    for (;;) {
        pthread_mutex_lock(&stream->lock);
        bool has_room = stream->batch == NULL || !is_full(stream, stream->batch);
        if (!has_room)
            batch_finish(stream->batch);
        pthread_mutex_unlock(&stream->lock);
        if (has_room || bell_wait(&stream->taken, stream->stop, WAIT_MS) == WAIT_STOPPED)
            return stop_check(stream->stop, err);
    }
}

static bool add_block(struct stream *stream, struct bytes block, bool *is_at_limit, struct error *err)
{
    struct block_header header;
    char *records = block_verify(block, &header) ? memory_resize(NULL, header.records_size + 1ULL) : NULL;
    if (records == NULL || !block_decompress(&stream->codec, block, &header, records)) {
        error_set(err, ERROR_GAP, "a block of the journal is damaged");
        free(records);
        return false;
    }
    pthread_mutex_lock(&stream->lock);
    if (stream->batch == NULL) {
        stream->batch = batch_new();
        stream->batch->start_lsn = stream->sequence.marker.commit.end_lsn;
        stream->batch->starts_in_transaction = stream->sequence.in_transaction && !stream->sequence.is_repeat;
    }
    bool ok = sequence_read(&stream->sequence, &header, records, stream->batch, err);
    *is_at_limit = stream->batch->is_at_limit;
    if (!has_content(stream->batch)) {
        batch_free(stream->batch);
        stream->batch = NULL;
    }
    pthread_mutex_unlock(&stream->lock);
    return ok;
}

static void fail(struct stream *stream, const struct error *err)
{
    pthread_mutex_lock(&stream->lock);
    stream->has_failed = true;
    stream->failure = *err;
    pthread_mutex_unlock(&stream->lock);
}

static void prepare_batches(void *argument)
{
    struct stream *stream = argument;
    struct feed *feed = stream->feed;
    struct error err;
    bool is_at_limit = false;
    bool ok = feed->ask->seek(feed, &stream->sequence.marker, stream->stop, &err);
    while (ok && !is_at_limit) {
        struct bytes block = {0};
        ok = wait_for_room(stream, &err) && feed->ask->read(feed, WAIT_MS, stream->stop, &block, &err) &&
             (block.size == 0 || add_block(stream, block, &is_at_limit, &err));
        if (ok && block.size > 0)
            bell_ring(stream->ready);
    }
    feed->ask->end_reading(feed);
    if (ok)
        return;
    fail(stream, &err);
    bell_ring(stream->ready);
}

static bool is_continued(struct bytes block)
{
    struct block_header header;
    return block_read_header(block, &header) && header.is_continued;
}

enum stream_offer stream_await(struct stream *stream, int64_t timeout_ms)
{
    struct feed *feed = stream->feed;
    struct error err;
    if (stream->has_failed)
        return OFFER_NOTHING;
    if (stream->next_block.size == 0 &&
        !((stream->has_sought || feed->ask->seek(feed, &stream->sequence.marker, stream->stop, &err)) &&
          feed->ask->read(feed, timeout_ms, stream->stop, &stream->next_block, &err))) {
        stream->next_block.size = 0;
        fail(stream, &err);
    }
    stream->has_sought = true;
    if (stream->next_block.size == 0)
        return OFFER_NOTHING;
    return is_continued(stream->next_block) || stream->sequence.in_transaction ? OFFER_PART
                                                                               : OFFER_WHOLE_TRANSACTIONS;
}

/* Else a peer could keep a connection that was lent for a moment. */
static bool check_end(const struct stream *stream, struct bytes block, struct error *err)
{
    if (!stream->sequence.in_transaction || is_continued(block))
        return true;
    error_set(err, ERROR_GAP, "a block of the journal ends inside a transaction, and does not say so");
    return false;
}

/* Makes a batch of the blocks that have arrived, and keeps to what was offered. */
static void gather(struct stream *stream)
{
    struct error err;
    bool is_at_limit = false;
    enum stream_offer offered = stream->next_block.size > 0 ? stream_await(stream, 0) : OFFER_NOTHING;
    for (enum stream_offer next = offered; next != OFFER_NOTHING && next <= offered;) {
        struct bytes block = stream->next_block;
        stream->next_block.size = 0;
        if (!add_block(stream, block, &is_at_limit, &err) || !check_end(stream, block, &err))
            fail(stream, &err);
        /* Repeats make no batch, and there may be any number of them. */
        bool is_enough = is_at_limit || stream->batch == NULL || is_full(stream, stream->batch);
        next = is_enough ? OFFER_NOTHING : stream_await(stream, 0);
    }
    block_codec_free(&stream->codec);
}

static struct stream *stream_new(struct feed *feed, const struct sequence_options *options,
                                 size_t batch_bytes, const struct stop *stop)
{
    struct stream *stream = memory_new(sizeof *stream);
    stream->feed = feed;
    stream->stop = stop_new(stop);
    stream->sequence = (struct sequence){.options = *options, .marker = options->start};
    stream->batch_bytes = (size_t)test_size("RUNNEL_BATCH_BYTES", batch_bytes);
    pthread_mutex_init(&stream->lock, NULL);
    return stream;
}

struct stream *stream_open(struct feed *feed, const struct sequence_options *options,
                           const struct bell *ready, const struct stop *stop)
{
    struct stream *stream = stream_new(feed, options, BATCH_BYTES, stop);
    stream->ready = ready;
    bell_open(&stream->taken);
    stream->thread = thread_start("prepare", prepare_batches, stream);
    return stream;
}

struct stream *stream_open_lean(struct feed *feed, const struct sequence_options *options, size_t batch_bytes,
                                const struct stop *stop)
{
    struct stream *stream = stream_new(feed, options, batch_bytes, stop);
    stream->is_lean = true;
    return stream;
}

void stream_set_limit(struct stream *stream, uint64_t limit_lsn)
{
    assert(stream->is_lean);
    stream->sequence.options.limit_lsn = limit_lsn;
}

void stream_close(struct stream *stream)
{
    if (stream == NULL)
        return;
    if (!stream->is_lean) {
        stop_request(stream->stop);
        thread_join(stream->thread);
        bell_close(&stream->taken);
    }
    if (stream->has_sought)
        stream->feed->ask->end_reading(stream->feed);
    batch_free(stream->batch);
    block_codec_free(&stream->codec);
    json_decref(stream->sequence.options.key_orders);
    json_decref(stream->sequence.options.exceptions);
    json_decref(stream->sequence.options.first_rows);
    table_ids_free(&stream->sequence.options.ids);
    pthread_mutex_destroy(&stream->lock);
    stop_free(stream->stop);
    free(stream);
}

bool stream_take(struct stream *stream, struct batch **batch, struct error *err)
{
    if (stream->is_lean)
        gather(stream);
    pthread_mutex_lock(&stream->lock);
    *batch = stream->batch;
    stream->batch = NULL;
    bool ok = *batch != NULL || !stream->has_failed;
    if (!ok)
        *err = stream->failure;
    pthread_mutex_unlock(&stream->lock);
    if (*batch != NULL) {
        if (!stream->is_lean && is_full(stream, *batch))
            bell_ring(&stream->taken);
        batch_finish(*batch);
    }
    return ok;
}
