#include "subscriber/sinks/kafka/debezium/sorter.h"

#include "core/base/crash.h"
#include "core/base/file.h"
#include "core/base/memory.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define RUN_ENTRIES 262144
#define READ_ENTRIES 64

struct sorted_run {
    uint64_t next, end; /* in the file, in entries */
    struct entry *read;
    size_t count, taken;
};

void sorter_free(struct sorter *sorter)
{
    if (sorter->runs != NULL) {
        close(sorter->file);
        for (size_t i = 0; i < sorter->run_count; i++)
            free(sorter->runs[i].read);
    }
    free(sorter->runs);
    free(sorter->entries);
    *sorter = (struct sorter){.folder = sorter->folder};
}

static int compare(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    if (a->id != b->id)
        return a->id < b->id ? -1 : 1;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    if (a->place != b->place)
        return a->place < b->place ? -1 : 1;
    return (a->kind > b->kind) - (a->kind < b->kind);
}

static bool open_file(struct sorter *sorter)
{
    char *path = memory_format("%s/sorting-XXXXXX", sorter->folder);
    sorter->file = mkostemp(path, O_CLOEXEC);
    if (sorter->file >= 0)
        unlink(path);
    free(path);
    return sorter->file >= 0;
}

static bool fail(const struct sorter *sorter, struct error *err)
{
    file_error(err, "use a temporary file in", sorter->folder);
    return false;
}

static bool write_run(struct sorter *sorter, struct error *err)
{
    if (sorter->runs == NULL && !open_file(sorter))
        return fail(sorter, err);
    uint64_t start = sorter->written;
    struct bytes run = {(const char *)sorter->entries, sorter->count * sizeof(struct entry)};
    qsort(sorter->entries, sorter->count, sizeof(struct entry), compare);
    sorter->written += sorter->count;
    sorter->count = 0;
    *ARRAY_PUSH(sorter->runs, sorter->run_count) = (struct sorted_run){.next = start, .end = sorter->written};
    return file_write_at(sorter->file, run, start * sizeof(struct entry)) || fail(sorter, err);
}

bool sorter_add(struct sorter *sorter, struct entry entry, struct error *err)
{
    if (sorter->count >= test_size("RUNNEL_SORT_ENTRIES", RUN_ENTRIES) && !write_run(sorter, err))
        return false;
    *ARRAY_PUSH(sorter->entries, sorter->count) = entry;
    return true;
}

/* Merging */

static bool refill(struct sorter *sorter, struct sorted_run *run, struct error *err)
{
    uint64_t start = run->next;
    if (run->read == NULL)
        run->read = memory_new(READ_ENTRIES * sizeof *run->read);
    run->count = (size_t)LESSER(run->end - start, READ_ENTRIES);
    run->taken = 0;
    run->next += run->count;
    return file_read_at(sorter->file, run->read, run->count * sizeof *run->read, start * sizeof *run->read) ||
           fail(sorter, err);
}

/* A run that has ended comes after all others. */
static bool precedes(const struct sorted_run *a, const struct sorted_run *b)
{
    return a->count > 0 && (b->count == 0 || compare(&a->read[a->taken], &b->read[b->taken]) < 0);
}

static void sift_down(struct sorter *sorter, size_t at)
{
    struct sorted_run *runs = sorter->runs;
    for (size_t child; (child = 2 * at + 1) < sorter->run_count; at = child) {
        child += child + 1 < sorter->run_count && precedes(&runs[child + 1], &runs[child]);
        if (!precedes(&runs[child], &runs[at]))
            return;
        struct sorted_run parent = runs[at];
        runs[at] = runs[child];
        runs[child] = parent;
    }
}

static bool sort(struct sorter *sorter, struct error *err)
{
    sorter->is_sorted = true;
    if (sorter->runs == NULL) {
        if (sorter->count > 0)
            qsort(sorter->entries, sorter->count, sizeof(struct entry), compare);
        return true;
    }
    bool ok = write_run(sorter, err);
    for (size_t i = sorter->run_count; ok && i-- > 0;)
        if ((ok = refill(sorter, &sorter->runs[i], err)))
            sift_down(sorter, i);
    return ok;
}

bool sorter_next(struct sorter *sorter, const struct entry **entry, struct error *err)
{
    if (!sorter->is_sorted && !sort(sorter, err))
        return false;
    struct sorted_run *first = sorter->runs;
    *entry = sorter->taken < sorter->count ? &sorter->entries[sorter->taken++] : NULL;
    if (first == NULL || first->count == 0)
        return true;
    sorter->last = first->read[first->taken++];
    *entry = &sorter->last;
    if (first->taken == first->count && !refill(sorter, first, err))
        return false;
    sift_down(sorter, 0);
    return true;
}
