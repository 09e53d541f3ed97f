#include "core/change/departure.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

START_TEST(test_a_departure_comes_back_as_it_was_written)
{
    static const struct departure cases[] = {
        {4294967295U, "(id < 100)", true}, {16400, "(id < 100)", false}, {16400, "", false}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer text = {0};
        departure_format(&text, &cases[i]);
        struct departure read = departure_parse(buffer_text(&text));
        ck_assert_uint_eq(read.oid, cases[i].oid);
        ck_assert_str_eq(read.bound, cases[i].bound);
        ck_assert(read.is_exact == cases[i].is_exact);
        /* As the first release reads it. */
        char *rest;
        ck_assert_uint_eq(strtoul(buffer_text(&text), &rest, 10), cases[i].oid);
        ck_assert_str_eq(rest + 1, cases[i].bound);
        buffer_free(&text);
    }
}
END_TEST

START_TEST(test_without_a_plain_bound_none_is_exact)
{
    static const char *const texts[] = {"", "+", "+1", "+1 ", "+1(id < 1)", "+1 (id < 1); DROP TABLE t"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        ck_assert(!departure_parse(texts[i]).is_exact);
        ck_assert_str_eq(departure_parse(texts[i]).bound, "");
    }
}
END_TEST

int main(void)
{
    return UNIT_RUN("departure", test_a_departure_comes_back_as_it_was_written,
                    test_without_a_plain_bound_none_is_exact);
}
