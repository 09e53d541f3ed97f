#include "tests/simulation/memory_journal.h"

#include "checkpoint/block.h"
#include "core/base/memory.h"
#include "core/change/shape.h"

#include <stdlib.h>

struct memory_journal journal;

static struct writing {
    size_t count; /* of entries, with those that readers do not see yet */
    struct buffer records;
    struct marker end;     /* after the last commit that was written */
    uint64_t start_lsn;    /* of the open block */
    size_t shapes[TABLES]; /* one more than each table's number in that block, or zero */
    size_t shape_count;
    struct block_codec codec;
} writing;

void memory_journal_clear(void)
{
    for (size_t i = 0; i < writing.count; i++)
        buffer_free(&journal.entries[i].block);
    free(journal.entries);
    buffer_free(&writing.records);
    journal = (struct memory_journal){0};
    writing = (struct writing){.codec = writing.codec};
}

void memory_journal_begin_epoch(bool is_new_source)
{
    journal.head = writing.end = journal.epoch_start =
        (struct marker){journal.head.source_id + is_new_source, journal.head.epoch + 1, 1,
                        .commit.end_lsn = source_commit(source_last()).end_lsn};
    writing.start_lsn = writing.end.commit.end_lsn;
    TRACE("source %zu: a new epoch", source_last());
}

static struct entry *add_entry(void)
{
    struct entry *entry = ARRAY_PUSH(journal.entries, writing.count);
    *entry = (struct entry){source_number_of(&journal.head), .source_id = journal.head.source_id,
                            .epoch = journal.head.epoch};
    return entry;
}

static void show_entries(void)
{
    for (; journal.count < writing.count; journal.count++)
        journal.entries[journal.count].through = source_number_of(&writing.end);
    journal.head = writing.end;
}

static void end_block(bool is_continued)
{
    struct block_header header = {writing.count + 1, is_continued, .start_lsn = writing.start_lsn,
                                  .end = writing.end};
    block_seal(&writing.codec, &header, NULL, 0, buffer_bytes(&writing.records), &add_entry()->block);
    writing.records.size = writing.shape_count = 0;
    writing.start_lsn = writing.end.commit.end_lsn;
    memset(writing.shapes, 0, sizeof writing.shapes);
}

void memory_journal_seal(void)
{
    if (writing.records.size == 0)
        return;
    end_block(false);
    show_entries();
}

static uint32_t number_shape(size_t table)
{
    static struct shape_column columns[COLUMNS] = {[COLUMN_KEY] = {"k", .is_key = true},
                                                   [COLUMN_VERSION] = {.name = "v"},
                                                   [COLUMN_LARGE] = {.name = "l"}};
    if (writing.shapes[table] == 0) {
        struct buffer encoded = {0};
        shape_encode(&encoded, &(struct shape){"s", world_name(table), IDENTITY_KEY, "", columns, COLUMNS,
                                               PRESENCE_CERTAIN, 0});
        record_encode(&writing.records,
                      &(struct record){.kind = RECORD_SHAPE, .new_tuple = buffer_bytes(&encoded)});
        buffer_free(&encoded);
        writing.shapes[table] = ++writing.shape_count;
    }
    return (uint32_t)writing.shapes[table] - 1;
}

void memory_journal_write(size_t table, struct record record)
{
    if (record.kind == RECORD_INSERT || record.kind == RECORD_UPDATE || record.kind == RECORD_DELETE)
        record.shape = number_shape(table);
    record_encode(&writing.records, &record);
    if (record.kind == RECORD_COMMIT) {
        writing.end.commit = record.commit;
        /* As in the real one, the end of a transaction that has spanned blocks ends its block. */
        if (writing.count > journal.count)
            memory_journal_seal();
    } else if (record.kind != RECORD_BEGIN && world_one_in(12)) {
        end_block(true);
    }
}

bool memory_journal_write_snapshot(void)
{
    unsigned lacking = !world.is_calm && world_one_in(3) ? (unsigned)world_pick(1 << TABLES) : 0;
    memory_journal_seal();
    add_entry()->lacking = lacking;
    show_entries();
    TRACE("source %zu: a snapshot is sent", source_last());
    return lacking == 0;
}

void memory_journal_trim_through(size_t transaction)
{
    while (journal.trimmed < journal.count && journal.entries[journal.trimmed].through <= transaction &&
           journal.entries[journal.trimmed].after < transaction)
        journal.trimmed++;
}
