#include "filters/grammar.h"
#include "filters/like.h"
#include "filters/term.h"
#include "tests/unit/unit.h"

static void assert_refused(const char *text, const char *words)
{
    struct error err;
    ck_assert_msg(filter_parse(text, &err) == NULL, "%.80s was accepted", text);
    ck_assert_int_eq(err.kind, ERROR_USAGE);
    ck_assert_msg(strstr(err.message, words) != NULL, "%.80s gave: %s", text, err.message);
}

START_TEST(test_columns_are_listed_once_as_sql_spells_them)
{
    struct error err;
    struct filter *filter =
        filter_parse("Host = 'a' AND (\"Host\" IN (host, 'b') OR tags->>'host' IS NULL)", &err);
    ASSERT_OK(filter, &err);
    struct names columns = filter_columns(filter);
    ck_assert_uint_eq(columns.count, 3);
    ck_assert_str_eq(columns.items[0], "host");
    ck_assert_str_eq(columns.items[1], "Host");
    ck_assert_str_eq(columns.items[2], "tags");
    filter_free(filter);
    filter_free(NULL);
}
END_TEST

START_TEST(test_negative_integers_keep_their_value)
{
    static const char *const cases[][2] = {
        {"é = -5", "-5"},
        {"a = -(7)", "-7"},
        {"a = - - 3", "3"},
        {"a = -0", "0"},
        {"a = 0", "0"},
        {"a = - /* 1 /* 2 */ 3 */ -- 4\n 56", "-56"},
        {"a = -2147483648", "-2147483648"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        struct filter *filter = filter_parse(cases[i][0], &err);
        ASSERT_OK(filter, &err);
        ck_assert_str_eq(filter->root->operands[1]->text, cases[i][1]);
        filter_free(filter);
    }
}
END_TEST

START_TEST(test_refusals_give_the_name_and_the_position)
{
    static const char *const cases[][2] = {
        {"é > avg(a)", "the aggregate avg(), at character 5"},
        {"random() < 0.1", "the function random(), at character 1"},
        {"at > now() - interval '1 day'", "the function now(), at character 6"},
        {"at > current_timestamp(0)", "the function CURRENT_TIMESTAMP, at character 6"},
        {"rank() over () = 1", "the window function rank(), at character 1"},
        {"coalesce(a, 1) = 1", "the function COALESCE, at character 1"},
        {"at at time zone 'UTC' > b", "AT TIME ZONE, at character 4"},
        {"a in (select 1)", "a subquery, at character 3"},
        {"exists (select)", "a subquery, at character 1"},
        {"a::text = '1'", "a cast of a column, at character 2"},
        {"(tags->>'n')::int = 1", "a cast of a column, at character 13"},
        {"at > 'now'::text::date", "a cast of a cast, at character 17"},
        {"a = 1 and xmin = 2", "the system column xmin, at character 11"},
        {"t.a = 1", "a table's name before a column, at character 1"},
        {"at > date 'Today'", "'today', which depends on the moment, at character 11"},
        {"a ilike 'x'", "ILIKE, at character 3"},
        {"a similar to 'x'", "SIMILAR TO, at character 3"},
        {"a like 'x' escape '!'", "LIKE with ESCAPE, at character 3"},
        {"a like b", "a column as the pattern of LIKE, at character 8"},
        {"a ~ 'x'", "the operator ~, at character 3"},
        {"a + 1 = 2", "the operator +, at character 3"},
        {"-a = 2", "the operator -, at character 1"},
        {"a operator(public.=) 1", "an operator with a schema, at character 3"},
        {"a = any('{1}')", "ANY (write IN), at character 3"},
        {"(a = 1) = b", "a condition as an operand, at character 4"},
        {"(a, b) = (1, 2)", "a row, at character 1"},
        {"a[1] = 1", "a subscript or a field, at character 1"},
        {"a = $1", "a parameter, at character 5"},
        {"a = b'01'", "a bit string, at character 5"},
        {"a collate \"en_US\" = 'x'", "a COLLATE other than \"C\" and \"POSIX\", at character 3"},
        {"tags -> a is null", "not a plain string or integer, at character 9"},
        {"tags ->> 'a' -> 'b' is null", "anything but a jsonb column, at character 14"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}
END_TEST

START_TEST(test_text_must_be_just_one_condition)
{
    assert_refused("é = 1) or (true", "syntax error at or near \")\", at character 6");
    assert_refused("a = 1; select 2", "another clause or statement, at character 6");
    assert_refused("a = 1;", "another clause or statement, at character 6");
    assert_refused("a order by 1", "another clause or statement, at character 3");
    assert_refused("a union select", "another clause or statement, at character 3");
    assert_refused("a for read only", "another clause or statement, at character 3");
    assert_refused("a =", "syntax error at end of input, at character 4");
    assert_refused("a = 1 /*", "unterminated /* comment");
    assert_refused(" \n", "empty");
    assert_refused("a = '\xff'", "UTF-8");
}
END_TEST

static void assert_repetition_refused(const char *before, const char *after, size_t count, const char *words)
{
    struct buffer text = {0};
    for (size_t i = 0; i < count; i++)
        buffer_add_text(&text, before);
    buffer_add_text(&text, "a");
    for (size_t i = 0; i < count; i++)
        buffer_add_text(&text, after);
    assert_refused(buffer_text(&text), words);
    buffer_free(&text);
}

START_TEST(test_length_and_nesting_are_capped)
{
    assert_repetition_refused("", " ", FILTER_MAX_BYTES, "the limit is 16384");
    assert_repetition_refused("not ", "", FILTER_MAX_DEPTH, "nested more than 64 deep");
    assert_repetition_refused("", "->0", FILTER_MAX_DEPTH, "nested more than 64 deep");
    assert_repetition_refused("", "+1", FILTER_MAX_BYTES / 2 - 1, "nested more than 64 deep");
    assert_repetition_refused("f(", ")", FILTER_MAX_BYTES / 4, "nested more than 64 deep");
}
END_TEST

START_TEST(test_text_of_another_type_is_not_read)
{
    static const struct {
        enum form form;
        const char *text;
    } cases[] = {
        {FORM_DECIMAL, ""},
        {FORM_DECIMAL, "-"},
        {FORM_DECIMAL, "1e5"},
        {FORM_DOUBLE, ""},
        {FORM_DOUBLE, "1x"},
        {FORM_DOUBLE, "1e999"},
        {FORM_TIME, "2024-01"},
        {FORM_TIME, "2024-01-01 00:00:00+02"},
        {FORM_TIME, "2024-01-01 00:00:00+00:30"},
        {FORM_BOOLEAN, "1"},
        {FORM_UUID, "a"},
        {FORM_JSONB, "{\"a"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct datum datum;
        ck_assert_msg(!datum_read(cases[i].form, bytes_of(cases[i].text), &datum), "read %s", cases[i].text);
    }
}
END_TEST

START_TEST(test_like_does_not_take_exponential_time)
{
    char text[2000];
    memset(text, 'a', sizeof text);
    ck_assert(!like_matches((struct bytes){text, sizeof text}, bytes_of("%a%a%a%a%a%a%a%a%a%a%a%a%b")));
}
END_TEST

int main(void)
{
    return UNIT_RUN("filter", test_columns_are_listed_once_as_sql_spells_them,
                    test_negative_integers_keep_their_value, test_refusals_give_the_name_and_the_position,
                    test_text_must_be_just_one_condition, test_length_and_nesting_are_capped,
                    test_text_of_another_type_is_not_read, test_like_does_not_take_exponential_time);
}
