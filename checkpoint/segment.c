#include "checkpoint/segment.h"

#include "core/base/clock.h"
#include "core/base/file.h"
#include "core/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define MAGIC 0x524E4C4AU /* "RNLJ" */
#define CHECKED_FROM 12
#define WINDOW_SIZE (256 * KIB)

char *segment_path(const char *folder, uint64_t number)
{
    return memory_format("%s/%016llx.seg", folder, (unsigned long long)number);
}

bool segment_parse_name(const char *name, uint64_t *number)
{
    *number = strtoull(name, NULL, 16);
    return strspn(name, "0123456789abcdef") == 16 && text_equal(name + 16, ".seg");
}

bool segment_create(const char *folder, struct segment *segment, struct error *err)
{
    struct buffer header = {0};
    buffer_add_integer(&header, MAGIC, 4);
    buffer_add_integer(&header, 0, 8);
    buffer_add_integer(&header, SEGMENT_VERSION, 4);
    buffer_add_integer(&header, segment->first_block, 8);
    marker_encode(&header, &segment->start);
    buffer_add_string(&header, segment->reason);
    while (header.size < SEGMENT_HEADER_SIZE)
        buffer_add_byte(&header, 0);
    buffer_set_integer(&header, 4, XXH3_64bits(header.data + CHECKED_FROM, header.size - CHECKED_FROM), 8);

    char *path = segment_path(folder, segment->number);
    bool ok = file_make_folder(folder, err) && file_replace(path, buffer_bytes(&header), err);
    /* If only the folder's sync failed, the file is there, and would hide what the last segment gains. */
    if (!ok)
        unlink(path);
    free(path);
    buffer_free(&header);
    segment->size = SEGMENT_HEADER_SIZE;
    segment->written_us = clock_wall_us();
    return ok;
}

static bool damaged(const struct segment_reader *reader, struct error *err)
{
    error_set(err, ERROR_GAP, "the journal is damaged at byte %llu of \"%s\"",
              (unsigned long long)reader->offset, reader->path);
    return false;
}

/* Points `bytes` at `size` bytes from the reader's offset. */
static bool view(struct segment_reader *reader, size_t size, uint64_t limit, struct bytes *bytes,
                 struct error *err)
{
    if (reader->offset > limit || size > limit - reader->offset)
        return damaged(reader, err);
    struct buffer *window = &reader->window;
    if (reader->offset < reader->window_offset ||
        reader->offset + size > reader->window_offset + window->size) {
        size_t wanted = (size_t)LESSER(GREATER(size, WINDOW_SIZE), limit - reader->offset);
        buffer_reset(window);
        if (!file_read_at(reader->fd, buffer_room(window, wanted), wanted, reader->offset)) {
            if (errno == 0 || errno == EIO)
                return damaged(reader, err);
            file_error(err, "read", reader->path);
            return false;
        }
        window->size = wanted;
        reader->window_offset = reader->offset;
    }
    *bytes = (struct bytes){window->data + (reader->offset - reader->window_offset), size};
    return true;
}

static bool parse_header(const struct segment_reader *reader, struct bytes header, struct segment *segment,
                         struct error *err)
{
    struct reader in = reader_of(header);
    if (reader_u32(&in) != MAGIC ||
        reader_u64(&in) != XXH3_64bits(header.data + CHECKED_FROM, header.size - CHECKED_FROM))
        return damaged(reader, err);
    uint32_t version = reader_u32(&in);
    segment->is_outdated = version < SEGMENT_VERSION;
    if (version == 0 || version > SEGMENT_VERSION) {
        error_set(err, ERROR_BLOCKING, "\"%s\" has format version %u, and this Runnel knows only %d",
                  reader->path, version, SEGMENT_VERSION);
        error_hint(err, "Run the release of Runnel that wrote it, or a later one.");
        return false;
    }
    segment->first_block = reader_u64(&in);
    segment->start = marker_decode(&in);
    text_copy(segment->reason, sizeof segment->reason, reader_string(&in));
    return true;
}

bool segment_load(const char *folder, uint64_t number, struct segment *segment, struct error *err)
{
    struct segment_reader reader = {0};
    struct bytes header;
    struct stat found;
    *segment = (struct segment){.number = number};
    bool ok = segment_reader_open(&reader, folder, number, err);
    reader.offset = 0;
    ok = ok && view(&reader, SEGMENT_HEADER_SIZE, SEGMENT_HEADER_SIZE, &header, err) &&
         parse_header(&reader, header, segment, err);
    if (ok && fstat(reader.fd, &found) != 0) {
        file_error(err, "read", reader.path);
        ok = false;
    }
    if (ok) {
        segment->size = (uint64_t)found.st_size;
        segment->written_us = (int64_t)found.st_mtim.tv_sec * 1000000 + found.st_mtim.tv_nsec / 1000;
    }
    segment_reader_close(&reader);
    return ok;
}

bool segment_reader_open(struct segment_reader *reader, const char *folder, uint64_t number,
                         struct error *err)
{
    segment_reader_close(reader);
    reader->path = segment_path(folder, number);
    reader->offset = SEGMENT_HEADER_SIZE;
    reader->fd = open(reader->path, O_RDONLY | O_CLOEXEC);
    if (reader->fd >= 0)
        return true;
    if (errno == ENOENT)
        error_set(err, ERROR_GAP, "the journal's segment \"%s\" is gone", reader->path);
    else
        file_error(err, "open", reader->path);
    return false;
}

bool segment_reader_peek(struct segment_reader *reader, uint64_t limit, struct block_header *header,
                         struct error *err)
{
    struct bytes bytes;
    return view(reader, BLOCK_HEADER_SIZE, limit, &bytes, err) &&
           (block_read_header(bytes, header) || damaged(reader, err));
}

bool segment_reader_next(struct segment_reader *reader, uint64_t limit, struct bytes *block,
                         struct block_header *header, struct error *err)
{
    if (!segment_reader_peek(reader, limit, header, err) ||
        !view(reader, block_size(header), limit, block, err))
        return false;
    if (!block_verify(*block, header))
        return damaged(reader, err);
    reader->offset += block->size;
    return true;
}

void segment_reader_close(struct segment_reader *reader)
{
    if (reader->path != NULL && reader->fd >= 0)
        close(reader->fd);
    free(reader->path);
    buffer_free(&reader->window);
    *reader = (struct segment_reader){0};
}
