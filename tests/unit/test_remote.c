/* A remote feed and a service, joined by a carrier in memory that loses, repeats and garbles messages. */
#include "agent/console/remote.h"
#include "checkpoint/block.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/change/name.h"
#include "feed/call.h"
#include "feed/remote.h"
#include "feed/service.h"
#include "feed/wire.h"
#include "tests/unit/unit.h"

#include <pthread.h>
#include <stdlib.h>

#define PIECE_BYTES (256 * KIB)
#define MAX_BLOCK_SIZE MIB

static struct buffer rows; /* what the publisher sends */
static size_t piece_bytes = PIECE_BYTES;
static _Atomic int open_snapshots;

static struct {
    pthread_mutex_t lock;
    struct service *service;
    _Atomic size_t loss_percent;
    size_t garble_percent;
    size_t exchanges;
    size_t replace_at; /* the exchange before which another publisher takes over */
} wire = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The publisher */

static bool read_range(struct feed *feed, const struct feed_range *range, struct receiver receiver,
                       const struct stop *stop, struct error *err)
{
    (void)feed, (void)stop;
    ck_assert_str_eq(range->table, "public.\"a b\"");
    bool ok = true;
    for (struct reader in = reader_of(buffer_bytes(&rows)); ok && in.left > 0;)
        ok = receiver.take(receiver.context, reader_bytes(&in, LESSER(in.left, piece_bytes)), err);
    return ok;
}

static bool open_snapshot(struct feed *feed, const struct names *tables, const struct stop *stop,
                          struct snapshot *snapshot, struct error *err)
{
    (void)feed, (void)stop, (void)err;
    *snapshot = (struct snapshot){.id = (uint64_t)++open_snapshots, .lsn = 42, .schema = schema_new()};
    for (const char *const *name = (const char *const[]){"late", "ready", NULL}; *name != NULL; name++) {
        if (tables != NULL && !names_contain(tables, name_label("public", *name).text))
            continue;
        json_t *table = json_pack("{ss ss}", "schema", "public", "name", *name);
        schema_add_table(snapshot->schema, table);
        snapshot->schema->tables[snapshot->schema->table_count - 1].lacks_rows = text_equal(*name, "late");
        json_decref(table);
    }
    return true;
}

static void close_snapshot(struct feed *feed, uint64_t snapshot)
{
    (void)feed, (void)snapshot;
    open_snapshots--;
}

static enum feed_flow waiting_for(struct feed *feed, char *text, size_t size)
{
    (void)feed;
    text_copy(text, size, "");
    return FEED_FLOWING;
}

/* A position in an endless journal, whose blocks end at one LSN after the other. */
struct position {
    struct feed feed;
    uint64_t lsn;
    struct block_codec codec;
    struct buffer block;
};

static _Atomic int open_positions;

static bool seek(struct feed *feed, const struct marker *marker, const struct stop *stop, struct error *err)
{
    (void)stop, (void)err;
    ((struct position *)feed)->lsn = marker->commit.end_lsn;
    return true;
}

static bool read_block(struct feed *feed, int64_t timeout_ms, const struct stop *stop, struct bytes *block,
                       struct error *err)
{
    (void)timeout_ms;
    struct position *position = (struct position *)feed;
    struct block_header header = {.end.commit.end_lsn = ++position->lsn};
    block_seal(&position->codec, &header, NULL, 0, buffer_bytes(&rows), &position->block);
    *block = buffer_bytes(&position->block);
    return stop_check(stop, err);
}

static void close_feed(struct feed *feed)
{
    block_codec_free(&((struct position *)feed)->codec);
    buffer_free(&((struct position *)feed)->block);
    free(feed);
    open_positions--;
}

static struct feed *open_feed(void *context, const char *peer, const char *reader);

static struct feed *open_reader(struct feed *feed)
{
    (void)feed;
    return open_feed(NULL, "cloud", "cloud/archive");
}

static struct feed *open_feed(void *context, const char *peer, const char *reader)
{
    static const struct feed_operations operations = {.seek = seek,
                                                      .read = read_block,
                                                      .open_reader = open_reader,
                                                      .open_snapshot = open_snapshot,
                                                      .close_snapshot = close_snapshot,
                                                      .read_range = read_range,
                                                      .waiting_for = waiting_for,
                                                      .close = close_feed};
    (void)context;
    ck_assert_str_eq(peer, "cloud");
    ck_assert_str_eq(reader, "cloud/archive");
    struct feed *feed = memory_new(sizeof(struct position));
    open_positions++;
    feed->ask = &operations;
    return feed;
}

static bool is_capturing(void *context)
{
    return context == NULL;
}

/* The carrier */

static size_t random_below(size_t bound)
{
    pthread_mutex_lock(&wire.lock);
    size_t number = unit_random_below(bound);
    pthread_mutex_unlock(&wire.lock);
    return number;
}

static enum exchange_result exchange(struct carrier *carrier, struct bytes request, int64_t timeout_ms,
                                     const struct stop *stop, struct buffer *reply, struct error *err)
{
    (void)carrier, (void)timeout_ms;
    pthread_mutex_lock(&wire.lock);
    bool is_replaced = ++wire.exchanges == wire.replace_at;
    pthread_mutex_unlock(&wire.lock);
    if (is_replaced)
        service_dismiss(wire.service, "cloud");
    bool is_lost = random_below(100) < wire.loss_percent;
    for (size_t deliveries = is_lost ? random_below(2) : 1 + random_below(2); deliveries > 0; deliveries--) {
        buffer_reset(reply);
        ck_assert(service_answer(wire.service, "cloud", request, stop, reply));
    }
    if (!stop_check(stop, err))
        return EXCHANGE_REFUSED;
    if (is_lost) {
        error_set(err, ERROR_RETRY, "lost");
        return EXCHANGE_BROKEN;
    }
    if (random_below(100) < wire.garble_percent)
        reply->data[random_below(random_below(2) == 0 ? LESSER(reply->size, 24) : reply->size)] ^= 0x15;
    return EXCHANGE_DONE;
}

static void tell(struct carrier *carrier, struct bytes request)
{
    (void)carrier;
    struct buffer reply = {0};
    ck_assert(service_answer(wire.service, "cloud", request, NULL, &reply));
    buffer_free(&reply);
}

static void close_carrier(struct carrier *carrier)
{
    (void)carrier;
}

/* The query's text is the parts to answer with, one on each line; or else it goes to a console. */
static bool answer(void *context, const char *name, const char *question, struct receiver peer,
                   const struct stop *stop, struct error *err)
{
    (void)context;
    json_t *fields = json_loads(question, 0, NULL);
    const char *line = text_field(fields, "sql");
    bool is_sql = text_starts_with(line, "select");
    (void)name;
    bool ok = !is_sql || console_answer_peer((struct console_scope){0}, question, peer, stop, err);
    for (; ok && !is_sql && *line != '\0'; line += strcspn(line, "\n") + 1)
        ok = peer.take(peer.context, (struct bytes){line, strcspn(line, "\n")}, err);
    json_decref(fields);
    return ok;
}

static struct feed *connect_ends(void)
{
    static const struct carrier_operations operations = {
        .exchange = exchange, .tell = tell, .close = close_carrier};
    static struct carrier carrier = {&operations};
    wire.service = service_new((struct feed_source){open_feed, is_capturing, NULL, NULL},
                               (struct answerer){answer, NULL}, 0);
    return remote_feed(&carrier, &(struct remote_options){"archive", 30000, MAX_BLOCK_SIZE});
}

static void disconnect_ends(struct feed *feed)
{
    feed_close(feed);
    service_free(wire.service);
    buffer_free(&rows);
}

static void make_rows(size_t size)
{
    buffer_reset(&rows);
    unit_random_fill(buffer_room(&rows, size), size);
    rows.size = size;
}

/* The subscriber */

static bool compare(void *context, struct bytes data, struct error *err)
{
    (void)err;
    ck_assert(bytes_equal(data, reader_bytes(context, data.size)));
    return true;
}

/* Whatever arrives must be right. Returns whether it was all. */
static bool fetch_rows(struct feed *feed, struct error *err)
{
    struct feed_range range = {
        .snapshot = 1, .table = "public.\"a b\"", .buckets = {.ids = (uint64_t[]){0}, .count = 1}};
    struct reader expected = reader_of(buffer_bytes(&rows));
    bool ok = feed->ask->read_range(feed, &range, (struct receiver){compare, &expected}, NULL, err);
    ck_assert(!ok || expected.left == 0);
    return ok;
}

START_TEST(test_lost_and_repeated_messages_change_nothing)
{
    struct feed *feed = connect_ends();
    struct error err;
    wire.loss_percent = 10;
    for (int i = 0; i < 12; i++) {
        make_rows(unit_random_below(i % 3 == 0 ? 12 * MIB : 100 * KIB));
        ASSERT_OK(fetch_rows(feed, &err), &err);
    }
    disconnect_ends(feed);
}
END_TEST

START_TEST(test_garbled_replies_never_pass_for_data)
{
    struct feed *feed = connect_ends();
    struct error err;
    int failures = 0;
    wire.garble_percent = 40;
    for (int i = 0; i < 200; i++) {
        make_rows(unit_random_below(100 * KIB));
        failures += !fetch_rows(feed, &err);
    }
    ck_assert_int_gt(failures, 0);
    disconnect_ends(feed);
}
END_TEST

START_TEST(test_publisher_that_restarts_fails_the_call_and_serves_the_next)
{
    struct feed *feed = connect_ends();
    struct error err;
    make_rows(8 * MIB);
    wire.replace_at = 3;
    ck_assert(!fetch_rows(feed, &err));
    ck_assert_int_eq(err.kind, ERROR_RETRY);
    ASSERT_OK(fetch_rows(feed, &err), &err);
    disconnect_ends(feed);
}
END_TEST

START_TEST(test_piece_beyond_max_block_size_is_refused_however_well_it_compresses)
{
    struct feed *feed = connect_ends();
    struct error err;
    piece_bytes = 2 * MAX_BLOCK_SIZE;
    make_rows(piece_bytes);
    for (int i = 0; i < 2; i++) {
        ck_assert(!fetch_rows(feed, &err));
        ck_assert_int_eq(err.kind, ERROR_BLOCKING);
        ck_assert_ptr_nonnull(strstr(err.message, "max_block_size"));
        memset(rows.data, 'x', rows.size);
    }
    disconnect_ends(feed);
}
END_TEST

START_TEST(test_snapshot_lasts_until_it_is_closed_or_its_peer_is_dismissed)
{
    struct feed *feed = connect_ends();
    struct snapshot snapshots[2];
    struct error err;
    for (size_t i = 0; i < COUNT_OF(snapshots); i++) {
        ASSERT_OK(feed->ask->open_snapshot(feed, NULL, NULL, &snapshots[i], &err), &err);
        ck_assert_uint_eq(snapshots[i].lsn, 42);
        schema_free(snapshots[i].schema);
    }
    ck_assert_int_eq(open_snapshots, 2);
    feed->ask->close_snapshot(feed, snapshots[0].id);
    ck_assert_int_eq(open_snapshots, 1);
    service_dismiss(wire.service, "other");
    ck_assert_int_eq(open_snapshots, 1);
    service_dismiss(wire.service, "cloud");
    ck_assert_int_eq(open_snapshots, 0);
    disconnect_ends(feed);
}
END_TEST

/* The labels in a snapshot of these tables, each with a "?" if it lacks its rows. */
static void assert_snapshot_has(struct feed *feed, const struct names *tables, const char *expected)
{
    struct snapshot snapshot;
    struct buffer found = {0};
    struct error err;
    ASSERT_OK(feed->ask->open_snapshot(feed, tables, NULL, &snapshot, &err), &err);
    for (size_t i = 0; i < snapshot.schema->table_count; i++)
        buffer_format(&found, "%s%s ", snapshot.schema->tables[i].label,
                      snapshot.schema->tables[i].lacks_rows ? "?" : "");
    ck_assert_str_eq(buffer_text(&found), expected);
    feed->ask->close_snapshot(feed, snapshot.id);
    schema_free(snapshot.schema);
    buffer_free(&found);
}

START_TEST(test_snapshot_is_of_the_tables_asked_for_or_of_all_if_they_are_too_many)
{
    struct feed *feed = connect_ends();
    size_t most = CALL_MAX_LABEL_BYTES / sizeof "public.ready";
    const char **labels = (const char **)memory_new((most + 1) * sizeof(char *));
    for (size_t i = 0; i <= most; i++)
        labels[i] = "public.ready";
    assert_snapshot_has(feed, NULL, "public.late? public.ready ");
    assert_snapshot_has(feed, &(struct names){labels, 0}, "");
    assert_snapshot_has(feed, &(struct names){labels, 1}, "public.ready ");
    assert_snapshot_has(feed, &(struct names){labels, most}, "public.ready ");
    assert_snapshot_has(feed, &(struct names){labels, most + 1}, "public.late? public.ready ");
    free((void *)labels);
    disconnect_ends(feed);
}
END_TEST

static void seek_to(struct feed *feed, uint64_t lsn)
{
    struct error err;
    ASSERT_OK(feed->ask->seek(feed, &(struct marker){.commit.end_lsn = lsn}, NULL, &err), &err);
}

/* Two losses in a row between blocks fail the read, and the reader starts again from where it is. */
static void assert_block_follows(struct feed *feed, uint64_t lsn)
{
    struct bytes block = {0};
    struct block_header header;
    struct error err;
    while (block.size == 0) {
        if (feed->ask->read(feed, 1000, NULL, &block, &err))
            continue;
        ck_assert_str_eq(err.message, "lost");
        seek_to(feed, lsn);
    }
    ck_assert(block_verify(block, &header));
    ck_assert_uint_eq(header.end.commit.end_lsn, lsn + 1);
}

START_TEST(test_second_reader_has_a_position_of_its_own)
{
    struct feed *feed = connect_ends();
    uint64_t lsn = 1000;
    make_rows(20 * KIB);
    seek_to(feed, lsn);
    for (int round = 0; round < 2; round++) {
        wire.loss_percent = 5;
        struct feed *reader = feed->ask->open_reader(feed);
        for (uint64_t i = 0; i < 100; i++) {
            if (i % 50 == 0)
                seek_to(reader, 0);
            assert_block_follows(reader, i % 50);
            assert_block_follows(feed, lsn++);
        }
        wire.loss_percent = 0;
        ck_assert_int_eq(open_positions, 2);
        feed_close(reader);
        assert_snapshot_has(feed, &(struct names){0}, ""); /* any request says that the job has ended */
        ck_assert_int_eq(open_positions, 1);
    }
    assert_block_follows(feed, lsn);
    disconnect_ends(feed);
}
END_TEST

START_TEST(test_call_that_is_taken_is_within_its_limits_and_encodes_alike)
{
    struct feed_column column = {"id", "int8", -1, true};
    struct call sample = {CALL_HASHES, .more_bits = 4,
                          .range = {.snapshot = 7,
                                    .table = "t",
                                    .columns = &column,
                                    .column_count = 1,
                                    .buckets = {.bits = 8, .ids = (uint64_t[]){3, 200}, .count = 2}}};
    int taken = 0;
    for (int i = 0; i < 20000; i++) {
        struct buffer bytes = {0}, again = {0}, third = {0};
        struct arena arena = {0};
        struct call call;
        call_encode(&bytes, &sample);
        for (size_t changes = unit_random_below(4); changes > 0; changes--)
            bytes.data[unit_random_below(bytes.size)] = (char)unit_random();
        bytes.size -= i % 10 == 0 ? unit_random_below(bytes.size) : 0;
        if (call_decode(buffer_bytes(&bytes), &arena, &call)) {
            taken++;
            ck_assert_uint_le(call.range.buckets.count << call.more_bits, BUCKETS_MAX_COUNT);
            call_encode(&again, &call);
            ck_assert(call_decode(buffer_bytes(&again), &arena, &call));
            call_encode(&third, &call);
            ck_assert(bytes_equal(buffer_bytes(&again), buffer_bytes(&third)));
        }
        arena_free(&arena);
        buffer_free(&bytes), buffer_free(&again), buffer_free(&third);
    }
    ck_assert(taken > 1000 && taken < 19000);
}
END_TEST

static bool count_part(void *count, json_t *part, const struct stop *stop)
{
    (void)stop;
    json_decref(part);
    ++*(size_t *)count;
    return true;
}

#define PLAN "{\"plan\": {\"tables\": [\"t\"], \"terms\": []}}\n"
#define COLUMNS PLAN "{\"columns\": [{\"name\": \"a\", \"kind\": \"text\"}]}\n"

START_TEST(test_neither_end_of_a_query_trusts_the_other)
{
    static const struct {
        const char *text;
        size_t passed;
        const char *error;
    } cases[] = {
        {COLUMNS "{\"rows\": [[\"x\"], [null], [false]]}\n{\"note\": \"n\"}\n", 4, NULL},
        {"nonsense\n", 0, "malformed"},
        {"{\"rows\": []}\n", 0, "malformed"},
        {"{\"plan\": {\"tables\": [1], \"terms\": []}}\n", 0, "malformed"},
        {PLAN "{\"columns\": [{\"kind\": \"text\"}]}\n", 1, "malformed"},
        {COLUMNS "{\"rows\": [[\"x\", \"y\"]]}\n", 2, "malformed"},
        {COLUMNS "{\"rows\": [[{}]]}\n", 2, "malformed"},
        {COLUMNS "{\"rows\": [], \"columns\": []}\n", 2, "malformed"},
        {COLUMNS "{\"note\": 1}\n", 2, "malformed"},
        {"select * from source.t", 0, "only the backends journal and latest"},
        {"select * from target.t", 0, "only the backends journal and latest"},
        {"select * from t", 0, "only the backends journal and latest"},
    };
    struct feed *feed = connect_ends();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        size_t passed = 0;
        bool ok = console_ask_publisher(feed, &(struct console_request){.sql = cases[i].text},
                                        (struct console_listener){count_part, &passed, NULL}, &err);
        ck_assert_msg(cases[i].error == NULL ? ok : !ok && strstr(err.message, cases[i].error) != NULL,
                      "case %zu", i);
        ck_assert_uint_eq(passed, cases[i].passed);
    }
    disconnect_ends(feed);
}
END_TEST

int main(void)
{
    return UNIT_RUN("remote", test_lost_and_repeated_messages_change_nothing,
                    test_garbled_replies_never_pass_for_data,
                    test_publisher_that_restarts_fails_the_call_and_serves_the_next,
                    test_piece_beyond_max_block_size_is_refused_however_well_it_compresses,
                    test_snapshot_lasts_until_it_is_closed_or_its_peer_is_dismissed,
                    test_snapshot_is_of_the_tables_asked_for_or_of_all_if_they_are_too_many,
                    test_second_reader_has_a_position_of_its_own,
                    test_call_that_is_taken_is_within_its_limits_and_encodes_alike,
                    test_neither_end_of_a_query_trusts_the_other);
}
