/* Where the source's sequences stand, which logical decoding does not carry. The watch reads them for each
 * heartbeat, and sends those that have moved in a NOTICE_SEQUENCES.
 *
 * A sequence's value is the key of the newest row. So it travels only if it feeds a published column of a
 * table with no row filter, or if it feeds no column and the whole database is published. */
#ifndef RUNNEL_PUBLISHER_SEQUENCES_H
#define RUNNEL_PUBLISHER_SEQUENCES_H

#include "core/base/buffer.h"
#include "publisher/catalog/catalog.h"

/* It starts zeroed. */
struct sequences {
    json_t *listed;   /* by oid, each as in the notice but for its value */
    json_t *files;    /* by oid */
    json_t *values;   /* by oid, as they were last read */
    json_t *moved;    /* as keys, the oids of those whose values are yet to be sent */
    json_t *uncalled; /* by oid, whether it had yet to be called when it was last read */
    bool owes_all;    /* the next notice is to have every one */
    uint64_t sent_lsn;
};

/* After the catalog was read. */
MUST_USE bool sequences_list(struct pg *pg, struct sequences *sequences,
                             const struct publication_config *config, json_t *catalog, struct error *err);
/* It waits for no DDL: a sequence that is locked keeps its last value. */
MUST_USE bool sequences_follow(struct pg *pg, struct sequences *sequences, struct error *err);
/* Appends the notice, if there is news. `lsn` is the end of the source's WAL. */
void sequences_announce(struct sequences *sequences, uint64_t lsn, struct buffer *records);
void sequences_free(struct sequences *sequences);

#endif
