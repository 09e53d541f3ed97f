/* Turns pgoutput's messages into records, whichever gear brought them. It drops the transactions that a slot
 * repeats. Capture thread only. */
#ifndef RUNNEL_DECODER_H
#define RUNNEL_DECODER_H

#include "publisher/capture/compression.h"
#include "publisher/capture/departed.h"
#include "publisher/capture/pgoutput.h"
#include "publisher/capture/row_filter.h"

struct decoder {
    struct builder *builder;
    struct relations *relations;
    struct passed_keys *keys;
    struct publisher *publisher; /* the caller sets it */
    char prefix[80];             /* of the watch's messages */

    uint64_t decoded_lsn; /* every commit that starts before this has been dealt with */
    bool is_proven;       /* that the source's history passes through the journal's last commit */
    struct commit journal_end;

    bool in_transaction;
    bool is_repeat;
    bool has_effect; /* it changes a row, or the remembered catalog */
    struct commit transaction;
    bool has_watch_message;
    struct compression compression;
    uint64_t message_lsn;
    uint64_t change_lsn; /* of the transaction's last change in the journal */
    bool is_urgent;      /* an urgent heartbeat has passed; the caller clears it */
    uint64_t changes;    /* rows; the caller clears it */

    struct departed departed;
    struct message message;
    struct buffer old_tuple;
    struct buffer new_tuple;
};

/* It takes over the builder, the relations and the keys. The slot stands at `confirmed_lsn`. */
struct decoder *decoder_new(struct builder *builder, struct relations *relations, struct passed_keys *keys,
                            const char *slot, const struct commit *journal_end, uint64_t confirmed_lsn);
void decoder_free(struct decoder *decoder);

/* Fails with ERROR_GAP if the source's history turns out not to be the journal's. */
MUST_USE bool decoder_take(struct decoder *decoder, uint64_t lsn, struct bytes message, struct error *err);
/* Between transactions: see row_filter_work(). */
MUST_USE bool decoder_load_keys(struct decoder *decoder, struct error *err);
/* The source has sent every commit that starts before `lsn`. */
void decoder_reach(struct decoder *decoder, uint64_t lsn);

#endif
