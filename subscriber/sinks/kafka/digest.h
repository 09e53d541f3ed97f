/* A digest of the rows that a sender has sent of one table. A topic cannot be asked what it holds, so this is
 * what proves that a table has not changed without events: the source's rows under a snapshot have the same.
 *
 * It is a count and a sum, so order does not matter and twins count. A NULL adds nothing, so neither does a
 * new column without a default. It is stored, so the hashes must never change. */
#ifndef RUNNEL_DIGEST_H
#define RUNNEL_DIGEST_H

#include "core/change/record.h"
#include "core/change/schema.h"
#include "core/change/shape.h"
#include "core/change/tuple.h"

/* Zeroed is unknown, and stays so. */
struct digest {
    bool is_known;
    uint64_t rows;
    uint64_t sum;
};

#define DIGEST_OF_NO_ROWS ((struct digest){.is_known = true})

/* Whether the table may come to need one, and its changes can keep it known. */
bool digest_is_wanted(const struct table_definition *table);
/* Whether it is worth a scan to have one from the start, where the table's rows are not sent. */
bool digest_needs_baseline(const struct table_definition *table);

/* `row` has a value for each of the shape's columns. */
void digest_add_row(struct digest *digest, const struct shape *shape, const struct value *row);
/* An insert, update or delete. One that does not have its whole rows makes the digest unknown. */
void digest_add_change(struct digest *digest, const struct shape *shape, const struct record *change);
/* False if either is unknown. */
bool digest_equal(const struct digest *a, const struct digest *b);

#endif
