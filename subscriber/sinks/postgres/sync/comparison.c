#include "subscriber/sinks/postgres/sync/comparison.h"

#include "core/base/crash.h"
#include "core/base/memory.h"
#include "core/base/thread.h"
#include "core/pg/quote.h"
#include "subscriber/engine/pages.h"

#include <math.h>
#include <stdlib.h>

#define RANGE_PAGES 8192
/* What one bucket of one range costs to move. */
#define BUCKET_BYTES 48
/* Another pass reads the whole table again. It is not worth that to save less than the greater of these. */
#define NEGLIGIBLE_BYTES (64 * KIB)
#define NEGLIGIBLE_SHARE 0.001

/* One pass over the source's ranges. */
struct pass {
    const struct comparison *comparison;
    const struct mapping *mapping;
    struct feed_range range;
    struct stop *stop;
    unsigned more_bits;
    struct bucket *children;
    uint64_t bytes_moved;
    bool ok;
    struct error err;
};

bool comparison_begin(struct comparison *comparison, struct feed *feed, const struct snapshot *snapshot,
                      const struct target *target, struct meter *meter, struct error *err)
{
    uint64_t signature;
    if (!buckets_native_signature(target->pg, &signature, err))
        return false;
    *comparison = (struct comparison){feed, snapshot, target, meter,
                                      signature == snapshot->hash_signature ? HASH_NATIVE : HASH_PORTABLE};
    return true;
}

static struct feed_range before_first_range(const struct comparison *comparison,
                                            const struct mapping *mapping, const struct bucket_set *buckets)
{
    struct feed_range range = mapping_range(mapping, comparison->snapshot->id);
    range.method = comparison->method;
    range.buckets = *buckets;
    return range;
}

/* Keys are looked up in the source's index, with one request for each leaf. */
static bool next_range(const struct mapping *mapping, struct feed_range *range)
{
    if (!mapping->is_indexed)
        return pages_next_range(mapping->source, test_size("RUNNEL_RANGE_PAGES", RANGE_PAGES), range);
    range->leaf += range->end_page == ALL_PAGES;
    range->end_page = ALL_PAGES;
    while (range->leaf < mapping->source->leaf_count && mapping->source->leaves[range->leaf].pages == 0)
        range->leaf++;
    return range->leaf < mapping->source->leaf_count;
}

static void hash_source(void *argument)
{
    struct pass *pass = argument;
    struct feed *feed = pass->comparison->feed;
    struct meter *meter = pass->comparison->meter;
    struct feed_range *range = &pass->range;
    bool is_first_pass = range->buckets.bits + pass->more_bits == 0;
    pass->ok = true;
    while (pass->ok && next_range(pass->mapping, range)) {
        uint64_t rows_before = pass->children[0].rows;
        pass->ok = feed->ask->hash_range(feed, range, pass->more_bits, pass->children, &pass->bytes_moved,
                                         pass->stop, &pass->err);
        if (is_first_pass) {
            const struct leaf_definition *leaf = &pass->mapping->source->leaves[range->leaf];
            meter->rows += pass->children[0].rows - rows_before;
            meter->bytes_done +=
                pages_range_bytes(leaf, range->first_page, LESSER(range->end_page, leaf->pages));
        }
    }
}

/* `buckets` has room for the source's children, and after them for the target's. */
static bool hash_both(const struct comparison *comparison, const struct mapping *mapping,
                      struct suspects *suspects, unsigned more_bits, struct bucket *buckets,
                      struct error *err)
{
    struct pg *pg = comparison->target->pg;
    struct pass pass = {
        comparison,         mapping,   before_first_range(comparison, mapping, &suspects->buckets),
        stop_new(pg->stop), more_bits, .children = buckets};
    pthread_t thread = thread_start("hash", hash_source, &pass);
    struct arena arena = {0};
    const char *from_where = arena_format(&arena, "FROM %s WHERE %s", mapping->table->rows,
                                          mapping_rows_from(&arena, mapping, suspects->hashed_from_us));
    struct row_terms terms = {comparison->method, mapping->list, mapping->key_list};
    uint64_t beside_the_target = 0;
    bool ok = buckets_add_rows(pg, from_where, &terms, &suspects->buckets, more_bits,
                               buckets + (suspects->buckets.count << more_bits), &beside_the_target, err);
    if (!ok)
        stop_request(pass.stop);
    thread_join(thread);
    stop_free(pass.stop);
    arena_free(&arena);
    suspects->bytes_moved += pass.bytes_moved;
    if (ok && !pass.ok)
        *err = pass.err;
    return ok && pass.ok;
}

/* What a pass says about the buckets that differ. */
struct finding_size {
    uint64_t source_rows;
    uint64_t surely_missing;
};

static bool split(const struct comparison *comparison, const struct mapping *mapping,
                  struct suspects *suspects, unsigned more_bits, struct finding_size *size, struct error *err)
{
    size_t count = suspects->buckets.count << more_bits;
    struct bucket *source = memory_new(2 * count * sizeof *source);
    const struct bucket *target = source + count;
    bool ok = hash_both(comparison, mapping, suspects, more_bits, source, err);
    uint64_t *ids = memory_new(count * sizeof *ids);
    size_t found = 0;
    *size = (struct finding_size){0};
    for (size_t i = 0; ok && i < count; i++) {
        if (source[i].rows == target[i].rows && source[i].sum == target[i].sum)
            continue;
        ids[found++] = suspects->buckets.ids[i >> more_bits] << more_bits | (i & ((1ULL << more_bits) - 1));
        size->source_rows += source[i].rows;
        size->surely_missing += source[i].rows - LESSER(source[i].rows, target[i].rows);
    }
    if (suspects->buckets.bits + more_bits == 0) {
        suspects->source_rows = source[0].rows;
        suspects->source_sum = source[0].sum;
        suspects->target_rows = target[0].rows;
    }
    free(suspects->ids);
    suspects->ids = ids;
    suspects->buckets = (struct bucket_set){suspects->buckets.bits + more_bits, ids, found};
    free(source);
    return ok;
}

/* With one difference in each bucket, splitting it in n moves n hashes a range, and then 1/n of its rows.
 * The sum is least where the two are equal. Zero means that it is time to fetch the rows. */
static unsigned choose_bits(const struct comparison *comparison, const struct mapping *mapping,
                            const struct suspects *suspects, const struct finding_size *size)
{
    double table_bytes = (double)pages_table_bytes(mapping->source);
    double fetch_bytes = table_bytes * (double)size->source_rows / (double)GREATER(suspects->source_rows, 1);
    if (mapping->is_of_keys ||
        fetch_bytes <= GREATER((double)NEGLIGIBLE_BYTES, table_bytes * NEGLIGIBLE_SHARE) ||
        size->surely_missing * 2 >= size->source_rows)
        return 0;
    double range_count = 0;
    for (struct feed_range range = before_first_range(comparison, mapping, &suspects->buckets);
         next_range(mapping, &range);)
        range_count++;
    double best = sqrt(fetch_bytes / (range_count * (double)suspects->buckets.count * BUCKET_BYTES));
    unsigned bits = 0;
    while ((double)(2ULL << bits) <= best && suspects->buckets.count << (bits + 1) <= BUCKETS_MAX_COUNT &&
           suspects->buckets.bits + bits < BUCKETS_MAX_BITS)
        bits++;
    return bits >= 2 ? bits : 0;
}

/* The source's rows are counted as they are fetched. */
static bool suspect_all(const struct comparison *comparison, const struct mapping *mapping,
                        struct suspects *suspects, struct error *err)
{
    PGresult *result = pg_command(comparison->target->pg, err, "SELECT count(*) FROM %s WHERE %s AND NOT %s",
                                  mapping->table->rows, mapping->rows, mapping->kept);
    suspects->target_rows = result != NULL ? (uint64_t)pg_integer(result, 0, 0) : 0;
    PQclear(result);
    return result != NULL;
}

static bool count_unexpired(const struct comparison *comparison, const struct mapping *mapping,
                            struct suspects *suspects, uint64_t *count, struct error *err)
{
    struct feed *feed = comparison->feed;
    struct feed_range range = before_first_range(comparison, mapping, &suspects->buckets);
    struct bucket all = {0};
    if (range.scope.to_us == 0 || range.scope.to_us > mapping->expiry_us)
        range.scope.to_us = mapping->expiry_us;
    while (next_range(mapping, &range))
        if (!feed->ask->hash_range(feed, &range, 0, &all, &suspects->bytes_moved,
                                   comparison->target->pg->stop, err))
            return false;
    *count = all.rows;
    return true;
}

static bool choose_oldest_hashed(const struct comparison *comparison, const struct mapping *mapping,
                                 struct suspects *suspects, struct error *err)
{
    uint64_t count = 0;
    suspects->hashed_from_us = mapping->expiry_us;
    if (mapping->expiry_us != 0 && !count_unexpired(comparison, mapping, suspects, &count, err))
        return false;
    if (count == 0)
        return true;
    struct arena arena = {0};
    const char *time = quote_name(&arena, mapping->source->time);
    PGresult *result =
        pg_command(comparison->target->pg, err,
                   "SELECT (extract(epoch FROM min(greatest(%s, '0002-01-01'))) * 1e6)::int8"
                   " FROM (SELECT %s FROM %s WHERE %s AND %s ORDER BY 1 DESC LIMIT %llu) newest",
                   event_time_as_timestamp(&arena, mapping->source->time_unit, time), time,
                   mapping->table->rows, mapping_rows_from(&arena, mapping, 0),
                   scope_condition(&arena, mapping->source, &(struct scope){.to_us = mapping->expiry_us}),
                   (unsigned long long)count);
    arena_free(&arena);
    if (result == NULL)
        return false;
    suspects->hashed_from_us = pg_integer(result, 0, 0);
    PQclear(result);
    return true;
}

/* SQL, or NULL. Without a `time`, the first timestamp stands in: a wrong one only fails to spare a fetch. */
static const char *age_column(const struct mapping *mapping)
{
    const char *first = NULL;
    for (size_t i = 0; i < mapping->column_count; i++) {
        const struct target_column *column = mapping->targets[i];
        if (text_equal(column->name, mapping->source->time))
            return column->quoted;
        if (first == NULL && text_starts_with(column->builtin, "timestamp"))
            first = column->quoted;
    }
    return first;
}

/* After the first pass. */
static bool clear_if_newest_match(const struct comparison *comparison, const struct mapping *mapping,
                                  struct suspects *suspects, struct error *err)
{
    const char *age = age_column(mapping);
    if (suspects->source_rows == 0)
        suspects->buckets.count = 0;
    if (suspects->buckets.count == 0 || age == NULL || suspects->target_rows <= suspects->source_rows)
        return true;
    struct arena arena = {0};
    const char *all = arena_format(&arena, "FROM %s WHERE %s", mapping->table->rows, mapping->rows);
    const char *newest = arena_format(
        &arena,
        "%s AND (%s IS NULL OR %s >= (SELECT min(age) FROM (SELECT %s age %s ORDER BY 1 DESC LIMIT %llu) newest))",
        all, age, age, age, all, (unsigned long long)suspects->source_rows);
    struct row_terms terms = {comparison->method, mapping->list, mapping->key_list};
    struct bucket found = {0};
    uint64_t beside_the_target = 0;
    bool ok = buckets_add_rows(comparison->target->pg, newest, &terms, &suspects->buckets, 0, &found,
                               &beside_the_target, err);
    if (ok && found.rows == suspects->source_rows && found.sum == suspects->source_sum)
        suspects->buckets.count = 0;
    arena_free(&arena);
    return ok;
}

bool comparison_narrow(const struct comparison *comparison, const struct mapping *mapping, bool may_have_more,
                       struct suspects *suspects, struct error *err)
{
    *suspects = (struct suspects){.buckets = mapping_range(mapping, 0).buckets};
    unsigned more_bits = 0;
    if (comparison->snapshot->is_one_way)
        return suspect_all(comparison, mapping, suspects, err);
    if (!choose_oldest_hashed(comparison, mapping, suspects, err))
        return false;
    do {
        struct finding_size size;
        if (!split(comparison, mapping, suspects, more_bits, &size, err))
            return false;
        if (may_have_more && more_bits == 0 && !clear_if_newest_match(comparison, mapping, suspects, err))
            return false;
        more_bits = suspects->buckets.count > 0 ? choose_bits(comparison, mapping, suspects, &size) : 0;
    } while (more_bits > 0);
    return true;
}

struct counted_receiver {
    struct receiver receiver;
    uint64_t *bytes;
    uint64_t *rows; /* or NULL */
};

static bool count_and_pass(void *context, struct bytes rows, struct error *err)
{
    struct counted_receiver *counted = context;
    *counted->bytes += rows.size;
    if (counted->rows != NULL)
        *counted->rows += pages_count_rows(rows);
    return counted->receiver.take(counted->receiver.context, rows, err);
}

bool comparison_fetch(const struct comparison *comparison, const struct mapping *mapping,
                      struct suspects *suspects, struct receiver receiver, struct error *err)
{
    struct feed *feed = comparison->feed;
    struct counted_receiver counted = {receiver, &suspects->bytes_moved,
                                       comparison->snapshot->is_one_way ? &suspects->source_rows : NULL};
    struct feed_range range = before_first_range(comparison, mapping, &suspects->buckets);
    while (next_range(mapping, &range))
        if (!feed->ask->read_range(feed, &range, (struct receiver){count_and_pass, &counted},
                                   comparison->target->pg->stop, err))
            return false;
    return true;
}
