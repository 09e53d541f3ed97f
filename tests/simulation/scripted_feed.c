#include "tests/simulation/scripted_feed.h"

#include "core/base/memory.h"
#include "subscriber/engine/status.h"
#include "tests/simulation/checks.h"
#include "tests/simulation/memory_journal.h"
#include "tests/simulation/turns.h"

#include <stdlib.h>

struct position {
    struct feed feed;
    bool is_open;
    bool has_sought;
    size_t next;   /* entry */
    size_t passed; /* transaction */
    uint64_t passed_snapshot_lsn;
};

static struct scripted {
    struct position first, second;
    uint64_t snapshots[MAX_JOBS]; /* the ids of those that are open, or zero */
    uint64_t last_snapshot;
    uint64_t last_lost_snapshot;
    size_t acknowledged;
} scripted;

/* Reading */

static bool head(struct feed *feed, const struct stop *stop, struct marker *marker, struct error *err)
{
    (void)feed;
    turns_give();
    /* A one-way feed cannot ask for a snapshot, so it begins where one is sure to follow. */
    *marker = world.is_one_way ? journal.epoch_start : journal.head;
    return stop_check(stop, err) && !world_fails(CALL_HEAD, err);
}

static bool next_start(struct feed *feed, const struct marker *after, const struct stop *stop,
                       struct marker *start, struct error *err)
{
    (void)feed;
    *start = journal.head;
    for (size_t i = journal.count; i > GREATER(journal.trimmed, journal.lost); i--) {
        const struct entry *entry = &journal.entries[i - 1];
        if (entry->after > source_number_of(after))
            *start = (struct marker){entry->source_id, entry->epoch, journal.head.timeline,
                                     .commit.end_lsn = source_commit(entry->after).end_lsn};
    }
    return stop_check(stop, err) && !world_fails(CALL_NEXT_START, err);
}

static bool is_snapshot(const struct entry *entry)
{
    return entry->block.size == 0;
}

static bool precedes(const struct entry *entry, size_t transaction)
{
    return entry->through < transaction + !is_snapshot(entry);
}

static bool seek(struct feed *feed, const struct marker *marker, const struct stop *stop, struct error *err)
{
    struct position *self = (struct position *)feed;
    turns_give();
    self->has_sought = true;
    self->passed = source_number_of(marker);
    /* From further back, it repeats commits. */
    size_t from = self->passed - (!world.is_one_way && self->passed > 0 && world_one_in(4));
    for (self->next = 0; self->next < journal.count; self->next++) {
        bool is_kept = self->next >= GREATER(journal.trimmed, journal.lost);
        const struct entry *entry = &journal.entries[self->next];
        if (!precedes(entry, is_kept && entry->epoch == marker->epoch ? from : self->passed))
            break;
    }
    REQUIRE(self->next >= journal.trimmed, "what follows %zu is sought after it was acknowledged",
            self->passed);
    return stop_check(stop, err) && !world_fails(CALL_SEEK, err);
}

static bool read_block(struct feed *feed, int64_t timeout_ms, const struct stop *stop, struct bytes *block,
                       struct error *err)
{
    struct position *self = (struct position *)feed;
    REQUIRE(self->has_sought, "a read comes before its seek");
    *block = (struct bytes){"", 0};
    if (!stop_check(stop, err))
        return false;
    /* A block that is damaged is a gap for this reader alone. */
    if (world_fails(CALL_READ, err)) {
        *block = bytes_of("damaged");
        return !world.is_one_way && world_one_in(2);
    }
    if (self->next < journal.count && is_snapshot(&journal.entries[self->next]) &&
        source_commit(journal.entries[self->next].through).end_lsn == self->passed_snapshot_lsn)
        self->next++;
    const struct entry *entry = self->next < journal.count ? &journal.entries[self->next] : NULL;
    size_t after = entry != NULL ? entry->after : source_number_of(&journal.epoch_start);
    if (self->next < journal.lost || after > self->passed) {
        error_set(err, ERROR_GAP, "the slot was lost");
        TRACE("feed: a gap after %zu", self->passed);
        return false;
    }
    if (entry == NULL || world_one_in(8)) {
        turns_wait(timeout_ms);
        return true;
    }
    if (is_snapshot(entry)) {
        error_set(err, ERROR_SNAPSHOT, "the feed has come to a snapshot");
        return false;
    }
    *block = buffer_bytes(&entry->block);
    self->passed = GREATER(self->passed, entry->through);
    self->next++;
    return true;
}

static void end_reading(struct feed *feed)
{
    ((struct position *)feed)->has_sought = false;
}

static void close_position(struct feed *feed)
{
    ((struct position *)feed)->is_open = false;
}

static void acknowledge(struct feed *feed, const struct marker *marker)
{
    (void)feed;
    checks_acknowledgement(source_number_of(marker));
    scripted.acknowledged = source_number_of(marker);
    if (world_one_in(2))
        memory_journal_trim_through(scripted.acknowledged);
}

size_t scripted_feed_acknowledged(void)
{
    return scripted.acknowledged;
}

static bool heartbeat(struct feed *feed, int64_t timeout_ms, const struct stop *stop, int64_t *time_us,
                      struct error *err)
{
    (void)feed, (void)timeout_ms;
    *time_us = source_commit(source_send_heartbeat()).time_us;
    return stop_check(stop, err);
}

static enum feed_flow waiting_for(struct feed *feed, char *text, size_t size)
{
    (void)feed, (void)size;
    text[0] = '\0';
    return FEED_FLOWING;
}

/* Snapshots */

static uint64_t *find_snapshot(uint64_t id)
{
    for (size_t i = 0; i < MAX_JOBS; i++)
        if (scripted.snapshots[i] == id)
            return &scripted.snapshots[i];
    world_violation(id != 0 ? "a snapshot is used after it was closed" : "snapshots are left open");
}

static struct schema *schema_at(size_t transaction, unsigned tables, unsigned lacking)
{
    static struct leaf_definition large = {.pages = 1, .bytes = 20 * MIB}; /* a repair takes one at a time */
    struct schema *schema = schema_new();
    EACH_NUMBER (table)
        if (source_table(transaction, table)->exists && (tables >> table & 1) != 0)
            *ARRAY_PUSH(schema->tables, schema->table_count) =
                (struct table_definition){world_label(table),      "s",
                                          world_name(table),       .leaves = &large,
                                          .leaf_count = table % 2, .lacks_rows = (lacking >> table & 1) != 0};
    return schema;
}

static struct schema *describe(struct feed *feed, const struct stop *stop, struct error *err)
{
    (void)feed;
    return stop_check(stop, err) && !world_fails(CALL_DESCRIBE, err) ? schema_at(source_last(), ~0U, 0)
                                                                     : NULL;
}

static void take_snapshot(size_t transaction, uint64_t epoch, unsigned tables, unsigned lacking,
                          struct snapshot *snapshot)
{
    *snapshot = (struct snapshot){.id = ++scripted.last_snapshot,
                                  .epoch = epoch,
                                  .lsn = world_one_in(2) ? source_commit(transaction).end_lsn
                                                         : source_commit(transaction + 1).lsn,
                                  .time_us = source_commit(transaction).time_us,
                                  .is_one_way = world.is_one_way,
                                  .schema = schema_at(transaction, tables, lacking)};
    *find_snapshot(0) = snapshot->id;
    TRACE("feed: a snapshot at %zu, of tables %#x but for the rows of %#x", transaction, tables, lacking);
}

static bool open_snapshot(struct feed *feed, const struct names *tables, const struct stop *stop,
                          struct snapshot *snapshot, struct error *err)
{
    if (!stop_check(stop, err) || world_fails(CALL_OPEN_SNAPSHOT, err))
        return false;
    if (world.is_one_way) {
        const struct entry *entry = &journal.entries[((struct position *)feed)->next];
        REQUIRE(((struct position *)feed)->next < journal.count && is_snapshot(entry),
                "the feed is at no snapshot");
        take_snapshot(entry->through, entry->epoch, ~0U, entry->lacking, snapshot);
        return true;
    }
    unsigned chosen = tables == NULL || world_one_in(2) ? ~0U : 0;
    for (size_t i = 0; tables != NULL && i < tables->count; i++)
        chosen |= 1U << world_number(tables->items[i]);
    if (!world.is_calm && world_one_in(4))
        source_act();
    take_snapshot(source_last(), journal.head.epoch, chosen,
                  !world.is_calm && world_one_in(8) ? 1U << world_pick(TABLES) : 0, snapshot);
    if (world.is_calm || world_one_in(2)) {
        source_send_heartbeat();
        memory_journal_seal();
    }
    return true;
}

static void close_snapshot(struct feed *feed, uint64_t id)
{
    (void)feed;
    *find_snapshot(id) = 0;
}

static void pass_snapshot(struct feed *feed, uint64_t end_lsn)
{
    struct position *self = (struct position *)feed;
    REQUIRE(!self->has_sought, "a snapshot is passed in mid-reading");
    self->passed_snapshot_lsn = end_lsn;
}

size_t scripted_feed_snapshot_number(const struct snapshot *snapshot)
{
    return source_number_at(snapshot->time_us);
}

bool scripted_feed_use_snapshot(const struct snapshot *snapshot, struct error *err)
{
    if (*find_snapshot(snapshot->id) > scripted.last_lost_snapshot)
        return true;
    world.faults++;
    error_set(err, ERROR_OUTDATED, "the snapshot is lost");
    return false;
}

void scripted_feed_lose_snapshots(void)
{
    scripted.last_lost_snapshot = scripted.last_snapshot;
}

size_t scripted_feed_count_snapshots(void)
{
    size_t count = 0;
    for (size_t i = 0; i < MAX_JOBS; i++)
        count += scripted.snapshots[i] != 0;
    return count;
}

static struct feed *open_reader(struct feed *feed)
{
    static const struct feed_operations operations = {.seek = seek,
                                                      .read = read_block,
                                                      .end_reading = end_reading,
                                                      .open_snapshot = open_snapshot,
                                                      .pass_snapshot = pass_snapshot,
                                                      .close = close_position};
    (void)feed;
    REQUIRE(!scripted.second.is_open, "a feed has one second reader at a time");
    scripted.second = (struct position){{&operations}, .is_open = true};
    return &scripted.second.feed;
}

struct feed *scripted_feed_open(void)
{
    static struct feed_operations operations;
    operations = (struct feed_operations){.describe = world.is_one_way ? NULL : describe,
                                          .head = head,
                                          .next_start = world.is_one_way ? NULL : next_start,
                                          .seek = seek,
                                          .read = read_block,
                                          .end_reading = end_reading,
                                          .open_reader = open_reader,
                                          .acknowledge = acknowledge,
                                          .heartbeat = world.is_one_way ? NULL : heartbeat,
                                          .open_snapshot = open_snapshot,
                                          .close_snapshot = close_snapshot,
                                          .pass_snapshot = world.is_one_way ? pass_snapshot : NULL,
                                          .waiting_for = waiting_for,
                                          .close = close_position};
    REQUIRE(!scripted.second.is_open, "the second reader was left open");
    scripted = (struct scripted){.first = {{&operations}, .is_open = true}};
    return &scripted.first.feed;
}
