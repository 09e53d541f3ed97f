#include "feed/remote.h"

#include "checkpoint/block.h"
#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/base/monitor.h"
#include "core/base/text.h"
#include "feed/download.h"

#include <stdlib.h>
#include <zstd.h>

/* A position in the blocks. It is its reading thread's. */
struct remote_reader {
    struct feed feed;
    struct remote *remote;
    enum call_kind kind;
    struct download *blocks;
    uint64_t job;
};

struct remote {
    struct remote_reader reader; /* first, for it has the feed */
    struct link link;
    size_t max_block_size;

    pthread_mutex_t lock;
    struct open_snapshot {
        uint64_t id;
        uint64_t job;
    } snapshots[WIRE_MAX_JOBS];
};

static struct remote *remote_of(struct feed *feed)
{
    return ((struct remote_reader *)feed)->remote;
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
struct exchange {
    struct call call;
    struct receiver receiver; /* or else the output gathers in `result` */
    int64_t deadline_ms;      /* zero for none */
    struct buffer result;
    uint64_t job; /* it lasts only for a snapshot that was opened */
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

static bool run(struct remote *remote, struct exchange *exchange, const struct stop *stop, struct error *err)
{
    if ((exchange->job = link_begin_job(&remote->link, err)) == 0)
        return false;
    struct receiver to =
        exchange->receiver.take != NULL ? exchange->receiver : (struct receiver){gather, &exchange->result};
    struct download *download = download_open(&remote->link, exchange->job, &exchange->call);
    struct unpacking unpacking = {0};
    struct frame frame;
    enum download_result result;
    int64_t deadline_ms = exchange->deadline_ms != 0 ? exchange->deadline_ms : NO_DEADLINE;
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
    /* Only a read under a snapshot can be stale, and only blocks can have a gap. */
    if (result == DOWNLOAD_FAILED &&
        (err->kind == ERROR_GAP || (err->kind == ERROR_OUTDATED && exchange->call.range.snapshot == 0)))
        err->kind = ERROR_RETRY;
    exchange->bytes_moved = download_bytes_moved(download);
    download_close(download);
    ZSTD_freeDCtx(unpacking.decompressor);
    buffer_free(&unpacking.data);
    if (!ok || exchange->call.kind != CALL_SNAPSHOT)
        link_end_job(&remote->link, exchange->job);
    return ok;
}

static bool finish(struct exchange *exchange, bool ok)
{
    buffer_free(&exchange->result);
    return ok;
}

static struct schema *describe(struct feed *feed, const struct stop *stop, struct error *err)
{
    struct exchange exchange = {.call.kind = CALL_DESCRIBE};
    struct schema *schema = run(remote_of(feed), &exchange, stop, err)
                                ? call_decode_schema(buffer_bytes(&exchange.result), err)
                                : NULL;
    buffer_free(&exchange.result);
    return schema;
}

static bool ask_for_marker(struct feed *feed, struct exchange exchange, const struct stop *stop,
                           struct marker *marker, struct error *err)
{
    bool ok = run(remote_of(feed), &exchange, stop, err);
    struct reader in = reader_of(buffer_bytes(&exchange.result));
    *marker = marker_decode(&in);
    bool is_sound = !in.failed && (marker->epoch != 0 || exchange.call.kind == CALL_END);
    return finish(&exchange, ok && (is_sound || wire_malformed("a marker", err)));
}

static bool head(struct feed *feed, const struct stop *stop, struct marker *marker, struct error *err)
{
    return ask_for_marker(feed, (struct exchange){.call.kind = CALL_HEAD}, stop, marker, err);
}

static bool find_end(struct feed *feed, int64_t timeout_ms, const struct stop *stop, struct marker *end,
                     struct error *err)
{
    return ask_for_marker(
        feed, (struct exchange){.call.kind = CALL_END, .deadline_ms = clock_steady_ms() + timeout_ms}, stop,
        end, err);
}

static bool next_start(struct feed *feed, const struct marker *after, const struct stop *stop,
                       struct marker *start, struct error *err)
{
    return ask_for_marker(feed, (struct exchange){.call = {CALL_NEXT_START, .marker = *after}}, stop, start,
                          err);
}

static bool heartbeat(struct feed *feed, int64_t timeout_ms, const struct stop *stop, int64_t *time_us,
                      struct error *err)
{
    struct exchange exchange = {.call = {CALL_HEARTBEAT, .timeout_ms = timeout_ms}};
    bool ok = run(remote_of(feed), &exchange, stop, err);
    struct reader in = reader_of(buffer_bytes(&exchange.result));
    *time_us = (int64_t)reader_u64(&in);
    return finish(&exchange, ok && (*time_us > 0 || wire_malformed("a time", err)));
}

static bool open_snapshot(struct feed *feed, const struct names *tables, const struct stop *stop,
                          struct snapshot *snapshot, struct error *err)
{
    struct remote *remote = remote_of(feed);
    struct exchange exchange = {.call = {CALL_SNAPSHOT, .tables = tables}};
    *snapshot = (struct snapshot){0};
    if (!run(remote, &exchange, stop, err) ||
        !call_decode_snapshot(buffer_bytes(&exchange.result), snapshot, err)) {
        link_end_job(&remote->link, exchange.job);
        link_tell(&remote->link);
        return finish(&exchange, false);
    }
    pthread_mutex_lock(&remote->lock);
    struct open_snapshot *place = remote->snapshots;
    while (place->id != 0) /* each has a job, so there is room */
        place++;
    *place = (struct open_snapshot){snapshot->id, exchange.job};
    pthread_mutex_unlock(&remote->lock);
    return finish(&exchange, true);
}

static void close_snapshot(struct feed *feed, uint64_t snapshot)
{
    struct remote *remote = remote_of(feed);
    pthread_mutex_lock(&remote->lock);
    for (struct open_snapshot *place = remote->snapshots; place < remote->snapshots + WIRE_MAX_JOBS;
         place++) {
        if (place->id == snapshot) {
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
    struct exchange exchange = {.call = {CALL_ROWS, .range = *range}, .receiver = receiver};
    return run(remote_of(feed), &exchange, stop, err);
}

static bool hash_range(struct feed *feed, const struct feed_range *range, unsigned more_bits,
                       struct bucket *children, uint64_t *bytes_moved, const struct stop *stop,
                       struct error *err)
{
    struct exchange exchange = {.call = {CALL_HASHES, .range = *range, .more_bits = more_bits}};
    bool ok =
        run(remote_of(feed), &exchange, stop, err) &&
        call_add_buckets(buffer_bytes(&exchange.result), children, range->buckets.count << more_bits, err);
    *bytes_moved += exchange.bytes_moved;
    return finish(&exchange, ok);
}

bool remote_query(struct feed *feed, const char *question, int64_t deadline_ms, struct receiver receiver,
                  const struct stop *stop, struct error *err)
{
    struct exchange exchange = {
        .call = {CALL_QUERY, .question = question}, .receiver = receiver, .deadline_ms = deadline_ms};
    return run(remote_of(feed), &exchange, stop, err);
}

/* Blocks */

static void end_reading(struct feed *feed)
{
    struct remote_reader *reader = (struct remote_reader *)feed;
    download_close(reader->blocks);
    link_end_job(&reader->remote->link, reader->job);
    reader->blocks = NULL;
}

/* It waits for no reply: a gap shows at the first read. */
static bool seek(struct feed *feed, const struct marker *marker, const struct stop *stop, struct error *err)
{
    struct remote_reader *reader = (struct remote_reader *)feed;
    struct link *link = &reader->remote->link;
    end_reading(feed);
    if (!stop_check(stop, err) || (reader->job = link_begin_job(link, err)) == 0)
        return false;
    reader->blocks = download_open(link, reader->job, &(struct call){reader->kind, .marker = *marker});
    return true;
}

static bool read_block(struct feed *feed, int64_t timeout_ms, const struct stop *stop, struct bytes *block,
                       struct error *err)
{
    struct remote *remote = remote_of(feed);
    struct download *blocks = ((struct remote_reader *)feed)->blocks;
    struct block_header header;
    struct frame frame;
    *block = (struct bytes){"", 0};
    switch (
        download_next(blocks, remote->max_block_size, clock_steady_ms() + timeout_ms, stop, &frame, err)) {
    case DOWNLOAD_NOTHING_YET:
        return true;
    case DOWNLOAD_TOO_LARGE:
        return too_large(remote, frame.payload.size, err);
    case DOWNLOAD_ENDED:
        return wire_malformed("an end of blocks", err);
    case DOWNLOAD_FAILED:
        err->kind = err->kind == ERROR_OUTDATED ? ERROR_RETRY : err->kind;
        return false;
    case DOWNLOAD_FRAME:
        break;
    }
    /* The publisher checked it as it read it. So this is damage on the way, and no gap. */
    if (!block_verify(frame.payload, &header))
        return wire_malformed("a block", err);
    if (header.records_size > remote->max_block_size)
        return too_large(remote, header.records_size, err);
    download_persist(blocks, header.is_continued);
    *block = frame.payload;
    return true;
}

static void close_reader(struct feed *feed)
{
    end_reading(feed);
    free(feed);
}

static struct feed *open_reader(struct feed *feed)
{
    static const struct feed_operations operations = {
        .seek = seek, .read = read_block, .end_reading = end_reading, .close = close_reader};
    struct remote_reader *reader = memory_new(sizeof *reader);
    *reader = (struct remote_reader){{&operations}, remote_of(feed), .kind = CALL_REPLAY};
    return &reader->feed;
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
        .end = find_end,
        .next_start = next_start,
        .seek = seek,
        .read = read_block,
        .end_reading = end_reading,
        .open_reader = open_reader,
        .acknowledge = acknowledge,
        .heartbeat = heartbeat,
        .open_snapshot = open_snapshot,
        .close_snapshot = close_snapshot,
        .read_range = read_range,
        .hash_range = hash_range,
        .waiting_for = waiting_for,
        .close = close_feed,
    };
    struct remote *remote = memory_new(sizeof *remote);
    remote->reader = (struct remote_reader){{&operations}, remote, .kind = CALL_BLOCKS};
    remote->max_block_size = options->max_block_size;
    link_open(&remote->link, carrier, options->subscription, options->stall_timeout_ms);
    pthread_mutex_init(&remote->lock, NULL);
    return &remote->reader.feed;
}
