/* Passes a feed's blocks to a sender's encoding, and notes what their notices mean for its tables. */
#ifndef RUNNEL_PASSAGE_H
#define RUNNEL_PASSAGE_H

#include "subscriber/sinks/kafka/shared.h"

/* Zeroed but for the run. */
struct passage {
    struct sender_run *run;
    struct sequence sequence;
    bool is_reading;
    bool is_at_limit;     /* the next transaction is past the run's snapshot, */
    uint64_t limit_epoch; /* and of this epoch */

    struct block_codec codec;
    struct buffer records;
    struct arena arena;
    struct known_shape *known;
};

void passage_free(struct passage *passage);
/* The next read starts at the topic state's marker. */
void passage_rewind(struct passage *passage);
/* Takes one block, if one comes in time. */
MUST_USE bool passage_read(struct passage *passage, int64_t timeout_ms, bool *has_read, struct error *err);

#endif
