#include "publisher/filter/outcome.h"
#include "tests/unit/unit.h"

#define IN VERDICT_IN
#define OUT VERDICT_OUT
#define UNKNOWN VERDICT_UNKNOWN

static void expect(struct passage passage, unsigned operations, enum outcome_kind kind,
                   enum presence presence)
{
    struct outcome outcome = outcome_decide(&passage, operations);
    ck_assert_int_eq(outcome.kind, kind);
    ck_assert_int_eq(outcome.presence, presence);
}

static struct passage insert(enum verdict after)
{
    return (struct passage){.operation = OPERATION_INSERT, .after = after};
}

static struct passage update(enum verdict before, enum verdict after)
{
    return (struct passage){.operation = OPERATION_UPDATE, .before = before, .after = after};
}

static struct passage removal(enum verdict before)
{
    return (struct passage){.operation = OPERATION_DELETE, .before = before};
}

START_TEST(test_known_verdicts_give_exact_changes)
{
    expect(insert(IN), ALL_OPERATIONS, OUTCOME_INSERT, PRESENCE_CERTAIN);
    expect(insert(OUT), ALL_OPERATIONS, OUTCOME_NOTHING, PRESENCE_CERTAIN);
    expect(update(IN, IN), ALL_OPERATIONS, OUTCOME_UPDATE, PRESENCE_CERTAIN);
    expect(update(OUT, IN), ALL_OPERATIONS, OUTCOME_INSERT, PRESENCE_CERTAIN);
    expect(update(IN, OUT), ALL_OPERATIONS, OUTCOME_DELETE, PRESENCE_CERTAIN);
    expect(update(OUT, OUT), ALL_OPERATIONS, OUTCOME_NOTHING, PRESENCE_CERTAIN);
    expect(removal(IN), ALL_OPERATIONS, OUTCOME_DELETE, PRESENCE_CERTAIN);
    expect(removal(OUT), ALL_OPERATIONS, OUTCOME_NOTHING, PRESENCE_CERTAIN);
}
END_TEST

START_TEST(test_unknown_old_row_may_be_absent)
{
    expect(update(UNKNOWN, IN), ALL_OPERATIONS, OUTCOME_UPDATE, PRESENCE_AFTERWARDS);
    expect(update(UNKNOWN, OUT), ALL_OPERATIONS, OUTCOME_DELETE, PRESENCE_AFTERWARDS);
    expect(removal(UNKNOWN), ALL_OPERATIONS, OUTCOME_DELETE, PRESENCE_AFTERWARDS);
}
END_TEST

START_TEST(test_partial_row_is_never_inserted)
{
    struct passage passage = update(OUT, IN);
    passage.is_partial = true;
    expect(passage, ALL_OPERATIONS, OUTCOME_UPDATE, PRESENCE_AFTERWARDS);
}
END_TEST

START_TEST(test_unknown_new_row_is_a_doubt_unless_it_stays_put)
{
    struct passage passage = update(UNKNOWN, UNKNOWN);
    expect(insert(UNKNOWN), ALL_OPERATIONS, OUTCOME_DOUBT, PRESENCE_CERTAIN);
    expect(passage, ALL_OPERATIONS, OUTCOME_DOUBT, PRESENCE_CERTAIN);
    passage.stays_put = true;
    expect(passage, ALL_OPERATIONS, OUTCOME_UPDATE, PRESENCE_DOUBTFUL);
}
END_TEST

START_TEST(test_move_does_nothing_that_is_withheld)
{
    unsigned no_insert = OPERATION_UPDATE | OPERATION_DELETE;
    expect(update(IN, OUT), OPERATION_INSERT | OPERATION_UPDATE, OUTCOME_NOTHING, PRESENCE_CERTAIN);
    expect(update(OUT, IN), no_insert, OUTCOME_NOTHING, PRESENCE_CERTAIN);
    expect(update(UNKNOWN, IN), no_insert, OUTCOME_UPDATE, PRESENCE_DOUBTFUL);
    expect(update(IN, IN), no_insert, OUTCOME_UPDATE, PRESENCE_DOUBTFUL);
    expect(removal(IN), no_insert, OUTCOME_DELETE, PRESENCE_DOUBTFUL);
}
END_TEST

int main(void)
{
    return UNIT_RUN("outcome", test_known_verdicts_give_exact_changes, test_unknown_old_row_may_be_absent,
                    test_partial_row_is_never_inserted, test_unknown_new_row_is_a_doubt_unless_it_stays_put,
                    test_move_does_nothing_that_is_withheld);
}
