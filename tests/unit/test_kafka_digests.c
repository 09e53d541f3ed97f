#include "subscriber/sinks/kafka/recent.h"
#include "tests/unit/unit.h"

enum {
    TABLE = 100,
    LAST_OID = 200,
    CHUNK = 300
};

#define NEW_CHUNK                                                                                            \
    "300 (\"time\" >= '2024-01-02 00:00:00+00'::timestamp with time zone"                                    \
    " AND \"time\" < '2024-01-03 00:00:00+00'::timestamp with time zone)"
#define BEFORE "2024-01-01 23:59:59.999999+00"
#define FIRST "2024-01-02 00:00:00+00"
#define LAST "2024-01-02 23:59:59.999999+00"
#define AFTER "2024-01-03 00:00:00+00"

static struct shape_column columns[] = {{.name = "time", .is_key = true}, {.name = "v"}, {.name = "added"}};
static const struct shape shape = {.identity = IDENTITY_KEY, .columns = columns, .column_count = 2};

static struct column_definition time_column = {.name = "time", .type.name = "timestamptz", .is_sent = true};
static struct leaf_definition chunk = {.oid = CHUNK, .filenode = CHUNK};
static const struct table_definition table = {.oid = TABLE,
                                              .columns = &time_column,
                                              .column_count = 1,
                                              .identity = {(const char *[]){"time"}, 1},
                                              .leaves = &chunk,
                                              .leaf_count = 1};

static struct value text(const char *words)
{
    return (struct value){VALUE_TEXT, bytes_of(words)};
}

static struct digest digest_of(const char *time, const char *v, const char *other_time, const char *other_v)
{
    struct digest digest = DIGEST_OF_NO_ROWS;
    digest_add_row(&digest, &shape, (struct value[]){text(time), text(v)});
    digest_add_row(&digest, &shape, (struct value[]){text(other_time), text(other_v)});
    return digest;
}

static bool are_equal(struct digest a, struct digest b)
{
    return digest_equal(&a, &b);
}

static void change(struct recent *recent, enum record_kind kind, const char *time, const char *v)
{
    struct buffer tuple = {0};
    tuple_add(&tuple, (struct value[]){text(time)});
    tuple_add(&tuple, (struct value[]){text(v)});
    recent_take_change(recent, &shape, &(struct record){kind, .new_tuple = buffer_bytes(&tuple)});
    buffer_free(&tuple);
}

static struct recent with_new_chunk(void)
{
    struct recent recent = {0};
    recent_list(&recent, &table, LAST_OID);
    change(&recent, RECORD_INSERT, BEFORE, "x");
    change(&recent, RECORD_UPDATE, BEFORE, "y");
    change(&recent, RECORD_INSERT, FIRST, "a");
    recent_take_heartbeat(&recent);
    change(&recent, RECORD_INSERT, LAST, "b");
    change(&recent, RECORD_INSERT, AFTER, "z");
    recent_take_notice(&recent, NEW_CHUNK);
    return recent;
}

static struct digest expected(const struct recent *recent, const char *notice)
{
    uint32_t oid;
    return recent_expect(recent, notice, &table, &oid);
}

START_TEST(test_a_digest_ignores_order_and_null_columns_but_no_value)
{
    struct digest digest = digest_of("1", "a", "2", "b"), wider = DIGEST_OF_NO_ROWS;
    const struct shape three = {.columns = columns, .column_count = 3};
    digest_add_row(&wider, &three, (struct value[3]){text("2"), text("b")});
    digest_add_row(&wider, &three, (struct value[3]){text("1"), text("a")});
    ck_assert(are_equal(digest, wider));
    ck_assert(!are_equal(digest, digest_of("1", "b", "2", "a")));
    ck_assert(!are_equal(digest, digest_of("a", "1", "2", "b")));
    ck_assert(!are_equal(digest_of("1", "a", "1", "a"), digest_of("2", "b", "2", "b")));
    ck_assert(!are_equal((struct digest){0}, (struct digest){0}));
}
END_TEST

START_TEST(test_a_new_chunk_must_have_the_inserts_within_its_bound_also_after_a_restart)
{
    struct recent recent = with_new_chunk(), loaded = {0};
    for (int look = 0; look < 10; look++)
        recent_take_heartbeat(&recent);
    json_t *stored = recent_to_json(&recent);
    recent_from_json(&loaded, stored);
    ck_assert(are_equal(expected(&loaded, NEW_CHUNK), digest_of(FIRST, "a", LAST, "b")));
    recent_take_proof(&loaded);
    for (int look = 0; look < 10; look++)
        recent_take_heartbeat(&loaded);
    ck_assert_ptr_null(loaded.periods);
    json_decref(stored);
    recent_free(&loaded);
    recent_free(&recent);
}
END_TEST

START_TEST(test_a_chunk_whose_changes_were_not_all_kept_has_no_digest)
{
    for (int flaw = 0; flaw < 4; flaw++) {
        struct recent recent = with_new_chunk();
        if (flaw == 0)
            change(&recent, RECORD_UPDATE, LAST, "c");
        if (flaw == 1)
            change(&recent, RECORD_INSERT, "infinity", "c");
        if (flaw == 2) {
            recent_take_gap(&recent);
            recent_list(&recent, &table, CHUNK);
        }
        chunk.filenode += flaw == 3;
        ck_assert_msg(!expected(&recent, NEW_CHUNK).is_known, "flaw %d", flaw);
        recent_free(&recent);
    }
}
END_TEST

START_TEST(test_only_a_bound_of_whole_minutes_of_the_same_column_counts)
{
    struct recent recent = with_new_chunk();
    ck_assert(
        expected(&recent,
                 "300 (time >= '2024-01-02 00:00:00'::timestamp AND time < '2024-01-02 00:01:00'::timestamp)")
            .is_known);
    ck_assert(
        !expected(
             &recent,
             "300 (time >= '2024-01-02 00:00:00'::timestamp AND time < '2024-01-02 00:00:30'::timestamp)")
             .is_known);
    ck_assert(
        !expected(&recent,
                  "300 (v >= '2024-01-02 00:00:00'::timestamp AND v < '2024-01-02 00:01:00'::timestamp)")
             .is_known);
    ck_assert(!expected(&recent, "").is_known);
    recent_free(&recent);
}
END_TEST

int main(void)
{
    return UNIT_RUN("kafka digests", test_a_digest_ignores_order_and_null_columns_but_no_value,
                    test_a_new_chunk_must_have_the_inserts_within_its_bound_also_after_a_restart,
                    test_a_chunk_whose_changes_were_not_all_kept_has_no_digest,
                    test_only_a_bound_of_whole_minutes_of_the_same_column_counts);
}
