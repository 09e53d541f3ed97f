/* The blueprints in use, and the source's description that they are drawn from.
 *
 * A shape has the names and types that the columns had. NOT NULL, defaults and the order of the key are only
 * in the description, which is of the present. It is read again for a shape that it does not match, and now
 * and then while changes come. If it still does not match, the table as of the last snapshot serves.
 * Blueprints last until the next call that takes a change or a schema. */
#ifndef RUNNEL_DEBEZIUM_BLUEPRINTS_H
#define RUNNEL_DEBEZIUM_BLUEPRINTS_H

#include "core/change/tuple.h"
#include "subscriber/sinks/kafka/debezium/blueprint.h"
#include "subscriber/sinks/kafka/encoding.h"

/* Zeroed but for the first two. */
struct blueprints {
    const struct encoding_context *context;
    const struct debezium_settings *settings;
    struct schema *schema; /* not NULL once there is a blueprint */
    uint64_t generation;   /* counts the schemas */
    int64_t expires_ms;
    bool is_expired;
    uint64_t transaction_lsn, described_lsn;
    struct arena current; /* of this generation */
    struct arena lasting;
    struct drawn_table *tables;
    json_t *warnings; /* the ids of those that were logged */
};

void blueprints_free(struct blueprints *blueprints);
void blueprints_use_schema(struct blueprints *blueprints, struct schema *schema);
void blueprints_begin_transaction(struct blueprints *blueprints, uint64_t lsn);

/* From the next transaction on. */
void blueprints_expire(struct blueprints *blueprints);

/* `rows` are the change's whole rows, each NULL if there is none. A column that is NULL there is optional. */
struct blueprint *blueprints_of_change(struct blueprints *blueprints, struct sent_shape *shape,
                                       const struct value *const rows[2], struct error *err);
/* As the table is now. The last schema that was given stays in use. */
struct blueprint *blueprints_of_table(struct blueprints *blueprints, const char *schema, const char *table,
                                      struct error *err);

#endif
