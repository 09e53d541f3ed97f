#include "core/base/attributes.h"
#include "subscriber/sinks/kafka/debezium/difference.h"
#include "subscriber/sinks/kafka/debezium/past_event.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

enum {
    IDS = 300,
    EVENTS = 3000,
    PARTITIONS = 3
};

static struct error err;

static void open_difference(struct difference *difference, int round)
{
    /* Every other round goes through the file, in runs of many lengths. */
    setenv("RUNNEL_SORT_ENTRIES", round % 2 == 0 ? "1000000" : round % 4 == 1 ? "7" : "130", 1);
    difference_open(difference, unit_folder());
}

static const struct entry *next(struct sorter *sorter)
{
    const struct entry *entry;
    ASSERT_OK(sorter_next(sorter, &entry, &err), &err);
    return entry;
}

START_TEST(test_a_key_is_gone_if_its_last_event_holds_it_and_the_source_lacks_it)
{
    for (int round = 0; round < 8; round++) {
        struct difference difference;
        bool is_held[IDS][PARTITIONS] = {0}, is_in_source[IDS];
        int64_t last[IDS][PARTITIONS] = {0};
        size_t key_at[EVENTS];
        open_difference(&difference, round);
        difference.keys_since_us = unit_random_below(EVENTS);
        for (int64_t offset = 0; offset < EVENTS; offset++) {
            size_t key = key_at[offset] = unit_random_below(IDS);
            struct event_place place = {(int)unit_random_below(PARTITIONS), offset, (uint64_t)offset};
            bool is_delete = unit_random_below(3) == 0;
            is_held[key][place.partition] = !is_delete && place.time_us >= difference.keys_since_us;
            last[key][place.partition] = offset;
            ASSERT_OK(difference_add_key_event(&difference, key, key, is_delete, &place, &err), &err);
        }
        uint64_t expected = 0;
        for (size_t key = 0; key < IDS; key++) {
            if ((is_in_source[key] = unit_random_below(2) == 0))
                ASSERT_OK(difference_add_source_key(&difference, key, &err), &err);
            for (int partition = 0; partition < PARTITIONS; partition++)
                expected += is_held[key][partition] && !is_in_source[key];
        }
        ASSERT_OK(difference_find(&difference, &err), &err);
        ck_assert_uint_eq(difference.gone_count, expected);
        uint64_t order = 0;
        for (const struct entry *gone; (gone = next(&difference.gone)) != NULL; expected--) {
            size_t key = key_at[gone->place];
            ck_assert(is_held[key][gone->id] && !is_in_source[key]);
            ck_assert_int_eq(last[key][gone->id], (int64_t)gone->place);
            ck_assert_uint_lt(order, gone->id * EVENTS + gone->place + 1);
            order = gone->id * EVENTS + gone->place + 1;
        }
        ck_assert_uint_eq(expected, 0);
        difference_free(&difference);
    }
}
END_TEST

START_TEST(test_rows_are_counted_with_their_twins_and_those_left_out)
{
    for (int round = 0; round < 8; round++) {
        struct difference difference;
        int held[IDS] = {0}, left_out[IDS] = {0}, in_source[IDS] = {0};
        size_t row_at[EVENTS], source[EVENTS / 2];
        open_difference(&difference, round);
        for (int n = 0; n < IDS; n++) {
            size_t row = unit_random_below(IDS);
            left_out[row]++;
            ASSERT_OK(difference_add_left_out(&difference, row, &err), &err);
        }
        for (int64_t offset = 0; offset < EVENTS; offset++) {
            size_t row = row_at[offset] = unit_random_below(IDS);
            struct event_place place = {(int)unit_random_below(PARTITIONS), offset, (uint64_t)offset + 1};
            bool is_delete = unit_random_below(3) == 0;
            left_out[row] -= is_delete && held[row] == 0 && left_out[row] > 0;
            held[row] = GREATER(held[row] + (is_delete ? -1 : 1), 0);
            ASSERT_OK(difference_add_row_event(&difference, row, is_delete, &place, &err), &err);
        }
        for (size_t n = 0; n < COUNT_OF(source); n++) {
            in_source[source[n] = unit_random_below(IDS)]++;
            ASSERT_OK(difference_add_source_row(&difference, source[n], &err), &err);
        }
        ASSERT_OK(difference_find(&difference, &err), &err);
        int mended[IDS] = {0}, still_out[IDS] = {0};
        for (const struct entry *gone; (gone = next(&difference.gone)) != NULL;)
            mended[row_at[gone->place]] -= (int)gone->amount;
        for (const struct entry *unsent; (unsent = next(&difference.unsent)) != NULL;) {
            ck_assert_uint_eq(source[unsent->place], unsent->amount);
            mended[unsent->amount]++;
        }
        for (const struct entry *out; (out = next(&difference.left_out)) != NULL;)
            still_out[out->amount]++;
        for (size_t row = 0; row < IDS; row++) {
            ck_assert_int_eq(still_out[row], LESSER(left_out[row], GREATER(in_source[row] - held[row], 0)));
            ck_assert_int_eq(held[row] + mended[row] + still_out[row], in_source[row]);
        }
        difference_free(&difference);
    }
}
END_TEST

#define ROW "{\"op\":\"}\\\",:\\\\\",\"n\":[1.50,{\"a\":null}]}"
#define EVENT                                                                                                \
    "{\"before\":null,\"after\":" ROW ",\"source\":{\"name\":\"shop\",\"ts_us\":1,\"schema\":\"public\","    \
    "\"table\":\"a,b\",\"lsn\":42},\"op\":\"c\",\"ts_ms\":17,\"ts_us\":17001}"

static const char *const messages[] = {
    EVENT, "{\"schema\":{\"type\":\"struct\",\"fields\":[]},\"payload\":" EVENT "}"};

START_TEST(test_an_event_is_read_back_byte_for_byte)
{
    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        struct past_event event = past_event_read(bytes_of(messages[i]));
        ck_assert_int_eq(event.operation, 'c');
        ck_assert_uint_eq(event.time_us, 17001);
        ck_assert_uint_eq(event.before.size, 0);
        ck_assert(bytes_equal(event.after, bytes_of(ROW)));
        ck_assert(bytes_equal(event.table, bytes_of("\"a,b\"")));
        ck_assert(bytes_equal(past_member(event.after, bytes_of("\"n\"")), bytes_of("[1.50,{\"a\":null}]")));
    }
}
END_TEST

START_TEST(test_a_damaged_event_yields_only_its_own_bytes)
{
    for (int round = 0; round < 20000; round++) {
        const char *whole = messages[unit_random_below(COUNT_OF(messages))];
        size_t size = 1 + unit_random_below(strlen(whole));
        char *damaged = memcpy(malloc(size), whole, size);
        damaged[unit_random_below(size)] = "{}[]\"\\,:"[unit_random_below(8)];
        struct bytes after = past_event_read((struct bytes){damaged, size}).after;
        if (after.size > 0 && (after.data < damaged || after.data + after.size > damaged + size))
            ck_abort_msg("a row lies outside %.*s", (int)size, damaged);
        free(damaged);
    }
}
END_TEST

int main(void)
{
    return UNIT_RUN("debezium difference",
                    test_a_key_is_gone_if_its_last_event_holds_it_and_the_source_lacks_it,
                    test_rows_are_counted_with_their_twins_and_those_left_out,
                    test_an_event_is_read_back_byte_for_byte, test_a_damaged_event_yields_only_its_own_bytes);
}
