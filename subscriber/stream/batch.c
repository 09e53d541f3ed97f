#include "subscriber/stream/batch.h"

#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/change/name.h"
#include "subscriber/stream/fold.h"

#include <stdlib.h>

/* With its place in a set, and its share of the fold's index or of a sort. Arrays grow by doubling, but the
 * part that is not yet used takes no memory. */
#define BYTES_PER_CHANGE (sizeof(struct change) + 3 * sizeof(struct folded_row *))

struct batch *batch_new(void)
{
    struct batch *batch = memory_new(sizeof *batch);
    batch->fold = fold_new();
    return batch;
}

void batch_free(struct batch *batch)
{
    if (batch == NULL)
        return;
    for (size_t i = 0; i < batch->step_count; i++)
        if (batch->steps[i].set != NULL)
            free((void *)batch->steps[i].set->rows);
    for (size_t i = 0; i < batch->payload_count; i++)
        free(batch->payloads[i]);
    HASH_CLEAR(hh, batch->shapes);
    HASH_CLEAR(hh, batch->tables);
    fold_free(batch->fold);
    arena_free(&batch->arena);
    free((void *)batch->payloads);
    free(batch->kept);
    json_decref(batch->replaced);
    json_decref(batch->sequences.by_label);
    free(batch->renames);
    free(batch->notices);
    free(batch->steps);
    free(batch->changes);
    free(batch);
}

size_t batch_memory(const struct batch *batch)
{
    return batch->payload_bytes + batch->arena.used + batch->change_count * BYTES_PER_CHANGE +
           batch->step_count * sizeof(struct step);
}

void batch_adopt(struct batch *batch, char *records, size_t size)
{
    *ARRAY_PUSH(batch->payloads, batch->payload_count) = records;
    batch->payload_bytes += size;
}

static struct batch_table *find_table(struct batch *batch, const struct shape *shape)
{
    struct label label = name_label(shape->schema, shape->table);
    struct batch_table *table;
    HASH_FIND_STR(batch->tables, label.text, table);
    if (table == NULL) {
        table = arena_zeroed(&batch->arena, sizeof *table);
        table->label = arena_string(&batch->arena, label.text);
        HASH_ADD_KEYPTR(hh, batch->tables, table->label, strlen(table->label), table);
    }
    return table;
}

static size_t rank_in(const json_t *order, const char *name)
{
    size_t rank = 0;
    while (rank < json_array_size(order) && !text_equal(json_string_value(json_array_get(order, rank)), name))
        rank++;
    return rank;
}

static void choose_sort_columns(struct batch *batch, struct batch_shape *shape, const json_t *order)
{
    const struct shape_column *columns = shape->shape.columns;
    bool is_keyed = shape->shape.identity == IDENTITY_KEY;
    shape->sort_columns = arena_take(&batch->arena, shape->shape.column_count * sizeof(size_t));
    /* Past a column that only the target has, the index has no use for an order. That may be a serial. */
    for (size_t rank = 0; rank < json_array_size(order) + is_keyed && (is_keyed || shape->sort_count == rank);
         rank++)
        for (size_t i = 0; i < shape->shape.column_count; i++)
            if ((columns[i].is_key || !is_keyed) && rank_in(order, columns[i].name) == rank)
                shape->sort_columns[shape->sort_count++] = i;
}

struct batch_shape *batch_find_shape(const struct batch *batch, struct bytes encoded)
{
    struct batch_shape *shape;
    HASH_FIND(hh, batch->shapes, encoded.data, encoded.size, shape);
    return shape;
}

struct batch_shape *batch_shape(struct batch *batch, struct bytes encoded, const json_t *key_orders)
{
    struct batch_shape *shape = batch_find_shape(batch, encoded);
    if (shape != NULL)
        return shape;
    shape = arena_zeroed(&batch->arena, sizeof *shape);
    shape->encoded = arena_copy(&batch->arena, encoded);
    if (!shape_decode(shape->encoded, &batch->arena, &shape->shape))
        return NULL;
    shape->table = find_table(batch, &shape->shape);
    choose_sort_columns(batch, shape, json_object_get(key_orders, shape->table->label));
    HASH_ADD_KEYPTR(hh, batch->shapes, shape->encoded.data, encoded.size, shape);
    return shape;
}

bool batch_add_change(struct batch *batch, const struct change *change)
{
    if (!fold_add(batch->fold, batch, change))
        return false;
    change->shape->table->operations |= change->kind == RECORD_INSERT   ? OPERATION_INSERT
                                        : change->kind == RECORD_UPDATE ? OPERATION_UPDATE
                                        : change->kind == RECORD_DELETE ? OPERATION_DELETE
                                                                        : OPERATION_TRUNCATE;
    change->shape->table->change_count++;
    change->shape->change_count++;
    change->shape->insert_count += change->kind == RECORD_INSERT;
    batch->tuple_bytes += change->old_tuple.size + change->new_tuple.size;
    *ARRAY_PUSH(batch->changes, batch->change_count) = *change;
    return true;
}

void batch_add_notice(struct batch *batch, const struct record *notice)
{
    const char *label = arena_string(&batch->arena, name_label(notice->schema, notice->table).text);
    *ARRAY_PUSH(batch->notices, batch->notice_count) =
        (struct notice){notice->notice, label, notice->text, notice->reason_code};
}

static bool is_sound_sequence(json_t *sequence)
{
    const char *schema, *name, *other;
    json_int_t number;
    return json_unpack(sequence, "{ss ss sI s?I s?s s?s !}", "schema", &schema, "name", &name, "increment",
                       &number, "value", &number, "table", &other, "column", &other) == 0 &&
           strlen(schema) < PATTERN_PART_SIZE && strlen(name) < PATTERN_PART_SIZE;
}

void batch_add_sequences(struct batch *batch, const char *text, uint64_t lsn)
{
    struct batch_sequences *sequences = &batch->sequences;
    json_t *notice = json_loads(text, 0, NULL);
    json_t *list = json_object_get(notice, "sequences");
    if (sequences->by_label == NULL || flag_field(notice, "is_all")) {
        json_decref(sequences->by_label);
        *sequences = (struct batch_sequences){json_object(), .is_all = flag_field(notice, "is_all")};
    }
    sequences->lsn = lsn;
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *sequence = json_array_get(list, i);
        if (is_sound_sequence(sequence))
            json_object_set(sequences->by_label,
                            name_label(text_field(sequence, "schema"), text_field(sequence, "name")).text,
                            sequence);
    }
    json_decref(notice);
}

void batch_add_rename(struct batch *batch, const char *label, const char *now)
{
    *ARRAY_PUSH(batch->renames, batch->rename_count) = (struct rename){
        arena_string(&batch->arena, label), now != NULL ? arena_string(&batch->arena, now) : NULL};
}

void batch_finish(struct batch *batch)
{
    for (size_t i = 0; batch->fold != NULL && i < batch->step_count; i++)
        if (batch->steps[i].set != NULL)
            fold_sort(batch->steps[i].set);
    fold_free(batch->fold);
    batch->fold = NULL;
}
