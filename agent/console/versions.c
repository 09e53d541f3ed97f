#include "agent/console/versions.h"

#include "core/base/memory.h"

#include <stdlib.h>

struct version {
    struct version *next;
    uint64_t rank;
    size_t key_size, row_size, text_size;
    bool is_gone;
    bool has_time;
    struct datum time;
    char bytes[]; /* the key, the row as a tuple, and the time's text unless that is of no use */
};

static int compare_keys(const struct versions *versions, const struct version *a, const struct version *b)
{
    const struct result_key *order = versions->order;
    int result = 0;
    if (order != NULL && a->has_time && b->has_time)
        result = datum_compare(order->form, &a->time, &b->time) * (order->is_descending ? -1 : 1);
    else if (order != NULL)
        result = (b->has_time - a->has_time) * (order->has_nulls_first ? -1 : 1);
    if (result == 0)
        result = (a->key_size > b->key_size) - (a->key_size < b->key_size);
    return result != 0 ? result : memcmp(a->bytes, b->bytes, a->key_size);
}

static bool is_before(const struct versions *versions, const struct version *a, const struct version *b)
{
    int order = compare_keys(versions, a, b);
    return order != 0 ? order < 0 : a->rank < b->rank;
}

bool versions_add(struct versions *versions, struct bytes key, const struct value *row, uint64_t rank,
                  bool is_gone)
{
    struct buffer memory = {0};
    buffer_room(&memory, sizeof(struct version));
    memory.size = offsetof(struct version, bytes);
    buffer_add(&memory, key);
    for (size_t i = 0; !is_gone && i < versions->width; i++)
        tuple_add(&memory, &row[i]);
    size_t row_size = memory.size - offsetof(struct version, bytes) - key.size;
    const struct value *time = versions->order != NULL ? &row[versions->order->place] : NULL;
    bool has_text = time != NULL && time->state == VALUE_TEXT;
    struct bytes text = has_text ? time->text : (struct bytes){"", 0};
    size_t text_size = has_text && versions->order->form != FORM_TIME ? text.size : 0;
    buffer_add(&memory, (struct bytes){text.data, text_size});
    struct version *version = memory_resize(memory.data, memory.size);
    *version = (struct version){NULL, rank, key.size, row_size, text_size, .is_gone = is_gone};
    if (text_size > 0)
        text.data = version->bytes + key.size + row_size;
    version->has_time = has_text && datum_read(versions->order->form, text, &version->time);
    versions->heap =
        (struct version **)memory_grow((void *)versions->heap, versions->count, sizeof(struct version *));
    size_t at = versions->count++;
    for (; at > 0 && is_before(versions, version, versions->heap[(at - 1) / 2]); at = (at - 1) / 2)
        versions->heap[at] = versions->heap[(at - 1) / 2];
    versions->heap[at] = version;
    return (versions->bytes += memory.size) <= CONSOLE_MAX_MEMORY;
}

bool versions_start_before(const struct versions *versions, const struct datum *time)
{
    if (versions->count == 0)
        return false;
    struct version limit = {.has_time = true, .time = *time};
    return compare_keys(versions, versions->heap[0], &limit) < 0;
}

static struct version *pop(struct versions *versions)
{
    struct version **heap = versions->heap;
    struct version *first = heap[0];
    struct version *last = heap[--versions->count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < versions->count; at = child) {
        child += child + 1 < versions->count && is_before(versions, heap[child + 1], heap[child]);
        if (!is_before(versions, heap[child], last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    versions->bytes -= offsetof(struct version, bytes) + first->key_size + first->row_size + first->text_size;
    return first;
}

static void free_taken(struct versions *versions)
{
    for (struct version *next; versions->taken != NULL; versions->taken = next) {
        next = versions->taken->next;
        free(versions->taken);
    }
}

/* Fills in what is still unchanged. */
static void fill(const struct version *version, struct value *row, size_t width)
{
    struct reader in = reader_of((struct bytes){version->bytes + version->key_size, version->row_size});
    for (size_t i = 0; i < width; i++) {
        uint64_t tag = reader_varint(&in);
        struct value value = {(enum value_state)LESSER(tag, VALUE_TEXT),
                              reader_bytes(&in, tag > VALUE_TEXT ? tag - VALUE_TEXT : 0)};
        row[i] = row[i].state == VALUE_UNCHANGED ? value : row[i];
    }
}

bool versions_take(struct versions *versions, struct value *row, uint64_t *rank)
{
    free_taken(versions);
    do {
        struct version *version = pop(versions);
        version->next = versions->taken;
        versions->taken = version;
    } while (versions->count > 0 && compare_keys(versions, versions->heap[0], versions->taken) == 0);
    for (size_t i = 0; i < versions->width; i++)
        row[i] = (struct value){VALUE_UNCHANGED, {"", 0}};
    /* An update that sends its old row is a removal of that, ranked just before the new one. */
    for (const struct version *version = versions->taken; version != NULL; version = version->next) {
        if (version->is_gone && (version == versions->taken || version->rank != *rank - 1))
            break;
        *rank = version->rank;
        if (!version->is_gone)
            fill(version, row, versions->width);
    }
    *rank = versions->taken->rank;
    return !versions->taken->is_gone;
}

void versions_free(struct versions *versions)
{
    free_taken(versions);
    for (size_t i = 0; i < versions->count; i++)
        free(versions->heap[i]);
    free((void *)versions->heap);
}
