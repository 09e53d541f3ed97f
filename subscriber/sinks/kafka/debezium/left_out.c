#include "subscriber/sinks/kafka/debezium/left_out.h"

#include "core/base/buffer.h"
#include "core/base/file.h"
#include "core/base/memory.h"
#include "core/base/text.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#define NOTE "left_out"
#define HASH_BYTES 8
#define CHUNK_BYTES (32 * KIB)

/* A table's two files take turns. */
static char *path_of(const struct left_out *left_out, int64_t turn)
{
    return memory_format("%s/left-out-%016llx-%d", left_out->folder,
                         (unsigned long long)XXH3_64bits(left_out->label, strlen(left_out->label)),
                         turn != 0);
}

static bool has_all_of(const json_t *signature, json_t *former)
{
    const char *name;
    json_t *form;
    json_object_foreach (former, name, form)
        if (!json_equal(form, json_object_get(signature, name)))
            return false;
    return true;
}

/* Without a difference it only checks the file. */
static bool read_file(int file, const json_t *note, struct difference *difference, bool *is_sound,
                      struct error *err)
{
    char chunk[CHUNK_BYTES];
    uint64_t size = (uint64_t)number_field(note, "rows") * HASH_BYTES;
    uint64_t sum = 0;
    *is_sound = true;
    for (uint64_t at = 0; *is_sound && at < size; at += sizeof chunk) {
        struct reader in = reader_of((struct bytes){chunk, (size_t)LESSER(size - at, sizeof chunk)});
        for (*is_sound = file_read_at(file, chunk, in.left, at); *is_sound && in.left > 0;) {
            uint64_t row = reader_u64(&in);
            sum += row;
            if (difference != NULL && !difference_add_left_out(difference, row, err))
                return false;
        }
    }
    *is_sound &= sum == (uint64_t)number_field(note, "sum");
    return true;
}

bool left_out_load(const struct left_out *left_out, struct difference *difference, bool *is_usable,
                   struct error *err)
{
    const json_t *note = json_object_get(left_out->notes, NOTE);
    *is_usable = note == NULL;
    if (note == NULL || !has_all_of(left_out->signature, json_object_get(note, "columns")))
        return true;
    char *path = path_of(left_out, number_field(note, "turn"));
    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool ok = file < 0 || (read_file(file, note, NULL, is_usable, err) &&
                           (!*is_usable || read_file(file, note, difference, is_usable, err)));
    if (file >= 0)
        close(file);
    free(path);
    return ok;
}

struct writing {
    char *path;
    int file;
    struct buffer chunk;
    uint64_t rows, sum;
};

static bool check(const struct writing *writing, bool is_done, struct error *err)
{
    if (!is_done)
        file_error(err, "write", writing->path);
    return is_done;
}

static bool write_chunk(struct writing *writing, struct error *err)
{
    struct bytes chunk = buffer_bytes(&writing->chunk);
    writing->chunk.size = 0;
    return check(writing, file_write_at(writing->file, chunk, writing->rows * HASH_BYTES - chunk.size), err);
}

static bool write_rows(struct writing *writing, struct sorter *rows, struct error *err)
{
    for (const struct entry *entry; sorter_next(rows, &entry, err);) {
        if (entry == NULL)
            return write_chunk(writing, err);
        buffer_add_integer(&writing->chunk, entry->amount, HASH_BYTES);
        writing->rows++;
        writing->sum += entry->amount;
        if (writing->chunk.size == CHUNK_BYTES && !write_chunk(writing, err))
            break;
    }
    return false;
}

bool left_out_save(const struct left_out *left_out, struct difference *difference, bool has_unsent,
                   struct error *err)
{
    int turn = number_field(json_object_get(left_out->notes, NOTE), "turn") == 0;
    struct writing writing = {.path = path_of(left_out, turn)};
    writing.file = open(writing.path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool ok = check(&writing, writing.file >= 0, err) && write_rows(&writing, &difference->left_out, err) &&
              (!has_unsent || write_rows(&writing, &difference->unsent, err)) &&
              (writing.rows == 0 ||
               (check(&writing, fsync(writing.file) == 0, err) && file_sync_folder(left_out->folder, err)));
    if (ok && writing.rows == 0)
        left_out_forget(left_out->notes);
    else if (ok)
        json_object_set_new(left_out->notes, NOTE,
                            json_pack("{si sI sI sO}", "turn", turn, "rows", (json_int_t)writing.rows, "sum",
                                      (json_int_t)writing.sum, "columns", left_out->signature));
    if (writing.file >= 0)
        close(writing.file);
    buffer_free(&writing.chunk);
    free(writing.path);
    return ok;
}

void left_out_forget(json_t *notes)
{
    json_object_del(notes, NOTE);
}

bool left_out_tidy(const struct left_out *left_out, struct error *err)
{
    const json_t *note = json_object_get(left_out->notes, NOTE);
    bool ok = true;
    for (int turn = 0; ok && turn < 2; turn++) {
        char *path = path_of(left_out, turn);
        ok = (note != NULL && number_field(note, "turn") == turn) || file_remove(path, err);
        free(path);
    }
    return ok;
}
