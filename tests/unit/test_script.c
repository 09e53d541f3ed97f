#include "core/base/text.h"
#include "subscriber/sinks/postgres/dump/script.h"
#include "tests/unit/unit.h"

#define HEADER(name, type) "--\n-- Name: " name "; Type: " type "; Schema: public; Owner: ann\n--\n\n"
#define DECOY "\n-- Name: decoy; Type: TABLE; Schema: public; Owner: ann\n"

START_TEST(test_quoted_text_ends_no_statement_and_starts_no_entry)
{
    static const char *const statements[] = {
        "SELECT 'it''s;" DECOY "';",
        "SELECT E'\\';" DECOY "';",
        "SELECT '\\', ';" DECOY "';",
        "SELECT \"a\"\";" DECOY "\";",
        "SELECT $_$ $$;" DECOY "$x$ $_$;",
        "SELECT a$b$, $1, ';" DECOY "';",
        "CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2);",
    };
    for (size_t i = 0; i < COUNT_OF(statements); i++) {
        struct script script = {0};
        ck_assert(
            script_parse(&script, arena_format(&script.arena, "\\restrict k\n%s%s\n\n%sSELECT 2;\n",
                                               HEADER("a", "RULE"), statements[i], HEADER("b", "RULE"))));
        ck_assert_uint_eq(script.count, 2);
        ck_assert_str_eq(script.entries[0].sql, statements[i]);
        ck_assert_uint_eq(script.entries[0].first_size, strlen(statements[i]));
        ck_assert_str_eq(script.entries[1].key, "RULE public.b");
        script_free(&script);
    }
}
END_TEST

START_TEST(test_text_that_ends_within_a_statement_is_refused)
{
    static const char whole[] = "SELECT ('a;', E'\\';', \"b;\", $x$;$x$);";
    for (int size = 1; size <= (int)strlen(whole); size++) {
        struct script script = {0};
        ck_assert_int_eq(script_parse(&script, arena_format(&script.arena, "%.*s", size, whole)),
                         whole[size] == '\0');
        script_free(&script);
    }
}
END_TEST

START_TEST(test_odd_names_keep_their_own_keys)
{
    struct script script = {0};
    ck_assert(script_parse(
        &script, HEADER("a; Type: b", "TABLE") "SELECT 1;\n" HEADER("a; Type: b", "TABLE") "SELECT 2;\n"));
    ck_assert_uint_eq(script.count, 2);
    ck_assert_str_eq(script.entries[0].key, "TABLE public.a; Type: b");
    ck_assert_str_eq(script.entries[1].key, "TABLE public.a; Type: b (2)");
    script_free(&script);
}
END_TEST

int main(void)
{
    return UNIT_RUN("script", test_quoted_text_ends_no_statement_and_starts_no_entry,
                    test_text_that_ends_within_a_statement_is_refused, test_odd_names_keep_their_own_keys);
}
