/* Writes and reads journals of numbered transactions, for the tests of the journal and of its cursor. */
#ifndef RUNNEL_TESTS_JOURNALS_H
#define RUNNEL_TESTS_JOURNALS_H

#include "checkpoint/cursor.h"
#include "core/base/file.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define ONE_SEGMENT GIB
#define SMALL_SEGMENTS (SEGMENT_HEADER_SIZE + 600)
#define SOURCE_ID 77

static struct error err;

/* Transactions count from one. Number zero stands for the start of the first epoch. */
static inline struct commit commit_of(uint32_t xid)
{
    return (struct commit){1000 + xid * 100ULL - 40, 1000 + xid * 100ULL, xid, xid * 1000000LL};
}

static inline uint32_t head_xid(struct journal *journal)
{
    return (uint32_t)((journal_head(journal).commit.end_lsn - commit_of(0).end_lsn) / 100);
}

static inline struct journal *open_journal(const char *folder, uint64_t segment_bytes)
{
    log_set_level(LOG_LEVEL_ERROR);
    struct journal *journal = journal_open(folder, segment_bytes, &err);
    ASSERT_OK(journal != NULL, &err);
    return journal;
}

static inline void begin_epoch(struct journal *journal, uint32_t after_xid, const char *reason)
{
    struct marker start = {
        .source_id = SOURCE_ID, .timeline = 1, .commit.end_lsn = commit_of(after_xid).end_lsn};
    ASSERT_OK(journal_begin_epoch(journal, &start, reason, &err), &err);
}

static inline struct journal *new_journal(uint64_t segment_bytes)
{
    struct journal *journal = open_journal(unit_folder(), segment_bytes);
    begin_epoch(journal, 0, "");
    return journal;
}

static inline struct journal *reopen(struct journal *journal, uint64_t segment_bytes)
{
    char *folder = strdup(journal_folder(journal));
    journal_close(journal);
    journal = open_journal(folder, segment_bytes);
    free(folder);
    return journal;
}

/* Appends a block. In `script`, B begins the transaction after `*xid`, and C commits it and counts it. */
static inline bool try_append(struct journal *journal, uint32_t *xid, const char *script)
{
    struct buffer records = {0};
    struct block_header header = {.end.timeline = 1, .is_continued = true};
    for (const char *at = script; *at != '\0'; at++) {
        record_encode(&records,
                      &(struct record){.kind = (enum record_kind)at[0], .commit = commit_of(*xid + 1)});
        header.is_continued = *at != 'C';
        *xid += *at == 'C';
    }
    header.end.commit = commit_of(*xid);
    bool ok = journal_append(journal, &header, NULL, 0, buffer_bytes(&records), &err);
    buffer_free(&records);
    return ok;
}

static inline void append(struct journal *journal, uint32_t *xid, const char *script)
{
    ASSERT_OK(try_append(journal, xid, script), &err);
}

/* Appends and syncs the next `count` transactions, one to a block. */
static inline void add_transactions(struct journal *journal, uint32_t count)
{
    uint32_t xid = head_xid(journal);
    for (uint32_t i = 0; i < count; i++)
        append(journal, &xid, "BHC");
    ASSERT_OK(journal_sync(journal, &err), &err);
}

/* Plays a subscriber, which fails the test unless it gets whole transactions, in order and with no hole. */
struct follower {
    struct cursor cursor;
    uint32_t applied;
    uint32_t open_xid;
};

static inline bool follower_open(struct follower *follower, struct journal *journal, uint64_t epoch,
                                 uint32_t applied)
{
    struct segment segment;
    uint64_t lsn = commit_of(applied).end_lsn;
    *follower = (struct follower){.applied = applied};
    cursor_open(&follower->cursor, journal);
    if (journal_segment_at(journal, epoch, lsn, &segment))
        return cursor_seek(&follower->cursor, &segment, lsn, &err);
    error_set(&err, ERROR_GAP, "no segment has that marker");
    return false;
}

static inline bool follower_take(struct follower *follower, const struct record *record)
{
    uint32_t xid = follower->open_xid;
    if (record->kind == RECORD_BEGIN) {
        follower->open_xid = record->commit.xid;
        return xid == 0 && record->commit.xid <= follower->applied + 1;
    }
    if (record->kind != RECORD_COMMIT)
        return xid != 0;
    follower->open_xid = 0;
    follower->applied = GREATER(follower->applied, xid);
    return xid != 0 && record->commit.end_lsn == commit_of(xid).end_lsn;
}

static inline enum cursor_result follower_step(struct follower *follower, int64_t timeout_ms)
{
    struct bytes block;
    struct block_header header;
    struct record record;
    enum cursor_result result = cursor_next(&follower->cursor, NULL, timeout_ms, &block, &err);
    if (result != CURSOR_BLOCK)
        return result;
    bool is_sound = block_verify(block, &header) && !header.is_compressed;
    struct reader in =
        reader_of((struct bytes){block.data + BLOCK_HEADER_SIZE, block.size - BLOCK_HEADER_SIZE});
    while (is_sound && in.left > 0)
        is_sound = record_decode(&in, &record) && follower_take(follower, &record);
    if (!is_sound)
        ck_abort_msg("a block is out of place after transaction %u", follower->applied);
    return result;
}

static inline enum cursor_result follower_drain(struct follower *follower)
{
    enum cursor_result result = CURSOR_BLOCK;
    while (result == CURSOR_BLOCK)
        result = follower_step(follower, 0);
    if (result != CURSOR_FAILED && follower->open_xid != 0)
        ck_abort_msg("the journal shows only a part of transaction %u", follower->open_xid);
    return result;
}

/* Reads all that follows transaction `*xid`, and moves that to the last one read. */
static inline enum cursor_result read_after(struct journal *journal, uint64_t epoch, uint32_t *xid)
{
    struct follower follower;
    enum cursor_result result =
        follower_open(&follower, journal, epoch, *xid) ? follower_drain(&follower) : CURSOR_FAILED;
    cursor_close(&follower.cursor);
    *xid = follower.applied;
    return result;
}

static inline void assert_reads(struct journal *journal, uint32_t after_xid, uint32_t last_xid)
{
    ck_assert_int_eq(read_after(journal, journal_head(journal).epoch, &after_xid), CURSOR_NOTHING_YET);
    ck_assert_uint_eq(after_xid, last_xid);
}

static inline int open_segment_file(const char *folder, uint64_t number)
{
    char *path = segment_path(folder, number);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    free(path);
    ck_assert_int_ge(fd, 0);
    return fd;
}

static inline uint64_t size_of_file(int fd)
{
    struct stat found;
    return fstat(fd, &found) == 0 ? (uint64_t)found.st_size : 0;
}

/* The same call again mends it. */
static inline void flip_bits(int fd, uint64_t offset, int mask)
{
    char byte = 0;
    bool was_read = file_read_at(fd, &byte, 1, offset);
    byte = (char)(byte ^ mask);
    ck_assert(was_read && file_write_at(fd, (struct bytes){&byte, 1}, offset));
}

#endif
