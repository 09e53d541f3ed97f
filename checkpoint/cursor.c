#include "checkpoint/cursor.h"

void cursor_open(struct cursor *cursor, struct journal *journal)
{
    *cursor = (struct cursor){.journal = journal};
    bell_open(&cursor->bell);
    journal_add_bell(journal, &cursor->bell);
}

void cursor_close(struct cursor *cursor)
{
    journal_remove_bell(cursor->journal, &cursor->bell);
    bell_close(&cursor->bell);
    segment_reader_close(&cursor->reader);
}

static bool enter(struct cursor *cursor, const struct segment *segment, struct error *err)
{
    cursor->segment = segment->number;
    cursor->passed = segment->start;
    return segment_reader_open(&cursor->reader, journal_folder(cursor->journal), segment->number, err);
}

bool cursor_seek(struct cursor *cursor, const struct segment *segment, uint64_t lsn, struct error *err)
{
    if (!enter(cursor, segment, err))
        return false;
    struct segment_reader *reader = &cursor->reader;
    struct block_header header;
    uint64_t last_passed_at = 0;
    while (reader->offset < segment->size && cursor->passed.commit.end_lsn < lsn) {
        if (!segment_reader_peek(reader, segment->size, &header, err))
            return false;
        if (header.end.commit.end_lsn > lsn)
            break;
        if (!header.is_continued) {
            last_passed_at = reader->offset;
            cursor->passed = header.end;
        }
        reader->offset += block_size(&header);
    }
    if (last_passed_at == 0) {
        reader->offset = SEGMENT_HEADER_SIZE;
        return true;
    }
    /* Those headers are not verified. LSNs only grow, so if the last is sound, nothing wanted was passed. */
    struct bytes block;
    reader->offset = last_passed_at;
    return segment_reader_next(reader, segment->size, &block, &header, err);
}

static enum cursor_result trimmed(struct error *err)
{
    error_set(err, ERROR_GAP, "the journal no longer has the next changes");
    return CURSOR_FAILED;
}

static enum cursor_result try_next(struct cursor *cursor, struct bytes *block, struct error *err)
{
    for (;;) {
        struct segment next;
        struct segment current;
        struct block_header header;
        /* In this order: once a later segment exists, the size of this one is final. */
        bool has_next = journal_segment_from(cursor->journal, cursor->segment + 1, &next);
        bool has_current = journal_segment_from(cursor->journal, cursor->segment, &current) &&
                           current.number == cursor->segment;
        if (has_current && cursor->reader.offset != current.size) {
            if (!segment_reader_next(&cursor->reader, current.size, block, &header, err))
                return CURSOR_FAILED;
            cursor->passed = header.end;
            return CURSOR_BLOCK;
        }
        if (!has_next)
            return CURSOR_NOTHING_YET;
        /* Across epochs, nothing shows whether a trimmed segment was read to its end. */
        if (next.start.epoch != cursor->passed.epoch)
            return has_current ? CURSOR_EPOCH_ENDED : trimmed(err);
        if (next.start.commit.end_lsn != cursor->passed.commit.end_lsn)
            return trimmed(err);
        if (!enter(cursor, &next, err))
            return CURSOR_FAILED;
    }
}

enum cursor_result cursor_next(struct cursor *cursor, const struct stop *stop, int64_t timeout_ms,
                               struct bytes *block, struct error *err)
{
    for (;;) {
        if (!stop_check(stop, err))
            return CURSOR_FAILED;
        enum cursor_result result = try_next(cursor, block, err);
        if (result != CURSOR_NOTHING_YET || timeout_ms == 0 ||
            bell_wait(&cursor->bell, stop, timeout_ms) == WAIT_TIMEOUT)
            return result;
    }
}
