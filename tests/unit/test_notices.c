#include "core/base/text.h"
#include "core/change/record.h"
#include "publisher/catalog/notices.h"
#include "tests/unit/unit.h"

/* JSON is written here with single quotes. The table s.t has one partition, which is s.p. */
#define TABLE(fields) "{'tables': {'s.t': {" fields "}}}"
#define LEAF(fields) TABLE("'members': {'11': {" fields "}}")
#define ACTIVITY(fields) "{'activity': {'11': {" fields "}}}"
#define PARTITION(oid, parent, fields)                                                                       \
    "'" #oid                                                                                                 \
    "': {'schema': 's', 'name': 'new', 'kind': 'r', 'is_logged': true, 'link': ' 9', 'updates_by': 6,"       \
    " 'parent': " #parent ", " fields "}"
#define NEW_LEAF(fields) TABLE("'members': {" PARTITION(12, 10, fields) "}")

static const char usual[] =
    "{'options': '1 2', 'types': {'e1': 'a'},"
    " 'activity': {'11': {'file': 11, 'columns': 'a'}},"
    " 'tables': {'s.t': {'oid': 10, 'schema': 's', 'name': 't', 'version': '1', 'has_own_types': false,"
    "  'columns': {'1': 'a', '2': 'b'}, 'members': {"
    "   '10': {'schema': 's', 'name': 't', 'kind': 'p', 'is_logged': true, 'link': '', 'inserts': 5},"
    "   '11': {'schema': 's', 'name': 'p', 'kind': 'r', 'is_logged': true, 'link': ' 7', 'parent': 10,"
    "          'inserts_by': 5, 'updates_by': 6}}}}}";

static json_t *parse(const char *text)
{
    char copy[1024];
    text_copy(copy, sizeof copy, text);
    for (char *at = copy; (at = strchr(at, '\'')) != NULL;)
        *at = '"';
    json_t *json = json_loads(copy, 0, NULL);
    ck_assert_msg(json != NULL, "not JSON: %s", copy);
    return json;
}

static json_t *changed(json_t *catalog, const char *changes)
{
    json_t *patch = parse(changes);
    ck_assert_int_eq(json_object_update_recursive(catalog, patch), 0);
    json_decref(patch);
    return catalog;
}

static json_t *catalog(const char *changes)
{
    return changed(parse(usual), changes);
}

static json_t *part(const json_t *catalog, const char *key)
{
    return json_object_get(json_object_get(json_object_get(catalog, "tables"), "s.t"), key);
}

static json_t *without(json_t *catalog, const char *key, const char *entry)
{
    ck_assert_int_eq(json_object_del(part(catalog, key), entry), 0);
    return catalog;
}

/* The notices, as "kind schema.table reason;", must contain `wanted`; "" means none, and a retirement or an
 * alteration must come alone. Frees both catalogs. */
static void assert_notices(json_t *before, json_t *now, const char *wanted)
{
    struct buffer records = {0};
    struct buffer text = {0};
    struct record record;
    notices_carry_over(before, now, 500);
    notices_find(before, now, &records);
    for (struct reader in = reader_of(buffer_bytes(&records)); in.left > 0;) {
        ck_assert(record_decode(&in, &record) && record.kind == RECORD_NOTICE);
        buffer_format(&text, "%c %s.%s %s;", record.notice, record.schema, record.table, record.text);
    }
    const char *found = buffer_text(&text);
    ck_assert_msg((wanted[0] != 'r' && wanted[0] != 'x') || text_equal(found, wanted), "it came with \"%s\"",
                  found);
    ck_assert_msg(wanted[0] != '\0' ? strstr(found, wanted) != NULL : text.size == 0,
                  "wanted \"%s\", found \"%s\"", wanted, found);
    buffer_free(&text);
    buffer_free(&records);
    json_decref(now);
    json_decref(before);
}

static void assert_change(const char *changes, const char *wanted)
{
    assert_notices(catalog("{}"), catalog(changes), wanted);
}

START_TEST(test_changes_that_hide_nothing_give_no_notice)
{
    assert_change("{}", "");
    assert_change(ACTIVITY("'file': 99"), "");
    assert_change(ACTIVITY("'columns': 'b'"), "");
    assert_change(LEAF("'name': 'renamed'"), "");
    assert_change("{'types': {'e1': 'b'}}", "");
    assert_notices(catalog("{}"), without(catalog("{}"), "columns", "2"), "");
    assert_notices(catalog("{}"), without(catalog("{}"), "members", "11"), "r s.t 11 ;");
}
END_TEST

START_TEST(test_tables_that_come_and_go_are_announced)
{
    assert_notices(json_null(), catalog("{}"), "a s.t ");
    assert_notices(catalog("{}"), parse("{'tables': {'s.u': {'oid': 10, 'schema': 's', 'name': 'u'}}}"),
                   "g s.t ;a s.u ");
}
END_TEST

START_TEST(test_silent_change_of_a_table_makes_it_stale)
{
    assert_change(TABLE("'oid': 20"), "d s.t another table");
    assert_change(TABLE("'version': '2'"), "d s.t it was renamed");
    assert_change(TABLE("'columns': {'3': 'c'}"), "d s.t a column");
    assert_change(TABLE("'columns': {'2': 'c'}"), "d s.t a column");
    assert_change("{'options': '1 3'}", "d s.t its publication");
}
END_TEST

START_TEST(test_renamed_label_makes_it_stale_and_a_new_one_is_not)
{
    const char *own_types = TABLE("'has_own_types': true");
    assert_notices(catalog(own_types), changed(catalog(own_types), "{'types': {'e1': 'b'}}"),
                   "d s.t an enum");
    assert_notices(catalog(own_types), changed(catalog(own_types), "{'types': {'e2': 'b'}}"),
                   "x s.t labels;");
}
END_TEST

START_TEST(test_silent_change_of_a_leaf_makes_it_stale)
{
    assert_change(LEAF("'link': ' 8'"), "d s.t s.p was attached");
    assert_change(LEAF("'inserts_by': 8"), "d s.t s.p is published differently");
    assert_change(LEAF("'updates_by': 0"), "d s.t s.p is published differently");
    assert_change(ACTIVITY("'file': 99, 'columns': 'b'"), "d s.t s.p had a column rewritten");
    assert_notices(catalog(LEAF("'is_logged': false")), catalog("{}"), "d s.t s.p was attached");
}
END_TEST

START_TEST(test_partition_that_joins_the_updates_late_stays_live)
{
    assert_notices(catalog(LEAF("'updates_by': 0")), catalog(LEAF("'updates': 6")), "");
    assert_change(NEW_LEAF("'is_born': true, 'updates': 6"), "x s.t partitions;");
}
END_TEST

START_TEST(test_change_of_rules_makes_it_stale)
{
    assert_change(TABLE("'rules': ''"), "");
    assert_change(TABLE("'rules': 'a'"), "d s.t its filter or column list changed");
    assert_notices(catalog(TABLE("'rules': 'a'")), catalog(TABLE("'rules': ''")), "d s.t its filter");
    assert_notices(catalog(TABLE("'rules': 'a'")), catalog(TABLE("'rules': 'a'")), "");
}
END_TEST

START_TEST(test_hidden_table_gets_no_notice)
{
    const char *hidden = TABLE("'is_hidden': true");
    assert_notices(json_null(), catalog(hidden), "");
    assert_notices(catalog(hidden), parse("{'tables': {}}"), "");
    assert_notices(catalog(hidden), changed(catalog(hidden), TABLE("'version': '2'")), "");
    assert_notices(catalog(hidden), catalog("{}"), "a s.t ");
    assert_notices(catalog("{}"), catalog(hidden), "g s.t ");
}
END_TEST

#define METRICS "{'options': '1 2', 'tables': {'s.m': {'schema': 's', 'name': 'm', 'tag_table': 's.t'}}}"

/* s.t is the hidden tag table of s.m. */
static json_t *with_tags(const char *changes)
{
    return changed(changed(catalog(TABLE("'is_hidden': true")), METRICS), changes);
}

START_TEST(test_staleness_of_a_tag_table_is_passed_on)
{
    assert_notices(with_tags("{}"), with_tags("{}"), "");
    assert_notices(with_tags("{}"), with_tags(TABLE("'rules': 'a'")), "");
    assert_notices(with_tags("{}"), with_tags(LEAF("'link': ' 8'")),
                   "d s.m its tag table s.t is in doubt: s.p was attached");
    assert_notices(with_tags("{}"), parse(METRICS), "d s.m its tag table s.t is in doubt: it is gone");
    assert_notices(parse(METRICS), with_tags("{}"), "d s.m its tag table s.t is in doubt: it was published");
    assert_notices(parse(METRICS), parse(METRICS), "");
}
END_TEST

START_TEST(test_new_partition_makes_it_stale_only_if_it_may_have_brought_rows)
{
    assert_change(NEW_LEAF("'is_born': true"), "x s.t partitions;");
    assert_change(NEW_LEAF("'is_empty': true"), "x s.t partitions;");
    assert_change(NEW_LEAF("'is_empty': false"), "d s.t s.new was attached");
    assert_change(NEW_LEAF("'is_empty': true, 'inserts': 8"), "not published from its start");
    assert_notices(catalog(TABLE("'retired': {'12': {}}")), catalog(NEW_LEAF("'is_empty': true")),
                   "was attached");
}
END_TEST

START_TEST(test_leaf_born_in_an_attached_partition_makes_it_stale)
{
    const char *leaf = TABLE("'members': {" PARTITION(13, 12, "'is_born': true") "}");
    assert_notices(catalog("{}"), changed(catalog(NEW_LEAF("'kind': 'p', 'is_born': true")), leaf),
                   "x s.t partitions;");
    assert_notices(catalog("{}"), changed(catalog(NEW_LEAF("'kind': 'p'")), leaf), "was attached");
}
END_TEST

static bool keeps_bound(const char *changes)
{
    json_t *before = catalog(LEAF("'bound': '(a < 5)'"));
    json_t *now = catalog(changes);
    notices_carry_over(before, now, 500);
    bool kept = text_equal(text_field(json_object_get(part(now, "members"), "11"), "bound"), "(a < 5)");
    json_decref(now);
    json_decref(before);
    return kept;
}

START_TEST(test_bound_is_kept_only_while_it_must_be_the_same)
{
    ck_assert(keeps_bound("{}"));
    ck_assert(!keeps_bound(LEAF("'link': ' 8'")));
    ck_assert(!keeps_bound(TABLE("'columns': {'1': 'renamed'}")));
    ck_assert(!keeps_bound(TABLE("'oid': 20")));
}
END_TEST

START_TEST(test_dropped_leaf_stays_retired_until_it_comes_back)
{
    json_t *looks[] = {catalog(LEAF("'bound': '(a < 5)'")), without(catalog("{}"), "members", "11"),
                       without(catalog("{}"), "members", "11"), catalog("{}")};
    json_t *wanted = parse("{'11': {'bound': '(a < 5)', 'until': 100}}");
    for (size_t i = 1; i < COUNT_OF(looks); i++)
        notices_carry_over(looks[i - 1], looks[i], 100 * i);
    ck_assert(json_equal(part(looks[1], "retired"), wanted) && json_equal(part(looks[2], "retired"), wanted));
    ck_assert_uint_eq(json_object_size(part(looks[3], "retired")), 0);
    json_decref(wanted);
    for (size_t i = 0; i < COUNT_OF(looks); i++)
        json_decref(looks[i]);
}
END_TEST

/* s.t is a hypertable, and s.p a chunk that may share its time range. */
static json_t *hypertable(const char *changes)
{
    json_t *base = catalog(TABLE("'chunk_schema': 's', 'chunks_by': 7"));
    changed(base, LEAF("'bound': '', 'time_range': '(a < 5)'"));
    return changed(changed(base, "{'activity': {'10': {'file': 10}}}"), changes);
}

#define NEW_ROOT_FILE "{'activity': {'10': {'file': 99}}}"

START_TEST(test_silent_change_of_a_hypertable_makes_it_stale)
{
    const char *sibling = NEW_LEAF("'is_born': true, 'time_range': '(a < 5)'");
    assert_notices(hypertable("{}"), hypertable(sibling), "");
    assert_notices(hypertable("{}"), hypertable(NEW_ROOT_FILE), "");
    assert_notices(hypertable("{}"), without(hypertable("{}"), "members", "11"), "r s.t 11 (a < 5);");
    assert_notices(hypertable("{}"), without(hypertable(sibling), "members", "11"), "r s.t 11 (a < 5);");
    assert_notices(hypertable("{}"), without(hypertable(NEW_ROOT_FILE), "members", "11"), "was truncated");
    assert_notices(hypertable("{}"), hypertable(TABLE("'chunks_by': 8")), "published differently");
}
END_TEST

static void assert_retired_chunk(const char *changes, const char *retired)
{
    json_t *before = hypertable("{}");
    json_t *now = without(hypertable(changes), "members", "11");
    json_t *wanted = parse(retired);
    notices_carry_over(before, now, 500);
    ck_assert(json_equal(json_object_get(part(now, "retired"), "11"), wanted));
    json_decref(wanted);
    json_decref(now);
    json_decref(before);
}

START_TEST(test_chunk_is_retired_with_its_time_range)
{
    assert_retired_chunk("{}", "{'bound': '(a < 5)', 'until': 500}");
    assert_retired_chunk(NEW_ROOT_FILE, "{'bound': '(a < 5)', 'until': 500, 'was_truncated': true}");
}
END_TEST

int main(void)
{
    return UNIT_RUN(
        "notices", test_changes_that_hide_nothing_give_no_notice, test_tables_that_come_and_go_are_announced,
        test_silent_change_of_a_table_makes_it_stale, test_renamed_label_makes_it_stale_and_a_new_one_is_not,
        test_silent_change_of_a_leaf_makes_it_stale, test_partition_that_joins_the_updates_late_stays_live,
        test_change_of_rules_makes_it_stale, test_hidden_table_gets_no_notice,
        test_staleness_of_a_tag_table_is_passed_on,
        test_new_partition_makes_it_stale_only_if_it_may_have_brought_rows,
        test_leaf_born_in_an_attached_partition_makes_it_stale,
        test_bound_is_kept_only_while_it_must_be_the_same,
        test_dropped_leaf_stays_retired_until_it_comes_back,
        test_silent_change_of_a_hypertable_makes_it_stale, test_chunk_is_retired_with_its_time_range);
}
