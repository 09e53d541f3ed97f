#include "feed/kafka/topic_feed.h"

#include "checkpoint/block.h"
#include "core/base/clock.h"
#include "core/base/memory.h"
#include "feed/kafka/parcel.h"
#include "feed/kafka/unit.h"

#include <stdlib.h>

#define FIRST_POLL_MS 2
#define LONGEST_POLL_MS 100

struct topic_feed {
    struct feed feed;
    struct topic_feed_options options;
    const char *topic;
    /* A second reader goes over what the first has had, so it asks nobody and waits for no other partition.
     * It is kept for the next time, with its connection. */
    struct topic_feed *first;  /* itself, unless it is the second */
    struct topic_feed *second; /* NULL until it is needed */
    struct parcel_index index; /* the first one's is for both */
    struct partition_reader reader;
    struct assembly assembly;
    struct buffer block;

    bool is_fresh; /* no unit was read since the seek */
    int64_t sought_offset;
    uint64_t position;
    uint64_t next_number;
    _Atomic uint64_t awaited; /* the position that others must reach first, or zero */
    int64_t poll_ms;
    _Atomic int64_t silent_since_ms; /* reads have found no message since; or zero */

    bool has_head; /* where to go on after the gap that it reported last */
    struct marker head;
    struct parcel parcel;     /* that it has come to, until that is opened */
    uint64_t passed_position; /* of the snapshot that it goes past */
};

static struct topic_feed *self_of(struct feed *feed)
{
    return (struct topic_feed *)feed;
}

static bool is_second(const struct topic_feed *self)
{
    return self->first != self;
}

/* Units */

static bool start_at(struct topic_feed *self, int64_t offset, const struct stop *stop, struct error *err)
{
    if (self->reader.kafka == NULL && !partition_open(&self->reader, &self->options.settings, self->topic,
                                                      self->options.partition, stop, err))
        return false;
    self->assembly.is_open = false;
    partition_seek(&self->reader, offset);
    return true;
}

static bool pass_over(const struct topic_feed *self, enum assembly_result result, int64_t offset,
                      struct error *err)
{
    if (result == ASSEMBLY_PART || result == ASSEMBLY_UNIT || (result == ASSEMBLY_FOREIGN && is_second(self)))
        return true;
    if (result == ASSEMBLY_TOO_LARGE)
        return unit_too_large(self->assembly.size, self->assembly.max_size, err);
    error_set(err, ERROR_BLOCKING, "the message at offset %lld in partition %d of the topic %s is %s",
              (long long)offset, self->options.partition, self->topic,
              result == ASSEMBLY_FOREIGN ? "not Runnel's" : "of a later release of Runnel");
    if (result == ASSEMBLY_LATER_VERSION) {
        error_hint(err, "Upgrade this agent.");
        return false;
    }
    error_detail(
        err,
        "Something else has written to the topic. Runnel's messages are numbered, so passing over it loses none.");
    error_hint(err, "Stop that writer, then run \"runnel skip %s %s\".", self->options.task, err->id);
    return self->options.is_answered(self->options.context, err->id, ANSWER_SKIP);
}

static bool check_count(const struct topic_feed *self, struct error *err)
{
    struct reader content = reader_of(self->assembly.unit.content);
    if (self->assembly.unit.kind != UNIT_GAP || reader_u8(&content) <= *self->options.partition_count)
        return true;
    error_set(err, ERROR_RETRY, "a new sender writes more partitions of the topic %s", self->topic);
    return false;
}

/* The next of the chain, in the assembly. */
static enum partition_result next_unit(struct topic_feed *self, int64_t deadline_ms, const struct stop *stop,
                                       struct error *err)
{
    for (struct partition_message message;;) {
        bool waits = clock_steady_ms() < deadline_ms;
        enum partition_result result = partition_next(&self->reader, waits, stop, &message, err);
        if (result == PARTITION_NOTHING_YET && waits)
            continue;
        if (result != PARTITION_MESSAGE)
            return result;
        enum assembly_result assembled = assembly_add(&self->assembly, message.value, message.offset);
        if (assembled == ASSEMBLY_UNIT && self->assembly.unit.kind != UNIT_ROWS)
            return check_count(self, err) ? PARTITION_MESSAGE : PARTITION_FAILED;
        if (!pass_over(self, assembled, message.offset, err))
            return PARTITION_FAILED;
    }
}

/* Gaps */

static void set_head(struct topic_feed *self)
{
    const struct unit *unit = &self->assembly.unit;
    self->has_head = true;
    self->head = (struct marker){.source_id = unit->source_id,
                                 .epoch = UNIT_EPOCH,
                                 .commit.end_lsn = unit->previous,
                                 .block = (uint64_t)unit->offset};
}

/* Sets the head to the first unit from `offset` on that a reader can start with. */
static bool find_start(struct topic_feed *self, int64_t offset, const struct stop *stop, struct error *err)
{
    enum partition_result result =
        start_at(self, offset, stop, err) ? PARTITION_NOTHING_YET : PARTITION_FAILED;
    while (result == PARTITION_NOTHING_YET ||
           (result == PARTITION_MESSAGE && (self->assembly.unit.flags & UNIT_IN_TRANSACTION) != 0))
        result = next_unit(self, INT64_MAX, stop, err);
    if (result == PARTITION_OUT_OF_RANGE)
        return kafka_error(self->reader.kafka, RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE, "read", self->topic,
                           err);
    if (result == PARTITION_MESSAGE)
        set_head(self);
    return result == PARTITION_MESSAGE;
}

/* One id for all partitions, so that one answer serves. */
static bool may_go_on_without(struct topic_feed *self, const char *what, struct error *err)
{
    error_set(err, ERROR_BLOCKING, "the topic %s no longer has %s", self->topic, what);
    error_identify(err, "lost in %s", self->topic);
    error_detail(
        err,
        "The messages of partition %d have expired or were deleted. This feed is one-way, so it cannot ask for them.",
        self->options.partition);
    error_hint(
        err,
        "Run \"runnel backfill NAME '*'\" for the subscription that writes the topic, which sends every table again. "
        "Then run \"runnel resume %s --accept %s\" here. Raise the topic's retention.ms.",
        self->options.task, err->id);
    return self->options.is_answered(self->options.context, err->id, ANSWER_ACCEPT);
}

/* Returns false, with a question or a gap. */
static bool lost(struct topic_feed *self, int64_t from_offset, const struct stop *stop, struct error *err)
{
    if (is_second(self) || (may_go_on_without(self, "the changes that the target lacks", err) &&
                            find_start(self, from_offset, stop, err)))
        error_set(err, ERROR_GAP, "messages of the topic were lost");
    return false;
}

static bool head(struct feed *feed, const struct stop *stop, struct marker *marker, struct error *err)
{
    struct topic_feed *self = self_of(feed);
    bool ok = self->has_head || (find_start(self, OFFSET_EARLIEST, stop, err) &&
                                 (self->assembly.unit.kind == UNIT_GAP ||
                                  may_go_on_without(self, "its first copy of the tables", err)));
    partition_rest(&self->reader);
    self->has_head = false;
    *marker = self->head;
    return ok;
}

/* Reading */

static bool seek(struct feed *feed, const struct marker *marker, const struct stop *stop, struct error *err)
{
    struct topic_feed *self = self_of(feed);
    self->is_fresh = true;
    self->sought_offset = (int64_t)marker->block;
    self->position = marker->commit.end_lsn;
    self->awaited = 0;
    return start_at(self, self->sought_offset, stop, err);
}

static bool follows(const struct topic_feed *self, const struct unit *unit)
{
    if (self->is_fresh)
        return unit->offset == self->sought_offset && unit->previous <= self->position &&
               self->position <= unit->end;
    return unit->number == self->next_number && unit->previous == self->position;
}

static bool malformed(const struct topic_feed *self, struct error *err)
{
    error_set(err, ERROR_BLOCKING, "the message at offset %lld in partition %d of the topic %s is malformed",
              (long long)self->assembly.unit.offset, self->options.partition, self->topic);
    return false;
}

static bool take_block(struct topic_feed *self, const struct unit *unit, bool ends_at_marker,
                       struct bytes *block, struct error *err)
{
    struct block_header header;
    if (!block_verify(unit->content, &header))
        return malformed(self, err);
    if (ends_at_marker && !header.is_continued)
        return true;
    if (header.records_size > self->options.max_block_size)
        return unit_too_large(header.records_size, self->options.max_block_size, err);
    buffer_reset(&self->block);
    buffer_add(&self->block, unit->content);
    block_renumber(&self->block, (uint64_t)unit->offset);
    *block = buffer_bytes(&self->block);
    return true;
}

static bool meet_snapshot(struct topic_feed *self, const struct unit *unit, struct error *err)
{
    if (unit->end == self->passed_position)
        return true;
    parcel_free(&self->parcel);
    if (parcel_decode(unit->content, self->options.max_block_size, &self->reader, &self->parcel, err))
        error_set(err, ERROR_SNAPSHOT, "the feed has come to a snapshot");
    return false;
}

static bool take_unit(struct topic_feed *self, const struct stop *stop, struct bytes *block,
                      struct error *err)
{
    const struct unit *unit = &self->assembly.unit;
    struct reader content = reader_of(unit->content);
    if (unit->kind == UNIT_GAP && unit->previous != self->position) {
        set_head(self);
        reader_u8(&content);
        error_set(err, ERROR_GAP, "%.*s", (int)LESSER(content.left, sizeof err->message), content.at);
        return false;
    }
    if (!follows(self, unit))
        return lost(self, self->is_fresh ? OFFSET_EARLIEST : unit->offset, stop, err);
    bool ends_at_marker = self->is_fresh && unit->previous < unit->end && unit->end == self->position;
    self->is_fresh = false;
    self->position = unit->end;
    self->next_number = unit->number + 1;
    switch (unit->kind) {
    case UNIT_BLOCK:
        return take_block(self, unit, ends_at_marker, block, err);
    case UNIT_WAIT:
        self->awaited = is_second(self) ? 0 : reader_u64(&content);
        self->poll_ms = FIRST_POLL_MS;
        return true;
    case UNIT_SNAPSHOT:
        return meet_snapshot(self, unit, err);
    default:
        return unit->kind == UNIT_GAP || malformed(self, err);
    }
}

static bool await_others(struct topic_feed *self, int64_t deadline_ms, const struct stop *stop,
                         struct error *err)
{
    for (bool has_reached = false; self->awaited != 0;) {
        if (!self->options.has_reached(self->options.context, self->options.partition, self->awaited,
                                       &has_reached, err))
            return false;
        if (has_reached)
            self->awaited = 0;
        else if (clock_steady_ms() >= deadline_ms || !stop_sleep(stop, self->poll_ms))
            break;
        self->poll_ms = LESSER(self->poll_ms + self->poll_ms / 2, LONGEST_POLL_MS);
    }
    return stop_check(stop, err);
}

static bool read_block(struct feed *feed, int64_t timeout_ms, const struct stop *stop, struct bytes *block,
                       struct error *err)
{
    struct topic_feed *self = self_of(feed);
    int64_t deadline_ms = clock_steady_ms() + timeout_ms;
    for (*block = (struct bytes){"", 0}; block->size == 0;) {
        if (!await_others(self, deadline_ms, stop, err))
            return false;
        enum partition_result result =
            self->awaited != 0 ? PARTITION_NOTHING_YET : next_unit(self, deadline_ms, stop, err);
        if (result == PARTITION_MESSAGE)
            self->silent_since_ms = 0;
        else if (self->silent_since_ms == 0)
            self->silent_since_ms = clock_steady_ms();
        if (result == PARTITION_OUT_OF_RANGE)
            return lost(self, OFFSET_EARLIEST, stop, err);
        if (result != PARTITION_MESSAGE)
            return result == PARTITION_NOTHING_YET;
        if (!take_unit(self, stop, block, err))
            return false;
    }
    return true;
}

static void end_reading(struct feed *feed)
{
    self_of(feed)->awaited = 0;
    partition_rest(&self_of(feed)->reader);
}

/* The target's marker is the only one. */
static void acknowledge(struct feed *feed, const struct marker *marker)
{
    (void)feed, (void)marker;
}

/* Snapshots */

static bool open_snapshot(struct feed *feed, const struct names *tables, const struct stop *stop,
                          struct snapshot *snapshot, struct error *err)
{
    struct topic_feed *self = self_of(feed);
    (void)tables, (void)stop, (void)err;
    parcel_index_add(&self->first->index, &self->parcel);
    *snapshot = self->parcel.snapshot;
    schema_share(snapshot->schema);
    parcel_free(&self->parcel);
    return true;
}

static void pass_snapshot(struct feed *feed, uint64_t end_lsn)
{
    self_of(feed)->passed_position = end_lsn;
}

static void close_snapshot(struct feed *feed, uint64_t snapshot)
{
    parcel_index_remove(&self_of(feed)->index, snapshot);
}

static bool read_range(struct feed *feed, const struct feed_range *range, struct receiver receiver,
                       const struct stop *stop, struct error *err)
{
    struct topic_feed *self = self_of(feed);
    return parcel_index_read(&self->index, &self->options.settings, self->options.max_block_size, range,
                             receiver, stop, err);
}

/* A sender passes on every heartbeat, so silence is the only sign that it, its source or the broker is away.
 */
static enum feed_flow waiting_for(struct feed *feed, char *text, size_t size)
{
    const struct topic_feed *self = self_of(feed);
    int64_t since_ms = self->silent_since_ms;
    bool is_silent = since_ms != 0 && clock_steady_ms() - since_ms > self->options.settings.stall_timeout_ms;
    if (self->awaited != 0)
        text_copy(text, size,
                  self->options.partition == 0 ? "the other partitions to catch up"
                                               : "partition 0 to catch up");
    else
        text_copy(text, size, is_silent ? "a heartbeat from the subscription that writes the topic" : "");
    return is_silent ? FEED_DRY : FEED_FLOWING;
}

/* Its life */

static void free_reader(struct topic_feed *self)
{
    if (self == NULL)
        return;
    partition_close(&self->reader);
    parcel_free(&self->parcel);
    buffer_free(&self->assembly.content);
    buffer_free(&self->block);
    free(self);
}

static void close_feed(struct feed *feed)
{
    parcel_index_close(&self_of(feed)->index);
    free_reader(self_of(feed)->second);
    free_reader(self_of(feed));
}

static struct topic_feed *new_reader(const struct feed_operations *operations,
                                     const struct topic_feed_options *options)
{
    struct topic_feed *self = memory_new(sizeof *self);
    *self = (struct topic_feed){.feed.ask = operations,
                                .options = *options,
                                .topic = kafka_url_topic(options->settings.url),
                                .first = self,
                                .assembly.max_size = options->max_block_size};
    return self;
}

static struct feed *open_reader(struct feed *feed)
{
    static const struct feed_operations operations = {
        .seek = seek,
        .read = read_block,
        .end_reading = end_reading,
        .open_snapshot = open_snapshot,
        .pass_snapshot = pass_snapshot,
        .close = end_reading,
    };
    struct topic_feed *self = self_of(feed);
    if (self->second == NULL)
        self->second = new_reader(&operations, &self->options);
    self->second->first = self;
    return &self->second->feed;
}

struct feed *topic_feed(const struct topic_feed_options *options)
{
    static const struct feed_operations operations = {
        .head = head,
        .seek = seek,
        .read = read_block,
        .end_reading = end_reading,
        .open_reader = open_reader,
        .acknowledge = acknowledge,
        .open_snapshot = open_snapshot,
        .pass_snapshot = pass_snapshot,
        .close_snapshot = close_snapshot,
        .read_range = read_range,
        .waiting_for = waiting_for,
        .close = close_feed,
    };
    struct topic_feed *self = new_reader(&operations, options);
    parcel_index_open(&self->index);
    return &self->feed;
}
