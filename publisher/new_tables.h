/* Puts a new table into the journal whole, whether or not a subscriber is connected.
 *
 * The transaction that publishes the table also reads its definition and, if they are few, the rows that it
 * has by then. It holds a SHARE lock for that moment, so each row is either among those or in a later change.
 * Capture journals them as that transaction's first records: a NOTICE_DEFINED, and RECORD_FIRST_ROWs.
 *
 * A chunk that needs an entry of its own in the publication gets the same, without the notice. A subscriber
 * that had its rows from a snapshot would get them twice, so they are journaled only if none can have seen
 * the chunk.
 *
 * They wait in memory, under the transaction's id, and not in the logical message: any role may emit one of
 * those, and a target runs a definition's expressions. A table's also wait in a file, should the agent end in
 * between. A chunk's do not, for the next agent cannot tell whether a snapshot has seen it.
 */
#ifndef RUNNEL_NEW_TABLES_H
#define RUNNEL_NEW_TABLES_H

#include "checkpoint/builder.h"
#include "publisher/shared.h"

struct new_tables *new_tables_new(const struct publisher *publisher);
void new_tables_free(struct new_tables *tables);

/* The watch only. */

struct publishing {
    struct publisher *publisher;
    const struct source_names *names;
    const json_t *known; /* the last catalog */
    json_t *catalog;
    uint64_t snapshot_mark; /* from before `known` was last found to hold; or zero */
};

/* Stays the same for as long as no snapshot is opened. Zero while one is. */
uint64_t new_tables_snapshot_mark(const struct publisher *publisher);
/* By the label of each table or chunk that is about to be published and journaled so: its table's "label",
 * and its own "oid". May be NULL. */
json_t *new_tables_choose(const struct publishing *publishing);
/* Runs `statement`, which publishes one of those for inserts. A failure leaves no transaction open. */
MUST_USE bool new_tables_publish(struct pg *pg, const struct publishing *publishing, const json_t *chosen,
                                 const char *statement, struct error *err);
/* Between looks, given the end of the source's WAL: forgets those that are safely in the journal. */
void new_tables_tidy(struct publisher *publisher, uint64_t wal_lsn);

/* Capture only. It adds nothing unless that transaction has published a table. */
MUST_USE bool new_tables_journal(struct publisher *publisher, uint32_t xid, uint64_t message_lsn,
                                 struct builder *builder, struct error *err);

#endif
