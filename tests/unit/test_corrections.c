#include "subscriber/sinks/postgres/corrections.h"
#include "tests/unit/unit.h"

static const struct correction_evidence updated = {.has_all_inserts = true,
                                                   .may_replace = true,
                                                   .keeps_extra = true,
                                                   .missing = 2,
                                                   .has_staying = true,
                                                   .alike = 2,
                                                   .is_one_for_one = true};

START_TEST(test_old_form_is_replaced_only_on_full_evidence)
{
    struct correction_evidence lacking[] = {updated, updated, updated};
    lacking[0].has_all_inserts = false;
    lacking[1].may_replace = false;
    lacking[2].is_one_for_one = false;
    ck_assert_int_eq(corrections_judge(&updated), CORRECTION_CERTAIN);
    for (size_t i = 0; i < COUNT_OF(lacking); i++)
        ck_assert_int_eq(corrections_judge(&lacking[i]), CORRECTION_UNCLEAR);
}
END_TEST

START_TEST(test_row_that_is_like_no_other_is_new_only_if_inserts_were_missed)
{
    struct correction_evidence evidence = {.missing = 2, .has_staying = true};
    ck_assert_int_eq(corrections_judge(&evidence), CORRECTION_NONE);
    evidence.has_all_inserts = true;
    ck_assert_int_eq(corrections_judge(&evidence), CORRECTION_UNCLEAR);
}
END_TEST

START_TEST(test_nothing_is_asked_if_no_old_form_can_stay)
{
    struct correction_evidence removed = {
        .has_all_inserts = true, .missing = 2, .removed = 2, .has_staying = true};
    struct correction_evidence none_kept = {.has_all_inserts = true, .missing = 2};
    ck_assert_int_eq(corrections_judge(&removed), CORRECTION_NONE);
    ck_assert_int_eq(corrections_judge(&none_kept), CORRECTION_NONE);
}
END_TEST

int main(void)
{
    return UNIT_RUN("corrections", test_old_form_is_replaced_only_on_full_evidence,
                    test_row_that_is_like_no_other_is_new_only_if_inserts_were_missed,
                    test_nothing_is_asked_if_no_old_form_can_stay);
}
