#include "core/base/memory.h"
#include "publisher/capture/pgoutput.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

#define BYTES(literal)                                                                                       \
    {                                                                                                        \
        literal, sizeof(literal) - 1                                                                         \
    }
#define OID "\0\0\x40\1"
#define LSN "\0\0\0\1\0\0\0\x10"
#define END_LSN "\0\0\0\1\0\0\0\x40"
#define TIME "\0\0\0\0\0\0\0\7"
#define TYPE "\0\0\0\x17\xff\xff\xff\xff"
#define KEY_ROW "\0\3t\0\0\0\00242nn"
#define FULL_ROW "\0\3t\0\0\0\0nu"

enum sample {
    BEGIN,
    COMMIT,
    INSERT,
    UPDATE,
    UPDATE_OF_KEY,
    UPDATE_WITH_OLD_ROW,
    DELETE,
    TRUNCATE,
    LOGICAL,
    RELATION,
    SAMPLE_COUNT,
};

static const struct bytes samples[SAMPLE_COUNT] = {
    [BEGIN] = BYTES("B" LSN TIME "\xff\0\0\1"),
    [COMMIT] = BYTES("C\0" LSN END_LSN TIME),
    [INSERT] = BYTES("I" OID "N" KEY_ROW),
    [UPDATE] = BYTES("U" OID "N" FULL_ROW),
    [UPDATE_OF_KEY] = BYTES("U" OID "K" KEY_ROW "N" FULL_ROW),
    [UPDATE_WITH_OLD_ROW] = BYTES("U" OID "O" KEY_ROW "N" FULL_ROW),
    [DELETE] = BYTES("D" OID "K" KEY_ROW),
    [TRUNCATE] = BYTES("T\0\0\0\2\3" OID OID),
    [LOGICAL] = BYTES("M\1" LSN "runnel\0\0\0\0\3a\0b"),
    [RELATION] = BYTES("R" OID "public\0readings\0d\0\2\1id\0" TYPE "\0note\0" TYPE),
};

static struct message message;

static void parse(enum sample sample, enum message_kind kind)
{
    ck_assert(pgoutput_parse(samples[sample], &message));
    ck_assert_int_eq(message.kind, kind);
}

static void assert_key_row(const struct row_image *row)
{
    ck_assert(row->is_present && row->count == 3 && row->values[1].state == VALUE_NULL);
    ck_assert(value_equal(&row->values[0], &(struct value){VALUE_TEXT, bytes_of("42")}));
}

START_TEST(test_begin_and_commit_name_their_transaction)
{
    parse(BEGIN, MESSAGE_BEGIN);
    ck_assert(commit_equal(&message.commit, &(struct commit){0x100000010, 0, 0xff000001, PG_EPOCH_US + 7}));
    parse(COMMIT, MESSAGE_COMMIT);
    ck_assert(commit_equal(&message.commit, &(struct commit){0x100000010, 0x100000040, 0, PG_EPOCH_US + 7}));
}
END_TEST

START_TEST(test_changes_have_their_own_rows_and_no_earlier_ones)
{
    for (enum sample sample = UPDATE_OF_KEY; sample <= UPDATE_WITH_OLD_ROW; sample++) {
        parse(sample, MESSAGE_UPDATE);
        assert_key_row(&message.old_row);
        ck_assert(message.new_row.is_present && message.oid == 0x4001);
    }
    parse(UPDATE, MESSAGE_UPDATE);
    const struct value *values = message.new_row.values;
    ck_assert(!message.old_row.is_present && values[0].state == VALUE_TEXT && values[0].text.size == 0);
    ck_assert(values[1].state == VALUE_NULL && values[2].state == VALUE_UNCHANGED);
    parse(DELETE, MESSAGE_DELETE);
    assert_key_row(&message.old_row);
    ck_assert(!message.new_row.is_present);
    parse(INSERT, MESSAGE_INSERT);
    assert_key_row(&message.new_row);
    ck_assert(!message.old_row.is_present);
}
END_TEST

START_TEST(test_other_messages_give_their_content)
{
    parse(TRUNCATE, MESSAGE_TRUNCATE);
    ck_assert(bytes_equal(message.content, (struct bytes)BYTES(OID OID)));
    parse(LOGICAL, MESSAGE_LOGICAL);
    ck_assert(message.is_transactional && bytes_equal(message.content, (struct bytes)BYTES("a\0b")));
    ck_assert_str_eq(message.prefix, "runnel");
    ck_assert(pgoutput_parse((struct bytes)BYTES("O" LSN "origin\0"), &message));
    ck_assert(pgoutput_parse((struct bytes)BYTES("Y" OID "public\0mood\0"), &message));
}
END_TEST

START_TEST(test_relation_gives_columns_and_identity)
{
    struct arena arena = {0};
    struct shape shape;
    parse(RELATION, MESSAGE_RELATION);
    ck_assert(message.oid == 0x4001 && pgoutput_parse_relation(message.content, &arena, &shape));
    ck_assert_str_eq(shape.schema, "public");
    ck_assert_str_eq(shape.table, "readings");
    ck_assert(shape.identity == IDENTITY_KEY && shape.column_count == 2);
    ck_assert(shape.columns[0].is_key && !shape.columns[1].is_key);
    ck_assert_str_eq(shape.columns[1].name, "note");
    ck_assert(pgoutput_parse_relation((struct bytes)BYTES("s\0t\0f\0\1\1id\0" TYPE), &arena, &shape));
    ck_assert(shape.identity == IDENTITY_FULL && !shape.columns[0].is_key);
    ck_assert(pgoutput_parse_relation((struct bytes)BYTES("s\0t\0d\0\1\0id\0" TYPE), &arena, &shape));
    ck_assert_int_eq(shape.identity, IDENTITY_NONE);
    arena_free(&arena);
}
END_TEST

static bool lies_within(struct bytes part, const char *data, size_t size)
{
    return part.size == 0 || (part.data >= data && part.size <= size - (size_t)(part.data - data));
}

static bool row_lies_within(const struct row_image *row, const char *data, size_t size)
{
    bool is_within = !row->is_present || row->count <= MAX_COLUMNS;
    for (size_t i = 0; is_within && row->is_present && i < row->count; i++)
        is_within = lies_within(row->values[i].text, data, size);
    return is_within;
}

/* Parses a copy of exactly that size, so that the sanitizer sees a read past its end. */
static bool is_taken(const char *data, size_t size)
{
    char *copy = memcpy(memory_new(size), data, size);
    struct arena arena = {0};
    struct shape shape;
    message.old_row.is_present = message.new_row.is_present = false;
    message.content.size = 0;
    bool taken =
        pgoutput_parse((struct bytes){copy, size}, &message) &&
        (message.kind != MESSAGE_RELATION || pgoutput_parse_relation(message.content, &arena, &shape));
    if (taken &&
        !(lies_within(message.content, copy, size) && row_lies_within(&message.old_row, copy, size) &&
          row_lies_within(&message.new_row, copy, size)))
        ck_abort_msg("a message of kind %c points outside its bytes", message.kind);
    arena_free(&arena);
    free(copy);
    return taken;
}

START_TEST(test_message_cut_short_or_padded_is_refused)
{
    for (size_t i = 0; i < SAMPLE_COUNT; i++)
        for (size_t size = 0; size <= samples[i].size + 1; size++)
            ck_assert_msg(is_taken(samples[i].data, size) == (size == samples[i].size),
                          "sample %zu with %zu bytes", i, size);
}
END_TEST

START_TEST(test_what_the_protocol_does_not_allow_is_refused)
{
    static const struct bytes wrong[] = {
        BYTES("S\0\0\0\1\1"),
        BYTES("I" OID "K" KEY_ROW "N" KEY_ROW),
        BYTES("D" OID "N" KEY_ROW),
        BYTES("U" OID "K" KEY_ROW),
        BYTES("U" OID "K" KEY_ROW "O" KEY_ROW),
        BYTES("I" OID "N\0\1b\0\0\0\1x"),
        BYTES("I" OID "N\0\1t\xff\xff\xff\xffx"),
        BYTES("T\x40\0\0\1\0" OID),
        BYTES("R" OID "s\0t\0d\xff\xff"),
    };
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        ck_assert_msg(!is_taken(wrong[i].data, wrong[i].size), "took number %zu", i);
}
END_TEST

START_TEST(test_row_may_have_as_many_columns_as_postgres_allows)
{
    for (size_t count = MAX_COLUMNS; count <= MAX_COLUMNS + 1; count++) {
        struct buffer insert = {0};
        buffer_add(&insert, (struct bytes)BYTES("I" OID "N"));
        buffer_add_integer(&insert, count, 2);
        for (size_t i = 0; i < count; i++)
            buffer_add_byte(&insert, 'n');
        ck_assert(is_taken(insert.data, insert.size) == (count == MAX_COLUMNS));
        buffer_free(&insert);
    }
}
END_TEST

START_TEST(test_random_bytes_never_lead_outside_the_message)
{
    size_t rounds = 100000;
    size_t taken = 0;
    for (size_t round = 0; round < rounds; round++) {
        char data[128];
        struct bytes sample = samples[unit_random_below(SAMPLE_COUNT)];
        unit_random_fill(data, sizeof data);
        memcpy(data, sample.data, round % 4 == 0 ? 1 : sample.size);
        for (size_t flips = 1 + unit_random_below(3); flips > 0; flips--)
            data[unit_random_below(sample.size)] = (char)unit_random();
        taken += is_taken(data, round % 2 == 0 ? unit_random_below(sizeof data) : sample.size);
    }
    ck_assert(taken > rounds / 20 && taken < rounds / 2);
}
END_TEST

int main(void)
{
    return UNIT_RUN("pgoutput", test_begin_and_commit_name_their_transaction,
                    test_changes_have_their_own_rows_and_no_earlier_ones,
                    test_other_messages_give_their_content, test_relation_gives_columns_and_identity,
                    test_message_cut_short_or_padded_is_refused,
                    test_what_the_protocol_does_not_allow_is_refused,
                    test_row_may_have_as_many_columns_as_postgres_allows,
                    test_random_bytes_never_lead_outside_the_message);
}
