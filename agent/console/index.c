#include "agent/console/index.h"

#include "core/base/crash.h"
#include "core/base/file.h"
#include "core/base/memory.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define INDEX_VERSION 2
#define STRETCH_BYTES (256 * KIB)
/* An entry has its size at both ends, and a checksum after the first. */
#define SIZE_BYTES 4
#define BODY_AT 12
#define BLOCK_CHECKSUM_AT 4

static uint64_t read_number(int fd, uint64_t offset, size_t width)
{
    char bytes[8];
    struct reader in = reader_of((struct bytes){bytes, file_read_at(fd, bytes, width, offset) ? width : 0});
    return reader_integer(&in, width);
}

static uint64_t file_size(int fd)
{
    struct stat found;
    return fstat(fd, &found) == 0 ? (uint64_t)found.st_size : 0;
}

static uint64_t checksum(const struct buffer *entry)
{
    return XXH3_64bits(entry->data + BODY_AT, entry->size - BODY_AT);
}

/* Sets `after` to where the next one starts. */
static bool decode(struct index *index, bool is_whole, struct index_entry *entry, struct stretch *after)
{
    struct reader in = reader_of(
        (struct bytes){index->entry.data + SIZE_BYTES, index->entry.size - SIZE_BYTES - SIZE_BYTES});
    bool ok = reader_u64(&in) == checksum(&index->entry) && reader_u8(&in) == INDEX_VERSION &&
              reader_u8(&in) == is_whole;
    entry->stretch.segment = index->segment->number;
    entry->stretch.from = reader_u64(&in);
    entry->stretch.to = reader_u64(&in);
    entry->stretch.open = index->next.open;
    *after =
        (struct stretch){index->segment->number, entry->stretch.to, index->segment->size, commit_decode(&in)};
    index->last_block_at = reader_u64(&in);
    uint64_t block_checksum = reader_u64(&in);
    entry->summary = reader_bytes(&in, in.left);
    return ok && !in.failed && entry->stretch.from == index->next.from &&
           entry->stretch.to <= index->segment->size &&
           (index->is_proven ||
            read_number(index->segment_fd, index->last_block_at + BLOCK_CHECKSUM_AT, 8) == block_checksum);
}

static bool load(struct index *index, uint64_t place)
{
    uint64_t size = read_number(index->fd, place, SIZE_BYTES);
    if (size < BODY_AT + SIZE_BYTES || (size > STRETCH_BYTES && size > file_size(index->fd)))
        return false;
    buffer_reset(&index->entry);
    bool ok = file_read_at(index->fd, buffer_room(&index->entry, size), size, place);
    index->entry.size = size;
    return ok;
}

static void encode(struct index *index, struct summary_draft *draft, const struct stretch *covered,
                   const struct commit *open)
{
    struct buffer *out = &index->entry;
    buffer_reset(out);
    buffer_add_integer(out, 0, SIZE_BYTES);
    buffer_add_integer(out, 0, 8);
    buffer_add_byte(out, INDEX_VERSION);
    buffer_add_byte(out, draft == &index->whole);
    buffer_add_integer(out, covered->from, 8);
    buffer_add_integer(out, covered->to, 8);
    commit_encode(out, open);
    buffer_add_integer(out, index->last_block_at, 8);
    buffer_add_integer(out, read_number(index->segment_fd, index->last_block_at + BLOCK_CHECKSUM_AT, 8), 8);
    summary_finish(draft, out);
    buffer_add_integer(out, out->size + SIZE_BYTES, SIZE_BYTES);
    buffer_set_integer(out, 0, out->size, SIZE_BYTES);
    buffer_set_integer(out, SIZE_BYTES, checksum(out), 8);
}

static char *index_path(const struct shelf *shelf, uint64_t segment)
{
    return memory_format("%s/%016llx.idx", shelf->index_folder, (unsigned long long)segment);
}

bool index_open(struct index *index, const struct shelf *shelf, size_t segment,
                const struct publication_config *config, struct index_entry *whole)
{
    const struct segment *own = &shelf->segments[segment];
    char *path = index_path(shelf, own->number);
    char *blocks = segment_path(shelf->journal_folder, own->number);
    /* Another user's files would be closed to the agent. */
    struct stat found;
    bool is_ours = stat(shelf->journal_folder, &found) == 0 && found.st_uid == geteuid();
    if (is_ours)
        mkdir(shelf->index_folder, 0700);
    *index = (struct index){.shelf = shelf,
                            .segment = own,
                            .fd = open(path, O_CLOEXEC | (is_ours ? O_RDWR | O_CREAT : O_RDONLY), 0600),
                            .segment_fd = open(blocks, O_RDONLY | O_CLOEXEC),
                            .is_closed = segment + 1 < shelf->count,
                            .next = {.segment = own->number, .from = SEGMENT_HEADER_SIZE, .to = own->size},
                            .part.config = config,
                            .whole.config = config};
    free(blocks);
    free(path);
    struct stretch after;
    uint64_t size = file_size(index->fd);
    index->is_proven = size > SIZE_BYTES &&
                       load(index, size - read_number(index->fd, size - SIZE_BYTES, SIZE_BYTES)) &&
                       decode(index, true, whole, &after) && after.from == own->size;
    return index->is_proven;
}

void index_close(struct index *index)
{
    summary_finish(&index->part, NULL);
    summary_finish(&index->whole, NULL);
    shelf_reader_free(&index->reader);
    buffer_free(&index->entry);
    if (index->fd >= 0)
        close(index->fd);
    if (index->segment_fd >= 0)
        close(index->segment_fd);
}

/* One that is not written is made again by the next reader. */
static bool save(const struct index *index)
{
    return file_write_at(index->fd, buffer_bytes(&index->entry), index->place);
}

static bool make(struct index *index, struct index_entry *entry, struct stretch *after, struct error *err)
{
    uint64_t enough = test_size("RUNNEL_STRETCH_BYTES", STRETCH_BYTES);
    struct shelf_reader *reader = &index->reader;
    if (!shelf_visit(index->shelf, reader, &index->next, enough, summary_visitor(&index->part), err))
        return false;
    index->last_block_at = reader->last_block_at;
    encode(index, &index->part, &(struct stretch){.from = index->next.from, .to = reader->file.offset},
           &reader->open);
    if (index->is_closed || reader->records_size >= enough)
        save(index);
    error_set(err, ERROR_GAP, "the journal has changed while it was read");
    return decode(index, false, entry, after);
}

static void save_whole(struct index *index)
{
    struct buffer last = index->entry;
    index->entry = (struct buffer){0};
    encode(index, &index->whole, &(struct stretch){.from = SEGMENT_HEADER_SIZE, .to = index->segment->size},
           &index->next.open);
    /* The file must end with it, to be found. */
    index->is_proven = save(index) && ftruncate(index->fd, (off_t)(index->place + index->entry.size)) == 0;
    buffer_free(&index->entry);
    index->entry = last;
}

bool index_next(struct index *index, struct index_entry *entry, struct error *err)
{
    struct stretch after;
    if (!(load(index, index->place) && decode(index, false, entry, &after)) &&
        !make(index, entry, &after, err))
        return false;
    index->place += index->entry.size;
    index->next = after;
    if (index->is_closed && !index->is_proven) {
        summary_merge(&index->whole, entry->summary);
        if (!index_has_more(index))
            save_whole(index);
    }
    return true;
}

static void remove_orphans(const struct shelf *shelf)
{
    DIR *folder = shelf->count > 0 ? opendir(shelf->index_folder) : NULL;
    if (folder == NULL)
        return;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;)
        if (strstr(entry->d_name, ".idx") != NULL &&
            strtoull(entry->d_name, NULL, 16) < shelf->segments[0].number)
            unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
}

bool index_update(const struct shelf *shelf, const struct publication_config *config, const struct stop *stop,
                  struct error *err)
{
    bool ok = true;
    remove_orphans(shelf);
    for (size_t i = 0; ok && i < shelf->count; i++) {
        struct index index;
        struct index_entry entry;
        bool is_done = index_open(&index, shelf, i, config, &entry);
        while (ok && !is_done && index_has_more(&index))
            ok = stop_check(stop, err) && index_next(&index, &entry, err);
        index_close(&index);
    }
    return ok;
}
