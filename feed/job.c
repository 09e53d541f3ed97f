#include "feed/job.h"

#include "core/base/memory.h"
#include "core/base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <zstd.h>

#define ZSTD_LEVEL 1
#define READ_WAIT_MS 10000
/* A subscriber asks for no blocks while it writes a batch. Other jobs may hold locks on the source. */
#define BLOCKS_PATIENCE_MS 300000
#define PATIENCE_MS 60000

struct job *job_new(uint64_t id, struct bytes call, struct job_limits *limits)
{
    struct job *job = memory_new(sizeof *job);
    job->id = id;
    job->holds = 1;
    job->stop = stop_new(NULL);
    bool ok = call_decode(call, &job->arena, &job->call);
    bool is_stream = call_reads_blocks(&job->call);
    job->limits = limits;
    job->outbox = outbox_new(&limits->throttle, is_stream || job->call.kind == CALL_QUERY,
                             is_stream ? BLOCKS_PATIENCE_MS : PATIENCE_MS);
    if (ok)
        return job;
    job_release(job);
    return NULL;
}

void job_hold(struct job *job)
{
    job->holds++;
}

void job_release(struct job *job)
{
    if (job == NULL || atomic_fetch_sub(&job->holds, 1) > 1)
        return;
    outbox_free(job->outbox);
    stop_free(job->stop);
    arena_free(&job->arena);
    free(job);
}

static bool send_data(void *context, struct bytes data, struct error *err)
{
    struct job *job = context;
    struct buffer packed = {0};
    size_t room = ZSTD_compressBound(data.size);
    /* With a checksum, as a block has: not every link is under TLS. */
    if (job->compressor == NULL &&
        ((job->compressor = ZSTD_createCCtx()) == NULL ||
         ZSTD_isError(ZSTD_CCtx_setParameter(job->compressor, ZSTD_c_compressionLevel, ZSTD_LEVEL)) ||
         ZSTD_isError(ZSTD_CCtx_setParameter(job->compressor, ZSTD_c_checksumFlag, 1))))
        abort();
    packed.size = ZSTD_compress2(job->compressor, buffer_room(&packed, room), room, data.data, data.size);
    if (ZSTD_isError(packed.size))
        abort();
    bool ok = outbox_write(job->outbox, FRAME_DATA, buffer_bytes(&packed), job->stop, err);
    buffer_free(&packed);
    return ok;
}

static bool send_blocks(struct job *job, struct error *err)
{
    struct feed *feed = job->call.kind == CALL_REPLAY ? job->feed->ask->open_reader(job->feed) : job->feed;
    bool ok = feed->ask->seek(feed, &job->call.marker, job->stop, err);
    for (struct bytes block; ok;)
        ok = feed->ask->read(feed, READ_WAIT_MS, job->stop, &block, err) &&
             (block.size == 0 || outbox_write(job->outbox, FRAME_BLOCK, block, job->stop, err)) &&
             outbox_is_wanted(job->outbox, err);
    if (feed != job->feed)
        feed_close(feed);
    return false;
}

static bool describe(struct job *job, struct buffer *result, struct error *err)
{
    struct schema *schema = job->feed->ask->describe(job->feed, job->stop, err);
    if (schema != NULL)
        call_encode_schema(result, schema);
    schema_free(schema);
    return result->size > 0;
}

static bool find_marker(struct job *job, struct buffer *result, struct error *err)
{
    struct feed *feed = job->feed;
    struct marker found;
    if (!(job->call.kind == CALL_HEAD ? feed->ask->head(feed, job->stop, &found, err)
          : job->call.kind == CALL_END
              ? feed->ask->end(feed, 0, job->stop, &found, err)
              : feed->ask->next_start(feed, &job->call.marker, job->stop, &found, err)))
        return false;
    marker_encode(result, &found);
    return true;
}

static bool send_heartbeat(struct job *job, struct buffer *result, struct error *err)
{
    int64_t time_us;
    if (!job->feed->ask->heartbeat(job->feed, job->call.timeout_ms, job->stop, &time_us, err))
        return false;
    buffer_add_integer(result, (uint64_t)time_us, 8);
    return true;
}

static bool open_snapshot(struct job *job, struct buffer *result, struct error *err)
{
    struct snapshot snapshot;
    if (!job->feed->ask->open_snapshot(job->feed, job->call.tables, job->stop, &snapshot, err))
        return false;
    job->snapshot = snapshot.id;
    call_encode_snapshot(result, &snapshot);
    schema_free(snapshot.schema);
    return true;
}

static bool hash_range(struct job *job, struct buffer *result, struct error *err)
{
    const struct call *call = &job->call;
    size_t count = call->range.buckets.count << call->more_bits;
    struct bucket *children = memory_new(count * sizeof *children);
    uint64_t bytes_moved = 0; /* the subscriber counts those that cross its own link */
    bool ok = job->feed->ask->hash_range(job->feed, &call->range, call->more_bits, children, &bytes_moved,
                                         job->stop, err);
    call_encode_buckets(result, children, count);
    free(children);
    return ok;
}

static bool read_source(struct job *job, struct buffer *result, struct error *err)
{
    if (job->call.kind == CALL_DESCRIBE)
        return describe(job, result, err);
    if (job->call.kind == CALL_HASHES)
        return hash_range(job, result, err);
    return job->feed->ask->read_range(job->feed, &job->call.range, (struct receiver){send_data, job},
                                      job->stop, err);
}

static bool read_in_turn(struct job *job, struct buffer *result, struct error *err)
{
    struct job_limits *limits = job->limits;
    monitor_enter(&limits->monitor);
    while (limits->reading >= JOB_MAX_READING && monitor_wait(&limits->monitor, job->stop, NO_DEADLINE))
        continue;
    limits->reading++;
    monitor_leave(&limits->monitor);
    bool ok = stop_check(job->stop, err) && read_source(job, result, err);
    monitor_enter(&limits->monitor);
    limits->reading--;
    monitor_notify(&limits->monitor);
    monitor_leave(&limits->monitor);
    return ok;
}

static bool send_answer(void *context, struct bytes data, struct error *err)
{
    struct job *job = context;
    return outbox_is_wanted(job->outbox, err) && send_data(job, data, err);
}

static bool answer_query(struct job *job, struct error *err)
{
    struct job_limits *limits = job->limits;
    bool ok = atomic_fetch_add(&limits->queries, 1) < JOB_MAX_QUERIES;
    if (ok) {
        ok = limits->answerer.answer(limits->answerer.context, job->peer, job->call.question,
                                     (struct receiver){send_answer, job}, job->stop, err);
    } else {
        error_set(err, ERROR_RETRY, "the publisher is already answering %d queries of other agents",
                  JOB_MAX_QUERIES);
        error_hint(err, "End one of them, or try again in a minute.");
    }
    limits->queries--;
    return ok;
}

static bool carry_out(struct job *job, struct buffer *result, struct error *err)
{
    switch (job->call.kind) {
    case CALL_QUERY:
        return answer_query(job, err);
    case CALL_HEAD:
    case CALL_END:
    case CALL_NEXT_START:
        return find_marker(job, result, err);
    case CALL_BLOCKS:
    case CALL_REPLAY:
        return send_blocks(job, err);
    case CALL_HEARTBEAT:
        return send_heartbeat(job, result, err);
    case CALL_SNAPSHOT:
        return open_snapshot(job, result, err);
    default:
        return read_in_turn(job, result, err);
    }
}

static void run(void *argument)
{
    struct job *job = argument;
    struct buffer result = {0};
    struct error err;
    bool is_whole =
        carry_out(job, &result, &err) && (result.size == 0 || send_data(job, buffer_bytes(&result), &err));
    if (!is_whole && err.kind != ERROR_STOPPED) {
        buffer_reset(&result);
        wire_encode_error(&result, &err);
        is_whole = outbox_write(job->outbox, FRAME_ERROR, buffer_bytes(&result), job->stop, &err);
    }
    outbox_end(job->outbox, is_whole);
    ZSTD_freeCCtx(job->compressor);
    buffer_free(&result);
}

void job_start(struct job *job, struct feed *feed, const char *peer)
{
    job->feed = feed;
    job->peer = peer;
    job->thread = thread_start("job", run, job);
}

void job_cancel(struct job *job)
{
    stop_request(job->stop);
    thread_join(job->thread);
    outbox_end(job->outbox, false);
    if (job->snapshot != 0)
        job->feed->ask->close_snapshot(job->feed, job->snapshot);
}
