#include "publisher/capture/capture.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "publisher/capture/pace.h"
#include "publisher/capture/retention.h"
#include "publisher/snapshot/recent_commits.h"
#include "publisher/snapshot/writers.h"

#include <stdlib.h>

#define RETENTION_INTERVAL_MS 500

uint64_t capture_confirmable_lsn(const struct capture *capture)
{
    const struct publisher *publisher = capture->publisher;
    if (!capture->decoder->is_proven)
        return 0;
    struct marker head = journal_head(publisher->journal);
    head.commit.end_lsn = LESSER(head.commit.end_lsn, passed_keys_synced_lsn(capture->decoder->keys));
    if (publisher->config->durable || retention_source_is_overfull(publisher))
        return head.commit.end_lsn;
    return LESSER(head.commit.end_lsn, readers_applied_lsn(publisher->readers, head.epoch));
}

bool capture_check_slot(const struct capture *capture, const struct slot *slot, struct error *err)
{
    if (slot->exists && slot->confirmed_lsn <= capture->decoder->decoded_lsn)
        return true;
    error_set(err, ERROR_RETRY, "something else has moved or dropped the slot \"%s\"", capture->names.slot);
    return false;
}

bool capture_load_keys(struct capture *capture, struct error *err)
{
    bool ok = decoder_load_keys(capture->decoder, err);
    capture->publisher->is_loading_keys = passed_keys_are_loading(capture->decoder->keys);
    return ok;
}

/* Until the history is proven, the keys may be in the middle of what the slot repeats. */
static bool sync_keys(struct capture *capture, struct error *err)
{
    const struct decoder *decoder = capture->decoder;
    return passed_keys_sync(decoder->keys,
                            decoder->is_proven ? journal_head(capture->publisher->journal).commit.end_lsn : 0,
                            err);
}

bool capture_flush(struct capture *capture, struct error *err)
{
    struct publisher *publisher = capture->publisher;
    struct decoder *decoder = capture->decoder;
    int64_t now_ms = clock_steady_ms();
    bool retention_is_due =
        capture->unflushed_bytes >= 64 * KIB || now_ms - capture->retention_ms >= RETENTION_INTERVAL_MS;
    publisher->changes += decoder->changes;
    publisher->bytes += capture->unflushed_bytes;
    decoder->changes = 0;
    decoder->is_urgent = false;
    capture->unflushed_bytes = 0;
    if (retention_is_due)
        capture->retention_ms = now_ms;
    /* Keys come first, so that a snapshot for a notice in these blocks waits for them. */
    return capture_load_keys(capture, err) && builder_seal(decoder->builder, err) &&
           journal_sync(publisher->journal, err) && sync_keys(capture, err) &&
           (!retention_is_due || retention_run(publisher, &capture->journal_is_full, err));
}

/* A transaction that has begun to arrive is the next to commit, however long it takes. */
static void tell_snapshots(const struct capture *capture)
{
    const struct decoder *decoder = capture->decoder;
    if (decoder->is_proven)
        recent_commits_reach(capture->publisher->recent_commits,
                             decoder->in_transaction ? decoder->transaction.lsn : decoder->decoded_lsn);
}

void capture_reach(struct capture *capture, uint64_t lsn)
{
    decoder_reach(capture->decoder, lsn);
    tell_snapshots(capture);
}

bool capture_take(struct capture *capture, uint64_t lsn, struct bytes message, int64_t patience_ms,
                  struct error *err)
{
    struct decoder *decoder = capture->decoder;
    if (!decoder_take(decoder, lsn, message, err))
        return false;
    if (decoder->message.kind == MESSAGE_COMMIT && !decoder->is_repeat)
        recent_commits_add(capture->publisher->recent_commits, &decoder->transaction, decoder->has_effect);
    if (decoder->message.kind == MESSAGE_COMMIT || decoder->message.kind == MESSAGE_BEGIN)
        tell_snapshots(capture);
    if (capture->unflushed_bytes == 0)
        capture->unflushed_since_ms = clock_steady_ms();
    capture->unflushed_bytes += message.size;
    if (decoder->in_transaction)
        return true;
    bool is_due = decoder->is_urgent ||
                  capture->unflushed_bytes >= LESSER(capture->publisher->config->max_size / 8, 16 * MIB) ||
                  clock_steady_ms() - capture->unflushed_since_ms >= patience_ms;
    return !is_due || capture_flush(capture, err);
}

void capture_explain(const struct capture *capture, struct error *err)
{
    bool is_too_large =
        error_is_sqlstate(err, "54000") || strstr(err->message, "invalid memory alloc") != NULL;
    if (!is_too_large && !error_is_sqlstate(err, "22")) {
        /* Among these are a slot or a publication that has just gone, which the next connect repairs. */
        if (error_is_sqlstate(err, "42704") || error_is_sqlstate(err, "55000"))
            err->kind = ERROR_RETRY;
        return;
    }
    struct label table = relations_latest(capture->decoder->relations);
    err->kind = ERROR_BLOCKING;
    error_context(err, "cannot capture a row of %s", table.text[0] != '\0' ? table.text : "a table");
    error_table(err, table.text);
    error_detail(err, "%s The table named is the last that the source described.",
                 is_too_large ? "A row's text must stay under 1 GB, and a bytea doubles as text."
                              : "Text must be valid in UTF-8.");
    error_hint(
        err,
        "Mend the row or exclude the table, run SELECT pg_drop_replication_slot('%s') on the source, and "
        "resume. Runnel then reconciles.",
        capture->names.slot);
}

/* With no stream open, so that the source can shut down. */
static bool wait_for_room(struct capture *capture, struct error *err)
{
    struct publisher *publisher = capture->publisher;
    int64_t since_ms = clock_steady_ms();
    bool was_logged = false;
    while (capture->journal_is_full) {
        publisher->gear = "waiting";
        publisher->is_loading_keys = false; /* a subscriber may need a snapshot to make room */
        if (!was_logged && clock_steady_ms() - since_ms >= 2000 && retention_is_held_up(publisher, err)) {
            log_failure(LOG_LEVEL_WARNING, err);
            was_logged = true;
        }
        stop_sleep(capture->control->stop, 50);
        if (!stop_check(capture->control->stop, err) ||
            !retention_run(publisher, &capture->journal_is_full, err))
            return false;
    }
    return true;
}

static bool run_a_gear(struct capture *capture, struct error *err)
{
    struct publisher *publisher = capture->publisher;
    if (!wait_for_room(capture, err))
        return false;
    crash_point("gear_due");
    if (!slot_read(capture->control, capture->names.slot, &capture->slot, err))
        return false;
    bool bulk_decodes = !capture->prefers_stream && bulk_decode_is_due(capture, &capture->slot, false);
    capture->prefers_stream = false;
    publisher->gear = bulk_decodes ? "gulp" : "stream";
    return bulk_decodes ? bulk_decode_run(capture, err) : stream_run(capture, err);
}

static bool begin_recent_commits(const struct capture *capture, struct error *err)
{
    char *now = pg_query_text(capture->control, "SELECT pg_current_snapshot()", NO_PARAMS, err);
    json_t *writers = now != NULL ? writers_read(capture->control, WRITERS_MAYBE_COMMITTING, err) : NULL;
    if (writers != NULL) {
        recent_commits_begin(capture->publisher->recent_commits, visibility_parse(now), writers);
        tell_snapshots(capture);
    }
    free(now);
    return writers != NULL;
}

void capture_run(struct publisher *publisher, struct pg *primary, struct pg *control,
                 const struct source_names *names, const struct slot *slot, uint32_t timeline,
                 struct error *err)
{
    struct marker head = journal_head(publisher->journal);
    struct capture capture = {.publisher = publisher, .control = control, .names = *names, .slot = *slot};
    struct passed_keys *keys = passed_keys_open(primary, publisher->folder, head.epoch, err);
    if (keys == NULL)
        return;
    publisher->is_loading_keys = true;
    capture.decoder =
        decoder_new(builder_new(publisher->journal, timeline), relations_new(primary, publisher, names), keys,
                    names->slot, &head.commit, slot->confirmed_lsn);
    capture.decoder->publisher = publisher;
    capture.is_paced = pace_is_possible(control);
    bool ok = begin_recent_commits(&capture, err) && capture_flush(&capture, err) &&
              relations_load_tags(capture.decoder->relations, &head.commit, err);
    while (ok)
        ok = run_a_gear(&capture, err);
    publisher->gear = NULL;
    recent_commits_end(publisher->recent_commits);
    publisher->is_loading_keys = false;
    journal_roll_back(publisher->journal);
    decoder_free(capture.decoder);
    if (err->is_disk_failure) {
        struct error ignored; /* the failure in hand says more */
        (void)retention_free_all_read(publisher, &ignored);
    }
}
