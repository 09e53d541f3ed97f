/* A sieve with a tag table and no `where`, which needs no server: a series is in while it has a row there. */
#include "core/base/memory.h"
#include "publisher/filter/sieve.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

#define OPEN_XID 7
#define NEXT_XID 10
#define LOAD_LSN 100

static struct message message;
static struct pick key = {0, true};
static const struct layout layout = {.series = &key};

static struct value text(const char *value)
{
    return (struct value){VALUE_TEXT, bytes_of(value)};
}

static struct sieve *sieve_with_series_a(void)
{
    struct plan *plan = memory_new(sizeof *plan);
    plan->tag_table = json_object();
    plan->rule.tag_key.count = 1;
    struct sieve *sieve = sieve_new(plan);
    sieve->map = tag_map_new();
    sieve->loaded = (struct load_point){.lsn = LOAD_LSN, .next_xid = NEXT_XID};
    *ARRAY_PUSH(sieve->loaded.open_xids, sieve->loaded.open_count) = OPEN_XID;
    struct value row = text("a");
    sieve_load_series(sieve, &row);
    return sieve;
}

static const struct message *change(enum message_kind kind, const char *old_key, const char *new_key)
{
    message.kind = kind;
    message.old_row.is_present = old_key != NULL;
    message.old_row.values[0] = text(old_key != NULL ? old_key : "");
    message.new_row.values[0] = text(new_key != NULL ? new_key : "");
    return &message;
}

static bool is_in(struct sieve *sieve, const char *series)
{
    struct judgement judgement = {0};
    sieve_judge(sieve, &layout, change(MESSAGE_INSERT, NULL, series), &judgement);
    return judgement.after == VERDICT_IN;
}

/* Each doubt, and a semicolon. */
static const char *follow(struct sieve *sieve, uint32_t xid, uint64_t lsn, const struct message *changed)
{
    static char joined[100];
    struct series_doubts doubts =
        sieve_follow(sieve, &layout, changed, &(struct commit){.lsn = lsn, .xid = xid});
    joined[0] = '\0';
    for (size_t i = 0; i < doubts.count; i++) {
        text_format(joined + strlen(joined), sizeof joined - strlen(joined), "%s;", doubts.texts[i]);
        free(doubts.texts[i]);
    }
    return joined;
}

START_TEST(test_change_that_was_loaded_raises_a_doubt_and_leaves_the_map)
{
    struct sieve *sieve = sieve_with_series_a();
    ck_assert_str_eq(follow(sieve, 5, 50, change(MESSAGE_DELETE, "a", NULL)), "[\"a\"];");
    ck_assert_str_eq(follow(sieve, UINT32_MAX, 60, change(MESSAGE_UPDATE, NULL, "a")), "[\"a\"];");
    ck_assert_str_eq(follow(sieve, 6, 70, NULL), ";");
    ck_assert(is_in(sieve, "a"));
    sieve_free(sieve);
}
END_TEST

START_TEST(test_series_that_may_never_have_passed_is_not_named)
{
    struct sieve *sieve = sieve_with_series_a();
    ck_assert_str_eq(follow(sieve, 5, 50, change(MESSAGE_INSERT, NULL, "b")), "");
    ck_assert_str_eq(follow(sieve, 5, 60, change(MESSAGE_UPDATE, NULL, "b")), ";");
    ck_assert_str_eq(follow(sieve, 5, 70, change(MESSAGE_DELETE, "b", NULL)), ";");
    sieve_drop_map(sieve);
    ck_assert_str_eq(follow(sieve, 20, 200, change(MESSAGE_INSERT, NULL, "a")), ";");
    sieve_free(sieve);
}
END_TEST

START_TEST(test_change_that_the_load_missed_goes_into_the_map)
{
    struct sieve *sieve = sieve_with_series_a();
    ck_assert_str_eq(follow(sieve, OPEN_XID, 50, change(MESSAGE_INSERT, NULL, "b")), "[\"b\"];");
    ck_assert_str_eq(follow(sieve, NEXT_XID, 60, change(MESSAGE_UPDATE, "a", "c\"")), "[\"a\"];[\"c\\\"\"];");
    ck_assert_str_eq(follow(sieve, 5, LOAD_LSN, change(MESSAGE_UPDATE, NULL, "b")), "");
    ck_assert(!is_in(sieve, "a") && is_in(sieve, "b") && is_in(sieve, "c\""));
    sieve_free(sieve);
}
END_TEST

START_TEST(test_many_series_are_doubted_as_one)
{
    struct sieve *sieve = sieve_with_series_a();
    for (int i = 0; i < 1000; i++)
        ck_assert_str_ne(follow(sieve, 20, 200, change(MESSAGE_INSERT, NULL, pg_number(i).text)), ";");
    ck_assert_str_eq(follow(sieve, 20, 200, change(MESSAGE_INSERT, NULL, "b")), ";");
    ck_assert_str_eq(follow(sieve, 20, 200, change(MESSAGE_INSERT, NULL, "c")), "");
    ck_assert(is_in(sieve, "c"));
    ck_assert_str_eq(follow(sieve, 21, 210, change(MESSAGE_INSERT, NULL, "d")), "[\"d\"];");
    sieve_free(sieve);
}
END_TEST

START_TEST(test_truncate_doubts_all_and_needs_a_new_map)
{
    struct sieve *sieve = sieve_with_series_a();
    ck_assert_str_eq(follow(sieve, 20, 200, NULL), ";");
    ck_assert(sieve_needs_map(sieve));
    sieve_free(sieve);
}
END_TEST

int main(void)
{
    return UNIT_RUN("sieve", test_change_that_was_loaded_raises_a_doubt_and_leaves_the_map,
                    test_series_that_may_never_have_passed_is_not_named,
                    test_change_that_the_load_missed_goes_into_the_map, test_many_series_are_doubted_as_one,
                    test_truncate_doubts_all_and_needs_a_new_map);
}
