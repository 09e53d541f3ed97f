/* Tells the changes with which TimescaleDB only moves rows, by the messages around them. See
 * catalog/batches.h. No I/O. */
#ifndef RUNNEL_COMPRESSION_H
#define RUNNEL_COMPRESSION_H

#include "publisher/capture/pgoutput.h"
#include "publisher/capture/relations.h"

/* Zeroed at the start of each transaction. */
struct compression {
    int depth;
    bool is_decompressing;
    uint32_t emptied; /* the table of which a batch was deleted, while no row has come of that */
};

/* Takes any transactional message's prefix. Before 2.26 a whole batch is deleted inside the markers: then it
 * returns the oid of that table of batches, and else zero. */
uint32_t compression_take_message(struct compression *compression, const char *prefix);
/* Whether that change or truncate is to be passed over. */
bool compression_takes_change(struct compression *compression, const struct relation *relation,
                              const struct message *message);

#endif
