#include "checkpoint/journal.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/file.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/random.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

/* An end of the open segment. */
struct tail {
    uint64_t offset;
    uint64_t next_block;
    struct marker marker;
};

struct journal {
    char *folder;
    uint64_t segment_bytes;

    /* The capture thread's. */
    int fd; /* of the last segment; closed after a failure, and cut back to `synced` when opened again */
    char *path;
    struct tail written;
    struct tail whole; /* the last place between transactions */
    int64_t first_block_us;
    struct block_codec codec;
    struct buffer block;

    /* Written by the capture thread, under the lock. */
    pthread_mutex_t lock;
    struct tail synced;
    struct segment *segments;
    size_t segment_count;
    struct bell *bells;
    size_t bell_count;
};

static struct segment *last_segment(const struct journal *journal)
{
    assert(journal->segment_count > 0); /* an epoch comes before any block, and trimming leaves one */
    return &journal->segments[journal->segment_count - 1];
}

static int is_segment(const struct dirent *entry)
{
    uint64_t number;
    return segment_parse_name(entry->d_name, &number);
}

static bool load_segment(struct journal *journal, const char *name, struct error *err)
{
    struct segment segment;
    uint64_t number;
    segment_parse_name(name, &number);
    if (segment_load(journal->folder, number, &segment, err)) {
        *ARRAY_PUSH(journal->segments, journal->segment_count) = segment;
        return true;
    }
    if (err->kind != ERROR_GAP)
        return false;
    log_warning("%s; removing that segment", err->message);
    char *path = segment_path(journal->folder, number);
    bool ok = file_remove(path, err);
    free(path);
    return ok;
}

static bool load_segments(struct journal *journal, struct error *err)
{
    struct dirent **entries;
    int count = scandir(journal->folder, &entries, is_segment, alphasort);
    if (count < 0) {
        if (errno == ENOENT)
            return true;
        file_error(err, "list", journal->folder);
        return false;
    }
    bool ok = true;
    for (int i = 0; i < count; i++) {
        ok = ok && load_segment(journal, entries[i]->d_name, err);
        free(entries[i]);
    }
    free((void *)entries);
    return ok;
}

static void close_tail(struct journal *journal)
{
    if (journal->fd >= 0)
        close(journal->fd);
    journal->fd = -1;
}

/* Syncs too: an earlier process may have written these blocks and died before it did. */
static bool open_tail(struct journal *journal, struct error *err)
{
    if (journal->fd >= 0)
        return true;
    free(journal->path);
    journal->path = segment_path(journal->folder, last_segment(journal)->number);
    journal->fd = open(journal->path, O_WRONLY | O_CLOEXEC);
    if (journal->fd >= 0 && ftruncate(journal->fd, (off_t)journal->synced.offset) == 0 &&
        fdatasync(journal->fd) == 0)
        return true;
    file_error(err, "write", journal->path);
    close_tail(journal);
    return false;
}

static bool recover_tail(struct journal *journal, struct error *err)
{
    struct segment *segment = last_segment(journal);
    struct segment_reader reader = {0};
    struct block_header header;
    struct bytes block;
    struct tail whole = {SEGMENT_HEADER_SIZE, segment->first_block, segment->start};
    bool intact = segment_reader_open(&reader, journal->folder, segment->number, err);
    for (uint64_t expected = whole.next_block; intact && reader.offset < segment->size; expected++) {
        intact = segment_reader_next(&reader, segment->size, &block, &header, err);
        if (intact && (header.number != expected || header.end.epoch != segment->start.epoch))
            break;
        if (intact && !header.is_continued)
            whole = (struct tail){reader.offset, header.number + 1, header.end};
    }
    segment_reader_close(&reader);
    if (!intact && err->kind != ERROR_GAP)
        return false;
    if (whole.offset < segment->size)
        log_info("cutting an unfinished tail of %s off the journal",
                 text_bytes(segment->size - whole.offset).text);
    segment->size = whole.offset;
    journal->written = journal->whole = journal->synced = whole;
    journal->first_block_us = segment->written_us;
    /* The segment's name may be as unsynced as its blocks. */
    return open_tail(journal, err) && file_sync_folder(journal->folder, err);
}

struct journal *journal_open(const char *folder, uint64_t segment_bytes, struct error *err)
{
    struct journal *journal = memory_new(sizeof *journal);
    journal->folder = memory_string(folder);
    journal->segment_bytes = segment_bytes;
    journal->fd = -1;
    pthread_mutex_init(&journal->lock, NULL);
    if (load_segments(journal, err) && (journal->segment_count == 0 || recover_tail(journal, err)))
        return journal;
    journal_close(journal);
    return NULL;
}

void journal_close(struct journal *journal)
{
    if (journal == NULL)
        return;
    close_tail(journal);
    pthread_mutex_destroy(&journal->lock);
    block_codec_free(&journal->codec);
    buffer_free(&journal->block);
    free(journal->bells);
    free(journal->segments);
    free(journal->path);
    free(journal->folder);
    free(journal);
}

/* Shows readers all up to `whole`, in `new_segment` if that is given. */
static void publish(struct journal *journal, const struct segment *new_segment)
{
    pthread_mutex_lock(&journal->lock);
    if (new_segment != NULL)
        *ARRAY_PUSH(journal->segments, journal->segment_count) = *new_segment;
    journal->synced = journal->whole;
    last_segment(journal)->size = journal->synced.offset;
    last_segment(journal)->written_us = clock_wall_us();
    for (size_t i = 0; i < journal->bell_count; i++)
        bell_ring(&journal->bells[i]);
    pthread_mutex_unlock(&journal->lock);
}

bool journal_sync(struct journal *journal, struct error *err)
{
    /* Readers see only what is synced, and that never ends within a transaction. */
    assert(journal->synced.offset <= journal->whole.offset &&
           journal->whole.offset <= journal->written.offset);
    if (journal->whole.offset == journal->synced.offset)
        return true;
    if (fdatasync(journal->fd) != 0) {
        file_error(err, "sync", journal->path);
        /* The kernel may have dropped those pages, and would report success the next time. */
        journal_roll_back(journal);
        return false;
    }
    publish(journal, NULL);
    crash_point("journal_synced");
    return true;
}

void journal_roll_back(struct journal *journal)
{
    if (journal->fd < 0)
        return;
    struct error ignored; /* the next append tries again, and reports it */
    journal->written = journal->whole = journal->synced;
    close_tail(journal);
    (void)open_tail(journal, &ignored);
}

/* After a restart a closed segment's size is that of its file, so that must end where readers do. */
static bool finish_tail(struct journal *journal, struct error *err)
{
    if (!journal_sync(journal, err))
        return false;
    if (journal->written.offset != journal->synced.offset)
        journal_roll_back(journal);
    return journal->segment_count == 0 || open_tail(journal, err);
}

static bool start_segment(struct journal *journal, struct marker start, const char *reason, struct error *err)
{
    struct segment segment = {.number = 1, .first_block = journal->whole.next_block, .start = start};
    text_copy(segment.reason, sizeof segment.reason, reason);
    if (journal->segment_count > 0)
        segment.number = last_segment(journal)->number + 1;
    if (!finish_tail(journal, err) || !segment_create(journal->folder, &segment, err))
        return false;
    /* No transaction spans segments, so a reader may begin at any of them. */
    assert(journal->written.offset == journal->synced.offset);
    crash_point("segment_started");
    close_tail(journal);
    journal->written = journal->whole = (struct tail){SEGMENT_HEADER_SIZE, segment.first_block, start};
    publish(journal, &segment);
    return true;
}

bool journal_begin_epoch(struct journal *journal, const struct marker *start, const char *reason,
                         struct error *err)
{
    struct marker marker = *start;
    marker.epoch = random_id();
    return start_segment(journal, marker, reason, err);
}

static bool close_segment(struct journal *journal, struct error *err)
{
    bool in_transaction = journal->written.offset != journal->whole.offset;
    if (in_transaction || journal->whole.offset == SEGMENT_HEADER_SIZE)
        return true;
    return start_segment(journal, journal->whole.marker, last_segment(journal)->reason, err);
}

bool journal_close_aged_segment(struct journal *journal, int64_t age_us, struct error *err)
{
    return journal->segment_count == 0 || clock_wall_us() - journal->first_block_us < age_us ||
           close_segment(journal, err);
}

bool journal_append(struct journal *journal, const struct block_header *header,
                    const struct table_counts *counts, size_t count_count, struct bytes records,
                    struct error *err)
{
    if (records.size > BLOCK_MAX_SIZE) {
        error_set(err, ERROR_BLOCKING, "a row with its old image takes %s, and the limit is %s",
                  text_bytes(records.size).text, text_bytes(BLOCK_MAX_SIZE).text);
        return false;
    }
    if ((last_segment(journal)->is_outdated &&
         !start_segment(journal, journal->whole.marker, last_segment(journal)->reason, err)) ||
        !open_tail(journal, err))
        return false;
    struct tail *written = &journal->written;
    struct block_header sealed = *header;
    sealed.number = written->next_block;
    sealed.start_lsn = written->marker.commit.end_lsn;
    sealed.end.source_id = written->marker.source_id;
    sealed.end.epoch = written->marker.epoch;
    block_seal(&journal->codec, &sealed, counts, count_count, records, &journal->block);
    if (!file_write_at(journal->fd, buffer_bytes(&journal->block), written->offset)) {
        file_error(err, "write", journal->path);
        return false;
    }
    crash_point("journal_written");
    if (written->offset == SEGMENT_HEADER_SIZE)
        journal->first_block_us = clock_wall_us();
    *written = (struct tail){written->offset + journal->block.size, sealed.number + 1, sealed.end};
    buffer_reset(&journal->block);
    if (!sealed.is_continued)
        journal->whole = *written;
    return written->offset < journal->segment_bytes || close_segment(journal, err);
}

bool journal_trim(struct journal *journal, uint64_t held, int64_t before_us, uint64_t max_bytes,
                  struct error *err)
{
    uint64_t bytes = journal_bytes(journal);
    while (journal->segment_count > 1) {
        struct segment oldest = journal->segments[0];
        if (oldest.number >= held || (oldest.written_us >= before_us && bytes <= max_bytes))
            break;
        assert(oldest.number < last_segment(journal)->number); /* which is being written */
        char *path = segment_path(journal->folder, oldest.number);
        bool removed = file_remove(path, err);
        free(path);
        if (!removed)
            return false;
        pthread_mutex_lock(&journal->lock);
        memmove(journal->segments, journal->segments + 1, --journal->segment_count * sizeof oldest);
        pthread_mutex_unlock(&journal->lock);
        bytes -= oldest.size;
    }
    return true;
}

struct marker journal_head(struct journal *journal)
{
    pthread_mutex_lock(&journal->lock);
    struct marker head = journal->synced.marker;
    pthread_mutex_unlock(&journal->lock);
    return head;
}

uint64_t journal_bytes(struct journal *journal)
{
    return journal_bytes_from(journal, 0);
}

uint64_t journal_bytes_from(struct journal *journal, uint64_t number)
{
    uint64_t bytes = 0;
    pthread_mutex_lock(&journal->lock);
    for (size_t i = 0; i < journal->segment_count; i++)
        if (journal->segments[i].number >= number)
            bytes += journal->segments[i].size;
    pthread_mutex_unlock(&journal->lock);
    return bytes;
}

const char *journal_folder(const struct journal *journal)
{
    return journal->folder;
}

/* Copies out segment number `end` - 1 of the array, and unlocks. */
static bool hand_out(struct journal *journal, size_t end, struct segment *segment)
{
    bool found = end > 0 && end <= journal->segment_count;
    if (found)
        *segment = journal->segments[end - 1];
    pthread_mutex_unlock(&journal->lock);
    return found;
}

bool journal_last_segment(struct journal *journal, struct segment *segment)
{
    pthread_mutex_lock(&journal->lock);
    return hand_out(journal, journal->segment_count, segment);
}

bool journal_segment_from(struct journal *journal, uint64_t number, struct segment *segment)
{
    pthread_mutex_lock(&journal->lock);
    size_t index = journal->segment_count;
    while (index > 0 && journal->segments[index - 1].number >= number)
        index--;
    return hand_out(journal, index + 1, segment);
}

bool journal_segment_at(struct journal *journal, uint64_t epoch, uint64_t lsn, struct segment *segment)
{
    pthread_mutex_lock(&journal->lock);
    size_t end = journal->segment_count;
    while (end > 0 && (journal->segments[end - 1].start.epoch != epoch ||
                       journal->segments[end - 1].start.commit.end_lsn > lsn))
        end--;
    return hand_out(journal, end, segment);
}

void journal_add_bell(struct journal *journal, const struct bell *bell)
{
    pthread_mutex_lock(&journal->lock);
    *ARRAY_PUSH(journal->bells, journal->bell_count) = *bell;
    pthread_mutex_unlock(&journal->lock);
}

void journal_remove_bell(struct journal *journal, const struct bell *bell)
{
    pthread_mutex_lock(&journal->lock);
    for (size_t i = 0; i < journal->bell_count; i++)
        if (journal->bells[i].fd == bell->fd)
            journal->bells[i] = journal->bells[--journal->bell_count];
    pthread_mutex_unlock(&journal->lock);
}
