#include "core/pg/query.h"
#include "publisher/filter/tag_map.h"
#include "tests/unit/unit.h"

START_TEST(test_map_agrees_with_an_array)
{
    static uint32_t states[5000];
    struct tag_map *map = tag_map_new();
    for (int turn = 0; turn < 30000; turn++) {
        size_t series = unit_random_below(COUNT_OF(states));
        uint32_t state = (uint32_t)unit_random_below(4);
        bool changed = tag_map_put(map, bytes_of(pg_number((int64_t)series).text), state);
        if (changed != (states[series] != state))
            ck_abort_msg("series %zu at turn %d", series, turn);
        states[series] = state;
    }
    for (size_t series = 0; series < COUNT_OF(states); series++)
        ck_assert_uint_eq(tag_map_get(map, bytes_of(pg_number((int64_t)series).text)), states[series]);
    tag_map_free(map);
}
END_TEST

START_TEST(test_equal_tags_have_one_number)
{
    struct tag_map *map = tag_map_new();
    uint32_t empty = tag_map_number(map, bytes_of(""));
    uint32_t north = tag_map_number(map, bytes_of("north"));
    for (int i = 0; i < 1000; i++)
        tag_map_number(map, bytes_of(pg_number(i).text));
    ck_assert_uint_gt(empty, SERIES_IN);
    ck_assert_uint_eq(tag_map_number(map, bytes_of("")), empty);
    ck_assert_uint_eq(tag_map_number(map, bytes_of("north")), north);
    ck_assert(bytes_equal(tag_map_tags(map, north), bytes_of("north")));
    tag_map_free(map);
}
END_TEST

START_TEST(test_million_series_take_under_32_megabytes)
{
    struct tag_map *map = tag_map_new();
    uint32_t north = tag_map_number(map, bytes_of("north"));
    for (int64_t i = 0; i < 1000000; i++)
        tag_map_put(map, bytes_of(pg_number(INT64_MIN + i).text), north);
    ck_assert_uint_lt(tag_map_bytes(map), 32 * MIB);
    ck_assert_uint_eq(tag_map_get(map, bytes_of(pg_number(INT64_MIN + 999999).text)), north);
    tag_map_free(map);
}
END_TEST

int main(void)
{
    return UNIT_RUN("tag_map", test_map_agrees_with_an_array, test_equal_tags_have_one_number,
                    test_million_series_take_under_32_megabytes);
}
