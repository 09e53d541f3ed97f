/* Leaves of a journal's records what one peer may see. Of a table with a `peer_column`, that is the rows
 * which hold its name. Every transaction stays, so that the peer's markers are the journal's. No I/O. */
#ifndef RUNNEL_SIEVE_H
#define RUNNEL_SIEVE_H

#include "checkpoint/block.h"
#include "publisher/config.h"

struct sieve {
    const struct publication_config *config;
    const char *peer; /* NULL: there is nothing to keep back */
    bool has_rules;   /* that apply to it */
    /* Of the open transaction, which may span blocks. */
    int64_t skipped_step;
    uint32_t stale_oid;
};

/* `peer` is NULL for a reader that gets every row. */
struct sieve sieve_for(const struct publication_config *config, const char *peer);

bool sieve_applies(const struct sieve *sieve, const struct block_header *header);

/* These take the blocks to which it applies, in order. They are false if the records are malformed. */
MUST_USE bool sieve_records(struct sieve *sieve, struct buffer *records);
/* Replaces `out` with a block that has no statistics. */
MUST_USE bool sieve_block(struct sieve *sieve, struct bytes block, struct buffer *out);

#endif
