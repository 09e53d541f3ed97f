#include "core/base/text.h"
#include "core/change/record.h"
#include "core/change/shape.h"
#include "core/change/tuple.h"
#include "tests/unit/unit.h"

static const struct record samples[] = {
    {.kind = RECORD_BEGIN, .commit = {.lsn = UINT64_MAX - 1, .xid = UINT32_MAX, .time_us = -5}},
    {.kind = RECORD_COMMIT, .commit.end_lsn = 1ULL << 40},
    {.kind = RECORD_SHAPE, .new_tuple = {"shape", 5}},
    {.kind = RECORD_INSERT, .shape = 300, .lsn_step = INT64_MIN, .new_tuple = {"n\0w", 3}},
    {.kind = RECORD_UPDATE, .lsn_step = INT64_MAX, .new_tuple = {"new", 3}},
    {.kind = RECORD_UPDATE, .shape = UINT32_MAX, .old_tuple = {"old", 3}, .new_tuple = {"new", 3}},
    {.kind = RECORD_DELETE, .shape = 1, .lsn_step = -1, .old_tuple = {"old", 3}},
    {.kind = RECORD_TRUNCATE, .lsn_step = 64, .schema = "s", .table = "t", .text = ""},
    {.kind = RECORD_NOTICE, .notice = NOTICE_TRUNCATED, .schema = "s", .table = "t", .text = "why"},
    {.kind = RECORD_HEARTBEAT, .commit.time_us = INT64_MAX},
};

static bool decodes(const char *data, size_t size, struct record *record)
{
    struct reader in = reader_of((struct bytes){data, size});
    return record_decode(&in, record) && in.left == 0;
}

START_TEST(test_every_record_comes_back_and_no_part_of_one_does)
{
    for (const struct record *sample = samples; sample < samples + COUNT_OF(samples); sample++) {
        struct buffer out = {0};
        struct record read;
        record_encode(&out, sample);
        for (size_t size = 0; size < out.size; size++)
            ck_assert(!decodes(out.data, size, &read));
        ck_assert(decodes(out.data, out.size, &read));
        ck_assert(read.kind == sample->kind && read.shape == sample->shape && read.notice == sample->notice);
        ck_assert(commit_equal(&read.commit, &sample->commit) && read.lsn_step == sample->lsn_step);
        ck_assert(bytes_equal(read.old_tuple, sample->old_tuple));
        ck_assert(bytes_equal(read.new_tuple, sample->new_tuple));
        ck_assert_pstr_eq(read.schema, sample->schema);
        ck_assert_pstr_eq(read.table, sample->table);
        ck_assert_pstr_eq(read.text, sample->text);
        buffer_free(&out);
    }
}
END_TEST

START_TEST(test_unknown_kinds_and_overlong_numbers_are_refused)
{
    struct record read;
    ck_assert(!decodes("Z", 1, &read));
    ck_assert(decodes("Nds\0t\0", 7, &read));
    ck_assert(!decodes("N?s\0t\0", 7, &read));
    ck_assert(decodes("I\x80\x80\x80\x80\x01\0", 8, &read));
    ck_assert(!decodes("I\x80\x80\x80\x80\x10\0", 8, &read));
}
END_TEST

START_TEST(test_tuple_keeps_null_unchanged_and_empty_apart)
{
    char text[400];
    for (int round = 0; round < 300; round++) {
        struct value values[8];
        struct value read[COUNT_OF(values) + 1];
        struct buffer tuple = {0};
        size_t count = 1 + unit_random_below(COUNT_OF(values));
        unit_random_fill(text, sizeof text);
        for (size_t i = 0; i < count; i++) {
            values[i] = (struct value){(enum value_state)unit_random_below(3), {text, 0}};
            if (values[i].state == VALUE_TEXT && unit_random_below(3) > 0)
                values[i].text.size = unit_random_below(sizeof text);
            tuple_add(&tuple, &values[i]);
        }
        ck_assert(!tuple_decode(buffer_bytes(&tuple), read, count - 1));
        ck_assert(!tuple_decode(buffer_bytes(&tuple), read, count + 1));
        ck_assert(!tuple_decode((struct bytes){tuple.data, unit_random_below(tuple.size)}, read, count));
        ck_assert(tuple_decode(buffer_bytes(&tuple), read, count));
        for (size_t i = 0; i < count; i++)
            ck_assert(value_equal(&read[i], &values[i]));
        buffer_free(&tuple);
    }
}
END_TEST

START_TEST(test_shape_comes_back_and_no_part_of_one_does)
{
    struct shape_column columns[] = {{"note", false, 25, -1, true},
                                     {"Größe", true, UINT32_MAX, INT32_MAX, false}};
    struct shape read;
    struct buffer out = {0};
    struct arena arena = {0};
    shape_encode(&out,
                 &(struct shape){"s", "t", IDENTITY_LEAF_KEY, "(a = 1)", columns, 2, PRESENCE_CERTAIN, 0});
    for (size_t size = 0; size < out.size; size++)
        ck_assert(!shape_decode((struct bytes){out.data, size}, &arena, &read));
    ck_assert(shape_decode(buffer_bytes(&out), &arena, &read));
    ck_assert(text_equal(read.schema, "s") && text_equal(read.table, "t") &&
              text_equal(read.bound, "(a = 1)"));
    ck_assert(read.identity == IDENTITY_LEAF_KEY && read.column_count == 2);
    ck_assert(text_equal(read.columns[1].name, "Größe") && read.columns[1].is_key && !read.columns[0].is_key);
    ck_assert(read.columns[0].type_oid == 25 && read.columns[0].type_modifier == -1);
    ck_assert(read.columns[1].type_oid == UINT32_MAX && read.columns[1].type_modifier == INT32_MAX);
    arena_free(&arena);
    buffer_free(&out);
}
END_TEST

static bool shape_is_taken(int identity, size_t column_count)
{
    static struct shape_column columns[MAX_COLUMNS + 1];
    struct buffer out = {0};
    struct arena arena = {0};
    struct shape read;
    for (size_t i = 0; i < column_count; i++)
        columns[i].name = "c";
    shape_encode(&out, &(struct shape){"s", "t", (enum identity)identity, "", columns, column_count,
                                       PRESENCE_CERTAIN, 0});
    bool taken = shape_decode(buffer_bytes(&out), &arena, &read);
    arena_free(&arena);
    buffer_free(&out);
    return taken;
}

START_TEST(test_unsound_shape_is_refused)
{
    ck_assert(shape_is_taken(IDENTITY_NONE, 0) && shape_is_taken(IDENTITY_FULL, MAX_COLUMNS));
    ck_assert(!shape_is_taken(IDENTITY_FULL, MAX_COLUMNS + 1));
    ck_assert(!shape_is_taken(IDENTITY_KEY, 2) && !shape_is_taken(IDENTITY_LEAF_KEY, 2));
    ck_assert(!shape_is_taken('?', 2));
}
END_TEST

int main(void)
{
    return UNIT_RUN("record", test_every_record_comes_back_and_no_part_of_one_does,
                    test_unknown_kinds_and_overlong_numbers_are_refused,
                    test_tuple_keeps_null_unchanged_and_empty_apart,
                    test_shape_comes_back_and_no_part_of_one_does, test_unsound_shape_is_refused);
}
