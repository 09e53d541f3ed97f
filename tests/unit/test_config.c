#include "agent/config/document.h"
#include "agent/config/load.h"
#include "core/base/text.h"
#include "tests/unit/refusals.h"
#include "tests/unit/unit.h"

/* Further keys of the publication start on line 4, and those of the subscription on line 8. */
#define PUBLICATION "publications:\n  plant:\n    source: postgresql://u:hush@db/plant\n"
#define SUBSCRIPTION "subscriptions:\n  archive:\n    from: plant\n    target: postgresql://cloud/archive\n"

#define EVERY_KEY                                                                                            \
    "state: /srv/runnel\n" PUBLICATION "    mode: Batch\n"                                                   \
    "    interval: 3 S\n"                                                                                    \
    "    heartbeat: 500ms\n"                                                                                 \
    "    journal: {retain: 0, max_size: 2gb, durable: no}\n"                                                 \
    "    max_source_wal: unlimited\n"                                                                        \
    "    slot: plant_1\n"                                                                                    \
    "    max_cut_age: 1h\n"                                                                                  \
    "    stall_timeout: 5s\n"                                                                                \
    "    exclude_tables: sales.tmp_*\n"                                                                      \
    "    tables:\n"                                                                                          \
    "      - sales.*\n"                                                                                      \
    "      - name: '\"Odd\".t'\n" SUBSCRIPTION "    schema: none\n"                                          \
    "    on_gap: stop\n"                                                                                     \
    "    deletes: ignore\n"                                                                                  \
    "    own: yes\n"                                                                                         \
    "    max_connections: \"4\"\n"                                                                           \
    "    stall_timeout: 1m\n"

static struct config parse(const char *text)
{
    struct config config = {0};
    struct error err;
    ASSERT_OK(config_parse(&config, bytes_of(text), CONFIG_WHOLE, &err), &err);
    return config;
}

static void assert_same(const char *text, const char *clean)
{
    struct config a = parse(text);
    struct config b = parse(clean);
    ck_assert_uint_eq(a.task_count, b.task_count);
    for (size_t i = 0; i < a.task_count; i++)
        ck_assert(task_config_equal(&a.tasks[i], &b.tasks[i]));
    config_free(&a);
    config_free(&b);
}

START_TEST(test_only_source_from_and_target_are_required)
{
    struct config config = parse(SUBSCRIPTION PUBLICATION);
    const struct publication_config *plant = &config.tasks[0].section.publication;
    const struct subscription_config *archive = &config.tasks[1].section.subscription;
    ck_assert_ptr_null(config.state);
    ck_assert_str_eq(plant->name, "plant");
    ck_assert(plant->mode == MODE_STREAM && plant->durable && plant->slot == NULL &&
              plant->tables.count == 0);
    ck_assert(plant->interval_ms == 2000 && plant->heartbeat_ms == 2000 && plant->stall_timeout_ms == 30000);
    ck_assert(plant->retain_ms == 24 * 3600000 && plant->max_cut_age_ms == 6 * 3600000);
    ck_assert(plant->max_size == 10 * GIB && plant->max_source_wal == 10 * GIB);
    ck_assert(archive->schema == SCHEMA_TABLES && archive->on_gap == GAP_RECONCILE);
    ck_assert(archive->policy.deletes == DELETES_APPLY && archive->own == OWN_IF_EMPTY);
    ck_assert_int_eq(archive->max_connections, 8);
    config_free(&config);
}
END_TEST

START_TEST(test_every_key_reaches_its_field)
{
    struct config config = parse(EVERY_KEY);
    const struct publication_config *plant = &config.tasks[0].section.publication;
    const struct subscription_config *archive = &config.tasks[1].section.subscription;
    ck_assert_str_eq(config.state, "/srv/runnel");
    ck_assert_str_eq(plant->slot, "plant_1");
    ck_assert(plant->mode == MODE_BATCH && plant->interval_ms == 3000 && plant->heartbeat_ms == 500);
    ck_assert(plant->retain_ms == 0 && plant->max_size == 2 * GIB && !plant->durable);
    ck_assert(plant->max_source_wal == SIZE_UNLIMITED && plant->max_cut_age_ms == 3600000);
    ck_assert(patterns_match(&plant->tables, "Odd", "t") && patterns_match(&plant->tables, "sales", "q"));
    ck_assert(patterns_match(&plant->exclude_tables, "sales", "tmp_1"));
    ck_assert(archive->schema == SCHEMA_NONE && archive->on_gap == GAP_STOP && archive->own == OWN_ALWAYS);
    ck_assert(archive->policy.deletes == DELETES_IGNORE && archive->max_connections == 4);
    ck_assert(plant->stall_timeout_ms == 5000 && archive->stall_timeout_ms == 60000);
    config_free(&config);
}
END_TEST

START_TEST(test_copy_is_equal_and_a_change_is_not)
{
    struct config full = parse(EVERY_KEY);
    struct config plain = parse(PUBLICATION SUBSCRIPTION);
    for (size_t i = 0; i < full.task_count; i++) {
        struct task_config copy;
        task_config_copy(&copy, &full.tasks[i]);
        ck_assert(task_config_equal(&copy, &full.tasks[i]));
        ck_assert(!task_config_equal(&copy, &plain.tasks[i]));
        task_config_free(&copy);
    }
    config_free(&full);
    config_free(&plain);
}
END_TEST

START_TEST(test_other_ways_to_write_a_file_give_the_same_result)
{
    const char *clean = "publications:\n  a:\n    source: dbname=a\n    mode: batch\n";
    assert_same("\xEF\xBB\xBFpublications:\r\n  a:\r\n    source: dbname=a\r\n    mode: batch\r\n", clean);
    assert_same("---\npublications:\n  a:\n    source: |\n      dbname=a\n    mode:\tbatch # x\n---\n",
                clean);
    assert_same("{\"publications\": {\"a\": {\"source\": \"dbname=a\", \"mode\": \"batch\"}}}", clean);
    assert_same("publications:\n  a: &a {source: dbname=a, mode: batch}\n  b: {source: dbname=b, <<: *a}",
                "publications:\n  a: {source: dbname=a, mode: batch}\n  b: {source: dbname=b, mode: batch}");
}
END_TEST

START_TEST(test_values_as_people_write_them_give_the_same_result)
{
    static const char *const cases[][2] = {
        {"heartbeat: 3\ts", "heartbeat: 3s"},
        {"heartbeat:\t'3 S'\t", "heartbeat: 3s"},
        {"max_source_wal: \"1073741824\"", "max_source_wal: 1GB"},
        {"journal: {durable: OFF}", "journal: {durable: false}"},
        {"journal: {durable: \"Yes\"}", "journal: {durable: true}"},
        {"mode: batch # \xC2\xA0", "mode: batch"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char written[256], clean[256];
        text_format(written, sizeof written, "\xEF\xBB\xBF" PUBLICATION "    %s\r\n", cases[i][0]);
        text_format(clean, sizeof clean, PUBLICATION "    %s\n", cases[i][1]);
        assert_same(written, clean);
    }
}
END_TEST

START_TEST(test_invisible_character_gets_its_line_and_name)
{
    assert_refused("\xEF\xBB\xBFpublications:\r\n  a:\r\n\tmode: batch\r\n",
                   "line 3: it is indented with a tab");
    assert_refused(PUBLICATION "    tables:\n      -\titem\n", "line 5: it is indented with a tab");
    assert_refused("state:\xC2\xA0/srv\n" PUBLICATION, "line 1: it has a no-break space");
    assert_refused(PUBLICATION "    exclude_tables: item\xC2\xA0\n", "line 4: it has a no-break space");
}
END_TEST

START_TEST(test_table_name_keeps_its_capitals_only_in_quotes_of_its_own)
{
    static const char *const cases[][3] = {
        {"Sales.Orders", "sales", "orders"},
        {"'Sales.Orders'", "sales", "orders"},
        {"\"sales.orders\"", "sales", "orders"},
        {"sales.\"Orders\"", "sales", "Orders"},
        {"'\"Sales\".\"Q 1\"'", "Sales", "Q 1"},
        {"\"\\\"Orders\\\"\"", "public", "Orders"},
        {"\"${RUNNEL_TEST_UNSET:-orders}\"", "public", "orders"},
        {"'\"a\xC2\xA0z\"'", "public", "a\xC2\xA0z"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[256];
        text_format(text, sizeof text, PUBLICATION "    tables:\n      - %s\n", cases[i][0]);
        struct config config = parse(text);
        ck_assert_msg(patterns_match(&config.tasks[0].section.publication.tables, cases[i][1], cases[i][2]),
                      "%s was misread", cases[i][0]);
        config_free(&config);
    }
    assert_refused(PUBLICATION "    exclude_tables:\n      - \"Secrets\"\n",
                   "line 5: exclude_tables: the double quotes around \"Secrets\" are YAML's");
    assert_refused(PUBLICATION "    tables: [{name: a, exclude_columns: [\"Card\"]}]\n", "are YAML's");
    assert_refused(PUBLICATION SUBSCRIPTION "    overrides: [{name: a, into: \"Old.A\"}]\n", "are YAML's");
    assert_refused(PUBLICATION "    tables:\n      - \"Sales\".\"Q 1\"\n", "put single quotes around");
}
END_TEST

START_TEST(test_unknown_key_gets_its_line_and_the_nearest_key)
{
    assert_refused(PUBLICATION "    hartbeat: 1s\n",
                   "line 4: unknown key \"hartbeat\" |  | The nearest known key is \"heartbeat\".");
    assert_refused("publication:\n", "is \"publications\"");
    assert_refused(PUBLICATION "    jornal: {}\n", "is \"journal\".");
    assert_refused(PUBLICATION "    journal: {maxsize: 1GB}\n", "is \"max_size\".");
    assert_refused(PUBLICATION "    retain: 1h\n", "is \"retain\", indented under \"journal:\"");
    assert_refused(PUBLICATION "    on_gap: stop\n", "belongs directly in a subscription");
    assert_refused(PUBLICATION "    tables: [{nme: a}]\n", "is \"name\"");
}
END_TEST

START_TEST(test_bad_value_gets_its_line_and_cause)
{
    assert_refused(PUBLICATION "    interval: 2\n", "line 4: interval: \"2\" is not a duration");
    assert_refused(PUBLICATION "    stall_timeout: 999ms\n", "is too small");
    assert_refused(PUBLICATION "    journal:\n      max_size: 1023kB\n", "line 5: journal.max_size");
    assert_refused(PUBLICATION "    journal: {max_size: unlimited}\n", "is not a size");
    assert_refused(PUBLICATION "    mode: [batch]\n", "single value");
    assert_refused(PUBLICATION "    mode:\n", "line 4: mode: its value is empty");
    assert_refused(PUBLICATION "    slot: Plant\n", "not a valid slot name");
    assert_refused(PUBLICATION "    tables: []\n", "the list is empty");
    assert_refused(PUBLICATION "    tables:\n      - a\n      - b, c\n", "line 6: tables");
    assert_refused(PUBLICATION SUBSCRIPTION "    max_connections: 1\n", "from 2 to 256");
    assert_refused(PUBLICATION SUBSCRIPTION "    own: maybe\n", "if_empty|true|false");
}
END_TEST

START_TEST(test_bad_structure_gets_its_line_and_cause)
{
    assert_refused("", "no publications");
    assert_refused(PUBLICATION "    source: dbname=b\n",
                   "line 4: duplicate key \"source\", first given on line 3");
    assert_refused(PUBLICATION "\tmode: batch\n", "line 4: it is indented with a tab");
    assert_refused(PUBLICATION "    mode: \xE9\n", "line 4");
    assert_refused(PUBLICATION "    mode: \"a\\0\"\n", "NUL");
    assert_refused(PUBLICATION "    mode: !env MODE\n", "tag");
    assert_refused(PUBLICATION "---\n" SUBSCRIPTION, "line 5: a second YAML document");
    assert_refused(PUBLICATION "  ../up: {source: dbname=b}\n", "line 4: \"../up\" is not a valid name");
    assert_refused("publications:\n  plant:\n", "line 2: publication \"plant\" lacks the key \"source\"");
    assert_refused("publications:\n  source: dbname=a\n", "Put a name of your choice");
    assert_refused("publications:\n  - source: dbname=a\n", "not a list");
    assert_refused("publications: {plants: {source: dbname=a}}\n" SUBSCRIPTION,
                   "line 4: from: this file has no publication named \"plant\"");
    assert_refused("publications: {a: &a {source: dbname=a, slot: s}, b: *a}", "already uses");
}
END_TEST

START_TEST(test_what_is_not_supported_is_refused_as_such)
{
    assert_refused(PUBLICATION SUBSCRIPTION "    schema: full\n    deletes: ignore\n",
                   "\"full\" does not go together with \"deletes\"");
}
END_TEST

START_TEST(test_misplaced_url_does_not_show_its_password)
{
    assert_refused("publications:\n  a:\n    source:postgresql://u:hush@h/d\n", "space after the colon");
    assert_refused("publications: {a: {source:postgresql://u:hush@h/d}}", "unknown key");
    assert_refused("subscriptions: {a: {from: 'postgresql://u:hush@h/d'}}", "Name a publication");
    assert_refused(PUBLICATION "    mode: postgresql://u:hush@h/d\n", "line 4");
    assert_refused("publications: {a: {source: 'postgresql://u:hush%zz@h/d'}}", "not a PostgreSQL URL");
}
END_TEST

static void assert_repetition_refused(const char *start, const char *before, const char *after, int count,
                                      const char *wanted)
{
    struct buffer text = {0};
    buffer_add_text(&text, start);
    for (int i = 0; i < count; i++)
        buffer_format(&text, "%s%d%s", before, i, after);
    assert_refused(buffer_text(&text), wanted);
    buffer_free(&text);
}

START_TEST(test_limits_hold)
{
    assert_repetition_refused("", "[", ",", DOCUMENT_MAX_DEPTH + 1, "levels of nesting");
    assert_repetition_refused("", "k", ": 1\n", DOCUMENT_MAX_KEYS + 1, "keys in one map");
    assert_repetition_refused("", "- &a", " 1\n", DOCUMENT_MAX_ANCHORS + 1, "anchors");
    assert_repetition_refused("- &a [1]\n", "- &a [*a, *a, ", "]\n", 40, "counting those of aliases");
    assert_repetition_refused(PUBLICATION, "# comment ", "\n", 100000, "larger than 1.0 MB");
    assert_refused("&a [*a]", "no anchor before it");
}
END_TEST

START_TEST(test_state_alone_needs_no_other_variable)
{
    struct config config = {0};
    struct error err;
    struct bytes text = bytes_of("state: /s\npublications: {a: {source: '${RUNNEL_TEST_UNSET}'}}");
    ck_assert(!config_parse(&config, text, CONFIG_WHOLE, &err));
    ASSERT_OK(config_parse(&config, text, CONFIG_STATE_ONLY, &err), &err);
    ck_assert_str_eq(config.state, "/s");
    config_free(&config);
}
END_TEST

START_TEST(test_damaged_file_is_read_or_refused)
{
    static const char marks[] = "\n\t :-[]{}&*!|>'\"#$,.<?%\xFF";
    for (int round = 0; round < 3000; round++) {
        char text[] = EVERY_KEY;
        for (size_t left = 1 + unit_random_below(4); left > 0; left--)
            text[unit_random_below(sizeof text - 1)] = marks[unit_random_below(sizeof marks - 1)];
        struct config config = {0};
        struct error err;
        bool ok = config_parse(&config, bytes_of(text), CONFIG_WHOLE, &err);
        ck_assert(ok ? config.task_count > 0 : err.kind == ERROR_USAGE && err.message[0] != '\0');
        config_free(&config);
    }
}
END_TEST

int main(void)
{
    return UNIT_RUN(
        "config", test_only_source_from_and_target_are_required, test_every_key_reaches_its_field,
        test_copy_is_equal_and_a_change_is_not, test_other_ways_to_write_a_file_give_the_same_result,
        test_values_as_people_write_them_give_the_same_result,
        test_invisible_character_gets_its_line_and_name,
        test_table_name_keeps_its_capitals_only_in_quotes_of_its_own,
        test_unknown_key_gets_its_line_and_the_nearest_key, test_bad_value_gets_its_line_and_cause,
        test_bad_structure_gets_its_line_and_cause, test_what_is_not_supported_is_refused_as_such,
        test_misplaced_url_does_not_show_its_password, test_limits_hold,
        test_state_alone_needs_no_other_variable, test_damaged_file_is_read_or_refused);
}
