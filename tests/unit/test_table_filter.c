/* A table filter with a tag table and no `where`, which needs no server: a series is in while it has a row
 * there. */
#include "core/base/memory.h"
#include "publisher/filter/table_filter.h"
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

static struct table_filter *table_filter_with_series_a(void)
{
    struct plan *plan = memory_new(sizeof *plan);
    plan->tag_table = json_object();
    plan->rule.tag_key.count = 1;
    struct table_filter *table_filter = table_filter_new(plan);
    table_filter->map = tag_map_new();
    table_filter->loaded = (struct load_point){.lsn = LOAD_LSN, .next_xid = NEXT_XID};
    *ARRAY_PUSH(table_filter->loaded.open_xids, table_filter->loaded.open_count) = OPEN_XID;
    struct value row = text("a");
    table_filter_load_series(table_filter, &row);
    return table_filter;
}

static const struct message *change(enum message_kind kind, const char *old_key, const char *new_key)
{
    message.kind = kind;
    message.old_row.is_present = old_key != NULL;
    message.old_row.values[0] = text(old_key != NULL ? old_key : "");
    message.new_row.values[0] = text(new_key != NULL ? new_key : "");
    return &message;
}

static bool is_in(struct table_filter *table_filter, const char *series)
{
    struct judgement judgement = {0};
    table_filter_judge(table_filter, &layout, change(MESSAGE_INSERT, NULL, series), &judgement);
    return judgement.after == VERDICT_IN;
}

/* Each notice, and a semicolon. */
static const char *follow(struct table_filter *table_filter, uint32_t xid, uint64_t lsn,
                          const struct message *changed)
{
    static char joined[100];
    struct series_notices stale_notices =
        table_filter_follow(table_filter, &layout, changed, &(struct commit){.lsn = lsn, .xid = xid});
    joined[0] = '\0';
    for (size_t i = 0; i < stale_notices.count; i++) {
        text_format(joined + strlen(joined), sizeof joined - strlen(joined), "%s;", stale_notices.texts[i]);
        free(stale_notices.texts[i]);
    }
    return joined;
}

START_TEST(test_change_that_was_loaded_makes_it_stale_and_leaves_the_map)
{
    struct table_filter *table_filter = table_filter_with_series_a();
    ck_assert_str_eq(follow(table_filter, 5, 50, change(MESSAGE_DELETE, "a", NULL)), "[\"a\"];");
    ck_assert_str_eq(follow(table_filter, UINT32_MAX, 60, change(MESSAGE_UPDATE, NULL, "a")), "[\"a\"];");
    ck_assert_str_eq(follow(table_filter, 6, 70, NULL), ";");
    ck_assert(is_in(table_filter, "a"));
    table_filter_free(table_filter);
}
END_TEST

START_TEST(test_series_that_may_never_have_passed_is_not_named)
{
    struct table_filter *table_filter = table_filter_with_series_a();
    ck_assert_str_eq(follow(table_filter, 5, 50, change(MESSAGE_INSERT, NULL, "b")), "");
    ck_assert_str_eq(follow(table_filter, 5, 60, change(MESSAGE_UPDATE, NULL, "b")), ";");
    ck_assert_str_eq(follow(table_filter, 5, 70, change(MESSAGE_DELETE, "b", NULL)), ";");
    table_filter_drop_map(table_filter);
    ck_assert_str_eq(follow(table_filter, 20, 200, change(MESSAGE_INSERT, NULL, "a")), ";");
    table_filter_free(table_filter);
}
END_TEST

START_TEST(test_change_that_the_load_missed_goes_into_the_map)
{
    struct table_filter *table_filter = table_filter_with_series_a();
    ck_assert_str_eq(follow(table_filter, OPEN_XID, 50, change(MESSAGE_INSERT, NULL, "b")), "[\"b\"];");
    ck_assert_str_eq(follow(table_filter, NEXT_XID, 60, change(MESSAGE_UPDATE, "a", "c\"")),
                     "[\"a\"];[\"c\\\"\"];");
    ck_assert_str_eq(follow(table_filter, 5, LOAD_LSN, change(MESSAGE_UPDATE, NULL, "b")), "");
    ck_assert(!is_in(table_filter, "a") && is_in(table_filter, "b") && is_in(table_filter, "c\""));
    table_filter_free(table_filter);
}
END_TEST

START_TEST(test_many_series_go_stale_as_one)
{
    struct table_filter *table_filter = table_filter_with_series_a();
    for (int i = 0; i < 1000; i++)
        ck_assert_str_ne(follow(table_filter, 20, 200, change(MESSAGE_INSERT, NULL, pg_number(i).text)), ";");
    ck_assert_str_eq(follow(table_filter, 20, 200, change(MESSAGE_INSERT, NULL, "b")), ";");
    ck_assert_str_eq(follow(table_filter, 20, 200, change(MESSAGE_INSERT, NULL, "c")), "");
    ck_assert(is_in(table_filter, "c"));
    ck_assert_str_eq(follow(table_filter, 21, 210, change(MESSAGE_INSERT, NULL, "d")), "[\"d\"];");
    table_filter_free(table_filter);
}
END_TEST

START_TEST(test_truncate_makes_all_stale_and_needs_a_new_map)
{
    struct table_filter *table_filter = table_filter_with_series_a();
    ck_assert_str_eq(follow(table_filter, 20, 200, NULL), ";");
    ck_assert(table_filter_needs_map(table_filter));
    table_filter_free(table_filter);
}
END_TEST

int main(void)
{
    return UNIT_RUN("table_filter", test_change_that_was_loaded_makes_it_stale_and_leaves_the_map,
                    test_series_that_may_never_have_passed_is_not_named,
                    test_change_that_the_load_missed_goes_into_the_map, test_many_series_go_stale_as_one,
                    test_truncate_makes_all_stale_and_needs_a_new_map);
}
