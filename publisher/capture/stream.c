/* The streaming gear: a walsender. */
#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/pg/lsn.h"
#include "core/pg/query.h"
#include "publisher/capture/capture.h"
#include "publisher/capture/pace.h"
#include "publisher/capture/retention.h"

#include <time.h>

#define TICK_MS 100
#define IDLE_TICK_MS 500
#define STATUS_INTERVAL_MS 500
/* Input that never pauses is flushed this often. */
#define STREAM_PATIENCE_MS 20
/* Heavy input that is late already may wait for a share of its lag, since the target writes large batches
 * more cheaply. */
#define BACKLOG_BYTES (64 * KIB)
#define BACKLOG_PATIENCE_MS 400
#define BACKLOG_PATIENCE_DIVISOR 3
/* Inside a long transaction a nap lets messages gather, which spares both sides a wake-up for each. */
#define NAP_AFTER_MESSAGES 64
#define NAP_US 200

struct stream {
    struct capture *capture;
    struct pg *pg;
    uint64_t confirmed_lsn;
    int64_t status_ms;
    int64_t tick_ms;
    uint64_t bytes_since_tick;
    uint64_t messages_in_transaction;
    int64_t sent_us; /* the latest message, by the source's clock */
    struct pace pace;
    bool bulk_decode_is_due;
    bool is_torn; /* a message was not taken whole */
};

static bool send_status(struct stream *stream, bool wants_reply, struct error *err)
{
    uint64_t lsn = GREATER(capture_confirmable_lsn(stream->capture), stream->confirmed_lsn);
    struct buffer status = {0};
    buffer_add_byte(&status, 'r');
    for (int position = 0; position < 3; position++) /* written, flushed, applied */
        buffer_add_integer(&status, lsn, 8);
    buffer_add_integer(&status, (uint64_t)(clock_wall_us() - PG_EPOCH_US), 8);
    buffer_add_byte(&status, wants_reply);
    /* Not pg_copy_put(): that would count our own sending as a sign of the server's life. */
    bool ok =
        PQputCopyData(stream->pg->conn, status.data, (int)status.size) == 1 && PQflush(stream->pg->conn) >= 0;
    buffer_free(&status);
    if (!ok)
        pg_error(stream->pg, NULL, err);
    if (ok && lsn > stream->confirmed_lsn)
        crash_point("wal_confirmed");
    stream->confirmed_lsn = lsn;
    stream->status_ms = clock_steady_ms();
    return ok;
}

static int64_t patience_ms(const struct stream *stream)
{
    const struct publication_config *config = stream->capture->publisher->config;
    if (config->mode == MODE_BATCH && !retention_source_is_overfull(stream->capture->publisher))
        return config->interval_ms;
    if (stream->capture->unflushed_bytes < BACKLOG_BYTES)
        return STREAM_PATIENCE_MS;
    int64_t lag_ms = (stream->sent_us - stream->capture->decoder->transaction.time_us) / 1000;
    return LESSER(GREATER(lag_ms / BACKLOG_PATIENCE_DIVISOR, STREAM_PATIENCE_MS), BACKLOG_PATIENCE_MS);
}

static bool take(struct stream *stream, struct bytes data, struct error *err)
{
    struct capture *capture = stream->capture;
    struct reader in = reader_of(data);
    uint8_t kind = reader_u8(&in);
    uint64_t lsn = reader_u64(&in);
    reader_bytes(&in, kind == 'w' ? 8 : 0);
    int64_t sent_us = (int64_t)(reader_u64(&in) + PG_EPOCH_US);
    if (kind == 'k') {
        capture_reach(capture, lsn);
        return reader_u8(&in) == 0 || send_status(stream, false, err);
    }
    stream->sent_us = sent_us;
    if (capture->is_paced)
        pace_note(&stream->pace, sent_us, data.size);
    stream->bytes_since_tick += data.size;
    stream->messages_in_transaction =
        capture->decoder->in_transaction ? stream->messages_in_transaction + 1 : 0;
    return capture_take(capture, lsn, reader_bytes(&in, in.left), patience_ms(stream), err);
}

static bool tick(struct stream *stream, int64_t now_ms, struct error *err)
{
    struct capture *capture = stream->capture;
    bool is_busy = stream->bytes_since_tick >= 32 * KIB;
    stream->tick_ms = now_ms;
    stream->bytes_since_tick = 0;
    /* Until the history is proven nothing is confirmed, so each change of gear would start from the
     * beginning. */
    if (is_busy && !stream->bulk_decode_is_due && capture->decoder->is_proven) {
        if (!slot_read(capture->control, capture->names.slot, &capture->slot, err))
            return false;
        stream->bulk_decode_is_due = bulk_decode_is_due(capture, &capture->slot, true);
    }
    bool is_quiet = now_ms - stream->pg->heard_ms >= stream->pg->address.stall_timeout_ms / 3;
    if (capture_confirmable_lsn(capture) > stream->confirmed_lsn ||
        now_ms - stream->status_ms >= STATUS_INTERVAL_MS)
        return send_status(stream, is_quiet, err);
    return true;
}

static bool has_input(const struct stream *stream)
{
    return stop_poll(NULL, PQsocket(stream->pg->conn), POLLIN, 0) == WAIT_READY;
}

static void nap(struct stream *stream)
{
    int64_t nap_us = pace_nap_us(&stream->pace, stream->sent_us, clock_steady_ms() * 1000);
    if (!stream->pace.is_dense && stream->capture->decoder->in_transaction &&
        stream->messages_in_transaction >= NAP_AFTER_MESSAGES && !has_input(stream))
        nap_us = NAP_US;
    if (nap_us > 0)
        nanosleep(&(struct timespec){.tv_nsec = nap_us * 1000}, NULL);
}

/* All that has been read from the socket is taken. */
static bool idle(struct stream *stream, struct error *err)
{
    struct capture *capture = stream->capture;
    int64_t timeout_ms = capture_confirmable_lsn(capture) > stream->confirmed_lsn ? TICK_MS : IDLE_TICK_MS;
    nap(stream);
    if (capture->decoder->in_transaction)
        return pg_wait(stream->pg, timeout_ms, err);
    if (passed_keys_have_work(capture->decoder->keys))
        return (capture->publisher->config->mode == MODE_BATCH ? capture_load_keys : capture_flush)(capture,
                                                                                                    err) &&
               pg_wait(stream->pg, 0, err);
    if (capture->unflushed_bytes > 0 &&
        (capture->publisher->config->mode == MODE_BATCH || patience_ms(stream) > STREAM_PATIENCE_MS)) {
        int64_t due_in_ms = capture->unflushed_since_ms + patience_ms(stream) - clock_steady_ms();
        if (due_in_ms > 0)
            return pg_wait(stream->pg, LESSER(due_in_ms, timeout_ms), err);
    } else if (capture->unflushed_bytes > 0 && has_input(stream)) {
        return pg_wait(stream->pg, 0, err);
    }
    bool had_work = capture->unflushed_bytes > 0;
    return capture_flush(capture, err) && pg_wait(stream->pg, had_work ? TICK_MS : timeout_ms, err);
}

static bool ended(struct stream *stream, struct error *err)
{
    PGresult *result = pg_last_result(stream->pg, err);
    if (result != NULL)
        error_set(err, ERROR_RETRY, "the source ended the stream");
    PQclear(result);
    capture_explain(stream->capture, err);
    return false;
}

static bool step(struct stream *stream, struct error *err)
{
    char *data;
    int size = PQgetCopyData(stream->pg->conn, &data, 1);
    if (size < 0)
        return ended(stream, err);
    if (size > 0) {
        stream->is_torn = !take(stream, (struct bytes){data, (size_t)size}, err);
        PQfreemem(data);
        return !stream->is_torn;
    }
    int64_t now_ms = clock_steady_ms();
    return (now_ms - stream->tick_ms < TICK_MS || tick(stream, now_ms, err)) && idle(stream, err);
}

static bool start(struct stream *stream, struct error *err)
{
    struct capture *capture = stream->capture;
    /* Until the history is proven, the slot must repeat what it has. */
    uint64_t from = capture->decoder->is_proven ? capture->decoder->decoded_lsn : 0;
    if (!slot_release(capture->control, capture->names.slot, err) ||
        (stream->pg = pg_open_beside(capture->control, PG_REPLICATION, err)) == NULL)
        return false;
    if (capture->is_paced)
        pace_narrow_window(stream->pg);
    if (pg_exec(
            stream->pg, err,
            "START_REPLICATION SLOT \"%s\" LOGICAL %s (proto_version '1', publication_names '\"%s\",\"%s\"', messages 'true')",
            capture->names.slot, lsn_format(from).text, capture->names.inserts, capture->names.updates))
        /* Now that we hold the slot, it cannot move unseen. */
        return slot_read(capture->control, capture->names.slot, &capture->slot, err) &&
               capture_check_slot(capture, &capture->slot, err);
    capture_explain(capture, err);
    return false;
}

/* Lets the walsender read the last status before the connection goes. */
static void finish(struct stream *stream)
{
    struct error ignored; /* an unconfirmed position is merely repeated */
    if (PQstatus(stream->pg->conn) != CONNECTION_OK || !send_status(stream, false, &ignored) ||
        PQputCopyEnd(stream->pg->conn, NULL) != 1)
        return;
    stream->pg->stop = NULL;
    stream->pg->heard_ms = clock_steady_ms();
    for (int64_t deadline_ms = clock_steady_ms() + TICK_MS; clock_steady_ms() < deadline_ms;) {
        char *data;
        int size = PQgetCopyData(stream->pg->conn, &data, 1);
        PQfreemem(data);
        if (size < 0 || (size == 0 && !pg_wait(stream->pg, 10, &ignored)))
            return;
    }
}

/* A long transaction looks like a backlog until it has ended, and a change of gear would decode it again. */
static bool is_over(struct stream *stream)
{
    struct capture *capture = stream->capture;
    if (capture->decoder->in_transaction)
        return false;
    stream->bulk_decode_is_due =
        stream->bulk_decode_is_due && bulk_decode_is_due(capture, &capture->slot, true);
    return stream->bulk_decode_is_due || capture->journal_is_full;
}

/* The slot would bring them again, but the source may be gone for good. */
static void keep_whole_transactions(struct stream *stream, const struct error *failure)
{
    struct capture *capture = stream->capture;
    struct error err;
    if (capture->unflushed_bytes > 0 && !stream->is_torn && !failure->is_disk_failure &&
        !capture->decoder->in_transaction && !passed_keys_have_work(capture->decoder->keys) &&
        !capture_flush(capture, &err))
        log_debug("%s", err.message);
}

bool stream_run(struct capture *capture, struct error *err)
{
    struct stream stream = {.capture = capture, .tick_ms = clock_steady_ms()};
    bool started = start(&stream, err);
    bool ok = started;
    while (ok && !is_over(&stream))
        ok = step(&stream, err);
    if (started && !ok)
        keep_whole_transactions(&stream, err);
    ok = ok && capture_flush(capture, err);
    if (started && (ok || err->kind == ERROR_STOPPED))
        finish(&stream);
    pg_close(stream.pg);
    return ok;
}

bool stream_confirm(struct capture *capture, struct error *err)
{
    struct stream stream = {.capture = capture};
    bool ok = start(&stream, err);
    if (ok)
        finish(&stream);
    pg_close(stream.pg);
    return ok;
}
