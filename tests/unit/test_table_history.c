#include "agent/config/load.h"
#include "core/base/text.h"
#include "publisher/history/columns.h"
#include "publisher/history/tables.h"
#include "publisher/rules.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

#define STAFF "1 staff id,land,pin"
#define RULES "{name: staff, exclude_columns: [pin], where: \"land = 'us'\"}"

static struct config config;
static const struct publication_config *publication;
static json_t *history;
static uint64_t lsn;

static void configure(const char *entries, const char *excluded)
{
    char text[1000];
    struct error err;
    text_format(text, sizeof text,
                "publications: {main: {source: dbname=x, tables: ['*', %s], exclude_tables: [%s]}}", entries,
                excluded);
    config_free(&config);
    config = (struct config){0};
    ASSERT_OK(config_parse(&config, bytes_of(text), CONFIG_WHOLE, &err), &err);
    publication = &config.tasks[0].section.publication;
}

static void add_table(struct live_tables *live, char *text)
{
    char *rest;
    const char *oid = strtok_r(text, " ", &rest);
    const char *name = strtok_r(NULL, " ", &rest);
    if (text_equal(name, "in")) {
        json_object_set_new(live->parts, oid, json_integer(strtol(rest, NULL, 10)));
        return;
    }
    json_t *names = json_object();
    int number = 0;
    for (const char *column; (column = strtok_r(NULL, ",", &rest)) != NULL;) {
        char key[16];
        text_format(key, sizeof key, "%d", ++number);
        if (!text_equal(column, "-"))
            json_object_set_new(names, key, json_string(column));
    }
    json_object_set_new(live->tables, oid, json_pack("{ss ss}", "schema", "public", "name", name));
    json_object_set_new(live->columns, oid, json_pack("{so}", "names", names));
}

/* Tables are "OID NAME COLUMN,..." with "-" for a dropped column, and parts "OID in ROOT", with semicolons
 * between them. Returns the conflict, or "". As in the watch, a history that has one is not kept. */
static const char *look_at(const char *source, const char *tables)
{
    static struct error err;
    char text[1000];
    text_copy(text, sizeof text, tables);
    lsn += 10;
    struct live_tables live = {source, lsn, lsn - 5, json_object(), json_object(), json_object()};
    char *rest = NULL;
    for (char *table = strtok_r(text, ";", &rest); table != NULL; table = strtok_r(NULL, ";", &rest))
        add_table(&live, table);
    json_t *next = history_advance(publication, history, &live);
    json_decref(live.columns);
    json_decref(live.tables);
    json_decref(live.parts);
    bool ok = history_check_all(next, &err);
    json_decref(ok ? history : next);
    history = ok ? next : history;
    return ok ? "" : err.message;
}

#define LOOK(tables) ck_assert_str_eq(look_at("one", tables), "")
#define ASSERT_CONFLICT(tables, words) ck_assert_ptr_nonnull(strstr(look_at("one", tables), words))

/* "nothing", or the published columns, and "where" if rows are filtered. */
static const char *published(uint32_t oid)
{
    static char text[1000];
    const json_t *table = history_table(history, oid);
    if (!history_publishes(publication, table))
        return "nothing";
    struct arena arena = {0};
    struct table_rule rule = history_rule(publication, table, &arena);
    struct buffer all = {0};
    const char *number;
    json_t *name;
    json_object_foreach (json_object_get(table, "column_names"), number, name)
        if (columns_publish(table, &rule, number))
            buffer_format(&all, "%s ", json_string_value(name));
    text_format(text, sizeof text, "%s%s", columns_are_guarded(table, &rule) ? buffer_text(&all) : "all ",
                rule.where != NULL ? "where" : "always");
    buffer_free(&all);
    arena_free(&arena);
    return text;
}

START_TEST(test_rules_follow_renames_until_the_file_drops_them)
{
    configure(RULES, "card");
    LOOK(STAFF "; 2 card pan");
    LOOK("1 people id,land,code; 2 wallet pan");
    LOOK("1 crew id,country,secret; 2 purse pan");
    ck_assert_str_eq(published(1), "id country where");
    ck_assert_str_eq(published(2), "nothing");
    ck_assert_str_eq(columns_present_name(history_table(history, 1), "land"), "country");
    configure("{name: purse, inherit_rules: false}", "card");
    LOOK("1 crew id,country,secret; 2 purse pan");
    ck_assert_str_eq(published(1), "all always");
    ck_assert_str_eq(published(2), "all always");
}
END_TEST

START_TEST(test_rules_pass_to_what_is_made_of_a_table)
{
    configure(RULES, "card");
    LOOK(STAFF "; 2 in 1");
    LOOK(STAFF "; 2 low pin,id,land,own; 3 copy pin,land,id; 4 other id,land,pin,more");
    ck_assert_str_eq(published(2), "id land own where");
    ck_assert_str_eq(published(3), "land id where");
    ck_assert_str_eq(published(4), "all always");
}
END_TEST

START_TEST(test_table_made_again_keeps_the_rules_of_the_one_that_was_dropped)
{
    configure(RULES, "card");
    LOOK(STAFF);
    LOOK("1 crew id,land,code");
    LOOK("7 a x");
    LOOK("8 b x");
    LOOK("9 crew id,land,code");
    ck_assert_str_eq(published(9), "id land where");
}
END_TEST

START_TEST(test_in_another_source_tables_are_known_by_name)
{
    configure(RULES, "card");
    LOOK(STAFF "; 2 open n");
    LOOK("1 crew id,land,code; 2 open n");
    ck_assert_str_eq(look_at("two", "1 open n; 2 crew id,land,code"), "");
    ck_assert_str_eq(published(1), "all always");
    ck_assert_str_eq(published(2), "id land where");
}
END_TEST

START_TEST(test_history_of_an_idle_source_stays_as_it_is_and_forgets_plain_tables)
{
    configure(RULES, "card");
    LOOK(STAFF "; 2 log n");
    LOOK("1 crew id,land,code");
    json_t *settled = json_deep_copy(history);
    LOOK("1 crew id,land,code");
    ck_assert(json_equal(history, settled));
    json_decref(settled);
    LOOK("1 crew id,land,code; 3 news n");
    ck_assert_ptr_null(history_table(history, 2));
}
END_TEST

START_TEST(test_conflict_lasts_until_it_is_undone)
{
    configure(RULES, "card");
    LOOK("2 card pan; 3 open pan");
    for (int i = 0; i < 2; i++) {
        ASSERT_CONFLICT("2 open pan", "was left out as public.card");
        ASSERT_CONFLICT("2 in 3; 3 open pan", "comes from public.card");
    }
    LOOK("2 card pan; 3 open pan");
}
END_TEST

START_TEST(test_names_that_a_filter_reads_in_its_tag_table_must_keep_their_columns)
{
    configure("{name: data, where: \"fleet = 'n'\", primary_tags: [tag], tag_table: {name: tags, key: [id]}}",
              "card");
    LOOK("1 data tag; 2 tags id,fleet,a,b");
    ASSERT_CONFLICT("1 data tag; 2 tags id,a,fleet,b", "\"fleet\" of its tag table was renamed to \"a\"");
    ASSERT_CONFLICT("1 data tag; 2 tags a,fleet,id,b", "\"id\" of its tag table was renamed to \"a\"");
    ASSERT_CONFLICT("1 data tag,fleet; 2 tags id,fleet,a,b", "has got a column of that name");
    LOOK("1 data tag,more; 2 tags id,fleet,b,a");
    LOOK("1 data tag,more; 2 tags id,-,b,a,fleet");
}
END_TEST

START_TEST(test_bound_is_published_only_with_all_its_columns)
{
    configure(RULES, "card");
    LOOK(STAFF);
    LOOK("1 staff id,country,code");
    struct arena arena = {0};
    const json_t *table = history_table(history, 1);
    struct table_rule rule = history_rule(publication, table, &arena);
    ck_assert(columns_publish_bound(table, &rule, "((id > 1) AND (country = 'pin'::text))"));
    ck_assert(columns_publish_bound(table, &rule, "(land = 'us'::text)"));
    ck_assert(!columns_publish_bound(table, &rule, "((id > 1) AND (code = 1))"));
    ck_assert(!columns_publish_bound(table, &rule, "(pin = 1)"));
    ck_assert(!columns_publish_bound(table, &rule, "(unseen = 1)"));
    arena_free(&arena);
}
END_TEST

int main(void)
{
    return UNIT_RUN("table_history", test_rules_follow_renames_until_the_file_drops_them,
                    test_rules_pass_to_what_is_made_of_a_table,
                    test_table_made_again_keeps_the_rules_of_the_one_that_was_dropped,
                    test_in_another_source_tables_are_known_by_name,
                    test_history_of_an_idle_source_stays_as_it_is_and_forgets_plain_tables,
                    test_conflict_lasts_until_it_is_undone,
                    test_names_that_a_filter_reads_in_its_tag_table_must_keep_their_columns,
                    test_bound_is_published_only_with_all_its_columns);
}
