#include "publisher/catalog/publications.h"
#include "publisher/check.h"
#include "tests/unit/unit.h"

START_TEST(test_server_is_trusted_from_the_release_that_fixed_decoding)
{
    static const int first_fixed[] = {140018, 150013, 160009, 170005};
    for (size_t i = 0; i < COUNT_OF(first_fixed); i++) {
        ck_assert(!publications_server_is_fixed(first_fixed[i] - 1));
        ck_assert(publications_server_is_fixed(first_fixed[i]));
    }
    ck_assert(publications_server_is_fixed(180000) && publications_server_is_fixed(190000));
}
END_TEST

START_TEST(test_release_after_that_is_the_first_to_be_recommended)
{
    static const int first_recommended[] = {140019, 150014, 160010, 170006};
    for (size_t i = 0; i < COUNT_OF(first_recommended); i++) {
        ck_assert(!check_minor_is_recommended(first_recommended[i] - 1));
        ck_assert(check_minor_is_recommended(first_recommended[i]));
    }
    ck_assert(check_minor_is_recommended(180000));
}
END_TEST

int main(void)
{
    return UNIT_RUN("publications", test_server_is_trusted_from_the_release_that_fixed_decoding,
                    test_release_after_that_is_the_first_to_be_recommended);
}
