#include "core/pg/quote.h"
#include "tests/unit/unit.h"

START_TEST(test_names_and_literals_stay_text)
{
    struct arena arena = {0};
    ck_assert_str_eq(quote_name(&arena, "select"), "\"select\"");
    ck_assert_str_eq(quote_name(&arena, "\"\""), "\"\"\"\"\"\"");
    ck_assert_str_eq(quote_qualified(&arena, "a.b", "it's \"%s\""), "\"a.b\".\"it's \"\"%s\"\"\"");
    ck_assert_str_eq(quote_literal(&arena, ""), "''");
    ck_assert_str_eq(quote_literal(&arena, "it's \"a\" \\"), "'it''s \"a\" \\'");
    arena_free(&arena);
}
END_TEST

START_TEST(test_copy_field_cannot_end_a_row_or_be_null)
{
    struct buffer out = {0};
    quote_copy_field(&out, bytes_of("\\N\t\r\n\\.ü"));
    ck_assert_str_eq(buffer_text(&out), "\\\\N\\t\\r\\n\\\\.ü");
    buffer_free(&out);
}
END_TEST

START_TEST(test_null_and_missing_fields_have_no_text)
{
    struct bytes row = bytes_of("\\N\t\t\\b\\f\\v\n");
    struct buffer out = {0};
    ck_assert(!unquote_copy_field(&out, row, 0) && !unquote_copy_field(&out, row, 3));
    ck_assert(unquote_copy_field(&out, row, 1) && out.size == 0);
    ck_assert(unquote_copy_field(&out, row, 2));
    ck_assert_str_eq(buffer_text(&out), "\b\f\v");
    buffer_free(&out);
}
END_TEST

START_TEST(test_any_fields_come_back_from_a_copy_row)
{
    static const char characters[] = "\\\t\n\r\bNnt.\xC3\xBC";
    for (int round = 0; round < 2000; round++) {
        char texts[4][8];
        struct bytes fields[COUNT_OF(texts)];
        struct buffer row = {0};
        struct buffer out = {0};
        for (size_t i = 0; i < COUNT_OF(texts); i++) {
            for (size_t at = 0; at < sizeof texts[i]; at++)
                texts[i][at] = characters[unit_random_below(sizeof characters - 1)];
            fields[i] = (struct bytes){texts[i], unit_random_below(sizeof texts[i])};
            quote_copy_field(&row, fields[i]);
            buffer_add_byte(&row, i + 1 < COUNT_OF(texts) ? '\t' : '\n');
        }
        for (size_t i = 0; i < COUNT_OF(texts); i++) {
            buffer_reset(&out);
            ck_assert(unquote_copy_field(&out, buffer_bytes(&row), i));
            ck_assert(bytes_equal(buffer_bytes(&out), fields[i]));
        }
        buffer_free(&out);
        buffer_free(&row);
    }
}
END_TEST

int main(void)
{
    return UNIT_RUN("quote", test_names_and_literals_stay_text, test_copy_field_cannot_end_a_row_or_be_null,
                    test_null_and_missing_fields_have_no_text, test_any_fields_come_back_from_a_copy_row);
}
