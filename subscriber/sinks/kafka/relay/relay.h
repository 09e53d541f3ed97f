/* The format "runnel": a feed as the units of feed/kafka/unit.h, for other Runnels to read.
 *
 * With several partitions, each change goes to that of its key. What concerns more than one goes to the
 * first, in an exclusive stretch that the others wait out:
 *
 *     partition 0    ... changes   WAIT a   truncate, snapshot, moved key ... b           changes ...
 *     the others     ... changes   a                                         WAIT b       changes ...
 *
 * a and b are empty transactions. A stretch lasts until the sender's next commit. */
#ifndef RUNNEL_RELAY_H
#define RUNNEL_RELAY_H

#include "subscriber/sinks/kafka/encoding.h"

extern const struct format relay_format;

#endif
