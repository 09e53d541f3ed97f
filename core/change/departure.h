/* A departure: a leaf has left its table, by DROP, DETACH PARTITION or drop_chunks, and its rows with it. The
 * WAL has no event for those rows. This is the text of NOTICE_RETIRED. */
#ifndef RUNNEL_DEPARTURE_H
#define RUNNEL_DEPARTURE_H

#include "core/base/buffer.h"

struct departure {
    uint32_t oid;      /* of the leaf */
    const char *bound; /* a plain one, or "" */
    /* At this place in the stream, the rows within the bound are those that left, and no others. If not, only
     * a comparison can tell which they are. */
    bool is_exact;
};

void departure_format(struct buffer *out, const struct departure *departure);
/* Takes any text. The bound stays in it. */
struct departure departure_parse(const char *text);

#endif
