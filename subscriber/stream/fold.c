#include "subscriber/stream/fold.h"

#include "core/base/memory.h"

#include <assert.h>
#include <stdlib.h>
#include <xxhash.h>

#define FIRST_CAPACITY 64
#define LONGEST_NUMBER 20
#define NOT_A_NUMBER 0xFF

struct fold {
    struct folded_row **index; /* open addressing, at most half full */
    size_t capacity;
    size_t count;
    struct buffer scratch;
    struct value *values; /* of the change in hand */
    struct value *earlier;
    size_t width;
};

struct fold *fold_new(void)
{
    return memory_new(sizeof(struct fold));
}

void fold_free(struct fold *fold)
{
    if (fold == NULL)
        return;
    buffer_free(&fold->scratch);
    free((void *)fold->index);
    free(fold->values);
    free(fold);
}

static bool has_unchanged(const struct value *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (values[i].state == VALUE_UNCHANGED)
            return true;
    return false;
}

/* Leaves the new row in `values`, or the old one of a delete. */
static bool decode(struct fold *fold, const struct change *change)
{
    const struct shape *shape = &change->shape->shape;
    size_t count = shape->column_count;
    if (count >= fold->width) {
        fold->width = count + 1;
        fold->values = memory_resize(fold->values, 2 * fold->width * sizeof *fold->values);
        fold->earlier = fold->values + fold->width;
    }
    if (change->kind == RECORD_TRUNCATE)
        return true;
    if (change->kind != RECORD_INSERT && shape->identity == IDENTITY_NONE)
        return false;
    if (change->kind == RECORD_DELETE)
        return tuple_decode(change->old_tuple, fold->values, count);
    return (change->old_tuple.size == 0 || tuple_decode(change->old_tuple, fold->earlier, count)) &&
           tuple_decode(change->new_tuple, fold->values, count) &&
           (change->kind == RECORD_UPDATE || !has_unchanged(fold->values, count));
}

static bool is_number(struct bytes text)
{
    if (text.size == 0 || text.size > LONGEST_NUMBER)
        return false;
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] < '0' || text.data[i] > '9')
            return false;
    return true;
}

void fold_add_to_key(struct buffer *key, struct bytes text)
{
    buffer_add_byte(key, is_number(text) ? (int)text.size : NOT_A_NUMBER);
    buffer_add(key, text);
    buffer_add_byte(key, 0);
}

static struct bytes encode_key(struct fold *fold, const struct batch_shape *shape)
{
    fold->scratch.size = 0;
    for (size_t i = 0; i < shape->sort_count; i++)
        fold_add_to_key(&fold->scratch, fold->values[shape->sort_columns[i]].text);
    return buffer_bytes(&fold->scratch);
}

static struct folded_row **find_place(const struct fold *fold, const struct folded_row *wanted)
{
    assert(fold->count < fold->capacity); /* only an empty place ends the search */
    for (size_t at = wanted->hash;; at++) {
        struct folded_row **place = &fold->index[at & (fold->capacity - 1)];
        const struct folded_row *row = *place;
        if (row == NULL ||
            (row->hash == wanted->hash && row->set == wanted->set && bytes_equal(row->key, wanted->key)))
            return place;
    }
}

static void make_room(struct fold *fold)
{
    if (2 * fold->count < fold->capacity)
        return;
    struct folded_row **old = fold->index;
    size_t old_capacity = fold->capacity;
    fold->capacity = GREATER(4 * old_capacity, FIRST_CAPACITY);
    fold->index = (struct folded_row **)memory_new(fold->capacity * sizeof *fold->index);
    for (size_t i = 0; i < old_capacity; i++)
        if (old[i] != NULL)
            *find_place(fold, old[i]) = old[i];
    free((void *)old);
}

static struct row_set *open_set(struct batch *batch, struct batch_shape *shape)
{
    struct row_set *set = shape->table->open_set;
    if (set == NULL || set->shape != shape) {
        set = shape->table->open_set = arena_zeroed(&batch->arena, sizeof *set);
        set->shape = shape;
        ARRAY_PUSH(batch->steps, batch->step_count)->set = set;
    }
    return set;
}

static void add_row(struct batch *batch, struct row_set *set, const struct folded_row *row)
{
    struct folded_row *added = arena_take(&batch->arena, sizeof *added);
    *added = *row;
    assert(set->count < UINT32_MAX); /* a batch is full long before */
    added->number = (uint32_t)set->count;
    *ARRAY_PUSH(set->rows, set->count) = added;
}

/* The new row, with what it left unchanged taken from the one before. */
static struct bytes merge(struct fold *fold, struct batch *batch, const struct change *update,
                          struct bytes before)
{
    size_t count = update->shape->shape.column_count;
    assert(update->kind == RECORD_UPDATE && count < fold->width); /* so decode() has left its new row */
    if (!has_unchanged(fold->values, count) || !tuple_decode(before, fold->earlier, count))
        return update->new_tuple;
    fold->scratch.size = 0;
    for (size_t i = 0; i < count; i++)
        tuple_add(&fold->scratch,
                  fold->values[i].state == VALUE_UNCHANGED ? &fold->earlier[i] : &fold->values[i]);
    return arena_copy(&batch->arena, buffer_bytes(&fold->scratch));
}

/* False for a sequence that makes no sense, which the target should see as it is. */
static bool fold_into(struct fold *fold, struct batch *batch, struct folded_row *row,
                      const struct change *change)
{
    assert(row->set->shape == change->shape); /* or their tuples could not be merged by position */
    bool exists = (row->actions & (ROW_INSERT | ROW_UPDATE)) != 0;
    if (!exists && change->kind == RECORD_DELETE && change->shape->shape.presence != PRESENCE_CERTAIN)
        return true;
    if (exists == (change->kind == RECORD_INSERT))
        return false;
    if (change->kind == RECORD_INSERT) {
        row->actions |= ROW_INSERT;
        row->tuple = change->new_tuple;
    } else if (change->kind == RECORD_UPDATE) {
        row->tuple = merge(fold, batch, change, row->tuple);
    } else {
        row->actions = row->actions == ROW_INSERT ? 0 : ROW_DELETE;
    }
    return true;
}

static void hash_row(struct folded_row *row)
{
    if (row->hash == 0)
        row->hash = (uint32_t)XXH3_64bits_withSeed(row->key.data, row->key.size, (uintptr_t)row->set);
}

static void index_rows(struct fold *fold, struct row_set *set)
{
    for (; set->indexed < set->count; set->indexed++) {
        make_room(fold);
        hash_row(set->rows[set->indexed]);
        *find_place(fold, set->rows[set->indexed]) = set->rows[set->indexed];
        fold->count++;
    }
}

/* An insert can only meet a row that was deleted, so a set of nothing but inserts needs no index. */
static bool fold_keyed(struct fold *fold, struct batch *batch, const struct change *change)
{
    struct row_set *set = open_set(batch, change->shape);
    struct folded_row row = {.key = encode_key(fold, change->shape), .set = set};
    if (set->count > 0 && (change->kind != RECORD_INSERT || set->has_more_than_inserts)) {
        index_rows(fold, set);
        hash_row(&row);
        struct folded_row *earlier = *find_place(fold, &row);
        set->has_more_than_inserts = true;
        if (earlier != NULL)
            return fold_into(fold, batch, earlier, change);
    }
    set->has_more_than_inserts |= change->kind != RECORD_INSERT;
    row.key = arena_copy(&batch->arena, row.key);
    row.tuple = change->kind == RECORD_DELETE ? change->old_tuple : change->new_tuple;
    row.actions = change->kind == RECORD_INSERT   ? ROW_INSERT
                  : change->kind == RECORD_UPDATE ? ROW_UPDATE
                                                  : ROW_DELETE;
    add_row(batch, set, &row);
    return true;
}

/* Its key serves only to sort by. */
static void add_keyless(struct fold *fold, struct batch *batch, const struct change *insert)
{
    struct folded_row row = {.tuple = insert->new_tuple, .actions = ROW_INSERT};
    if (insert->shape->sort_count > 0)
        row.key = arena_copy(&batch->arena, encode_key(fold, insert->shape));
    add_row(batch, open_set(batch, insert->shape), &row);
}

bool fold_add(struct fold *fold, struct batch *batch, const struct change *change)
{
    assert(fold != NULL); /* the batch is finished, and its sets are sorted */
    if (!decode(fold, change))
        return false;
    bool is_keyed = change->shape->shape.identity == IDENTITY_KEY && change->shape->sort_count > 0;
    bool keeps_key = change->kind != RECORD_UPDATE || change->old_tuple.size == 0;
    if (!is_keyed && change->kind == RECORD_INSERT) {
        add_keyless(fold, batch, change);
    } else if (!is_keyed || !keeps_key || !fold_keyed(fold, batch, change)) {
        change->shape->table->open_set = NULL;
        ARRAY_PUSH(batch->steps, batch->step_count)->change = batch->change_count;
    }
    return true;
}
