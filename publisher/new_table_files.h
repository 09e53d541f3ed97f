/* What is to be journaled of a new table, and the file in which that outlasts the agent. docs/formats.md has
 * its layout. One thread at a time. */
#ifndef RUNNEL_NEW_TABLE_FILES_H
#define RUNNEL_NEW_TABLE_FILES_H

#include "core/base/buffer.h"
#include "publisher/shared.h"

struct new_table {
    uint32_t xid;
    uint64_t message_lsn;   /* a restored source may give the id to another transaction */
    uint64_t before_lsn;    /* it committed before this; zero until the next look */
    uint64_t snapshot_mark; /* of a chunk */
    struct buffer notice;   /* empty for a chunk */
    struct buffer shape;
    struct buffer rows; /* counted tuples */
    struct new_table *next;
};

void new_table_free(struct new_table *table);

/* A failure is only logged, so that a full disk does not stop the heartbeats. The table's writers wait while
 * the file is written, so it is synced afterwards. */
void new_table_write(const struct publisher *publisher, const struct new_table *table);
void new_table_sync(const struct publisher *publisher, const struct new_table *table);
void new_table_remove(const struct publisher *publisher, const struct new_table *table);

/* Returns a list. Removes the files that are damaged, or were written under other rules: today's may withhold
 * more. */
struct new_table *new_table_load_all(const struct publisher *publisher);

#endif
