#include "feed/remote.h"

#include "checkpoint/block.h"
#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/base/monitor.h"
#include "core/base/text.h"
#include "feed/download.h"

#include <stdlib.h>
#include <zstd.h>

struct remote {
    struct feed feed;
    struct link link;
    size_t max_block_size;

    /* The reading thread's. */
    struct download *blocks;
    uint64_t blocks_job;

    pthread_mutex_t lock;
    struct open_cut {
        uint64_t id;
        uint64_t job;
    } cuts[WIRE_MAX_JOBS];
};

static struct remote *remote_of(struct feed *feed)
{
    return (struct remote *)feed;
}

static bool too_large(const struct remote *remote, uint64_t size, struct error *err)
{
    error_set(err, ERROR_BLOCKING, "the publisher sends %s in one piece, and max_block_size is %s",
              text_bytes(size).text, text_bytes(remote->max_block_size).text);
    error_detail(err, "A row travels whole, and this limits the memory that a peer can claim.");
    error_hint(err, "If the source has such a row, raise the subscription's max_block_size and reload.");
    return false;
}

/* Calls */

struct unpacking {
    ZSTD_DCtx *decompressor;
    struct buffer data;
};

static bool unpack(const struct remote *remote, struct unpacking *unpacking, struct bytes packed,
                   struct error *err)
{
    unsigned long long size = ZSTD_getFrameContentSize(packed.data, packed.size);
    if (size == ZSTD_CONTENTSIZE_ERROR || size == ZSTD_CONTENTSIZE_UNKNOWN)
        return wire_malformed("compressed data", err);
    if (size > remote->max_block_size)
        return too_large(remote, size, err);
    if (unpacking->decompressor == NULL && (unpacking->decompressor = ZSTD_createDCtx()) == NULL)
        abort();
    buffer_reset(&unpacking->data);
    char *room = buffer_room(&unpacking->data, size);
    unpacking->data.size = size;
    return ZSTD_decompressDCtx(unpacking->decompressor, room, size, packed.data, packed.size) == size ||
           wire_malformed("compressed data", err);
}

/* What a call is for, and what it came to. */
struct errand {
    struct call call;
    struct receiver receiver; /* or else the output gathers in `result` */
    int64_t deadline_ms;      /* zero for none */
    struct buffer result;
    uint64_t job; /* it lasts only for a cut that was opened */
    uint64_t bytes_moved;
};

static bool gather(void *context, struct bytes data, struct error *err)
{
    struct buffer *result = context;
    if (result->size + data.size <= CALL_MAX_RESULT) {
        buffer_add(result, data);
        return true;
    }
    error_set(err, ERROR_BLOCKING, "the publisher's description of its tables takes more than %s",
              text_bytes(CALL_MAX_RESULT).text);
    error_hint(err, "Spread the tables over several publications.");
    return false;
}

static bool run(struct remote *remote, struct errand *errand, const struct stop *stop, struct error *err)
{
    if ((errand->job = link_begin_job(&remote->link, err)) == 0)
        return false;
    struct receiver to =
        errand->receiver.take != NULL ? errand->receiver : (struct receiver){gather, &errand->result};
    struct download *download = download_open(&remote->link, errand->job, &errand->call);
    struct unpacking unpacking = {0};
    struct frame frame;
    enum download_result result;
    int64_t deadline_ms = errand->deadline_ms != 0 ? errand->deadline_ms : NO_DEADLINE;
    do
        result = download_next(download, ZSTD_compressBound(remote->max_block_size), deadline_ms, stop,
                               &frame, err);
    while (result == DOWNLOAD_FRAME && unpack(remote, &unpacking, frame.payload, err) &&
           to.take(to.context, buffer_bytes(&unpacking.data), err));

    bool ok = result == DOWNLOAD_ENDED;
    if (result == DOWNLOAD_TOO_LARGE)
        too_large(remote, frame.payload.size, err);
    if (result == DOWNLOAD_NOTHING_YET) {
        error_set(err, ERROR_RETRY, "the publisher's answer has not come in time");
        error_hint(err, "The link may be slow or down. Narrow the query, or raise --timeout.");
    }
    /* Only a read under a cut can be stale, and only blocks can have a gap. */
    if (result == DOWNLOAD_FAILED &&
        (err->kind == ERROR_GAP || (err->kind == ERROR_STALE && errand->call.range.cut == 0)))
        err->kind = ERROR_RETRY;
    errand->bytes_moved = download_bytes_moved(download);
    download_close(download);
    ZSTD_freeDCtx(unpacking.decompressor);
    buffer_free(&unpacking.data);
    if (!ok || errand->call.kind != CALL_CUT)
        link_end_job(&remote->link, errand->job);
    return ok;
}

static bool finish(struct errand *errand, bool ok)
{
    buffer_free(&errand->result);
    return ok;
}

static struct schema *describe(struct feed *feed, const struct stop *stop, struct error *err)
{
    struct errand errand = {.call.kind = CALL_DESCRIBE};
    struct schema *schema = run(remote_of(feed), &errand, stop, err)
                                ? call_decode_schema(buffer_bytes(&errand.result), err)
                                : NULL;
    buffer_free(&errand.result);
    return schema;
}

static bool head(struct feed *feed, const struct stop *stop, struct marker *marker, struct error *err)
{
    struct errand errand = {.call.kind = CALL_HEAD};
    bool ok = run(remote_of(feed), &errand, stop, err);
    struct reader in = reader_of(buffer_bytes(&errand.result));
    *marker = marker_decode(&in);
    return finish(&errand, ok && ((!in.failed && marker->epoch != 0) || wire_malformed("a marker", err)));
}

static bool heartbeat(struct feed *feed, int64_t timeout_ms, const struct stop *stop, int64_t *time_us,
                      struct error *err)
{
    struct errand errand = {.call = {CALL_HEARTBEAT, .timeout_ms = timeout_ms}};
    bool ok = run(remote_of(feed), &errand, stop, err);
    struct reader in = reader_of(buffer_bytes(&errand.result));
    *time_us = (int64_t)reader_u64(&in);
    return finish(&errand, ok && (*time_us > 0 || wire_malformed("a time", err)));
}

static bool open_cut(struct feed *feed, const struct stop *stop, struct cut *cut, struct error *err)
{
    struct remote *remote = remote_of(feed);
    struct errand errand = {.call.kind = CALL_CUT};
    *cut = (struct cut){0};
    if (!run(remote, &errand, stop, err) || !call_decode_cut(buffer_bytes(&errand.result), cut, err)) {
        link_end_job(&remote->link, errand.job);
        link_tell(&remote->link);
        return finish(&errand, false);
    }
    pthread_mutex_lock(&remote->lock);
    struct open_cut *place = remote->cuts;
    while (place->id != 0) /* each has a job, so there is room */
        place++;
    *place = (struct open_cut){cut->id, errand.job};
    pthread_mutex_unlock(&remote->lock);
    return finish(&errand, true);
}

static void close_cut(struct feed *feed, uint64_t cut)
{
    struct remote *remote = remote_of(feed);
    pthread_mutex_lock(&remote->lock);
    for (struct open_cut *place = remote->cuts; place < remote->cuts + WIRE_MAX_JOBS; place++) {
        if (place->id == cut) {
            link_end_job(&remote->link, place->job);
            place->id = 0;
        }
    }
    pthread_mutex_unlock(&remote->lock);
    link_tell(&remote->link);
}

static bool read_range(struct feed *feed, const struct feed_range *range, struct receiver receiver,
                       const struct stop *stop, struct error *err)
{
    struct errand errand = {.call = {CALL_ROWS, .range = *range}, .receiver = receiver};
    return run(remote_of(feed), &errand, stop, err);
}

static bool hash_range(struct feed *feed, const struct feed_range *range, unsigned more_bits,
                       struct bucket *children, uint64_t *bytes_moved, const struct stop *stop,
                       struct error *err)
{
    struct errand errand = {.call = {CALL_HASHES, .range = *range, .more_bits = more_bits}};
    bool ok =
        run(remote_of(feed), &errand, stop, err) &&
        call_add_buckets(buffer_bytes(&errand.result), children, range->buckets.count << more_bits, err);
    *bytes_moved += errand.bytes_moved;
    return finish(&errand, ok);
}

bool remote_query(struct feed *feed, const char *question, int64_t deadline_ms, struct receiver receiver,
                  const struct stop *stop, struct error *err)
{
    struct errand errand = {
        .call = {CALL_QUERY, .question = question}, .receiver = receiver, .deadline_ms = deadline_ms};
    return run(remote_of(feed), &errand, stop, err);
}

/* Blocks */

static void end_reading(struct feed *feed)
{
    struct remote *remote = remote_of(feed);
    download_close(remote->blocks);
    link_end_job(&remote->link, remote->blocks_job);
    remote->blocks = NULL;
}

/* It waits for no reply: a gap shows at the first read. */
static bool seek(struct feed *feed, const struct marker *marker, const struct stop *stop, struct error *err)
{
    struct remote *remote = remote_of(feed);
    end_reading(feed);
    /* A target that was restored no longer has what it acknowledged. */
    link_acknowledge(&remote->link, &(struct marker){0});
    if (!stop_check(stop, err) || (remote->blocks_job = link_begin_job(&remote->link, err)) == 0)
        return false;
    remote->blocks =
        download_open(&remote->link, remote->blocks_job, &(struct call){CALL_BLOCKS, .marker = *marker});
    return true;
}

static bool read_block(struct feed *feed, int64_t timeout_ms, const struct stop *stop, struct bytes *block,
                       struct error *err)
{
    struct remote *remote = remote_of(feed);
    struct block_header header;
    struct frame frame;
    *block = (struct bytes){"", 0};
    switch (download_next(remote->blocks, remote->max_block_size, clock_steady_ms() + timeout_ms, stop,
                          &frame, err)) {
    case DOWNLOAD_NOTHING_YET:
        return true;
    case DOWNLOAD_TOO_LARGE:
        return too_large(remote, frame.payload.size, err);
    case DOWNLOAD_ENDED:
        return wire_malformed("an end of blocks", err);
    case DOWNLOAD_FAILED:
        err->kind = err->kind == ERROR_STALE ? ERROR_RETRY : err->kind;
        return false;
    case DOWNLOAD_FRAME:
        break;
    }
    /* The publisher checked it as it read it. So this is damage on the way, and no gap. */
    if (!block_verify(frame.payload, &header))
        return wire_malformed("a block", err);
    if (header.records_size > remote->max_block_size)
        return too_large(remote, header.records_size, err);
    download_persist(remote->blocks, header.is_continued);
    *block = frame.payload;
    return true;
}

static void acknowledge(struct feed *feed, const struct marker *marker)
{
    link_acknowledge(&remote_of(feed)->link, marker);
}

static enum feed_flow waiting_for(struct feed *feed, char *text, size_t size)
{
    return link_waiting_for(&remote_of(feed)->link, text, size);
}

static void close_feed(struct feed *feed)
{
    struct remote *remote = remote_of(feed);
    end_reading(feed);
    link_close(&remote->link);
    pthread_mutex_destroy(&remote->lock);
    free(remote);
}

struct feed *remote_feed(struct carrier *carrier, const struct remote_options *options)
{
    static const struct feed_operations operations = {
        .describe = describe,
        .head = head,
        .seek = seek,
        .read = read_block,
        .end_reading = end_reading,
        .acknowledge = acknowledge,
        .heartbeat = heartbeat,
        .open_cut = open_cut,
        .close_cut = close_cut,
        .read_range = read_range,
        .hash_range = hash_range,
        .waiting_for = waiting_for,
        .close = close_feed,
    };
    struct remote *remote = memory_new(sizeof *remote);
    remote->feed.ask = &operations;
    remote->max_block_size = options->max_block_size;
    link_open(&remote->link, carrier, options->subscription, options->stall_timeout_ms);
    pthread_mutex_init(&remote->lock, NULL);
    return &remote->feed;
}
