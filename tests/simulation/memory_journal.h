/* The publisher's journal, in memory, with real blocks. For a one-way feed it stands for the topic. */
#ifndef RUNNEL_SIMULATION_MEMORY_JOURNAL_H
#define RUNNEL_SIMULATION_MEMORY_JOURNAL_H

#include "tests/simulation/source.h"

/* A block, or a snapshot of a one-way feed. The blocks of a transaction that spans several have the same
 * numbers. */
struct entry {
    size_t after;   /* the transaction before it */
    size_t through; /* its last one */
    uint64_t source_id;
    uint64_t epoch;
    struct buffer block; /* empty for a snapshot */
    unsigned lacking;    /* a bit for each table whose rows the snapshot lacks */
};

struct memory_journal {
    struct entry *entries;
    size_t count;   /* that readers see */
    size_t trimmed; /* so many are gone because they were acknowledged */
    size_t lost;    /* and so many by a fault */
    struct marker epoch_start;
    struct marker head;
};

extern struct memory_journal journal;

/* Leaves it empty, and ready for memory_journal_begin_epoch(). */
void memory_journal_clear(void);

/* After the source's last transaction. */
void memory_journal_begin_epoch(bool is_new_source);
/* `table` is that of a row change. Now and then it ends a block in mid-transaction. */
void memory_journal_write(size_t table, struct record record);
/* Between transactions: shows readers all that was written. */
void memory_journal_seal(void);
/* Returns whether it has the rows of all tables. */
bool memory_journal_write_snapshot(void);

/* Removes what no reader at that transaction needs. */
void memory_journal_trim_through(size_t transaction);

#endif
