/* Reads blocks into batches, and proves that they go on exactly where the marker ends.
 *
 * Each transaction names the end of the one before it. One that follows the marker is taken and becomes the
 * marker. One that lies before the marker is a repeat and is dropped, but the repeats must arrive at the
 * marker's own commit, field for field. Anything else is a gap:
 *
 *   marker at C     A B C D E    A, B and C are dropped; D and E are taken
 *                   D E          taken, if D names C's end
 *                   A B X Y      a gap at the first commit that ends where C does, or past it
 */
#ifndef RUNNEL_SEQUENCE_H
#define RUNNEL_SEQUENCE_H

#include "checkpoint/block.h"
#include "subscriber/stream/batch.h"
#include "subscriber/stream/table_ids.h"

#define NO_LIMIT UINT64_MAX

struct sequence_options {
    struct marker start;
    uint64_t limit_lsn;  /* takes only transactions whose commit starts before this */
    bool drops_removals; /* deletes and truncates */
    json_t *key_orders;  /* see batch_shape() */
    json_t *exceptions;  /* by label, the tables for which `drops_removals` is the other way; or NULL */
    /* The tables that take their chunks' RECORD_FIRST_ROWs as inserts, each with the commit LSN of the
     * definition whose first rows it takes too, or zero. May be NULL. */
    json_t *first_rows;
    bool stops_at_definitions; /* but for the one of this transaction: */
    uint64_t passed_definition_lsn;
    struct table_ids ids; /* a batch has every table under the label that these give it */
    /* Sets of labels, which are borrowed; or NULL. Of other tables it takes no change and no notice. */
    json_t *only;
    json_t *left_out;
    /* For a sink that passes changes on one by one. Its batches have no changes and no steps, but their
     * notices and bounds, and the records for sequence_walk(). It drops no removals. */
    bool keeps_records;
};

/* Zeroed but for the options and `marker`, which starts as options.start. */
struct sequence {
    struct sequence_options options;
    struct marker marker;
    uint64_t previous_lsn; /* the end of the last commit that was read */
    struct commit transaction;
    uint64_t change_lsn; /* of its last change */
    uint64_t ordinal;
    bool in_transaction;
    bool is_repeat;
    bool has_definition; /* the transaction has */
};

/* The gap for a record that makes no sense. Returns false. */
bool sequence_malformed(struct error *err);

/* Takes over `records`. Fails with ERROR_GAP; what came before the fault is in the batch all the same. */
MUST_USE bool sequence_read(struct sequence *sequence, const struct block_header *header, char *records,
                            struct batch *batch, struct error *err);

/* `shape` is NULL unless it is an insert, update or delete. The tuples are not checked. */
typedef bool record_visitor(void *context, const struct record *record, struct batch_shape *shape,
                            struct error *err);
/* Visits what a batch has kept, in order and under the listed names, but for shapes, chunks' first rows,
 * repeats and the tables that it does not take. */
MUST_USE bool sequence_walk(const struct batch *batch, record_visitor *visit, void *context,
                            struct error *err);

#endif
