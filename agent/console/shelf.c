#include "agent/console/shelf.h"

#include "core/base/file.h"
#include "core/base/memory.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

/* A process that died may have left a torn block, or a transaction without its end. */
static void end_at_last_commit(const char *folder, struct segment *segment)
{
    struct segment_reader reader = {0};
    struct block_header header;
    struct bytes block;
    struct error ignored;
    uint64_t whole = SEGMENT_HEADER_SIZE;
    bool ok = segment_reader_open(&reader, folder, segment->number, &ignored);
    while (ok && (ok = segment_reader_next(&reader, segment->size, &block, &header, &ignored)))
        whole = header.is_continued ? whole : reader.offset;
    segment->size = whole;
    segment_reader_close(&reader);
}

static bool list_files(struct shelf *shelf, struct error *err)
{
    struct dirent **entries = NULL;
    int count = scandir(shelf->journal_folder, &entries, NULL, alphasort);
    bool ok = count >= 0 || errno == ENOENT;
    if (!ok)
        file_error(err, "list", shelf->journal_folder);
    for (int i = 0; i < count; i++) {
        uint64_t number;
        if (ok && segment_parse_name(entries[i]->d_name, &number))
            ok = segment_load(shelf->journal_folder, number, ARRAY_PUSH(shelf->segments, shelf->count), err);
        free(entries[i]);
    }
    free((void *)entries);
    if (ok && shelf->count > 0)
        end_at_last_commit(shelf->journal_folder, &shelf->segments[shelf->count - 1]);
    return ok;
}

bool shelf_open(struct shelf *shelf, const char *folder, struct journal *journal, struct error *err)
{
    struct segment last, segment = {0};
    *shelf = (struct shelf){.journal_folder = memory_format("%s/journal", folder),
                            .index_folder = memory_format("%s/index", folder)};
    if (journal == NULL)
        return list_files(shelf, err);
    /* The last one first, so that those before it are closed when they are looked at. */
    if (!journal_last_segment(journal, &last))
        return true;
    while (journal_segment_from(journal, segment.number + 1, &segment) && segment.number < last.number)
        *ARRAY_PUSH(shelf->segments, shelf->count) = segment;
    *ARRAY_PUSH(shelf->segments, shelf->count) = last;
    return true;
}

void shelf_close(struct shelf *shelf)
{
    free(shelf->segments);
    free(shelf->index_folder);
    free(shelf->journal_folder);
    *shelf = (struct shelf){0};
}

bool shelf_peek(const struct shelf *shelf, const struct segment *segment, uint64_t offset,
                struct block_header *header)
{
    struct segment_reader reader = {0};
    struct error ignored;
    bool ok = segment_reader_open(&reader, shelf->journal_folder, segment->number, &ignored);
    reader.offset = offset;
    ok = ok &&
         segment_reader_peek(&reader, LESSER(segment->size, offset + BLOCK_HEADER_SIZE), header, &ignored);
    segment_reader_close(&reader);
    return ok;
}

static bool malformed(struct error *err)
{
    error_set(err, ERROR_GAP, "a block of the journal holds a malformed record");
    return false;
}

/* A notice's kind and text take the place of the bound, which is empty for a truncate. */
static void *meet_table(struct visitor visitor, const struct record *record)
{
    struct buffer encoded = {0}, bound = {0};
    if (record->kind == RECORD_NOTICE)
        buffer_format(&bound, "%c%s", (char)record->notice,
                      record->notice == NOTICE_STALE ? record->text : "");
    shape_encode(&encoded, &(struct shape){.schema = record->schema,
                                           .table = record->table,
                                           .identity = IDENTITY_NONE,
                                           .bound = buffer_text(&bound)});
    void *shape = visitor.meet_shape(visitor.context, buffer_bytes(&encoded));
    buffer_free(&encoded);
    buffer_free(&bound);
    return shape;
}

bool shelf_is_notice(const struct shape *shape)
{
    return shape->column_count == 0 && shape->bound[0] != '\0';
}

enum notice_kind shelf_notice_kind(const struct shape *shape)
{
    return (enum notice_kind)shape->bound[0];
}

const char *shelf_notice_text(const struct shape *shape)
{
    return shape->bound + 1;
}

static bool visit_records(struct shelf_reader *reader, struct visitor visitor, struct error *err)
{
    void **shapes = NULL;
    size_t shape_count = 0;
    bool ok = true;
    for (struct reader in = reader_of(buffer_bytes(&reader->records)); ok && in.left > 0;) {
        struct record record;
        void *shape = NULL;
        if (!record_decode(&in, &record)) {
            ok = malformed(err);
        } else if (record.kind == RECORD_BEGIN) {
            reader->open = record.commit;
        } else if (record.kind == RECORD_SHAPE) {
            shapes = (void **)memory_grow((void *)shapes, shape_count, sizeof(void *));
            shapes[shape_count++] = visitor.meet_shape(visitor.context, record.new_tuple);
        } else if (record.kind == RECORD_TRUNCATE ||
                   (record.kind == RECORD_NOTICE && record.notice != NOTICE_SEQUENCES)) {
            shape = meet_table(visitor, &record);
        } else if (record.kind == RECORD_INSERT || record.kind == RECORD_UPDATE ||
                   record.kind == RECORD_DELETE) {
            ok = record.shape < shape_count || malformed(err);
            shape = ok ? shapes[record.shape] : NULL;
        }
        ok = ok && (shape == NULL || visitor.take(visitor.context, shape, &record, &reader->open, err));
    }
    free((void *)shapes);
    return ok;
}

bool shelf_visit(const struct shelf *shelf, struct shelf_reader *reader, const struct stretch *stretch,
                 uint64_t enough, struct visitor visitor, struct error *err)
{
    if (reader->segment != stretch->segment &&
        !segment_reader_open(&reader->file, shelf->journal_folder, stretch->segment, err))
        return false;
    reader->segment = stretch->segment;
    reader->file.offset = stretch->from;
    reader->open = stretch->open;
    for (reader->records_size = 0; reader->file.offset < stretch->to && reader->records_size < enough;) {
        struct block_header header;
        struct bytes block;
        reader->last_block_at = reader->file.offset;
        if (!segment_reader_next(&reader->file, stretch->to, &block, &header, err))
            return false;
        reader->passed = header.end;
        buffer_reset(&reader->records);
        if (!block_decompress(&reader->codec, block, &header,
                              buffer_room(&reader->records, header.records_size)))
            return malformed(err);
        reader->records.size = header.records_size;
        reader->records_size += header.records_size;
        if (sieve_applies(&reader->sieve, &header) && !sieve_records(&reader->sieve, &reader->records))
            return malformed(err);
        if (!visit_records(reader, visitor, err))
            return false;
    }
    return true;
}

void shelf_reader_free(struct shelf_reader *reader)
{
    segment_reader_close(&reader->file);
    block_codec_free(&reader->codec);
    buffer_free(&reader->records);
    *reader = (struct shelf_reader){0};
}
