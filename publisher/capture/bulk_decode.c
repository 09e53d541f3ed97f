/* The gulping gear: the SQL decoding function, under COPY, on a temporary copy of the slot. Reading consumes
 * that copy, and the real slot is advanced only after the journal is synced. */
#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/random.h"
#include "core/pg/lsn.h"
#include "core/pg/query.h"
#include "publisher/capture/capture.h"
#include "publisher/capture/spill.h"
#include "publisher/catalog/publications.h"

#include <stdlib.h>

/* Each bulk decode re-reads WAL from the slot's restart_lsn, which speaks for few of them. But it yields
 * nothing until it is whole, so the subscriber idles through the first. Therefore the first two have a third
 * and two thirds of the full size, and run side by side. */
#define BULK_DECODES_PER_BACKLOG 3
#define SMALLEST_BULK_DECODE (8 * MIB)
#define LARGEST_BULK_DECODE (512 * MIB)
#define LONGEST_REREAD (2 * GIB)
#define LEAST_YIELD_DIVISOR 256
#define BULK_DECODE_PATIENCE_MS 100
#define ADVANCE_INTERVAL_MS 10000
#define REST_AFTER_FAILURE_MS 60000

/* A bulk decode aims at this share of what spill.h allows. One that passes the limit is asked for again at a
 * fraction of its size, unless it is so small a part of the limit that the stream is the better gear. */
#define SPILL_SHARE 0.875
#define SHRINK_AFTER_OVERFLOW 4
#define DENSEST_BULK_DECODE 16
#define IN_MEMORY_DIVISOR 8 /* a bulk decode under this part of the limit needs no file */
/* What a row takes in the source's file beyond its size in COPY. */
#define STORED_ROW_OVERHEAD 16

#define COPY_SIGNATURE_SIZE 19

/* A connection, and its temporary slot. */
struct lane {
    struct pg *pg;
    char slot_name[40];
    struct slot slot; /* as last read */
    uint64_t from;    /* of the bulk decode that it has asked for */
    uint64_t size;
};

struct bulk_decode {
    struct capture *capture;
    struct lane lane;
    struct lane ahead; /* decodes the next bulk decode meanwhile, if it has a connection */
    struct spill *spill;
    bool has_looked_ahead;
    bool has_signature;
    bool capture_failed; /* as opposed to the source */
    int64_t advanced_ms;
    uint64_t asked; /* how many so far */
    uint64_t yield; /* bytes, of the last */
    uint64_t rows;  /* of the last */
    uint64_t share; /* of the backlog that it began with */
};

static uint64_t distance(uint64_t from, uint64_t to)
{
    return to > from ? to - from : 0;
}

static bool pays_from(const struct capture *capture, const struct slot *slot, uint64_t decoded_lsn,
                      bool is_streaming)
{
    uint64_t lag = distance(decoded_lsn, slot->readable_lsn);
    uint64_t reread = distance(slot->restart_lsn, decoded_lsn);
    /* A paced stream is only a little slower than a bulk decode, and has nothing to re-read once it runs. */
    uint64_t least = is_streaming && capture->is_paced ? GREATER(32 * MIB, reread) : 4 * MIB;
    return publications_server_is_fixed(capture->control->version) &&
           clock_steady_ms() >= capture->publisher->no_bulk_decode_before_ms &&
           lag >= test_size("RUNNEL_BULK_DECODE_BYTES", least) && lag >= reread / 4 &&
           reread <= LONGEST_REREAD;
}

bool bulk_decode_is_due(const struct capture *capture, const struct slot *slot, bool is_streaming)
{
    return pays_from(capture, slot, capture->decoder->decoded_lsn, is_streaming);
}

static bool open_lane(const struct capture *capture, struct lane *lane, const char *original,
                      struct error *err)
{
    text_format(lane->slot_name, sizeof lane->slot_name, "runnel_gulp_%016llx",
                (unsigned long long)random_id());
    lane->pg = pg_open_beside(capture->control, PG_SQL, err);
    return lane->pg != NULL &&
           pg_exec(lane->pg, err,
                   "SET work_mem = '%llukB'; SELECT pg_copy_logical_replication_slot('%s', '%s', true)",
                   (unsigned long long)(spill_limit_bytes() / IN_MEMORY_DIVISOR / KIB), original,
                   lane->slot_name) &&
           slot_read(lane->pg, lane->slot_name, &lane->slot, err);
}

static void close_lane(const struct bulk_decode *bulk_decode, struct lane *lane)
{
    spill_end(bulk_decode->spill, lane->pg);
    pg_close(lane->pg);
    lane->pg = NULL;
}

/* How much WAL the bulk decode that is being asked for covers, starting at `from`. */
static uint64_t choose_size(const struct bulk_decode *bulk_decode, const struct slot *slot, uint64_t from)
{
    uint64_t smallest = test_size("RUNNEL_SMALLEST_BULK_DECODE", SMALLEST_BULK_DECODE);
    uint64_t reread = distance(slot->restart_lsn, from);
    uint64_t full_size = LESSER(GREATER(bulk_decode->share, reread / 2), LARGEST_BULK_DECODE);
    uint64_t thirds = LESSER(bulk_decode->asked, 3);
    uint64_t size = GREATER(full_size / 3 * thirds, smallest);

    /* A small rest would not be worth a bulk decode, and would be left to the slower gear. So it comes along.
     */
    uint64_t small_rest = GREATER(LESSER(size / 2, 8 * smallest), thirds == 3 ? 4 * smallest : smallest);
    uint64_t backlog = distance(from, slot->readable_lsn);
    size = backlog < size + small_rest ? backlog : size;

    double density = bulk_decode->capture->bulk_decode_density;
    double room = SPILL_SHARE * (double)spill_limit_bytes();
    return density * (double)size > room ? GREATER((uint64_t)(room / density), smallest) : size;
}

static bool ask(struct bulk_decode *bulk_decode, struct lane *lane, uint64_t from, struct error *err)
{
    const struct capture *capture = bulk_decode->capture;
    bulk_decode->asked++;
    lane->from = from;
    lane->size = choose_size(bulk_decode, &lane->slot, from);
    /* What is readable may end before `from`, if a synchronized standby has fallen behind. */
    uint64_t end_lsn = LESSER(from + lane->size, lane->slot.readable_lsn);
    char *sql = memory_format(
        "COPY (SELECT lsn, data FROM pg_logical_slot_get_binary_changes('%s', '%s', NULL, 'proto_version', '1',"
        " 'publication_names', '\"%s\",\"%s\"', 'messages', 'true')) TO STDOUT (FORMAT binary)",
        lane->slot_name, lsn_format(end_lsn).text, capture->names.inserts, capture->names.updates);
    bool ok = spill_begin(bulk_decode->spill, lane->pg, err) && pg_copy_ask(lane->pg, sql, err);
    free(sql);
    return ok;
}

static bool skip_to(struct lane *lane, uint64_t lsn, struct error *err)
{
    return lsn <= lane->slot.confirmed_lsn || (pg_run(lane->pg, "SELECT pg_replication_slot_advance($1, $2)",
                                                      PARAMS(lane->slot_name, lsn_format(lsn).text), err) &&
                                               slot_read(lane->pg, lane->slot_name, &lane->slot, err));
}

/* Starts on the next bulk decode, with a copy of the slot `original` that is moved to the end of the one in
 * hand. The source's last free slot is left for others. If anything fails, the next bulk decode merely
 * waits its turn. */
static void look_ahead(struct bulk_decode *bulk_decode, const char *original)
{
    const struct capture *capture = bulk_decode->capture;
    struct lane *ahead = &bulk_decode->ahead;
    struct error ignored;
    bool has_room;
    uint64_t end_lsn = bulk_decode->lane.from + bulk_decode->lane.size;
    bulk_decode->has_looked_ahead = true;
    if (!pg_query_bool(
            capture->control,
            "SELECT count(*) + 2 <= current_setting('max_replication_slots')::int FROM pg_replication_slots",
            NO_PARAMS, &has_room, &ignored) ||
        !has_room || !open_lane(capture, ahead, original, &ignored) ||
        !pays_from(capture, &ahead->slot, end_lsn, false) || !skip_to(ahead, end_lsn, &ignored) ||
        !ask(bulk_decode, ahead, ahead->slot.confirmed_lsn, &ignored))
        close_lane(bulk_decode, ahead);
}

/* A row of binary COPY: a count of two, then the LSN and the message, each after its length. The first
 * follows the file's signature. */
static bool take_row(void *context, struct bytes row, struct error *err)
{
    struct bulk_decode *bulk_decode = context;
    struct capture *capture = bulk_decode->capture;
    struct reader in = reader_of(row);
    if (!bulk_decode->has_signature)
        spill_end(bulk_decode->spill, bulk_decode->lane.pg);
    reader_bytes(&in, bulk_decode->has_signature ? 0 : COPY_SIGNATURE_SIZE);
    bulk_decode->has_signature = true;
    bulk_decode->yield += row.size;
    bulk_decode->rows++;
    if (reader_u16(&in) == UINT16_MAX)
        return true;
    /* A bulk decode is whole before its first row comes, so its own slot is at its end by now. */
    if (!bulk_decode->has_looked_ahead && bulk_decode->yield >= bulk_decode->lane.size / LEAST_YIELD_DIVISOR)
        look_ahead(bulk_decode, bulk_decode->lane.slot_name);
    reader_u32(&in);
    uint64_t lsn = reader_u64(&in);
    bulk_decode->capture_failed =
        !capture_take(capture, lsn, reader_bytes(&in, reader_u32(&in)), BULK_DECODE_PATIENCE_MS, err);
    return !bulk_decode->capture_failed && !capture->journal_is_full;
}

static bool take_one(struct bulk_decode *bulk_decode, struct error *err)
{
    struct capture *capture = bulk_decode->capture;
    struct lane *lane = &bulk_decode->lane;
    /* It must start no later than where decoding has come to. */
    if (bulk_decode->ahead.pg != NULL && bulk_decode->ahead.from <= capture->decoder->decoded_lsn) {
        close_lane(bulk_decode, lane);
        *lane = bulk_decode->ahead;
        bulk_decode->ahead.pg = NULL;
    } else {
        close_lane(bulk_decode, &bulk_decode->ahead);
        if (!ask(bulk_decode, lane, capture->decoder->decoded_lsn, err))
            return false;
    }
    bulk_decode->has_signature = bulk_decode->has_looked_ahead = false;
    bulk_decode->yield = bulk_decode->rows = 0;
    if (bulk_decode->asked == 1 && bulk_decode->lane.size < distance(lane->from, lane->slot.readable_lsn))
        look_ahead(bulk_decode, capture->names.slot);
    if (!pg_copy_receive(lane->pg, (struct receiver){take_row, bulk_decode}, err))
        return false;
    bulk_decode->capture_failed = !capture_flush(capture, err);
    if (bulk_decode->capture_failed || !slot_read(lane->pg, lane->slot_name, &lane->slot, err))
        return false;
    capture->publisher->bulk_decodes++;
    crash_point("bulk_decode_journaled");
    capture_reach(capture, lane->slot.confirmed_lsn);
    /* Bulk decodes save on messages, so they do not pay where there are few. This may be the middle of a huge
     * transaction, which each further bulk decode would decode and spill again. */
    uint64_t covered = distance(lane->from, lane->slot.confirmed_lsn);
    capture->prefers_stream =
        covered >= SMALLEST_BULK_DECODE / 2 && bulk_decode->yield < covered / LEAST_YIELD_DIVISOR;
    capture->bulk_decode_density =
        (double)(bulk_decode->yield + bulk_decode->rows * STORED_ROW_OVERHEAD) / (double)GREATER(covered, 1);
    /* The journal's last commit has not come, and further bulk decodes would only cover the same WAL again.
     */
    capture->prefers_stream |= !capture->decoder->is_proven;
    if (capture->prefers_stream)
        close_lane(bulk_decode, &bulk_decode->ahead);
    return true;
}

/* An advance moves the restart point to the last place where decoding could start only if the slot is
 * confirmed past that already. Otherwise it stops at the first. */
static bool advance_slot(struct bulk_decode *bulk_decode, struct error *err)
{
    struct capture *capture = bulk_decode->capture;
    uint64_t lsn = capture_confirmable_lsn(capture);
    bool ok = lsn < capture->slot.confirmed_lsn ||
              (stream_confirm(capture, err) && slot_release(capture->control, capture->names.slot, err) &&
               pg_run(capture->control,
                      "SELECT pg_replication_slot_advance(slot_name, $2) FROM pg_replication_slots"
                      " WHERE slot_name = $1 AND confirmed_flush_lsn <= $2",
                      PARAMS(capture->names.slot, lsn_format(lsn).text), err));
    if (!ok)
        capture_explain(capture, err);
    bulk_decode->advanced_ms = clock_steady_ms();
    bulk_decode->capture_failed = !ok;
    return ok;
}

/* The stream that follows re-reads from the slot's restart_lsn, at a quarter of the speed of an advance. */
static bool prepare_for_stream(struct bulk_decode *bulk_decode, struct error *err)
{
    struct capture *capture = bulk_decode->capture;
    return distance(capture->slot.restart_lsn, capture_confirmable_lsn(capture)) < SMALLEST_BULK_DECODE ||
           advance_slot(bulk_decode, err);
}

static bool begin(struct bulk_decode *bulk_decode, struct error *err)
{
    struct capture *capture = bulk_decode->capture;
    if (!open_lane(capture, &bulk_decode->lane, capture->names.slot, err))
        return false;
    bulk_decode->share = distance(capture->decoder->decoded_lsn, bulk_decode->lane.slot.readable_lsn) /
                         BULK_DECODES_PER_BACKLOG;
    bulk_decode->capture_failed = !capture_check_slot(capture, &bulk_decode->lane.slot, err);
    return !bulk_decode->capture_failed;
}

static bool goes_on(const struct bulk_decode *bulk_decode)
{
    const struct capture *capture = bulk_decode->capture;
    return !capture->journal_is_full &&
           (bulk_decode->ahead.pg != NULL ||
            (!capture->prefers_stream && bulk_decode_is_due(capture, &bulk_decode->lane.slot, false)));
}

static bool take_all(struct bulk_decode *bulk_decode, struct error *err)
{
    do {
        if (!take_one(bulk_decode, err))
            return false;
        bool advance_is_due = clock_steady_ms() - bulk_decode->advanced_ms >= ADVANCE_INTERVAL_MS;
        if (advance_is_due && goes_on(bulk_decode) && !advance_slot(bulk_decode, err))
            return false;
    } while (goes_on(bulk_decode));
    return true;
}

/* Whether a smaller bulk decode is worth a try. */
static bool shrink(const struct bulk_decode *bulk_decode)
{
    struct capture *capture = bulk_decode->capture;
    double density =
        SHRINK_AFTER_OVERFLOW * (double)spill_limit_bytes() / (double)GREATER(bulk_decode->lane.size, 1);
    capture->bulk_decode_density = LESSER(density, DENSEST_BULK_DECODE);
    return density <= DENSEST_BULK_DECODE &&
           bulk_decode->lane.size > test_size("RUNNEL_SMALLEST_BULK_DECODE", SMALLEST_BULK_DECODE);
}

bool bulk_decode_run(struct capture *capture, struct error *err)
{
    struct bulk_decode bulk_decode = {
        .capture = capture, .spill = spill_new(), .advanced_ms = clock_steady_ms()};
    bool ok = begin(&bulk_decode, err) && take_all(&bulk_decode, err);
    close_lane(&bulk_decode, &bulk_decode.lane);
    close_lane(&bulk_decode, &bulk_decode.ahead);
    bool was_too_large = !ok && !bulk_decode.capture_failed && spill_was_too_large(bulk_decode.spill, err);
    spill_free(bulk_decode.spill);
    if (capture->journal_is_full && !bulk_decode.capture_failed)
        return advance_slot(&bulk_decode, err);
    if (ok || bulk_decode.capture_failed || err->kind == ERROR_STOPPED)
        return ok && prepare_for_stream(&bulk_decode, err);
    if (err->sqlstate[0] == '\0' || error_is_sqlstate(err, "57P")) /* the server has gone, not the gear */
        return false;
    if (!was_too_large || !shrink(&bulk_decode)) {
        capture->publisher->no_bulk_decode_before_ms = clock_steady_ms() + REST_AFTER_FAILURE_MS;
        log_info("streaming for a while, because a bulk decode failed: %s",
                 was_too_large ? "its temporary file on the source grew too large" : err->message);
    }
    err->kind = ERROR_RETRY;
    /* From a slot that is behind, the next bulk decode would hold what the last ones brought too. */
    return !capture->decoder->in_transaction && (!was_too_large || prepare_for_stream(&bulk_decode, err));
}
