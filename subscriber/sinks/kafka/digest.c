#include "subscriber/sinks/kafka/digest.h"

#include <xxhash.h>

bool digest_is_wanted(const struct table_definition *table)
{
    return table->identity.count == 0 && (table->operations & (OPERATION_UPDATE | OPERATION_DELETE)) != 0;
}

bool digest_needs_baseline(const struct table_definition *table)
{
    return digest_is_wanted(table) && !table->has_full_identity;
}

static uint64_t hash_row(const struct shape *shape, const struct value *row)
{
    uint64_t sum = 0;
    /* By name, because the leaves of a table may order their columns differently. */
    for (size_t i = 0; i < shape->column_count; i++) {
        const char *name = shape->columns[i].name;
        if (row[i].state == VALUE_TEXT)
            sum += XXH3_64bits_withSeed(row[i].text.data, row[i].text.size, XXH3_64bits(name, strlen(name)));
    }
    /* Or two rows could trade a value unnoticed. */
    sum = htobe64(sum);
    return XXH3_64bits(&sum, sizeof sum);
}

void digest_add_row(struct digest *digest, const struct shape *shape, const struct value *row)
{
    digest->rows++;
    digest->sum += hash_row(shape, row);
}

static bool decode_whole(struct bytes tuple, const struct shape *shape, struct value *row)
{
    bool is_whole = tuple_decode(tuple, row, shape->column_count);
    for (size_t i = 0; is_whole && i < shape->column_count; i++)
        is_whole = row[i].state != VALUE_UNCHANGED;
    return is_whole;
}

void digest_add_change(struct digest *digest, const struct shape *shape, const struct record *change)
{
    struct value row[MAX_COLUMNS];
    if (digest->is_known && change->kind != RECORD_INSERT) {
        digest->is_known = shape->identity == IDENTITY_FULL && decode_whole(change->old_tuple, shape, row);
        digest->rows--;
        digest->sum -= digest->is_known ? hash_row(shape, row) : 0;
    }
    if (digest->is_known && change->kind != RECORD_DELETE) {
        digest->is_known = decode_whole(change->new_tuple, shape, row);
        if (digest->is_known)
            digest_add_row(digest, shape, row);
    }
}

bool digest_equal(const struct digest *a, const struct digest *b)
{
    return a->is_known && b->is_known && a->rows == b->rows && a->sum == b->sum;
}
