#include "core/base/buffer.h"
#include "core/pg/bound.h"
#include "tests/unit/unit.h"

static const char *const plain[] = {
    "((id IS NOT NULL) AND (id >= '-5'::integer) AND (id < 100))",
    "((id IS NOT NULL) AND (id >= '0'::bigint))",
    "((at IS NOT NULL) AND (at >= '2026-01-01 00:00:00+00'::timestamp with time zone))",
    "((at IS NOT NULL) AND (at < '2026-01-01 00:00:00'::timestamp(3) without time zone))",
    "((day IS NOT NULL) AND (day = '2026-01-01'::date))",
    "((price IS NOT NULL) AND (price < 9.50::numeric(8,2)))",
    "((a IS NOT NULL) AND (b IS NOT NULL) AND ((a > 1) OR ((a = 1) AND (b >= 2))))",
    "((region IS NULL) OR (region = ANY (ARRAY['eu'::text, 'it''s; -- )'::text])))",
    "((code IS NOT NULL) AND ((code)::text = ANY ((ARRAY['a'::character varying(2), 'b'::character varying(2)])::text[])))",
    "((\"Odd \"\"one\"\"\" IS NOT NULL) AND (\"Odd \"\"one\"\"\" = true))",
    "((id IS NOT NULL) AND (id = ANY ('{1,2,3}'::integer[])))",
};

START_TEST(test_comparisons_with_constants_are_plain)
{
    for (size_t i = 0; i < COUNT_OF(plain); i++)
        ck_assert_msg(bound_is_plain(plain[i]), "refused %s", plain[i]);
}
END_TEST

static void assert_columns(const char *bound, const char *expected)
{
    struct buffer name = {0};
    struct buffer all = {0};
    while (bound_next_column(&bound, &name))
        buffer_format(&all, "%s;", buffer_text(&name));
    ck_assert_str_eq(buffer_text(&all), expected);
    buffer_free(&all);
    buffer_free(&name);
}

START_TEST(test_columns_are_told_from_constants_and_types)
{
    assert_columns(plain[3], "at;at;");
    assert_columns(plain[6], "a;b;a;a;b;");
    assert_columns(plain[8], "code;code;");
    assert_columns(plain[9], "Odd \"one\";Odd \"one\";");
    assert_columns("(a = 'b = 1'::text)", "a;");
    assert_columns("", "");
}
END_TEST

START_TEST(test_anything_else_is_not)
{
    static const char *const others[] = {
        "",
        "satisfies_hash_partition('16384'::oid, 4, 0, id)",
        "((lower(name) IS NOT NULL) AND (lower(name) = 'a'::text))",
        "(((a + b) IS NOT NULL) AND ((a + b) < 5))",
        "(NOT ((id IS NOT NULL) AND (id = 1)))",
        "(mood = 'sad'::public.mood)",
        "(span = 'empty'::daterange)",
        "(name >= 'a'::text COLLATE \"C\")",
        "(a = b)",
        "(a = now())",
        "(a = (SELECT 1))",
        "(a = ANY (SELECT 1))",
        "(a = 1); SELECT 1",
        "(a = 1) -- note",
        "(a = 1 /* note */)",
        "a = 1) OR (b = 2",
        "(a = E'\\'')",
        "(a = $$x$$)",
        "(a = 'open)",
        "(a = '\xFF')",
        "(\"open = 1)",
        "(a = 1) AND ",
    };
    for (size_t i = 0; i < COUNT_OF(others); i++)
        ck_assert_msg(!bound_is_plain(others[i]), "took %s", others[i]);
}
END_TEST

static bool repeated_is_plain(const char *start, const char *before, const char *middle, const char *after,
                              size_t times)
{
    struct buffer text = {0};
    buffer_add_text(&text, start);
    for (size_t i = 0; i < 2 * times + 1; i++)
        buffer_add_text(&text, i < times ? before : i == times ? middle : after);
    bool is_plain = bound_is_plain(buffer_text(&text));
    buffer_free(&text);
    return is_plain;
}

START_TEST(test_depth_and_length_are_bounded)
{
    ck_assert(repeated_is_plain("", "(", "a = 1", ")", 60));
    ck_assert(!repeated_is_plain("", "(", "a = 1", ")", 100000));
    ck_assert(repeated_is_plain("a = ", "(", "1", ")::text", 60));
    ck_assert(!repeated_is_plain("a = ", "(", "1", ")::text", 30000));
    ck_assert(!repeated_is_plain("a = ANY ", "(", "1", "", 200000));
    ck_assert(repeated_is_plain("", "a = 1 OR ", "a = 1", "", 10000));
    ck_assert(!repeated_is_plain("", "a = 1 OR ", "a = 1", "", 100000));
}
END_TEST

/* Whether its quotes and parentheses close, with no comment, escape or second statement outside them. */
static bool stays_within_parentheses(const char *text)
{
    int depth = 0;
    char quote = 0;
    for (; *text != '\0' && depth >= 0; text++) {
        if (quote != 0)
            quote = *text == quote ? '\0' : quote;
        else if (*text == '\'' || *text == '"')
            quote = *text;
        else if (strchr(";-/*$\\&", *text) != NULL)
            return false;
        else
            depth += (*text == '(') - (*text == ')');
    }
    return depth == 0 && quote == 0;
}

START_TEST(test_plain_text_never_reaches_outside_its_clause)
{
    static const char characters[] = "()'\";-/*$\\& ,[]:=a1";
    struct buffer text = {0};
    size_t taken = 0;
    for (int round = 0; round < 30000; round++) {
        buffer_reset(&text);
        buffer_add_text(&text, plain[unit_random_below(COUNT_OF(plain))]);
        for (size_t edits = 1 + unit_random_below(2); edits > 0; edits--)
            text.data[unit_random_below(text.size)] = characters[unit_random_below(sizeof characters)];
        if (!bound_is_plain(buffer_text(&text)))
            continue;
        ck_assert_msg(stays_within_parentheses(text.data), "took %s", text.data);
        taken++;
    }
    ck_assert_uint_gt(taken, 100);
    buffer_free(&text);
}
END_TEST

int main(void)
{
    return UNIT_RUN("bound", test_comparisons_with_constants_are_plain, test_anything_else_is_not,
                    test_columns_are_told_from_constants_and_types, test_depth_and_length_are_bounded,
                    test_plain_text_never_reaches_outside_its_clause);
}
