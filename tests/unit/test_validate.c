#include "publisher/filter/validate.h"
#include "tests/unit/unit.h"

static const char readings[] = "{\"schema\": \"public\", \"name\": \"readings\", \"columns\": {"
                               " \"at\": {\"kind\": \"date\", \"is_sent\": true},"
                               " \"device\": {\"kind\": \"text\", \"collation\": 950, \"is_sent\": true}}}";
static const char devices[] =
    "{\"schema\": \"public\", \"name\": \"devices\", \"is_plain\": true, \"may_read\": true,"
    " \"identity\": [\"id\"], \"unique\": [[\"id\", \"site\"], [\"id\"]], \"columns\": {"
    " \"id\": {\"kind\": \"text\", \"is_sent\": true}, \"site\": {\"kind\": \"text\", \"is_sent\": true}}}";

static char at[] = "at";
static char device[] = "device";
static char id[] = "id";
static char absent[] = "absent";
static struct pattern tag_table = {.schema = "public", .table = "devices"};
static struct table_rule rule;
static struct rule_facts facts;

/* A rule that is right. Each test runs in its own process. */
static void set_up(void)
{
    static char *primary_tags[] = {device};
    static char *key[] = {id};
    static const char *filtered[] = {"site", "at"};
    rule = (struct table_rule){
        .time = at, .primary_tags = {primary_tags, 1}, .tag_table = {&tag_table, 1}, .tag_key = {key, 1}};
    facts = (struct rule_facts){
        &rule, false, {filtered, 2}, json_loads(readings, 0, NULL), json_loads(devices, 0, NULL)};
    struct error err;
    ASSERT_OK(validate_rule(&facts, &err), &err);
}

static void assert_refused(const char *cause)
{
    struct error err;
    ck_assert(!validate_rule(&facts, &err));
    ck_assert_msg(strstr(err.message, cause) != NULL, "it says: %s", err.message);
    ck_assert_str_ne(err.hint, "");
}

START_TEST(test_time_and_primary_tags_cannot_be_left_out)
{
    set_up();
    rule.exclude_columns = (struct name_list){(char *[]){at}, 1};
    assert_refused("the event time");
    rule.exclude_columns = (struct name_list){(char *[]){device}, 1};
    assert_refused("a primary tag");
}
END_TEST

START_TEST(test_only_a_pattern_may_exclude_what_is_not_there)
{
    struct error err;
    set_up();
    rule.exclude_columns = (struct name_list){(char *[]){absent}, 1};
    assert_refused("\"absent\"");
    facts.excludes_by_pattern = true;
    ASSERT_OK(validate_rule(&facts, &err), &err);
}
END_TEST

START_TEST(test_index_with_more_columns_does_not_make_the_key_unique)
{
    set_up();
    json_array_remove(json_object_get(facts.tag_table, "unique"), 1);
    assert_refused("is not unique");
}
END_TEST

START_TEST(test_two_collations_cannot_be_matched)
{
    set_up();
    json_t *column = json_object_get(json_object_get(facts.tag_table, "columns"), "id");
    json_object_set_new(column, "collation", json_integer(951));
    assert_refused("cannot be matched");
}
END_TEST

int main(void)
{
    return UNIT_RUN("validate", test_time_and_primary_tags_cannot_be_left_out,
                    test_only_a_pattern_may_exclude_what_is_not_there,
                    test_index_with_more_columns_does_not_make_the_key_unique,
                    test_two_collations_cannot_be_matched);
}
