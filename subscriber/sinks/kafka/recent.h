/* Digests of a table's latest inserts, by their time. They prove a hypertable's new chunk.
 *
 * A chunk is published for inserts from its start, but for updates only from the watch's next look, so it is
 * unproven once. A digest of all rows would not do, because updates by a key and dropped chunks make it
 * unknown. But all rows of the chunk came as inserts a moment ago, and its bound says which those were. No
 * I/O. */
#ifndef RUNNEL_RECENT_H
#define RUNNEL_RECENT_H

#include "subscriber/sinks/kafka/digest.h"

#include <jansson.h>

/* Zeroed proves nothing. */
struct recent {
    char *column;       /* that has the time */
    uint32_t after_oid; /* it has seen every change of a leaf with a greater one */
    int blind_looks;    /* for how many heartbeats it still lacks changes that it could not keep */
    struct period *periods;
    json_t *leaves; /* the texts of the notices that await their proof, as keys */
    bool is_dirty;
};

void recent_free(struct recent *recent);
/* NULL if there is nothing to keep. */
json_t *recent_to_json(const struct recent *recent);
void recent_from_json(struct recent *recent, const json_t *object);

/* At each snapshot. It guesses the column, until a bound names it. */
void recent_list(struct recent *recent, const struct table_definition *table, uint32_t last_oid);
void recent_take_gap(struct recent *recent);
void recent_take_change(struct recent *recent, const struct shape *shape, const struct record *change);
void recent_take_heartbeat(struct recent *recent);
/* The text of a NOTICE_UNPROVEN. */
void recent_take_notice(struct recent *recent, const char *text);
void recent_take_proof(struct recent *recent);

/* For such a text: what the rows of its leaf must have, and which leaf that is. Unknown if it cannot say. */
struct digest recent_expect(const struct recent *recent, const char *text,
                            const struct table_definition *table, uint32_t *leaf_oid);

#endif
