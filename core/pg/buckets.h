/* Row hashing, for comparing a table across two servers without moving it.
 *
 * A row falls into the bucket named by the leading bits of its key's hash; a keyless row is its own key. A
 * bucket holds the count of its rows and the sum of their hashes, so order and collation do not matter,
 * duplicates count, and the results of separate page ranges add up. The servers do the hashing. */
#ifndef RUNNEL_BUCKETS_H
#define RUNNEL_BUCKETS_H

#include "core/base/arena.h"
#include "core/base/error.h"

#include <stdint.h>

struct pg;

#define BUCKETS_MAX_BITS 48
#define BUCKETS_MAX_COUNT (1U << 17)

enum hash_method {
    HASH_NATIVE,   /* PostgreSQL's own: fast, but it depends on the encoding and the byte order */
    HASH_PORTABLE, /* MD5 of UTF-8 */
};

/* Some buckets, in ascending order. With no bits there is one bucket, which holds every row. */
struct bucket_set {
    unsigned bits;
    const uint64_t *ids;
    size_t count;
};

struct bucket {
    uint64_t rows;
    uint64_t sum;
};

/* SQL for the values of a row and of its key: expressions, separated by commas. */
struct row_terms {
    enum hash_method method;
    const char *row;
    const char *key;
};

/* Two servers may use HASH_NATIVE if this is the same on both. */
MUST_USE bool buckets_native_signature(struct pg *pg, uint64_t *signature, struct error *err);

/* A condition that holds for the rows in these buckets. */
const char *buckets_condition(struct arena *arena, const struct row_terms *terms,
                              const struct bucket_set *set);

/* Splits each bucket of `parents` by `more_bits`, and adds the rows that `from_where` ("FROM ... WHERE ...")
 * yields to `children`: child c of parent number p is children[p << more_bits | c]. Adds the size of the
 * server's answer to `*bytes_moved`. */
MUST_USE bool buckets_add_rows(struct pg *pg, const char *from_where, const struct row_terms *terms,
                               const struct bucket_set *parents, unsigned more_bits, struct bucket *children,
                               uint64_t *bytes_moved, struct error *err);

#endif
