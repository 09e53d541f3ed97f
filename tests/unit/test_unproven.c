#include "core/base/text.h"
#include "core/change/record.h"
#include "publisher/catalog/unproven.h"
#include "tests/unit/unit.h"

/* JSON is written here with single quotes. The table s.t has one partition, with the oid 11. */
#define LEAF(fields) "{'tables': {'s.t': {'members': {'11': {" fields "}}}}}"
#define ACTIVITY(fields) "{'activity': {'11': {" fields "}}}"
#define WRITES(count) "{'writes': {'s.t': " #count "}}"

static const char usual[] =
    "{'activity': {'11': {'file': 11, 'toast': 0}},"
    " 'tables': {'s.t': {'oid': 10, 'schema': 's', 'name': 't', 'members': {'10': {'kind': 'p'},"
    "  '11': {'kind': 'r', 'is_logged': true, 'parent': 10, 'bound': '(a < 5)'}}}}}";
static const char without_leaf[] = "{'tables': {'s.t': {'oid': 10, 'members': {'10': {'kind': 'p'}}}}}";

static struct unproven state;

static json_t *parse(const char *text)
{
    char copy[512];
    text_copy(copy, sizeof copy, text);
    for (char *at = copy; (at = strchr(at, '\'')) != NULL;)
        *at = '"';
    json_t *json = json_loads(copy, 0, NULL);
    ck_assert_msg(json != NULL, "not JSON: %s", copy);
    return json;
}

static json_t *catalog(const char *changes)
{
    json_t *whole = parse(usual);
    json_t *patch = parse(changes);
    ck_assert_int_eq(json_object_update_recursive(whole, patch), 0);
    json_decref(patch);
    return whole;
}

/* One look and its heartbeat. The notices are "kind text;". Frees both catalogs. */
static void assert_look(struct unproven_moment moment, json_t *before, json_t *now, const char *wanted)
{
    struct buffer records = {0};
    struct buffer text = {0};
    struct record record;
    unproven_find(&state, &moment, before, now, &records);
    unproven_excuse_heartbeat(&state);
    for (struct reader in = reader_of(buffer_bytes(&records)); in.left > 0;) {
        ck_assert(record_decode(&in, &record));
        buffer_format(&text, "%c %s;", record.notice, record.text);
    }
    ck_assert_str_eq(buffer_text(&text), wanted);
    buffer_free(&text);
    buffer_free(&records);
    json_decref(now);
    json_decref(before);
}

static void assert_insert_only(int64_t ended, bool is_opening_snapshot, uint64_t snapshots_opened,
                               const char *wanted)
{
    assert_look((struct unproven_moment){ended, is_opening_snapshot, snapshots_opened}, catalog(WRITES(0)),
                catalog(WRITES(0)), wanted);
}

static void assert_change(json_t *before, const char *changes, const char *wanted)
{
    assert_look((struct unproven_moment){0}, before, catalog(changes), wanted);
    unproven_free(&state);
}

START_TEST(test_only_heartbeats_leave_a_table_proven)
{
    assert_insert_only(100, false, 0, "u ;");
    assert_insert_only(101, false, 1, "");
    assert_insert_only(102, false, 1, "");
    assert_insert_only(104, false, 1, "u ;");
    unproven_free(&state);
}
END_TEST

START_TEST(test_table_is_named_again_only_where_a_snapshot_may_have_proven_it)
{
    assert_insert_only(100, false, 0, "u ;");
    assert_insert_only(110, false, 0, "");
    assert_insert_only(120, true, 0, "u ;");
    assert_insert_only(130, true, 0, "u ;");
    assert_insert_only(140, false, 1, "u ;");
    assert_insert_only(150, false, 1, "");
    unproven_free(&state);
}
END_TEST

START_TEST(test_counter_that_moves_is_a_hint)
{
    assert_change(catalog("{}"), "{}", "");
    assert_change(catalog("{}"), WRITES(0), "u ;");
    assert_change(catalog("{}"), WRITES(3), "u ;w ;");
    assert_change(catalog(WRITES(2)), WRITES(3), "u ;w ;");
    assert_change(catalog(ACTIVITY("'writes': 3")), WRITES(3), "u ;");
    assert_change(catalog(ACTIVITY("'writes': 3")), WRITES(0), "u ;w ;");
}
END_TEST

START_TEST(test_leaf_that_joins_the_updates_late_is_unproven_alone)
{
    assert_change(catalog("{}"), LEAF("'updates': 6"), "u 11 (a < 5);");
    assert_change(parse(without_leaf), LEAF("'updates': 6"), "u 11 (a < 5);");
    assert_change(parse(without_leaf), LEAF("'updates': 6, 'bound': ''"), "u 11 ;");
    assert_change(parse(without_leaf), LEAF("'updates_by': 6"), "");
    assert_change(catalog(LEAF("'updates_by': 6")), LEAF("'updates': 6"), "");
}
END_TEST

START_TEST(test_new_file_is_unproven_unless_its_toast_table_has_stayed)
{
    assert_change(catalog("{}"), ACTIVITY("'file': 99"), "u 11 (a < 5);");
    assert_change(parse(without_leaf), ACTIVITY("'file': 99"), "u 11 (a < 5);");
    assert_change(catalog(ACTIVITY("'toast': 7")), ACTIVITY("'file': 99, 'toast': 8"), "u 11 (a < 5);");
    assert_change(catalog(ACTIVITY("'toast': 7")), ACTIVITY("'file': 99, 'toast': 7"), "");
}
END_TEST

int main(void)
{
    return UNIT_RUN("unproven", test_only_heartbeats_leave_a_table_proven,
                    test_table_is_named_again_only_where_a_snapshot_may_have_proven_it,
                    test_counter_that_moves_is_a_hint,
                    test_leaf_that_joins_the_updates_late_is_unproven_alone,
                    test_new_file_is_unproven_unless_its_toast_table_has_stayed);
}
