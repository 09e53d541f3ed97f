/* The publisher's answers to a feed, which in one process are the feed itself. */
#include "checkpoint/cursor.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "publisher/capture/retention.h"
#include "publisher/check.h"
#include "publisher/health.h"
#include "publisher/publisher.h"
#include "publisher/sieve.h"
#include "publisher/snapshot/ranges.h"
#include "publisher/snapshot/snapshots.h"

#include <stdlib.h>
#include <string.h>

#define READY_POLL_MS 20
#define HEARTBEAT_POLL_MS 2
#define MAX_READERS_OF_PEER 64
/* A subscriber that still wants the table asks far more often. */
#define LACK_SHOWN_MS 30000

struct local_feed {
    struct feed feed;
    struct publisher *publisher;
    char *reader;
    char *peer;
    struct sieve sieve;
    struct buffer sifted;
    struct cursor cursor;
    struct marker sought;

    /* Under the publisher's lock. */
    struct snapshot_lack lack;
    int64_t lack_ms;
};

static struct local_feed *local(struct feed *feed)
{
    return (struct local_feed *)feed;
}

static bool wait_for_capture(const struct publisher *publisher, const struct stop *stop, struct error *err)
{
    while (publisher->gear == NULL && stop_sleep(stop, READY_POLL_MS))
        continue;
    return stop_check(stop, err);
}

static void acknowledge(struct feed *feed, const struct marker *marker)
{
    struct publisher *publisher = local(feed)->publisher;
    struct segment segment;
    if (journal_segment_at(publisher->journal, marker->epoch, marker->commit.end_lsn, &segment))
        readers_advance(publisher->readers, local(feed)->reader, marker, segment.number);
}

static struct schema *describe(struct feed *feed, const struct stop *stop, struct error *err)
{
    const struct publisher *publisher = local(feed)->publisher;
    struct findings findings = {0};
    struct publisher_survey survey;
    check_for_feed(publisher->config, publisher->folder, stop, &findings, &survey);
    if (survey.schema == NULL && findings_pass(&findings, err))
        error_set(err, ERROR_RETRY, "the publisher cannot read its tables");
    findings_free(&findings);
    struct schema *schema = survey.schema != NULL ? schema_share(survey.schema) : NULL;
    publisher_survey_free(&survey);
    return schema;
}

/* A peer chooses the names of its subscriptions, and each is remembered until it is dropped. */
static bool enrol(const struct local_feed *feed, struct error *err)
{
    char *peer = memory_format("%.*s/", (int)strcspn(feed->reader, "/"), feed->reader);
    json_t *names = readers_list(feed->publisher->readers, peer);
    bool has_room = json_array_size(names) < MAX_READERS_OF_PEER;
    for (size_t i = 0; !has_room && i < json_array_size(names); i++)
        has_room = text_equal(json_string_value(json_array_get(names, i)), feed->reader);
    if (has_room) {
        readers_add(feed->publisher->readers, feed->reader);
        /* At once, or a restart would forget it. On a full disk reading must go on, and retention tries
         * again. */
        if (journal_head(feed->publisher->journal).epoch != 0 && !readers_save(feed->publisher->readers, err))
            log_debug("%s", err->message);
    } else {
        error_set(err, ERROR_BLOCKING,
                  "the publisher already keeps changes for %d subscriptions of this peer",
                  MAX_READERS_OF_PEER);
        error_hint(err,
                   "Give each subscriber a peer of its own, or run \"runnel drop %s/%.*s\" on the publisher.",
                   feed->publisher->config->name, (int)strlen(peer) - 1, peer);
    }
    json_decref(names);
    free(peer);
    return has_room;
}

static bool head(struct feed *feed, const struct stop *stop, struct marker *marker, struct error *err)
{
    struct publisher *publisher = local(feed)->publisher;
    if (!wait_for_capture(publisher, stop, err) || !enrol(local(feed), err))
        return false;
    *marker = journal_head(publisher->journal);
    return true;
}

static bool find_end(struct feed *feed, int64_t timeout_ms, const struct stop *stop, struct marker *end,
                     struct error *err)
{
    (void)timeout_ms;
    *end = journal_head(local(feed)->publisher->journal);
    return stop_check(stop, err);
}

static bool next_start(struct feed *feed, const struct marker *after, const struct stop *stop,
                       struct marker *start, struct error *err)
{
    struct journal *journal = local(feed)->publisher->journal;
    struct segment segment;
    if (!head(feed, stop, start, err))
        return false;
    uint64_t number =
        journal_segment_at(journal, after->epoch, after->commit.end_lsn, &segment) ? segment.number + 1 : 0;
    for (; journal_segment_from(journal, number, &segment); number = segment.number + 1) {
        if (segment.start.source_id == after->source_id &&
            segment.start.commit.end_lsn > after->commit.end_lsn) {
            *start = segment.start;
            break;
        }
    }
    return true;
}

static bool gap(const struct segment *last, const struct marker *marker, struct error *err)
{
    const char *reason = last->reason[0] != '\0' ? last->reason : reason_text(REASON_JOURNAL_IS_NEW);
    error_set(err, ERROR_GAP, "%s",
              last->start.epoch == marker->epoch
                  ? "the journal no longer has the changes that the target lacks"
                  : reason);
    return false;
}

/* A marker that this journal did not issue, or that lies past its end, may still be on the source's history:
 * after the loss of a state folder, say. Then the slot brings that commit again, and the reader checks it. */
static bool seek_by_lsn(struct local_feed *feed, const struct marker *marker, const struct stop *stop,
                        struct error *err)
{
    struct publisher *publisher = feed->publisher;
    struct segment last = {0};
    struct segment segment;
    if (!wait_for_capture(publisher, stop, err))
        return false;
    journal_last_segment(publisher->journal, &last);
    pthread_mutex_lock(&publisher->lock);
    uint64_t horizon_lsn = GREATER(publisher->horizon_lsn, journal_head(publisher->journal).commit.end_lsn);
    pthread_mutex_unlock(&publisher->lock);
    uint64_t lsn = marker->commit.end_lsn;
    if (marker->source_id != last.start.source_id || lsn > horizon_lsn ||
        !journal_segment_at(publisher->journal, last.start.epoch, lsn, &segment))
        return gap(&last, marker, err);
    /* From before the marker's own commit, so that the reader sees it. */
    return cursor_seek(&feed->cursor, &segment, marker->commit.lsn, err);
}

/* A journal that was restored with its source keeps its epoch, and may come to have another commit that ends
 * where the marker does. The reader would not see that one, if a block ends with it. */
static bool check_passed(const struct cursor *cursor, const struct marker *marker, struct error *err)
{
    const struct commit *passed = &cursor->passed.commit;
    if (passed->end_lsn != marker->commit.end_lsn || passed->lsn == 0 || marker->commit.lsn == 0 ||
        commit_equal(passed, &marker->commit))
        return true;
    error_set(err, ERROR_GAP, "%s", reason_text(REASON_DIVERGES));
    return false;
}

static bool seek(struct feed *feed, const struct marker *marker, const struct stop *stop, struct error *err)
{
    struct local_feed *self = local(feed);
    struct journal *journal = self->publisher->journal;
    struct segment segment;
    struct marker end = journal_head(journal);
    uint64_t lsn = marker->commit.end_lsn;
    self->sought = *marker;
    if (!enrol(self, err))
        return false;
    if (!journal_segment_at(journal, marker->epoch, lsn, &segment) ||
        (end.epoch == marker->epoch && lsn > end.commit.end_lsn))
        return seek_by_lsn(self, marker, stop, err);
    return cursor_seek(&self->cursor, &segment, lsn, err) && check_passed(&self->cursor, marker, err);
}

/* Of the block that the cursor has just read, what this reader may see. */
static bool hand_over(struct local_feed *feed, struct bytes *block, struct error *err)
{
    const struct cursor *cursor = &feed->cursor;
    readers_note_fetch(
        feed->publisher->readers, feed->reader,
        (struct block_end){cursor->passed.commit.end_lsn, cursor->segment, cursor->reader.offset});
    struct block_header header;
    if (block_read_header(*block, &header) && !sieve_applies(&feed->sieve, &header))
        return true;
    if (!sieve_block(&feed->sieve, *block, &feed->sifted)) {
        error_set(err, ERROR_GAP, "a block of the journal holds a malformed record");
        return false;
    }
    *block = buffer_bytes(&feed->sifted);
    return true;
}

static bool read_block(struct feed *feed, int64_t timeout_ms, const struct stop *stop, struct bytes *block,
                       struct error *err)
{
    struct local_feed *self = local(feed);
    for (;;) {
        enum cursor_result result = cursor_next(&self->cursor, stop, timeout_ms, block, err);
        if (result == CURSOR_BLOCK)
            return hand_over(self, block, err);
        if (result == CURSOR_NOTHING_YET)
            *block = (struct bytes){"", 0};
        if (result != CURSOR_EPOCH_ENDED)
            return result != CURSOR_FAILED;
        /* Whoever asks without waiting has changes in hand, and should apply those first. */
        *block = (struct bytes){"", 0};
        if (timeout_ms == 0)
            return true;
        if (self->cursor.passed.commit.end_lsn > self->sought.commit.end_lsn)
            self->sought = self->cursor.passed;
        if (!seek_by_lsn(self, &self->sought, stop, err))
            return false;
    }
}

static void end_reading(struct feed *feed)
{
    segment_reader_close(&local(feed)->cursor.reader);
}

static bool heartbeat(struct feed *feed, int64_t timeout_ms, const struct stop *stop, int64_t *time_us,
                      struct error *err)
{
    struct publisher *publisher = local(feed)->publisher;
    int64_t started_ms = clock_steady_ms();
    uint64_t request = 0;
    do {
        /* Not before: a heartbeat that precedes a new slot never arrives. */
        if (request == 0 && publisher->gear != NULL)
            request = publisher_request_heartbeat(publisher);
        pthread_mutex_lock(&publisher->lock);
        bool is_served = request != 0 && publisher->heartbeats.served >= request;
        bool is_hopeless = publisher->has_unpublished && publisher->unpublished.kind == ERROR_BLOCKING &&
                           request != 0 && publisher->heartbeats.tried >= request;
        *time_us = publisher->heartbeats.time_us;
        if (is_hopeless)
            *err = publisher->unpublished;
        pthread_mutex_unlock(&publisher->lock);
        if (is_served || is_hopeless)
            return is_served;
    } while (clock_steady_ms() - started_ms < timeout_ms &&
             stop_sleep(stop, request != 0 ? HEARTBEAT_POLL_MS : READY_POLL_MS));
    if (stop_check(stop, err))
        error_set(err, ERROR_RETRY, "the publisher has sent no heartbeat in time");
    return false;
}

/* A snapshot of other tables says nothing of the one that was lacking. */
static void note_lack(struct local_feed *feed, const struct names *tables, const struct snapshot_lack *lack)
{
    pthread_mutex_lock(&feed->publisher->lock);
    if (lack->table.text[0] != '\0' && !text_equal(lack->waiting_for, feed->lack.waiting_for))
        log_info("waiting for %s", lack->waiting_for);
    if (lack->table.text[0] != '\0' || tables == NULL || names_contain(tables, feed->lack.table.text)) {
        feed->lack = *lack;
        feed->lack_ms = clock_steady_ms();
    }
    pthread_mutex_unlock(&feed->publisher->lock);
}

static bool open_snapshot(struct feed *feed, const struct names *tables, const struct stop *stop,
                          struct snapshot *snapshot, struct error *err)
{
    struct snapshot_lack lack;
    struct publisher *publisher = local(feed)->publisher;
    if (!wait_for_capture(publisher, stop, err))
        return false;
    bool takes_turn = local(feed)->sieve.has_rules;
    if (takes_turn && !snapshots_await_turn(publisher->snapshots, stop, err))
        return false;
    publisher->snapshots_opening++;
    bool ok = snapshots_open(publisher, feed, tables, stop, snapshot, &lack, err);
    if (takes_turn)
        snapshots_end_turn(publisher->snapshots);
    publisher->snapshots_opened++;
    publisher->snapshots_opening--;
    if (!ok)
        return false;
    note_lack(local(feed), tables, &lack);
    if (tables == NULL)
        publisher->owes_sequences = true;
    publisher_request_heartbeat(publisher);
    return true;
}

static void close_snapshot(struct feed *feed, uint64_t snapshot)
{
    snapshots_close(local(feed)->publisher->snapshots, feed, snapshot);
}

static bool read_range(struct feed *feed, const struct feed_range *range, struct receiver receiver,
                       const struct stop *stop, struct error *err)
{
    return ranges_read(local(feed)->publisher, local(feed)->peer, range, receiver, stop, err);
}

static bool hash_range(struct feed *feed, const struct feed_range *range, unsigned more_bits,
                       struct bucket *children, uint64_t *bytes_moved, const struct stop *stop,
                       struct error *err)
{
    return ranges_hash(local(feed)->publisher, local(feed)->peer, range, more_bits, children, bytes_moved,
                       stop, err);
}

static enum feed_flow waiting_for(struct feed *feed, char *text, size_t size)
{
    struct publisher *publisher = local(feed)->publisher;
    struct error full;
    bool is_held_up = retention_is_held_up(publisher, &full);
    bool is_capturing = publisher_is_capturing(publisher);
    pthread_mutex_lock(&publisher->lock);
    if (publisher->waiting_backend != 0 && publisher->waiting_for[0] != '\0')
        text_copy(text, size, publisher->waiting_for);
    else if (!is_capturing)
        text_format(text, size, "the publication %s, which is paused, blocked or without its source",
                    publisher->config->name);
    else if (publisher->is_replay_paused)
        text_copy(text, size, HEALTH_PAUSED_REPLAY);
    else if (is_held_up)
        text_format(text, size, "room at the publisher, where %s", full.message);
    else if (publisher->has_unpublished)
        text_format(text, size, "a table to be published (%s)", publisher->unpublished.message);
    else if (clock_steady_ms() - local(feed)->lack_ms < LACK_SHOWN_MS)
        text_copy(text, size, local(feed)->lack.waiting_for);
    else
        text[0] = '\0';
    pthread_mutex_unlock(&publisher->lock);
    return is_capturing && !is_held_up ? FEED_FLOWING : FEED_DRY;
}

static void close_feed(struct feed *feed)
{
    struct local_feed *self = local(feed);
    close_snapshot(feed, 0);
    cursor_close(&self->cursor);
    buffer_free(&self->sifted);
    free(self->peer);
    free(self->reader);
    free(self);
}

static struct feed *open_reader(struct feed *feed)
{
    return publisher_feed(local(feed)->publisher, local(feed)->reader, local(feed)->peer);
}

struct feed *publisher_feed(struct publisher *publisher, const char *reader, const char *peer)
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
    struct local_feed *feed = memory_new(sizeof *feed);
    feed->feed.ask = &operations;
    feed->publisher = publisher;
    feed->reader = memory_string(reader);
    feed->peer = peer != NULL ? memory_string(peer) : NULL;
    feed->sieve = sieve_for(publisher->config, feed->peer);
    cursor_open(&feed->cursor, publisher->journal);
    return &feed->feed;
}
