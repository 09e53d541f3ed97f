#include "core/base/text.h"
#include "subscriber/stream/batch.h"
#include "subscriber/stream/fold.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

#define KEYS 40
#define COLUMNS 3

/* The value comes first, so that the key is not simply a tuple's start. */
static struct shape_column columns[COLUMNS] = {
    {.name = "n"}, {.name = "id", .is_key = true}, {.name = "body"}};
static struct shape_column pair_columns[] = {{.name = "time", .is_key = true},
                                             {.name = "device", .is_key = true}};

struct table {
    struct row {
        bool exists;
        long values[COLUMNS];
    } rows[KEYS];
};

static struct batch_shape *shape_in(struct batch *batch, const struct shape *shape, const json_t *key_orders)
{
    struct buffer encoded = {0};
    shape_encode(&encoded, shape);
    struct batch_shape *added = batch_shape(batch, buffer_bytes(&encoded), key_orders);
    buffer_free(&encoded);
    return added;
}

/* A negative number stands for an unchanged value. */
static struct bytes tuple_of(struct batch *batch, const long *numbers, size_t count)
{
    struct buffer tuple = {0};
    for (size_t i = 0; i < count; i++)
        tuple_add(&tuple, numbers[i] < 0
                              ? &(struct value){VALUE_UNCHANGED, {"", 0}}
                              : &(struct value){VALUE_TEXT,
                                                bytes_of(arena_format(&batch->arena, "%ld", numbers[i]))});
    struct bytes copy = arena_copy(&batch->arena, buffer_bytes(&tuple));
    buffer_free(&tuple);
    return copy;
}

static void numbers_of(struct bytes tuple, long *numbers, size_t count)
{
    struct value values[COLUMNS];
    ck_assert(tuple_decode(tuple, values, count));
    for (size_t i = 0; i < count; i++) {
        numbers[i] = values[i].state == VALUE_UNCHANGED ? -1 : 0;
        for (size_t at = 0; at < values[i].text.size; at++)
            numbers[i] = numbers[i] * 10 + (values[i].text.data[at] - '0');
    }
}

/* As strict as a target with a primary key. */
static void write_row(struct table *table, enum record_kind kind, struct bytes old_tuple,
                      struct bytes new_tuple)
{
    long before[COLUMNS];
    long after[COLUMNS];
    struct row row = {.exists = true};
    if (kind != RECORD_INSERT) {
        numbers_of(old_tuple.size > 0 ? old_tuple : new_tuple, before, COLUMNS);
        row = table->rows[before[1]];
        ck_assert(row.exists);
        table->rows[before[1]] = (struct row){0};
    }
    if (kind == RECORD_DELETE)
        return;
    numbers_of(new_tuple, after, COLUMNS);
    for (size_t i = 0; i < COLUMNS; i++) {
        ck_assert(after[i] >= 0 || kind == RECORD_UPDATE);
        row.values[i] = after[i] >= 0 ? after[i] : row.values[i];
    }
    ck_assert(!table->rows[after[1]].exists);
    table->rows[after[1]] = row;
}

static void write_change(struct table *table, const struct change *change)
{
    if (change->kind == RECORD_TRUNCATE)
        *table = (struct table){0};
    else
        write_row(table, change->kind, change->old_tuple, change->new_tuple);
}

static void write_set(struct table *table, const struct row_set *set)
{
    static const struct {
        enum row_action action;
        enum record_kind kind;
    } order[] = {{ROW_DELETE, RECORD_DELETE}, {ROW_UPDATE, RECORD_UPDATE}, {ROW_INSERT, RECORD_INSERT}};
    for (size_t n = 0; n < COUNT_OF(order); n++)
        for (size_t i = 0; i < set->count; i++)
            if ((set->rows[i]->actions & order[n].action) != 0)
                write_row(table, order[n].kind, (struct bytes){0}, set->rows[i]->tuple);
}

static struct change random_change(struct batch *batch, const struct table *table, const char *name)
{
    if (unit_random_below(300) == 0)
        return (struct change){
            RECORD_TRUNCATE,
            .shape = shape_in(
                batch, &(struct shape){"s", name, IDENTITY_NONE, "", NULL, 0, PRESENCE_CERTAIN, 0}, NULL)};
    long key = (long)unit_random_below(KEYS);
    long other = (long)unit_random_below(KEYS);
    long row[COLUMNS] = {(long)unit_random_below(1000), key, (long)unit_random_below(1000)};
    struct change change = {
        RECORD_INSERT,
        .shape = shape_in(batch,
                          &(struct shape){"s", name, IDENTITY_KEY, "", columns, COLUMNS, PRESENCE_CERTAIN, 0},
                          NULL)};
    if (table->rows[key].exists) {
        change.kind = unit_random_below(3) == 0 ? RECORD_DELETE : RECORD_UPDATE;
        bool moves = !table->rows[other].exists && unit_random_below(20) == 0;
        if (change.kind == RECORD_DELETE || moves)
            change.old_tuple = tuple_of(batch, row, COLUMNS);
        row[1] = moves ? other : key;
        row[0] = unit_random_below(4) == 0 ? -1 : row[0];
        row[2] = unit_random_below(2) == 0 ? -1 : row[2];
    }
    if (change.kind != RECORD_DELETE)
        change.new_tuple = tuple_of(batch, row, COLUMNS);
    return change;
}

START_TEST(test_steps_give_what_the_changes_give_in_order)
{
    static const char *const names[] = {"a", "b"};
    struct table in_order[2] = {0};
    struct table by_steps[2] = {0};
    for (int round = 0; round < 300; round++) {
        struct batch *batch = batch_new();
        for (size_t left = unit_random_below(400); left > 0; left--) {
            size_t which = unit_random_below(2);
            struct change change = random_change(batch, &in_order[which], names[which]);
            write_change(&in_order[which], &change);
            ck_assert(batch_add_change(batch, &change));
        }
        batch_finish(batch);
        for (size_t i = 0; i < batch->step_count; i++) {
            const struct row_set *set = batch->steps[i].set;
            const struct change *change = &batch->changes[batch->steps[i].change];
            struct table *table =
                &by_steps[text_equal((set != NULL ? set->shape : change->shape)->shape.table, "b")];
            if (set != NULL)
                write_set(table, set);
            else
                write_change(table, change);
        }
        for (size_t i = 0; i < 2 * KEYS; i++) {
            const struct row *wanted = &in_order[i / KEYS].rows[i % KEYS];
            const struct row *found = &by_steps[i / KEYS].rows[i % KEYS];
            ck_assert(found->exists == wanted->exists);
            ck_assert_mem_eq(found->values, wanted->values, sizeof wanted->values);
        }
        batch_free(batch);
    }
}
END_TEST

#define ENOUGH_COPIES (FEWEST_KEYLESS_TO_SORT / 4)

static void assert_sorted(enum identity identity, const json_t *orders, size_t copies, const size_t *expected)
{
    static const long rows[][2] = {{2, 10}, {1, 10}, {100, 9}, {20, 9}};
    struct batch *batch = batch_new();
    struct batch_shape *shape = shape_in(
        batch, &(struct shape){"s", "t", identity, "", pair_columns, 2, PRESENCE_CERTAIN, 0}, orders);
    for (size_t i = 0; i < COUNT_OF(rows) * copies; i++)
        ck_assert(
            batch_add_change(batch, &(struct change){RECORD_INSERT, .shape = shape,
                                                     .new_tuple = tuple_of(batch, rows[i / copies], 2)}));
    batch_finish(batch);
    ck_assert_uint_eq(batch->step_count, 1);
    for (size_t i = 0; i < COUNT_OF(rows) * copies; i++)
        ck_assert(bytes_equal(batch->steps[0].set->rows[i]->tuple,
                              batch->changes[expected[i / copies] * copies].new_tuple));
    batch_free(batch);
}

START_TEST(test_rows_are_sorted_by_the_targets_key_with_numbers_as_numbers)
{
    static const size_t expected[] = {3, 2, 1, 0};
    json_t *orders = json_pack("{s[ss]}", "s.t", "device", "time");
    assert_sorted(IDENTITY_KEY, orders, 1, expected);
    assert_sorted(IDENTITY_NONE, orders, ENOUGH_COPIES, expected);
    assert_sorted(IDENTITY_FULL, orders, ENOUGH_COPIES, expected);
    json_decref(orders);
}
END_TEST

START_TEST(test_rows_with_no_key_keep_their_order_where_the_targets_index_does_not_tell_them_apart)
{
    json_t *orders = json_pack("{s[ss]}", "s.t", "device", "absent");
    assert_sorted(IDENTITY_NONE, orders, ENOUGH_COPIES, (size_t[]){2, 3, 0, 1});
    assert_sorted(IDENTITY_NONE, orders, 1, (size_t[]){0, 1, 2, 3});
    assert_sorted(IDENTITY_NONE, NULL, ENOUGH_COPIES, (size_t[]){0, 1, 2, 3});
    json_decref(orders);
}
END_TEST

START_TEST(test_a_large_set_is_sorted_whatever_its_keys_have_in_common)
{
    static const long bases[] = {0, 1000000000000}, ranges[] = {3, 1000, 100000000};
    for (size_t turn = 0; turn < 36; turn++) {
        struct batch *batch = batch_new();
        struct batch_shape *shape = shape_in(
            batch, &(struct shape){"s", "t", IDENTITY_KEY, "", pair_columns, 2, PRESENCE_CERTAIN, 0}, NULL);
        for (size_t i = 0; i < 1000; i++) {
            long row[2] = {bases[turn % 2] + (long)unit_random_below((size_t)ranges[turn / 2 % 3]),
                           bases[turn / 6 % 2] + (long)unit_random_below((size_t)ranges[turn / 12])};
            ck_assert(batch_add_change(batch, &(struct change){RECORD_INSERT, .shape = shape,
                                                               .new_tuple = tuple_of(batch, row, 2)}));
        }
        batch_finish(batch);
        const struct row_set *set = batch->steps[0].set;
        bool is_sorted = set->count == 1000;
        for (size_t i = 1; i < set->count; i++)
            is_sorted &= fold_compare_rows((const void *)&set->rows[i - 1], (const void *)&set->rows[i]) < 0;
        ck_assert(is_sorted);
        batch_free(batch);
    }
}
END_TEST

START_TEST(test_change_that_does_not_fit_its_shape_is_refused)
{
    struct batch *batch = batch_new();
    struct batch_shape *keyed = shape_in(
        batch, &(struct shape){"s", "t", IDENTITY_KEY, "", columns, COLUMNS, PRESENCE_CERTAIN, 0}, NULL);
    struct batch_shape *bare = shape_in(
        batch, &(struct shape){"s", "u", IDENTITY_NONE, "", columns, COLUMNS, PRESENCE_CERTAIN, 0}, NULL);
    struct bytes whole = tuple_of(batch, (long[]){1, 2, 3}, 3);
    struct bytes short_one = tuple_of(batch, (long[]){1, 2}, 2);
    const struct change changes[] = {
        {RECORD_INSERT, .shape = keyed, .new_tuple = short_one},
        {RECORD_INSERT, .shape = keyed, .new_tuple = tuple_of(batch, (long[]){1, 2, -1}, 3)},
        {RECORD_UPDATE, .shape = keyed, .old_tuple = short_one, .new_tuple = whole},
        {RECORD_DELETE, .shape = keyed},
        {RECORD_DELETE, .shape = bare, .old_tuple = whole},
    };
    for (size_t i = 0; i < COUNT_OF(changes); i++)
        ck_assert_msg(!batch_add_change(batch, &changes[i]), "change %zu was taken", i);
    ck_assert_uint_eq(batch->change_count + batch->step_count, 0);
    batch_free(batch);
}
END_TEST

int main(void)
{
    return UNIT_RUN("fold", test_steps_give_what_the_changes_give_in_order,
                    test_rows_are_sorted_by_the_targets_key_with_numbers_as_numbers,
                    test_rows_with_no_key_keep_their_order_where_the_targets_index_does_not_tell_them_apart,
                    test_a_large_set_is_sorted_whatever_its_keys_have_in_common,
                    test_change_that_does_not_fit_its_shape_is_refused);
}
