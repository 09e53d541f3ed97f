#include "publisher/filter/outcome.h"
#include "tests/unit/unit.h"

#define IN VERDICT_IN
#define OUT VERDICT_OUT
#define UNKNOWN VERDICT_UNKNOWN

static void expect(struct judgement judgement, unsigned operations, enum outcome_kind kind,
                   enum presence presence)
{
    struct outcome outcome = outcome_decide(&judgement, operations);
    ck_assert_int_eq(outcome.kind, kind);
    ck_assert_int_eq(outcome.presence, presence);
}

static struct judgement insert(enum verdict after)
{
    return (struct judgement){.operation = OPERATION_INSERT, .after = after};
}

static struct judgement update(enum verdict before, enum verdict after)
{
    return (struct judgement){.operation = OPERATION_UPDATE, .before = before, .after = after};
}

static struct judgement removal(enum verdict before)
{
    return (struct judgement){.operation = OPERATION_DELETE, .before = before};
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

START_TEST(test_unknown_old_row_is_never_named)
{
    struct judgement rekeyed = update(UNKNOWN, IN);
    rekeyed.names_old_row = true;
    expect(update(UNKNOWN, IN), ALL_OPERATIONS, OUTCOME_UPDATE, PRESENCE_AFTERWARDS);
    expect(rekeyed, ALL_OPERATIONS, OUTCOME_STALE, PRESENCE_CERTAIN);
    expect(update(UNKNOWN, OUT), ALL_OPERATIONS, OUTCOME_STALE, PRESENCE_CERTAIN);
    expect(removal(UNKNOWN), ALL_OPERATIONS, OUTCOME_STALE, PRESENCE_CERTAIN);
}
END_TEST

START_TEST(test_old_row_that_may_be_absent_says_so)
{
    struct judgement judgement = removal(IN);
    judgement.may_be_absent = true;
    expect(judgement, ALL_OPERATIONS, OUTCOME_DELETE, PRESENCE_AFTERWARDS);
}
END_TEST

START_TEST(test_partial_row_is_never_inserted)
{
    struct judgement judgement = update(OUT, IN);
    judgement.is_partial = true;
    expect(judgement, ALL_OPERATIONS, OUTCOME_UPDATE, PRESENCE_AFTERWARDS);
    ck_assert(outcome_decide(&judgement, ALL_OPERATIONS).hides_old_row);
}
END_TEST

START_TEST(test_unknown_new_row_makes_it_stale)
{
    struct judgement judgement = update(UNKNOWN, UNKNOWN);
    expect(insert(UNKNOWN), ALL_OPERATIONS, OUTCOME_STALE, PRESENCE_CERTAIN);
    expect(judgement, ALL_OPERATIONS, OUTCOME_STALE, PRESENCE_CERTAIN);
    judgement.stays_put = true;
    expect(judgement, ALL_OPERATIONS, OUTCOME_STALE, PRESENCE_CERTAIN);
}
END_TEST

START_TEST(test_move_does_nothing_that_is_withheld)
{
    unsigned no_insert = OPERATION_UPDATE | OPERATION_DELETE;
    expect(update(IN, OUT), OPERATION_INSERT | OPERATION_UPDATE, OUTCOME_NOTHING, PRESENCE_CERTAIN);
    expect(update(OUT, IN), no_insert, OUTCOME_NOTHING, PRESENCE_CERTAIN);
    expect(update(OUT, IN), OPERATION_UPDATE, OUTCOME_UPDATE, PRESENCE_DOUBTFUL);
    expect(update(UNKNOWN, IN), no_insert, OUTCOME_UPDATE, PRESENCE_DOUBTFUL);
    expect(update(IN, IN), no_insert, OUTCOME_UPDATE, PRESENCE_DOUBTFUL);
    expect(removal(IN), no_insert, OUTCOME_DELETE, PRESENCE_DOUBTFUL);
}
END_TEST

int main(void)
{
    return UNIT_RUN("outcome", test_known_verdicts_give_exact_changes, test_unknown_old_row_is_never_named,
                    test_old_row_that_may_be_absent_says_so, test_partial_row_is_never_inserted,
                    test_unknown_new_row_makes_it_stale, test_move_does_nothing_that_is_withheld);
}
