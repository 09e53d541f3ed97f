#include "core/base/json_pool.h"
#include "core/base/thread.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

/* From so few parts that many values are equal, or differ only in order or in type. */
static json_t *random_value(int depth)
{
    static const char *const words[] = {"", "a", "1", "},", "\"\\", "größe"};
    size_t kind = unit_random_below(depth == 0 ? 4 : 7);
    if (kind == 0)
        return json_integer((json_int_t)unit_random_below(3) - 1);
    if (kind == 1)
        return json_string(words[unit_random_below(6)]);
    if (kind == 2)
        return unit_random_below(2) == 0 ? json_null() : json_boolean(unit_random_below(2));
    if (kind == 3)
        return json_real(0.5);
    json_t *value = kind == 4 ? json_array() : json_object();
    for (size_t i = unit_random_below(4); i > 0; i--) {
        if (kind == 4)
            json_array_append_new(value, random_value(depth - 1));
        else
            json_object_set_new(value, words[unit_random_below(6)], random_value(depth - 1));
    }
    return value;
}

static json_t *load(const char *text)
{
    return json_load_shared(bytes_of(text));
}

START_TEST(test_a_shared_value_reads_as_the_original_for_as_long_as_it_is_held)
{
    enum {
        HELD = 200
    };
    json_t *held[HELD] = {0};
    char *texts[HELD] = {0};
    for (size_t i = 0; i < 5000 + HELD; i++) {
        size_t at = i % HELD;
        char *now = json_dumps(held[at], JSON_ENCODE_ANY | JSON_INDENT(1));
        ck_assert_pstr_eq(now, texts[at]);
        free(now);
        free(texts[at]);
        json_decref(held[at]);
        if (i >= 5000)
            continue;
        json_t *value = random_value(5);
        texts[at] = json_dumps(value, JSON_ENCODE_ANY | JSON_INDENT(1));
        held[at] = i % 2 == 0 ? load(texts[at]) : json_share(json_incref(value));
        json_object_clear(value);
        json_array_clear(value);
        json_decref(value);
    }
}
END_TEST

START_TEST(test_equal_values_are_one_however_they_came)
{
    json_t *parsed = load("{\"a\": {\"b\": {\"c\": {\"d\": [1, \"x\"]}}}}");
    json_t *built = json_share(json_deep_copy(parsed));
    json_t *other = load("{\"e\": {\"b\": {\"c\": {\"d\": [1, \"x\"]}}}}");
    ck_assert_ptr_eq(parsed, built);
    ck_assert_ptr_eq(json_object_get(parsed, "a"), json_object_get(other, "e"));
}
END_TEST

START_TEST(test_an_unshared_value_changes_alone)
{
    json_t *shared = load("{\"a\": {\"b\": {}}}");
    json_t *own = json_copy(shared);
    json_t *part = json_unshare(own, "a");
    json_object_set_new(json_object_get(part, "b"), "c", json_true());
    ck_assert_ptr_eq(json_unshare(own, "a"), part);
    ck_assert_uint_eq(json_object_size(json_object_get(json_object_get(shared, "a"), "b")), 0);
    json_decref(own);
}
END_TEST

static void share_and_release(void *unused)
{
    (void)unused;
    for (json_int_t i = 0; i < 5000; i++) {
        json_t *value = json_share(json_pack("{s[I]}", "n", i));
        ck_assert_int_eq(json_integer_value(json_array_get(json_object_get(value, "n"), 0)), i);
        json_decref(value);
    }
}

START_TEST(test_what_nobody_holds_is_freed_while_threads_share)
{
    json_t *part = load("\"part\"");
    json_decref(load("{\"a\": [\"part\"]}"));
    size_t holders = part->refcount;
    pthread_t other = thread_start("other", share_and_release, NULL);
    share_and_release(NULL);
    thread_join(other);
    ck_assert_uint_eq(part->refcount, holders - 1);
}
END_TEST

START_TEST(test_text_that_is_not_json_is_refused)
{
    static const char *const texts[] = {
        "",          "{",     "{\"a\"", "{\"a\":",           "{\"a\":1",          "{\"a\":1,}", "{,\"a\":1}",
        "{\"a\" 1}", "{1:1}", "{} x",   "{\"a\":1 \"b\":2}", "{\"a\":{\"b\":[}}", "a comment"};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        ck_assert_msg(load(texts[i]) == NULL, "%s", texts[i]);
}
END_TEST

int main(void)
{
    return UNIT_RUN("json_pool", test_a_shared_value_reads_as_the_original_for_as_long_as_it_is_held,
                    test_equal_values_are_one_however_they_came, test_an_unshared_value_changes_alone,
                    test_what_nobody_holds_is_freed_while_threads_share,
                    test_text_that_is_not_json_is_refused);
}
