#include "feed/download.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/memory.h"
#include "core/base/monitor.h"
#include "core/base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

#define SMALLEST_PART (16 * KIB)
/* Every download may always have one part of this size, outside the budget. */
#define FREE_PART (64 * KIB)
#define BUDGET_BYTES (48 * MIB)
/* Parts that are not next in line get only this much of it, so that a few downloads cannot take all. */
#define BUDGET_AHEAD_BYTES (32 * MIB)
#define QUICK_MS 2000
#define GROWTH 4
/* A first reply soon says what the publisher is waiting for. */
#define FIRST_WAIT_MS 1000
#define RETRY_PAUSE_MS 250

static _Atomic size_t budget_used;

/* One part, which a thread of its own fetches. */
struct fetch {
    struct download *download;
    struct wire_request request;
    size_t reserved;
    pthread_t thread;
    struct buffer message;
    struct wire_reply reply;
    struct error *failure;
    bool is_done; /* under the lock. From then on the rest is the reader's. */
};

struct download {
    struct link *link;
    uint64_t job;
    struct buffer call;
    bool is_stream;
    struct stop *stop;
    _Atomic bool persists;
    _Atomic bool is_in_frame;

    struct monitor monitor;
    struct fetch fetches[WIRE_MAX_WINDOW]; /* by their number, in a ring */
    uint64_t asked;
    uint64_t received;
    size_t window;
    bool is_behind;
    bool has_end; /* the last part or a failure has come */

    /* The reader's. */
    struct buffer frame;
    uint32_t maker;
    bool is_frame_out;
    bool has_ended;
    uint64_t bytes_moved;
};

/* Fetching */

static bool reserve(struct fetch *fetch, size_t size, size_t limit)
{
    if (atomic_fetch_add(&budget_used, size) + size > limit) {
        budget_used -= size;
        return false;
    }
    fetch->reserved = size;
    return true;
}

static void shrink_reservation(struct fetch *fetch, size_t size)
{
    budget_used -= fetch->reserved - LESSER(fetch->reserved, size);
    fetch->reserved = LESSER(fetch->reserved, size);
}

static uint32_t part_size(const struct link *link)
{
    return (uint32_t)GREATER(link->part_size, SMALLEST_PART);
}

static bool ask_until_answered(struct fetch *fetch, struct error *err)
{
    struct download *download = fetch->download;
    struct link *link = download->link;
    struct wire_request *request = &fetch->request;
    bool is_curious = download->is_stream ? !link->is_capturing : request->part == 0;
    int64_t heard_ms = clock_steady_ms();
    for (int failures = 0;; is_curious = false) {
        request->wait_ms = wire_wait_ms(is_curious ? LESSER(2LL * FIRST_WAIT_MS, link->stall_timeout_ms)
                                                   : link->stall_timeout_ms);
        enum exchange_result result =
            link_ask(link, request, download->stop, &fetch->message, &fetch->reply, err);
        if (result == EXCHANGE_DONE && fetch->reply.kind != REPLY_PENDING)
            return true;
        if (result == EXCHANGE_DONE) {
            /* An idle source must not hold the budget. */
            if (download->is_stream && failures == 0) {
                request->max_size = (uint32_t)LESSER(request->max_size, FREE_PART);
                shrink_reservation(fetch, 0);
            }
            failures = 0;
            heard_ms = clock_steady_ms();
            continue;
        }
        bool persists = failures++ == 0 || download->persists || download->is_in_frame;
        if (result == EXCHANGE_REFUSED || !persists || clock_steady_ms() - heard_ms >= link->stall_timeout_ms)
            return false;
        stop_sleep(download->stop, failures > 1 ? RETRY_PAUSE_MS : 0);
    }
}

static void adapt(struct download *download, const struct fetch *fetch, int64_t elapsed_ms)
{
    struct link *link = download->link;
    download->is_behind = fetch->reply.has_more;
    if (!fetch->reply.has_more) {
        download->window = GREATER(download->window - 1, 1);
    } else if (elapsed_ms < LESSER(QUICK_MS, link->stall_timeout_ms / 4)) {
        link->part_size =
            (uint32_t)LESSER(GREATER(GROWTH * fetch->reply.content.size, part_size(link)), WIRE_MAX_PART);
        download->window = LESSER(download->window + 2, test_size("RUNNEL_WINDOW", WIRE_MAX_WINDOW));
    } else if (download->window > 2) {
        download->window /= 2;
    } else {
        link->part_size = part_size(link) / 2;
    }
}

static void ask_ahead(struct download *download);

static void fetch_part(void *argument)
{
    struct fetch *fetch = argument;
    struct download *download = fetch->download;
    struct error err;
    int64_t started_ms = clock_steady_ms();
    bool ok = ask_until_answered(fetch, &err);
    shrink_reservation(fetch, ok ? fetch->reply.content.size : 0);
    if (!ok) {
        fetch->failure = memory_new(sizeof err);
        *fetch->failure = err;
        if (err.kind != ERROR_STOPPED)
            download->link->part_size = 0;
    }
    monitor_enter(&download->monitor);
    if (ok)
        adapt(download, fetch, clock_steady_ms() - started_ms);
    download->has_end |= !ok || fetch->reply.kind == REPLY_LAST_PART;
    fetch->is_done = true;
    ask_ahead(download);
    monitor_notify(&download->monitor);
    monitor_leave(&download->monitor);
}

/* With the lock. */
static void ask_ahead(struct download *download)
{
    while (!download->has_end && download->asked - download->received < download->window) {
        struct fetch *fetch = &download->fetches[download->asked % WIRE_MAX_WINDOW];
        uint32_t size = part_size(download->link);
        bool is_next = download->asked == download->received;
        *fetch = (struct fetch){.download = download};
        if (!download->is_behind || !reserve(fetch, size, is_next ? BUDGET_BYTES : BUDGET_AHEAD_BYTES)) {
            if (!is_next)
                return;
            size = (uint32_t)LESSER(size, FREE_PART);
        }
        fetch->request = (struct wire_request){
            .job = download->job, .part = download->asked, .received = download->received, .max_size = size};
        if (download->asked++ == 0)
            fetch->request.call = buffer_bytes(&download->call);
        fetch->thread = thread_start("fetch", fetch_part, fetch);
    }
}

struct download *download_open(struct link *link, uint64_t job, const struct call *call)
{
    struct download *download = memory_new(sizeof *download);
    *download = (struct download){.link = link,
                                  .job = job,
                                  .is_stream = call_reads_blocks(call),
                                  .stop = stop_new(NULL),
                                  .window = 1,
                                  .is_behind = call->kind == CALL_ROWS || call->kind == CALL_HASHES};
    download->persists = download->is_behind;
    call_encode(&download->call, call);
    download->bytes_moved = download->call.size;
    monitor_open(&download->monitor);
    monitor_enter(&download->monitor);
    ask_ahead(download);
    monitor_leave(&download->monitor);
    return download;
}

static void finish_fetch(struct fetch *fetch)
{
    thread_join(fetch->thread);
    shrink_reservation(fetch, 0);
    buffer_free(&fetch->message);
    free(fetch->failure);
}

void download_close(struct download *download)
{
    if (download == NULL)
        return;
    monitor_enter(&download->monitor);
    download->has_end = true;
    monitor_leave(&download->monitor);
    stop_request(download->stop);
    for (uint64_t part = download->received; part < download->asked; part++)
        finish_fetch(&download->fetches[part % WIRE_MAX_WINDOW]);
    monitor_close(&download->monitor);
    stop_free(download->stop);
    buffer_free(&download->frame);
    buffer_free(&download->call);
    free(download);
}

void download_persist(struct download *download, bool on)
{
    download->persists = on;
}

uint64_t download_bytes_moved(const struct download *download)
{
    return download->bytes_moved;
}

/* Reading */

static void pass_part(struct download *download, struct fetch *fetch)
{
    download->has_ended = fetch->reply.kind == REPLY_LAST_PART;
    finish_fetch(fetch);
    monitor_enter(&download->monitor);
    download->received++;
    ask_ahead(download);
    monitor_leave(&download->monitor);
}

/* Until the frame in hand has `size` bytes, which is DOWNLOAD_FRAME. */
static enum download_result fill(struct download *download, size_t size, int64_t deadline_ms,
                                 const struct stop *stop, struct error *err)
{
    struct buffer *frame = &download->frame;
    while (frame->size < size) {
        if (download->has_ended)
            return frame->size == 0 || wire_malformed("a frame", err) ? DOWNLOAD_ENDED : DOWNLOAD_FAILED;
        struct fetch *fetch = &download->fetches[download->received % WIRE_MAX_WINDOW];
        download->is_in_frame = frame->size > 0;
        monitor_enter(&download->monitor);
        while (!fetch->is_done && monitor_wait(&download->monitor, stop, deadline_ms))
            continue;
        bool is_done = fetch->is_done;
        monitor_leave(&download->monitor);
        if (!stop_check(stop, err))
            return DOWNLOAD_FAILED;
        if (!is_done)
            return DOWNLOAD_NOTHING_YET;
        if (fetch->failure != NULL) {
            *err = *fetch->failure;
            return DOWNLOAD_FAILED;
        }
        if (download->received == 0)
            download->maker = fetch->reply.maker;
        if (download->maker != fetch->reply.maker) {
            error_set(err, ERROR_RETRY, "another publisher has taken the place of the one that was asked");
            return DOWNLOAD_FAILED;
        }
        struct reader in = reader_of(fetch->reply.content);
        buffer_add(frame, reader_bytes(&in, LESSER(in.left, size - frame->size)));
        download->bytes_moved += fetch->reply.content.size - in.left;
        fetch->reply.content = reader_bytes(&in, in.left);
        if (fetch->reply.content.size == 0)
            pass_part(download, fetch);
    }
    return DOWNLOAD_FRAME;
}

enum download_result download_next(struct download *download, size_t max_size, int64_t deadline_ms,
                                   const struct stop *stop, struct frame *frame, struct error *err)
{
    if (download->is_frame_out)
        buffer_free(&download->frame);
    download->is_frame_out = false;
    enum download_result result = fill(download, FRAME_HEADER_SIZE, deadline_ms, stop, err);
    if (result != DOWNLOAD_FRAME)
        return result;
    struct reader header = reader_of(buffer_bytes(&download->frame));
    frame->kind = (enum frame_kind)reader_u8(&header);
    frame->payload.size = reader_u32(&header);
    if (frame->payload.size > max_size)
        return DOWNLOAD_TOO_LARGE;
    result = fill(download, FRAME_HEADER_SIZE + frame->payload.size, deadline_ms, stop, err);
    if (result != DOWNLOAD_FRAME)
        return result;

    download->is_frame_out = true;
    download->is_in_frame = false;
    frame->payload.data = download->frame.data + FRAME_HEADER_SIZE;
    if (frame->kind == FRAME_ERROR)
        wire_decode_error(frame->payload, err);
    else if (frame->kind != (download->is_stream ? FRAME_BLOCK : FRAME_DATA))
        wire_malformed("a frame", err);
    else
        return DOWNLOAD_FRAME;
    return DOWNLOAD_FAILED;
}
